"""Remark 1: a random start does as well as one from the moments."""

from dataclasses import replace

from matplotlib.figure import Figure

from linmeta.linear.altmingd import AltMinGD
from linmeta.plotting.success import plot_success
from linmeta.stats.bounds import check_mean, check_share
from linmeta.stats.compare import paired_ratios
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common


@claim(
    "remark1",
    source=f"{common.PAPER}, Remark 1",
    statement="From a random start AltMinGD usually (in 3 trials of 4) ends at the same error as from the method of"
    " moments.",
)
def remark1(run: Run) -> Evidence:
    starts = {
        init: AltMinGD(init=init, tol=1e-4, max_iter=run.size(250, 3000), whiten=False)
        for init in ("random", "moments")
    }
    stopped = {"stopped early": AltMinGD(init="random", max_iter=10, whiten=False)}
    table = run.sweep(starts | stopped, common.CENTRE, trials=run.size(40, 400), metric=common.condition_metrics())
    # Where they part: noiseless, with hardly more rows than unknowns.
    grid = {"m": [4, 6, 10, 16], "t": [10, 30, 100]}
    edge = run.sweep(starts, replace(common.SMALL, sigma=0), grid, trials=run.size(6, 100))
    wins = (edge["error"] < 0.01).groupby([edge["m"], edge["trial"], edge["estimator"]]).mean().unstack()
    gaps = wins["random"] - wins["moments"]

    def draw(figure: Figure) -> None:
        for ax, name in zip(common.panels(figure, 2, height=3.4), starts, strict=True):
            plot_success(edge, error=0.01, estimator=name, ax=ax).set_title(f"start: {name}")

    def keeps_up(name: str) -> Check:
        ratios = paired_ratios(table, name, "moments")["ratio"]
        return check_share(ratios <= 1.05, 0.75, quantity="share within 5% of the moment start's error")

    quantity = "share of successes from random, less that from moments"
    return Evidence(
        checks={"random start": keeps_up("random")},
        controls={"random start, 10 iterations": keeps_up("stopped early")},
        notes={f"few samples, m = {m}": check_mean(gaps[m], -0.1, 0.1, quantity=quantity) for m in grid["m"]},
        conditions=common.conditions(table),
        tables={"centre": table, "edge": edge},
        draw=draw,
    )
