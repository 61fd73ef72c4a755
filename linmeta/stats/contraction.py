"""Whether iterations converge linearly, with a claimed factor."""

import math
from collections.abc import Hashable
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_number
from linmeta.stats import tables
from linmeta.stats.bounds import check_bound, check_mean
from linmeta.stats.intervals import describe_failure_rate, unexcluded_failure_rate
from linmeta.stats.summaries import check_summary
from linmeta.stats.verdicts import Check

_NUMERICAL_FLOOR = 1e-9
_LIMITS_ABOVE = 3  # at this multiple of the statistical limit, noise adds 5% to the error
_FEWEST_STEPS = 6  # two in each third, for a run that ends above the floor
# A run has slowed if its last third gains less than this share of its middle third. An error 1/k gains 0.58.
_SLOWED = 0.75
_LEVELLED = 0.1  # the gain of a middle third, over that of the first, below which only noise is left
_STUCK = 1 - 1e-4  # a factor at which no run would finish


class _Run(NamedTuple):
    """One trial's iterations between the start and the floor."""

    factor: float  # a step; NaN if the run says nothing
    pace: float = 1.0  # the gain of its last third over that of its middle third
    stuck: bool = False


def check_contraction(
    traces: pd.DataFrame,
    factor: float,
    estimator: Hashable = None,
    *,
    side: Literal["upper", "both"] = "upper",
    of: Literal["typical"] | float | None = None,
    tolerance: float = 0.01,
    start: float = 0.5,
    floor: float | None = None,
    metric: str = "error",
) -> Check:
    r"""Check that :math:`\text{error}_{k+1} \le \text{factor} \cdot \text{error}_k`, on average over a run.

    A run counts from its first error below ``start`` to its first below ``floor``. Its factor is the geometric mean
    of those steps' ratios, or of the later half's if that is larger, so a quick start hides no slow end. A run that
    fails, or stalls above ``start``, is stuck and has the factor 1. Runs that slow down, as :math:`1/k` does or as an
    error does on a floor, never let the check hold. They violate it only if the floor is known.

    Parameters
    ----------
    traces : DataFrame
        From `trace`, or any with the columns ``trial``, ``iteration`` and ``metric``. No other setting may vary.
    factor : float
        Between 0 and 1.
    estimator : str, optional
        Needed if the table has several.
    side : {"upper", "both"}
        With "both", the factor must be the typical one to within ``tolerance``.
    of : "typical" or float, optional
        Bound the geometric mean of the runs' factors, or claim the factor with this probability. By default the
        geometric mean is bounded, and no run may be stuck or take twice the steps that the factor allows.
    tolerance : float
        Used with ``side="both"`` only.
    start : float
        Convergence is often local, so larger errors do not count.
    floor : float, optional
        By default 3 times the problem's limit if it supplied one, and at least 1e-9.
    metric : str

    Returns
    -------
    Check
    """
    factor = check_number("factor", factor, 0, 1, above=True)
    check_choice("side", side, ("upper", "both"))
    tolerance = check_number("tolerance", tolerance, above=True)
    with_probability = of not in (None, "typical")
    if with_probability:
        check_summary(of)
        if isinstance(of, str) or side == "both":
            raise ValueError(f"of must be 'typical' or, with side='upper', a probability; got {of!r}.")
    tables.require_columns(traces, "trial", "iteration", metric)
    rows = tables.rows_of(traces, estimator)
    if others := [name for name in tables.varying_settings(rows, metric) if name != "iteration"]:
        raise ValueError(f"{', '.join(map(str, others))} also varies in this table. Select one value of it first.")
    if rows.duplicated(["trial", "iteration"]).any():
        raise ValueError("An iteration appears twice in one trial. Select one setting, or number the trials apart.")
    limit = tables.numbers(rows, f"{metric}_limit").max() if f"{metric}_limit" in rows else math.nan
    may_be_noise = floor is None and limit != 0
    if floor is None:
        floor = float(np.fmax(_NUMERICAL_FLOOR, _LIMITS_ABOVE * limit))
    floor = check_number("floor", floor, above=True)
    start = check_number("start", start, floor, above=True)

    values, failed = tables.scores(rows, metric)
    steps = pd.DataFrame({"k": tables.numbers(rows, "iteration"), "error": np.where(failed, np.nan, values)})
    by_trial = steps.assign(trial=tables.codes(rows, "trial")).sort_values("k").groupby("trial")
    runs = [_measure(own["k"].to_numpy(), own["error"].to_numpy(), start, floor) for _, own in by_trial]
    silent = sum(math.isnan(run.factor) for run in runs)
    factors = np.nan_to_num([run.factor for run in runs], nan=1.0)
    if of is not None and not isinstance(of, str):
        check: Check = check_bound(factors, factor, probability=float(of))
    else:
        ends = (factor - tolerance, factor + tolerance) if side == "both" else (-math.inf, factor)
        check = check_mean(factors, *ends, geometric=True, quantity="factor a step")

    stuck = sum(run.stuck for run in runs)
    verdict, reasons = check.verdict, [check.reason] if check.verdict == "inconclusive" else []
    if silent:
        verdict = "inconclusive"
        reasons = [
            f"{silent} of {len(runs)} runs start below the floor of {floor:.2g}, or end within a few steps of "
            f"start={start:g} or above it."
        ]
    elif np.median([run.pace for run in runs]) < _SLOWED:
        verdict = "violated" if verdict == "violated" and not may_be_noise else "inconclusive"
        level = float(by_trial["error"].last().median())
        reasons = [
            f"The runs slow down near an error of {level:.2g}, so they do not converge linearly that far. "
            f"If noise sets that level, pass floor={_LIMITS_ABOVE * level:.2g}, or trace a problem without noise."
        ]
    elif of is None and verdict == "holds" and (stuck or factors.max() > math.sqrt(factor)):
        verdict = "inconclusive"
        reasons = ["The typical run has the factor, but not every run. Pass of=0.9, or another probability."]
    if stuck:
        reasons.append(f"{stuck} of {len(runs)} runs failed or were stuck.")
    failure_rate = unexcluded_failure_rate(stuck, len(runs))
    tried = f"errors from {start:g} down to {floor:.2g}, {len(runs)} trials"
    reason = " ".join([*reasons, describe_failure_rate(failure_rate)])
    return Check(
        verdict, check.quantity, check.estimate, check.interval, check.target, tried, reason, failure_rate=failure_rate
    )


