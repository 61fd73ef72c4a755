"""Remark 2: the error on a new task."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.linear.simulator import SimulatedAltMinGD, Simulation
from linmeta.plotting.errors import plot_error
from linmeta.problems.linear import LinearSample
from linmeta.stats.bounds import check_mean
from linmeta.stats.rates import Rate, check_rate
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.averages import unless_failed
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.methods import estimators
from linmeta.theory.linear.paper import PAPER, SMALL

_NEW_ROWS = 12
_NEW_TASKS = 500
_ADAPTED = "new-task error"
_EXACT = "formula"
_ASYMPTOTIC = "formula for large n"


def new_task_error(
    kind: str, basis: Array, truth: Array, data: LinearSample | Simulation, rng: np.random.Generator
) -> float:
    """The mean of ||estimate - w||^2 over new tasks: by step 4 of Algorithm 1, or by a formula."""
    new = replace(data.problem, t=_NEW_TASKS, m=_NEW_ROWS).sample(rng, basis=truth)
    if kind == _ADAPTED:
        features = new.X @ basis
        vectors = np.linalg.solve(features.mT @ features, features.mT @ new.y[..., None])[..., 0]
        return float(np.mean(np.sum((vectors @ basis.T - new.coef) ** 2, axis=1)))
    r = basis.shape[1]
    missed = np.mean(np.sum((new.coef - new.coef @ basis @ basis.T) ** 2, axis=1))
    rows = _NEW_ROWS - r - 1 if kind == _EXACT else _NEW_ROWS
    return float(missed + (missed + data.problem.sigma**2) * r / rows)


def _experiment(run: Run) -> pd.DataFrame:
    errors = {kind: partial(new_task_error, kind) for kind in (_ADAPTED, _EXACT, _ASYMPTOTIC)}
    metric = errors | condition_metrics()
    # Few training rows, so that the subspace's own error is a fair part of the whole.
    problem = replace(SMALL, t=40)
    grid = {"sigma": [0.01, 0.02, 0.04, 0.08]}
    return run.sweep(estimators("AltMinGD", tol=1e-6), problem, grid, trials=run.size(16, 200), metric=metric)


@claim(
    "remark2-exact",
    source=f"linmeta, sharpening {PAPER}, Remark 2",
    statement="Given U and b = ||(I - U U') w||, a new task with n samples has the mean squared error "
    "b^2 + (b^2 + sigma^2) r / (n - r - 1). So it needs n of the order of r, not d, and the error scales as sigma^2.",
    formula=r"E\|\hat{w} - w\|^2 = b^2 + (b^2 + \sigma^2) \frac{r}{n - r - 1}",
)
def remark2_exact(run: Run) -> Evidence:
    table = _experiment(run)

    def agrees(formula: str) -> Check:
        ratios = (table[_ADAPTED] / table[formula]).groupby(table["trial"]).mean()
        check = check_mean(ratios, 0.92, 1.08, geometric=True, quantity="error over formula")
        return unless_failed(check, table["status"] == "failed")

    rate = check_rate(table, "sigma", 2, metric=_ADAPTED, ceiling=None)
    return Evidence(
        checks={"the formula": agrees(_EXACT), "the power of sigma": rate},
        controls={"r / n in place of r / (n - r - 1)": agrees(_ASYMPTOTIC)},
        conditions=conditions(table) | {"n / r": _NEW_ROWS / SMALL.r},
        tables={"sigma": table},
        draw=lambda figure: plot_error(table, "sigma", rate=rate, ax=figure.add_subplot()),
    )


@claim(
    "remark2-printed",
    source=f"{PAPER}, Remark 2",
    statement="After Algorithm 1, a new task's mean squared error grows at most in proportion to sigma, up to a "
    "logarithm. The printed factor lacks a square: with sigma^2 / lambda_r the remark stands, and below sigma = 1 it "
    "is only loose.",
    formula=r"\tilde{O}\left(\frac{\sigma}{\sqrt{\lambda_r}} \left(\frac{\mu d r^2}{m t} + \frac{r}{m^+}\right)\right)",
    expected="violated",
    faithful=True,
)
def remark2_printed(run: Run) -> Evidence:
    # Above sigma = 1, tasks must be long to meet Theorem 1's conditions.
    problem = replace(SMALL, t=8000, m=10_000)
    metric = {_ADAPTED: partial(new_task_error, _ADAPTED)} | condition_metrics()
    algorithm = {"Algorithm 1": SimulatedAltMinGD()}
    table = run.sweep(algorithm, problem, {"sigma": [1, 2, 4, 8]}, trials=run.size(10, 60), metric=metric)

    def at_most_linear(power: float) -> Rate:
        powered = table.assign(**{_ADAPTED: table[_ADAPTED] ** power})
        return check_rate(powered, "sigma", 1, side="upper", of="mean", logs=1, metric=_ADAPTED, ceiling=None)

    rate = at_most_linear(1)
    return Evidence(
        checks={"the power of sigma": rate},
        controls={"an error that grows as sigma^1.5": at_most_linear(0.75)},
        positive_controls={"the root of the mean squared error": at_most_linear(0.5)},
        conditions=conditions(table),
        tables={"sigma": table},
        draw=lambda figure: plot_error(table, "sigma", rate=rate, ax=figure.add_subplot()),
    )
