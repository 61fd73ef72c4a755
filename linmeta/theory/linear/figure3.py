"""Figure 3: iterations against the tasks' diversity."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from linmeta.core.arrays import Array
from linmeta.experiments.traces import trace
from linmeta.linear.base import SubspaceEstimator
from linmeta.plotting.convergence import plot_convergence
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.averages import check_ratio
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.methods import estimators
from linmeta.theory.linear.paper import CENTRE, PAPER


def iterations(basis: Array, truth: Array, fit: SubspaceEstimator) -> float:
    return float(fit.n_iter_)


@claim(
    "figure3",
    source=f"{PAPER}, Figure 3, at settings of ours",
    statement="AltMin needs fewer iterations than AltMinGD, and AltMinGD fewer than BM-GD (on average over three "
    "levels of diversity). As tasks are replaced by copies of one, AltMin's count grows least.",
)
def figure3(run: Run) -> Evidence:
    problem = replace(CENTRE, t=400, sigma=0.01)
    shares = [0.0, 0.3, 0.6]
    methods = estimators("AltMin", "AltMinGD", "BMGD", tol=1e-4, max_iter=20_000)
    metric = {"iterations": iterations} | condition_metrics()
    table = run.sweep(methods, problem, {"duplicates": shares}, trials=run.size(5, 30), metric=metric)
    counts = table.pivot_table("iterations", ["estimator", "trial"], "duplicates")
    growth = (counts[shares[-1]] / counts[0.0]).rename("growth").reset_index()
    average = np.exp(np.log(counts).mean(axis=1, skipna=False)).rename("iterations").reset_index()
    slowed = average.assign(iterations=average["iterations"] * np.where(average["estimator"] == "AltMinGD", 2, 1))
    drawn = estimators(*methods, "AltMinGDS", "VarPro", tol=1e-4, max_iter=run.size(300, 3000))
    samples = [replace(problem, duplicates=share).sample(run.seed) for share in shares]
    traces = [trace(drawn, data, seed=run.seed, warm_up=False) for data in samples]

    def draw(figure: Figure) -> None:
        for ax, own, data in zip(panels(figure, 3), traces, samples, strict=True):
            plot_convergence(own, ax=ax).set_title(rf"{data.problem.duplicates:.0%} copies: $\mu$ = {data.mu:.1f}")

    return Evidence(
        checks={
            "AltMin before AltMinGD": check_ratio(table, "AltMin", "AltMinGD", high=1, metric="iterations"),
            "AltMinGD before BM-GD": check_ratio(average, "AltMinGD", "BMGD", high=1, metric="iterations"),
            "AltMin slows less than AltMinGD": check_ratio(growth, "AltMin", "AltMinGD", high=1, metric="growth"),
            "AltMin slows less than BM-GD": check_ratio(growth, "AltMin", "BMGD", high=1, metric="growth"),
        },
        controls={"AltMinGD at half its speed": check_ratio(slowed, "AltMinGD", "BMGD", high=1, metric="iterations")},
        notes={
            "AltMinGD before BM-GD, at every level": check_ratio(table, "AltMinGD", "BMGD", high=1, metric="iterations")
        },
        conditions=conditions(table),
        tables={"iterations": table},
        draw=draw,
    )
