"""The `Engine` interface on an array namespace. A call waits once, or once for each block of tasks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from linmeta.backends.array.meta.bodies import objective
from linmeta.backends.array.meta.descent import Descent, Objective
from linmeta.backends.array.meta.heads import Batch, flip, inner
from linmeta.backends.array.meta.quasi_newton import refine
from linmeta.backends.devices import Device
from linmeta.backends.meta import (
    ADAM_DECAY,
    ADAM_EPSILON,
    ADAM_SQUARE_DECAY,
    COSINE,
    NEGLIGIBLE,
    Adapted,
    Architecture,
    Counter,
    Rows,
    Rule,
    State,
    in_use,
    unpenalised,
)
from linmeta.core.arrays import Array

_COPIES = 64  # of a task's parameters and activations that adapting it may hold at once


class BatchedEngine:
    """Keeps the rows on the device, and works on all runs, tasks of a step and components together."""

    def __init__(self, model: Architecture, rows: Rows, device: Device) -> None:
        self.model, self.rows, self.device, self.xp = model, rows, device, device.xp
        self._X, self._y, self._cuts = device.put(rows.X), device.put(rows.y), device.put(rows.cuts)

    def _objective(self, tasks: Array, placed: Any, query: bool) -> Objective:
        """The support or query loss of `tasks`, also `placed` on the device, with a component axis."""
        xp, (first, last) = self.xp, (int(query and self.model.head != COSINE), 1 + query)
        n = max(1, int((self.rows.cuts[tasks, last] - self.rows.cuts[tasks, first]).max()))
        cuts = xp.reshape(xp.take(self._cuts, xp.reshape(placed, (-1,)), axis=0), (*tasks.shape, 1, 1, 3))
        start, stop = cuts[..., last - 1 : last], cuts[..., last : last + 1]
        rows = cuts[..., first : first + 1] + xp.arange(n)[:, None]
        # Padding repeats a task's last row, at no weight: zeros might lie outside the model's domain.
        index, counted = xp.reshape(xp.minimum(rows, stop - 1), (-1,)), (rows >= start) & (rows < stop)
        X, y = (xp.reshape(xp.take(a, index, axis=0), (*rows.shape[:-1], -1)) for a in (self._X, self._y))
        weight = xp.where(counted, 1 / xp.asarray(stop - start, dtype=xp.float64), 0.0)
        batch = Batch(X, y, weight, xp.asarray(rows < cuts[..., 1:2], dtype=xp.float64))
        return objective(xp, self.model, batch)

    def _lowest(self, values: Any) -> Any:
        """A mask of the lowest value along the last axis."""
        xp = self.xp
        best = xp.argmin(xp.where(xp.isnan(values), xp.inf, values), axis=-1, keepdims=True)
        return best == xp.arange(values.shape[-1])

    def _descend(
        self, support: Objective, placed: Any, theta: Any, v: Any, rule: Rule, record: bool
    ) -> tuple[Descent, Any]:
        """The descent in every subspace, or from the start with the lowest loss, which a mask then gives."""
        xp = self.xp
        if rule.step_per_row < np.inf:
            cuts = xp.take(self._cuts, xp.reshape(placed, (-1,)), axis=0)
            caps = rule.step_per_row * xp.asarray(cuts[:, 1] - cuts[:, 0], dtype=xp.float64)
            rule = rule._replace(step=xp.reshape(xp.where(caps < rule.step, caps, rule.step), (*placed.shape, 1, 1)))
        if not rule.free:
            return Descent(xp, support, theta, v, rule, record), None
        chosen = xp.asarray(self._lowest(support(theta[..., 0, :]).value), dtype=xp.float64)[..., None, :]
        return Descent(xp, support, None, chosen @ theta[..., 0, :], rule, record), chosen

    def _meta_gradient(
        self, theta: Any, v: Any, rule: Rule, tasks: Array, placed: Any, temperature: Any
    ) -> tuple[Any, Any]:
        """Each run's mean of sum_k p_k q_k, with p = softmax(-o / temperature), and its gradient."""
        xp = self.xp
        support = self._objective(tasks, placed, False)
        descent, chosen = self._descend(support, placed, theta[:, None, ...], v, rule, True)
        query = self._objective(tasks, placed, True)(descent.w)
        p = xp.exp((xp.min(descent.value, axis=-1, keepdims=True) - descent.value) / temperature)
        counts = p > NEGLIGIBLE
        p, q = xp.where(counts, p, 0.0), xp.where(counts, query.value, 0.0)
        p = p / xp.sum(p, axis=-1, keepdims=True)
        total = inner(xp, p, q)
        pull = p * (total - q) / temperature
        back = descent.pull_back(p[..., None] * query.gradient() + pull[..., None] * descent.end.gradient())
        back = (flip(xp, chosen) @ back)[..., None, :] if rule.free else xp.where(counts[..., None, None], back, 0.0)
        return xp.mean(total[..., 0], axis=1), xp.mean(back, axis=1)

    @np.errstate(all="ignore")  # trial steps may overflow, and the results are tested for that
    def train(
        self, state: State, rule: Rule, order: Array, temperatures: Array, rates: Array, count: Counter | None = None
    ) -> Array:
        xp, put = self.xp, self.device.put
        theta, placed, heat = put(state.theta), put(order), put(temperatures)
        v, updates = put(_start(state.theta, state.ranks)), put(state.updates[:, None, None, None])
        g, mean, square = (put(state.moments[:, part]) for part in range(3))
        losses = []
        for step, rate in enumerate(rates.tolist()):
            temperature = heat[:, step, None, None]
            value, g = self._meta_gradient(theta, v, rule, order[:, step], placed[:, step, :], temperature)
            finite = xp.isfinite(value + xp.sum(g * g, axis=(1, 2, 3)))
            losses.append(xp.where(finite, value, xp.nan))
            finite = finite[:, None, None, None]
            updates = xp.where(finite, updates + 1, updates)
            mean = xp.where(finite, ADAM_DECAY * mean + (1 - ADAM_DECAY) * g, mean)
            square = xp.where(finite, ADAM_SQUARE_DECAY * square + (1 - ADAM_SQUARE_DECAY) * g * g, square)
            size = xp.sqrt(square / (1 - ADAM_SQUARE_DECAY**updates)) + ADAM_EPSILON
            theta = xp.where(finite, theta - rate * mean / ((1 - ADAM_DECAY**updates) * size), theta)
            if count is not None:
                count(1)
        results = theta, xp.stack([g, mean, square], axis=1), updates[:, 0, 0, 0], xp.stack(losses, axis=1)
        state.theta[:], state.moments[:], state.updates[:], history = self.device.get_all(*results)
        return history

    def _blocks(self, tasks: Array, components: int) -> Iterator[slice]:
        cuts, model = self.rows.cuts[tasks], self.model
        row = self.rows.X.shape[1] + sum(model.widths) + model.n_scores * (model.size if model.functions else 1)
        each = 8 * components * (_COPIES * model.size + 8 * row * int((cuts[:, 2] - cuts[:, 0]).max()))
        budget = 2**26 if self.xp is np else self.device.free_bytes() / 2
        size = max(1, int(budget // each))
        return (slice(start, start + size) for start in range(0, len(tasks), size))

    @np.errstate(all="ignore")
    def adapt(self, theta: Array, ranks: Array, rule: Rule, ridge: float | None, tasks: Array) -> Adapted:
        xp, put, parts = self.xp, self.device.put, []
        bases, v = put(theta), put(_start(theta, ranks))
        Q = None if ridge is None else put(unpenalised(theta[:1] if rule.free else theta, ranks, rule))
        for block in self._blocks(tasks, len(theta)):
            own = tasks[block]
            placed = put(own)
            support = self._objective(own, placed, False)
            descent, chosen = self._descend(support, placed, bases, v, rule, False)
            w, value = descent.w, descent.value
            if ridge is not None:
                weight = put(ridge / (self.rows.cuts[own, 1] - self.rows.cuts[own, 0]))[:, None, None]
                w, value = refine(xp, support, Q, weight, w)
            best = self._lowest(value)
            choice = xp.argmax(xp.asarray(chosen[:, 0, :] if rule.free else best, dtype=xp.float64), axis=-1)
            coef = xp.sum(xp.where(best[..., None], w, 0.0), axis=1)
            parts.append(self.device.get_all(coef, choice, xp.min(value, axis=-1)))
        coef, choice, lowest = (np.concatenate(part) for part in zip(*parts, strict=True))
        return Adapted(coef, choice.astype(np.int64), lowest)

    @np.errstate(all="ignore")
    def score(self, coef: Array, tasks: Array) -> tuple[Array, Array]:
        losses, scores = [], []
        for block in self._blocks(tasks, 1):
            own, cuts = tasks[block], self.rows.cuts[tasks[block]]
            local = self._objective(own, self.device.put(own), True)(self.device.put(coef[block, None]))
            value, padded = self.device.get_all(local.value[:, 0], local.scores[:, 0, ...])
            rows = cuts[:, int(self.model.head != COSINE), None] + np.arange(padded.shape[1])
            losses.append(value)
            scores.append(padded[(rows >= cuts[:, 1:2]) & (rows < cuts[:, 2:])])
        return np.concatenate(losses), np.concatenate(scores)


def _start(theta: Array, ranks: Array) -> Array:
    return in_use(theta, ranks) / ranks[:, None]
