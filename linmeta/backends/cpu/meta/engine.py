"""The compiled loops behind the `Engine` interface."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from linmeta.backends.array.meta.adaptations import (
    GradientDescent,
    LastLayerDescent,
    StartDescent,
    layout_of_coordinates,
    ranks_of,
)
from linmeta.backends.cpu.meta import exp_sine, loops, quasi_newton
from linmeta.backends.cpu.meta.descent import Plan, slot_size
from linmeta.backends.cpu.meta.job import Job, Maps
from linmeta.backends.cpu.meta.operations import address_of
from linmeta.backends.cpu.meta.preconditioners import compile_preconditioner
from linmeta.backends.meta.adaptation import Arrays, Rule
from linmeta.backends.meta.constants import EVALUATIONS
from linmeta.backends.meta.engine import Adapted, Counter, Rows, State
from linmeta.backends.meta.model import Architecture, Kernels
from linmeta.core.arrays import Array, aligned
from linmeta.core.threads import default_threads, run_shares

# Python sees Ctrl-C only between calls of a kernel. This many multiplications take about a tenth of a second.
_WORK_A_CALL = 2**28
_WORK_A_ROW = 40  # calls, exponentials and the like, counted as multiplications
_PASSES = 4  # over the parameters for an inner step's loss and gradient, and as many again for its adjoint
_WORTH_A_THREAD = 2000  # adapted parameters
_NO_BODY = (0,)  # the spec of a network with no parameters
_NO_RIDGE = -1.0  # None would compile the kernel again


def _pieces(work: Array) -> Iterator[slice]:
    """Consecutive items with about one call's work. They do not depend on the clock, so that results do not."""
    calls = np.cumsum(work) // _WORK_A_CALL
    starts = np.flatnonzero(np.diff(calls, prepend=-1)).tolist()
    return (slice(start, stop) for start, stop in pairwise([*starts, len(work)]))


