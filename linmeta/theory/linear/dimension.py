"""The exponent of the least-squares error in d, over three decades, on an X that is never drawn.

The grid keeps the rules of `exponents`: d starts at 40 r, where the limit's own slope is within 0.02 of 1/2, and d r is
at most 2% of the rows. So the full run has 2 million rows, and a dense X would take 640 GB. The start is random, since
at small d the moment matrix would take every direction of X.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.core.arrays import Array
from linmeta.linear.varpro import VarPro
from linmeta.plotting.errors import plot_error
from linmeta.problems.linear import LinearProblem
from linmeta.stats.bounds import check_mean
from linmeta.stats.rates import check_rate
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.averages import unless_failed

SMALLEST = LinearProblem(d=40, r=1, t=1, m=100, sigma=0.1, task_vectors="unit", implicit=True)
ROWS_AN_UNKNOWN = 50
LEAST_SQUARES = VarPro(init="random", whiten=False, tol=1e-5)  # tol is under a fortieth of the smallest error


def wastes_more_as_d_grows(X: ImplicitFeatures, y: Array, rank: int, rng: np.random.Generator) -> Array:
    """Least squares on a share d^-0.3 of the tasks, so that its error grows as d^0.65: a near miss of d^0.5."""
    used = round(len(y) * (X.shape[1] / SMALLEST.d) ** -0.3)
    estimator = VarPro(**LEAST_SQUARES.get_params() | {"rank": rank, "random_state": rng})
    return estimator.fit(X[:used], y[:used]).basis_


@claim(
    "dimension",
    source="linmeta",
    statement="The least-squares error grows as sqrt(d), and is within 10% of the Cramer-Rao limit at the largest d. "
    "The full run spans three decades, from d = 40 to 40,000.",
    formula=r"\frac{\|(I - U^* U^{*\top}) U\|_F}{\sqrt{r}} \propto \sqrt{d}",
)
def dimension(run: Run) -> Evidence:
    grid = run.size([40, 80, 160, 320, 640], [40, 160, 640, 2500, 10_000, 40_000])
    problem = replace(SMALLEST, t=ROWS_AN_UNKNOWN * grid[-1] // SMALLEST.m)
    table = run.sweep({"VarPro": LEAST_SQUARES}, problem, {"d": grid}, trials=run.size(20, 12))
    wasteful = run.sweep(wastes_more_as_d_grows, problem, {"d": grid}, trials=run.size(8, 6))

    def near_the_limit(results: pd.DataFrame) -> Check:
        largest = results[results["d"] == grid[-1]]
        check = check_mean(
            largest["error"].dropna() / replace(problem, d=grid[-1]).limit, 0.9, 1.1, quantity="error over the limit"
        )
        return unless_failed(check, largest["status"] == "failed")

    rate = check_rate(table, "d", 0.5)
    return Evidence(
        checks={"the exponent": rate, "the constant": near_the_limit(table)},
        controls={
            "the exponent, with tasks wasted": check_rate(wasteful, "d", 0.5),
            "the constant, with tasks wasted": near_the_limit(wasteful),
        },
        conditions={"rows over d r, at least": ROWS_AN_UNKNOWN},
        tables={"d": table, "control": wasteful},
        draw=lambda figure: plot_error(table, "d", rate=rate, ax=figure.add_subplot()),
    )
