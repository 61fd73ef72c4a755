"""An estimator's progress, by iteration or by time."""

from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from linmeta.core.parameters import check_choice, check_number
from linmeta.plotting.axes import add_grid_and_legend, axes_or_new
from linmeta.plotting.labels import plain
from linmeta.plotting.style import PREDICTION, styles
from linmeta.stats import tables

_MARKERS_A_CURVE = 8


def plot_convergence(
    traces: pd.DataFrame,
    x: Literal["iteration", "seconds"] = "iteration",
    *,
    factor: float | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the error of each run in a `trace` on semilog axes, where linear convergence is a straight line.

    Parameters
    ----------
    traces : DataFrame
    x : {"iteration", "seconds"}
    factor : float, optional
        Draw the line of an error that shrinks by this factor an iteration.
    ax : Axes, optional
    """
    check_choice("x", x, ("iteration", "seconds"))
    tables.require_columns(traces, "estimator", x, "error")
    if factor is not None and x != "iteration":
        raise ValueError("A factor is drawn against the iterations, not the seconds.")
    ax = axes_or_new(ax)
    style_of = styles(traces["estimator"])
    for name, rows in traces.groupby("estimator", sort=False, observed=True):
        first, *others = _runs(rows)
        marked = np.unique(np.linspace(0, len(first) - 1, _MARKERS_A_CURVE).round().astype(int)).tolist()
        ax.plot(first[x], first["error"], label=plain(name), markevery=marked, zorder=3, **style_of[name])
        for run in others:
            ax.plot(run[x], run["error"], color=style_of[name]["color"], linewidth=0.6, alpha=0.4)
    measured = tables.metric_name(traces, "error") if "error_metric" in traces else "subspace error"
    ax.set(yscale="log", xlabel=x, ylabel=plain(measured))
    if factor is not None:
        factor = check_number("factor", factor, 0, 1, above=True)
        iterations = np.unique(traces[x])
        claimed = traces["error"].max() * factor ** (iterations - iterations[0])
        ax.set_ylim(ax.get_ylim())  # the runs set the range
        ax.plot(iterations, claimed, label=f"factor {factor:.3g}", **PREDICTION)
    return add_grid_and_legend(ax)


def _runs(rows: pd.DataFrame) -> list[pd.DataFrame]:
    """Each run's rows, in order. Traces that were joined repeat their trials' numbers, and are told apart too."""
    rows = rows.reset_index(drop=True).assign(trial=lambda table: table.get("trial", 0))
    if "iteration" not in rows:
        return [run for _, run in rows.groupby("trial", sort=False)]
    repeat = rows.groupby(["trial", "iteration"]).cumcount()
    if repeat.any():
        repeat = (rows["iteration"].diff() <= 0).cumsum()
    return [run.sort_values("iteration") for _, run in rows.groupby(["trial", repeat], sort=False)]
