"""Whether an error follows a power law with a claimed exponent."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from linmeta.arrays import Array
from linmeta.experiments import tables
from linmeta.experiments.bounds import FEWEST_TRIALS, t_quantile
from linmeta.experiments.verdicts import Check, describe_range, judge
from linmeta.parameters import check_choice, check_number

Side = Literal["both", "upper", "lower"]

FEWEST_POINTS = 4
_SATURATED = 0.8  # of the ceiling
_LIMIT_EXPONENTS = {"t": -0.5, "m": -0.5, "sigma": 1.0, "d": 0.5, "r": 0.5}
_GRID_DEFECT = 0.02


@dataclass(frozen=True, repr=False)
class Rate(Check):
    """The `Check` of an exponent.

    Attributes
    ----------
    slope : float
        Of the mean log error against log x. The fitted law is ``exp(intercept) * x**slope``.
    intercept, exponent, tolerance : float
    trials_needed : int or None
        If more trials would decide an inconclusive check, how many a point, for a chance of 4 in 5.
    failures : int
        Failed trials, which counted as the worst error.
    x, metric, estimator
        As given.
    points : DataFrame
        For each x: the geometric mean of the metric, and the trials.
    """

    intercept: float = math.nan
    exponent: float = math.nan
    tolerance: float = math.nan
    trials_needed: int | None = None
    failures: int = 0
    x: str = ""
    metric: str = "error"
    estimator: Any = None
    points: pd.DataFrame = field(default_factory=pd.DataFrame, compare=False)

    @property
    def slope(self) -> float:
        return self.estimate


class _Curve:
    """Mean log errors at each x. Contrasts of them get errors clustered by trial, which may share data."""

    def __init__(self, x: Array, trial: Array, logs: Array) -> None:
        self.grid, self.point = np.unique(x, return_inverse=True)
        self.trial, self.log_x = trial, np.log(self.grid)
        self.counts = np.bincount(self.point)
        self.means = np.bincount(self.point, logs) / self.counts
        scale = np.sqrt(self.counts * np.maximum(self.counts - 1, 1))
        self.residuals = (logs - self.means[self.point]) / scale[self.point]
        self.fewest = int(self.counts.min())
        centred = self.log_x - self.log_x.mean()
        self.slope_weights = centred / (centred @ centred or math.nan)

    def contrast(self, weights: Array) -> tuple[float, float]:
        """A weighted sum of the means, and its standard error."""
        by_trial = np.bincount(self.trial, weights[self.point] * self.residuals)
        return float(weights @ self.means), float(np.linalg.norm(by_trial)) if self.fewest > 1 else math.inf

    def bend(self) -> float:
        """How far local slopes stray from their middle in the quadratic or cubic part, if that is significant."""
        shapes = np.linalg.qr(np.vander(self.log_x - self.log_x.mean(), 4, increasing=True))[0].T
        largest = 0.0
        for shape in shapes[2:]:
            size, error = self.contrast(shape)
            if abs(size) > t_quantile(self.fewest - 1, 0.998) * error:
                largest = max(largest, abs(size) * np.ptp(np.diff(shape) / np.diff(self.log_x)) / 2)
        return largest


def check_rate(
    table: pd.DataFrame,
    x: str,
    exponent: float,
    estimator: Any = None,
    *,
    side: Side = "both",
    tolerance: float = 0.05,
    metric: str = "error",
    floor: float = 1e-9,
    ceiling: float | None = 1.0,
) -> Rate:
    r"""Check that :math:`error \propto x^{exponent}` over the range in a table.

    The slope is that of least squares through the mean log error at each :math:`\log x`. Its 95% interval is
    Student's, with the standard error clustered by trial, so trials may share data across points. The verdict is
    "holds" if the interval lies within ``tolerance`` of the exponent, "violated" if wholly outside, and else
    "inconclusive". It is also "inconclusive" if the curve bends, saturates or sits on a floor; with under 4 points
    or 5 trials; or if the Cramer-Rao limit itself misses the exponent on this grid by more than 0.02.

    Parameters
    ----------
    table : DataFrame
        From `sweep`, or any with the columns ``x``, ``metric`` and ``trial``. No other setting may vary. Rows
        whose metric is not finite, or whose ``status`` is not "ok" or "unconverged", count as the worst error.
    x : str
    exponent : float
    estimator : str, optional
        Needed if the table has several.
    side : {"both", "upper", "lower"}
        "upper" checks only that the slope is at most the exponent, as an upper bound says for growing x.
        "lower" checks that it is at least the exponent.
    tolerance : float
    metric : str
    floor : float
        Below this the metric is set by rounding or a solver's tolerance. Float32 problems get at least 1e-6.
    ceiling : float or None
        The value at which the metric saturates, unless the table passes it.

    Returns
    -------
    Rate
    """
    check_choice("side", side, ("both", "upper", "lower"))
    exponent, tolerance = (
        check_number("exponent", exponent, -math.inf),
        check_number("tolerance", tolerance, above=True),
    )
    tables.require_columns(table, x, metric, "trial")
    rows = tables.rows_of(table, estimator)
    grid, trials = tables.numbers(rows, x), pd.factorize(rows["trial"].array, use_na_sentinel=False)[0]
    _refuse_pooling(rows, x, metric, grid, trials)
    values, failed = tables.scores(rows, metric)
    curve = _Curve(grid, trials, tables.log_scores(values))
    slope, error = curve.contrast(curve.slope_weights)
    half = t_quantile(max(curve.fewest - 1, 1)) * error
    low, high = (
        (-math.inf if side == "upper" else exponent - tolerance),
        (math.inf if side == "lower" else exponent + tolerance),
    )
    interval = (slope - half, slope + half) if half < math.inf else (-math.inf, math.inf)

    if "dtype" in rows and "float32" in set(rows["dtype"].unique()):
        floor = max(floor, 1e-6)
    ceiling = ceiling if ceiling is not None and values.max() <= ceiling * (1 + 1e-9) else math.inf
    flaws = _flaws(curve, x, floor, ceiling, tolerance) + _grid_defect(rows, x, exponent, curve)
    verdict = "inconclusive" if flaws or curve.fewest < FEWEST_TRIALS else judge(interval, low, high)
    needed = None
    if verdict != "inconclusive":
        reasons = [f"The interval lies {'inside' if verdict == 'holds' else 'wholly outside'} the target."]
    elif flaws:
        reasons = [*flaws, "More trials would not decide it: change the grid."]
    else:
        # An estimate near an end of the target is itself noise, so the margin has a floor.
        needed = _trials_needed(curve, error, max(min(abs(slope - low), abs(slope - high)), tolerance / 4))
        cause = "Too few trials." if curve.fewest < FEWEST_TRIALS else "The interval crosses an end of the target."
        reasons = [cause, f"About {needed} trials a point would decide."]
    if failed.any():
        reasons.append(f"{failed.sum()} of {len(rows)} trials failed, and count as the worst error.")
    if "status" in rows and (unconverged := Counter(rows["status"].tolist())["unconverged"]):
        reasons.append(f"{unconverged} stopped short of convergence.")
    return Rate(
        verdict,
        f"exponent in {x}",
        slope,
        interval,
        describe_range(low, high),
        f"{x} = {curve.grid[0]:g} to {curve.grid[-1]:g}, {len(curve.grid)} points, {curve.fewest} trials",
        " ".join(reasons),
        intercept=float(curve.means.mean() - slope * curve.log_x.mean()),
        exponent=exponent,
        tolerance=tolerance,
        trials_needed=needed,
        failures=int(failed.sum()),
        x=x,
        metric=metric,
        estimator=rows["estimator"].iloc[0] if "estimator" in rows else None,
        points=pd.DataFrame({x: curve.grid, metric: np.exp(curve.means), "trials": curve.counts}),
    )


def _refuse_pooling(rows: pd.DataFrame, x: str, metric: str, grid: Array, trials: Array) -> None:
    if not (np.isfinite(grid) & (grid > 0)).all():
        raise ValueError(f"A power law needs positive values of {x!r}. Drop the rows with {grid.min():g} or none.")
    if others := tables.other_settings(rows, x, metric):
        raise ValueError(f"{', '.join(map(str, others))} also varies in this table. Select one value of it first.")
    if len(pd.unique(grid + 1j * trials)) < len(grid):
        first = rows[rows.duplicated([x, "trial"], keep=False)].groupby([x, "trial"], observed=True, dropna=False)
        differing = [
            name for name, most in first.nunique().max().items() if most > 1 and name not in (metric, "seconds")
        ]
        raise ValueError(
            f"A trial appears twice at one value of {x!r}"
            + (f", differing in {differing}" if differing else "")
            + ". Select one setting, or number the trials apart."
        )


def _flaws(curve: _Curve, x: str, floor: float, ceiling: float, tolerance: float) -> list[str]:
    flaws, typical = [], np.exp(curve.means)
    if len(curve.grid) < FEWEST_POINTS:
        flaws.append(f"Too few points: {len(curve.grid)}, where {FEWEST_POINTS} are needed to see a bend.")
    if typical.max() > _SATURATED * ceiling:
        flaws.append(f"The error saturates near {ceiling:g} at {x} = {curve.grid[typical.argmax()]:g}.")
    if typical.min() < floor:
        flaws.append(
            f"The error sits on a numerical floor, below {floor:g}, at {x} = {curve.grid[typical.argmin()]:g}."
        )
    if not flaws and curve.fewest > 2 and (bend := curve.bend()) > tolerance:
        local = np.diff(curve.means) / np.diff(curve.log_x)
        flaws.append(f"The curve bends by {bend:.2g}: local slopes run from {local.min():.2f} to {local.max():.2f}.")
    return flaws


def _grid_defect(rows: pd.DataFrame, x: str, exponent: float, curve: _Curve) -> list[str]:
    limit = tables.limits(rows, x) if _LIMIT_EXPONENTS.get(x) == exponent else None
    if limit is None or not abs((slope := curve.slope_weights @ np.log(limit[1])) - exponent) > _GRID_DEFECT:
        return []
    return [
        f"This grid is unfit for the exponent: the Cramer-Rao limit itself has slope {slope:.3f} on it, through its "
        "factor (d - r)/(m - r). Keep d and m well above r."
    ]


def _trials_needed(curve: _Curve, error: float, margin: float) -> int:
    if curve.fewest == 1:  # only the scatter about the line is known
        misfit = curve.means - np.polyval(np.polyfit(curve.log_x, curve.means, 1), curve.log_x)
        error = float(np.linalg.norm(misfit) * np.linalg.norm(curve.slope_weights)) / math.sqrt(len(misfit) - 2)
    return max(math.ceil(curve.fewest * (2.8 * error / margin) ** 2) + 2, FEWEST_TRIALS, curve.fewest + 1)
