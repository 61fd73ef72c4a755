"""What the iterative estimators share: the start, the loop, and its record."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.backends.devices import Device
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array, to_host
from linmeta.core.errors import DivergenceError
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import TaskColumn
from linmeta.linear.algebra import orthonormalize
from linmeta.linear.base import SubspaceEstimator
from linmeta.linear.moments import top_of_pairs
from linmeta.linear.objective import Objective, State
from linmeta.linear.whitening import Coordinates
from linmeta.metrics import span

Callback = Callable[[int, Array], object]
StateT = TypeVar("StateT", bound=State)


class Iterate(NamedTuple):
    """An entry of the record."""

    point: Any  # an orthonormal basis in working coordinates, for least squares
    loss: float
    converged: bool
    warning: str = ""  # why the result is not to be trusted, though the iteration has converged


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

    def _follow(self, iterates: Iterator[Iterate], to_basis: Callable[[Any], Array], most: int) -> Any:
        """Run the iterations, and keep their record. Returns the last point."""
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
        warning = last.warning or ("" if last.converged else f"did not converge in {count} iterations. {self._advice}")
        if warning:
            warnings.warn(f"{type(self).__name__} {warning}", ConvergenceWarning, stacklevel=5)
        self.n_iter_ = count
        self.converged_ = not warning
        self.history_ = {"loss": np.array(losses), "seconds": np.array(seconds)}
        return last.point


class LeastSquaresEstimator(IterativeEstimator, Generic[StateT]):
    r"""The base of an iterative method for :math:`\min_{U, v} \frac12 \sum_i \|y_i - X_i U v_i\|^2`.

    A subclass writes one step, `update`. It inherits the input forms, whitening, the start, the record, prediction
    and every device. The parameters and attributes are those of `VarPro`.
    """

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

    def init_state(self, objective: Objective, basis: Array, rng: np.random.Generator) -> StateT:
        """The state before the first step, given the orthonormal start and a generator seeded by ``random_state``.

        Override it to return a subclass of `State` that holds whatever else the steps need.
        """
        return cast(StateT, State(basis, objective.least_squares(basis)))

    def update(self, objective: Objective, state: StateT) -> StateT:
        """The state after one step. It may be the old one, changed."""
        raise NotImplementedError(f"{type(self).__name__} must define update(objective, state).")

    def has_converged(self, objective: Objective, state: StateT) -> bool:
        """Whether to stop after a step: by default, if the state is stationary to within ``tol``."""
        return objective.is_stationary(state.fit.descent, state.fit.curvature, self.tol)

    def _warning(self, state: StateT) -> str:
        """Why a fit that ends in this state is not to be trusted, or ""."""
        return ""

    def _is_solved(self, state: StateT) -> bool:
        """Whether the state's fit is sure to be the plain least squares at its basis. That saves the last pass."""
        return False

    def _iterate(self, objective: Objective, U: Array, rng: np.random.Generator) -> Iterator[Iterate]:
        name = type(self).__name__
        is_ours = type(self).__module__.startswith("linmeta.")  # a subclass's steps may leave anything in the state
        state = self.init_state(objective, U, rng)
        while True:
            state = self.update(objective, state)
            if not isinstance(state, State) or state.basis.shape != U.shape:
                raise ValueError(f"{name}.update must return a State, whose basis has shape {U.shape}.")
            if not math.isfinite(state.fit.loss):
                raise DivergenceError(f"{name} diverged: its loss is {state.fit.loss}.")
            converged = self.has_converged(objective, state)
            objective.solution = state.fit if is_ours and self._is_solved(state) else None
            yield Iterate(state.basis, state.fit.loss, converged, self._warning(state))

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
        backend = self._shared.once(backend.compressed) if coordinates.squares_safely else backend
        return backend if useful.all() else backend.subset(np.flatnonzero(useful))

    def _moment_start(self, backend: Backend, objective: Objective) -> Array:
        coordinates = objective.coordinates
        _, start = top_of_pairs(self._shared, backend, coordinates, self.rank, rough=True)
        if not coordinates.whitened:
            return start
        # Whitening cannot make each task isotropic. Where tasks differ in their features, MoM2 can miss even
        # the pooled regression, so that takes the place of its weakest direction if it fits better.
        pooled = orthonormalize(np.column_stack((coordinates.pull(backend.cross()[:, None]), start[:, :-1])))
        return min(start, pooled, key=lambda U: objective.least_squares(U).loss)

    def _most_iterations(self, backend: Backend) -> int:
        return self.max_iter

    def _estimate(self, backend: Backend, coordinates: Coordinates) -> None:
        rng = np.random.default_rng(self.random_state)
        objective = Objective(self._informative(backend, coordinates), coordinates)
        if not isinstance(self.init, str):
            start = coordinates.from_user(to_host(self.init).astype(np.float64))
        elif self.init == "random":
            start = rng.standard_normal((coordinates.size, self.rank))
        else:
            start = self._moment_start(backend, objective)
        iterates = self._iterate(objective, orthonormalize(start), rng)
        U = self._follow(iterates, lambda U: orthonormalize(coordinates.to_user(U)), self._most_iterations(backend))
        self.n_passes_ = objective.passes[0]
        solution = objective.solution if objective.backend is backend else None
        self._adopt_subspace(backend, coordinates, U, least_squares=True, solution=solution)
