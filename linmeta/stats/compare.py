"""Two estimators on the same data."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.stats import tables
from linmeta.stats.intervals import t_quantiles
from linmeta.stats.summaries import Summaries, Summary, default_summary


class _Pairs:
    """Every trial that either of two estimators ran.

    Attributes
    ----------
    settings : list of str
        Those that vary.
    keys : DataFrame
        Each trial's settings and ``trial``.
    point : ndarray of shape (trials,)
        Its grid point, numbered in the order of the settings' values.
    present, failed, values : ndarray of shape (2, trials)
        For each estimator. A trial that it has no row for is marked as failed, at the worst value.
    """

    def __init__(self, table: pd.DataFrame, first: Hashable, second: Hashable, metric: str) -> None:
        tables.require_columns(table, "estimator", "trial", metric)
        if first == second:
            raise ValueError(f"Name two different estimators; got {first!r} twice.")
        parts = [tables.rows_of(table, name) for name in (first, second)]
        both = pd.concat(parts, ignore_index=True)
        self.settings = tables.varying_settings(both, metric)
        point = np.zeros(len(both), dtype=np.int64)
        if self.settings:
            point = both.groupby(self.settings, dropna=False, observed=True).ngroup().to_numpy()
        pair = tables.crossed(point, tables.codes(both, "trial"))
        places = np.repeat([0, 1], [len(part) for part in parts]), pair
        self.present = np.zeros((2, pair.max() + 1), dtype=bool)
        self.present[places] = True
        if self.present.sum() < len(both):
            tables.require_distinct_trials(both, self.settings, metric)
        self.complete = self.present[0] & self.present[1]
        if not self.complete.any():
            raise ValueError(
                f"{first!r} and {second!r} share no trial. Run them in one sweep, or with one seed and grid."
            )
        values, failed = tables.scores(both, metric)
        self.values = np.full(self.present.shape, values.max(initial=tables.USUAL_CEILING))
        self.values[places] = values
        self.failed = ~self.present
        self.failed[places] = failed
        row_of_pair = np.empty(len(self.complete), dtype=np.int64)
        row_of_pair[pair] = np.arange(len(both))
        self.point = point[row_of_pair]
        self.keys = both[[*self.settings, "trial"]].take(row_of_pair)

    def gaps(self) -> Array:
        """The trials that one estimator lacks though it has later ones at that point, as dropped failures leave."""
        gaps = np.zeros(len(self.point), dtype=bool)
        if self.complete.all():
            return gaps
        try:
            rank = pd.Series(tables.numbers(self.keys, "trial")).groupby(self.point).rank()
        except ValueError:  # names have no order, and so no gaps
            return gaps
        for present in self.present:
            ranks = rank.where(present).groupby(self.point)
            starts_late = ranks.transform("min") > ranks.transform("count")  # it was numbered in batches
            gaps |= ~present & ((rank < ranks.transform("max")) & ~starts_late).to_numpy()
        return gaps

    def count(self, chosen: Array) -> Array:
        """How many of these trials each point has."""
        return np.bincount(self.point[chosen], minlength=self.point.max() + 1)


def paired_ratios(table: pd.DataFrame, first: Hashable, second: Hashable, metric: str = "error") -> pd.DataFrame:
    """One row a trial that both ran: the settings that vary, ``trial``, ``ratio`` and ``failed``."""
    pairs = _Pairs(table, first, second, metric)
    with np.errstate(all="ignore"):
        ratios = pairs.keys.assign(ratio=pairs.values[0] / pairs.values[1], failed=pairs.failed.any(axis=0))
    return ratios[pairs.complete].reset_index(drop=True)


def compare(
    table: pd.DataFrame, first: Hashable, second: Hashable, *, metric: str = "error", of: Summary | None = None
) -> pd.DataFrame:
    r"""The ratio of two estimators' errors at each grid point, paired by trial. Below 1, the first is better.

    By default the ratio is :math:`\exp(\text{mean} \log (e_1 / e_2))`, or that of the means if an error is exactly
    zero. Its 95% interval is Student's on the logarithm, with a jackknife over trials. A failed trial counts as the
    worst error, and one in which both failed is left out, since it would pass for a tie. A trial that is missing from
    the middle of one estimator's numbering may have failed, so the interval spans both: with it failed, and without it.

    Parameters
    ----------
    table : DataFrame
        From `sweep`.
    first, second : str
    metric : str
    of : {"typical", "mean", "rms"} or float, optional
        The summaries to divide, as in `check_rate`.

    Returns
    -------
    DataFrame
        The settings that vary, then ``ratio``, ``low``, ``high``, ``trials``, ``failures``, ``of`` and ``missing``.
    """
    pairs = _Pairs(table, first, second, metric)
    of = default_summary(of, pairs.values[:, pairs.complete])
    ratio, low, high = _ratios(pairs, pairs.complete, of)
    if (gaps := pairs.gaps()).any():
        _, low_with_gaps, high_with_gaps = _ratios(pairs, pairs.complete | gaps, of)
        low = np.minimum(low, low_with_gaps)
        high = np.maximum(high, high_with_gaps)
    trials = pairs.count(pairs.complete)
    failures = pairs.count(pairs.complete & pairs.failed.any(axis=0))
    points = pairs.keys[pairs.settings].take(np.unique(pairs.point, return_index=True)[1]).reset_index(drop=True)
    found = {"ratio": ratio, "low": low, "high": high, "trials": trials, "failures": failures, "of": of}
    ratios = pd.concat([points, pd.DataFrame(found | {"missing": pairs.count(gaps)})], axis=1)
    return ratios[trials > 0].reset_index(drop=True)


def _ratios(pairs: _Pairs, chosen: Array, of: Summary) -> Array:
    """For each point, the ratio of the summaries of these trials, and the ends of its interval: three rows."""
    informative = chosen & ~pairs.failed.all(axis=0)
    first_is_seen, second_is_seen = (pairs.count(informative & (values > 0)) > 0 for values in pairs.values)
    # If one estimator has only zeros, nothing says how large its values are that were not seen.
    ratios = np.zeros((3, len(first_is_seen)))
    ratios[0] = np.where(first_is_seen, np.inf, np.where(second_is_seen, 0.0, np.nan))
    ratios[2] = np.inf
    is_known = first_is_seen & second_is_seen
    if is_known.any():
        used = informative & is_known[pairs.point]
        point = (is_known.cumsum() - 1)[pairs.point[used]]
        first, second = (Summaries(values[used], point, np.arange(len(point)), of) for values in pairs.values)
        error = np.sqrt(np.bincount(point, (first.residuals - second.residuals) ** 2))
        half_width = np.where(first.counts > 1, t_quantiles(np.maximum(first.counts - 1, 1)) * error, np.inf)
        log_ratio = first.logs - second.logs
        with np.errstate(over="ignore"):
            ratios[:, is_known] = np.exp([log_ratio, log_ratio - half_width, log_ratio + half_width])
    return ratios
