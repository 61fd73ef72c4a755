"""Where an estimator succeeds: maps over two settings, and sample complexities."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linmeta.plotting.axes import add_grid_and_legend, axes_or_new, mark_grid, mark_round_numbers
from linmeta.plotting.labels import label_of, plain
from linmeta.plotting.style import styles
from linmeta.stats import tables
from linmeta.stats.thresholds import Threshold

_MOST_CELLS_A_SIDE = 8  # that have room for a label each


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
        shown = range(0, len(grid), math.ceil(len(grid) / _MOST_CELLS_A_SIDE))
        axis.set_ticks(shown, [f"{grid[i]:g}" if isinstance(grid[i], float) else plain(grid[i]) for i in shown])
        axis.set_label_text(label_of(grid.name))
    if shares.size <= _MOST_CELLS_A_SIDE**2:
        for (row, column), share in np.ndenumerate(shares):
            text = f"{share:.0%}" if np.isfinite(share) else ""
            colour = "black" if share > 0.55 else "white"  # cividis turns from dark to light there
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
    ax = axes_or_new(ax)
    style_of = styles(thresholds)
    for name, curve in thresholds.items():
        grid = list(curve)
        found = list(curve.values())
        ax.plot(grid, [threshold.estimate for threshold in found], label=plain(name), **style_of[name])
        ax.vlines(grid, *np.transpose([threshold.interval for threshold in found]), color=style_of[name]["color"])
        symbol = label_of(found[0].x).split()[-1]  # the "t" of "tasks t"
        ax.set_ylabel(f"smallest {symbol}")
    ax.set(xscale="log", yscale="log", xlabel=label_of(against))
    mark_round_numbers(ax.xaxis)
    mark_grid(ax.xaxis, [value for curve in thresholds.values() for value in curve])
    mark_round_numbers(ax.yaxis, integer=True)
    return add_grid_and_legend(ax)
