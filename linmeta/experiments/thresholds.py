"""Sample complexity: the smallest m or t that reaches an error with a given probability."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

import pandas as pd

from linmeta.core.parameters import check_count, check_number
from linmeta.experiments.sweep import AllTrialsFailed, sweep
from linmeta.stats.intervals import share_interval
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


def sample_complexity(
    estimator: Any,
    problem: Any,
    x: str = "m",
    *,
    error: float,
    probability: float = 0.9,
    low: int = 1,
    high: int | None = None,
    trials: int = 100,
    resolution: float = 0.03,
    **options: Any,
) -> Threshold:
    """Search for the smallest ``x`` at which an estimator's error is at most ``error`` with some probability.

    The search doubles, then bisects, and assumes that success grows more likely with ``x``. Each value gets an
    exact binomial 95% interval for its share of successes. A failed trial is no success.

    Parameters
    ----------
    estimator, problem
        As in `sweep`, with one estimator.
    x : str
        An integer field of the problem, usually "m" or "t".
    error, probability : float
    low, high : int
        The range to search. By default it ends at 64 times the problem's own value.
    trials : int
        At each value.
    resolution : float
        Bisection stops at neighbouring integers, or at this relative gap.
    **options
        Passed to `sweep`.
    """
    error, probability = (
        check_number("error", error, above=True),
        check_number("probability", probability, 0, 1, above=True),
    )
    if not isinstance(getattr(problem, x, None), int):
        raise ValueError(f"x must name an integer field of the problem, such as 'm' or 't'; got {x!r}.")
    low, trials = check_count("low", low), check_count("trials", trials)
    last = check_count("high", max(low, 64 * getattr(problem, x)) if high is None else high, low)
    if share_interval(trials, trials)[0] < probability:
        needed = f"at least {math.ceil(math.log(0.025) / math.log(probability))}" if probability < 1 else "endless"
        raise ValueError(f"Showing a probability of {probability} takes {needed} trials; got {trials}.")
    tables: dict[int, pd.DataFrame] = {}
    estimators = {getattr(estimator, "__name__", type(estimator).__name__): estimator}

    def successes(value: int) -> int:
        if value not in tables:
            with warnings.catch_warnings(action="ignore", category=AllTrialsFailed):
                tables[value] = sweep(estimators, problem, {x: [value]}, trials=trials, **options)
        return int((tables[value]["error"] <= error).sum())

    def bracket(enough: Callable[[int], bool]) -> tuple[int, float]:
        """The largest value found that is not enough, and the smallest that is."""
        while True:
            above = min((value for value in tables if enough(successes(value))), default=math.inf)
            below = max((value for value in tables if value < above), default=low - 1)
            if below == last or above - below <= max(1, resolution * below):
                return below, above
            successes(min(max(2 * below, low), last) if above == math.inf else (below + int(above)) // 2)

    estimate = bracket(lambda count: count >= probability * trials)[1]
    bracket(lambda count: share_interval(count, trials)[1] >= probability)
    upper = bracket(lambda count: share_interval(count, trials)[0] >= probability)[1]
    table = pd.concat([tables[value] for value in sorted(tables)], ignore_index=True)
    if (table["status"] == "failed").all():
        raise ValueError(f"Every trial failed, up to {x} = {last}. {table['message'].iloc[-1]}")

    def lower_end(counts: Mapping[int, int]) -> int:
        """One more than the largest value that falls significantly short, with all that were tried below it."""
        short = takewhile(lambda value: share_interval(counts[value], trials)[1] < probability, sorted(counts))
        return max(short, default=0) + 1

    lower = lower_end({value: successes(value) for value in tables})
    least = lower_end({value: trials - int((own["error"] > error).sum()) for value, own in tables.items()})
    return Threshold(x, estimate, (lower, upper), table, least)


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
