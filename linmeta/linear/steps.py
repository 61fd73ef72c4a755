"""Step sizes for gradient descent: halved while the loss rises, or fixed and watched for divergence."""

import math
from collections.abc import Callable

import numpy as np

from linmeta.core.arrays import Array
from linmeta.core.errors import DivergenceError
from linmeta.core.parameters import check_number

_LEAST_SHARE = 1e-12  # of the natural step: a shorter one is lost in rounding
_GOOD_STEPS_TO_DOUBLE = 20
_EXPLODED = 1e12  # times the first loss
_STALLS_ABOVE_THE_START, _STALLS_BELOW_IT = 5, 30  # steps in a row with no new best, though the slope promised one


def diverged(step: float, natural: float, when: str) -> DivergenceError:
    return DivergenceError(
        f"The iteration diverged {when} with step={step:g}. These data suit a step near {natural:.3g}; "
        "step=None finds one."
    )


class StepSize:
    """Judges each step by the loss after it."""

    def __init__(self, fixed: float | None, slack: Callable[[float], float]) -> None:
        self.fixed = None if fixed is None else check_number("step", fixed, above=True)
        self.slack = slack
        self.share = 1.0  # of the natural step
        self.count = self.good_steps = 0
        self.restart()

    def restart(self) -> None:
        """Forget the losses so far, since the loss is now another function."""
        self.first = math.nan
        self.best = math.inf
        self.stalled = 0

    def propose(self, natural: float) -> float:
        self.natural = natural
        return self.fixed or self.share * natural

    def accepts(self, before: float, after: float, descent: Array) -> bool:
        """Whether to keep the proposed step along ``descent``."""
        if self.fixed is not None:
            self._watch(self.fixed, before, after, float(np.vdot(descent, descent)))
        elif not after <= before + self.slack(before) and self.share > _LEAST_SHARE:
            self.share /= 2
            self.good_steps = 0
            return False
        elif self.good_steps + 1 < _GOOD_STEPS_TO_DOUBLE:
            self.good_steps += 1
        else:  # one rough stretch should not slow all the rest
            self.share = min(2 * self.share, 1.0)
            self.good_steps = 0
        return True

    def _watch(self, step: float, before: float, after: float, slope: float) -> None:
        self.count += 1
        if math.isnan(self.first):
            self.first = self.best = before
        stuck = after >= self.best and step * slope > 100 * self.slack(self.best)
        self.best = min(self.best, after)
        self.stalled = self.stalled + 1 if stuck else 0
        patience = _STALLS_ABOVE_THE_START if after > self.first else _STALLS_BELOW_IT
        if not after < _EXPLODED * self.first + self.slack(0.0) or self.stalled >= patience:
            raise diverged(step, self.natural, f"by iteration {self.count}")
