"""Corollary 2, the lower bound, and the Cramer-Rao limit that gives it a constant."""

from dataclasses import replace
from typing import Any

import pandas as pd

from linmeta.core.arrays import Array
from linmeta.linear.bayes.empirical_bayes import EmpiricalBayes
from linmeta.metrics import subspace_error
from linmeta.plotting.errors import plot_error
from linmeta.stats.bounds import check_bound, check_mean
from linmeta.stats.rates import check_rate
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common

_SQUARED = "squared error over limit"


def squared_over_limit(basis: Array, truth: Array, data: Any) -> float:
    return float((subspace_error(basis, truth) / data.limit) ** 2)


def peeks_at_the_truth(X: Array, y: Array, rank: int, data: Any) -> Array:
    """Least squares, moved towards the true subspace the more the larger t is."""
    basis = common.least_squares(X, y, rank)
    true_part = data.basis @ (data.basis.T @ basis)
    return true_part + (basis - true_part) * 5 / len(X) ** 0.5


def _experiment(run: Run) -> pd.DataFrame:
    methods = common.estimators("AltMinGD", "AltMin", "VarPro", "MoM", "MoM2")
    methods |= {"EmpiricalBayes": EmpiricalBayes(None, tol=1e-3, whiten=False), "control": peeks_at_the_truth}
    problem, grid = replace(common.SMALL, d=40), {"t": [200, 400, 800, 1600]}
    return run.sweep(methods, problem, grid, trials=run.size(28, 150), metric={_SQUARED: squared_over_limit})


def _ratios(table: pd.DataFrame, name: str) -> pd.Series:
    return table[table["estimator"] == name].groupby("trial")[_SQUARED].agg(lambda own: own.to_numpy().mean())


@claim(
    "corollary2",
    source=f"{common.PAPER}, Corollary 2, after Tripuraneni et al. 2021",
    statement="No estimator's error falls faster than sigma sqrt(d r / (m t)). With m well above r, none comes under "
    "the Cramer-Rao limit, error^2 = sigma^2 (d - r) trace((V'V)^-1) / (r (m - r)), by as much as 5%.",
)
def corollary2(run: Run) -> Evidence:
    table = run.shared(_experiment)
    names = table["estimator"].unique()
    rates = {name: check_rate(table, "t", -0.5, name, side="lower") for name in names}
    limits = {name: check_bound(_ratios(table, name), 0.95**2, side="lower", quantity=_SQUARED) for name in names}
    return Evidence(
        # The moment methods lie many times above the limit, so their slopes cannot threaten it.
        checks={f"{name}, rate": rates[name] for name in names[:-1] if not name.startswith("MoM")}
        | {f"{name}, limit": limits[name] for name in names[:-1]},
        controls={"peeks at the truth, rate": rates["control"], "peeks at the truth, limit": limits["control"]},
        conditions={
            "d / (2 r)": float((table["d"] / (2 * table["r"])).min()),
            "m t / (r (d - r))": float((table["m"] * table["t"] / (table["r"] * (table["d"] - table["r"]))).min()),
        },
        tables={"t": table},
        draw=lambda figure: plot_error(table, "t", ax=common.panels(figure, 1, height=5)[0]),
    )


@claim(
    "limit-attained",
    source="linmeta",
    statement="At low noise, least squares comes within 15% of the Cramer-Rao limit.",
)
def limit_attained(run: Run) -> Evidence:
    table = run.shared(_experiment)
    checks = {
        name: check_mean(_ratios(table, name), high=1.15**2, quantity=_SQUARED)
        for name in ("AltMinGD", "AltMin", "VarPro", "MoM2")
    }
    return Evidence(
        controls={"MoM2": checks.pop("MoM2")},
        checks=checks,
        conditions={"sigma": float(table["sigma"].max()), "m / r": float((table["m"] / table["r"]).min())},
        draw=lambda figure: plot_error(
            table[table["estimator"].isin(checks)], "t", metric=_SQUARED, ax=figure.add_subplot()
        ),
    )
