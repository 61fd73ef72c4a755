"""What the linear estimators ask of a back end."""

import copy
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from linmeta.core.arrays import Array, namespace, on_gpu, read_only, to_host
from linmeta.core.memory import check_memory
from linmeta.data import Tasks

# A task's Gram matrix counts as singular along eigenvalues below this share of its largest.
SINGULAR = 1e-12
# Algorithm 2 keeps a task if the eigenvalues of its normalised Gram matrix lie in this range.
WELL_CONDITIONED = (0.5, 2.0)

DeviceArray = Any  # of NumPy or CuPy, wherever the back end keeps its data

_WORTH_CHECKING = 2**23  # entries; asking the system for its free memory takes longer than a smaller copy


def check_copy(entries: int) -> None:
    """Refuse a float64 copy of X that would not fit in memory."""
    if entries > _WORTH_CHECKING:
        check_memory(8 * entries, "A float64 copy of X")


class Pass(NamedTuple):
    r"""What one pass over the tasks finds at a basis U, with the residuals :math:`e_i = y_i - X_i U v_i`.

    Attributes
    ----------
    V : array of shape (t, rank)
        The :math:`v_i`, on the estimator's device. Those of tasks that were not kept are 0.
    loss : float
        :math:`\frac12 \sum_i \|e_i\|^2`.
    descent : ndarray of shape (d, rank)
        Minus the gradient in U: :math:`\sum_i X_i^T e_i v_i^T`.
    curvature : ndarray of shape (rank, rank)
        :math:`\sum_i m_i v_i v_i^T`. The expected Hessian in U multiplies by it from the right.
    kept : ndarray of shape (t,), or None
        With selection, whether each task was kept.
    """

    V: DeviceArray
    loss: float
    descent: Array
    curvature: Array
    kept: Array | None = None


class Marginal(NamedTuple):
    """The result of one pass at the model w_i = mean + W z_i, with noise variance s.

    Task i's posterior is N(z_i, P_i), where P_i = s (Z_i' Z_i + s I)^-1 and Z_i = X_i W. Its residual at the
    posterior mean is e_i, with f_i = m_i - r + trace(P_i) degrees of freedom. Write u_i for (z_i, 1).
    """

    means: DeviceArray  # (t, r): z_i, on the back end's device
    covariances: DeviceArray  # (t, r, r): P_i, on the device, if asked for
    descent: Array  # (d, r + 1): minus s times the gradient in [W mean]
    second: Array  # (r + 1, r + 1): sum of u_i u_i'
    weighted: Array  # (r + 1, r + 1): sum of f_i u_i u_i'
    reliability: Array  # (r, r): sum of I - P_i
    weighted_covariance: Array  # (r, r): sum of f_i P_i
    squares: float  # sum of ||e_i||^2
    freedom: float  # sum of f_i
    log_gain: float  # minus the sum of log det P_i


class NormalEquations(NamedTuple):
    """``T' normal_product(T P, V) = descent``, to be solved for P in working coordinates."""

    V: DeviceArray
    forward: Array | None  # T: (d, size) if it is a matrix, else its diagonal as (d, 1), or None for the identity
    is_matrix: bool
    curvature: Array  # as in `Pass`
    inverse: Array  # the preconditioner, which multiplies P from the right
    tol: float  # the solve ends when the preconditioned residual is no longer,
    flat: float  # or at a direction whose curvature is at most this share of the expected,
    most_steps: int  # or after so many steps


class Solution(NamedTuple):
    """Where a solve of `NormalEquations` stands. Both arrays are transposed, of shape (rank, size)."""

    step: Array
    residual: Array
    passes: int = 0


