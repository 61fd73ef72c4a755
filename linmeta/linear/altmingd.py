"""Alternating minimisation with gradient descent: Algorithms 1 and 2 of Thekumparampil et al."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.base import Backend, Pass
from linmeta.backends.devices import Device
from linmeta.linear.algebra import largest_eigenvalue, orthonormalize
from linmeta.linear.iterative import Callback, Iterate, LeastSquaresEstimator
from linmeta.linear.objective import Objective
from linmeta.linear.steps import StepSize, diverged
from linmeta.linear.whitening import Coordinates
from linmeta.parameters import check_choice, check_count, check_number, keep_arguments

_RETURNS_IN_A_CYCLE = 10


class AltMinGD(LeastSquaresEstimator):
    r"""Alternating minimisation with gradient descent (Thekumparampil et al. 2021, Algorithm 1).

    Minimises :math:`\frac12 \sum_i \|y_i - X_i U v_i\|^2` by repeating

    .. math::
        v_i \leftarrow \arg\min_v \|y_i - X_i U v\|^2, \qquad
        U \leftarrow QR\Big(U + \eta \sum_i X_i^T (y_i - X_i U v_i) v_i^T\Big).

    The default step is :math:`\eta = 1 / (2 \lambda_{max}(\sum_i m_i v_i v_i^T))` over the samples used. With
    sample reuse it is halved while it would raise the loss.
    """

    step: float | None
    split: bool
    n_batches: int | None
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
        random_state: int | np.random.Generator | None = None,
        callback: Callback | None = None,
        device: str | Device | None = None,
        n_threads: int | None = None,
    ) -> None:
        keep_arguments(self, locals())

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
        total, moved, overshot = self._most_iterations(objective.backend), 0, 0
        for count, batch in enumerate(np.array_split(rng.permutation(len(objective.backend.sizes)), total), start=1):
            state = objective.subset(np.sort(batch)).least_squares(U, split=True, select=self._selects)
            if state.kept is None or state.kept.any():
                natural = 0.5 / largest_eigenvalue(state.curvature)
                U = orthonormalize(U + (self.step or natural) * state.descent)
                # Fresh batches have no common loss, but past four times the natural step the error grows.
                moved, overshot = moved + 1, overshot + ((self.step or 0) > 4 * natural)
            if count == total and not moved:
                raise self._none_kept(objective)
            if self.step and 2 * overshot > (moved if count == total else total):
                raise diverged(self.step, natural, f"in {overshot} of {moved} batches")
            yield Iterate(U, state.loss, count == total)

    def _on_all_samples(self, objective: Objective, U: Array) -> Iterator[Iterate]:
        steps, select, visits = StepSize(self.step, objective.slack), self._selects, Counter[int]()
        state, doubt = objective.least_squares(U, select=select), ""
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
                    doubt, select = self._too_few_kept(objective, after), False
                    objective, after = objective.subset(np.flatnonzero(after.kept)), after._replace(kept=None)
            elif not steps.accepts(state.loss, after.loss, state.descent):
                continue
            U, state = moved, after
            converged = objective.is_stationary(state.descent, state.curvature, self.tol)
            if select and converged:
                doubt = self._too_few_kept(objective, state)
            yield Iterate(U, state.loss, converged, doubt)

    def _too_few_kept(self, objective: Objective, state: Pass) -> str:
        counts, r = objective.backend.counts[state.kept], self.rank
        if len(counts) == 0:
            raise self._none_kept(objective)
        if len(counts) >= r and (counts - r).sum() >= r * (objective.coordinates.size - r):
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
    """

    _selects = True
