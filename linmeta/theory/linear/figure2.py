"""Figure 2: whether BM-GD is less stable at low noise."""

from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from linmeta.core.arrays import Array
from linmeta.linear.altmingd import AltMinGD, AltMinGDS
from linmeta.linear.bmgd import BMGD
from linmeta.plotting.errors import plot_trials
from linmeta.plotting.success import plot_shares
from linmeta.stats.bounds import check_mean
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common

_LOW, _HIGH = 0.003, 0.3


class _AtStep:
    """A gradient method at a fixed multiple of AltMinGD's own step, r / (2 m t lambda_1)."""

    def __init__(self, kind: type, iterations: int) -> None:
        self.kind, self.iterations = kind, iterations

    def __call__(self, X: Array, y: Array, rank: int, data: Any, multiple: float = 1.0) -> Any:
        step = multiple * rank / (2 * y.size * data.lambda_1)
        return self.kind(rank, step=step, max_iter=self.iterations, tol=1e-5, whiten=False).fit(X, y)


@claim(
    "figure2",
    source=f"{common.PAPER}, Figure 2 and Section 5, at settings of ours",
    statement="BM-GD is unstable at low noise: over a range of fixed steps, more of its runs diverge at sigma = 0.003 "
    "than at sigma = 0.3, by at least a tenth of all runs.",
    expected="violated",
)
def figure2(run: Run) -> Evidence:
    problem = run.size(replace(common.SMALL, t=100, task_vectors="gaussian"), common.CENTRE)
    methods = {kind.__name__: _AtStep(kind, run.size(150, 1000)) for kind in (BMGD, AltMinGD, AltMinGDS)}
    steps = [2.0**power for power in range(7)]
    table = run.sweep(methods, problem, {"sigma": [_LOW, 0.03, _HIGH], "multiple": steps}, trials=run.size(6, 30))
    table["diverged"] = table["message"].str.startswith("DivergenceError")
    shares = table.pivot_table("diverged", "trial", ["estimator", "sigma"])

    def more_at_low_noise(own: pd.DataFrame) -> Check:
        return check_mean(own[_LOW] - own[_HIGH], 0.1, quantity="share diverged at low noise, less that at high noise")

    def draw(figure: Figure) -> None:
        *maps, trials = common.panels(figure, 3, height=3.8)
        for ax, name in zip(maps, methods, strict=False):
            rows = table[table["estimator"] == name]
            plot_shares(rows["diverged"], rows["multiple"], rows["sigma"], "share diverged", ax).set(
                title=name, xlabel="step over AltMinGD's own"
            )
        plot_trials(table[table["multiple"] == 2], "sigma", ax=trials).set_title("trials at twice that step")

    gap = (shares["BMGD"] - shares["AltMinGD"])[_LOW]
    return Evidence(
        checks={"BM-GD": more_at_low_noise(shares["BMGD"])},
        controls={"AltMinGD, which the paper calls stable": more_at_low_noise(shares["AltMinGD"])},
        notes={
            "BM-GD diverges at steps that AltMinGD bears": check_mean(
                gap, 0.1, quantity="its share diverged, less AltMinGD's"
            )
        },
        conditions={"start": "MoM2, with factors of equal norm. The paper does not give its own."},
        tables={"runs": table},
        draw=draw,
    )
