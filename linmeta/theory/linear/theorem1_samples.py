"""Theorem 1: the samples that exact recovery takes."""

from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from linmeta.experiments.thresholds import sample_complexity
from linmeta.linear.simulator import SimulatedAltMinGD, Simulation
from linmeta.plotting.success import plot_thresholds
from linmeta.problems.linear import LinearProblem
from linmeta.stats.thresholds import Threshold, check_growth
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.methods import tasks_used
from linmeta.theory.linear.paper import PAPER, SMALL


class _WastesTasks(SimulatedAltMinGD):
    def simulate(self, problem: LinearProblem, seed: int = 0) -> Simulation:
        return super().simulate(replace(problem, t=max(self.n_batches, tasks_used(problem.t))), seed)


@claim(
    "theorem1-samples",
    source=f"{PAPER}, Theorem 1",
    statement="Without noise, Algorithm 1 succeeds once m >= O~(r^2 + r log t) and m t >= O~(d r^2). So the smallest m "
    "has an exponent of at most 0 in t and 2 in r, and the smallest m t has one of at most 1 in d.",
)
def theorem1_samples(run: Run) -> Evidence:
    base = replace(SMALL, sigma=0, m=20)
    algorithm = SimulatedAltMinGD()

    def smallest(x: str, low: int, method: SimulatedAltMinGD = algorithm, **fields: Any) -> Threshold:
        problem = replace(base, **fields)
        return sample_complexity(
            method,
            problem,
            x,
            error=1e-3,
            probability=0.9,
            low=low,
            high=10**7,
            trials=run.size(40, 80),
            resolution=0.03 if method is algorithm else 0.15,
            metric=condition_metrics(),
            **run.sweep_options,
        )

    found: dict[str, dict[float, Threshold]] = {
        "t": {t: smallest("m", 4, t=t) for t in run.size((10**3, 10**5), (10**3, 10**4, 10**5, 10**6))},
        "r": {r: smallest("m", 2 * r, r=r, d=40, t=8000) for r in run.size((2, 8), (2, 4, 8, 16))},
        "d": {d: smallest("t", 40, d=d) for d in run.size((40, 2560), (40, 160, 640, 2560))},
    }
    wasteful: dict[float, Threshold] = {d: smallest("t", 100, _WastesTasks(), d=d) for d in (40, 1280)}
    tables = {x: pd.concat([own.table for own in thresholds.values()]) for x, thresholds in found.items()}

    def draw(figure: Figure) -> None:
        for ax, (x, thresholds) in zip(panels(figure, 3, height=3.6), found.items(), strict=True):
            plot_thresholds({"AltMinGD": thresholds} | ({"control": wasteful} if x == "d" else {}), x, ax=ax)

    return Evidence(
        checks={f"against {x}": check_growth(found[x], most, against=x) for x, most in (("t", 0), ("r", 2), ("d", 1))},
        controls={"uses t^0.7 tasks": check_growth(wasteful, 1, against="d")},
        conditions=conditions(*tables.values()) | {"success": "error below 0.001 after 20 steps, 9 times in 10"},
        tables=tables,
        draw=draw,
    )
