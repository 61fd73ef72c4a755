"""Whether an error levels off at a floor, as a bias makes it do."""

import math
from collections.abc import Hashable

import numpy as np
import pandas as pd
from scipy import special

from linmeta.core.arrays import Array
from linmeta.stats import tables
from linmeta.stats.axis import Axis, lack_of_collapse
from linmeta.stats.failures import Scores, missing_trials
from linmeta.stats.intervals import FEWEST_TRIALS, describe_failure_rate, t_quantile
from linmeta.stats.slopes import FEWEST_POINTS, SATURATED
from linmeta.stats.summaries import Summaries
from linmeta.stats.verdicts import Check, Interval, describe_range, judge

# The exponents with which the vanishing part of the error may fall. A slower one cannot be told from a floor.
_EXPONENTS = np.geomspace(0.1, 3, 120)
# The floors that are tried, as multiples of the smallest root mean square.
_FLOORS = np.linspace(0, 2, 1001)
# No two-term law is exact. Each point's root mean square may miss it by this share, beside its sampling error.
_MISFIT = 0.01
_MISFIT_LEVEL = 0.002
_COLLAPSE_TOLERANCE = 0.05  # in an exponent, as check_rate allows by default


def check_floor(
    table: pd.DataFrame,
    x: str,
    estimator: Hashable = None,
    *,
    low: float | None = None,
    high: float | None = None,
    metric: str = "error",
    ceiling: tables.Ceiling = "auto",
) -> Check:
    r"""Estimate the floor b in :math:`E[\text{error}^2] = b^2 + a x^{-2p}`, and check that it lies in ``[low, high]``.

    The error may fall as x grows, like t, or as x shrinks, like sigma. Its exponent is free, with
    :math:`0.1 \le |p| \le 3`, so a slow rate is not taken for a floor. The 95% interval holds the floors at which
    generalised least squares, with the best a and p, fits nearly as well as at any.

    Parameters
    ----------
    table : DataFrame
        As in `check_rate`.
    x : str
        A column or a formula, as in `check_rate`.
    estimator : str, optional
        Needed if the table has several.
    low, high : float, optional
        With neither, the claim is that the error has levelled off: the floor makes up at least half of the smallest
        mean square. To claim that there is no bias to speak of, give ``high``.
    metric : str
    ceiling : float, None or "auto"
        As in `check_rate`.

    Returns
    -------
    Check
        Its estimate is the floor. A verdict stands only if it does whether failed trials count as the best result
        at their point or as the worst.
    """
    rows = tables.rows_of(tables.with_axis(table, x, metric, "trial"), estimator)
    axis = Axis.of(rows, x, metric)
    scores = Scores(rows, metric, axis.point, tables.ceiling_of(rows, metric, ceiling))
    curve = Summaries(scores.values, axis.point, axis.trial, "rms")
    smallest = math.exp(curve.logs.min())
    if low is None and high is None:
        low = smallest / math.sqrt(2)
    ends = -math.inf if low is None else low, math.inf if high is None else high
    target = describe_range(*ends)

    estimate, interval = math.nan, (0.0, math.inf)
    unfit = lack_of_collapse(rows, x, metric, _COLLAPSE_TOLERANCE) + missing_trials(rows, axis.point)
    flaw = _flaw(axis, scores, curve) or " ".join(unfit)
    if not flaw:
        estimate, interval, flaw = _fit(axis, curve)
    if not flaw and scores.failed.any():
        _, hopeful, flaw = _fit(axis, Summaries(scores.best, axis.point, axis.trial, "rms"))
        interval = min(interval[0], hopeful[0]), max(interval[1], hopeful[1])
    verdict = "inconclusive" if flaw else judge(interval, *ends)
    if verdict == "inconclusive":
        reason = flaw or "The interval crosses an end of the target: extend the grid, or add trials."
    elif interval[0] == 0:
        reason = f"Nothing points to a floor, though one below {interval[1]:.2g} would go unseen."
    else:
        reason = f"There is a floor, at {estimate / smallest:.0%} of the smallest error."
    reasons = [reason, *scores.describe(), describe_failure_rate(scores.failure_rate)]
    quantity = f"floor of the root mean square in {x}"
    tried = axis.describe(curve.fewest)
    return Check(
        verdict, quantity, estimate, interval, target, tried, " ".join(reasons), failure_rate=scores.failure_rate
    )


def _flaw(axis: Axis, scores: Scores, curve: Summaries) -> str:
    """Why no floor can be fitted, if anything prevents it."""
    needed = len(axis.grid) + FEWEST_TRIALS  # for the covariance of the points
    if len(axis.grid) < FEWEST_POINTS:
        return f"Too few points: {len(axis.grid)}, where {FEWEST_POINTS} are needed."
    if curve.fewest < needed:
        return f"Too few trials: {len(axis.grid)} points need {needed} each."
    if math.exp(curve.logs.max()) > SATURATED * scores.ceiling:
        return f"The error saturates near {scores.ceiling:g} at {axis.at(curve.logs.argmax())}."
    if (silent := np.bincount(axis.point, scores.best) == 0).any():
        return f"The error is zero at {axis.at(silent.argmax())}, so no law can be fitted."
    if scores.leave_unbounded("rms"):
        return "The metric has no ceiling, so a failed trial may hide any value."
    if (resting := curve.resting_on_few()).any():
        return f"At {axis.at(resting.argmax())} the root mean square rests on a few outlying trials."
    return ""


def _fit(axis: Axis, curve: Summaries) -> tuple[float, Interval, str]:
    """The floor, its interval, and what is wrong if no floor fits."""
    points, trials = len(axis.grid), curve.fewest
    misfits = _misfits(axis, curve) * (trials - points) / (trials - 1)  # Hotelling's factor
    floors = _FLOORS * math.exp(curve.logs.min())
    near = floors[misfits <= misfits.min() + t_quantile(trials - points) ** 2]
    step = floors[1]
    interval = max(near[0] - step, 0.0), near[-1] + step if near[-1] < floors[-1] else math.inf
    spare = points - 2  # the exponent is often not determined, so it is not counted
    fits = special.fdtrc(spare, trials - points, misfits.min() / spare) > _MISFIT_LEVEL
    flaw = "" if fits else "The errors do not follow a floor plus one power. Keep to the end at which they are small."
    return float(floors[misfits.argmin()]), interval, flaw


def _misfits(axis: Axis, curve: Summaries) -> Array:
    """For each of the floors, the least chi-square that any exponent and size of the vanishing part leave."""
    squares = np.exp(2 * (curve.logs - curve.logs.min()))
    relative = 4 * (curve.covariance() + _MISFIT**2 * np.eye(len(squares)))  # of the mean squares
    whiten = np.linalg.inv(np.linalg.cholesky(relative)) / squares
    log_x = np.log(axis.grid)
    falls_with_x = curve.logs[-1] <= curve.logs[0]
    from_far_end = log_x - log_x[0] if falls_with_x else log_x[-1] - log_x
    shapes = np.exp(-2 * _EXPONENTS[:, None] * from_far_end) @ whiten.T
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    rest = (squares - _FLOORS[:, None] ** 2) @ whiten.T
    explained = np.maximum(rest @ shapes.T, 0).max(axis=1)
    return np.asarray(np.sum(rest**2, axis=1) - explained**2)
