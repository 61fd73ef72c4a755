"""Two estimators on the same data."""

from typing import Any

import numpy as np
import pandas as pd

from linmeta.experiments import tables
from linmeta.experiments.bounds import mean_interval


def paired_ratios(table: pd.DataFrame, first: Any, second: Any, metric: str = "error") -> pd.DataFrame:
    """One row a trial that both ran: the settings that vary, ``trial``, ``ratio`` and ``failed``."""
    tables.require_columns(table, "estimator", "trial", metric)
    if first == second:
        raise ValueError(f"Name two different estimators; got {first!r} twice.")
    both = pd.concat([tables.rows_of(table, name) for name in (first, second)], ignore_index=True)
    keys = [*tables.varying_settings(both, metric), "trial"]
    if both.duplicated(["estimator", *keys]).any():
        raise ValueError(f"A trial appears twice for one estimator and one value of {keys}. Select one setting.")
    values, failed = tables.scores(both, metric)
    scored = both[keys].assign(log=tables.log_scores(values), failed=failed)
    pairs = scored[both["estimator"] == first].merge(scored[both["estimator"] == second], on=keys)
    if pairs.empty:
        raise ValueError(f"{first!r} and {second!r} share no trial. Run them in one sweep, or with one seed and grid.")
    return pairs[keys].assign(
        ratio=np.exp(pairs["log_x"] - pairs["log_y"]), failed=pairs["failed_x"] | pairs["failed_y"]
    )


def compare(table: pd.DataFrame, first: Any, second: Any, *, metric: str = "error") -> pd.DataFrame:
    r"""The ratio of two estimators' errors at each grid point, paired by trial.

    The ratio is :math:`\exp(\text{mean} \log (e_1 / e_2))`, with Student's 95% interval on the logarithms. Below 1,
    the first is better. Failed trials count as the worst error.

    Parameters
    ----------
    table : DataFrame
        From `sweep`.
    first, second : str
    metric : str

    Returns
    -------
    DataFrame
        The settings that vary, then ``ratio``, ``low``, ``high``, ``trials`` and ``failures``.
    """
    pairs = paired_ratios(table, first, second, metric)
    settings, rows = pairs.columns[:-3].tolist(), []
    for values, own in pairs.groupby(settings, dropna=False, observed=True) if settings else [((), pairs)]:
        logs = np.log(own["ratio"].to_numpy())
        with np.errstate(over="ignore"):
            rows.append((*values, *np.exp([logs.mean(), *mean_interval(logs)]), len(own), own["failed"].sum()))
    return pd.DataFrame(rows, columns=[*settings, "ratio", "low", "high", "trials", "failures"])
