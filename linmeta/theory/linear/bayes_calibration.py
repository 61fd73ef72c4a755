"""EmpiricalBayes knows its own rank and uncertainty."""

from dataclasses import replace
from functools import partial

import numpy as np

from linmeta.core.arrays import Array, to_host
from linmeta.linear.bayes.empirical_bayes import EmpiricalBayes
from linmeta.plotting.errors import plot_error, plot_trials
from linmeta.problems.linear import LinearSample
from linmeta.stats.bounds import check_mean, check_share
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.paper import CENTRE, SMALL

_NORMAL_QUANTILE = 1.645  # of 0.95, for a two-sided 90% interval


def coverage(
    whole: bool, basis: Array, truth: Array, fit: EmpiricalBayes, data: LinearSample, rng: np.random.Generator
) -> float:
    """The share of new rows of the fitted tasks inside the 90% interval, or inside one from the noise alone."""
    X = rng.standard_normal((data.problem.t, 4, data.problem.d))
    y = np.einsum("tjd,td->tj", X, data.coef) + data.problem.sigma * rng.standard_normal(X.shape[:2])
    low, high = map(to_host, fit.predict_interval(X))
    half = (high - low) / 2 if whole else _NORMAL_QUANTILE * fit.noise_std_
    return float(np.mean(np.abs(y - (low + high) / 2) <= half))


@claim(
    "bayes-coverage",
    source="linmeta",
    statement="The 90% predictive intervals of EmpiricalBayes cover 88 to 92% of new rows.",
)
def bayes_coverage(run: Run) -> Evidence:
    problem = run.size(replace(CENTRE, d=30, r=3, t=600, sigma=0.5), replace(CENTRE, t=2000, sigma=0.5))
    metric = {"coverage": partial(coverage, True), "noise alone": partial(coverage, False)}
    table = run.sweep(
        {"EmpiricalBayes": EmpiricalBayes(tol=1e-3)},
        problem,
        {"m": [5, 10, 25]},
        trials=40,
        metric=metric,
    )
    shares = table.fillna(dict.fromkeys(metric, 0)).groupby("m")
    return Evidence(
        checks={f"m = {m}": check_mean(rows["coverage"], 0.88, 0.92, quantity="coverage") for m, rows in shares},
        controls={
            "the noise alone, m = 5": check_mean(shares.get_group(5)["noise alone"], 0.88, 0.92, quantity="coverage")
        },
        conditions={"rows a parameter": 5 * problem.t / (problem.d * problem.r)},
        tables={"m": table},
        draw=lambda figure: plot_trials(table, "m", metric="coverage", ax=figure.add_subplot()),
    )


def chosen_rank(basis: Array, truth: Array) -> float:
    return basis.shape[1]


@claim(
    "bayes-rank",
    source="linmeta",
    statement='With rank="auto", EmpiricalBayes finds the true rank in 95% of trials where the subspace is '
    "recoverable.",
)
def bayes_rank(run: Run) -> Evidence:
    problem = replace(SMALL, task_vectors="gaussian", sigma=0.5)
    grid = [{"r": [1], "m": [4]}, {"r": [2], "m": [10]}, {"r": [4], "m": [20]}]
    table = run.sweep(
        {"EmpiricalBayes": EmpiricalBayes(tol=1e-2)},
        problem,
        grid,
        trials=run.size(80, 600),
        metric={"rank": chosen_rank},
    )
    buried = run.sweep(
        {"EmpiricalBayes": EmpiricalBayes(tol=1e-2)},
        replace(problem, m=10, kappa=1000),
        trials=8,
        metric={"rank": chosen_rank},
    )
    # The shapes have different data, so their trials are independent.
    return Evidence(
        checks={"r = 1, 2, 4": check_share(table["rank"] == table["r"], 0.95, quantity="share with the true rank")},
        controls={
            "a direction lost in the noise": check_share(
                buried["rank"] == buried["r"], 0.95, quantity="share with the true rank"
            )
        },
        conditions={"largest error at the true rank": float(table.loc[table["rank"] == table["r"], "error"].max())},
        tables={"rank": table},
        draw=lambda figure: plot_error(table.drop(columns="m"), "r", metric="rank", ax=figure.add_subplot()),
    )
