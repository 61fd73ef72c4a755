"""Alternating minimisation with gradient descent: Algorithms 1 and 2 of Thekumparampil et al."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from linmeta.backends.devices import Device
from linmeta.backends.linear import Backend, Pass
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import TaskColumn
from linmeta.linear.algebra import largest_eigenvalue, orthonormalize
from linmeta.linear.iterative import Callback, LeastSquaresEstimator
from linmeta.linear.objective import Objective, State
from linmeta.linear.soundness import determines_subspace
from linmeta.linear.steps import StepSize, diverged
from linmeta.linear.whitening import Coordinates

_RETURNS_IN_A_CYCLE = 10
_NO_PASS = Pass(None, np.nan, np.empty((0, 0)), np.empty((0, 0)))


@dataclass
class _Reusing(State):
    """The state when every step uses all samples."""

    objective: Objective  # of the selected tasks alone, once the selection has cycled
    steps: StepSize
    visits: Counter[int] = field(default_factory=Counter)  # how often each selection of tasks has come up
    warning: str = ""


@dataclass
class _Splitting(State):
    """The state when each step uses a fresh batch. Its fit is the last batch's, from before the step."""

    batches: list[Array]
    n_used: int = 0
    n_moved: int = 0
    n_overshot: int = 0
    natural_step: float = np.nan  # of the last batch that moved the basis


