"""Judges and draws the sweeps that the experimental claims rest on.

A run that sticks, or a test task that diverges, is off by a factor of ten or more and would decide a mean. So each
check asks what happens in most runs.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmeta.meta.settings import BaseLearner
from linmeta.stats.bounds import check_share
from linmeta.stats.verdicts import Check

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Single tasks of this size cannot fill a GPU, so these experiments use the compiled loop on any device.
DEVICE = "cpu"
CONDITIONS = {"back end": "compiled, on the CPU"}

# The paper's descent in each subspace, with the step found by backtracking. Its fixed step of 0.05 is set for its
# own problems: it leaves linear tasks far from fitted, and lets a few tasks of the two lines decide the MSE.
BACKTRACKING = BaseLearner(test_steps=20, ridge=None, step_per_row=None)


def by_estimator(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """A row for each trial and a column for each estimator. A failed fit is NaN."""
    return table.pivot(index="trial", columns="estimator", values=column)[table["estimator"].unique()]


def mostly_below(values: pd.Series, limits: pd.Series | float, quantity: str) -> Check:
    """Check that the values are below their limits in at least half of the runs.

    A run with a failed fit counts against whichever verdict it would help.
    """
    margins = (limits - values).to_numpy()
    below = margins > 0
    at_worst = check_share(below, 0.5, quantity=quantity)
    at_best = check_share(below | np.isnan(margins), 0.5, quantity=quantity)
    if at_worst.verdict == at_best.verdict:
        return at_best if at_best.verdict == "violated" else at_worst
    interval = at_worst.interval[0], at_best.interval[1]
    return replace(at_worst, verdict="inconclusive", interval=interval, reason="Failed fits would decide the verdict.")


def draw_runs(values: pd.DataFrame, ax: "Axes", label: str) -> None:
    """Each run's value and their median, a line for each estimator."""
    rows = np.arange(values.shape[1])
    ax.plot(values.to_numpy().T, rows, "o", color="#0072B2", alpha=0.4, markersize=4)
    ax.plot(values.median(), rows, "k|", markersize=14, markeredgewidth=2, label="median of the runs")
    ax.set_yticks(rows, values.columns)
    ax.set(xscale="log", xlabel=label, ylim=(len(rows) - 0.5, -0.5))
