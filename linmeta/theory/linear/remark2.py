"""Remark 2: the error on a new task."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.plotting.errors import plot_error
from linmeta.stats.bounds import check_mean
from linmeta.stats.rates import Rate, check_rate
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common

_NEW_ROWS, _NEW_TASKS = 12, 500
_ADAPTED, _ALONE = "new-task error", "error without the subspace"


def new_task_error(kind: str, basis: Array, truth: Array, fit: Any, data: Any, rng: np.random.Generator) -> float:
    """The mean of ||estimate - w||^2 over new tasks: adapted, alone by least squares, or by the formula."""
    new = replace(data.problem, t=_NEW_TASKS, m=_NEW_ROWS).sample(rng, basis=truth)
    if kind == "formula":
        missed, r = np.mean(np.sum((new.coef - new.coef @ basis @ basis.T) ** 2, axis=1)), basis.shape[1]
        return float(missed + (missed + data.problem.sigma**2) * r / (_NEW_ROWS - r - 1))
    if kind == _ADAPTED:
        estimate = np.asarray(fit.set_params(device=None).adapt(new.X, new.y).coef_)
    else:
        estimate = (new.X.mT @ np.linalg.solve(new.X @ new.X.mT, new.y[..., None]))[..., 0]
    return float(np.mean(np.sum((estimate - new.coef) ** 2, axis=1)))


def _experiment(run: Run) -> pd.DataFrame:
    metric = {
        kind: partial(new_task_error, kind) for kind in (_ADAPTED, _ALONE, "formula")
    } | common.condition_metrics()
    # Few training rows, so that the subspace's own error is a fair part of the whole.
    problem, grid = replace(common.SMALL, t=40), {"sigma": [0.01, 0.02, 0.04, 0.08]}
    return run.sweep(common.estimators("AltMinGD", tol=1e-6), problem, grid, trials=run.size(16, 200), metric=metric)


@claim(
    "remark2-exact",
    source=f"linmeta, sharpening {common.PAPER}, Remark 2",
    statement="Given U and b = ||(I - U U') w||, a new task with n samples has the mean squared error "
    "b^2 + (b^2 + sigma^2) r / (n - r - 1). So it needs n of the order of r, not d, and the error scales as sigma^2.",
)
def remark2_exact(run: Run) -> Evidence:
    table = _experiment(run)
    ratios = table[[_ADAPTED, _ALONE]].div(table["formula"], axis=0).groupby(table["trial"]).mean()
    ours, alone = (
        check_mean(ratios[name], 0.92, 1.08, geometric=True, quantity="error over formula") for name in ratios
    )
    rate = check_rate(table, "sigma", 2, metric=_ADAPTED, ceiling=None)
    return Evidence(
        checks={"the formula": ours, "the power of sigma": rate},
        controls={"regression without the subspace": alone},
        conditions=common.conditions(table) | {"n / r": _NEW_ROWS / common.SMALL.r},
        tables={"sigma": table},
        draw=lambda figure: plot_error(table, "sigma", rate=rate, ax=figure.add_subplot()),
    )


@claim(
    "remark2-printed",
    source=f"{common.PAPER}, Remark 2",
    statement="A new task's mean squared error is O~((sigma / sqrt(lambda_r)) (mu d r^2 / (m t) + r / n)), so it grows "
    "at most in proportion to sigma.",
    expected="violated",
)
def remark2_printed(run: Run) -> Evidence:
    # Below sigma = 1 the printed factor is only loose. Above it, tasks must be long to meet Theorem 1's conditions.
    problem, grid = replace(common.SMALL, t=40, m=2000), {"sigma": [1, 2, 4, 8]}
    metric = {_ADAPTED: partial(new_task_error, _ADAPTED)} | common.condition_metrics()
    table = run.sweep(common.estimators("AltMinGD"), problem, grid, trials=run.size(6, 60), metric=metric)

    def at_most_linear(power: float) -> Rate:
        powered = table.assign(**{_ADAPTED: table[_ADAPTED] ** power})
        return check_rate(powered, "sigma", 1, side="upper", metric=_ADAPTED, ceiling=None)

    rate = at_most_linear(1)
    return Evidence(
        checks={"the power of sigma": rate},
        controls={"the error's square": at_most_linear(2)},
        notes={"the error's root": at_most_linear(0.5)},
        conditions=common.conditions(table),
        tables={"sigma": table},
        draw=lambda figure: plot_error(table, "sigma", rate=rate, ax=figure.add_subplot()),
    )
