"""Error against a formula. Where the law is right, all settings collapse onto one line."""

import numpy as np
from matplotlib import colormaps, ticker
from matplotlib.axes import Axes

from linmeta.plotting.style import axes_or_new, legend, plain
from linmeta.stats.law import Law
from linmeta.stats.summaries import name_of

_MOST_GROUPS = 6
_MARKERS = "os^Dv<"
_LONGEST_BAR = 1000  # a factor: more would flatten the plot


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
        drifts = law.drifts.assign(size=law.drifts["estimate"].abs() / law.drifts["allowed"]).sort_values("size")
        by = str([*law.worst, *(name for name in drifts["name"] if name in law.worst)][-1])
    if by not in law.worst:
        raise ValueError(f"by must be one of the settings that vary, {list(law.worst)}; got {by!r}.")
    ax = axes_or_new(ax)
    points = law.points[law.points[law.metric] > np.finfo(np.float64).tiny * 2]  # zero has no place on a log axis
    judged = points[points["judged"]]
    values = judged[by].drop_duplicates().sort_values().to_numpy()
    groups = np.array_split(values, min(len(values), _MOST_GROUPS))
    colours = colormaps["viridis"](np.linspace(0, 0.85, len(groups)))
    for group, colour, marker in zip(groups, colours, _MARKERS, strict=False):
        own = judged[judged[by].isin(group)]
        ends = dict.fromkeys(f"{value:.4g}" if isinstance(value, float) else str(value) for value in group[[0, -1]])
        error = own[law.metric]
        ax.plot(own["fitted"], error, marker, color=colour, markersize=4, label=plain(f"{by} = {' to '.join(ends)}"))
        bar = own["low"].clip(lower=error / _LONGEST_BAR), own["high"].clip(upper=error * _LONGEST_BAR)
        ax.vlines(own["fitted"], *bar, color=colour, linewidth=1)
    if len(aside := points[~points["judged"]]):
        ax.plot(aside["fitted"], aside[law.metric], "x", color="0.6", markersize=4, label="set aside")
    worst = points[(points[list(law.worst)] == list(law.worst.values())).all(axis=1)]
    ax.plot(
        worst["fitted"], worst[law.metric], "o", color="#b03a00", fillstyle="none", markersize=12, label="worst fit"
    )
    line = [points["fitted"].min(), points["fitted"].max()]
    ax.plot(line, line, color="0.45", linewidth=1, zorder=1, label="the law")
    measured = law.metric if law.of == "typical" else f"{law.metric} ({name_of(law.of)})"
    ax.set(xscale="log", yscale="log", xlabel=plain(f"{law.formula}, fitted"), ylabel=plain(measured))
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_minor_formatter(ticker.LogFormatterSciNotation(minor_thresholds=(1, 0.3)))
    ax.grid(alpha=0.25)
    legend(ax)
    return ax