class CompiledEngine:
    """Runs a compiled model in subspaces or from starts. Runs, and the tasks to adapt, are shared among threads."""

    def __init__(self, kernels: Kernels, architecture: Architecture, adaptation: GradientDescent, rows: Rows) -> None:
        self.kernels = kernels
        self.architecture = architecture
        self.adaptation = adaptation
        self.rows = rows
        self._from_start = isinstance(adaptation, StartDescent)
        loss, gradient, product = map(address_of, kernels.operations)
        self._addresses = (loss, gradient, product)
        parts = kernels.parts if isinstance(adaptation, LastLayerDescent) else None
        self._body, self._spec = parts or (_NO_BODY, kernels.spec)
        self._tape, self._scratch = kernels.space(int((rows.cuts[:, 2] - rows.cuts[:, 0]).max()))

    def _components(self, arrays: Arrays) -> Array:
        """A view of shape (..., components, rows, size), in which a start is one row."""
        return arrays["starts"][..., None, :] if self._from_start else arrays["bases"]

    def _ranks(self, arrays: Arrays) -> Array:
        return np.ones(arrays["starts"].shape[:-1], dtype=np.int64) if self._from_start else ranks_of(arrays)

    def _job(self, slots: int, rank: int) -> Job:
        rows = self.rows
        stride = slot_size(self.architecture.size, rank, self._tape)
        spec, body = (np.array(own, dtype=np.int64) for own in (self._spec, self._body))  # a job writes in its spec
        body_space = aligned(0 if self._body is _NO_BODY else stride)
        return Job(
            addresses=self._addresses,
            spec=spec,
            body=body,
            sharpness=self.kernels.sharpness,
            X=rows.X,
            y=rows.y,
            cuts=rows.cuts,
            scratch=aligned(self._scratch),
            body_space=body_space,
            trace=aligned(slots * stride),
            stride=stride,
        )

    def _maps(self, arrays: Arrays) -> Maps:
        layout = self.architecture if self._from_start else layout_of_coordinates(arrays)
        addresses, spec, scale, scratch = compile_preconditioner(self.adaptation.preconditioner, layout)
        return Maps(addresses, np.array(spec, dtype=np.int64), scale, aligned(layout.size), aligned(scratch))

    def _numbers(self, arrays: Arrays) -> Array:
        """The preconditioners' numbers, of shape (..., components, size). With no preconditioner the size is 0."""
        return arrays.get("preconditioner", np.empty((*self._components(arrays).shape[:-2], 0)))

    def _work(self, tasks: Array, rank: int, numbers: Array | None = None) -> Array:
        """The multiplications in one pass over each task's rows, a basis of this rank and a preconditioner."""
        rows = self.rows.cuts[tasks, 2] - self.rows.cuts[tasks, 0]
        side = 0.0 if numbers is None else numbers.shape[-1] ** 0.5  # a curvature multiplies each parameter so often
        return (rows + rank + side) * float(self.architecture.size + _WORK_A_ROW)

    def train(
        self, state: State, rule: Rule, order: Array, temperatures: Array, rates: Array, count: Counter | None = None
    ) -> Array:
        theta, moments = self._components(state.arrays), self._components(state.moments)
        numbers, numbers_moments = self._numbers(state.arrays), self._numbers(state.moments)
        ranks = self._ranks(state.arrays)
        plan = Plan(*rule, self._from_start, needs_end=not self._from_start)
        runs, components, rank, _ = theta.shape
        losses = np.empty(order.shape[:2])
        descents = 1 if self._from_start else components
        jobs = [self._job(descents * (rule.steps + 2), rank) for _ in range(min(runs, default_threads()))]
        maps = [self._maps(state.arrays) for _ in jobs]
        direct = True if self.kernels is exp_sine.KERNELS and rank == 1 else None  # see `operations.Task`

        def work(steps: slice, share: int) -> None:
            table = np.zeros(3 * components)  # their support losses, weights and query losses
            for run in range(share, runs, len(jobs)):
                loops.train(
                    jobs[share], theta[run], ranks[run], plan, order[run, steps], temperatures[run, steps],
                    rates[steps], moments[run], state.updates[run], table, losses[run, steps], direct,
                    maps[share], numbers[run], numbers_moments[run],
                )  # fmt: skip

        passes = components + descents * 2 * _PASSES * rule.steps
        for steps in _pieces(passes * self._work(order, rank, numbers).sum(axis=(0, 2))):
            run_shares(partial(work, steps), len(jobs))
            state.updates += np.isfinite(losses[:, steps]).sum(axis=1)
            if count is not None:
                count(steps.stop - steps.start)
        return losses

    def adapt(self, arrays: Arrays, rule: Rule, ridge: float | None, tasks: Array) -> Adapted:
        theta = self._components(arrays)
        numbers = self._numbers(arrays)
        ranks = self._ranks(arrays)
        plan = Plan(*rule, self._from_start, needs_end=True)
        components, rank, size = theta.shape
        t = len(tasks)
        result = Adapted(np.empty((t, size)), np.zeros(t, dtype=np.int64), np.full(t, np.inf))
        weight = _NO_RIDGE if ridge is None else float(ridge)
        spans = theta if ridge is None else self.adaptation.unpenalised(arrays, rule)
        Q = np.zeros_like(theta) if spans is None else spans
        threads = min(default_threads(), t, 1 + t * size // _WORTH_A_THREAD)
        jobs = [self._job(rule.steps + 1, rank) for _ in range(threads)]
        maps = [self._maps(arrays) for _ in jobs]

        def work(piece: slice, share: int) -> None:
            first, last = (piece.start + (piece.stop - piece.start) * end // len(jobs) for end in (share, share + 1))
            result.coef[first:last] = np.nan  # which a task keeps if it diverges
            space = np.zeros(quasi_newton.work_size(rank, size))
            results = (part[first:last] for part in result)
            loops.adapt(
                jobs[share], theta, Q, ranks, plan, weight, tasks[first:last], space, maps[share], numbers, *results
            )

        evaluations = rule.steps + (0 if ridge is None else EVALUATIONS)
        passes = components + (1 if self._from_start else components) * _PASSES * evaluations
        for piece in _pieces(passes * self._work(tasks, rank, numbers)):
            run_shares(partial(work, piece), len(jobs))
        return result

    def score(self, coef: Array, tasks: Array) -> tuple[Array, Array]:
        cuts = self.rows.cuts[tasks]
        offsets = np.concatenate([[0], np.cumsum(cuts[:, 2] - cuts[:, 1])])
        losses = np.empty(len(tasks))
        scores = np.empty((offsets[-1], self.architecture.n_scores))
        job = self._job(slots=1, rank=1)
        for piece in _pieces(self._work(tasks, 1)):
            loops.score(job, coef[piece], tasks[piece], losses[piece], scores[offsets[piece.start] :])
        return losses, scores
