"""The compiled loops behind the `Engine` interface."""

from collections.abc import Iterator
from functools import partial
from itertools import pairwise

import numpy as np

from linmeta.backends.cpu.meta import exp_sine, linear, loops, network, quasi_newton
from linmeta.backends.cpu.meta.descent import slot_size
from linmeta.backends.cpu.meta.operations import compile_operation
from linmeta.backends.meta import EVALUATIONS, Adapted, Architecture, Counter, Rows, Rule, State, unpenalised
from linmeta.core.arrays import Array, aligned
from linmeta.core.threads import default_threads, run_shares

_BODIES = {"linear": linear, "exp_sine": exp_sine, "network": network}
# Python sees Ctrl-C only between calls of a kernel. This many multiplications take about a tenth of a second.
_WORK_A_CALL = 2**28
_WORK_A_ROW = 40  # calls, exponentials and the like, counted as multiplications
_PASSES = 4  # over the parameters for an inner step's loss and gradient, and as many again for its adjoint


def _pieces(work: Array) -> Iterator[slice]:
    """Consecutive items with about one call's work. They do not depend on the clock, so that results do not."""
    calls = np.cumsum(work) // _WORK_A_CALL
    starts = np.flatnonzero(np.diff(calls, prepend=-1)).tolist()
    return (slice(start, stop) for start, stop in pairwise([*starts, len(work)]))


class CompiledEngine:
    """Runs a built-in model. Runs of training, and the tasks to adapt, are shared among threads."""

    def __init__(self, model: Architecture, rows: Rows) -> None:
        self.model, self.rows = model, rows
        body = _BODIES[model.body]
        loss, gradient, product = (compile_operation(function).address for function in body.OPERATIONS)
        self._addresses = (loss, gradient, product)
        header = (model.size, model.head, model.n_scores, model.tanh, len(model.widths) - 1)
        self._spec = np.array([*header, *model.widths], dtype=np.int64)
        n = int((rows.cuts[:, 2] - rows.cuts[:, 0]).max())
        layered = model.body == "network"
        self._tape = network.tape_size(model, n) if layered else body.tape_size(n)
        self._scratch = network.scratch_size(model, n) if layered else 0

    def _job(self, slots: int, rank: int) -> loops.Job:
        stride, rows = slot_size(self.model.size, rank, self._tape), self.rows
        space = (aligned(self._scratch), aligned(slots * stride), stride)
        return loops.Job(self._addresses, self._spec, self.model.sharpness, rows.X, rows.y, rows.cuts, *space)

    def _work(self, tasks: Array, rank: int) -> Array:
        """The multiplications in one pass over each task's rows and a basis of this rank."""
        rows = self.rows.cuts[tasks, 2] - self.rows.cuts[tasks, 0]
        return (rows + rank) * float(self.model.size + _WORK_A_ROW)

    def train(
        self, state: State, rule: Rule, order: Array, temperatures: Array, rates: Array, count: Counter | None = None
    ) -> Array:
        runs, components, rank, _ = state.theta.shape
        losses = np.empty(order.shape[:2])
        descents = 1 if rule.free else components
        jobs = [self._job(descents * (rule.steps + 2), rank) for _ in range(min(runs, default_threads()))]
        direct = (self.model.body == "exp_sine" and rank == 1) or None

        def work(steps: slice, share: int) -> None:
            table = np.zeros(3 * components)
            for run in range(share, runs, len(jobs)):
                loops.train(
                    jobs[share], state.theta[run], state.ranks, rule, order[run, steps], temperatures[run, steps],
                    rates[steps], state.moments[run], state.updates[run], table, losses[run, steps], direct,
                )  # fmt: skip

        passes = components + descents * 2 * _PASSES * rule.steps
        for steps in _pieces(passes * self._work(order, rank).sum(axis=(0, 2))):
            run_shares(partial(work, steps), len(jobs))
            state.updates += np.isfinite(losses[:, steps]).sum(axis=1)
            if count is not None:
                count(steps.stop - steps.start)
        return losses

    def adapt(self, theta: Array, ranks: Array, rule: Rule, ridge: float | None, tasks: Array) -> Adapted:
        components, rank, size = theta.shape
        t = len(tasks)
        result = Adapted(np.empty((t, size)), np.zeros(t, dtype=np.int64), np.full(t, np.inf))
        Q, weight = (theta, -1.0) if ridge is None else (unpenalised(theta, ranks, rule), float(ridge))
        jobs = [self._job(rule.steps + 1, rank) for _ in range(min(default_threads(), t, 1 + t * size // 2000))]

        def work(piece: slice, share: int) -> None:
            first, last = (piece.start + (piece.stop - piece.start) * end // len(jobs) for end in (share, share + 1))
            result.coef[first:last] = np.nan  # which a task keeps if it diverges
            space = np.zeros(quasi_newton.work_size(rank, size))
            results = (part[first:last] for part in result)
            loops.adapt(jobs[share], theta, Q, ranks, rule, weight, tasks[first:last], space, *results)

        evaluations = rule.steps + (0 if ridge is None else EVALUATIONS)
        passes = components + (1 if rule.free else components) * _PASSES * evaluations
        for piece in _pieces(passes * self._work(tasks, rank)):
            run_shares(partial(work, piece), len(jobs))
        return result

    def score(self, coef: Array, tasks: Array) -> tuple[Array, Array]:
        cuts = self.rows.cuts[tasks]
        offsets = np.concatenate([[0], np.cumsum(cuts[:, 2] - cuts[:, 1])])
        losses = np.empty(len(tasks))
        scores = np.empty((offsets[-1], self.model.n_scores))
        job = self._job(1, 1)
        for piece in _pieces(self._work(tasks, 1)):
            loops.score(job, coef[piece], tasks[piece], losses[piece], scores[offsets[piece.start] :])
        return losses, scores
