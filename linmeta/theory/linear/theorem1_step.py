"""Theorem 1 with its step as printed, which is not divided by the number of samples that it multiplies.

The step multiplies a sum over t/K tasks and m/2 samples, so it is in effect m kappa / (4 K), and overshoots once m is
beyond 8 K / kappa. The simulator takes any step and has no guard, so what is reported is the error itself.
"""

import math
from dataclasses import replace

import pandas as pd

from linmeta.linear.simulator import SimulatedAltMinGD
from linmeta.plotting.errors import plot_error
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.averages import check_ratio
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.paper import PAPER, SMALL

# Unit vectors of one strength have lambda_r = kappa = mu = 1.
PROBLEM = replace(SMALL, t=12_000, sigma=0.1)
SIZES = [24, 48, 96, 192, 768, 3072]
STABLE = 48  # 4 K, where the printed step is twice the normalised one


def batches(m: int) -> int:
    """The theorem's K, without its hidden constant."""
    return math.ceil(math.log(m * PROBLEM.t / (PROBLEM.d * PROBLEM.r * PROBLEM.sigma)))


@claim(
    "theorem1-step",
    source=f"{PAPER}, Theorem 1, with the step as printed",
    statement="With the step (r/t) / (2 lambda_r), Algorithm 1 meets the bound for all large m, so more samples a task "
    "do not raise its error. This concerns the printed normalisation alone: the rate holds once the step is divided by "
    "m / K, and we lack the full Theorem 9.",
    formula=r"\eta = \frac{r/t}{2 \lambda_r}",
    expected="violated",
    faithful=True,
)
def theorem1_step(run: Run) -> Evidence:
    methods = {
        "printed step": SimulatedAltMinGD(step=PROBLEM.r / PROBLEM.t / 2),
        "normalised step": SimulatedAltMinGD(),
    }
    grid = [{"m": [m], "n_batches": [batches(m)]} for m in SIZES]
    table = run.sweep(methods, PROBLEM, grid, trials=run.size(20, 100), metric=condition_metrics())

    def no_worse(name: str, m: int) -> Check:
        rows = table[table["estimator"] == name]
        by_size = pd.DataFrame({"estimator": "m = " + rows["m"].astype(str)}).join(rows[["trial", "error"]])
        return check_ratio(by_size, f"m = {m}", f"m = {STABLE}", high=1)

    larger = {m: f"m = {m}, against m = {STABLE}" for m in (192, 3072)}
    return Evidence(
        checks={name: no_worse("printed step", m) for m, name in larger.items()},
        controls={"half the samples, with the normalised step": no_worse("normalised step", STABLE // 2)},
        positive_controls={f"normalised step, {name}": no_worse("normalised step", m) for m, name in larger.items()},
        conditions=conditions(table[table["m"] >= STABLE]) | {"K": f"{batches(STABLE)} to {batches(SIZES[-1])}"},
        tables={"m": table},
        draw=lambda figure: plot_error(table.drop(columns="n_batches"), "m", ax=figure.add_subplot()),
    )
