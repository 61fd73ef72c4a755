"""The columns of a trial: the problem's own scores, and the caller's metrics."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from linmeta.experiments.runner import Seeds
from linmeta.metrics import subspace_error
from linmeta.problems.method import keywords_of
from linmeta.problems.protocol import fields_of, limit_of
from linmeta.problems.recovery import Recovered, as_problem
from linmeta.stats.tables import USUAL_CEILING

Metric = Callable[..., float]

RESERVED = {"estimator", "trial", "seconds", "status", "message", "error_metric", "error_limit", "error_ceiling"}


class Scoring:
    """Scores a fit. ``settings`` are a grid point's values for parameters of the metrics."""

    def __init__(self, metric: Metric | Mapping[str, Metric] | None, settings: Mapping[str, Any] | None = None) -> None:
        given = dict(metric) if isinstance(metric, Mapping) else {} if metric is None else {"error": metric}
        if given.get("error") is subspace_error:  # a subspace problem's own score, which has its limit
            del given["error"]
        if wrong := [function for function in given.values() if not callable(function)]:
            raise ValueError(f"A metric must be a function of (basis, true_basis) or (fit, sample); got {wrong[0]!r}.")
        self.metrics = given
        self.settings = dict(settings or {})
        self.wanted = {name: _wanted(function, self.settings) for name, function in given.items()}

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(["error", *self.metrics]))

    @property
    def accepted(self) -> set[str]:
        """The parameters that a grid may set."""
        return {name for own in self.metrics.values() for name in keywords_of(own, 2).keys() - _wanted(own, {})}

    def notes(self, problem: Any) -> dict[str, Any]:
        """What the column ``error`` measures, the problem's limit for it, and the ceilings that differ from 1."""
        scored = as_problem(problem)
        error = self.metrics.get("error")
        notes: dict[str, Any] = {"error_metric": name_of(error) if error else getattr(scored, "error_name", "error")}
        if error is None and (limit := limit_of(problem)) is not None:
            notes["error_limit"] = limit
        own_ceiling = getattr(scored, "ceiling", math.inf)
        ceilings = {name: getattr(_unwrapped(self.metrics.get(name)), "ceiling", own_ceiling) for name in self.columns}
        for name, ceiling in ceilings.items():
            if ceiling != (USUAL_CEILING if name == "error" else ceilings["error"]):
                notes[f"{name}_ceiling"] = ceiling
        return notes

    def __call__(self, problem: Any, fit: Any, sample: Any, seeds: Seeds) -> dict[str, Any]:
        scores: Mapping[str, float]
        if isinstance(fit, Recovered) and "error" in self.metrics:  # its own error would be thrown away
            scores = fit.clustering_scores()
        else:
            scores = as_problem(problem).score(fit, sample)
        if not isinstance(fit, Recovered):
            check_scores(problem, scores)
        row = {"error": math.nan} | {name: float(value) for name, value in scores.items()}
        if not self.metrics:
            return row
        offered = {"fit": fit, "data": sample, "problem": problem, "seed": seeds.data} | self.settings
        for name, metric in self.metrics.items():
            compared = fit, sample
            if isinstance(fit, Recovered):
                compared = fit.basis.copy(), fit.data.basis.copy()
                offered |= {"fit": fit.fit, "data": fit.data}
            if "rng" in self.wanted[name]:
                offered["rng"] = np.random.default_rng([seeds.method, 1])
            row[name] = float(metric(*compared, **{keyword: offered[keyword] for keyword in self.wanted[name]}))
        return row


def check_scores(problem: Any, scores: object) -> None:
    name = type(problem).__name__
    if not isinstance(scores, Mapping) or "error" not in scores:
        raise ValueError(f"{name}.score must return a dict that has 'error'; got {scores!r}.")
    if clash := scores.keys() & (RESERVED | fields_of(problem).keys()):
        raise ValueError(f"A score of {name} cannot be named {clash.pop()!r}: the table has that column already.")


def _wanted(metric: Metric, settings: Mapping[str, Any]) -> set[str]:
    """The keywords that a metric gets. One that has a default for ``problem`` or ``seed`` keeps it."""
    keywords = keywords_of(metric, 2)
    required = {name for name, own in keywords.items() if own.default is own.empty}
    return (keywords.keys() & {"fit", "data", "rng", *settings}) | (required & {"problem", "seed"})


def _unwrapped(function: Any) -> Any:
    return _unwrapped(function.func) if isinstance(function, partial) and not vars(function) else function


def name_of(function: Any) -> str:
    """The name of a function, of the function in a partial, or of an object's class."""
    function = _unwrapped(function)
    return str(getattr(function, "__name__", type(function).__name__))
