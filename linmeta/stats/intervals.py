"""Confidence intervals for a mean and for a probability."""

import math

import numpy as np
from scipy import special

from linmeta.core.arrays import Array
from linmeta.stats.verdicts import CONFIDENCE, Interval

FEWEST_TRIALS = 5

# From this Pareto shape on, a tail has no finite variance, and no interval built on one can be trusted.
_HEAVY_SHAPE = 0.5
# In interquartile ranges beyond the median. A shape fitted to a few values is noise, unless one lies this far out.
_FAR_OUT = 6
# So many values beyond half the largest are a second mode, which a mean bears. A heavy tail rarely has them.
_CROWD = 8


def t_quantile(dof: float, confidence: float = CONFIDENCE) -> float:
    """The half-width of a two-sided Student interval, in standard errors."""
    return float(special.stdtrit(dof, (1 + confidence) / 2))


def t_quantiles(dofs: Array) -> Array:
    """`t_quantile` for many degrees of freedom, of which few differ."""
    distinct, position = np.unique(dofs, return_inverse=True)
    return np.array([t_quantile(dof) for dof in distinct])[position]


def mean_interval(values: Array, may_be_heavy: bool = True) -> Interval:
    """An interval for a mean that allows for skew. It is open on a side whose tail looks too heavy, if one may be."""
    if len(values) < 2:
        return -math.inf, math.inf
    low = -math.inf if may_be_heavy and _has_heavy_tail(-values) else -_upper_end(-values)
    high = math.inf if may_be_heavy and _has_heavy_tail(values) else _upper_end(values)
    return low, high


def _upper_end(values: Array) -> float:
    """Student's upper end, or that of Hall's transformation (1992) where a long upper tail moves it out."""
    n = len(values)
    mean = float(values.mean())
    if values.min() == values.max():
        return float(values[0])
    unit = np.abs(values - mean).max()  # so that no power overflows
    deviations = (values - mean) / unit
    spread = float(deviations.std(ddof=1))
    student = t_quantile(n - 1)
    skew = float(np.mean((deviations / spread) ** 3)) / math.sqrt(n)
    # Hall's cubic g(T) = T + s T^2 / 3 + s^2 T^3 / 27 + s / 6 is nearly normal. This solves g(-T) = -student.
    hall = 3 / skew * (1 - math.cbrt(1 - skew * (student + skew / 6))) if skew > 1e-9 else student
    return mean + max(student, hall) * float(unit) * spread / math.sqrt(n)


def _has_heavy_tail(values: Array) -> bool:
    """Whether the largest values fit a generalised Pareto law of infinite variance.

    The shape is estimated by probability-weighted moments (Hosking and Wallis 1987).
    """
    ordered = np.sort(values)
    lower, median, upper = np.quantile(ordered, [0.25, 0.5, 0.75])
    count = int(min(len(values) / 5, 3 * math.sqrt(len(values))))
    if count < 2 or ordered[-1] - median <= _FAR_OUT * (upper - lower):
        return False
    if ordered[-_CROWD] - median > (ordered[-1] - median) / 2:
        return False
    excess = ordered[-count:] - ordered[-count - 1]
    mean = excess.mean()
    weighted = np.mean(excess * np.linspace(1, 0, count))
    return bool(mean < (2 - _HEAVY_SHAPE) * (mean - 2 * weighted))


def share_interval(successes: int, trials: int, confidence: float = CONFIDENCE) -> Interval:
    """The exact (Clopper-Pearson) interval for a probability."""
    tail = (1 - confidence) / 2
    failures = trials - successes
    low = special.betaincinv(successes, failures + 1, tail) if successes else 0.0
    high = special.betaincinv(successes + 1, failures, 1 - tail) if failures else 1.0
    return float(low), float(high)


def unexcluded_failure_rate(failures: int, trials: int) -> float:
    """The one-sided upper confidence limit for a rate of failures."""
    return share_interval(failures, trials, 2 * CONFIDENCE - 1)[1]


def describe_failure_rate(rate: float) -> str:
    percent = f"{100 * rate:.2g}" if rate < 0.1 else f"{100 * rate:.0f}"
    return f"These trials cannot exclude failures in {percent}% of runs."
