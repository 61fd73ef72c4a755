"""The `Engine` interface on an array namespace.

A call waits for the device once, or once for each block of tasks. A large problem waits for each trial of its line
searches too, and L-BFGS for each evaluation, since ending those early saves far more than a wait costs.
"""

from collections.abc import Iterator

import numpy as np

from linmeta.backends.array.meta.quasi_newton import refine
from linmeta.backends.devices import Device
from linmeta.backends.meta.adaptation import Adaptation, Arrays, InnerProblem, InnerSolution, Rule
from linmeta.backends.meta.constants import ADAM_DECAY, ADAM_EPSILON, ADAM_SQUARE_DECAY, NEGLIGIBLE, TRIALS
from linmeta.backends.meta.engine import Adapted, Counter, Rows, State
from linmeta.backends.meta.model import Architecture, Batch, Differentiable, LocalLoss, Objective, flip, inner
from linmeta.core.arrays import Array

_PARAMETER_COPIES = 64  # that adapting a task may hold at once
_ROW_COPIES = 8  # likewise, of its rows and their activations
_TRIAL_COPIES = 2  # of the parameters, in one trial of a line search
_HOST_BLOCK = 2**26  # bytes
# A GPU moves so many bytes in about the time of one launch, so a loss no larger is tried at all step lengths at once.
_SMALL_PROBLEM = 2**24


