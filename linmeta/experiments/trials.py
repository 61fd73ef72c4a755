"""One trial: draw the data once, run each estimator on it, and score what comes back."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from linmeta.arrays import Array, on_gpu, to_host
from linmeta.backends.devices import Device
from linmeta.backends.lockstep import Lockstep
from linmeta.linear.base import SubspaceEstimator
from linmeta.metrics import subspace_error
from linmeta.threads import serial_blas

Result = dict[str, Any]

# These depend on the machine and not on the trial, so a store does not keep them.
PASSING_ERRORS = ("MemoryError", "OSError", "FileNotFoundError", "ImportError", "ModuleNotFoundError", "DeviceError")


def keywords_of(function: Callable[..., Any], after: int) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name, after some that are given by position."""
    parameters = list(inspect.signature(function).parameters.values())[after:]
    return {own.name: own for own in parameters if own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY)}


@dataclass(frozen=True)
class Method:
    """An estimator, a simulator or a plain function, with the parameters that a grid point sets."""

    estimator: Any
    parameters: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if isinstance(self.estimator, type):
            raise ValueError(f"Pass an estimator, not its class: {self.estimator.__name__}().")
        if not (self.is_object or callable(self.estimator)):
            raise ValueError(
                f"An estimator needs fit(X, y), or must be a function (X, y, rank); got {self.estimator!r}."
            )

    @property
    def is_object(self) -> bool:
        return hasattr(self.estimator, "fit") or self.simulates

    @property
    def simulates(self) -> bool:
        return hasattr(self.estimator, "simulate")

    @property
    def is_ours(self) -> bool:
        return isinstance(self.estimator, SubspaceEstimator) and type(self.estimator).__module__.startswith("linmeta.")

    @cached_property
    def accepted(self) -> dict[str, Any]:
        """The parameters that it takes, with their own values, or None."""
        if self.is_object:
            own = self.estimator.get_params() if hasattr(self.estimator, "get_params") else vars(self.estimator)
            return dict(own)
        keywords = keywords_of(self.estimator, 2)
        return {"rank": None} | {
            name: None if own.default is own.empty else own.default for name, own in keywords.items()
        }

    def rank(self, default: int) -> Any:
        """The rank that it is asked for. A function's own default gives way to the problem's."""
        own = self.accepted if self.is_object else getattr(self.estimator, "keywords", {})
        return self.parameters.get("rank", own.get("rank")) or default

    def run(self, X: Any, y: Any, rank: Any, seed: int, **offered: Any) -> Any:
        """Fit a fresh copy, or call the function. Returns the fit, or what the function returned."""
        if self.is_object:
            fresh = self.fresh(rank=rank, random_state=seed, device=offered.get("device"))
            fitted = fresh.fit(X, y)
            return fitted if hasattr(fitted, "basis_") else fresh
        offered = {name: value for name, value in offered.items() if name in self.accepted}
        if "rng" in self.accepted:
            offered["rng"] = np.random.default_rng(seed)
        named = offered | dict(self.parameters) | {"rank": rank}
        if self._takes_rank_by_name:
            return self.estimator(X, y, **named)
        return self.estimator(X, y, named.pop("rank"), **named)

    @cached_property
    def _takes_rank_by_name(self) -> bool:
        return "rank" in keywords_of(self.estimator, 2)

    def fresh(self, **defaults: Any) -> Any:
        """An unfitted copy with the grid point's parameters, and these defaults for any that it leaves None."""
        fresh = clone(self.estimator, safe=False)
        unset = {name: value for name, value in defaults.items() if self.accepted.get(name, ...) is None}
        if hasattr(fresh, "set_params"):
            return fresh.set_params(**unset | dict(self.parameters))
        vars(fresh).update(unset | dict(self.parameters))
        return fresh


def basis_of(fit: Any, d: int, rank: Any) -> Array:
    """What an estimator returned, as a checked basis."""
    basis = to_host(getattr(fit, "basis_", fit))
    if basis.ndim != 2 or basis.shape[0] != d or (not isinstance(rank, str) and basis.shape[1] != rank):
        got = f"shape {basis.shape}" if basis.ndim else type(fit).__name__
        raise ValueError(f"The estimator returned {got}, not a basis of shape ({d}, {rank}).")
    if basis.dtype.kind not in "biuf" or not np.isfinite(basis).all():
        raise ValueError("The estimator returned a basis with NaN, infinity or values that are not real.")
    return basis


