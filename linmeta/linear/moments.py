"""The methods of moments, which also start the iterative estimators."""

from abc import abstractmethod
from functools import cached_property

import numpy as np

from linmeta.backends.cpu.linear.summaries import summarise
from linmeta.backends.devices import Device
from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.data import TaskColumn
from linmeta.linear.algebra import long_dot, top_eigenpairs, top_of_spectrum
from linmeta.linear.base import SubspaceEstimator
from linmeta.linear.sharing import SharedData
from linmeta.linear.sizes import check_floats
from linmeta.linear.whitening import Coordinates

# A task that gets less than twice its best weight still lowers the error, so weights this close are good enough.
_CLOSE_WEIGHTS = 1.5
_LANCZOS_ON_THE_MATRIX = 300  # features; beyond, it is faster than LAPACK unless the gap is small
_EXACT = 1e-12  # the residual of an estimate's eigenvectors
_ROUGH = 1e-2  # the residual of a start's eigenvectors, below their statistical error


def usual_noise_ratio(rank: int) -> float:
    """`Moment`'s ``noise_ratio`` if all directions are equally strong, and the noise is as strong as they together."""
    return 2.0 * rank


class Moment:
    """MoM's matrix, or with ``pairs`` MoM2's, in working coordinates and in units of the mean of y^2.

    A task's sum over pairs has the weight ``1 / (m - 1 + noise_ratio)``. That is the inverse of its variance for each
    pair, when ``noise_ratio`` is the mean of y^2 over the eigenvalue sought.
    """

    def __init__(self, backend: Backend, coordinates: Coordinates, pairs: bool, noise_ratio: float = 4.0) -> None:
        self.backend = backend
        self.coordinates = coordinates
        self.pairs = pairs
        sizes = backend.sizes
        self.rows = len(backend.tasks.targets)
        self.unit = summarise(backend.tasks.targets).sum_of_squares / self.rows or 1.0
        if not pairs:
            self.task_weights = np.full(len(sizes), 1 / (self.unit * self.rows))
            return
        others = np.maximum(sizes - 1.0, 0.0)  # the rows that each row can pair with
        weights = np.sign(others) / (others + noise_ratio)
        if not (weighted_pairs := long_dot(weights * others, sizes)):
            raise ValueError("Every task has one sample, and MoM2 needs pairs of them. Use MoM or EmpiricalBayes.")
        self.task_weights = weights / (weighted_pairs * self.unit)

    @cached_property
    def row_weights(self) -> Array:
        """The weight of each row's own ``x x'``, which MoM2 takes out."""
        return np.asarray(self.backend.tasks.targets**2 * self.task_weights.repeat(self.backend.sizes))

    @cached_property
    def matrix(self) -> Array:
        d = self.backend.width
        check_floats(3 * d**2, f"The moment matrix of {d:,} features", "Use fewer features, or a lower rank.")
        transform = None if self.coordinates.squares_safely else self.coordinates.forward
        moment = self.backend.target_moment(self.task_weights, self.pairs, transform)
        return self.coordinates.pull(self.coordinates.pull(moment).T) if transform is None else moment

    def times(self, P: Array) -> Array:
        weights = (-self.row_weights, self.task_weights) if self.pairs else (self.row_weights, 0 * self.task_weights)
        return self.coordinates.pull(self.backend.moment_product(self.coordinates.to_user(P), *weights))

    def top(self, count: int, rough: bool = False) -> tuple[Array, Array]:
        """The largest eigenvalues, falling, and their vectors. ``rough`` is enough for a start when d is large."""
        d = self.coordinates.size
        rows = self.rows
        block = _block_size(count)
        steps = 8 if rough else 50
        cheaper_matrix_free = d * (rows + 10 * d) > 5 * steps * block * (rows + 2000)
        # The matrix takes all directions of an implicit X. A rough result differs by route, so it takes the usual one.
        spares_directions = isinstance(self.backend.tasks.X, ImplicitFeatures) and not rough
        tol = max(_EXACT, 10 * self.coordinates.precision)
        if _suits_lanczos(d, count) and (cheaper_matrix_free or spares_directions):
            settings = (_ROUGH, steps) if rough else (tol, 6 * steps)
            values, vectors, converged = top_eigenpairs(self.times, d, count, block, *settings)
            if converged or rough:
                return values, vectors
        elif d > _LANCZOS_ON_THE_MATRIX and _suits_lanczos(d, count):
            values, vectors, converged = top_eigenpairs(self.matrix.dot, d, count, block, _EXACT, d // (5 * block))
            if converged:
                return values, vectors
        return top_of_spectrum(self.matrix, count)


def _block_size(count: int) -> int:
    return (count + 5) // 4 * 4  # two spare vectors speed Lanczos up, and the kernels take four at a time


def _suits_lanczos(d: int, count: int) -> bool:
    return d > 20 * _block_size(count)  # room for its basis of 12 blocks, and more


def top_of_pairs(
    shared: SharedData, backend: Backend, coordinates: Coordinates, rank: int, rough: bool = False
) -> tuple[Array, Array]:
    """`Moment.top` of MoM2's matrix at the usual noise ratio. MoM2 and the iterative estimators all begin with it."""
    return shared.once(_top_of_pairs, backend, coordinates, rank, rough and _suits_lanczos(coordinates.size, rank))


def _top_of_pairs(backend: Backend, coordinates: Coordinates, rank: int, rough: bool) -> tuple[Array, Array]:
    return Moment(backend, coordinates, pairs=True, noise_ratio=usual_noise_ratio(rank)).top(rank, rough)


class _MomentEstimator(SubspaceEstimator):
    def __init__(
        self,
        rank: int | None = None,
        *,
        whiten: bool | str = "auto",
        task_column: TaskColumn = None,
        random_state: int | np.random.Generator | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.rank = rank
        self.whiten = whiten
        self.task_column = task_column
        self.random_state = random_state
        self.device = device
        self.n_threads = n_threads

    @abstractmethod
    def _top_directions(self, backend: Backend, coordinates: Coordinates) -> Array:
        """The orthonormal estimate, in working coordinates."""

    def _estimate(self, backend: Backend, coordinates: Coordinates) -> None:
        self.converged_ = True
        self.n_iter_ = self.n_passes_ = 0
        self.history_ = {"loss": np.empty(0), "seconds": np.empty(0)}
        self._adopt_subspace(backend, coordinates, self._top_directions(backend, coordinates), least_squares=False)


class MoM(_MomentEstimator):
    r"""The method of moments of Tripuraneni, Jin and Jordan.

    The basis is the top r eigenvectors of :math:`\frac1N \sum_{ij} y_{ij}^2 x_{ij} x_{ij}^T`. It relies on
    Gaussian fourth moments, and is not exact even without noise.

    Parameters
    ----------
    rank : int
        The dimension r of the subspace. In a sweep it defaults to the problem's.
    whiten : "auto" or bool
        Whether to whiten by the pooled second moment. "auto" does if the features are not isotropic.
    task_column : str or int, optional
        The name or position of the column of X that holds each row's task, in place of ``tasks=``.
    random_state : int or numpy.random.Generator, optional
        Has no effect. It lets one set of arguments serve every estimator.
    device : {None, "cpu", "cuda", "numpy"}
        By default the CPU, or the GPU for CuPy input. "numpy" runs the GPU's code on NumPy.
    n_threads : int, optional
        Threads on the CPU, by default all cores. Results do not depend on it.

    Attributes
    ----------
    basis_ : ndarray of shape (d, rank)
        Orthonormal, in the user's units.
    coef_ : ndarray of shape (t, d)
        Each task's coefficients, in the order of ``tasks_``.
    tasks_ : ndarray of shape (t,)
        The labels: sorted for labelled rows, and 0 to t - 1 if none were given.
    whitened_ : bool
        Whether the features were whitened.
    converged_ : bool
        False if the data cannot determine the fit, or it explains less than the mean of y.
    n_iter_, n_passes_ : int
        0, as nothing is iterated. ``history_`` is empty.
    """

    def _top_directions(self, backend: Backend, coordinates: Coordinates) -> Array:
        return Moment(backend, coordinates, pairs=False).top(self.rank)[1]


class MoM2(_MomentEstimator):
    r"""The method of moments on pairs of samples, of Kong et al.

    The basis is the top r eigenvectors, by signed eigenvalue, of the mean over tasks of
    :math:`\frac{1}{m_i (m_i - 1)} \sum_{j \ne k} y_{ij} y_{ik} x_{ij} x_{ik}^T`, whose expectation is
    :math:`w_i w_i^T`. Tasks of one row are left out of the mean.

    Tasks of unequal sizes are weighted by the inverse of their variance, so that small ones do not drown large ones:
    by :math:`m_i (m_i - 1) / (m_i - 1 + c)`. Here c is the mean of :math:`y^2` over the r-th eigenvalue, which a
    first pass with c = 2 r estimates.

    Parameters
    ----------
    rank : int
        The dimension r of the subspace. In a sweep it defaults to the problem's.
    whiten : "auto" or bool
        Whether to whiten by the pooled second moment. "auto" does if the features are not isotropic.
    task_column : str or int, optional
        The name or position of the column of X that holds each row's task, in place of ``tasks=``.
    random_state : int or numpy.random.Generator, optional
        Has no effect. It lets one set of arguments serve every estimator.
    device : {None, "cpu", "cuda", "numpy"}
        By default the CPU, or the GPU for CuPy input. "numpy" runs the GPU's code on NumPy.
    n_threads : int, optional
        Threads on the CPU, by default all cores. Results do not depend on it.

    Attributes
    ----------
    basis_ : ndarray of shape (d, rank)
        Orthonormal, in the user's units.
    coef_ : ndarray of shape (t, d)
        Each task's coefficients, in the order of ``tasks_``.
    tasks_ : ndarray of shape (t,)
        The labels: sorted for labelled rows, and 0 to t - 1 if none were given.
    whitened_ : bool
        Whether the features were whitened.
    converged_ : bool
        False if the data cannot determine the fit, or it explains less than the mean of y.
    n_iter_, n_passes_ : int
        0, as nothing is iterated. ``history_`` is empty.
    """

    def _top_directions(self, backend: Backend, coordinates: Coordinates) -> Array:
        guess = usual_noise_ratio(self.rank)
        values, vectors = top_of_pairs(self._shared, backend, coordinates, self.rank)
        sizes = backend.sizes[backend.sizes > 1]
        smallest, largest = int(sizes.min()), int(sizes.max())
        if smallest == largest:
            return vectors
        # No eigenvalue exceeds the mean of y^2, and one below 1 / rows is lost in the noise.
        found = 1 / min(max(float(values[-1]), 1 / sizes.sum()), 1.0)
        changes = [(size - 1 + guess) / (size - 1 + found) for size in (smallest, largest)]
        if max(changes) <= _CLOSE_WEIGHTS * min(changes):
            return vectors
        return Moment(backend, coordinates, pairs=True, noise_ratio=found).top(self.rank)[1]
