"""Corollary 2, the lower bound, and the Cramer-Rao limit that gives it a constant."""

from dataclasses import replace

import pandas as pd

from linmeta.core.arrays import Array
from linmeta.linear.bayes.empirical_bayes import EmpiricalBayes
from linmeta.metrics import subspace_error
from linmeta.plotting.errors import plot_error
from linmeta.problems.linear import LinearSample
from linmeta.stats.bounds import check_bound, check_mean
from linmeta.stats.rates import check_rate
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.methods import estimators, least_squares
from linmeta.theory.linear.paper import PAPER, SMALL

_SQUARED = "squared error over limit"
_NEAREST = ("AltMinGD", "AltMin", "VarPro", "EmpiricalBayes")


def squared_over_limit(basis: Array, truth: Array, data: LinearSample) -> float:
    return float((subspace_error(basis, truth) / data.limit) ** 2)


def peeks_at_the_truth(X: Array, y: Array, rank: int, data: LinearSample) -> Array:
    """Least squares, moved a little towards the true subspace, so that its error falls as t^-0.65."""
    basis = least_squares(X, y, rank)
    true_part = data.basis @ (data.basis.T @ basis)
    return true_part + (basis - true_part) * (200 / len(X)) ** 0.15


def drops_tasks(X: Array, y: Array, rank: int) -> Array:
    """Least squares on 60% of the tasks, whose error is 1.3 times as large."""
    count = round(0.6 * len(X))
    return least_squares(X[:count], y[:count], rank)


def _experiment(run: Run) -> pd.DataFrame:
    methods = estimators("AltMinGD", "AltMin", "VarPro", "MoM", "MoM2")
    methods |= {"EmpiricalBayes": EmpiricalBayes(None, tol=1e-3, whiten=False)}
    methods |= {"peeks": peeks_at_the_truth, "drops": drops_tasks}
    problem = replace(SMALL, d=40)
    grid = {"t": [200, 400, 800, 1600]}
    return run.sweep(methods, problem, grid, trials=run.size(40, 150), metric={_SQUARED: squared_over_limit})


def _ratios(table: pd.DataFrame, name: str) -> pd.Series:
    """Each trial's mean over the grid. A failed fit leaves NaN, which the checks refuse."""
    return table[table["estimator"] == name].groupby("trial")[_SQUARED].agg(lambda own: own.to_numpy().mean())


@claim(
    "corollary2",
    source=f"{PAPER}, Corollary 2, after Tripuraneni et al. 2021",
    statement="No estimator's error falls faster with t than the lower bound does. An experiment can try only some "
    "estimators: these are the ones that come nearest.",
    formula=r"\mathrm{error} \geq \Omega\left(\frac{\sigma}{\kappa \sqrt{\lambda_r}} \sqrt{\frac{d r}{m t}}\right)",
)
def corollary2(run: Run) -> Evidence:
    table = run.shared(_experiment)
    # The bound holds with probability 1/2, so it is a statement about the typical error.
    rates = {name: check_rate(table, "t", -0.5, name, side="lower", of="typical") for name in (*_NEAREST, "peeks")}
    return Evidence(
        controls={"peeks at the truth": rates.pop("peeks")},
        checks=rates,
        conditions={
            "d / (2 r)": float((table["d"] / (2 * table["r"])).min()),
            "m t / (r (d - r))": float((table["m"] * table["t"] / (table["r"] * (table["d"] - table["r"]))).min()),
        },
        tables={"t": table},
        draw=lambda figure: plot_error(table, "t", ax=panels(figure, 1, height=5)[0]),
    )


@claim(
    "limit-respected",
    source="linmeta",
    statement="With m well above r, no estimator comes under the Cramer-Rao limit by as much as 5%.",
    formula=r"E[\mathrm{error}^2] \geq \frac{\sigma^2 (d - r) \, \mathrm{tr}((V^\top V)^{-1})}{r (m - r)}",
)
def limit_respected(run: Run) -> Evidence:
    table = run.shared(_experiment)
    checks = {
        name: check_bound(_ratios(table, name), 0.95**2, side="lower", quantity=_SQUARED)
        for name in (*_NEAREST, "MoM", "MoM2", "peeks")
    }
    return Evidence(controls={"peeks at the truth": checks.pop("peeks")}, checks=checks)


@claim(
    "limit-attained",
    source="linmeta",
    statement="At low noise, least squares comes within 15% of the Cramer-Rao limit.",
)
def limit_attained(run: Run) -> Evidence:
    table = run.shared(_experiment)
    checks = {
        name: check_mean(_ratios(table, name), high=1.15**2, quantity=_SQUARED)
        for name in ("AltMinGD", "AltMin", "VarPro", "drops")
    }
    return Evidence(
        controls={"uses 60% of the tasks": checks.pop("drops")},
        checks=checks,
        conditions={"sigma": float(table["sigma"].max()), "m / r": float((table["m"] / table["r"]).min())},
        draw=lambda figure: plot_error(
            table[table["estimator"].isin(checks)], "t", metric=_SQUARED, ax=figure.add_subplot()
        ),
    )
