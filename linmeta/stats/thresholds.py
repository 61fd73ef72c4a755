"""A sample complexity, and whether it grows as claimed."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import pandas as pd

from linmeta.core.parameters import check_number
from linmeta.stats.verdicts import Check, Interval, describe_range, judge


@dataclass(frozen=True)
class Threshold:
    """The result of `sample_complexity`.

    Attributes
    ----------
    x : str
    estimate : float
        The smallest value found at which the share of successes reaches the probability; infinite if none did.
    interval : (float, float)
        Below it the share fell significantly short. At its upper end the share was significantly higher. Where
        the search ended first, it reaches down to 1 or up to infinity.
    table : DataFrame
        All the trials that were run.
    least : float
        The interval's lower end if the trials that failed had succeeded.
    """

    x: str
    estimate: float
    interval: Interval
    table: pd.DataFrame = field(repr=False, compare=False)
    least: float = math.inf


def check_growth(
    thresholds: Mapping[float, Threshold], exponent: float, *, against: str, tolerance: float = 0.05
) -> Check:
    """Check that a sample complexity grows with at most some exponent, between the ends of a range.

    The interval for the slope pairs the opposite ends of the two thresholds' intervals, so it is conservative.
    Failed trials cannot flatten it, and the claim does not hold if a threshold between the ends breaks it.

    Parameters
    ----------
    thresholds : dict of float to Threshold
        By the value of the quantity that they grow against.
    exponent : float
    against : str
        That quantity's name.
    tolerance : float
    """
    if len(thresholds) < 2:
        raise ValueError("Growth needs thresholds at two values or more.")
    if len({threshold.x for threshold in thresholds.values()}) > 1:
        raise ValueError("The thresholds must all be of one field of the problem.")
    start, *between, end = sorted(check_number(against, value, above=True) for value in thresholds)
    first, last = thresholds[start], thresholds[end]
    steepest = check_number("exponent", exponent, -math.inf) + check_number("tolerance", tolerance)

    def slope(before: float, after: float, at: float = end) -> float:
        return (math.log(after) - math.log(before)) / math.log(at / start)

    first_lower = min(first.least, first.interval[0])
    interval = slope(first.interval[1], last.interval[0]), slope(first_lower, last.interval[1])
    verdict, reason = judge(interval, high=steepest), ""
    broken = [at for at in between if slope(first.interval[1], thresholds[at].interval[0], at) > steepest]
    if verdict == "holds" and broken:
        verdict, reason = "inconclusive", f"The ends agree, but it has grown faster by {against} = {broken[0]:g}."
    elif verdict == "inconclusive":
        reason = _why_undecided(first, last)
    return Check(
        verdict,
        f"exponent of the smallest {first.x} in {against}",
        slope(first.estimate, last.estimate),
        interval,
        describe_range(-math.inf, steepest),
        f"{against} = {start:g} to {end:g}: smallest {first.x} = {first.estimate:g} to {last.estimate:g}",
        reason,
    )


def _why_undecided(first: Threshold, last: Threshold) -> str:
    if math.inf in (first.interval[1], last.interval[1]):
        return "A search ended before it found success: raise high."
    if first.least < first.interval[0]:
        return "Trials failed below the first threshold, which may therefore be too large."
    if first.interval[0] == 1 < first.estimate:
        return "A search began at or near its threshold: lower low."
    return "The interval crosses an end of the target: add trials."
