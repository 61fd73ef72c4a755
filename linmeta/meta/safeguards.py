"""The cap on the inner step, and the recovery from blow-ups. Neither knows which learner is trained."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from linmeta.core.arrays import Array
from linmeta.core.errors import DivergenceError
from linmeta.meta.settings import Annealing
from linmeta.meta.training import CHECKS, BlowUp, Trainer
from linmeta.meta.validation import AS_GOOD, clearly_lower

# On standardised data, five steps of c per row shrink like a prior of variance 10 c, in units of the noise.
# New tasks may take two or four times the steps, which fills the gaps.
CAPS = (0.03, 0.003, 0.0003)
_PILOT_STEPS = 2000  # in far fewer nothing is learnt yet, and the tightest cap wins by doing least
_ATTEMPTS = 5  # without a cap. One in three may end with two components on one cluster.
_RESTARTS = 4
_WORTH_LIFTING = 0.9  # going without a cap is worth its risk if it leaves at most this share of the loss


def choose_cap(trainer: Trainer, start: Array, ranks: Array, n_steps: int, temperature: Annealing) -> float:
    """Train briefly under each cap, from one start and on the same tasks, and choose on the validation tasks.

    Going without a cap must be clearly or much better, since new tasks may have fewer rows than these.
    """
    seed = trainer.rng.integers(2**63 - _ATTEMPTS)
    idle = replace(trainer.judge, rule=trainer.judge.rule._replace(steps=0)).mean_loss(start, ranks)
    heat = replace(temperature, start=temperature.floor)(np.zeros(1), np.array([idle])).item()
    length = 1 + max(n_steps // CHECKS, min(n_steps // 4, _PILOT_STEPS))

    def pilot(cap: float, attempt: int = 0) -> Array:
        own = replace(trainer, rng=np.random.default_rng(seed + attempt), history=[])
        own.cap_steps(cap)
        theta = own.sketch(start[None], ranks, [own.tasks], length, heat)[0]
        return np.minimum(own.tuner.run(theta, ranks)[0], 1e100)  # so that sums stay finite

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


def _lift_needless_cap(trainer: Trainer, theta: Array, ranks: Array) -> None:
    """Drop the loosest cap once it holds the tasks back. Nearly exact fits show that only late in training."""
    if trainer.rule.step_per_row != CAPS[0]:
        return
    uncapped = replace(trainer.tuner, rule=trainer.tuner.rule._replace(step_per_row=math.inf)).run(theta, ranks)[0]
    if clearly_lower(uncapped, _WORTH_LIFTING * trainer.tuner.run(theta, ranks)[0]):
        trainer.cap_steps(math.inf)


def with_recovery(
    trainer: Trainer, learn: Callable[[], Array], choose: Callable[[], float] | None
) -> tuple[Array, int]:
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
