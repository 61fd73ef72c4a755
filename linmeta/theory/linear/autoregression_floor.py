r"""Under autoregression, more tasks do not bring least squares to the true subspace.

Statement. When each task is a time series whose features are its last d responses, the error of least squares levels
off as t grows, at about 1/m. Each task's v is fitted to rows that hold its past noise, which leaves a bias of order 1/m
in every task's gradient, and averaging over tasks does not remove it. The constant is measured, not derived.

Assumptions. `Autoregression` with its default persistence, d = 6, r = 2, and Gaussian noise with sigma = 1.

Grid. t from where the scatter is about as large as the floor to 64 times that. The scatter falls as
:math:`(m t)^{-1/2}` and the floor as 1/m, so t grows with m.

Control. The same features with new noise, so that the rows are just as dependent but nothing feeds back.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from linmeta.linear.varpro import VarPro
from linmeta.plotting.errors import plot_error
from linmeta.problems.composed import ComposedProblem
from linmeta.problems.parts import Autoregression, Draft, Part, Stage
from linmeta.stats.floors import check_floor
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim

PROBLEM = ComposedProblem(d=6, r=2, t=1000, m=10, sigma=1.0, parts=[Autoregression()])
ROWS = 10, 20
TASKS_A_ROW = 16, 64, 256, 1024  # t / m
FLOOR_TIMES_M = 0.5, 2.0


@dataclass(frozen=True)
class FreshNoise(Part):
    stage: ClassVar[Stage] = Stage.FEEDBACK

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        draft.noise = rng.normal(0, draft.problem.sigma, len(draft.noise))


def errors(run: Run, problem: ComposedProblem, name: str) -> pd.DataFrame:
    tasks = [problem.m * multiple for multiple in TASKS_A_ROW]
    return run.sweep({name: VarPro(whiten=False, tol=1e-4)}, problem, {"t": tasks}, trials=run.size(36, 120))


def has_floor(table: pd.DataFrame) -> Check:
    low, high = np.divide(FLOOR_TIMES_M, table["m"].iloc[0])
    return check_floor(table, "t", low=low, high=high)


@claim(
    "autoregression-floor",
    source="linmeta",
    statement="When a task's features are its own past responses, the error of least squares stops falling with t, "
    "at a floor between 0.5 / m and 2 / m (d = 6, r = 2, m = 10 and 20).",
    formula=r"x_j = (y_{j-1}, \ldots, y_{j-d}) \;\Rightarrow\; \lim_{t \to \infty} \mathrm{error} \asymp \frac{1}{m}",
)
def autoregression_floor(run: Run) -> Evidence:
    tables = {f"m = {m}": errors(run, replace(PROBLEM, m=m), "least squares") for m in ROWS}
    control = errors(run, replace(PROBLEM, parts=[*PROBLEM.parts, FreshNoise()]), "no feedback")
    curves = pd.concat([*tables.values(), control]).drop(columns="parts")
    return Evidence(
        checks={name: has_floor(table) for name, table in tables.items()},
        controls={"the same features, no feedback": has_floor(control)},
        tables=tables | {"control": control},
        draw=lambda figure: plot_error(curves, "t", of="rms", ax=figure.add_subplot()),
    )
