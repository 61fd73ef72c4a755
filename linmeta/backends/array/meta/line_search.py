"""The base learner's backtracking: the longest of ``step / 2**j`` that lowers each loss by enough.

Trying the steps in turn does the least arithmetic, but on a GPU each costs its launches and a wait. Trying all at once
costs neither, and suits problems too small to fill the GPU. Both take the steps of the compiled engine.
"""

from collections.abc import Callable
from types import ModuleType
from typing import NamedTuple

from linmeta.backends.meta.constants import ROUNDING, SUFFICIENT, TRIALS
from linmeta.backends.meta.model import LocalLoss
from linmeta.core.arrays import Array, to_host


class Line(NamedTuple):
    """The losses along a direction of descent. Steps, the value and the slope have shape (..., 1)."""

    loss_after: Callable[[Array], LocalLoss]  # of steps, which may have a further leading axis
    value: Array
    slope: Array  # how fast the loss falls at first

    def accepts(self, step: Array, after: LocalLoss) -> Array:
        return after.value[..., None] <= self.value * ROUNDING - SUFFICIENT * step * self.slope


class Outcome(NamedTuple):
    taken: Array  # 0 where no trial was accepted
    step: Array  # where the next search starts
    after: LocalLoss | None  # the loss at the steps taken, if the search has it


def all_true(xp: ModuleType, flags: Array) -> bool:
    """Whether a loop may end early. On a GPU this is a wait."""
    return bool(to_host(xp.all(flags)))


def search_in_turn(xp: ModuleType, line: Line, step: Array) -> Outcome:
    for _ in range(TRIALS):
        after = line.loss_after(step)
        accepted = line.accepts(step, after)
        if all_true(xp, accepted):
            return Outcome(step, step, after)
        step = xp.where(accepted, step, step / 2)
    return Outcome(xp.where(accepted, step, 0.0), step, None)


def search_at_once(xp: ModuleType, line: Line, step: Array, halvings: Array) -> Outcome:
    """``halvings`` holds ``2**-j`` for j from 0 to ``TRIALS``. The last is not tried: a failed search ends there."""
    steps = step * xp.reshape(halvings, (-1, *[1] * step.ndim))
    trials = steps[:-1, ...]
    taken = xp.max(xp.where(line.accepts(trials, line.loss_after(trials)), trials, 0.0), axis=0)
    return Outcome(taken, xp.maximum(taken, steps[-1, ...]), None)
