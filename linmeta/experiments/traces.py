"""An estimator's error after each iteration, on one sample or on many."""

import inspect
import math
import time
import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning

from linmeta.backends.devices import Device
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count
from linmeta.experiments.grid import named_methods
from linmeta.experiments.runner import Fit, Runner, Seeds, Work
from linmeta.experiments.trials import BasisRecovery, Method, basis_of, copy_of
from linmeta.metrics import subspace_error

_MOST_TRIALS = 100_000
_MOST_ITERATIONS = 10_000  # of a generator, which may never end


def trace(
    estimators: Mapping[Hashable, Any] | Any, data: Any, *, trials: int = 20, seed: int = 0, warm_up: bool = True
) -> pd.DataFrame:
    """Fit iterative estimators, and record their error after each iteration.

    Parameters
    ----------
    estimators : dict of name to estimator, or one estimator
        As in `sweep`. Each must call a parameter ``callback(iteration, basis)``, or be a generator function
        ``(X, y, rank)`` that yields a basis each iteration. A generator is stopped after 10,000.
    data : LinearSample or LinearProblem
        One sample, or a problem to draw samples from as `sweep` would.
    trials : int
        The number of samples of a problem.
    seed : int
        For the samples, and for any ``random_state`` left at None.
    warm_up : bool
        Fit once beforehand, so that loading compiled code is not timed.

    Returns
    -------
    DataFrame
        ``estimator``, ``trial``, ``iteration``, ``loss`` (if the estimator records one), ``seconds`` and ``error``.
        The seconds leave out the measuring, and the start of linmeta's estimators. For a problem there are also
        the columns that end a `sweep`'s table, and a trial that failed is one row.
    """
    methods = named_methods(estimators)
    for name, method in methods.items():
        if "callback" not in method.accepted and not inspect.isgeneratorfunction(method.estimator):
            raise ValueError(f"{name!r} has no callback and is no generator, so it has no iterations to follow.")
    if hasattr(data, "sample"):
        return _on_problem(methods, data, check_count("trials", trials, 1, _MOST_TRIALS), seed, warm_up)
    parts = []
    for name, method in methods.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            steps = [_follow(method, data, seed) for _ in range(1 + warm_up)][-1]
        parts.append(pd.DataFrame({"estimator": name, "trial": 0} | steps))
    return pd.concat(parts, ignore_index=True)


def _on_problem(
    methods: Mapping[Hashable, Method], problem: Any, trials: int, seed: int, warm_up: bool
) -> pd.DataFrame:
    tracing = _Tracing(subspace_error)
    tracing.check_problem(problem)
    runner = Runner(tracing, [(problem, method) for method in methods.values()], check_count("seed", seed, 0), None)
    names = list(methods)
    parts = {}
    with runner.conditions():
        for trial in [0] * warm_up + list(range(trials)):
            for rows in runner.steps(Work(tuple(range(len(names))), [trial])):
                for row in rows:
                    ends = {name: row.result[name] for name in ("status", "message")}
                    steps = row.result.get("steps", {"iteration": [1], "seconds": [math.nan], "error": [math.nan]})
                    parts[row.cell, trial] = pd.DataFrame({"estimator": names[row.cell], "trial": trial} | steps | ends)
    return pd.concat([parts[key] for key in sorted(parts)], ignore_index=True).assign(**tracing.notes(problem))


class _Tracing(BasisRecovery):
    """The experiment whose one score is the record of all iterations."""

    def fit(self, problem: Any, method: Method, sample: Any, seeds: Seeds, device: str | Device | None) -> Fit:
        return Fit(_follow(method, sample, seeds.method), math.nan, converged=True)

    def score(self, problem: Any, method: Method, sample: Any, seeds: Seeds, fit: Any) -> dict[str, Any]:
        return {"steps": fit}


def _follow(method: Method, sample: Any, seed: int) -> dict[str, Array]:
    """The columns of one fit."""
    d, true_rank = sample.basis.shape
    rank = method.rank(true_rank)
    X, y = (array if method.is_ours else copy_of(array, keep_device=False) for array in (sample.X, sample.y))
    errors: list[float] = []
    durations: list[float] = []
    resumed = time.perf_counter()

    def record(iteration: int, basis: Array) -> None:
        nonlocal resumed
        durations.append(time.perf_counter() - resumed)
        errors.append(subspace_error(basis_of(basis, d, rank), sample.basis))
        resumed = time.perf_counter()

    if inspect.isgeneratorfunction(method.estimator):
        fit = method.run(X, y, rank, seed, data=sample)
        for iteration, basis in zip(range(_MOST_ITERATIONS), fit, strict=False):
            record(iteration, basis)
    else:
        fit = Method(method.estimator, {"callback": record}).run(X, y, rank, seed, data=sample)
    if not errors:
        raise ValueError("The estimator reported no iteration.")
    history = getattr(fit, "history_", {})
    timed = history | ({} if "seconds" in history else {"seconds": np.cumsum(durations)})
    return {"iteration": np.arange(1, len(errors) + 1)} | timed | {"error": np.array(errors)}
