"""An estimator or a plain function, as a problem sees it."""

import copy
import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol, Self, TypeAlias

import numpy as np

from linmeta.backends.devices import Device
from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.core.arrays import on_gpu, parts_to_host, to_host


class _Fits(Protocol):
    @property
    def fit(self) -> Callable[..., object]: ...


class _Simulates(Protocol):
    @property
    def simulate(self) -> Callable[..., object]: ...


Estimator: TypeAlias = _Fits | _Simulates | Callable[..., object]
# Fits an estimator to the trial's data, and returns the seconds that earlier fits of that data spared it.
SharedFit: TypeAlias = Callable[[Any], float]

_IMMUTABLE = (type(None), bool, int, float, str)


def keywords_of(function: Callable[..., Any], after: int) -> dict[str, inspect.Parameter]:
    """The parameters that can be given by name, after some that are given by position."""
    parameters = list(inspect.signature(function).parameters.values())[after:]
    return {own.name: own for own in parameters if own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY)}


@dataclass
class Method:
    """What `Problem.fit` is given: an estimator or a function, with a grid point's parameters and a trial's seed.

    ``method(*data, **offered)`` returns a fresh copy of an estimator after ``fit(*data)``, or what a function returns
    for ``data``. Either gets its own copy of the data. A function gets each offered keyword that it names, and
    ``rng``. An estimator gets each as a parameter, if it leaves that None, and ``random_state``.

    Attributes
    ----------
    estimator : object or callable
    parameters : dict
    seed, data_seed : int
        Its own, and that of the sample, which a simulator draws for itself.
    device : str or None
    copies : bool
        Whether it gets a copy of the data.
    seconds : float
        The time that its calls took, without the copying. Work that it shares with other methods counts in full.
    """

    estimator: Any
    parameters: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    data_seed: int = 0
    device: str | Device | None = None
    copies: bool = True
    seconds: float = 0.0
    _shared_fit: SharedFit | None = field(default=None, init=False, repr=False)
    _keywords: dict[int, dict[str, inspect.Parameter]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if isinstance(self.estimator, type):
            raise ValueError(f"Pass an estimator, not its class: {self.estimator.__name__}().")
        if not (self.is_object or callable(self.estimator)):
            raise ValueError(f"An estimator needs fit(X, y), or must be a function; got {self.estimator!r}.")

    @cached_property
    def is_object(self) -> bool:
        return hasattr(self.estimator, "fit") or self.simulates

    @cached_property
    def simulates(self) -> bool:
        return hasattr(self.estimator, "simulate")

    @cached_property
    def is_ours(self) -> bool:
        """linmeta's estimators write to no data, so they need no copy of it."""
        return type(self.estimator).__module__.startswith("linmeta.")

    @cached_property
    def accepted(self) -> dict[str, Any]:
        """The parameters that it takes, with their own values, or None."""
        if self.is_object:
            own = self.estimator.get_params() if hasattr(self.estimator, "get_params") else vars(self.estimator)
            return dict(own)
        return {name: None if own.default is own.empty else own.default for name, own in self.keywords(1).items()}

    def keywords(self, after: int) -> dict[str, inspect.Parameter]:
        """`keywords_of` a function. The copies for trials share the answers, which cost as much as a small fit."""
        if after not in self._keywords:
            self._keywords[after] = keywords_of(self.estimator, after)
        return self._keywords[after]

    @cached_property
    def _flat_state(self) -> dict[str, Any] | None:
        """The attributes of a clone, if it is linmeta's and none can be changed in place. Copies may share them."""
        if not (self.is_ours and self.is_object and self.parameters.keys() <= self.accepted.keys()):
            return None
        state = vars(self._clone())
        return state if all(isinstance(value, _IMMUTABLE) for value in state.values()) else None

    def _clone(self) -> Any:
        from sklearn.base import clone  # a script that only draws samples does not pay for scikit-learn

        return clone(self.estimator, safe=False)

    def for_trial(
        self, seed: int, data_seed: int, device: str | Device | None, shared_fit: SharedFit | None = None
    ) -> Self:
        """A copy for one trial. What is known of the estimator is found once, and not for each copy."""
        bound = object.__new__(type(self))
        known = {"accepted": self.accepted, "_flat_state": self._flat_state}
        vars(bound).update(vars(self), **known, seed=seed, data_seed=data_seed, device=device, _shared_fit=shared_fit)
        return bound

    def fresh(self, **defaults: Any) -> Any:
        """An unfitted copy with the grid point's parameters, and these defaults for any that it leaves None."""
        settings = {name: value for name, value in defaults.items() if self.accepted.get(name, ...) is None}
        if self.is_ours and "progress" in self.accepted:  # the sweep has the bar
            settings["progress"] = False
        settings.update(self.parameters)
        if self._flat_state is not None:  # clone and set_params take as long as a small fit
            fresh = object.__new__(type(self.estimator))
            vars(fresh).update(self._flat_state | settings)
            return fresh
        fresh = self._clone()
        if hasattr(fresh, "set_params"):
            return fresh.set_params(**settings)
        vars(fresh).update(settings)
        return fresh

    def __call__(self, *data: Any, **offered: Any) -> Any:
        offered = {"device": self.device} | offered
        if self.copies and not (self.is_ours or self.simulates):
            keep_device = "device" in self.accepted
            data = tuple([copy_of(part, keep_device) for part in data])
        start = time.perf_counter()
        try:
            return self._fitted(data, offered) if self.is_object else self._returned(data, offered)
        finally:
            self.seconds += time.perf_counter() - start

    def _fitted(self, data: tuple[Any, ...], offered: dict[str, Any]) -> Any:
        if self.simulates:
            return self.fresh().simulate(*data)
        offered.pop("data", None)  # the truth is for functions that ask for it
        fresh = self.fresh(random_state=self.seed, **offered)
        if self._shared_fit is not None:
            self.seconds += self._shared_fit(fresh)
            return fresh
        keywords = keywords_of(fresh.fit, len(data)) if "validation" in offered else {}
        fitted = fresh.fit(*data, **{name: offered[name] for name in keywords.keys() & {"validation"}})
        return fitted if hasattr(fitted, "basis_") or isinstance(fitted, type(fresh)) else fresh

    def _returned(self, data: tuple[Any, ...], offered: dict[str, Any]) -> Any:
        keywords = self.keywords(len(data))
        if "rng" in keywords:
            offered["rng"] = np.random.default_rng(self.seed)
        named = {name: value for name, value in offered.items() if name in keywords}
        if self.parameters:
            named |= {name: value for name, value in self.parameters.items() if name in self.accepted}
        return self.estimator(*data, **named)


def copy_of(data: Any, keep_device: bool = False) -> Any:
    """A copy that its receiver may write to."""
    if isinstance(data, np.ndarray):
        return data.copy(order="K")
    if isinstance(data, list):
        return [copy_of(part, keep_device) for part in (data if keep_device else parts_to_host(data))]
    if isinstance(data, ImplicitFeatures):  # nothing can write to it
        return data
    if on_gpu(data):
        return data * 1 if keep_device else np.array(to_host(data))
    return copy.deepcopy(data)
