"""Meta-training with early stopping."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from linmeta.backends.meta.adaptation import Adaptation, Arrays, Rule
from linmeta.backends.meta.engine import Counter, Engine, Rows, State
from linmeta.core.arrays import Array
from linmeta.meta.settings import Annealing
from linmeta.meta.validation import Judge, clearly_lower
from linmeta.models import Architecture, Model

CHECKS = 15  # of the validation loss in one training: the paper's 2,000 steps in 30,000
_RISE = 3  # a loss this many times its lowest is no longer noise
_ENOUGH_STEPS = 30  # for the median of their losses to be steady
_GAIN = 1e-3  # a smaller relative fall of the validation loss does not renew the patience
_SAMPLED = 200  # training tasks, for their median loss before training


class BlowUp(Exception):
    """Training went uphill. ``at_once`` says that it did so before the first check."""

    def __init__(self, at_once: bool) -> None:
        super().__init__()
        self.at_once = at_once


class _Watch:
    """Tells a blow-up, in which the typical training loss and the validation loss both soar.

    Overfitting raises only the second, and a few wild tasks leave the median as it is.
    """

    def __init__(self, typical: Array, validation: Array) -> None:
        self.typical = typical
        self.validation = validation
        self.negligible = validation / 30  # a nearly exact fit may wander by any factor
        self.checks = 0

    def check(self, trained: Array, validation: Array) -> None:
        if trained.shape[1] < _ENOUGH_STEPS:
            return
        latest = trained[:, -max(_ENOUGH_STEPS, trained.shape[1] // 4) :]
        typical = np.quantile(np.where(np.isnan(latest), np.inf, latest), 0.5, axis=1, method="lower")
        risen = (typical / _RISE > self.typical) & (validation / _RISE > np.maximum(self.validation, self.negligible))
        if risen.all():  # otherwise a sound run is left to be chosen
            raise BlowUp(at_once=self.checks == 0)
        self.typical = np.minimum(self.typical, typical)
        self.validation = np.minimum(self.validation, validation)
        self.checks += 1


def untrained(adaptation: Adaptation, model: Model, architecture: Architecture, rng: np.random.Generator) -> Arrays:
    """The adaptation's initial arrays for this model, checked."""
    given = adaptation.initial(architecture, lambda count: model.initial(architecture, count, rng))
    arrays = {name: np.ascontiguousarray(array, dtype=np.float64) for name, array in given.items()}
    if {len(array) for array in arrays.values()} != {adaptation.n_components}:
        shapes = {name: np.shape(array) for name, array in given.items()}
        raise ValueError(f"initial gave shapes {shapes}, but each must begin with {adaptation.n_components=}.")
    return arrays


def _intervals(n_steps: int, count: int) -> Iterator[Array]:
    """The steps between two checks, the longer intervals first."""
    length, longer = divmod(n_steps, count)
    for i in range(count):
        yield i * length + min(i, longer) + np.arange(length + (i < longer))