class BatchedEngine:
    """Keeps the rows on the device, and works on all runs, tasks of a step and components together."""

    def __init__(
        self, model: Differentiable, architecture: Architecture, adaptation: Adaptation, rows: Rows, device: Device
    ) -> None:
        self.model = model
        self.architecture = architecture
        self.adaptation = adaptation
        self.rows = rows
        self.device = device
        self.xp = device.xp
        self._X = device.put(rows.X)
        self._y = device.put(rows.y)
        self._halvings = device.put(0.5 ** np.arange(TRIALS + 1))
        # NumPy's time goes to arithmetic, so it never pays for trials that are not needed.
        self._small_bytes = 0.0 if self.xp is np else min(_SMALL_PROBLEM, device.free_bytes() / (2 * TRIALS))

    def _objective(self, tasks: Array, query: bool) -> Objective:
        """The support or query loss of `tasks`, with a component axis. The host works out which rows they have."""
        xp = self.xp
        put = self.device.put
        first = int(query and not self.architecture.reads_support)  # the cut at which the batch begins
        last = 1 + query
        cuts = self.rows.cuts[tasks][..., None, None, :]
        start, stop = cuts[..., last - 1 : last], cuts[..., last : last + 1]
        begin = cuts[..., first : first + 1]
        rows = begin + np.arange(max(1, int((stop - begin).max())))[:, None]
        # Padding repeats a task's last row, at no weight: zeros might lie outside the model's domain.
        index = put(np.minimum(rows, stop - 1).ravel())
        X = xp.reshape(xp.take(self._X, index, axis=0), (*rows.shape[:-1], -1))
        y = xp.reshape(xp.take(self._y, index, axis=0), rows.shape)
        weight = ((rows >= start) & (rows < stop)) / np.maximum(stop - start, 1)
        masks = put(np.stack([weight, rows < cuts[..., 1:2]]))
        return self.model.objective(Batch(xp, self.architecture, X, y, masks[0, ...], masks[1, ...]))

    def _problem(self, tasks: Array, components: int, rule: Rule, training: bool) -> InnerProblem:
        step: float | Array = rule.step
        if rule.step_per_row < np.inf:
            sizes = self.rows.cuts[tasks, 1] - self.rows.cuts[tasks, 0]
            step = self.device.put(np.minimum(rule.step_per_row * sizes, step)[..., None, None])
        halvings = self._halvings if self._is_small(tasks, components) else None
        loss = self._objective(tasks, query=False)
        problem = InnerProblem(self.xp, self.architecture, loss, step, rule.steps, rule.backtrack, training, halvings)
        return problem._replace(loss=self.adaptation.restrict(problem))

    def _is_small(self, tasks: Array, components: int) -> bool:
        """Whether a line search should try all of its steps at once."""
        if not self._small_bytes:
            return False
        return tasks.size * self._bytes_a_task(tasks, components, _TRIAL_COPIES) <= self._small_bytes

    def _finite(self, values: Array) -> Array:
        return self.xp.where(self.xp.isfinite(values), values, self.xp.inf)

    def _lowest(self, values: Array) -> Array:
        """A mask of the lowest value along the last axis."""
        return self.xp.argmin(self._finite(values), axis=-1, keepdims=True) == self.xp.arange(values.shape[-1])

    def _choose(self, arrays: Arrays, problem: InnerProblem) -> Array | None:
        """If a task picks one of several components before it descends, a one-hot (..., 1, components)."""
        name = self.adaptation.chosen_by
        if name is None or arrays[name].shape[-2] == 1:
            return None
        return self.xp.asarray(self._lowest(problem.loss(arrays[name]).value), dtype=self.xp.float64)[..., None, :]

    def _mix(self, weights: Array | None, arrays: Arrays) -> Arrays:
        """Matrices of weights times the arrays, along the axis of the components."""
        if weights is None:
            return arrays
        axes = weights.ndim - 1
        mixed = {}
        for name, array in arrays.items():
            flat = weights @ self.xp.reshape(array, (*array.shape[:axes], -1))
            mixed[name] = self.xp.reshape(flat, (*flat.shape[:axes], *array.shape[axes:]))
        return mixed

    def _meta_gradient(self, arrays: Arrays, rule: Rule, tasks: Array, temperature: Array) -> tuple[Array, Arrays]:
        """Each run's mean of sum_k p_k q_k, with p = softmax(-o / temperature), and its gradient."""
        xp = self.xp
        components = next(iter(arrays.values())).shape[1]
        arrays = {name: array[:, None, ...] for name, array in arrays.items()}
        problem = self._problem(tasks, components, rule, training=True)
        if problem.halvings is not None and self.adaptation.chosen_by is None and tasks.shape[1] > 1:
            # Each task gets its own copy, since CuPy takes three more launches for a product that broadcasts.
            arrays = {name: xp.broadcast_to(own, (*tasks.shape, *own.shape[2:])) * 1 for name, own in arrays.items()}
        chosen = self._choose(arrays, problem)
        solution = self.adaptation.descend(self._mix(chosen, arrays), problem)
        query = self._objective(tasks, query=True)(solution.w)
        if query.value.shape[-1] == 1:
            total = query.value
            back = solution.pull_back(query.gradient())
        else:
            total, back = self._weigh(solution, query, temperature)
        back = self._mix(None if chosen is None else flip(xp, chosen), back)
        return xp.mean(total[..., 0], axis=1), {name: xp.mean(g, axis=1) for name, g in back.items()}

    def _weigh(self, solution: InnerSolution, query: LocalLoss, temperature: Array) -> tuple[Array, Arrays]:
        """Each task's mean of the components' query losses under the softmax, and its gradient."""
        xp = self.xp
        support = _support_loss(solution)
        o = self._finite(support.value)
        p = xp.exp((xp.min(o, axis=-1, keepdims=True) - o) / temperature)
        matters = p > NEGLIGIBLE
        q = xp.where(matters, query.value, 0.0)
        p = xp.where(matters, p, 0.0)
        p = p / xp.sum(p, axis=-1, keepdims=True)
        total = inner(xp, p, q)
        pull = p * (total - q) / temperature  # the softmax's own share
        u = p[..., None] * query.gradient() + pull[..., None] * support.gradient()
        return total, {name: xp.where(_along(matters, g), g, 0.0) for name, g in solution.pull_back(u).items()}

    @np.errstate(all="ignore")  # trial steps may overflow, and the results are tested for that
    def train(
        self, state: State, rule: Rule, order: Array, temperatures: Array, rates: Array, count: Counter | None = None
    ) -> Array:
        xp = self.xp
        put = self.device.put
        temperatures = put(temperatures)
        updates = put(state.updates)
        arrays = {name: put(array) for name, array in state.arrays.items()}
        trained = [name for name in arrays if name not in self.adaptation.fixed]
        moments = {name: [put(state.moments[name][:, part]) for part in range(3)] for name in trained}
        losses = []
        for step, rate in enumerate(rates.tolist()):
            temperature = temperatures[:, step, None, None]
            value, gradients = self._meta_gradient(arrays, rule, order[:, step], temperature)
            _check_gradients(gradients, {name: arrays[name] for name in trained})
            finite = xp.isfinite(sum((xp.sum(g * g, axis=tuple(range(1, g.ndim))) for g in gradients.values()), value))
            losses.append(xp.where(finite, value, xp.nan))
            updates = xp.where(finite, updates + 1, updates)
            for name, g in gradients.items():
                taken = _along(finite, g)
                t = _along(updates, g)
                _, mean, square = moments[name]
                mean = xp.where(taken, ADAM_DECAY * mean + (1 - ADAM_DECAY) * g, mean)
                square = xp.where(taken, ADAM_SQUARE_DECAY * square + (1 - ADAM_SQUARE_DECAY) * g * g, square)
                size = xp.sqrt(square / (1 - ADAM_SQUARE_DECAY**t)) + ADAM_EPSILON
                arrays[name] = xp.where(taken, arrays[name] - rate * mean / ((1 - ADAM_DECAY**t) * size), arrays[name])
                moments[name] = [g, mean, square]
            if count is not None:
                count(1)
        packed = [xp.stack([arrays[name], *moments[name]], axis=1) for name in trained]
        history, state.updates[:], *packed = self.device.get_all(xp.stack(losses, axis=1), updates, *packed)
        for name, results in zip(trained, packed, strict=True):
            state.arrays[name][:] = results[:, 0]
            state.moments[name][:] = results[:, 1:]
        return history

    def _bytes_a_task(self, tasks: Array, components: int, parameter_copies: int) -> int:
        """What the longest of these tasks holds at once."""
        cuts = self.rows.cuts[tasks]
        rows = int((cuts[..., 2] - cuts[..., 0]).max())
        numbers_a_row = self.rows.X.shape[1] + self.architecture.activations + self.architecture.n_scores
        numbers = parameter_copies * self.architecture.size + _ROW_COPIES * rows * numbers_a_row
        return self.rows.X.itemsize * components * numbers

    def _blocks(self, tasks: Array, components: int) -> Iterator[slice]:
        """Runs of the tasks that fit in memory together."""
        each = self._bytes_a_task(tasks, components, _PARAMETER_COPIES)
        budget = _HOST_BLOCK if self.xp is np else self.device.free_bytes() / 2
        size = max(1, int(budget // each))
        return (slice(start, start + size) for start in range(0, len(tasks), size))

    @np.errstate(all="ignore")
    def adapt(self, arrays: Arrays, rule: Rule, ridge: float | None, tasks: Array) -> Adapted:
        xp = self.xp
        put = self.device.put
        components = len(next(iter(arrays.values())))
        spans = None if ridge is None else self.adaptation.unpenalised(arrays, rule)
        spans = put(np.zeros((components, 1, self.architecture.size)) if spans is None else spans)[None, ...]
        arrays = {name: put(array[None]) for name, array in arrays.items()}
        parts = []
        for block in self._blocks(tasks, components):
            own = tasks[block]
            problem = self._problem(own, components, rule, training=False)
            chosen = self._choose(arrays, problem)
            solution = self.adaptation.descend(self._mix(chosen, arrays), problem)
            value = self._finite(_support_loss(solution).value)
            w = xp.broadcast_to(solution.w, (*value.shape, self.architecture.size))  # with no steps, the tasks share it
            if ridge is not None:
                weight = put(ridge / (self.rows.cuts[own, 1] - self.rows.cuts[own, 0]))[:, None, None]
                w, value = refine(xp, problem.loss, self._mix(chosen, {"spans": spans})["spans"], weight, w)
            best = self._lowest(value)
            choice = xp.argmax(xp.asarray(best if chosen is None else chosen[:, 0, :], dtype=xp.float64), axis=-1)
            coef = xp.sum(xp.where(best[..., None], w, 0.0), axis=1)
            parts.append(self.device.get_all(coef, choice, xp.min(value, axis=-1)))
        coef, choice, lowest = (np.concatenate(part) for part in zip(*parts, strict=True))
        return Adapted(coef, choice.astype(np.int64), lowest)

    @np.errstate(all="ignore")
    def score(self, coef: Array, tasks: Array) -> tuple[Array, Array]:
        losses, scores = [], []
        for block in self._blocks(tasks, 1):
            own = tasks[block]
            cuts = self.rows.cuts[own]
            local = self._objective(own, query=True)(self.device.put(coef[block, None]))
            value, padded = self.device.get_all(local.value[:, 0], local.scores[:, 0, ...])
            rows = cuts[:, int(not self.architecture.reads_support), None] + np.arange(padded.shape[1])
            losses.append(value)
            scores.append(padded[(rows >= cuts[:, 1:2]) & (rows < cuts[:, 2:])])
        return np.concatenate(losses), np.concatenate(scores)


def _support_loss(solution: InnerSolution) -> LocalLoss:
    if solution.loss is None:
        raise ValueError("descend gave no support loss. It may leave that out only in training, with one component.")
    return solution.loss


def _along(leading: Array, array: Array) -> Array:
    """``leading`` with further axes, so that it broadcasts against the first axes of ``array``."""
    return leading[(..., *[None] * (array.ndim - leading.ndim))]


def _check_gradients(gradients: Arrays, trained: Arrays) -> None:
    """A missing or misshapen gradient would otherwise broadcast, or leave its array untrained, in silence."""
    found, expected = ({name: array.shape[1:] for name, array in own.items()} for own in (gradients, trained))
    if found != expected:
        raise ValueError(f"pull_back gave gradients of shapes {found}, but the trained arrays are {expected}.")
