"""Whether an error follows a power law with a claimed exponent."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_number
from linmeta.stats import tables
from linmeta.stats.axis import Axis, lack_of_collapse
from linmeta.stats.failures import Scores, missing_trials
from linmeta.stats.intervals import describe_failure_rate
from linmeta.stats.slopes import SHIFT_PER_BEND, Slope, Target
from linmeta.stats.summaries import Summary, check_summary, name_of
from linmeta.stats.verdicts import Check, Verdict, describe_range, verdict_of_all

Side = Literal["both", "upper", "lower"]

_GRID_DEFECT = 0.02
_MOST_LOGS_SUGGESTED = 2


@dataclass(frozen=True, repr=False)
class Rate(Check):
    """The `Check` of an exponent.

    Attributes
    ----------
    slope : float
        Of the summary ``of`` against x, on log axes. The fitted law is ``exp(intercept) * x**slope``.
    intercept, exponent, tolerance, logs : float
    of : str or float
        The summary that ``slope``, ``interval`` and ``points`` describe: by default the typical error.
    summaries : dict of summary to Check
        The slope of each summary that was judged, with its own verdict.
    trials_needed : int or None
        If more trials would decide an inconclusive check, how many a point, for a chance of 4 in 5.
    failures : int
        The number of failed trials.
    x, metric, estimator
        As given.
    points : DataFrame
        For each x: the summary of the metric, and the trials.
    """

    intercept: float = math.nan
    exponent: float = math.nan
    tolerance: float = math.nan
    trials_needed: int | None = None
    failures: int = 0
    x: str = ""
    metric: str = "error"
    estimator: Hashable = None
    points: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)
    of: Summary = "typical"
    logs: float = 0
    summaries: Mapping[Summary, Check] = field(default_factory=dict, compare=False)

    @property
    def slope(self) -> float:
        return self.estimate

    @property
    def measured(self) -> str:
        """Each summary's slope and its interval, as text."""
        if len(self.summaries) < 2:
            return super().measured
        return "; ".join(f"{own.measured} {of}" for of, own in self.summaries.items())

    def summary(self) -> pd.DataFrame:
        """One row for the slope of each summary."""
        return pd.concat([own.summary() for own in self.summaries.values()], ignore_index=True)


