"""Error against a setting, on log axes."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams, ticker
from matplotlib.axes import Axes

from linmeta.core.arrays import Array
from linmeta.plotting.style import axes_or_new, legend, plain, styles
from linmeta.stats import tables
from linmeta.stats.rates import Rate
from linmeta.stats.summaries import Summaries, Summary, default_summary, name_of

LABELS = {
    "t": "tasks $t$",
    "m": "samples per task $m$",
    "sigma": r"noise level $\sigma$",
    "d": "features $d$",
    "r": "rank $r$",
    "n_train": "training tasks",
    "n_support": "support rows",
    "kappa": r"condition number $\kappa$",
}
_LONGEST_BAR = 7.0  # in logarithms: a factor of 1,000 says enough, and more would flatten the plot


def label_of(column: str) -> str:
    return LABELS.get(column, plain(column))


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
    if any((own.x, own.metric) != (x, metric) for own in rates):
        raise ValueError(f"The rate is of {rates[0].metric!r} against {rates[0].x!r}, not {metric!r} against {x!r}.")
    table = tables.with_axis(table, x, metric)
    curves = list(_curves(table, x, metric))
    ax = axes_or_new(ax)
    if of is None and rates and rates[0].of != "typical":
        of = rates[0].of
    of = default_summary(of, tables.scores(table, metric)[0])
    looks, fitted = styles(name for name, _ in curves), {str(own.estimator or metric): own for own in rates}
    for name, rows in curves:
        grid, point = np.unique(rows["x"], return_inverse=True)
        summaries = Summaries(rows["value"].to_numpy(), point, np.arange(len(rows)), of)
        seen = np.bincount(point, rows["value"]) > 0  # zero has no place on a log axis
        middle = np.where(seen, np.exp(summaries.logs), np.nan)
        reach = np.exp(np.minimum(summaries.half_widths(), _LONGEST_BAR))
        look, own = looks[name], fitted.get(name)
        # Hollow, so that equal curves do not hide each other.
        look |= {"fillstyle": "none", "markersize": 1.2 * rcParams["lines.markersize"]}
        markers, line = looks[name].copy(), looks[name].copy()
        markers["linestyle"], line["marker"] = "none", ""
        label = plain(name) if own is None else f"{plain(name)}: slope {own.slope:z.2f}"
        ax.plot(grid, middle, label=label, **look if own is None else markers)
        ax.vlines(grid, middle / reach, middle * reach, color=look["color"], linewidth=1.2)
        if own is not None:
            ax.plot(grid, np.exp(own.intercept) * grid**own.slope, linewidth=1.2, **line)
    if rates and np.isfinite(rates[0].slope):
        grid, values = rates[0].points[x].to_numpy(), rates[0].points[metric].to_numpy()
        claimed = 1.6 * values[0] * (grid / grid[0]) ** rates[0].exponent
        ax.plot(
            grid,
            claimed,
            color="0.45",
            linewidth=1,
            linestyle=(0, (6, 3)),
            label=f"claimed slope {rates[0].exponent:g}",
        )
    if limit and (bound := tables.limits(table, x, metric)) is not None:
        ax.plot(*bound, color="0.75", linewidth=4, zorder=1, label=plain(table.attrs.get("limit_name", "limit")))
    measured = tables.metric_name(table, metric)
    return _finish(ax, tables.numbers(table, x), x, measured if of == "typical" else f"{measured} ({name_of(of)})")


def plot_trials(table: pd.DataFrame, x: str, *, metric: str = "error", ax: Axes | None = None) -> Axes:
    """Plot every trial's error against ``x``, the estimators side by side. Failed trials are at the worst error.

    Parameters
    ----------
    table : DataFrame
    x, metric : str
    ax : Axes, optional
    """
    table = tables.with_axis(table, x, metric)
    curves = list(_curves(table, x, metric))
    ax = axes_or_new(ax)
    looks, grid = styles(name for name, _ in curves), np.unique(tables.numbers(table, x))
    in_logs = grid[0] > 0
    gap = np.diff(np.log(grid) if in_logs else grid).min() if len(grid) > 1 else 0.5
    for position, (name, rows) in enumerate(curves):
        shift = 0.6 * gap * ((position + 0.5) / len(curves) - 0.5)
        looks[name]["linestyle"] = "none"
        at = rows["x"] * np.exp(shift) if in_logs else rows["x"] + shift
        ax.plot(at, rows["value"].where(rows["value"] > 0), label=plain(name), markersize=4, alpha=0.7, **looks[name])
    return _finish(ax, grid, x, tables.metric_name(table, metric))


def _curves(table: pd.DataFrame, x: str, metric: str) -> Iterator[tuple[str, pd.DataFrame]]:
    table = table.reset_index(drop=True)
    others = tables.other_settings(table, x, metric)
    scored = pd.DataFrame({"x": tables.numbers(table, x), "value": tables.scores(table, metric)[0]})
    names = table["estimator"] if "estimator" in table else pd.Series(metric, index=table.index)
    for (name, *values), rows in scored.groupby([names, *(table[own] for own in others)], sort=False, dropna=False):
        yield (", ".join([str(name), *(f"{own} = {value}" for own, value in zip(others, values, strict=True))]), rows)


def _finish(ax: Axes, grid: Array, x: str, measured: str) -> Axes:
    ax.set(xscale="log" if grid.min() > 0 else "linear", yscale="log", xlabel=label_of(x), ylabel=label_of(measured))
    if len(np.unique(grid)) <= 7:
        ax.set_xticks(
            np.unique(grid), [f"{value:.6g}" if value >= 100 else f"{value:.3g}" for value in np.unique(grid)]
        )
        ax.xaxis.set_minor_locator(ticker.NullLocator())
    low, high = ax.get_ylim()
    if high < 30 * low:  # too few decades to label only those
        ax.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if high > 4 * low else ticker.MaxNLocator(5))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(ticker.NullFormatter())
    ax.grid(alpha=0.25)
    legend(ax)
    return ax
