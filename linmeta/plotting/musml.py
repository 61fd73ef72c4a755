"""Figures 1, 3 and 7 of the MUSML paper, for any adapted fit."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from linmeta.core.arrays import Array, to_host
from linmeta.meta.estimator import MetaLearner
from linmeta.meta.subspaces import MUSML
from linmeta.plotting.axes import axes_or_new
from linmeta.plotting.labels import plain
from linmeta.plotting.style import numbered_style, restyled

_MOST_IN_LEGEND = 6  # more subspaces or starts would cover the plot
_SHORT_STEP = 1e-6  # as a share of the largest parameter


def _parameters(adapted: MetaLearner) -> Array:
    if not hasattr(adapted, "coef_"):
        raise ValueError("This plot shows adapted tasks: pass fit.adapt(X_support, y_support).")
    return to_host(adapted.coef_)


def _component_name(adapted: MetaLearner, number: int) -> str:
    return f"subspace {number}" if isinstance(adapted, MUSML) else f"start {number}"


def plot_subspaces(adapted: MetaLearner, truth: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Task parameters with the learned subspaces of dimension 1, or a baseline's starts (Figure 1).

    A model with more than two parameters is drawn on the tasks' two leading singular vectors.

    Parameters
    ----------
    adapted : MUSML, MAML or TSAMAML
        The result of ``adapt``.
    truth : array-like of shape (tasks, parameters), optional
        The true parameters, drawn as crosses.
    ax : matplotlib.axes.Axes, optional
    """
    coef = _parameters(adapted)
    if min(coef.shape) < 2:
        raise ValueError(f"This plot needs at least two tasks and two parameters; coef_ has shape {coef.shape}.")
    is_plane = coef.shape[1] == 2
    view = np.eye(2) if is_plane else np.linalg.svd(coef, full_matrices=False)[2][:2].T
    used = np.unique(adapted.assignments_)

    ax = axes_or_new(ax)
    if truth is not None:
        ax.plot(*(np.asarray(truth) @ view).T, "x", color="0.6", markersize=4, label="true")
    for k in used:
        points = coef[adapted.assignments_ == k] @ view
        label = _component_name(adapted, k) if len(used) <= _MOST_IN_LEGEND else None
        style = numbered_style(k)
        ax.plot(*points.T, markersize=4, markerfacecolor="none", label=label, **restyled(style, linestyle=""))
        if isinstance(adapted, MUSML) and adapted.bases_[k].shape[1] == 1:
            origin = to_host(adapted.origin_) @ view
            direction = to_host(adapted.bases_[k])[:, 0] @ view
            # Both points that fix the line count in the plot's range, so they are taken among the tasks.
            centre = origin + direction * ((points.mean(axis=0) - origin) @ direction) / (direction @ direction)
            nearby = centre + direction / abs(direction).max() * _SHORT_STEP * abs(coef).max()
            ax.axline(tuple(centre), tuple(nearby), linewidth=1, **restyled(style, marker=""))
    if hasattr(adapted, "starts_"):
        ax.plot(*(to_host(adapted.starts_) @ view).T, "k*", markersize=10, label="learned starts")
    names = ("$w_1$", "$w_2$") if is_plane else ("first singular vector", "second singular vector")
    ax.set(xlabel=names[0], ylabel=names[1])
    ax.legend(fontsize="small")
    return ax


def plot_assignments(assignments: ArrayLike, groups: ArrayLike, *, ax: Axes | None = None) -> Axes:
    """The share of each group's tasks that went to each subspace, as a heat map (Figure 3).

    Parameters
    ----------
    assignments : array-like of int, shape (tasks,)
        ``assignments_`` of a fit, or the ``assignment`` column of ``evaluate``.
    groups : array-like of shape (tasks,)
        Each task's true subspace or domain.
    ax : matplotlib.axes.Axes, optional
    """
    chosen, known = np.asarray(assignments), np.asarray(groups)
    if chosen.ndim != 1 or chosen.shape != known.shape:
        raise ValueError(f"Give one assignment and one group for each task; got {chosen.shape} and {known.shape}.")
    table = pd.crosstab(known, chosen, normalize="index").reindex(columns=range(chosen.max() + 1), fill_value=0)
    ax = axes_or_new(ax)
    ax.imshow(table, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(table.to_numpy()):
        ax.text(column, row, f"{share:.0%}", ha="center", va="center", color="white" if share > 0.6 else "black")
    ax.set_xticks(table.columns)
    ax.set_yticks(range(len(table)), map(plain, table.index))
    ax.set(xlabel="learned subspace", ylabel="tasks' group")
    return ax


def plot_singular_values(adapted: MetaLearner, count: int = 6, *, ax: Axes | None = None) -> Axes:
    """The singular values of the parameters of each subspace's tasks, relative to the largest (Figure 7).

    Parameters
    ----------
    adapted : MUSML, MAML or TSAMAML
        The result of ``adapt``.
    count : int
        How many to show.
    ax : matplotlib.axes.Axes, optional
    """
    coef = _parameters(adapted)
    ax = axes_or_new(ax)
    for k in np.unique(adapted.assignments_):
        values = np.linalg.svd(coef[adapted.assignments_ == k], compute_uv=False)[:count]
        style = restyled(numbered_style(k), markerfacecolor="none", label=_component_name(adapted, k))
        ax.plot(np.arange(len(values)) + 1, values / (values[0] or 1), **style)
    ax.set_xticks(np.arange(min(count, *coef.shape)) + 1)
    ax.set(xlabel="index", ylabel="singular value / largest")
    ax.legend(fontsize="small")
    return ax
