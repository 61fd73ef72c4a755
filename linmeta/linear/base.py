"""What all linear estimators share: input, whitening, and use of the fitted subspace."""

import copy
import re
from abc import ABC, abstractmethod
from contextlib import nullcontext
from functools import cached_property
from inspect import cleandoc, signature
from textwrap import dedent
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import NotFittedError

from linmeta.arrays import Array, namespace, on_gpu, to_host
from linmeta.backends.base import Backend
from linmeta.backends.choose import measured, open_backend
from linmeta.backends.devices import Device, explain_memory_errors
from linmeta.linear.algebra import orthonormalize
from linmeta.linear.whitening import Coordinates, choose_coordinates
from linmeta.parameters import check_choice, check_count
from linmeta.threads import serial_blas

Fitted = dict[str, Any]

_THREADED_BLAS_FROM = 2000  # features; below, whitening gains less from threads than their spinning costs

_PARAMETERS = """
rank : int
    The dimension r of the subspace. In a sweep it defaults to the problem's.
init : {"moments", "random"} or array of shape (d, rank)
    The start: MoM2's estimate, a uniformly random subspace, or the span of a given basis. On whitened features
    the pooled regression replaces MoM2's weakest direction if that lowers the loss.
step : float, optional
    A fixed step, on the gradient summed over the samples used. If it diverges, `DivergenceError` is raised.
split : bool
    Run the paper's algorithm literally: shuffled disjoint batches of tasks, one a step, with the first half of
    each task for ``v`` and the rest for ``U``. Otherwise every step uses all samples for both.
n_batches : int, optional
    The number K of steps with ``split``. By default as many as leave 8 d r rows to each, at most 30.
max_iter : int
tol : float
    Stop when a Newton step would move no direction of the subspace further, or rounding hides the rest.
whiten : "auto" or bool
    Whether to whiten by the pooled second moment. "auto" does if the features are not isotropic.
random_state : int or numpy.random.Generator, optional
callback : callable, optional
    Called after each iteration as ``callback(iteration, basis)``, counting from 1.
device : {None, "cpu", "cuda", "numpy"}
    By default the CPU, or the GPU for CuPy input. "numpy" runs the GPU's code on NumPy.
n_threads : int, optional
    Threads on the CPU, by default all cores. Results do not depend on it.
"""
_ATTRIBUTES = """
basis_ : ndarray of shape (d, rank)
    Orthonormal, in the user's units.
coef_ : ndarray of shape (t, d)
    Each task's coefficients, in the order of ``tasks_``.
tasks_ : ndarray of shape (t,)
    The labels: sorted for labelled rows, and 0 to t - 1 if none were given.
whitened_, converged_ : bool
n_iter_, n_passes_ : int
    The iterations, and the passes over the data (or over a batch) that they took.
history_ : dict of str to ndarray
    ``loss`` and ``seconds`` at each iteration.
"""


