"""What the iterative estimators share: the start, the loop, and its record."""

import time
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.backends.devices import Device
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array, to_host
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import TaskColumn
from linmeta.linear.algebra import orthonormalize
from linmeta.linear.base import Fitted, SubspaceEstimator
from linmeta.linear.moments import Moment, usual_noise_ratio
from linmeta.linear.objective import Objective
from linmeta.linear.whitening import Coordinates
from linmeta.metrics import span

Callback = Callable[[int, Array], object]


class Iterate(NamedTuple):
    """Where an iteration ended."""

    point: Any  # an orthonormal basis in working coordinates, for least squares
    loss: float
    converged: bool
    doubt: str = ""  # why the result is not to be trusted, though the iteration has converged


class IterativeEstimator(SubspaceEstimator):
    max_iter: int
    tol: float
    callback: Callback | None
    _advice = "Raise max_iter."

    def _check_iteration(self) -> None:
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)
        if self.callback is not None and not callable(self.callback):
            raise ValueError(f"callback must be a function of (iteration, basis); got {self.callback!r}.")

    def _follow(self, iterates: Iterator[Iterate], to_basis: Callable[[Any], Array], most: int) -> tuple[Any, Fitted]:
        """Run the iterations. Returns the last point, and the record."""
        losses, seconds = [], []
        start = time.perf_counter()
        for count, last in enumerate(iterates, start=1):
            now = time.perf_counter()
            losses.append(last.loss)
            seconds.append(now - start)
            if self.callback is not None:
                self.callback(count, to_basis(last.point))
                start += time.perf_counter() - now
            if last.converged or count == most:
                break
        doubt = last.doubt or ("" if last.converged else f"did not converge in {count} iterations. {self._advice}")
        if doubt:
            warnings.warn(f"{type(self).__name__} {doubt}", ConvergenceWarning, stacklevel=4)
        history = {"loss": np.array(losses), "seconds": np.array(seconds)}
        return last.point, {"n_iter_": count, "converged_": not doubt, "history_": history}


class LeastSquaresEstimator(IterativeEstimator):
    """Minimises the squared error over the subspace and each task's coefficients. Subclasses write `_iterate`."""

    _advice = "Raise max_iter, or try EmpiricalBayes: on small noisy tasks least squares may have no minimum."

    def __init__(
        self,
        rank: int | None = None,
        *,
        init: str | Array = "moments",
        max_iter: int = 1000,
        tol: float = 1e-10,
        whiten: bool | str = "auto",
        task_column: TaskColumn = None,
        random_state: int | np.random.Generator | None = None,
        callback: Callback | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        self.rank = rank
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.whiten = whiten
        self.task_column = task_column
        self.random_state = random_state
        self.callback = callback
        self.device = device
        self.n_threads = n_threads

    @abstractmethod
    def _iterate(self, objective: Objective, U: Array, rng: np.random.Generator) -> Iterator[Iterate]:
        """The algorithm, from an orthonormal start."""

    def _check_parameters(self, width: int) -> None:
        super()._check_parameters(width)
        self._check_iteration()
        if isinstance(self.init, str):
            check_choice("init", self.init, ("moments", "random"))
        elif to_host(self.init).shape != (width, self.rank) or span(self.init, "init").shape[1] < self.rank:
            shape = to_host(self.init).shape
            raise ValueError(f"init must be {width} x {self.rank} with independent columns; it has shape {shape}.")

    def _informative(self, backend: Backend, coordinates: Coordinates) -> Backend:
        """The tasks that the iterations run on. One of at most r rows fits any subspace exactly."""
        useful = backend.counts > self.rank
        if not useful.any():
            raise ValueError(
                f"No task has more than rank = {self.rank} rows: the largest has {backend.counts.max()} sample(s). So "
                "every subspace fits exactly, and least squares is undetermined. "
                "Lower the rank, or use EmpiricalBayes or MoM2."
            )
        backend = backend.compressed() if coordinates.squares_safely else backend
        return backend if useful.all() else backend.subset(np.flatnonzero(useful))

    def _moment_start(self, backend: Backend, objective: Objective) -> Array:
        coordinates = objective.coordinates
        start = Moment(backend, coordinates, pairs=True, noise_ratio=usual_noise_ratio(self.rank)).top(
            self.rank, rough=True
        )[1]
        if not coordinates.whitened:
            return start
        # Whitening cannot make each task isotropic. Where tasks differ in their features, MoM2 can miss even
        # the pooled regression, so that takes the place of its weakest direction if it fits better.
        pooled = orthonormalize(np.column_stack((coordinates.pull(backend.cross()[:, None]), start[:, :-1])))
        return min(start, pooled, key=lambda U: objective.least_squares(U).loss)

    def _most_iterations(self, backend: Backend) -> int:
        return self.max_iter

    def _estimate(self, backend: Backend, coordinates: Coordinates) -> Fitted:
        rng = np.random.default_rng(self.random_state)
        objective = Objective(self._informative(backend, coordinates), coordinates)
        if not isinstance(self.init, str):
            start = coordinates.from_user(to_host(self.init).astype(np.float64))
        elif self.init == "random":
            start = rng.standard_normal((coordinates.size, self.rank))
        else:
            start = self._moment_start(backend, objective)
        iterates = self._iterate(objective, orthonormalize(start), rng)
        U, record = self._follow(
            iterates, lambda U: orthonormalize(coordinates.to_user(U)), self._most_iterations(backend)
        )
        record["n_passes_"] = objective.passes[0]
        return record | self._judged(backend, coordinates, U, converged=record["converged_"], least_squares=True)