@dataclass
class Trainer:
    """Adam on the meta-loss, one call of the back end between two checks of the validation loss.

    ``judge`` has the validation tasks, and ``tuner`` those on which the base learner's settings are chosen.
    With ``watchful``, `train` raises `BlowUp` as soon as it sees one. ``count`` is told of the steps done,
    and ``fresh`` draws an adaptation's untrained arrays.
    """

    engine: Engine
    tasks: Array
    judge: Judge
    tuner: Judge
    rule: Rule
    learning_rate: float
    halvings: int
    batch_size: int
    patience: int | None
    rng: np.random.Generator
    watchful: bool
    count: Counter
    fresh: Callable[[Adaptation], Arrays]
    other_engine: Callable[[Adaptation, Rows], Engine]  # for the same model and data, in other sets
    review: Callable[[Arrays], None] | None = None  # sees the best run at each check
    steps_tried: int = 0
    history: list[dict[str, str | float]] = field(default_factory=list)

    def cap_steps(self, step_per_row: float) -> None:
        """Put this cap on the inner steps, in training and in validation."""
        self.rule = self.rule._replace(step_per_row=step_per_row)
        self.judge = replace(self.judge, rule=self.judge.rule._replace(step_per_row=step_per_row))
        self.tuner = replace(self.tuner, rule=self.judge.rule)

    def train(
        self, phase: str, starts: list[Arrays], n_steps: int, temperature: Annealing | None, checks: int = CHECKS
    ) -> Arrays:
        """Train a run from each start, and return the best one's checkpoint. With no softmax, temperature is None.

        That is its last checkpoint not clearly worse than its best: a later one has had a lower rate and
        temperature, and the lowest mean alone is often decided by one task.
        """
        state = State.start(starts)
        runs = len(starts)

        def validate() -> tuple[Array, Array]:
            each = np.array([self.judge.run(arrays)[0] for arrays in state.runs()])
            return each, np.sum(each / each.shape[1], axis=1)

        each, losses = validate()
        self._record(phase, 0, losses)
        watch = _Watch(self._typical_losses(starts), losses) if self.watchful else None
        kept, kept_loss = list(starts), np.full(runs, np.inf)
        best, lowest = each, np.full(runs, np.inf)  # the tasks' losses at each run's best check, and their mean
        stale = np.zeros(runs)
        for steps in _intervals(n_steps, min(checks, n_steps)):
            order = self.rng.choice(self.tasks, (runs, len(steps), self.batch_size))
            rates = self.learning_rate * 0.5 ** (steps * (self.halvings + 1) // n_steps)
            heat = temperature(steps / n_steps, losses) if temperature else np.ones((runs, len(steps)))
            trained = self.engine.train(state, self.rule, order, heat, rates, self.count)
            each, losses = validate()
            self._record(phase, steps[-1] + 1, losses, trained, heat[:, -1] if temperature else None, rates[-1])
            if watch is not None:
                watch.check(trained, losses)
            stale = np.where(losses < (1 - _GAIN) * lowest, 0, stale + 1)
            best = np.where((losses < lowest)[:, None], each, best)
            lowest = np.minimum(lowest, losses)
            keep = np.isfinite(losses) & (losses / 2 <= lowest) & ~clearly_lower(best, each)
            kept = [new if better else old for old, new, better in zip(kept, state.runs(), keep, strict=True)]
            kept_loss[keep] = losses[keep]
            if self.patience is not None and stale.min() >= self.patience:
                break
            if self.review is not None and steps[-1] + 1 < n_steps:
                self.review(state.runs()[losses.argmin()])
        return kept[kept_loss.argmin()]

    def sketch(
        self, starts: list[Arrays], sets: list[Array], n_steps: int, temperature: float, phase: str = "candidates"
    ) -> list[Arrays]:
        """Train each run briefly on its own set of tasks, with no validation."""
        state = State.start(starts)
        rates = self.learning_rate * np.linspace(4, 0, n_steps, endpoint=False)
        order = np.stack([self.rng.choice(tasks, (n_steps, self.batch_size)) for tasks in sets])
        trained = self.engine.train(state, self.rule, order, np.full(order.shape[:2], temperature), rates, self.count)
        self._record(phase, trained.size, np.array([math.nan]), trained.reshape(1, -1))
        return state.runs()

    def _typical_losses(self, starts: list[Arrays]) -> Array:
        sample = Judge(self.engine, self.tasks[:: 1 + len(self.tasks) // _SAMPLED], self.rule)
        losses = [sample.run(arrays)[0] for arrays in starts]
        # The mean of a batch lies between the median of single tasks and their mean.
        return np.quantile(losses, 0.5 if self.batch_size == 1 else 0.75, axis=1, method="higher")

    def _record(
        self,
        phase: str,
        step: int,
        losses: Array,
        trained: Array | None = None,
        heat: Array | None = None,
        rate: float = math.nan,
    ) -> None:
        for run, loss in enumerate(losses):
            steps = np.empty(0) if trained is None else trained[run]
            taken = steps[np.isfinite(steps)]
            self.steps_tried += len(steps)
            self.history.append(
                {
                    "phase": phase,
                    "run": run,
                    "step": int(step),
                    "train_loss": np.sum(taken / len(taken)) if len(taken) else math.nan,
                    "validation_loss": loss,
                    "temperature": math.nan if heat is None else heat[run],
                    "learning_rate": rate,
                    "skipped": len(steps) - len(taken),
                }
            )
