"""Estimators over a grid of problems and parameters."""

import dataclasses
import itertools
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from linmeta.backends.devices import find_device
from linmeta.experiments.fingerprint import fingerprint
from linmeta.experiments.store import Store
from linmeta.experiments.trials import PASSING_ERRORS, Method, Metric, Result, Runner, Work, error_notes
from linmeta.experiments.workers import compute
from linmeta.memory import check_memory
from linmeta.metrics import subspace_error
from linmeta.parameters import check_count
from linmeta.problems.linear import SMALLER_SAMPLES
from linmeta.progress import progress_bar
from linmeta.threads import serial_blas

Grid = Mapping[str, Iterable[Any]]

_MOST_IN_LOCKSTEP = 64
_RESERVED = {"estimator", "trial", "seconds", "status", "message", "error_metric", "error_limit"}


class _Cell(NamedTuple):
    """One estimator at one grid point. Cells that would compute the same have the same key."""

    columns: dict[str, Any]
    problem: Any
    method: Method
    key: Any
    notes: dict[str, Any]  # the columns after ``message``


def sweep(
    estimators: Mapping[Any, Any] | Any,
    problem: Any,
    vary: Grid | Sequence[Grid] | None = None,
    *,
    trials: int = 30,
    seed: int = 0,
    metric: Callable[..., float] | Mapping[str, Callable[..., float]] = subspace_error,
    n_jobs: int | None = -1,
    store: str | os.PathLike[str] | None = None,
    version: str | int | None = None,
    device: str | None = None,
    progress: bool = True,
) -> pd.DataFrame:
    """Run estimators on the same samples of a problem, over a grid.

    Parameters
    ----------
    estimators : dict of name to estimator, or one estimator
        An object with ``fit(X, y)`` and ``basis_``, a `SimulatedAltMinGD`, or a function ``(X, y, rank)`` that
        returns a basis. A function gets ``rng`` if it takes one, and ``data``, the whole sample with its truth,
        if it takes that. A ``rank`` or ``random_state`` left at None is filled in.
    problem : LinearProblem
        Or any dataclass with a field ``r`` and a ``sample(seed)`` that has ``X``, ``y`` and ``basis``.
    vary : dict of name to values, or a list of such
        Fields of the problem and parameters of the estimators. A dict stands for all combinations.
    trials : int
    seed : int
        A trial's draws depend only on this, its number and its problem.
    metric : callable or dict of column to callable
        ``metric(basis, true_basis)``, which gets ``fit``, ``data`` or ``rng`` if it takes them. One function
        fills the column ``error``; a dict adds columns beside the subspace error.
    n_jobs : int
        As in joblib, whose ``parallel_config(backend="dask")`` moves the work to a cluster.
    store : path-like, optional
        An SQLite file that keeps each finished trial, so that a later call computes only what is new.
    version : str or int, optional
        Part of the store's keys. Change it when something changes that the store cannot see.
    device : {None, "cpu", "cuda"}
        With "cuda", data is drawn on the GPU, and small trials run there side by side.
    progress : bool

    Returns
    -------
    DataFrame
        One row a trial: ``estimator``, the problem's fields, the varied parameters, ``trial``, the metrics,
        ``seconds``, ``status`` ("ok", "unconverged" or "failed") and a failure's ``message``. Then ``error_metric``
        names the function that filled ``error``, and ``error_limit`` is the problem's own ``limit``, if it supplies
        one and ``error`` is the subspace error.
    """
    trials, seed = check_count("trials", trials), check_count("seed", seed, 0)
    device = getattr(find_device(device), "name", None)
    functions = {"error": subspace_error} | (dict(metric) if isinstance(metric, Mapping) else {"error": metric})
    runner = Runner(seed, {name: Metric(function) for name, function in functions.items()}, device)
    cells = _cells(estimators, problem, vary, functions["error"])
    if clash := functions.keys() & (_RESERVED | cells[0].columns.keys()):
        raise ValueError(f"A metric cannot be named {clash.pop()!r}: the table has that column already.")
    room = _room(cells, device)
    if store is not None:
        shared = seed, device, version, functions
        cells = _keyed_by_content(cells, shared, lenient=version is not None)
    with closing(Store(store)) if store is not None else nullcontext() as opened:
        about = {"seed": seed, "device": device or "cpu", "version": version}
        done = {cell.key: opened.load(cell.key, cell.columns | about | cell.notes) if opened else {} for cell in cells}
        works = _missing(cells, done, trials, 1 if device is None else int(min(room, _MOST_IN_LOCKSTEP)))
        total = sum(len(work.methods) * len(work.trials) for work in works)
        with progress_bar(enabled=progress, total=total, unit="fit", delay=1, leave=False) as bar, serial_blas():
            for results in compute(runner, works, n_jobs, room, local=device == "cuda"):
                for key, trial, result in results:
                    done[key][trial] = result
                    if opened and not result["message"].startswith(PASSING_ERRORS):
                        opened.add(key, trial, result)
                if opened:
                    opened.save()
                bar.update(len(results))
    return _table(cells, done, trials)


def _points(vary: Grid | Sequence[Grid] | None) -> list[dict[str, Any]]:
    points = []
    for grid in vary if isinstance(vary, list | tuple) and vary else [vary or {}]:
        if not isinstance(grid, Mapping):
            raise ValueError(f"vary must map names to values, such as {{'t': [100, 200]}}; got {grid!r}.")
        axes = {name: list(values) if pd.api.types.is_list_like(values) else [values] for name, values in grid.items()}
        if empty := [name for name, values in axes.items() if not values]:
            raise ValueError(f"vary gives no values for {empty[0]!r}.")
        for values in itertools.product(*axes.values()):
            points.append(
                {name: v.item() if isinstance(v, np.generic) else v for name, v in zip(axes, values, strict=True)}
            )
    return points