def check_rate(
    table: pd.DataFrame,
    x: str,
    exponent: float,
    estimator: Hashable = None,
    *,
    side: Side = "both",
    of: Summary | None = None,
    logs: float = 0,
    tolerance: float = 0.05,
    metric: str = "error",
    floor: float = 1e-9,
    ceiling: tables.Ceiling = "auto",
) -> Rate:
    r"""Check that :math:`\text{error} \propto x^{\text{exponent}}` over the range in a table.

    The errors at each x are summarised, and least squares gives the slope of the summary's logarithm against
    :math:`\log x`. Its 95% interval is Student's, with a jackknife over trials, so trials may share data across
    points. The verdict is "holds" if the interval lies within ``tolerance`` of the exponent, "violated" if wholly
    outside, and else "inconclusive". It is also "inconclusive" if the curve bends, saturates or sits on a floor;
    with under 4 points or 5 trials; or if the problem's own limit has not settled to the exponent on this grid.

    Parameters
    ----------
    table : DataFrame
        From `sweep`, or any with the columns ``x``, ``metric`` and ``trial``. No other setting may vary. A row
        whose metric is not finite, or whose ``status`` is not "ok" or "unconverged", is a failed trial. A rate
        holds only if it would whatever the failed trials hid.
    x : str
        A column, or a formula of columns such as "m*t", all of which may then vary. The check is
        inconclusive if, at a fixed x, one of them has a significant exponent beyond ``tolerance``.
    exponent : float
    estimator : str, optional
        Needed if the table has several.
    side : {"both", "upper", "lower"}
        "upper" checks only that the slope is at most the exponent, as an upper bound says for growing x.
        "lower" checks that it is at least the exponent.
    of : {"typical", "mean", "rms"} or float, optional
        What is bounded: the geometric mean, the mean, the root mean square, or the quantile at a probability.
        By default the rate must hold for both "typical" and "rms", and is violated if either violates it.
    logs : float
        Allow a factor between :math:`L^{-\text{logs}}` and :math:`L^{\text{logs}}`,
        where :math:`L = \max(|\log x|, 1)`.
    tolerance : float
    metric : str
    floor : float
        Below this the metric is set by rounding or a solver's tolerance. Float32 problems get at least 1e-6.
    ceiling : float, None or "auto"
        The value at which the metric saturates, unless the table passes it. "auto" is the table's column
        ``{metric}_ceiling``, or else its ``error_ceiling``, or else 1.

    Returns
    -------
    Rate
    """
    check_choice("side", side, ("both", "upper", "lower"))
    exponent = check_number("exponent", exponent, -math.inf)
    tolerance = check_number("tolerance", tolerance, above=True)
    logs = check_number("logs", logs)
    if of is not None:
        check_summary(of)
    rows = tables.rows_of(tables.with_axis(table, x, metric, "trial"), estimator)
    axis = Axis.of(rows, x, metric)
    scores = Scores(rows, metric, axis.point, tables.ceiling_of(rows, metric, ceiling))
    target = _target(axis, exponent, side, tolerance, logs, tables.floor_of(rows, floor))
    wanted: tuple[Summary, ...] = ("typical", "rms") if of is None else (of,)
    slopes = [Slope(axis, scores, target, summary) for summary in wanted]
    first = slopes[0]

    # The typical error is the least noisy summary, so a bend that it shows counts for the other too.
    unfit = first.bend + _grid_defect(rows, metric, axis, target) + lack_of_collapse(rows, x, metric, tolerance)
    unfit += missing_trials(rows, axis.point)
    verdict = "inconclusive" if unfit else verdict_of_all(slope.verdict for slope in slopes)
    needed = None
    if verdict == "inconclusive":
        reasons, needed = _why_undecided(slopes, unfit)
    else:
        reasons = _why_decided(slopes, verdict, logs)
    if side == "upper" and axis.grid[-1] <= 1:
        reasons.append(f"This is a bound for growing {x}. For one as {x} shrinks to 0, pass side='lower'.")
    reasons += scores.describe()
    if "status" in rows and (unconverged := tables.has_status(rows, lambda own: own == "unconverged").sum()):
        reasons.append(f"{unconverged} stopped short of convergence.")
    failure_rate = scores.failure_rate
    reasons.append(describe_failure_rate(failure_rate))

    allowed = describe_range(target.low, target.high)
    summaries = {
        own.of: Check(own.verdict, f"exponent of the {name_of(own.of)} in {x}", own.estimate, own.interval, allowed)
        for own in slopes
    }
    grid, curve = axis.grid, first.curve
    return Rate(
        verdict,
        f"exponent in {x}" if of is None else summaries[of].quantity,
        first.estimate,
        first.interval,
        allowed,
        axis.describe(curve.fewest),
        " ".join(reasons),
        failure_rate=failure_rate,
        intercept=float(curve.logs.mean() - first.estimate * np.log(grid).mean()),
        exponent=exponent,
        tolerance=tolerance,
        trials_needed=needed,
        failures=int(scores.failed.sum()),
        x=x,
        metric=metric,
        estimator=rows["estimator"].iloc[0] if "estimator" in rows else None,
        points=pd.DataFrame({x: grid, metric: np.exp(curve.logs), "trials": curve.counts}),
        of=first.of,
        logs=logs,
        summaries=summaries,
    )


def _log_factor(axis: Axis) -> Array:
    """The logarithm of L, the factor that ``logs`` counts."""
    return np.log(np.maximum(np.abs(np.log(axis.grid)), 1))


