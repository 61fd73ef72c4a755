"""Error against a formula. Where the law is right, all settings collapse onto one line."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes

from linmeta.plotting.axes import LONGEST_BAR, add_grid_and_legend, axes_or_new, mark_round_numbers
from linmeta.plotting.formulas import label_of_formula
from linmeta.plotting.labels import label_of_summary, plain
from linmeta.plotting.style import PREDICTION
from linmeta.stats.law import Law
from linmeta.stats.verdicts import VERDICT_COLOURS

_MARKERS = "os^Dv<"
_FORMULA_LINES = 2  # the height of a root over a fraction


def plot_law(law: Law, *, by: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each setting's error against the fitted formula, with 95% intervals and the worst setting ringed.

    Parameters
    ----------
    law : Law
        From `check_law`, `fit_law` or `check`.
    by : str, optional
        The setting that the markers tell apart. By default it is the one along which the ratio drifts most.
    ax : Axes, optional
    """
    if not isinstance(law, Law):
        raise ValueError(f"plot_law takes the result of check_law, fit_law or check; got {type(law).__name__}.")
    if not law.worst:
        raise ValueError(f"The law was not fitted, so there is nothing to plot. {law.reason}")
    if by is None:
        by = _most_drifting(law)
    if by not in law.worst:
        raise ValueError(f"by must be one of the settings that vary, {list(law.worst)}; got {by!r}.")
    points = law.points[law.points[law.metric] > np.finfo(np.float64).tiny * 2]  # zero has no place on a log axis
    aside = points[~points["judged"]]
    worst = points[(points[list(law.worst)] == list(law.worst.values())).all(axis=1)]

    ax = axes_or_new(ax)
    _draw_settings(ax, points[points["judged"]], law.metric, by)
    if len(aside):
        ax.plot(aside["fitted"], aside[law.metric], "x", color="0.6", markersize=4, label="set aside")
    ring = VERDICT_COLOURS["violated"]
    ax.plot(worst["fitted"], worst[law.metric], "o", color=ring, fillstyle="none", markersize=12, label="worst fit")
    diagonal = [points["fitted"].min(), points["fitted"].max()]
    ax.plot(diagonal, diagonal, zorder=1, label="the law", **PREDICTION)
    ax.set(xscale="log", yscale="log")
    ax.set(xlabel=f"{label_of_formula(law.formula)}, fitted", ylabel=label_of_summary(law.metric, law.of))
    mark_round_numbers(ax.xaxis)
    mark_round_numbers(ax.yaxis)
    return add_grid_and_legend(ax, _FORMULA_LINES)


def _most_drifting(law: Law) -> str:
    """The setting whose drift uses most of its allowance, or the last one if no drift was measured."""
    drifts = law.drifts[law.drifts["name"].isin(list(law.worst))]
    if drifts.empty:
        return list(law.worst)[-1]
    shares = drifts["estimate"].abs() / drifts["allowed"]
    return str(drifts["name"].iloc[np.argmax(shares.to_numpy())])


def _draw_settings(ax: Axes, points: pd.DataFrame, metric: str, by: str) -> None:
    """Each setting's error and interval, with one marker for each run of neighbouring values of ``by``."""
    values = points[by].drop_duplicates().sort_values().to_numpy()
    groups = np.array_split(values, min(len(values), len(_MARKERS)))
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(groups)))  # beyond that it is too pale
    for group, colour, marker in zip(groups, colours, _MARKERS, strict=False):
        rows = points[points[by].isin(group)]
        ends = dict.fromkeys(f"{value:.4g}" if isinstance(value, float) else str(value) for value in group[[0, -1]])
        error = rows[metric]
        ax.plot(rows["fitted"], error, marker, color=colour, markersize=4, label=plain(f"{by} = {' to '.join(ends)}"))
        low = rows["low"].clip(lower=error / LONGEST_BAR)
        high = rows["high"].clip(upper=error * LONGEST_BAR)
        ax.vlines(rows["fitted"], low, high, color=colour, linewidth=1)