class AltMinGD(LeastSquaresEstimator[_Reusing | _Splitting]):
    r"""Alternating minimisation with gradient descent (Thekumparampil et al. 2021, Algorithm 1).

    Minimises :math:`\frac12 \sum_i \|y_i - X_i U v_i\|^2` by repeating

    .. math::
        v_i \leftarrow \arg\min_v \|y_i - X_i U v\|^2, \qquad
        U \leftarrow QR\Big(U + \eta \sum_i X_i^T (y_i - X_i U v_i) v_i^T\Big).

    The default step is :math:`\eta = 1 / (2 \lambda_{\max}(\sum_i m_i v_i v_i^T))` over the samples used. With
    sample reuse it is halved while it would raise the loss.

    Parameters
    ----------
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
        The most iterations.
    tol : float
        Stop when a Newton step would move no direction of the subspace further, or rounding hides the rest.
    whiten : "auto" or bool
        Whether to whiten by the pooled second moment. "auto" does if the features are not isotropic.
    task_column : str or int, optional
        The name or position of the column of X that holds each row's task, in place of ``tasks=``.
    random_state : int or numpy.random.Generator, optional
        Seeds a random start, and any shuffling.
    callback : callable, optional
        Called after each iteration as ``callback(iteration, basis)``, counting from 1.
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
        False if the iterations ran out, the data cannot determine the fit, or it explains less than the mean of y.
    n_iter_, n_passes_ : int
        The iterations, and the passes over the data (or over a batch) that they took.
    history_ : dict of str to ndarray
        ``loss`` and ``seconds`` at each iteration.
    """

    _selects = False

    def __init__(
        self,
        rank: int | None = None,
        *,
        init: str | Array = "moments",
        step: float | None = None,
        split: bool = False,
        n_batches: int | None = None,
        max_iter: int = 10_000,
        tol: float = 1e-10,
        whiten: bool | str = "auto",
        task_column: TaskColumn = None,
        random_state: int | np.random.Generator | None = None,
        callback: Callback | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        super().__init__(
            rank,
            init=init,
            max_iter=max_iter,
            tol=tol,
            whiten=whiten,
            task_column=task_column,
            random_state=random_state,
            callback=callback,
            device=device,
            n_threads=n_threads,
        )
        self.step = step
        self.split = split
        self.n_batches = n_batches

    def _check_parameters(self, width: int) -> None:
        super()._check_parameters(width)
        check_choice("split", self.split, (False, True))
        if self.step is not None:
            check_number("step", self.step, above=True)
        if self.n_batches is not None and not self.split:
            raise ValueError("n_batches counts the steps of the split algorithm. Set split=True, or use max_iter.")

    def _informative(self, backend: Backend, coordinates: Coordinates) -> Backend:
        if not self.split:
            return super()._informative(backend, coordinates)
        if backend.sizes.max() < 2 * self.rank:
            raise ValueError(
                f"With split=True half of a task must determine its {self.rank} coefficients, but no task has "
                f"{2 * self.rank} rows. Lower the rank, or set split=False."
            )
        return backend

    def _most_iterations(self, backend: Backend) -> int:
        if not self.split:
            return self.max_iter
        if self.n_batches is not None:
            return check_count("n_batches", self.n_batches, 1, len(backend.sizes))
        affordable = backend.sizes.sum() // (8 * backend.width * self.rank)
        return int(max(1, min(affordable, 30, len(backend.sizes) // (4 * self.rank))))

    def init_state(self, objective: Objective, basis: Array, rng: np.random.Generator) -> _Reusing | _Splitting:
        if self.split:
            shuffled = rng.permutation(len(objective.task_sizes))
            return _Splitting(basis, _NO_PASS, np.array_split(shuffled, self._most_iterations(objective.backend)))
        fit = objective.least_squares(basis, select=self._selects)
        return _Reusing(basis, fit, objective, StepSize(self.step, objective.slack))

    def update(self, objective: Objective, state: _Reusing | _Splitting) -> _Reusing | _Splitting:
        if isinstance(state, _Splitting):
            self._step_on_a_fresh_batch(objective, state)
        else:
            self._step_on_all_samples(state)
        return state

    def has_converged(self, objective: Objective, state: _Reusing | _Splitting) -> bool:
        if isinstance(state, _Splitting):
            return state.n_used == len(state.batches)
        converged = objective.is_stationary(state.fit.descent, state.fit.curvature, self.tol)
        if converged and state.fit.kept is not None:
            state.warning = self._too_few_kept(objective, state.fit)
        return converged

    def _is_solved(self, state: _Reusing | _Splitting) -> bool:
        return not (self.split or self._selects)

    def _warning(self, state: _Reusing | _Splitting) -> str:
        return state.warning if isinstance(state, _Reusing) else ""

    def _step_on_a_fresh_batch(self, objective: Objective, state: _Splitting) -> None:
        batch = objective.subset(np.sort(state.batches[state.n_used]))
        fit = state.fit = batch.least_squares(state.basis, split=True, select=self._selects)
        state.n_used += 1
        is_last = state.n_used == len(state.batches)
        natural = state.natural_step
        if fit.kept is None or fit.kept.any():
            natural = state.natural_step = _natural_step(fit)
            state.basis = orthonormalize(state.basis + (self.step or natural) * fit.descent)
            state.n_moved += 1
            # Fresh batches have no common loss, but past four times the natural step the error grows.
            state.n_overshot += (self.step or 0) > 4 * natural
        if is_last and not state.n_moved:
            raise self._none_kept(objective)
        if self.step and 2 * state.n_overshot > (state.n_moved if is_last else len(state.batches)):
            raise diverged(self.step, natural, f"in {state.n_overshot} of {state.n_moved} batches")

    def _step_on_all_samples(self, state: _Reusing) -> None:
        objective, fit = state.objective, state.fit
        if fit.kept is not None and not fit.kept.any():
            raise self._none_kept(objective)
        while True:
            basis = orthonormalize(state.basis + state.steps.propose(_natural_step(fit)) * fit.descent)
            after = objective.least_squares(basis, select=fit.kept is not None)
            if after.kept is not None and (after.kept != fit.kept).any():
                state.steps.restart()
                state.visits[selection := hash(after.kept.tobytes())] += 1
                if state.visits[selection] == _RETURNS_IN_A_CYCLE and after.kept.any():
                    state.warning = self._too_few_kept(objective, after)
                    state.objective = objective.subset(np.flatnonzero(after.kept))
                    after = after._replace(kept=None)
                break
            if state.steps.accepts(fit.loss, after.loss, fit.descent):
                break
        state.basis = basis
        state.fit = after

    def _too_few_kept(self, objective: Objective, fit: Pass) -> str:
        counts = objective.task_sizes[fit.kept]
        if len(counts) == 0:
            raise self._none_kept(objective)
        if determines_subspace(counts, self.rank, objective.coordinates.size):
            return ""
        return f"kept {len(counts)} tasks, too few to determine the subspace. Use more samples a task, or AltMinGD."

    def _none_kept(self, objective: Objective) -> ValueError:
        rows = objective.task_sizes.max() // (2 if self.split else 1)
        return ValueError(
            f"AltMinGDS kept no task: with up to {rows} rows to fit rank {self.rank}, none had the eigenvalues of "
            "its projected Gram matrix in [1/2, 2]. Use more samples a task, a lower rank, or AltMinGD."
        )


def _natural_step(fit: Pass) -> float:
    return 0.5 / largest_eigenvalue(fit.curvature)


class AltMinGDS(AltMinGD):
    r"""AltMinGD with subset selection (Thekumparampil et al. 2021, Algorithm 2).

    Each step uses only the tasks for which all eigenvalues of :math:`U^T X_i^T X_i U / n` lie in [1/2, 2],
    over the n rows that fit :math:`v_i`. That needs n of about 5 r or more. With sample reuse the selection can
    cycle for ever, so the one that returns for the tenth time is kept.

    Parameters
    ----------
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
        The most iterations.
    tol : float
        Stop when a Newton step would move no direction of the subspace further, or rounding hides the rest.
    whiten : "auto" or bool
        Whether to whiten by the pooled second moment. "auto" does if the features are not isotropic.
    task_column : str or int, optional
        The name or position of the column of X that holds each row's task, in place of ``tasks=``.
    random_state : int or numpy.random.Generator, optional
        Seeds a random start, and any shuffling.
    callback : callable, optional
        Called after each iteration as ``callback(iteration, basis)``, counting from 1.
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
        False if the iterations ran out, the data cannot determine the fit, or it explains less than the mean of y.
    n_iter_, n_passes_ : int
        The iterations, and the passes over the data (or over a batch) that they took.
    history_ : dict of str to ndarray
        ``loss`` and ``seconds`` at each iteration.
    """

    _selects = True
