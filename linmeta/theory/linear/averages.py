"""Checks of averages over trials, some of which may have failed."""

import math
from dataclasses import replace

import pandas as pd

from linmeta.stats.bounds import check_mean
from linmeta.stats.compare import paired_ratios
from linmeta.stats.verdicts import Check


def check_ratio(table: pd.DataFrame, first: str, second: str, high: float, metric: str = "error") -> Check:
    """Check the paired ratio of two estimators. Over several grid points, each trial gives its largest."""
    pairs = paired_ratios(table, first, second, metric)
    ratios = pairs.groupby("trial")["ratio"].max()
    check = check_mean(ratios, -math.inf, high, geometric=True, quantity=f"{metric} of {first} over {second}")
    return unless_failed(check, pairs["failed"])


def unless_failed(check: Check, failed: pd.Series) -> Check:
    """A check of averages, which cannot hold if one of the trials behind them failed."""
    if check.verdict != "holds" or not failed.any():
        return check
    return replace(check, verdict="inconclusive", reason=f"{failed.sum()} of {len(failed)} trials failed.")
