"""What is bounded: the typical error, its mean, its root mean square or a quantile, at each point of a grid."""

import math
import sys
from numbers import Real
from typing import Literal

import numpy as np
from scipy import special

from linmeta.core.arrays import Array
from linmeta.stats.intervals import FEWEST_TRIALS, t_quantile, t_quantiles
from linmeta.stats.verdicts import CONFIDENCE, Interval

Summary = Literal["typical", "mean", "rms"] | float

_NAMES = {"typical": "typical value", "mean": "mean", "rms": "root mean square"}
_POWERS = {"mean": 1, "rms": 2}
# A quantile is estimated only with this many trials expected on each side of it.
_FEWEST_BEYOND = 3


def check_summary(of: object) -> None:
    """Raise a ValueError unless ``of`` names a summary."""
    is_probability = isinstance(of, Real) and 0 < float(of) < 1
    if not is_probability and not (isinstance(of, str) and of in _NAMES):
        raise ValueError(f"of must be 'typical', 'mean', 'rms' or a probability between 0 and 1; got {of!r}.")


def default_summary(of: Summary | None, values: Array) -> Summary:
    """The summary that was asked for. Otherwise the typical value, or the mean if a zero leaves none."""
    if of is None:
        return "typical" if values.all() else "mean"
    check_summary(of)
    if of == "typical" and not values.all():
        raise ValueError("The metric has exact zeros, which have no logarithm. Pass of='mean' or of='rms'.")
    return of


def name_of(of: Summary) -> str:
    return _NAMES[of] if isinstance(of, str) else f"{of:g} quantile"


def fewest_trials(of: Summary) -> int:
    """The trials that a point needs before this summary of it can be judged."""
    return FEWEST_TRIALS if isinstance(of, str) else math.ceil(round(_FEWEST_BEYOND / min(of, 1 - of), 6))


def stacks_of(point: Array) -> list[tuple[Array, Array]]:
    """The points that have equally many rows, each group with a matrix of those rows' positions: one line a point."""
    counts = np.bincount(point)
    order = point.argsort(kind="stable")
    if counts.min() == counts.max():
        return [(np.arange(len(counts)), order.reshape(len(counts), -1))]
    starts = counts.cumsum() - counts
    groups = (np.flatnonzero(counts == count) for count in np.unique(counts))
    return [(points, order[starts[points, None] + np.arange(counts[points[0]])]) for points in groups]


class Summaries:
    """The logarithm of one summary at each point, with jackknife errors.

    The jackknife leaves out one trial at all points together, so trials may share data across points. Where one
    trial decides a summary, its error is as large as that trial's whole effect.

    Parameters
    ----------
    values : ndarray of shape (rows,)
        Finite and not negative.
    point, trial : ndarray of shape (rows,)
        Each row's point and trial, numbered from 0 with no gaps.
    of : Summary
    """

    def __init__(self, values: Array, point: Array, trial: Array, of: Summary) -> None:
        self.values = values
        self.point = point
        self.trial = trial
        self.of = of
        self.counts = np.bincount(point)
        self.fewest = int(self.counts.min())
        self.logs = np.empty(len(self.counts))
        self.residuals = np.zeros(len(values))  # their squares sum to a point's variance
        self._stacks = stacks_of(point)
        for points, rows in self._stacks:
            self.logs[points], left_out = _log_summary(values[rows], of)
            deviations = left_out.mean(axis=1, keepdims=True) - left_out
            self.residuals[rows] = deviations * math.sqrt(1 - 1 / rows.shape[1])

    def contrast(self, weights: Array) -> tuple[float, float]:
        """A weighted sum of the logarithms, and its standard error."""
        by_trial = np.bincount(self.trial, weights[self.point] * self.residuals)
        error = float(np.linalg.norm(by_trial)) if self.fewest > 1 else math.inf
        return float(weights @ self.logs), error

    def interval(self, weights: Array, confidence: float = CONFIDENCE) -> Interval:
        """Student's interval for a `contrast`."""
        estimate, error = self.contrast(weights)
        half = t_quantile(max(self.fewest - 1, 1), confidence) * error
        return (estimate - half, estimate + half) if half < math.inf else (-math.inf, math.inf)

    def covariance(self) -> Array:
        """Of the logarithms at all points."""
        by_trial = np.zeros((self.trial.max() + 1, len(self.counts)))
        np.add.at(by_trial, (self.trial, self.point), self.residuals)
        return by_trial.T @ by_trial

    def half_widths(self) -> Array:
        """Of each point's own interval, in logarithms. A point with one trial gets none."""
        errors = np.sqrt(np.bincount(self.point, self.residuals**2))
        return t_quantiles(np.maximum(self.counts - 1, 1)) * errors

    def resting_on_few(self) -> Array:
        """The points whose mean or mean square comes from a few outlying trials, and so is not known."""
        if self.of not in _POWERS:
            return np.zeros(len(self.counts), dtype=bool)
        effective = np.empty(len(self.counts))
        for points, rows in self._stacks:
            terms = _relative(self.values[rows]) ** _POWERS[str(self.of)]
            effective[points] = terms.sum(axis=1) ** 2 / np.maximum(np.vecdot(terms, terms), 1.0)
        # Light tails leave a third of the trials effective, or more.
        return np.asarray(effective < np.minimum(FEWEST_TRIALS, self.counts / 5))


def _relative(values: Array) -> Array:
    """Over the largest of their line, so that no power overflows."""
    largest = values.max(axis=1, keepdims=True)
    return values / np.where(largest > 0, largest, 1.0)


def _log(values: Array) -> Array:
    """Zero counts as the smallest positive number."""
    return np.log(np.maximum(values, sys.float_info.min))


def _log_summary(values: Array, of: Summary) -> tuple[Array, Array]:
    """The logarithm of each line's summary: of all its values, and without each in turn."""
    n = values.shape[1]
    if n == 1:
        return _log(values[:, 0]), _log(values)
    if not isinstance(of, str):
        return _log_quantile(values, of)
    if of == "typical":
        logs = _log(values)
        return logs.sum(axis=1) / n, _sums_without_each(logs, logs) / (n - 1)
    power = _POWERS[of]
    terms = _relative(values) ** power
    scale = _log(values.max(axis=1))
    left_out = _sums_without_each(terms, terms) / (n - 1)
    return scale + _log(terms.sum(axis=1) / n) / power, scale[:, None] + _log(left_out) / power


def _log_quantile(values: Array, probability: float) -> tuple[Array, Array]:
    """By Harrell and Davis's weighted order statistics (1982). The jackknife fails for a single one."""

    def weights(count: int) -> Array:
        shape = (count + 1) * probability, (count + 1) * (1 - probability)
        return np.diff(special.betainc(*shape, np.linspace(0, 1, count + 1)))

    n = values.shape[1]
    rising = np.arange(len(values))[:, None], values.argsort(axis=1)
    ordered = _log(values[rising])
    fewer = weights(n - 1)
    left_out = np.empty(values.shape)
    left_out[rising] = _sums_without_each(np.append(fewer, 0) * ordered, np.append(0, fewer) * ordered)
    return ordered @ weights(n), left_out


def _sums_without_each(before: Array, after: Array) -> Array:
    """``before[:i].sum() + after[i + 1:].sum()`` along each line, for each i. Subtracting from a total would cancel."""
    sums = np.zeros(before.shape)
    sums[:, 1:] = before[:, :-1].cumsum(axis=1)
    sums[:, :-1] += after[:, :0:-1].cumsum(axis=1)[:, ::-1]
    return sums