class SubspaceEstimator(RegressorMixin, BaseEstimator, ABC):
    """Fits :math:`y = x^T U v_i` with one orthonormal U for all tasks i."""

    rank: Any
    whiten: bool | str
    device: str | Device | None
    n_threads: int | None
    basis_: Any
    tasks_: Array
    n_features_in_: int
    _map: Array  # task i has the coefficients _map @ _V[i]
    _V: Array
    _labels: pd.Index
    _on_gpu: bool
    _own_docs = ("", "")  # a subclass's own parameters and attributes

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__ and cls.__module__.startswith("linmeta."):  # each parameter is described once
            parameters, attributes = (dedent(text).strip() for text in cls._own_docs)
            entries = re.split(r"\n(?=\w)", f"{_PARAMETERS}{parameters}".strip())
            described = {entry.split(" ")[0]: entry for entry in entries}
            own = "\n".join(described[name] for name in signature(cls).parameters if name in described)
            cls.__doc__ = f"{cleandoc(cls.__doc__)}\n\nParameters\n----------\n{own}\n\nAttributes\n----------"
            cls.__doc__ += _ATTRIBUTES + attributes

    @abstractmethod
    def _estimate(self, backend: Backend, coordinates: Coordinates) -> Fitted:
        """The fitted attributes, with ``_map`` among them."""

    def _check_parameters(self, width: int) -> None:
        check_count("rank", self.rank, 1, width)

    def _has_intercept(self) -> bool:
        return False

    def _backend(self, X: Any, y: Any, tasks: Any, device: str | Device | None, intercept: bool) -> Backend:
        """The user's data behind a back end. Every method that takes data goes through here."""
        return open_backend(X, y, tasks, device, self.n_threads, intercept)

    def _solve_tasks(self, backend: Backend, fitted: Fitted) -> Fitted:
        return {"_V": backend.to_host(backend.solve(fitted["_map"]))}

    def fit(self, X: Any, y: Any, tasks: Any = None) -> Self:
        """Learn the subspace, and each task's coefficients in it.

        Parameters
        ----------
        X : array of shape (t, m, d), list of t arrays of shape (m_i, d), or array of shape (rows, d)
            DataFrames count as arrays. C-ordered float32 or float64 data is not copied.
        y : array of shape (t, m), list of t arrays of shape (m_i,), or array of shape (rows,)
        tasks : array-like, optional
            A label for each row of a 2-D ``X``, which needs them; otherwise a label for each task.
        """
        check_choice("whiten", self.whiten, ("auto", True, False))
        with explain_memory_errors():
            backend = self._backend(X, y, tasks, self.device, self._has_intercept())
            data = backend.tasks
            if data.form == "single":
                raise ValueError("X is 2-D, so say which task each row belongs to: fit(X, y, tasks=labels).")
            self._check_parameters(backend.width)
            with serial_blas() if backend.width < _THREADED_BLAS_FROM else nullcontext():
                backend, mean_squares = measured(backend)
                if not data.targets.any():
                    raise ValueError("y is all zero, so no task says anything about the subspace.")
                backend, coordinates = choose_coordinates(backend, mean_squares, self.whiten)
                if not isinstance(self.rank, str) and self.rank > coordinates.size:
                    raise ValueError(f"rank is {self.rank}, but X's columns span only {coordinates.size} dimensions.")
                with serial_blas():
                    fitted = self._estimate(backend, coordinates)
                    fitted |= self._task_attributes(backend, fitted, on_gpu(X))
                    basis = fitted["basis_"] if "basis_" in fitted else orthonormalize(fitted["_map"])
        fitted["basis_"] = namespace(X).asarray(np.ascontiguousarray(basis))
        fitted |= {"whitened_": coordinates.whitened, "n_features_in_": data.n_features}
        if data.columns is not None:
            fitted["feature_names_in_"] = data.columns.to_numpy(dtype=object, copy=True)
        # Only now is an earlier fit replaced, so an error loses nothing.
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)
        self.__dict__.update(fitted)
        return self

    def _task_attributes(self, backend: Backend, fitted: Fitted, from_gpu: bool) -> Fitted:
        labels = pd.RangeIndex(len(backend.tasks)) if backend.tasks.labels is None else backend.tasks.labels
        own = {"_labels": labels, "tasks_": labels.to_numpy(copy=True), "_on_gpu": from_gpu}
        return self._solve_tasks(backend, fitted) | own

    @cached_property
    def coef_(self) -> Any:
        """Each task's coefficients. They are formed on first use, since t x d can be large."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} has no coef_ yet: call fit first.")
        xp = Device("cuda").xp if self._on_gpu else np
        return xp.asarray(self._V[: len(self._labels)]) @ xp.asarray(self._map[: self.n_features_in_].T)

    def adapt(self, X: Any, y: Any, tasks: Any = None) -> Self:
        """A copy of this fit with the same subspace, and coefficients for new tasks in place of the old.

        Parameters
        ----------
        X, y, tasks
            As in `fit`. A 2-D ``X`` without ``tasks`` is one task.
        """
        with explain_memory_errors(), serial_blas():
            backend = measured(self._open(X, y, tasks))[0]
            if self.whitened_:  # coefficients may be large and cancel, which float32 products cannot follow
                backend = backend.in_float64()
            other = copy.copy(self)
            other.__dict__.pop("coef_", None)
            other.__dict__.update(self._task_attributes(backend, self.__dict__, on_gpu(X)))
        return other

    def predict(self, X: Any, tasks: Any = None) -> Any:
        """Predict with each task's own coefficients. The result is laid out as ``y`` would be.

        Parameters
        ----------
        X, tasks
            As in `fit`. Without labels, ``X`` must hold the fitted tasks in their order.
        """
        with explain_memory_errors():
            backend = self._open(X, None, tasks)
            return self._like_input(backend, self._predictions(backend), X)

    def score(self, X: Any, y: Any, tasks: Any = None) -> float:
        r"""The coefficient of determination :math:`R^2`, pooled over all rows.

        Parameters
        ----------
        X, y, tasks
            As in `predict` and `fit`.
        """
        with explain_memory_errors():
            backend = self._open(X, y, tasks)
            y = backend.tasks.targets
            missed, total = np.mean((y - self._predictions(backend)) ** 2), y.var()
        return float(1 - missed / total if total > 0 else missed == 0)

    def transform(self, X: Any) -> Any:
        """The learned representation ``X @ basis_``, laid out as ``X``.

        Parameters
        ----------
        X : array or list of arrays
            As in `fit`; rows need no labels.
        """
        data = self._open(X, None, None, device=None if on_gpu(X) else "cpu").tasks
        xp = namespace(data.X)
        with explain_memory_errors(), np.errstate(invalid="ignore", over="ignore"):
            features = data.X @ xp.asarray(to_host(self.basis_).astype(data.dtype))
            if not to_host(xp.all(xp.isfinite(features))):
                data.check_finite()
        return data.like_input(features)

    def __sklearn_is_fitted__(self) -> bool:
        return "_V" in vars(self)

    def _open(self, X: Any, y: Any, tasks: Any, **overrides: Any) -> Backend:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        intercept = len(self._map) > self.n_features_in_
        backend = self._backend(X, y, tasks, overrides.get("device", self.device), intercept)
        backend.tasks.check_features(self.n_features_in_, getattr(self, "feature_names_in_", None))
        return backend

    def _positions(self, backend: Backend) -> Array:
        """Each task's row of ``_V``."""
        labels, positions = backend.tasks.labels, backend.tasks.positions_in(self._labels)
        if labels is not None and (positions < 0).any():
            unknown = labels[positions < 0].tolist()
            more = f" (and {len(unknown) - 1} more)" if len(unknown) > 1 else ""
            raise ValueError(f"Task {unknown[0]!r}{more} is unknown to this fit. Use adapt for new tasks.")
        return positions

    def _predictions(self, backend: Backend) -> Array:
        values = backend.predict(self._map, self._V, self._positions(backend))
        if not np.isfinite(values).all():
            backend.tasks.check_finite()
        return values

    @staticmethod
    def _like_input(backend: Backend, values: Array, X: Any) -> Any:
        arranged, xp = backend.tasks.like_input(values), namespace(X)
        return [xp.asarray(part) for part in arranged] if isinstance(arranged, list) else xp.asarray(arranged)
