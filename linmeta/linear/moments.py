"""The methods of moments, which also start the iterative estimators."""

from functools import cached_property

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.base import Backend
from linmeta.backends.devices import Device
from linmeta.linear.algebra import top_eigenpairs, top_of_spectrum
from linmeta.linear.base import Fitted, SubspaceEstimator
from linmeta.linear.whitening import Coordinates
from linmeta.parameters import keep_arguments


class Moment:
    """MoM's matrix, or with ``pairs`` MoM2's, in working coordinates and in units of the mean of y^2."""

    def __init__(self, backend: Backend, coordinates: Coordinates, pairs: bool) -> None:
        self.backend, self.coordinates, self.pairs = backend, coordinates, pairs
        sizes, squares = backend.sizes, backend.tasks.targets**2
        self.unit = float(squares.sum()) / len(squares) or 1.0
        if not pairs:
            self.task_weights = np.zeros(len(sizes))
            squares /= self.unit * len(squares)
        elif (usable := sizes > 1).any():
            self.task_weights = usable / (np.maximum(sizes * (sizes - 1.0), 1) * usable.sum() * self.unit)
            squares *= self.task_weights.repeat(sizes)
        else:
            raise ValueError("Every task has one row, and MoM2 needs pairs of rows. Use MoM or EmpiricalBayes.")
        self.row_weights = squares

    @cached_property
    def matrix(self) -> Array:
        transform = None if self.coordinates.squares_safely else self.coordinates.forward
        moment = self.backend.row_moment(self.row_weights, transform)
        if self.pairs:
            moment = self.backend.task_moment(self.task_weights, transform) - moment
        return self.coordinates.pull(self.coordinates.pull(moment).T) if transform is None else moment

    def times(self, P: Array) -> Array:
        rows = -self.row_weights if self.pairs else self.row_weights
        return self.coordinates.pull(self.backend.moment_product(self.coordinates.to_user(P), rows, self.task_weights))

    def top(self, count: int, rough: bool = False) -> tuple[Array, Array]:
        """The largest eigenvalues, falling, and their vectors. ``rough`` is enough for a start when d is large."""
        d, rows, block = self.coordinates.size, len(self.row_weights), (count + 5) // 4 * 4
        steps = 8 if rough else 50
        if d > 20 * block and d * (rows + 10 * d) > 5 * steps * block * (rows + 2000):  # cheaper matrix-free
            tol = 1e-2 if rough else max(1e-12, 10 * self.coordinates.precision)
            values, vectors, converged = top_eigenpairs(self.times, d, count, block, tol, steps * (1 if rough else 6))
            if converged or rough:
                return values, vectors
        return top_of_spectrum(self.matrix, count)


class _MomentEstimator(SubspaceEstimator):
    _pairs: bool

    def __init__(
        self,
        rank: int | None = None,
        *,
        whiten: bool | str = "auto",
        random_state: int | np.random.Generator | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        keep_arguments(self, locals())  # nothing here is random, but all estimators take random_state

    def _estimate(self, backend: Backend, coordinates: Coordinates) -> Fitted:
        U = Moment(backend, coordinates, self._pairs).top(self.rank)[1]
        history = {"loss": np.empty(0), "seconds": np.empty(0)}
        return {"_map": coordinates.to_user(U), "n_iter_": 0, "n_passes_": 0, "converged_": True, "history_": history}


class MoM(_MomentEstimator):
    r"""The method of moments of Tripuraneni, Jin and Jordan.

    The basis is the top r eigenvectors of :math:`\frac1N \sum_{ij} y_{ij}^2 x_{ij} x_{ij}^T`. It relies on
    Gaussian fourth moments, and is not exact even without noise.
    """

    _pairs = False


class MoM2(_MomentEstimator):
    r"""The method of moments on pairs of samples, of Kong et al.

    The basis is the top r eigenvectors, by signed eigenvalue, of the mean over tasks of
    :math:`\frac{1}{m_i (m_i - 1)} \sum_{j \ne k} y_{ij} y_{ik} x_{ij} x_{ik}^T`, whose expectation is
    :math:`w_i w_i^T`. Tasks of one row are left out of the mean.
    """

    _pairs = True
