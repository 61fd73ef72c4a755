"""Alternating minimisation with gradient descent: Algorithms 1 and 2 of Thekumparampil et al."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from linmeta.backends.devices import Device
from linmeta.backends.linear import Backend, Pass
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import TaskColumn
from linmeta.linear.algebra import largest_eigenvalue, orthonormalize
from linmeta.linear.iterative import Callback, Iterate, LeastSquaresEstimator
from linmeta.linear.objective import Objective
from linmeta.linear.soundness import determines_subspace
from linmeta.linear.steps import StepSize, diverged
from linmeta.linear.whitening import Coordinates

_RETURNS_IN_A_CYCLE = 10


class AltMinGD(LeastSquaresEstimator):
    r"""Alternating minimisation with gradient descent (Thekumparampil et al. 2021, Algorithm 1).

    Minimises :math:`\frac12 \sum_i \|y_i - X_i U v_i\|^2` by repeating

    .. math::
        v_i \leftarrow \arg\min_v \|y_i - X_i U v\|^2, \qquad
        U \leftarrow QR\Big(U + \eta \sum_i X_i^T (y_i - X_i U v_i) v_i^T\Big).

    The default step is :math:`\eta = 1 / (2 \lambda_{max}(\sum_i m_i v_i v_i^T))` over the samples used. With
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

    def _iterate(self, objective: Objective, U: Array, rng: np.random.Generator) -> Iterator[Iterate]:
        return self._on_fresh_batches(objective, U, rng) if self.split else self._on_all_samples(objective, U)

    def _on_fresh_batches(self, objective: Objective, U: Array, rng: np.random.Generator) -> Iterator[Iterate]:
        total = self._most_iterations(objective.backend)
        moved = overshot = 0  # batches
        for count, batch in enumerate(np.array_split(rng.permutation(len(objective.backend.sizes)), total), start=1):
            state = objective.subset(np.sort(batch)).least_squares(U, split=True, select=self._selects)
            if state.kept is None or state.kept.any():
                natural = 0.5 / largest_eigenvalue(state.curvature)
                U = orthonormalize(U + (self.step or natural) * state.descent)
                # Fresh batches have no common loss, but past four times the natural step the error grows.
                overshot += (self.step or 0) > 4 * natural
                moved += 1
            if count == total and not moved:
                raise self._none_kept(objective)
            if self.step and 2 * overshot > (moved if count == total else total):
                raise diverged(self.step, natural, f"in {overshot} of {moved} batches")
            yield Iterate(U, state.loss, count == total)

    def _on_all_samples(self, objective: Objective, U: Array) -> Iterator[Iterate]:
        steps = StepSize(self.step, objective.slack)
        select = self._selects
        visits = Counter[int]()  # how often each selection of tasks has come up
        state = objective.least_squares(U, select=select)
        doubt = ""
        while True:
            if state.kept is not None and not state.kept.any():
                raise self._none_kept(objective)
            step = steps.propose(0.5 / largest_eigenvalue(state.curvature))
            moved = orthonormalize(U + step * state.descent)
            after = objective.least_squares(moved, select=select)
            if after.kept is not None and (after.kept != state.kept).any():
                steps.restart()
                visits[selection := hash(after.kept.tobytes())] += 1
                if visits[selection] == _RETURNS_IN_A_CYCLE and after.kept.any():
                    doubt = self._too_few_kept(objective, after)
                    select = False
                    objective = objective.subset(np.flatnonzero(after.kept))
                    after = after._replace(kept=None)
            elif not steps.accepts(state.loss, after.loss, state.descent):
                continue
            U, state = moved, after
            converged = objective.is_stationary(state.descent, state.curvature, self.tol)
            if select and converged:
                doubt = self._too_few_kept(objective, state)
            yield Iterate(U, state.loss, converged, doubt)

    def _too_few_kept(self, objective: Objective, state: Pass) -> str:
        counts = objective.backend.counts[state.kept]
        if len(counts) == 0:
            raise self._none_kept(objective)
        if determines_subspace(counts, self.rank, objective.coordinates.size):
            return ""
        return f"kept {len(counts)} tasks, too few to determine the subspace. Use more samples a task, or AltMinGD."

    def _none_kept(self, objective: Objective) -> ValueError:
        rows = objective.backend.counts.max() // (2 if self.split else 1)
        return ValueError(
            f"AltMinGDS kept no task: with up to {rows} rows to fit rank {self.rank}, none had the eigenvalues of "
            "its projected Gram matrix in [1/2, 2]. Use more samples a task, a lower rank, or AltMinGD."
        )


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
