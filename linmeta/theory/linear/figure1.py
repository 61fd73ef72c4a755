"""Figure 1: error against sigma, t and m."""

from matplotlib.figure import Figure

from linmeta.linear.bayes.empirical_bayes import EmpiricalBayes
from linmeta.plotting.errors import plot_error
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.averages import check_ratio
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.methods import PAPERS_SIX, estimators
from linmeta.theory.linear.paper import CENTRE, PAPER


@claim(
    "figure1",
    source=f"{PAPER}, Figure 1, at settings of ours",
    statement="AltMinGD, AltMin and BM-GD have a significantly smaller error than MoM and MoM2. We read this as: at "
    "most half, at every sigma, t and m drawn.",
)
def figure1(run: Run) -> Evidence:
    methods = estimators(*PAPERS_SIX, "VarPro", tol=run.size(1e-4, 1e-6), max_iter=run.size(200, 3000))
    methods["EmpiricalBayes"] = EmpiricalBayes(None, tol=1e-2, whiten=False)
    methods["one step"] = estimators("AltMinGD", max_iter=1)["AltMinGD"]
    grids = {
        "sigma": run.size([0.01, 0.05, 0.25], [0.001, 0.004, 0.016, 0.064, 0.25]),
        "t": run.size([200, 400, 800], [200, 400, 800, 1600, 3200, 6400]),
        "m": run.size([25, 50, 100], [25, 50, 100, 200, 400]),
    }
    table = run.sweep(
        methods,
        CENTRE,
        [{x: grid} for x, grid in grids.items()],
        trials=run.size(5, 12),
        metric=condition_metrics(),
    )

    def draw(figure: Figure) -> None:
        for ax, x in zip(panels(figure, 3, height=5.2), grids, strict=True):
            others = [table[name] == getattr(CENTRE, name) for name in grids if name != x]
            plot_error(table[others[0] & others[1] & (table["estimator"] != "one step")], x, ax=ax)

    pairs = [(first, second) for first in ("AltMinGD", "AltMin", "BMGD") for second in ("MoM", "MoM2")]
    return Evidence(
        checks={" and ".join(pair): check_ratio(table, *pair, high=0.5) for pair in pairs},
        controls={"one step of AltMinGD": check_ratio(table, "one step", "MoM2", high=0.5)},
        notes={"AltMinGDS and AltMinGD": check_ratio(table, "AltMinGDS", "AltMinGD", high=1.05)},
        conditions=conditions(table),
        tables={"curves": table},
        draw=draw,
    )
