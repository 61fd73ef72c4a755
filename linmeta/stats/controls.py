"""Negative controls for a law: the same trials with a departure planted in them, which the same rule must reject."""

import math
from dataclasses import dataclass, replace

import numpy as np

from linmeta.core.arrays import Array
from linmeta.stats.ratios import Ratio, judge_ratios

_EXPONENTS = (0.1, 0.15, 0.2, 0.3, 0.5, 1.0, 2.0)
_FACTORS = (2.0, 3.0, 5.0, 10.0, 100.0)


@dataclass(frozen=True)
class Controls:
    """The smallest planted departures that were rejected. They are infinite if none was."""

    exponents: dict[str, float]
    factor: float
    rejected: list[Ratio]  # of the first such departure, if any


def plant_departures(ratio: Ratio) -> Controls:
    """Tilt the errors along each variable, and raise them at the least certain setting, until the law is violated."""
    rule = replace(ratio.rule, of=ratio.of)
    signs = {"both": (1, -1), "upper": (1,), "lower": (-1,)}[rule.side]
    rejected: list[Ratio] = []

    def is_rejected(logs: Array) -> bool:
        for sign in signs:
            lowered = np.exp(sign * logs - (sign * logs).max())  # so that nothing is pushed to the ceiling
            data = replace(ratio.data, values=ratio.data.values * lowered[ratio.data.point])
            data = replace(data, sets_trend=ratio.in_trend)
            ratios = judge_ratios(data, ratio.model, replace(rule, floor=rule.floor * lowered.min()), ratio.risk)
            if ratios[0].verdict != "violated":
                return False
        rejected[:] = rejected or ratios
        return True

    exponents: dict[str, float] = {}
    for direction, position in zip(ratio.directions, ratio.design.T[1:], strict=True):
        if direction.in_logs:
            smallest = next((size for size in _EXPONENTS if is_rejected(size * position)), math.inf)
            exponents[direction.name] = max(smallest, exponents.get(direction.name, 0))
    errors = np.where(ratio.tested, ratio.spans.error, -1)[len(ratio.directions) :]
    at_one = np.arange(len(errors)) == errors.argmax()
    factor = next((size for size in _FACTORS if is_rejected(math.log(size) * at_one)), math.inf)
    return Controls(exponents, factor, rejected)
