"""The compiled loops behind the `Engine` interface."""

import numpy as np

from linmeta.arrays import Array, aligned
from linmeta.backends.adaptation.base import Adapted, Architecture, Rows, Rule, State, spans
from linmeta.backends.adaptation.compiled import exp_sine, linear, loops, network, quasi_newton
from linmeta.backends.adaptation.compiled.descent import slot_size
from linmeta.backends.adaptation.compiled.operations import compile_operation
from linmeta.threads import default_threads, run_shares

_BODIES = {"linear": linear, "exp_sine": exp_sine, "network": network}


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

    def train(self, state: State, rule: Rule, order: Array, temperatures: Array, rates: Array) -> Array:
        runs, count, rank, _ = state.theta.shape
        losses, shares = np.empty(order.shape[:2]), min(runs, default_threads())
        direct = (self.model.body == "exp_sine" and rank == 1) or None

        def work(share: int) -> None:
            job, table = self._job((1 if rule.free else count) * (rule.steps + 2), rank), np.zeros(3 * count)
            for run in range(share, runs, shares):
                loops.train(
                    job, state.theta[run], state.ranks, rule, order[run], temperatures[run], rates,
                    state.moments[run], state.updates[run], table, losses[run], direct,
                )  # fmt: skip

        run_shares(work, shares)
        state.updates += np.isfinite(losses).sum(axis=1)
        return losses

    def adapt(self, theta: Array, ranks: Array, rule: Rule, ridge: float | None, tasks: Array) -> Adapted:
        t, (_, rank, d) = len(tasks), theta.shape
        result = Adapted(np.full((t, d), np.nan), np.zeros(t, dtype=np.int64), np.full(t, np.inf))
        Q, weight = (theta, -1.0) if ridge is None else (spans(theta, ranks), float(ridge))
        shares = min(default_threads(), t, 1 + t * d // 2000)

        def work(share: int) -> None:
            own = slice(t * share // shares, t * (share + 1) // shares)
            job, space = self._job(rule.steps + 1, rank), np.zeros(quasi_newton.work_size(rank, d))
            loops.adapt(job, theta, Q, ranks, rule, weight, tasks[own], space, *(part[own] for part in result))

        run_shares(work, shares)
        return result

    def score(self, coef: Array, tasks: Array) -> tuple[Array, Array]:
        cuts = self.rows.cuts[tasks]
        losses, scores = (np.empty(len(tasks)), np.empty(((cuts[:, 2] - cuts[:, 1]).sum(), self.model.n_scores)))
        loops.score(self._job(1, 1), coef, tasks, losses, scores)
        return losses, scores