def _slope_of_a_logarithm(axis: Axis) -> float:
    return abs(float(axis.slope_weights @ _log_factor(axis)))


def _target(axis: Axis, exponent: float, side: Side, tolerance: float, logs: float, floor: float) -> Target:
    reach = bend = tolerance
    if logs and len(axis.grid) > 1:
        reach += logs * _slope_of_a_logarithm(axis)
        bend += logs * float(np.ptp(axis.local_slopes(_log_factor(axis)))) / 2
    low = -math.inf if side == "upper" else exponent - reach
    high = math.inf if side == "lower" else exponent + reach
    return Target(exponent, low, high, tolerance, bend, floor)


def _grid_defect(rows: pd.DataFrame, metric: str, axis: Axis, target: Target) -> list[str]:
    """Whether finite sizes keep even the problem's limit from the exponent."""
    limit = tables.limits(rows, axis.name, metric)
    if limit is None or len(axis.grid) < 3:
        return []
    log_limit, log_x = np.log(limit[1]), np.log(axis.grid)
    slope = axis.slope_weights @ log_limit
    bend = np.ptp(axis.local_slopes(log_limit)) / np.ptp(log_x[1:] + log_x[:-1]) * 2
    if not _GRID_DEFECT < abs(slope - target.exponent) <= SHIFT_PER_BEND * bend:
        return []
    return [
        f"This grid is unfit for the exponent: the problem's limit has not settled on it, and itself has the slope "
        f"{slope:.3f}. For a LinearProblem, keep d and m well above r."
    ]


def _why_decided(slopes: list[Slope], verdict: Verdict, logs: float) -> list[str]:
    if verdict == "holds":
        return ["The interval lies inside the target."]
    violated = [slope for slope in slopes if slope.verdict == "violated"]
    names = " and of the ".join(name_of(slope.of) for slope in violated)
    reasons = [f"The interval of the {names} lies wholly outside the target.", *_disagreement(slopes)]
    axis, target = slopes[0].axis, slopes[0].target
    miss = max(max(slope.estimate - target.high, target.low - slope.estimate) for slope in violated)
    for more in range(1, _MOST_LOGS_SUGGESTED + 1):
        if miss <= more * _slope_of_a_logarithm(axis):
            power = f"{logs + more:g}"
            hint = f"On this range a factor log({axis.name})^{power} would explain it"
            return [*reasons, f"{hint}: if the claim is up to logarithms, pass logs={power}."]
    return reasons


def _disagreement(slopes: list[Slope]) -> list[str]:
    """What to choose, if one summary has the rate and the other has not."""
    if len({slope.verdict for slope in slopes}) == 1 or len({slope.on_target for slope in slopes}) == 1:
        return []
    typical, rms = slopes
    return [
        f"The two summaries disagree: the typical value has the slope {typical.estimate:.2f}, and the root mean "
        f"square {rms.estimate:.2f}. Say what the claim bounds: of='rms' for a mean square, of=0.9 or another "
        "probability for a bound that may fail, or of='typical'."
    ]


def _why_undecided(slopes: list[Slope], unfit: list[str]) -> tuple[list[str], int | None]:
    """The reasons, and the trials that would decide if any would."""
    flaws = next((slope.flaws for slope in slopes if slope.flaws), [])
    if flaws or unfit:
        reasons = [*dict.fromkeys(flaws + unfit), "More trials would not decide it."]
        return reasons + ([] if unfit else _disagreement(slopes)), None
    undecided = [slope for slope in slopes if slope.verdict == "inconclusive"]
    if doubts := [doubt for slope in undecided for doubt in slope.doubts]:
        return [*dict.fromkeys(doubts), *_disagreement(slopes)], None
    needed = max(slope.trials_needed() for slope in undecided)
    has_few = any(slope.has_few_trials for slope in undecided)
    cause = "Too few trials." if has_few else "The interval crosses an end of the target."
    return [cause, f"About {needed} trials a point would decide.", *_disagreement(slopes)], needed
