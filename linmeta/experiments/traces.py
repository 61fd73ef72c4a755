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

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count
from linmeta.experiments.grid import Estimators, named_methods
from linmeta.experiments.runner import Job, Runner, Work
from linmeta.experiments.scoring import Scoring
from linmeta.experiments.sweep import name_limit
from linmeta.experiments.workers import in_process
from linmeta.metrics import subspace_error
from linmeta.problems.linear import LinearSample
from linmeta.problems.method import Method, copy_of
from linmeta.problems.protocol import SubspaceProblem, require_problem, scores_itself
from linmeta.problems.recovery import BasisRecovery, basis_of, fit_subspace, rank_of

_MOST_TRIALS = 100_000
_MOST_ITERATIONS = 10_000  # of a generator, which may never end


def trace(
    estimators: Estimators,
    data: LinearSample | SubspaceProblem,
    *,
    trials: int = 20,
    seed: int = 0,
    warm_up: bool = True,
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
            steps = [_follow(method.for_trial(seed, seed, None), data) for _ in range(1 + warm_up)][-1]
        parts.append(pd.DataFrame({"estimator": name, "trial": 0} | steps))
    return pd.concat(parts, ignore_index=True)


def _on_problem(
    methods: Mapping[Hashable, Method], problem: Any, trials: int, seed: int, warm_up: bool
) -> pd.DataFrame:
    require_problem(problem)
    if scores_itself(problem):
        raise ValueError(f"trace follows a basis, which a {type(problem).__name__} does not score. Use sweep.")
    tracing = _Tracing(problem)
    jobs = [Job(tracing, method, lambda problem, steps, sample, seeds: {"steps": steps}) for method in methods.values()]
    runner = Runner(jobs, [], check_count("seed", seed, 0))
    names = list(methods)
    parts = {}
    works = [Work(tuple(range(len(names))), [trial]) for trial in [0] * warm_up + list(range(trials))]
    for (row,) in list(in_process(runner, works)):
        ends = {name: row.result[name] for name in ("status", "message")}
        steps = row.result.get("steps", {"iteration": [1], "seconds": [math.nan], "error": [math.nan]})
        parts[row.cell, row.trial] = pd.DataFrame({"estimator": names[row.cell], "trial": row.trial} | steps | ends)
    table = pd.concat([parts[key] for key in sorted(parts)], ignore_index=True)
    return name_limit(table.assign(**Scoring(None).notes(problem)), problem)


class _Tracing(BasisRecovery):
    """The problem whose fit is the record of all iterations."""

    def fit(self, method: Method, sample: Any) -> Any:
        return _follow(method, sample)


def _follow(method: Method, sample: Any) -> dict[str, Array]:
    """The columns of one fit."""
    d, true_rank = sample.basis.shape
    rank = rank_of(method, true_rank)
    X, y = (array if method.is_ours else copy_of(array) for array in (sample.X, sample.y))
    errors: list[float] = []
    durations: list[float] = []
    resumed = time.perf_counter()

    def record(iteration: int, basis: Array) -> None:
        nonlocal resumed
        durations.append(time.perf_counter() - resumed)
        errors.append(subspace_error(basis_of(basis, d, rank), sample.basis))
        resumed = time.perf_counter()

    if inspect.isgeneratorfunction(method.estimator):
        fit = fit_subspace(Method(method.estimator, seed=method.seed, copies=False), X, y, rank, data=sample)
        for iteration, basis in zip(range(_MOST_ITERATIONS), fit, strict=False):
            record(iteration, basis)
    else:
        followed = Method(method.estimator, {"callback": record}, method.seed, copies=False)
        fit = fit_subspace(followed, X, y, rank, data=sample)
    if not errors:
        raise ValueError("The estimator reported no iteration.")
    history = getattr(fit, "history_", {})
    timed = history | ({} if "seconds" in history else {"seconds": np.cumsum(durations)})
    return {"iteration": np.arange(1, len(errors) + 1)} | timed | {"error": np.array(errors)}
