"""The cells of a sweep: each estimator at each point of the grid."""

import itertools
import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linmeta.experiments.runner import Job
from linmeta.experiments.scoring import RESERVED, Scoring
from linmeta.experiments.sharing import is_linear
from linmeta.problems.method import Estimator, Method
from linmeta.problems.protocol import fields_of, scores_itself, with_fields

Estimators = Mapping[Any, Estimator] | Sequence[Estimator] | Estimator
Grid = Mapping[str, Iterable[Any]]

MOST_POINTS = 100_000
MOST_ROWS = 10_000_000  # their results take some gigabytes


class Cell(NamedTuple):
    """One estimator at one grid point. Cells that would compute the same have the same key."""

    columns: dict[str, Any]
    problem: Any  # one object for all the cells that have the same
    method: Method
    scoring: Scoring
    key: Any

    @property
    def job(self) -> Job:
        return Job(self.problem, self.method, self.scoring, is_linear(self.method, self.problem))


def named_methods(estimators: Estimators) -> dict[Hashable, Method]:
    """Estimators by name, from a dict, a list or a single one."""
    if not isinstance(estimators, Mapping):
        listed: Sequence[Any] = estimators if isinstance(estimators, list | tuple) else [estimators]
        estimators = {getattr(own, "__name__", type(own).__name__): own for own in listed}
        if len(estimators) < len(listed):
            raise ValueError("Two estimators have one name. Pass a dict of name to estimator.")
    if not estimators:
        raise ValueError("There is no estimator to run.")
    return {name: Method(estimator) for name, estimator in estimators.items()}


def cells_of(
    methods: dict[Hashable, Method], problem: Any, scoring: Scoring, vary: Grid | Sequence[Grid] | None, trials: int
) -> list[Cell]:
    """The cells in the order of the table. A point that is listed twice runs once."""
    points = _points(vary)
    if (rows := len(points) * len(methods) * trials) > MOST_ROWS:
        raise ValueError(
            f"A sweep can have at most {MOST_ROWS:,} rows. Grid points x estimators x trials is "
            f"{len(points):,} x {len(methods):,} x {trials:,} = {rows:,}."
        )
    changed = [with_fields(problem, point) for point in points]
    fields = [fields_of(own) for own in changed]
    varied = list(
        dict.fromkeys(key for point, own in zip(points, fields, strict=True) for key in point if key not in own)
    )
    # A subspace problem gives any function its rank, whatever the function calls it.
    ranked = set() if scores_itself(problem) else {"rank"}
    accepted = {name: method.accepted.keys() | (() if method.is_object else ranked) for name, method in methods.items()}
    of_metrics = scoring.accepted
    for key in varied:
        if key in RESERVED or key not in of_metrics.union(*accepted.values()):
            raise ValueError(
                f"vary names {key!r}, which is no parameter of an estimator or a metric, nor one of {list(fields[0])}."
            )
    problems: dict[Any, Any] = {}
    cells = {}
    for point, own, columns in zip(points, changed, fields, strict=True):
        own = problems.setdefault(_identity(columns.values()), own)
        columns |= {name: point.get(name) for name in varied}
        settings = {key: point[key] for key in varied if key in point and key in of_metrics}
        own_scoring = Scoring(scoring.metrics, settings) if settings else scoring
        for name, method in methods.items():
            parameters = {key: point[key] for key in varied if key in point and key in accepted[name]}
            cell_key = name, id(own), tuple(parameters | settings), _identity((parameters | settings).values())
            cell = Cell({"estimator": name} | columns, own, Method(method.estimator, parameters), own_scoring, cell_key)
            cells[name, _identity(columns.values())] = cell
    return list(cells.values())


def _points(vary: Grid | Sequence[Grid] | None) -> list[dict[str, Any]]:
    points: list[dict[str, Any]] = []
    for grid in vary if isinstance(vary, list | tuple) and vary else [vary or {}]:
        if not isinstance(grid, Mapping):
            raise ValueError(f"vary must map names to values, such as {{'t': [100, 200]}}; got {grid!r}.")
        axes = {name: _axis(name, values) for name, values in grid.items()}
        if (count := len(points) + math.prod(map(len, axes.values()))) > MOST_POINTS:
            raise ValueError(f"A grid can have at most {MOST_POINTS:,} points; vary gives at least {count:,}.")
        points += [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
    return points


def _axis(name: str, values: Any) -> list[Any]:
    # One more than the limit shows that there are too many, even of an endless iterator.
    listed = list(itertools.islice(values, MOST_POINTS + 1)) if pd.api.types.is_list_like(values) else [values]
    if not listed:
        raise ValueError(f"vary gives no values for {name!r}.")
    return [value.item() if isinstance(value, np.generic) else value for value in listed]


def _identity(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple((type(value), value) if pd.api.types.is_hashable(value) else id(value) for value in values)
