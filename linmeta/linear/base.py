"""What all linear estimators share: input, whitening, and use of the fitted subspace."""

import copy
import sys
import traceback
import warnings
from abc import ABC, abstractmethod
from contextlib import nullcontext
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils import Tags

from linmeta.backends.choose import checked_for_range, open_backend
from linmeta.backends.devices import Device, explain_memory_errors
from linmeta.backends.linear import Backend, DeviceArray, Pass
from linmeta.core.arrays import Array, Data, Labels, column_names, namespace, on_gpu, to_host
from linmeta.core.parameters import check_choice, check_count
from linmeta.core.threads import serial_blas
from linmeta.data import TaskColumn, Tasks, split_task_column
from linmeta.linear.algebra import orthonormalize
from linmeta.linear.sharing import SharedData
from linmeta.linear.sizes import affordable_whitening, check_fit_size, check_floats
from linmeta.linear.soundness import undetermined, worse_than_the_mean
from linmeta.linear.whitening import Coordinates, choose_coordinates

_CROSS_VALIDATION = "sklearn.model_selection._validation"
_THREADED_BLAS_FROM = 2000  # features; below, whitening gains less from threads than their spinning costs


class SubspaceEstimator(ClassNamePrefixFeaturesOutMixin, RegressorMixin, TransformerMixin, BaseEstimator, ABC):
    """Fits :math:`y = x^T U v_i` with one orthonormal U for all tasks i."""

    rank: Any
    whiten: bool | str
    task_column: TaskColumn = None
    device: str | Device | None
    n_threads: int | None
    basis_: DeviceArray
    tasks_: Array
    n_features_in_: int  # with the task column, as is feature_names_in_
    _n_features: int  # without it, as is _columns
    _columns: list[Any] | None
    _map: Array  # task i has the coefficients _map @ _V[i]
    _V: Array
    _labels: pd.Index
    _on_gpu: bool
    _adapted: bool
    _shared: SharedData  # only during a fit
    whitened_: bool
    converged_: bool
    n_iter_: int
    n_passes_: int
    history_: dict[str, Array]

    # With metadata routing, scikit-learn passes the labels on without being asked to.
    __metadata_request__fit: ClassVar = {"tasks": True}
    __metadata_request__predict: ClassVar = {"tasks": True}
    __metadata_request__score: ClassVar = {"tasks": True}

    @abstractmethod
    def _estimate(self, backend: Backend, coordinates: Coordinates) -> None:
        """Set ``basis_``, ``_map``, ``_V`` and the record of the fit."""

    def _check_parameters(self, width: int) -> None:
        check_count("rank", self.rank, 1, width)

    def _ranks(self) -> list[int]:
        """The rank of each subspace, where "auto" counts as the least."""
        return [1] if isinstance(self.rank, str) else np.array(self.rank, ndmin=1).tolist()

    def _has_intercept(self) -> bool:
        return False

    def _solve_tasks(self, backend: Backend) -> None:
        """Set what belongs to each task, given what they share."""
        self._V = backend.to_host(backend.solve(self._map))

    def _adopt_subspace(
        self, backend: Backend, coordinates: Coordinates, U: Array, least_squares: bool, solution: Pass | None = None
    ) -> None:
        """Give each task its least squares in U, unless it is known. If unsound, warn and clear ``converged_``."""
        self._map = coordinates.to_user(U)
        self.basis_ = orthonormalize(self._map)
        V, loss = backend.solve_with_loss(self._map) if solution is None else solution[:2]
        self._V = backend.to_host(V)
        warning = self._shared.once(undetermined, backend, coordinates, self.rank, least_squares)
        warning = warning or worse_than_the_mean(backend.tasks, coordinates, self.rank, loss)
        if warning:
            self.converged_ = False
            warnings.warn(f"{type(self).__name__} {warning}", ConvergenceWarning, stacklevel=5)

    def fit(self, X: Data, y: Data, tasks: Labels | None = None) -> Self:
        """Learn the subspace, and each task's coefficients in it.

        Parameters
        ----------
        X : array of shape (t, m, d), list of t arrays of shape (m_i, d), or array of shape (rows, d)
            pandas, polars and Arrow tables count as arrays. C-ordered float32 or float64 data is not copied.
        y : array of shape (t, m), list of t arrays of shape (m_i,), or array of shape (rows,)
        tasks : array-like, optional
            A label for each row of a 2-D ``X``, which needs them or ``task_column``; otherwise a label for each task.
        """
        self._fit(SharedData(X, y, tasks))
        return self

    def _fit(self, shared: SharedData) -> None:
        check_choice("whiten", self.whiten, ("auto", True, False))
        if shared.y is None:
            raise ValueError(f"y is missing: {type(self).__name__} requires y to be passed, but the target y is None.")
        # A copy is fitted, and replaces an earlier fit only at the end, so an error loses nothing.
        draft = object.__new__(type(self))
        draft.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        draft._shared = shared
        with explain_memory_errors():
            backend = self._open_for_fit(shared)
            data = backend.tasks
            with serial_blas() if backend.width < _THREADED_BLAS_FROM else nullcontext():
                backend, coordinates = shared.once(_working_coordinates, backend, self.whiten)
                if max(self._ranks()) > coordinates.size:
                    raise ValueError(f"rank is {self.rank}, but X's columns span only {coordinates.size} dimensions.")
                with serial_blas():
                    draft._estimate(backend, coordinates)
        del draft._shared
        draft.basis_ = namespace(shared.X).asarray(np.ascontiguousarray(draft.basis_))
        draft.whitened_ = coordinates.whitened
        draft._adapted = False
        draft._describe_tasks(shared.X, data)
        draft._describe_features(shared.X, data)
        self.__dict__ = draft.__dict__

    def _open_for_fit(self, shared: SharedData) -> Backend:
        backend = shared.backend(self.task_column, self.device, self.n_threads, self._has_intercept())
        if backend.tasks.form == "single":
            raise ValueError("X is 2-D, so say which task each row belongs to, with tasks= or task_column=.")
        self._check_parameters(backend.width)
        check_fit_size(backend, sum(self._ranks()))
        return backend

    def _describe_tasks(self, X: Data, data: Tasks) -> None:
        self._labels = pd.RangeIndex(len(data)) if data.labels is None else data.labels
        self.tasks_ = np.arange(len(data)) if data.labels is None else data.labels.to_numpy(copy=True)
        self._on_gpu = on_gpu(X)

    def _describe_features(self, X: Data, data: Tasks) -> None:
        self.n_features_in_ = data.n_features + (self.task_column is not None)
        self._n_features = data.n_features
        self._columns = None if data.columns is None else data.columns.tolist()
        if data.columns is not None:
            names = data.columns if self.task_column is None else column_names(X)
            self.feature_names_in_ = pd.Index(names).to_numpy(dtype=object, copy=True)

    @cached_property
    def coef_(self) -> DeviceArray:
        """Each task's coefficients. They are formed on first use, since t x d can be large."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} has no coef_ yet: call fit first.")
        t = len(self._labels)
        d = self._n_features
        if not self._on_gpu:
            check_floats(t * d, f"coef_ for {t:,} tasks and {d:,} features", "predict and transform do without it.")
        xp = Device("cuda").xp if self._on_gpu else np
        return xp.asarray(self._V[:t]) @ xp.asarray(self._map[:d].T)

    def adapt(self, X: Data, y: Data, tasks: Labels | None = None) -> Self:
        """A copy of this fit with the same subspace, and coefficients for new tasks in place of the old.

        Parameters
        ----------
        X, y, tasks
            As in `fit`. A 2-D ``X`` without ``tasks`` is one task.
        """
        with explain_memory_errors(), serial_blas():
            backend = checked_for_range(self._open(X, y, tasks))[0]
            if self.whitened_:  # coefficients may be large and cancel, which float32 products cannot follow
                backend = backend.in_float64()
            other = object.__new__(type(self))  # scikit-learn makes `copy.copy` slow
            other.__dict__ = vars(self).copy()
            other.__dict__.pop("coef_", None)
            other._solve_tasks(backend)
            other._describe_tasks(X, backend.tasks)
            other._adapted = True
        return other

    def predict(self, X: Data, tasks: Labels | None = None) -> Array | list[Array]:
        """Predict with each task's own coefficients. The result is laid out as ``y`` would be.

        Parameters
        ----------
        X, tasks
            As in `fit`. Without labels, ``X`` must hold the fitted tasks in their order.
        """
        with explain_memory_errors():
            backend = self._open(X, None, tasks)
            return self._like_input(backend, self._predictions(backend), X)

    def score(self, X: Data, y: Data, tasks: Labels | None = None, sample_weight: Data | None = None) -> float:
        r"""The coefficient of determination :math:`R^2`, pooled over all rows.

        scikit-learn's cross-validation splits a stack or a list by whole tasks. Without labels, they get
        `score_new_tasks` there.

        Parameters
        ----------
        X, y, tasks
            As in `predict` and `fit`.
        sample_weight : array, optional
            A weight for each row, laid out as ``y``.
        """
        with explain_memory_errors():
            backend = self._open(X, y, tasks)
            data = backend.tasks
            weights = None if sample_weight is None else _checked_weights(data, sample_weight)
            if data.form != "single" and self._may_be_other_tasks(data):
                return self._score_after_adapting(data, weights)
            return _r_squared(data.targets, self._predictions(backend), weights)

    def score_new_tasks(self, X: Data, y: Data, tasks: Labels | None = None) -> float:
        r"""The :math:`R^2` on the second half of each task's rows, after `adapt` on the first half.

        It judges the subspace on tasks that the fit never saw. With ``GroupKFold``, pass it as the scorer:
        ``scoring=VarPro.score_new_tasks``.

        Parameters
        ----------
        X, y, tasks
            As in `adapt`.
        """
        with explain_memory_errors():
            return self._score_after_adapting(self._open(X, y, tasks).tasks, None)

    def _score_after_adapting(self, data: Tasks, weights: Array | None) -> float:
        task_of_row = np.arange(len(data)).repeat(data.sizes)
        in_first_half = 2 * (np.arange(len(task_of_row)) - data.offsets[task_of_row]) < data.sizes[task_of_row]
        support, query = np.flatnonzero(in_first_half), np.flatnonzero(~in_first_half)
        if len(query) == 0:
            raise ValueError("Every task has one row, and a new task needs two: one to adapt on, and one to score.")
        data.check_finite()
        on_features = copy.copy(self)
        on_features.task_column = None
        adapted = on_features.adapt(data.rows(support), data.targets[support], task_of_row[support])
        weights = None if weights is None else weights[query]
        return adapted.score(data.rows(query), data.targets[query], task_of_row[query], weights)

    def transform(self, X: Data) -> Array | list[Array]:
        """The learned representation ``X @ basis_``, laid out as ``X``.

        Parameters
        ----------
        X : array or list of arrays
            As in `fit`. Rows need no ``tasks``; a task column is left out of the product.
        """
        data = self._open(X, None, None, device=None if on_gpu(X) else "cpu").tasks
        xp = namespace(data.X)
        with explain_memory_errors(), np.errstate(invalid="ignore", over="ignore"):
            features = data.X @ xp.asarray(to_host(self.basis_).astype(data.dtype))
            if not to_host(xp.all(xp.isfinite(features))):
                data.check_finite()
        return data.like_input(features)

    @property
    def _n_features_out(self) -> int:
        """For ``get_feature_names_out``."""
        return int(self.basis_.shape[1])

    def __sklearn_is_fitted__(self) -> bool:
        return "_V" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _open(self, X: Data, y: Data | None, tasks: Labels | None, **overrides: str | None) -> Backend:
        """A back end on data that has the fit's features."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        features, tasks = split_task_column(X, tasks, self.task_column)
        intercept = len(self._map) > self._n_features
        backend = open_backend(features, y, tasks, overrides.get("device", self.device), self.n_threads, intercept)
        data = backend.tasks
        if data.n_features != self._n_features and (data.columns is None or self._columns is None):
            given = data.n_features + self.n_features_in_ - self._n_features
            name = type(self).__name__
            raise ValueError(
                f"X has {given} features, but {name} is expecting {self.n_features_in_} features as input."
            )
        data.check_features(self._n_features, self._columns)
        return backend

    def _may_be_other_tasks(self, data: Tasks) -> bool:
        """Whether tasks without labels come from a fold of scikit-learn's, and so are not the fitted ones in order.

        Neither their number nor their rows can tell: new rows of the fitted tasks look the same. Only the caller can.
        """
        if data.labels is not None or self._adapted or _CROSS_VALIDATION not in sys.modules:
            return False
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        return _CROSS_VALIDATION in callers

    def _positions(self, backend: Backend) -> Array:
        """Each task's row of ``_V``."""
        labels = backend.tasks.labels
        positions = backend.tasks.positions_in(self._labels)
        if labels is not None and (positions < 0).any():
            unknown = labels[positions < 0].tolist()
            more = f" (and {len(unknown) - 1} more)" if len(unknown) > 1 else ""
            raise ValueError(
                f"Task {unknown[0]!r}{more} is unknown to this fit. For new tasks, use adapt or score_new_tasks."
            )
        return positions

    def _predictions(self, backend: Backend) -> Array:
        if self._may_be_other_tasks(backend.tasks):
            raise ValueError(
                "Cross-validation gave no labels to say which tasks these are. Give rows with their labels in "
                "task_column=, or leave scoring=None for a stack or a list of tasks."
            )
        values = backend.predict(self._map, self._V, self._positions(backend))
        if not np.isfinite(values).all():
            backend.tasks.check_finite()
        return values

    @staticmethod
    def _like_input(backend: Backend, values: Array, X: Data) -> DeviceArray:
        data = backend.tasks
        return data.placed_like_input(values, Device("cuda").put) if on_gpu(X) else data.like_input(values)


def fit_shared(estimator: SubspaceEstimator, data: SharedData) -> float:
    """``estimator.fit`` on the data, bit for bit. Returns the seconds of the work that earlier fits spared it."""
    before = data.seconds_saved
    estimator._fit(data)
    return data.seconds_saved - before


def _working_coordinates(backend: Backend, whiten: bool | str) -> tuple[Backend, Coordinates]:
    backend, mean_squares = checked_for_range(backend)
    if not (backend.tasks.targets[0] or backend.tasks.targets.any()):
        raise ValueError("y is all zero, so no task says anything about the subspace.")
    return choose_coordinates(backend, mean_squares, affordable_whitening(backend, mean_squares, whiten))


def _checked_weights(data: Tasks, sample_weight: Data) -> Array:
    weights = data.in_task_order(sample_weight, "sample_weight")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any()):
        raise ValueError("sample_weight must be finite, not negative, and not all zero.")
    return weights


def _r_squared(y: Array, predicted: Array, weights: Array | None) -> float:
    missed = np.average((y - predicted) ** 2, weights=weights)
    total = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
    return float(1 - missed / total if total > 0 else missed == 0)
