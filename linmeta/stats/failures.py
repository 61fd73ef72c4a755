"""What trials that gave no result may have hidden, so that a check can assume the worst of them."""

import math

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.stats import tables
from linmeta.stats.intervals import unexcluded_failure_rate
from linmeta.stats.summaries import Summary

# A finished trial is junk if it lies past half the ceiling, and this many times its point's median.
_JUNK_FACTOR = 5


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
        Junk is a trial that finished, but near the ceiling and far from the others.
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
        if self.failed.any() or largest > self.ceiling / 2:
            self._bracket()

    def _bracket(self) -> None:
        finished = pd.Series(self.values).mask(self.failed).groupby(self.point)
        least, median, largest = (finished.transform(name).to_numpy() for name in ("min", "median", "max"))
        self.junk = ~self.failed & (self.values > np.maximum(self.ceiling / 2, _JUNK_FACTOR * median))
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
            sentences.append(f"{self.junk.sum()} of {len(self.junk)} trials ended near the ceiling, far from the rest.")
        return sentences
