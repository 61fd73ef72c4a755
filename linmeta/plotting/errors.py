"""Error against a setting, on log axes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes

from linmeta.core.arrays import Array
from linmeta.plotting.axes import LONGEST_BAR, add_grid_and_legend, axes_or_new, mark_grid, mark_round_numbers
from linmeta.plotting.labels import label_of, label_of_summary, plain
from linmeta.plotting.style import PREDICTION, restyled, styles
from linmeta.stats import tables
from linmeta.stats.rates import Rate
from linmeta.stats.summaries import Summaries, Summary, default_summary

_CLAIM_OFFSET = 1.6  # the claimed slope is drawn this factor above the curve, so that both can be seen
_TRIALS_WIDTH = 0.6  # the share of the gap between two grid points over which the estimators are spread


def plot_error(
    table: pd.DataFrame,
    x: str,
    *,
    rate: Rate | Iterable[Rate] | Mapping[Any, Rate] | None = None,
    metric: str | None = None,
    of: Summary | None = None,
    limit: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Plot each estimator's error against ``x``, with 95% intervals.

    Parameters
    ----------
    table : DataFrame
        From `sweep`. If other settings vary too, each of their values gets its own curve.
    x : str
        A column, or a formula of columns such as "m*t". Settings at which it has one value are pooled.
    rate : Rate, or several, optional
        Each adds its fitted line, and its slope to the legend. The claimed slope is drawn beside the first.
    metric : str, optional
        By default the rate's, or "error".
    of : {"typical", "mean", "rms"} or float, optional
        The summary to draw, as in `check_rate`. By default it is the rate's, or the geometric mean, or the mean
        if an error is exactly zero. Failed trials count as the worst error.
    limit : bool
        Draw the problem's limit, if it supplied one for this metric.
    ax : Axes, optional
    """
    rates = [rate] if isinstance(rate, Rate) else list(rate.values() if isinstance(rate, Mapping) else rate or ())
    metric = metric or (rates[0].metric if rates else "error")
    if any((each.x, each.metric) != (x, metric) for each in rates):
        raise ValueError(f"The rate is of {rates[0].metric!r} against {rates[0].x!r}, not {metric!r} against {x!r}.")
    table = tables.with_axis(table, x, metric)
    errors, _ = tables.scores(table, metric)
    curves = _curves(table, x, metric, errors)
    if of is None and rates and rates[0].of != "typical":
        of = rates[0].of
    of = default_summary(of, errors)

    ax = axes_or_new(ax)
    style_of = styles(name for name, _ in curves)
    rate_of = {str(each.estimator or metric): each for each in rates}
    for name, rows in curves:
        _draw_curve(ax, name, rows, of, style_of[name], rate_of.get(name))
    if rates and np.isfinite(rates[0].slope):
        _draw_claimed_slope(ax, rates[0])
    if limit and (bound := tables.limits(table, x, metric)) is not None:
        ax.plot(*bound, color="0.75", linewidth=4, zorder=1, label=plain(table.attrs.get("limit_name", "limit")))
    return _finish(ax, tables.numbers(table, x), x, label_of_summary(tables.metric_name(table, metric), of))


def _draw_curve(ax: Axes, name: str, rows: pd.DataFrame, of: Summary, style: dict[str, Any], rate: Rate | None) -> None:
    """The summary and its interval at each x. The points are joined, or else the rate's line runs through them."""
    grid, point = np.unique(rows["x"], return_inverse=True)
    summaries = Summaries(rows["value"].to_numpy(), point, np.arange(len(rows)), of)
    is_positive = np.bincount(point, rows["value"]) > 0  # zero has no place on a log axis
    middle = np.where(is_positive, np.exp(summaries.logs), np.nan)
    reach = np.exp(np.minimum(summaries.half_widths(), np.log(LONGEST_BAR)))
    # Hollow, so that equal curves do not hide each other.
    style = restyled(style, fillstyle="none", markersize=1.2 * rcParams["lines.markersize"])
    if rate is None:
        ax.plot(grid, middle, label=plain(name), **style)
    else:
        ax.plot(grid, middle, label=f"{plain(name)}: slope {rate.slope:z.2f}", **restyled(style, linestyle="none"))
        ax.plot(grid, np.exp(rate.intercept) * grid**rate.slope, linewidth=1.2, **restyled(style, marker=""))
    ax.vlines(grid, middle / reach, middle * reach, color=style["color"], linewidth=1.2)


def _draw_claimed_slope(ax: Axes, rate: Rate) -> None:
    grid = rate.points[rate.x].to_numpy()
    first_error = rate.points[rate.metric].iloc[0]
    claimed = _CLAIM_OFFSET * first_error * (grid / grid[0]) ** rate.exponent
    ax.plot(grid, claimed, label=f"claimed slope {rate.exponent:g}", **PREDICTION)


def plot_trials(table: pd.DataFrame, x: str, *, metric: str = "error", ax: Axes | None = None) -> Axes:
    """Plot every trial's error against ``x``, the estimators side by side. Failed trials are at the worst error.

    Parameters
    ----------
    table : DataFrame
    x, metric : str
    ax : Axes, optional
    """
    table = tables.with_axis(table, x, metric)
    errors, _ = tables.scores(table, metric)
    curves = _curves(table, x, metric, errors)
    grid = np.unique(tables.numbers(table, x))
    in_logs = grid[0] > 0
    gap = np.diff(np.log(grid) if in_logs else grid).min() if len(grid) > 1 else 0.5

    ax = axes_or_new(ax)
    style_of = styles(name for name, _ in curves)
    for position, (name, rows) in enumerate(curves):
        shift = _TRIALS_WIDTH * gap * ((position + 0.5) / len(curves) - 0.5)
        shifted = rows["x"] * np.exp(shift) if in_logs else rows["x"] + shift
        style = restyled(style_of[name], linestyle="none", markersize=4, alpha=0.7)
        ax.plot(shifted, rows["value"].where(rows["value"] > 0), label=plain(name), **style)
    return _finish(ax, grid, x, label_of(tables.metric_name(table, metric)))


def _curves(table: pd.DataFrame, x: str, metric: str, errors: Array) -> list[tuple[str, pd.DataFrame]]:
    """A name and the columns "x" and "value", for each estimator at each value of the other settings."""
    table = table.reset_index(drop=True)
    others = tables.other_settings(table, x, metric)
    points = pd.DataFrame({"x": tables.numbers(table, x), "value": errors})
    names = tables.estimator_names(table, metric)
    keys = [names, *(table[setting] for setting in others)]
    curves = []
    for (name, *values), rows in points.groupby(keys, sort=False, dropna=False):
        settings = [f"{setting} = {value}" for setting, value in zip(others, values, strict=True)]
        curves.append((", ".join([str(name), *settings]), rows))
    return curves


def _finish(ax: Axes, grid: Array, x: str, ylabel: str) -> Axes:
    ax.set(xscale="log" if grid.min() > 0 else "linear", yscale="log", xlabel=label_of(x), ylabel=ylabel)
    mark_grid(ax.xaxis, grid)
    mark_round_numbers(ax.yaxis)
    return add_grid_and_legend(ax)
