"""What is bounded: the typical error, its mean, its root mean square or a quantile, at each point of a grid."""

import math
from numbers import Real
from typing import Literal

import numpy as np
from scipy import special

from linmeta.core.arrays import Array
from linmeta.stats.intervals import FEWEST_TRIALS, t_quantile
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
        self._rows = np.split(np.argsort(point, kind="stable"), np.cumsum(self.counts)[:-1])
        for at, rows in enumerate(self._rows):
            self.logs[at], left_out = _log_summary(values[rows], of)
            self.residuals[rows] = (left_out.mean() - left_out) * math.sqrt(1 - 1 / len(rows))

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
        return np.array([t_quantile(max(count - 1, 1)) for count in self.counts]) * errors

    def resting_on_few(self) -> Array:
        """The points whose mean or mean square comes from a few outlying trials, and so is not known."""
        if self.of not in _POWERS:
            return np.zeros(len(self.counts), dtype=bool)
        terms = [_relative(self.values[rows]) ** _POWERS[str(self.of)] for rows in self._rows]
        effective = np.array([own.sum() ** 2 / max(own @ own, 1.0) for own in terms])
        # Light tails leave a third of the trials effective, or more.
        return np.asarray(effective < np.minimum(FEWEST_TRIALS, self.counts / 5))


def _relative(values: Array) -> Array:
    """Over the largest, so that no power overflows."""
    return values / (values.max() or 1.0)


def _log(values: Array) -> Array:
    """Zero counts as the smallest positive number."""
    return np.log(np.maximum(values, np.finfo(np.float64).tiny))


def _log_summary(values: Array, of: Summary) -> tuple[float, Array]:
    """The logarithm of the summary: of all values, and without each in turn."""
    n = len(values)
    if n == 1:
        return float(_log(values)[0]), _log(values)
    if not isinstance(of, str):
        return _log_quantile(values, of)
    if of == "typical":
        logs = _log(values)
        return float(logs.mean()), _sums_without_each(logs, logs) / (n - 1)
    power = _POWERS[of]
    terms = _relative(values) ** power
    scale = float(_log(values.max()))
    left_out = _sums_without_each(terms, terms) / (n - 1)
    return scale + float(_log(terms.mean())) / power, scale + _log(left_out) / power


def _log_quantile(values: Array, probability: float) -> tuple[float, Array]:
    """By Harrell and Davis's weighted order statistics (1982). The jackknife fails for a single one."""

    def weights(count: int) -> Array:
        shape = (count + 1) * probability, (count + 1) * (1 - probability)
        return np.diff(special.betainc(*shape, np.linspace(0, 1, count + 1)))

    order = np.argsort(values)
    ordered = _log(values[order])
    fewer = weights(len(values) - 1)
    left_out = np.empty(len(values))
    left_out[order] = _sums_without_each(np.append(fewer, 0) * ordered, np.append(0, fewer) * ordered)
    return float(weights(len(values)) @ ordered), left_out


def _sums_without_each(before: Array, after: Array) -> Array:
    """``before[:i].sum() + after[i + 1:].sum()`` for each i. Subtracting from a total would cancel."""
    return np.append(0, np.cumsum(before[:-1])) + np.append(np.cumsum(after[:0:-1])[::-1], 0)
