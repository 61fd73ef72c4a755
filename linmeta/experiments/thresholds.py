"""Sample complexity: the smallest m or t that reaches an error with a given probability."""

import math
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from linmeta.experiments.bounds import share_interval
from linmeta.experiments.sweep import AllTrialsFailed, sweep
from linmeta.experiments.verdicts import Check, Interval, describe_range, judge
from linmeta.parameters import check_count, check_number


@dataclass(frozen=True)
class Threshold:
    """The result of `sample_complexity`.

    Attributes
    ----------
    x : str
    estimate : float
        The smallest value found at which the share of successes reaches the probability; infinite if none did.
    interval : (float, float)
        Below it the share fell significantly short. At its upper end the share was significantly higher.
    table : DataFrame
        All the trials that were run.
    """

    x: str
    estimate: float
    interval: Interval
    table: pd.DataFrame = field(repr=False, compare=False)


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
    lower = bracket(lambda count: share_interval(count, trials)[1] >= probability)[0] + 1
    upper = bracket(lambda count: share_interval(count, trials)[0] >= probability)[1]
    table = pd.concat([tables[value] for value in sorted(tables)], ignore_index=True)
    if (table["status"] == "failed").all():
        raise ValueError(f"Every trial failed, up to {x} = {last}. {table['message'].iloc[-1]}")
    return Threshold(x, estimate, (lower, upper), table)


def check_growth(
    thresholds: Mapping[float, Threshold], exponent: float, *, against: str, tolerance: float = 0.05
) -> Check:
    """Check that a sample complexity grows with at most some exponent, between the ends of a range.

    The interval for the slope pairs the opposite ends of the two thresholds' intervals, so it is conservative.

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
    start, end = min(thresholds), max(thresholds)
    first, last = thresholds[start], thresholds[end]

    def slope(before: float, after: float) -> float:
        return (math.log(after) - math.log(before)) / math.log(end / start)

    interval = slope(first.interval[1], last.interval[0]), slope(first.interval[0], last.interval[1])
    verdict = judge(interval, high=exponent + tolerance)
    return Check(
        verdict,
        f"exponent of the smallest {first.x} in {against}",
        slope(first.estimate, last.estimate),
        interval,
        describe_range(-math.inf, exponent + tolerance),
        f"{against} = {start:g} to {end:g}: smallest {first.x} = {first.estimate:g} to {last.estimate:g}",
        "The interval crosses an end of the target: add trials." if verdict == "inconclusive" else "",
    )
