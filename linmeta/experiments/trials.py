"""The trial of a linear problem: fit a method to X and y, and score the basis that comes back."""

import dataclasses
import inspect
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import clone

from linmeta.backends.devices import Device, find_device
from linmeta.core.arrays import Array, on_gpu, to_host
from linmeta.core.memory import check_memory
from linmeta.experiments.reach import SCALARS
from linmeta.experiments.runner import Fit, Seeds
from linmeta.linear.base import SubspaceEstimator
from linmeta.metrics import subspace_error
from linmeta.problems.linear import SMALLER_SAMPLES

_WORKSPACE = 0.25  # what a fit needs, as a share of its data
_DEVICE_WORKSPACE = 4  # the array operations of a device make copies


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


class BasisRecovery:
    """The `Experiment` of problems whose samples have ``X``, ``y`` and a true ``basis``."""

    def __init__(self, metric: Callable[..., float] | Mapping[str, Callable[..., float]]) -> None:
        functions = {"error": subspace_error} | (dict(metric) if isinstance(metric, Mapping) else {"error": metric})
        self.metrics = {name: Metric(function) for name, function in functions.items()}

    @property
    def columns(self) -> list[str]:
        return list(self.metrics)

    def check_problem(self, problem: Any) -> None:
        """Refuse a problem of another kind before anything is drawn from it."""
        is_instance = dataclasses.is_dataclass(problem) and not isinstance(problem, type)
        if not (is_instance and hasattr(problem, "r") and _takes_seed_first(getattr(problem, "sample", None))):
            got = f"the class {problem.__name__}" if isinstance(problem, type) else type(problem).__name__
            raise ValueError(
                f"problem must be a LinearProblem, or a dataclass with a rank r and a method sample(seed); got {got}."
            )

    def notes(self, problem: Any) -> dict[str, Any]:
        """What the column ``error`` measures, and the problem's own limit for it."""
        metric = self.metrics["error"].function
        notes: dict[str, Any] = {"error_metric": name_of(metric)}
        if metric is subspace_error and _supplies_limit(type(problem)) and isinstance(limit := problem.limit, Real):
            notes["error_limit"] = float(limit)
        return notes

    def room(self, cells: Sequence[tuple[Any, Method]], device: str | None) -> float:
        """How many trials fit in memory at once. If not even one does, the sweep is refused."""
        drawn = [problem for problem, method in cells if not method.simulates]
        if not drawn:
            return sys.maxsize
        largest = max(drawn, key=lambda problem: getattr(problem, "nbytes", 0))
        # Others' estimators get a copy of the data, as does any estimator of tasks that come as a list.
        all_ours = all(method.is_ours or method.simulates for _, method in cells)
        is_copied = not all_ours or device is not None or bool(getattr(largest, "size_spread", None))
        needed = ((2 if is_copied else 1) + _WORKSPACE) * getattr(largest, "nbytes", 0)
        where = find_device(device)
        available = where.free_bytes() if where is not None and where.name == "cuda" else None
        room = check_memory(needed, f"A trial of {largest}", available, SMALLER_SAMPLES)
        return max(1.0, room / _DEVICE_WORKSPACE) if device else room

    def is_all_ours(self, cells: Sequence[tuple[Any, Method]]) -> bool:
        """Whether the trials run no code but linmeta's."""
        parts = [metric.function for metric in self.metrics.values()]
        for problem, method in cells:
            parts += [problem, method.estimator, *method.parameters.values()]
        parts += [
            value for own in {id(own.estimator): own for _, own in cells}.values() for value in own.accepted.values()
        ]
        foreign = (part for part in parts if not isinstance(part, (*SCALARS, np.ndarray, type(None))))
        return all(str(getattr(part, "__module__", "")).startswith("linmeta.") for part in foreign)

    def shares_device(self, method: Method) -> bool:
        return method.is_ours

    def draw(self, problem: Any, methods: Sequence[Method], seeds: Seeds, device: str | None) -> Any:
        if all(method.simulates for method in methods):
            return None
        sample = problem.sample(seeds.data, **({"device": device} if device == "cuda" else {}))
        if missing := [name for name in ("X", "y", "basis") if not hasattr(sample, name)]:
            raise ValueError(f"A sample of {type(problem).__name__} needs X, y and basis, but has no {missing[0]}.")
        return sample

    def fit(self, problem: Any, method: Method, sample: Any, seeds: Seeds, device: str | Device | None) -> Fit:
        start = time.perf_counter()
        if method.simulates:
            fit = method.fresh().simulate(problem, seeds.data)
        else:
            X, y = sample.X, sample.y
            if not method.is_ours:  # its own copy, which it may write to
                X, y = (copy_of(array, keep_device="device" in method.accepted) for array in (X, y))
                start = time.perf_counter()
            fit = method.run(X, y, method.rank(problem.r), seeds.method, data=sample, device=device)
        return Fit(fit, time.perf_counter() - start, bool(getattr(fit, "converged_", True)))

    def score(self, problem: Any, method: Method, sample: Any, seeds: Seeds, fit: Any) -> dict[str, float]:
        truth = fit if method.simulates else sample
        basis = basis_of(fit, len(truth.basis), method.rank(problem.r))
        return {name: metric(basis, fit, truth, seeds.method) for name, metric in self.metrics.items()}


def _takes_seed_first(sample: Any) -> bool:
    try:
        signature = inspect.signature(sample)
        first = next(iter(signature.bind(0).arguments))
    except TypeError:
        return False
    return first == "seed" or "seed" not in signature.parameters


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


def copy_of(array: Any, keep_device: bool) -> Any:
    """An array, or a list of them, that its receiver may write to."""
    if isinstance(array, list):
        return [copy_of(part, keep_device) for part in array]
    return array * 1 if keep_device and on_gpu(array) else np.array(to_host(array))
