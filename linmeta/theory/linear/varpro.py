"""VarPro finds the least-squares optimum, in passes that hardly depend on kappa."""

from dataclasses import replace

from linmeta.core.arrays import Array
from linmeta.linear.base import SubspaceEstimator
from linmeta.plotting.errors import plot_error
from linmeta.stats.bounds import check_mean
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.averages import unless_failed
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.methods import estimators
from linmeta.theory.linear.paper import CENTRE


def passes(basis: Array, truth: Array, fit: SubspaceEstimator) -> float:
    return float(fit.n_passes_)


def loss(basis: Array, truth: Array, fit: SubspaceEstimator) -> float:
    return float(fit.history_["loss"][-1])


@claim(
    "varpro",
    source="linmeta",
    statement="VarPro reaches the same loss as AltMin, and its passes over the data grow at most 3-fold from kappa = 1 "
    "to kappa = 100.",
)
def varpro(run: Run) -> Evidence:
    problem = run.size(replace(CENTRE, d=40, r=4, t=400), replace(CENTRE, t=800))
    methods = estimators("VarPro", "AltMin", "AltMinGD", tol=1e-8, max_iter=300)
    metric = {"passes": passes, "loss": loss} | condition_metrics()
    table = run.sweep(methods, problem, {"kappa": [1, 10, 100]}, trials=run.size(6, 40), metric=metric)
    counts = table.pivot_table("passes", "trial", ["estimator", "kappa"])
    growth = {
        name: check_mean(counts[name][100] / counts[name][1], high=3, geometric=True, quantity="growth in passes")
        for name in methods
    }
    losses = table.pivot_table("loss", ["trial", "kappa"], "estimator")
    gaps = abs(losses.div(losses["AltMin"], axis=0) - 1).groupby("trial").max() + 1e-16
    same = {
        name: check_mean(gaps[name], high=1e-9, geometric=True, quantity="relative gap from AltMin's loss")
        for name in methods
    }
    failed = table["status"] == "failed"
    return Evidence(
        checks={
            "the optimum": unless_failed(same["VarPro"], failed),
            "the passes": unless_failed(growth["VarPro"], failed),
        },
        controls={
            "AltMinGD's loss after 300 passes": same["AltMinGD"],
            "AltMinGD's passes, up to 300": growth["AltMinGD"],
        },
        conditions=conditions(table),
        tables={"kappa": table},
        draw=lambda figure: plot_error(table, "kappa", metric="passes", ax=figure.add_subplot()),
    )
