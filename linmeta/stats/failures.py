"""What trials that gave no result may have hidden, so that a check can assume the worst of them."""

import math

import numpy as np
import pandas as pd
from scipy import special

from linmeta.core.arrays import Array
from linmeta.stats import tables
from linmeta.stats.intervals import unexcluded_failure_rate
from linmeta.stats.summaries import Summary, stacks_of

# A finished trial is junk if it is this many times its point's median, and either past half the ceiling or far out.
_JUNK_FACTOR = 5
# Far out, in steps from the lower quartile to the median on a log axis: 4 standard deviations of a log-normal law.
_FAR_OUT = 6
_UNEVEN_LEVEL = 0.01  # of the test that rows are missing more often at some points


class Scores:
    """A metric's values at the points of a grid, with a range for each trial that failed.

    Parameters
    ----------
    rows : DataFrame
    metric : str
    point : ndarray of shape (rows,)
        Each row's point, numbered from 0 with no gaps.
    ceiling : float or None
        The value at which the metric saturates, unless the table passes it.

    Attributes
    ----------
    values : ndarray
        With failed trials at the worst value.
    failed, junk : ndarray of bool
        Junk is a trial that finished, but far above the others at its point.
    best : ndarray
        With failed trials at the least value that a trial at their point reached.
    ordinary : ndarray
        With failed trials at the largest value that a trial at their point reached.
    """

    def __init__(self, rows: pd.DataFrame, metric: str, point: Array, ceiling: float | None) -> None:
        values, self.failed = tables.scores(rows, metric)
        self.point = point
        self.counts = np.bincount(point)
        self.failures = np.bincount(point, self.failed).astype(int)
        largest = values[~self.failed].max(initial=0.0)
        self.ceiling = ceiling if ceiling is not None and largest <= ceiling * (1 + 1e-9) else math.inf
        self.values = np.where(self.failed, self.ceiling, values) if self.ceiling < math.inf else values
        self.junk = np.zeros(len(values), dtype=bool)
        self.best = self.ordinary = self._medians = self.values
        least = np.full(len(self.counts), math.inf)
        np.minimum.at(least, point, self.values)
        if self.failed.any() or (self.values > _JUNK_FACTOR * least[point]).any():
            self._bracket()

    def _bracket(self) -> None:
        levels = _quantiles(np.where(self.failed, np.nan, self.values), self.point, [0, 0.25, 0.5, 1])
        least, _, median, largest = levels[:, self.point]
        with np.errstate(divide="ignore", over="ignore", invalid="ignore"):
            steps = pd.Series(levels[2] / levels[1])
        scatter = np.maximum(steps.to_numpy(), steps.median())[self.point]  # a point's few trials can agree by chance
        with np.errstate(over="ignore", invalid="ignore"):
            far_out = np.where(median > 0, median * scatter**_FAR_OUT, math.inf)
        threshold = np.maximum(_JUNK_FACTOR * median, np.fmin(self.ceiling / 2, far_out))
        self.junk = ~self.failed & (self.values > threshold)
        self._medians = median
        # fmin skips the NaN of a point at which every trial failed.
        self.best = np.where(self.failed, np.fmin(least, self.values), self.values)
        self.ordinary = np.where(self.failed, np.fmin(largest, self.values), self.values)

    def without_junk(self, values: Array) -> Array:
        """Some version of the values, with junk at its point's median."""
        return np.where(self.junk, self._medians, values)

    @property
    def failure_rate(self) -> float:
        """The highest rate of failures, junk included, that the trials at some point cannot exclude."""
        spoilt = np.bincount(self.point, self.failed | self.junk).astype(int)
        return max(unexcluded_failure_rate(*own) for own in set(zip(spoilt, self.counts, strict=True)))

    def leave_unbounded(self, of: Summary) -> bool:
        """Whether the failed trials could make a summary as large as they like, for lack of a ceiling."""
        tolerated = 0.0 if isinstance(of, str) else (1 - of) / 2
        return self.ceiling == math.inf and bool((self.failures > tolerated * self.counts).any())

    def describe(self) -> list[str]:
        sentences = []
        if self.failed.any():
            sentences.append(f"{self.failed.sum()} of {len(self.failed)} trials failed, and never count in favour.")
        if self.junk.any():
            sentences.append(f"{self.junk.sum()} of {len(self.junk)} trials ended far above the rest.")
        return sentences


def _quantiles(values: Array, point: Array, probabilities: list[float]) -> Array:
    """Of each point's values that are not NaN: a line for each probability, and NaN for a point that has none."""
    quantiles = np.empty((len(probabilities), point.max() + 1))
    for points, rows in stacks_of(point):
        ordered = np.sort(values[rows], axis=1)  # NaN goes last
        place = np.outer(probabilities, np.maximum(np.isfinite(ordered).sum(axis=1) - 1, 0))
        below, above = (ordered[np.arange(len(points)), end(place).astype(int)] for end in (np.floor, np.ceil))
        quantiles[:, points] = below + (above - below) * (place % 1)
    return quantiles


def missing_trials(rows: pd.DataFrame, point: Array) -> list[str]:
    """Whether the trials' numbers have more gaps at some points than at others, as dropped failures leave."""
    try:
        labels, rank = tables.points_along(rows, "trial")
    except ValueError:  # names have no order, and so no gaps
        return []
    present = np.bincount(point)
    if 2 * len(labels) > len(rows) or len(labels) == present.min():  # the points share no numbers, or all
        return []
    ends = pd.Series(rank).groupby(point).agg(["min", "max"])
    begun = np.maximum(ends["max"].to_numpy() + 1, present)
    missing = begun - present
    if not missing.any() or (ends["min"] >= present).any():  # points that start late were numbered in batches
        return []
    share = missing.sum() / begun.sum()
    chi_square = np.sum((missing - share * begun) ** 2 / (share * (1 - share) * begun))
    if not special.chdtrc(len(present) - 1, chi_square) < _UNEVEN_LEVEL:
        return []
    return [
        f"{missing.sum()} trials are missing from the numbering, more at some settings than at others. If they "
        "failed, keep their rows with NaN. If they were never run, number the trials without gaps."
    ]
