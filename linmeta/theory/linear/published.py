"""The curves that Tripuraneni, Jin and Jordan published with their code (github.com/nileshtrip/MTL)."""

from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from linmeta.core.arrays import Array
from linmeta.metrics import sin_theta
from linmeta.plotting.errors import plot_error
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.methods import estimators, least_squares
from linmeta.theory.linear.paper import CENTRE

TASKS = [400, 800, 1600, 3200]
THEIR_TRIALS = 30
ROUNDING_VARIANCE = 0.001**2 / 12  # of a number given to three decimals
# The mean and standard deviation of the sine of the largest angle.
PUBLISHED = {
    "MoM": ([0.979, 0.868, 0.635, 0.432], [0.027, 0.075, 0.034, 0.025]),
    "least squares": ([0.353, 0.234, 0.165, 0.115], [0.017, 0.008, 0.009, 0.006]),
}


def fewer_rows(X: Array, y: Array, rank: int) -> Array:
    """Least squares on 20 rows of the 25, whose error is a sixth larger."""
    return least_squares(X[:, :20], y[:, :20], rank)


def agreement(rows: pd.DataFrame, curve: str) -> Check:
    """Two-sample t statistics at each t, the largest judged after Bonferroni's correction."""
    means, spreads = np.array(PUBLISHED[curve])
    ours = rows["sine"].fillna(1.0).groupby(rows["t"]).agg(["mean", "var", "size"])
    trials = int(ours["size"].min())
    dof = trials + THEIR_TRIALS - 2
    pooled = ((THEIR_TRIALS - 1) * spreads**2 + (trials - 1) * ours["var"]) / dof
    standard_errors = np.sqrt(pooled * (1 / THEIR_TRIALS + 1 / trials) + ROUNDING_VARIANCE)
    largest = float(np.max(np.abs(ours["mean"] - means) / standard_errors))
    agrees, differs = (special.stdtrit(dof, 1 - level / (2 * len(TASKS))) for level in (0.01, 1e-4))
    return Check(
        "holds" if largest <= agrees else "violated" if largest > differs else "inconclusive",
        "largest gap from the published mean, in standard errors",
        largest,
        (largest, largest),
        f"at most {agrees:.2f}",
        f"t = {TASKS[0]} to {TASKS[-1]}, {trials} trials",
        f"Ours: {', '.join(f'{mean:.3f}' for mean in ours['mean'])}. Published: {', '.join(map(str, means))}.",
    )


@claim(
    "published-curves",
    source="Tripuraneni et al. 2021, results published with the code",
    statement="At d = 100, r = 5, m = 25 and sigma = 1, MoM and least squares (here AltMin) give the published "
    "sines of the largest angle, within sampling error.",
)
def published_curves(run: Run) -> Evidence:
    methods = estimators("MoM", "AltMin", "MoM2", tol=run.size(1e-3, 1e-5))
    methods["fewer rows"] = fewer_rows
    problem = replace(CENTRE, sigma=1)
    table = run.sweep(
        methods, problem, {"t": TASKS}, trials=run.size(8, 30), metric={"sine": sin_theta} | condition_metrics()
    )
    rows = dict(list(table.groupby("estimator")))

    def draw(figure: Figure) -> None:
        ax = figure.add_subplot()
        for (name, (means, _)), marker in zip(PUBLISHED.items(), "sD", strict=True):
            ax.plot(TASKS, means, marker, color="black", fillstyle="none", markersize=11, label=f"published {name}")
        plot_error(table[table["estimator"].isin(["MoM", "AltMin"])], "t", metric="sine", ax=ax)
        ax.set_ylabel("sine of the largest angle")

    return Evidence(
        checks={"MoM": agreement(rows["MoM"], "MoM"), "AltMin": agreement(rows["AltMin"], "least squares")},
        controls={
            "MoM2 in MoM's place": agreement(rows["MoM2"], "MoM"),
            "least squares on 20 rows a task": agreement(rows["fewer rows"], "least squares"),
        },
        conditions=conditions(table),
        tables={"t": table},
        draw=draw,
    )
