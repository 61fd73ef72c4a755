"""The cap on the inner step, the recovery from blow-ups, and the last check. None knows which learner is trained."""

import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.backends.meta.adaptation import Arrays
from linmeta.core.arrays import Array
from linmeta.core.errors import DivergenceError
from linmeta.meta.settings import Annealing
from linmeta.meta.training import CHECKS, BlowUp, Trainer
from linmeta.meta.validation import AS_GOOD, HUGE, clearly_lower

# On standardised data, five steps of c per row shrink like a prior of variance 10 c, in units of the noise.
# New tasks may take two or four times the steps, which fills the gaps.
CAPS = (0.03, 0.003, 0.0003)
_PILOT_STEPS = 2000  # in far fewer nothing is learnt yet, and the tightest cap wins by doing least
_ATTEMPTS = 5  # without a cap. One in three may end with two components on one cluster.
_RESTARTS = 4
_WORTH_LIFTING = 0.9  # going without a cap is worth its risk if it leaves at most this share of the loss
_EXACT = 1e-12  # a loss on standardised data that is only rounding
ADVICE = "Use a base learner that backtracks, as MUSML's default does, or lower step_size or learning_rate."


def choose_cap(trainer: Trainer, start: Arrays, n_steps: int, temperature: Annealing | None) -> float:
    """Train briefly under each cap, from one start and on the same tasks, and choose on the validation tasks.

    Going without a cap must be clearly or much better, since new tasks may have fewer rows than these.
    """
    seed = trainer.rng.integers(2**63 - _ATTEMPTS)
    idle = trainer.judge.idle_loss(start)
    heat = temperature.coldest(idle) if temperature else 1.0
    length = 1 + max(n_steps // CHECKS, min(n_steps // 4, _PILOT_STEPS))

    def pilot(cap: float, attempt: int = 0) -> Array:
        own = replace(trainer, rng=np.random.default_rng(seed + attempt), history=[])
        own.cap_steps(cap)
        arrays = own.sketch([start], [own.tasks], length, heat)[0]
        return np.minimum(own.tuner.run(arrays)[0], HUGE)

    uncapped = pilot(math.inf)
    capped: dict[float, Array] = {}
    for cap in CAPS:
        capped[cap] = pilot(cap)
        lowest = min(losses.mean() for losses in (uncapped, *capped.values()))
        if 2 * lowest < capped[cap].mean() <= idle:
            break  # it adapts too little, since it has not blown up, and tighter caps adapt still less
    lowest = min(losses.mean() for losses in capped.values())
    cap = min(cap for cap, losses in capped.items() if losses.mean() <= AS_GOOD * lowest)
    best = min(capped.values(), key=np.mean)
    for attempt in range(1, _ATTEMPTS):
        if uncapped.mean() < _WORTH_LIFTING * lowest or uncapped.mean() > idle:
            break  # it has won, or it overfits or blows up, which is no bad luck
        uncapped = min(uncapped, pilot(math.inf, attempt), key=np.mean)
    needless = AS_GOOD * uncapped.mean() < lowest and clearly_lower(uncapped, best)
    return math.inf if needless or uncapped.mean() < _WORTH_LIFTING * lowest else cap


def _lift_needless_cap(trainer: Trainer, arrays: Arrays) -> None:
    """Drop the loosest cap once it holds the tasks back. Nearly exact fits show that only late in training."""
    if trainer.rule.step_per_row != CAPS[0]:
        return
    uncapped = replace(trainer.tuner, rule=trainer.tuner.rule._replace(step_per_row=math.inf)).run(arrays)[0]
    if clearly_lower(uncapped, _WORTH_LIFTING * trainer.tuner.run(arrays)[0]):
        trainer.cap_steps(math.inf)


def with_recovery(
    trainer: Trainer, learn: Callable[[], Arrays], choose: Callable[[], float] | None
) -> tuple[Arrays, int]:
    """Choose the cap, if there is a way to, and learn. Start again after a blow-up, and count how often.

    A blow-up at once is the rate's doing. A later one is a drift: the meta-gradient holds backtracked steps
    fixed, and so misses that they shorten as the parameters grow. Under a cap that binds it misses nothing.
    """
    too_fast = True
    for restarts in range(_RESTARTS + 1):
        if choose is not None:
            tighter = max((cap for cap in CAPS if cap < trainer.rule.step_per_row), default=CAPS[-1])
            trainer.cap_steps(choose() if too_fast else tighter)
            trainer.review = partial(_lift_needless_cap, trainer) if too_fast else None
        try:
            return learn(), restarts
        except BlowUp as blow_up:
            too_fast = blow_up.at_once
            trainer.learning_rate /= 8 if too_fast else 2
        finally:
            trainer.review = None
    raise DivergenceError(
        f"Meta-training diverged: its loss blew up {_RESTARTS + 1} times, each at a lower learning rate. "
        "Lower learning_rate, or the base learner's step_size."
    )


def check_outcome(name: str, skipped: int, steps: int, losses: Array, idle: float) -> None:
    """Raise or warn if training went wrong. ``idle`` is the validation loss of an untrained, unadapted model."""
    loss = float(np.sum(losses / len(losses)))
    comparison = f"its validation loss is {loss:.3g}, against {idle:.3g} with no training or adaptation"
    if 2 * skipped > steps:
        raise DivergenceError(f"{name} diverged: {skipped} of {steps} meta-steps were not finite. {ADVICE}")
    if not loss < np.inf or loss > 10 * idle + _EXACT:
        raise DivergenceError(f"{name} diverged: {comparison}. {ADVICE}")
    if loss > 2 * idle + _EXACT:
        warnings.warn(f"{name} overfits: {comparison}.", ConvergenceWarning, stacklevel=6)
    if skipped:
        message = f"{name} skipped {skipped} of {steps} meta-steps, whose loss or gradient was not finite."
        warnings.warn(message, ConvergenceWarning, stacklevel=6)