class Backend(ABC):
    """Operations on a chosen list of tasks.

    Arguments and results with a side of length d or r are float64 NumPy arrays. Those with one row a task stay
    on the back end's device. Products with X are taken in X's precision, and all else in float64.

    With ``intercept``, the moments, `marginal` and `predict` see a last feature that is 1, and d counts it.
    """

    n_threads = 1  # for work on the host

    def __init__(self, tasks: Tasks, intercept: bool = False) -> None:
        self.tasks = tasks
        self.intercept = intercept
        self.width = tasks.n_features + intercept
        self.all_counts = tasks.sizes  # the m_i, which compression keeps though it drops rows
        self._every_task = np.arange(len(tasks))
        self._choose(self._every_task)

    def subset(self, positions: Array) -> Self:
        """The same back end on some of its tasks, sharing the data."""
        other = copy.copy(self)
        other._choose(self.chosen[positions])
        return other

    def with_targets(self, y: Array) -> Self:
        """The same back end with another y, in task order."""
        other = copy.copy(self)
        other.tasks = replace(self.tasks, y=read_only(y))
        other._choose(self.chosen)
        return other

    def in_float64(self, origin: Array | None = None) -> "Backend":
        """A back end on a float64 copy of X, less an origin. It is this one if nothing would change."""
        X = self.tasks.X
        xp = namespace(X)
        if origin is None and self.tasks.dtype == np.float64:
            return self
        if not on_gpu(X):
            check_copy(X.size)
        X = xp.asarray(X, dtype=xp.float64) if origin is None else X - xp.asarray(origin)
        return self.on(replace(self.tasks, X=X if on_gpu(X) else read_only(X)))

    def on_rows(self, kept: Array) -> "Backend":
        """A back end on some rows, numbered in task order and rising. It has the same tasks, and some may be empty."""
        offsets = kept.searchsorted(self.tasks.offsets)
        y = read_only(self.tasks.targets[kept])
        return self.on(replace(self.tasks, X=self.features_of(kept, offsets), y=y, offsets=offsets, order=None))

    def features_of(self, rows: Array, offsets: Array) -> Any:
        """Some distinct rows, numbered in task order, as the X of tasks with the given offsets."""
        check_copy(len(rows) * self.tasks.n_features)
        return read_only(self.tasks.rows(rows))

    def column_means(self) -> Array:
        """The mean of each column of X."""
        rows, d = self.tasks.X.shape
        return self.with_targets(np.ones(rows)).cross()[:d] / rows

    def compressed(self) -> "Backend":
        """A back end with the same losses and gradients on fewer rows, if that pays."""
        return self

    def _choose(self, chosen: Array) -> None:
        self.chosen = chosen
        index = slice(None) if chosen is self._every_task else chosen  # views, where they will do
        self.counts = self.all_counts[index]
        self.starts = self.tasks.offsets[:-1][index]
        self.sizes = self.tasks.sizes[index]

    def to_device(self, array: Array) -> DeviceArray:
        return array

    def to_host(self, array: DeviceArray) -> Array:
        return to_host(array)

    @abstractmethod
    def on(self, tasks: Tasks) -> "Backend":
        """A back end like this one on other data."""

    @abstractmethod
    def column_squares(self) -> Array:
        """The sum of squares of each column of X, over all tasks."""

    @abstractmethod
    def cross(self) -> Array:
        """The sum of ``X_i' y_i``."""

    @abstractmethod
    def cross_squares(self, weights: Array, transform: Array | None = None) -> tuple[Array, Array]:
        """The sums of ``b`` and of ``weight * b**2``, where ``b = transform' X_i' y_i``."""

    @abstractmethod
    def row_moment(self, weights: Array | None = None, transform: Array | None = None) -> Array:
        """The sum over all rows of ``weight * x x'``, with ``x`` replaced by ``transform' x`` in float64."""

    @abstractmethod
    def task_moment(self, weights: Array, transform: Array | None = None) -> Array:
        """The sum of ``weight * b b'``, where ``b = transform' X_i' y_i``."""

    def target_moment(self, weights: Array, pairs: bool, transform: Array | None = None) -> Array:
        """Each task's weight times its sum of ``y_j y_k x_j x_k'``: over j = k, or with ``pairs`` over the rest."""
        diagonal = self.row_moment(self.tasks.targets**2 * weights.repeat(self.sizes), transform)
        return self.task_moment(weights, transform) - diagonal if pairs else diagonal

    @abstractmethod
    def moment_product(self, P: Array, row_weights: Array, task_weights: Array) -> Array:
        """``(row_moment + task_moment) @ P``, without forming either. The weights may be negative."""

    @abstractmethod
    def solve(self, U: Array) -> DeviceArray:
        """Each task's minimum-norm least-squares ``v_i`` on the features ``X_i U``."""

    @abstractmethod
    def least_squares(self, U: Array, split: bool = False, select: bool = False) -> Pass:
        """`solve`, fused with the gradient in U.

        With ``split``, ``v_i`` comes from the first ``m_i // 2`` rows and all sums run over the rest. With
        ``select``, they run over the tasks that Algorithm 2 keeps.
        """

    def solve_with_loss(self, U: Array) -> tuple[DeviceArray, float]:
        """The ``V`` and the loss of `least_squares`, for which a back end may have a shorter way."""
        return self.least_squares(U)[:2]

    @abstractmethod
    def joint_descent(self, U: Array, V: DeviceArray) -> Pass:
        """The pass at given ``v_i``. Its ``V`` holds minus the gradient in V."""

    @abstractmethod
    def normal_product(self, P: Array, V: DeviceArray) -> Array:
        """The sum of ``X_i' X_i P v_i v_i'``: the Hessian in U, at fixed V, applied to P."""

    def conjugate_gradients(self, equations: NormalEquations, start: Solution) -> Solution | None:
        """The whole solve, on a device that can run it with no wait for each pass. None leaves it to the caller."""
        return None

    @abstractmethod
    def marginal(self, model: Array, variance: float, covariances: bool = False) -> Marginal:
        """The pass of the random-effects model ``model = [W mean]``."""

    def weighted_marginal(self, model: Array, variance: float, weights: Array) -> Marginal:
        """The sums of `marginal` with a weight for each task, and no results for single tasks."""
        raise NotImplementedError(f"{type(self).__name__} cannot weigh tasks, as a mixture needs.")

    def deviances(self, model: Array, variance: float) -> Array:
        """Each task's ``-2 log p(y_i) - m_i log(2 pi s)`` under the model of `marginal`, on the host."""
        raise NotImplementedError(f"{type(self).__name__} cannot give each task's likelihood, as a mixture needs.")

    @abstractmethod
    def predict(self, U: Array, V: Array, positions: Array) -> Array:
        """``X_i @ U @ V[positions[i]]`` for all tasks, joined in task order, on the host."""
