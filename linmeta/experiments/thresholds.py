"""Sample complexity: the smallest m or t that reaches an error with a given probability."""

import math
import warnings
from collections.abc import Callable, Mapping
from itertools import takewhile
from typing import Any

import pandas as pd

from linmeta.core.parameters import check_count, check_number
from linmeta.experiments.sweep import AllTrialsFailed, sweep
from linmeta.problems.method import Estimator
from linmeta.problems.protocol import Problem, SubspaceProblem, fields_of, require_problem
from linmeta.stats.intervals import share_interval
from linmeta.stats.thresholds import Threshold


def sample_complexity(
    estimator: Estimator,
    problem: Problem | SubspaceProblem,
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
    require_problem(problem)
    if not isinstance(own_value := fields_of(problem).get(x), int):
        raise ValueError(f"x must name an integer field of the problem, such as 'm' or 't'; got {x!r}.")
    low, trials = check_count("low", low), check_count("trials", trials)
    last = check_count("high", max(low, 64 * own_value) if high is None else high, low)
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