def _cells(
    estimators: Any, problem: Any, vary: Grid | Sequence[Grid] | None, metric: Callable[..., float]
) -> list[_Cell]:
    if not isinstance(estimators, Mapping):
        listed = estimators if isinstance(estimators, list | tuple) else [estimators]
        estimators = {getattr(own, "__name__", type(own).__name__): own for own in listed}
        if len(estimators) < len(listed):
            raise ValueError("Two estimators have one name. Pass a dict of name to estimator.")
    if not estimators:
        raise ValueError("There is no estimator to run.")
    if not (dataclasses.is_dataclass(problem) and hasattr(problem, "sample")) or isinstance(problem, type):
        raise ValueError(f"problem must be a LinearProblem, or a dataclass like it; got {type(problem).__name__}.")
    methods = {name: Method(own) for name, own in estimators.items()}
    fields, points = [field.name for field in dataclasses.fields(problem)], _points(vary)
    varied = list(dict.fromkeys(name for point in points for name in point if name not in fields))
    for name in varied:
        if name in _RESERVED or not any(name in method.accepted for method in methods.values()):
            raise ValueError(f"vary names {name!r}, which is no parameter of an estimator, nor one of {fields}.")
    cells = {}
    for point in points:
        own_problem = dataclasses.replace(problem, **{name: point[name] for name in point if name in fields})
        columns = {name: getattr(own_problem, name) for name in fields} | {name: point.get(name) for name in varied}
        notes = error_notes(own_problem, metric)
        for name, method in methods.items():
            own = {key: point[key] for key in varied if key in point and key in method.accepted}
            key = name, _identity(columns[field] for field in fields), tuple(own), _identity(own.values())
            cell = _Cell({"estimator": name} | columns, own_problem, Method(method.estimator, own), key, notes)
            cells[name, _identity(columns.values())] = cell  # a point that is listed twice runs once
    return list(cells.values())


def _identity(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple((type(value), value) if pd.api.types.is_hashable(value) else id(value) for value in values)


def _keyed_by_content(cells: list[_Cell], shared: Any, lenient: bool) -> list[_Cell]:
    common = fingerprint(shared, lenient)
    estimators = {cell.columns["estimator"]: cell.method.estimator for cell in cells}
    prints = {
        name: fingerprint(clone(own) if hasattr(own, "get_params") else own, lenient)
        for name, own in estimators.items()
    }
    return [
        cell._replace(
            key=fingerprint(
                (common, prints[cell.columns["estimator"]], cell.problem, sorted(cell.method.parameters.items())),
                lenient,
            )
        )
        for cell in cells
    ]


def _room(cells: list[_Cell], device: str | None) -> float:
    """How many trials fit in memory at once. If not even one does, the sweep is refused."""
    # Others' estimators get a copy of the data, as does any estimator of tasks that come as a list.
    copies = 1.25 if all(cell.method.is_ours or cell.method.simulates for cell in cells) and device is None else 2.25
    drawn = [cell.problem for cell in cells if not cell.method.simulates]
    if not drawn:
        return _MOST_IN_LOCKSTEP
    largest = max(drawn, key=lambda problem: getattr(problem, "nbytes", 0))
    copies = 2.25 if getattr(largest, "size_spread", 0) else copies
    where = find_device(device)
    available = where.free_bytes() if where is not None and where.name == "cuda" else None
    room = check_memory(copies * getattr(largest, "nbytes", 0), f"A trial of {largest}", available, SMALLER_SAMPLES)
    return max(1.0, room / 4) if device else room


def _missing(cells: list[_Cell], done: dict[Any, dict[int, Result]], trials: int, together: int) -> list[Work]:
    by_problem: dict[Any, list[_Cell]] = defaultdict(list)
    for cell in cells:
        by_problem[_identity(getattr(cell.problem, own.name) for own in dataclasses.fields(cell.problem))].append(cell)
    works = []
    for own in by_problem.values():
        methods, by_need = {cell.key: cell.method for cell in own}, defaultdict(list)
        for trial in range(trials):
            by_need[tuple(key for key in methods if trial not in done[key])].append(trial)
        for keys, numbers in by_need.items():
            needed = {key: methods[key] for key in keys}
            works += [
                Work(own[0].problem, needed, numbers[at : at + together])
                for at in range(0, len(numbers), together)
                if keys
            ]
    # The largest go first, so that no worker is left alone with one at the end.
    return sorted(works, key=lambda work: -getattr(work.problem, "nbytes", 0))


def _table(cells: list[_Cell], done: dict[Any, dict[int, Result]], trials: int) -> pd.DataFrame:
    settings = pd.DataFrame([cell.columns for cell in cells])
    results = pd.DataFrame([done[cell.key][trial] for cell in cells for trial in range(trials)])
    table = settings.loc[settings.index.repeat(trials)].reset_index(drop=True)
    table = table.assign(trial=np.tile(np.arange(trials), len(cells))).join(results)
    notes = pd.DataFrame([cell.notes for cell in cells])
    table = table.join(notes.loc[notes.index.repeat(trials)].reset_index(drop=True))
    if (table["status"] == "failed").any():
        for name, own in table.groupby("estimator", sort=False):
            if (own["status"] == "failed").all():
                warnings.warn(
                    f"Every trial of {name!r} failed. {own['message'].iloc[0]}", AllTrialsFailed, stacklevel=3
                )
    return table


class AllTrialsFailed(UserWarning):
    """No trial of an estimator gave a result."""
