"""Scores on held-out tasks, and the choices for new tasks that rest on them."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from linmeta.backends.meta.adaptation import Arrays, Rule
from linmeta.backends.meta.engine import Engine
from linmeta.core.arrays import Array
from linmeta.meta.settings import BaseLearner
from linmeta.meta.sizes import blocks_of_tasks

AS_GOOD = 1.02  # of two settings whose losses are within this ratio, the more cautious is taken
HUGE = 1e100  # stands for an infinite loss where sums must stay finite
_RIDGES = [math.inf, *np.logspace(4, -4, 17).tolist()]


@np.errstate(all="ignore")
def clearly_lower(first: Array, second: Array) -> Array:
    """Whether the same tasks' losses, along the last axis, are lower by two standard errors.

    Few tasks need more, by Student's t.
    """
    gain = second - first
    freedom = gain.shape[-1] - 1
    return gain.mean(axis=-1) > special.stdtrit(freedom, special.ndtr(2)) * gain.std(axis=-1) / np.sqrt(freedom)


def unused(assignments: Array, count: int) -> list[int]:
    """The components that next to no task chose: under a fiftieth of an equal share."""
    return np.flatnonzero(np.bincount(assignments, minlength=count) < len(assignments) / (50 * count)).tolist()


class Tuned(NamedTuple):
    """How new tasks are adapted, and the validation tasks' query losses under that."""

    rule: Rule
    ridge: float | None
    losses: Array


@dataclass(frozen=True)
class Judge:
    """Scores components on some tasks, as new tasks would be scored.

    ``splits`` are added to a task's position to find each of its splits, over which its loss is averaged.
    """

    engine: Engine
    tasks: Array
    rule: Rule
    splits: tuple[int, ...] = (0,)

    def run(self, arrays: Arrays, ridge: float | None = None) -> tuple[Array, Array, Array]:
        """Each task's query loss, component and objective. The losses are infinite where it diverged."""
        parts = []
        episodes = np.add.outer(self.splits, self.tasks).ravel()
        for block in blocks_of_tasks(episodes, self.engine.architecture):
            adapted = self.engine.adapt(arrays, self.rule, ridge, block)
            losses = self.engine.score(adapted.coef, block)[0]
            finite = np.isfinite(losses) & np.isfinite(adapted.objective)
            parts.append((np.where(finite, losses, np.inf), adapted.choice, adapted.objective))
        losses, choice, objective = (
            np.concatenate(part).reshape(len(self.splits), -1) for part in zip(*parts, strict=True)
        )
        return np.sum(losses / len(losses), axis=0), choice[0], objective[0]

    def mean_loss(self, arrays: Arrays, ridge: float | None = None) -> float:
        return float(np.sum(self.run(arrays, ridge)[0] / len(self.tasks)))

    def idle_loss(self, arrays: Arrays) -> float:
        """The mean loss with no inner step."""
        return replace(self, rule=self.rule._replace(steps=0)).mean_loss(arrays)

    def tune(self, arrays: Arrays, learner: BaseLearner) -> Tuned:
        """Settle what the base learner leaves as "auto" for new tasks."""
        judge = self.with_best_steps(arrays) if learner.test_steps == "auto" else self
        ridge = judge.best_ridge(arrays) if learner.ridge == "auto" else learner.ridge
        return Tuned(judge.rule, ridge, judge.run(arrays, ridge)[0])

    def with_best_steps(self, arrays: Arrays) -> "Judge":
        """More steps fit the support set better, but may overfit it."""
        judges = [replace(self, rule=self.rule._replace(steps=factor * self.rule.steps)) for factor in (1, 2, 4)]
        return min(judges, key=lambda judge: judge.mean_loss(arrays))

    def best_ridge(self, arrays: Arrays) -> float | None:
        """The heaviest ridge, None first, within 2% of the lowest loss: a light one risks wild fits.

        The search ends once two ridges in a row are clearly worse than an earlier one.
        """
        losses: dict[float | None, float] = {None: self.mean_loss(arrays)}
        path: list[float] = []
        for ridge in _RIDGES:
            losses[ridge] = self.mean_loss(arrays, ridge)
            path.append(losses[ridge])
            if min(path[-2:]) > 1.5 * min(path):
                break
        return next(ridge for ridge, loss in losses.items() if loss <= AS_GOOD * min(losses.values()))
