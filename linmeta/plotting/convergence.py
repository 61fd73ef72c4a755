"""An estimator's progress, by iteration or by time."""

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.exceptions import ConvergenceWarning

from linmeta.arrays import Array
from linmeta.experiments import tables
from linmeta.experiments.trials import Method
from linmeta.metrics import subspace_error
from linmeta.parameters import check_choice
from linmeta.plotting.style import axes_or_new, legend, plain, styles


def trace(estimators: Mapping[Any, Any], data: Any, *, seed: int = 0, warm_up: bool = True) -> pd.DataFrame:
    """Fit iterative estimators to one sample, and record their error after each iteration.

    Parameters
    ----------
    estimators : dict of name to estimator
        Each needs a ``callback`` parameter and ``history_``.
    data : LinearSample
    seed : int
        For any ``random_state`` left at None.
    warm_up : bool
        Fit twice, so that loading compiled code is not timed.

    Returns
    -------
    DataFrame
        ``estimator``, ``iteration``, ``seconds``, ``loss`` and ``error``. The seconds leave out the start and the
        measuring.
    """
    parts = []
    for name, estimator in estimators.items():
        if "callback" not in Method(estimator).accepted:
            raise ValueError(f"{name!r} has no callback, so it has no iterations to follow.")
        errors: list[float] = []

        def record(iteration: int, basis: Array, errors: list[float] = errors) -> None:
            errors.append(subspace_error(basis, data.basis))

        method = Method(estimator, {"callback": record})
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for _ in range(1 + warm_up):
                errors.clear()
                fit = method.run(data.X, data.y, method.rank(data.basis.shape[1]), seed)
        steps = {"estimator": name, "iteration": np.arange(1, len(errors) + 1)}
        parts.append(pd.DataFrame(steps | fit.history_ | {"error": errors}))
    return pd.concat(parts, ignore_index=True)


def plot_convergence(
    traces: pd.DataFrame, x: Literal["iteration", "seconds"] = "iteration", *, ax: Axes | None = None
) -> Axes:
    """Plot the error of each estimator in a `trace`, on log axes.

    Parameters
    ----------
    traces : DataFrame
    x : {"iteration", "seconds"}
    ax : Axes, optional
    """
    check_choice("x", x, ("iteration", "seconds"))
    tables.require_columns(traces, "estimator", x, "error")
    ax, looks = axes_or_new(ax), styles(traces["estimator"])
    for name, rows in traces.groupby("estimator", sort=False):
        marked = np.unique(np.geomspace(1, len(rows), 8).round().astype(int) - 1).tolist()
        ax.plot(rows[x], rows["error"], label=plain(name), markevery=marked, **looks[name])
    ax.set(xscale="log", yscale="log", xlabel=x, ylabel="subspace error")
    ax.grid(alpha=0.25)
    legend(ax)
    return ax