class Metric:
    """A function of (basis, true basis), which also gets ``fit``, ``data`` or ``rng`` if it names them."""

    def __init__(self, function: Callable[..., float]) -> None:
        if not callable(function):
            raise ValueError(f"A metric must be a function of (basis, true_basis); got {function!r}.")
        self.function, self.wanted = function, keywords_of(function, 2).keys() & {"fit", "data", "rng"}

    def __call__(self, basis: Array, fit: Any, data: Any, seed: int) -> float:
        offered = {"fit": fit, "data": data, "rng": np.random.default_rng([seed, 1]) if "rng" in self.wanted else None}
        return float(self.function(basis.copy(), data.basis.copy(), **{name: offered[name] for name in self.wanted}))


def error_notes(problem: Any, metric: Callable[..., float]) -> dict[str, Any]:
    """What the column ``error`` measures, and the problem's own limit for it."""
    notes: dict[str, Any] = {"error_metric": name_of(metric)}
    if metric is subspace_error and _supplies_limit(type(problem)):
        limit = problem.limit
        if isinstance(limit, Real):
            notes["error_limit"] = float(limit)
    return notes


def name_of(function: Any) -> str:
    """The name of a function, of the function in a partial, or of an object's class."""
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return str(getattr(function, "__name__", type(function).__name__))


def _supplies_limit(kind: type) -> bool:
    """A limit holds for the samples of the class that states it, so a subclass that draws its own has none."""
    for ancestor in kind.__mro__:
        if "limit" in vars(ancestor):
            return True
        if vars(ancestor).keys() & {"sample", "draw_vectors"}:
            return False
    return False


class Work(NamedTuple):
    """Trials of one problem. A GPU takes several at once, and a CPU worker one."""

    problem: Any
    methods: Mapping[Any, Method]  # by the key that their results go under
    trials: Sequence[int]


@dataclass(frozen=True)
class Runner:
    """What all of a sweep's trials share."""

    seed: int
    metrics: Mapping[str, Metric]
    device: str | None

    def __call__(self, work: Work) -> list[tuple[Any, int, Result]]:
        with warnings.catch_warnings(), serial_blas():
            warnings.simplefilter("ignore", ConvergenceWarning)  # the status records it
            states = [np.random.SeedSequence([self.seed, trial]).generate_state(2) for trial in work.trials]
            seeds = [(int(data_seed), int(own_seed)) for data_seed, own_seed in states]
            where = {"device": self.device} if self.device == "cuda" else {}
            drawn = not all(method.simulates for method in work.methods.values())
            samples = [work.problem.sample(data_seed, **where) if drawn else None for data_seed, _ in seeds]
            results = []
            for key, method in work.methods.items():
                own = self._run_all(method, work.problem, samples, seeds)
                results += [(key, trial, result) for trial, result in zip(work.trials, own, strict=True)]
            return results

    def _run_all(self, method: Method, problem: Any, samples: list[Any], seeds: list[Any]) -> list[Result]:
        trials = list(zip(samples, seeds, strict=True))
        if len(trials) > 1 and method.is_ours and self.device is not None:
            shared = Lockstep(self.device)
            results = shared.map(lambda trial: self._run(method, problem, trial[0], trial[1], shared), trials)
            return [result | {"seconds": result["seconds"] / len(trials)} for result in results]
        return [self._run(method, problem, data, own, self.device) for data, own in trials]

    def _run(
        self, method: Method, problem: Any, data: Any, seeds: tuple[int, int], device: str | Device | None
    ) -> Result:
        start, seconds, rank = time.perf_counter(), None, method.rank(problem.r)
        try:
            if method.simulates:
                fit = data = method.fresh().simulate(problem, seeds[0])
            else:
                X, y = data.X, data.y
                if not method.is_ours:  # its own copy, which it may write to
                    X, y = (_copy(array, keep_device="device" in method.accepted) for array in (X, y))
                    start = time.perf_counter()
                fit = method.run(X, y, rank, seeds[1], data=data, device=device)
            seconds = time.perf_counter() - start
            basis = basis_of(fit, len(data.basis), rank)
            scores = {name: metric(basis, fit, data, seeds[1]) for name, metric in self.metrics.items()}
            status, message = "ok" if getattr(fit, "converged_", True) else "unconverged", ""
        except (Exception, SystemExit) as error:
            scores, status, message = (
                dict.fromkeys(self.metrics, math.nan),
                "failed",
                f"{type(error).__name__}: {error}",
            )
        return scores | {"seconds": seconds or time.perf_counter() - start, "status": status, "message": message}


def _copy(array: Any, keep_device: bool) -> Any:
    if isinstance(array, list):
        return [_copy(part, keep_device) for part in array]
    return array * 1 if keep_device and on_gpu(array) else np.array(to_host(array))
