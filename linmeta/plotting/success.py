"""Where an estimator succeeds: maps over two settings, and sample complexities."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes

from linmeta.plotting.errors import label_of
from linmeta.plotting.style import axes_or_new, legend, plain, styles
from linmeta.stats import tables
from linmeta.stats.thresholds import Threshold


def plot_success(
    table: pd.DataFrame, x: str = "t", y: str = "m", *, error: float, estimator: Any = None, ax: Axes | None = None
) -> Axes:
    """Map the share of trials whose error is at most ``error``, over two settings.

    Parameters
    ----------
    table : DataFrame
        From a `sweep` over ``x`` and ``y``, and nothing else.
    x, y : str
    error : float
    estimator : str, optional
        Needed if the table has several.
    ax : Axes, optional
    """
    tables.require_columns(table, x, y, "error")
    rows = tables.rows_of(table, estimator).reset_index(drop=True)
    if others := [name for name in tables.varying_settings(rows, "error") if name not in (x, y)]:
        raise ValueError(f"{', '.join(others)} also varies in this table. Select one value of it first.")
    values, failed = tables.scores(rows, "error")
    label = f"share with {plain(tables.metric_name(rows, 'error'))} \u2264 {error:g}"
    ax = plot_shares(pd.Series((values <= error) & ~failed), rows[x], rows[y], label, axes_or_new(ax))
    if "estimator" in rows:
        ax.set_title(plain(rows["estimator"].iloc[0]))
    return ax


def plot_shares(flags: pd.Series, x: pd.Series, y: pd.Series, label: str, ax: Axes) -> Axes:
    """Map the share of true flags over two settings."""
    shares = flags.groupby([y, x]).mean().unstack()
    image = ax.imshow(shares, origin="lower", aspect="auto", cmap="cividis", vmin=0, vmax=1)
    ax.figure.colorbar(image, ax=ax, label=label)
    for axis, grid in ((ax.xaxis, shares.columns), (ax.yaxis, shares.index)):
        shown = range(0, len(grid), math.ceil(len(grid) / 8))
        axis.set_ticks(shown, [f"{grid[i]:g}" if isinstance(grid[i], float) else plain(grid[i]) for i in shown])
        axis.set_label_text(label_of(grid.name))
    if shares.size <= 64:
        for (row, column), share in np.ndenumerate(shares):
            text, colour = f"{share:.0%}" if np.isfinite(share) else "", "black" if share > 0.55 else "white"
            ax.text(column, row, text, color=colour, ha="center", va="center", fontsize="x-small")
    return ax


def plot_thresholds(
    thresholds: Mapping[Any, Mapping[float, Threshold]], against: str, *, ax: Axes | None = None
) -> Axes:
    """Plot sample complexities with their intervals.

    Parameters
    ----------
    thresholds : dict of name to (dict of float to Threshold)
        For each curve, the results of `sample_complexity` by the value of ``against``.
    against : str
    ax : Axes, optional
    """
    ax, looks = axes_or_new(ax), styles(thresholds)
    for name, own in thresholds.items():
        ax.plot(list(own), [found.estimate for found in own.values()], label=plain(name), **looks[name])
        ax.vlines(list(own), *np.transpose([found.interval for found in own.values()]), color=looks[name]["color"])
        ax.set_ylabel(f"smallest {label_of(next(iter(own.values())).x).split()[-1]}")
    ax.set(xscale="log", yscale="log", xlabel=label_of(against))
    grid = sorted({value for own in thresholds.values() for value in own})
    if grid[-1] < 1000:
        ax.set_xticks(grid, [f"{value:g}" for value in grid])
    low, high = ax.get_ylim()
    ax.yaxis.set_major_locator(
        ticker.LogLocator(subs=(1, 2, 5)) if high > 4 * low else ticker.MaxNLocator(5, integer=True)
    )
    ax.yaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()
    ax.grid(alpha=0.25)
    legend(ax)
    return ax