def _measure(iterations: Array, errors: Array, start: float, floor: float) -> _Run:
    if np.isnan(errors).any():
        return _Run(1.0, stuck=True)
    if errors[-1] > start:
        is_on_its_way = errors[-1] < start * errors[0]  # a loss may begin far above 1
        return _Run(math.nan) if is_on_its_way else _Run(1.0, stuck=True)
    first = int(np.argmax(errors <= start))
    above = np.flatnonzero(errors > floor)
    arrived = errors[-1] <= floor
    last = (above[-1] + 1 if len(above) else 0) if arrived else len(errors) - 1
    if first == last and first > 0 and arrived:  # one step from above the start to the floor
        first -= 1
    if errors[last] == 0 and last - first > 1:  # a leap to zero would pay for any number of slow steps
        last -= 1
    if last - first < (1 if arrived else _FEWEST_STEPS):
        return _Run(math.nan)
    k = iterations[first : last + 1]
    logs = np.log(np.maximum(errors[first : last + 1], np.finfo(np.float64).eps * floor))

    def gain(begin: float, end: float) -> float:
        """The fall in the log error a step, between two shares of the run."""
        at = k[0] + np.array([begin, end]) * (k[-1] - k[0])
        return float(-np.diff(np.interp(at, k, logs))[0] / (at[1] - at[0]))

    factor = math.exp(-min(gain(0, 1), gain(1 / 2, 1)))
    if arrived:
        return _Run(factor)
    early, middle, late = gain(0, 1 / 3), gain(1 / 3, 2 / 3), gain(2 / 3, 1)
    pace = late / middle if middle > 0 else 1.0
    if abs(middle) < _LEVELLED * early:
        pace = 0.0
    return _Run(factor, pace, stuck=factor > _STUCK)
