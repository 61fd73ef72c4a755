"""Two estimators on the same data."""

import math
from collections.abc import Hashable

import numpy as np
import pandas as pd

from linmeta.stats import tables
from linmeta.stats.summaries import Summaries, Summary, default_summary


def paired_ratios(table: pd.DataFrame, first: Hashable, second: Hashable, metric: str = "error") -> pd.DataFrame:
    """One row a trial that both ran: the settings that vary, ``trial``, ``ratio`` and ``failed``."""
    pairs, settings = _pairs(table, first, second, metric)
    ratio = pairs["value_first"] / pairs["value_second"]
    return pairs[[*settings, "trial"]].assign(ratio=ratio, failed=pairs["failed_first"] | pairs["failed_second"])


def _pairs(table: pd.DataFrame, first: Hashable, second: Hashable, metric: str) -> tuple[pd.DataFrame, list[str]]:
    """Both estimators' value and failure in each trial that both ran, and the names of the settings that vary."""
    tables.require_columns(table, "estimator", "trial", metric)
    if first == second:
        raise ValueError(f"Name two different estimators; got {first!r} twice.")
    both = pd.concat([tables.rows_of(table, name) for name in (first, second)], ignore_index=True)
    settings = tables.varying_settings(both, metric)
    keys = [*settings, "trial"]
    tables.require_distinct_trials(both, settings, metric)
    values, failed = tables.scores(both, metric)
    scored = both[keys].assign(value_=values, failed_=failed)
    is_first = both["estimator"] == first
    pairs = scored[is_first].merge(scored[~is_first], on=keys, suffixes=("first", "second"))
    if pairs.empty:
        raise ValueError(f"{first!r} and {second!r} share no trial. Run them in one sweep, or with one seed and grid.")
    return pairs, settings


def compare(
    table: pd.DataFrame, first: Hashable, second: Hashable, *, metric: str = "error", of: Summary | None = None
) -> pd.DataFrame:
    r"""The ratio of two estimators' errors at each grid point, paired by trial. Below 1, the first is better.

    By default the ratio is :math:`\exp(\text{mean} \log (e_1 / e_2))`, or that of the means if an error is exactly
    zero. Its 95% interval is Student's on the logarithm, with a jackknife over trials. A failed trial counts as the
    worst error, and one in which both failed is left out, since it would pass for a tie.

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
        The settings that vary, then ``ratio``, ``low``, ``high``, ``trials``, ``failures`` and ``of``.
    """
    pairs, settings = _pairs(table, first, second, metric)
    of = default_summary(of, pairs[["value_first", "value_second"]].to_numpy())
    rows = []
    for values, own in pairs.groupby(settings, dropna=False, observed=True) if settings else [((), pairs)]:
        failures = int((own["failed_first"] | own["failed_second"]).sum())
        informative = own[~(own["failed_first"] & own["failed_second"])]
        rows.append((*values, *_ratio(informative, of), len(own), failures, of))
    return pd.DataFrame(rows, columns=[*settings, "ratio", "low", "high", "trials", "failures", "of"])


def _ratio(pairs: pd.DataFrame, of: Summary) -> tuple[float, float, float]:
    """The ratio of the summaries, and the ends of its interval."""
    values = pairs[["value_first", "value_second"]].to_numpy().T
    first_is_zero, second_is_zero = ~values.any(axis=1)
    if first_is_zero and second_is_zero:
        return math.nan, 0.0, math.inf
    if first_is_zero or second_is_zero:  # nothing says how large the values are that were not seen
        return 0.0 if first_is_zero else math.inf, 0.0, math.inf
    estimator, trial = np.indices(values.shape)
    summaries = Summaries(values.ravel(), estimator.ravel(), trial.ravel(), of)
    difference = np.array([1.0, -1.0])
    with np.errstate(over="ignore"):
        ratio, low, high = np.exp([summaries.contrast(difference)[0], *summaries.interval(difference)])
    return ratio, low, high
