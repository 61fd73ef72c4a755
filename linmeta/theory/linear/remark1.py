"""Remark 1: a random start does as well as one from the moments."""

from dataclasses import replace

import pandas as pd
from matplotlib.figure import Figure

from linmeta.linear.altmingd import AltMinGD
from linmeta.plotting.success import plot_success
from linmeta.stats.bounds import check_mean, check_share
from linmeta.stats.compare import paired_ratios
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.paper import CENTRE, PAPER, SMALL


@claim(
    "remark1",
    source=f"{PAPER}, Remark 1, at settings of ours",
    statement="A random start works just as well as one from the moments. We read this as: in 9 trials of 10, AltMinGD "
    "ends within 5% of the same error.",
)
def remark1(run: Run) -> Evidence:
    starts = {init: AltMinGD(init=init, tol=1e-4, max_iter=3000, whiten=False) for init in ("random", "moments")}
    problem = run.size(replace(CENTRE, d=40, r=3, t=100), CENTRE)
    table = run.sweep(starts, problem, trials=run.size(200, 400), metric=condition_metrics())
    # Where they part: noiseless, with hardly more rows than unknowns.
    grid = {"m": [4, 6, 10, 16], "t": [10, 30, 100], "max_iter": [run.size(250, 1000)]}
    edge = run.sweep(starts, replace(SMALL, sigma=0), grid, trials=run.size(6, 60))
    wins = (edge["error"] < 0.01).groupby([edge["m"], edge["trial"], edge["estimator"]]).mean().unstack()
    gaps = wins["random"] - wins["moments"]

    def draw(figure: Figure) -> None:
        for ax, name in zip(panels(figure, 2, height=3.4), starts, strict=True):
            plot_success(edge, error=0.01, estimator=name, ax=ax).set_title(f"start: {name}")

    pairs = paired_ratios(table, "random", "moments")
    level = (pairs["ratio"] <= 1.05) & ~pairs["failed"]

    def keeps_up(flags: pd.Series) -> Check:
        return check_share(flags, 0.9, quantity="share within 5% of the moment start's error")

    quantity = "share of successes from random, less that from moments"
    return Evidence(
        checks={"random start": keeps_up(level)},
        controls={"a start that fails in one trial of five": keeps_up(level & (pairs["trial"] % 5 != 0))},
        notes={f"few samples, m = {m}": check_mean(gaps[m], -0.1, 0.1, quantity=quantity) for m in grid["m"]},
        conditions=conditions(table),
        tables={"centre": table, "edge": edge},
        draw=draw,
    )
