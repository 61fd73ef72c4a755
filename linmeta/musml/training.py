"""Meta-training with early stopping, and the choices that are made on validation tasks."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.adaptation.base import Adapted, Engine, Rule, State
from linmeta.musml.settings import Annealing

CHECKS = 15  # of the validation loss in one training: the paper's 2,000 steps in 30,000
_RIDGES = [math.inf, *np.logspace(4, -4, 17).tolist()]


@np.errstate(all="ignore")
def clearly_lower(first: Array, second: Array) -> Array:
    """Whether the same tasks' losses, along the last axis, are lower by two standard errors."""
    gain = second - first
    return gain.mean(axis=-1) > 2 * gain.std(axis=-1) / math.sqrt(gain.shape[-1])


@dataclass(frozen=True)
class Judge:
    """Scores components on some tasks, as new tasks would be scored."""

    engine: Engine
    tasks: Array
    rule: Rule

    def run(self, theta: Array, ranks: Array, ridge: float | None = None) -> tuple[Array, Array, Array]:
        """Each task's query loss, component and objective. The losses are infinite where it diverged."""
        parts = []
        for block in np.array_split(self.tasks, min(len(self.tasks), 1 + len(self.tasks) * theta.shape[-1] // 2**23)):
            adapted: Adapted = self.engine.adapt(theta, ranks, self.rule, ridge, block)
            losses = self.engine.score(adapted.coef, block)[0]
            finite = np.isfinite(losses) & np.isfinite(adapted.objective)
            parts.append((np.where(finite, losses, np.inf), adapted.choice, adapted.objective))
        losses, choice, objective = map(np.concatenate, zip(*parts, strict=True))
        return losses, choice, objective

    def mean_loss(self, theta: Array, ranks: Array, ridge: float | None = None) -> float:
        return float(np.sum(self.run(theta, ranks, ridge)[0] / len(self.tasks)))

    def with_best_steps(self, theta: Array, ranks: Array) -> "Judge":
        """More steps fit the support set better, but may overfit it."""
        judges = [replace(self, rule=self.rule._replace(steps=factor * self.rule.steps)) for factor in (1, 2, 4)]
        return min(judges, key=lambda judge: judge.mean_loss(theta, ranks))

    def best_ridge(self, theta: Array, ranks: Array) -> float | None:
        """The heaviest ridge, None first, within 2% of the lowest loss: a light one risks wild fits.

        The search ends once two ridges in a row are clearly worse than an earlier one.
        """
        losses: dict[float | None, float] = {None: self.mean_loss(theta, ranks)}
        path: list[float] = []
        for ridge in _RIDGES:
            losses[ridge] = self.mean_loss(theta, ranks, ridge)
            path.append(losses[ridge])
            if min(path[-2:]) > 1.5 * min(path):
                break
        return next(ridge for ridge, loss in losses.items() if loss <= 1.02 * min(losses.values()))


@dataclass
class Trainer:
    """Adam on the meta-loss, one call of the back end between two checks of the validation loss."""

    engine: Engine
    tasks: Array
    judge: Judge
    rule: Rule
    learning_rate: float
    halvings: int
    batch_size: int
    patience: int | None
    rng: np.random.Generator
    steps_tried: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)

    def train(
        self, phase: str, theta: Array, ranks: Array, n_steps: int, temperature: Annealing, checks: int = CHECKS
    ) -> tuple[Array, float]:
        """Train the runs along theta's first axis, and return the best one's checkpoint with its loss.

        That is its last checkpoint not clearly worse than its best: a later one has had a lower rate and
        temperature, and the lowest mean alone is often decided by one task.
        """
        state, runs = State.start(theta, ranks), len(theta)

        def validate() -> tuple[Array, Array]:
            each = np.array([self.judge.run(own, state.ranks)[0] for own in state.theta])
            return each, np.sum(each / each.shape[1], axis=1)

        each, losses = validate()
        self._record(phase, 0, losses)
        kept, best = state.theta.copy(), each
        kept_loss, lowest, stale = np.full(runs, np.inf), np.full(runs, np.inf), np.zeros(runs)
        for steps in np.array_split(np.arange(n_steps), min(checks, n_steps)):
            order = self.rng.choice(self.tasks, (runs, len(steps), self.batch_size))
            rates = self.learning_rate * 0.5 ** (steps * (self.halvings + 1) // n_steps)
            heat = temperature(steps / n_steps, losses)
            trained = self.engine.train(state, self.rule, order, heat, rates)
            each, losses = validate()
            self._record(phase, steps[-1] + 1, losses, trained, heat[:, -1], rates[-1])
            stale = np.where(losses < (1 - 1e-3) * lowest, 0, stale + 1)
            best, lowest = np.where((losses < lowest)[:, None], each, best), np.minimum(lowest, losses)
            keep = np.isfinite(losses) & (losses / 2 <= lowest) & ~clearly_lower(best, each)
            kept[keep], kept_loss[keep] = state.theta[keep], losses[keep]
            if self.patience is not None and stale.min() >= self.patience:
                break
        return kept[kept_loss.argmin()], float(kept_loss.min())

    def sketch(self, theta: Array, ranks: Array, sets: list[Array], n_steps: int, temperature: float) -> Array:
        """Train each run briefly on its own set of tasks, with no validation."""
        state, rates = (State.start(theta, ranks), self.learning_rate * np.linspace(4, 0, n_steps, endpoint=False))
        order = np.stack([self.rng.choice(tasks, (n_steps, self.batch_size)) for tasks in sets])
        trained = self.engine.train(state, self.rule, order, np.full(order.shape[:2], temperature), rates)
        self._record("candidates", trained.size, np.array([math.nan]), trained.reshape(1, -1))
        return state.theta

    def _record(
        self, phase: str, step: int, losses: Array, trained: Any = None, heat: Any = None, rate: float = math.nan
    ) -> None:
        for run, loss in enumerate(losses):
            steps = np.empty(0) if trained is None else trained[run]
            taken, self.steps_tried = steps[np.isfinite(steps)], self.steps_tried + len(steps)
            self.history.append(
                {
                    "phase": phase,
                    "run": run,
                    "step": int(step),
                    "train_loss": np.sum(taken / len(taken)) if len(taken) else math.nan,
                    "validation_loss": loss,
                    "temperature": math.nan if heat is None or self.rule.free else heat[run],
                    "learning_rate": rate,
                    "skipped": len(steps) - len(taken),
                }
            )
