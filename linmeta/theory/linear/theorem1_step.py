"""Theorem 1: its step, as printed, is not divided by the number of samples that it multiplies."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.altmingd import AltMinGD
from linmeta.linear.simulator import THEOREM_RADIUS, SimulatedAltMinGD
from linmeta.plotting.errors import plot_error
from linmeta.stats.bounds import check_share
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common

_BATCHES = 10


def algorithm1(X: Array, y: Array, rank: int, data: Any, rng: np.random.Generator) -> Array:
    step = rank / len(X) / (2 * data.lambda_r)
    return np.asarray(
        AltMinGD(rank, split=True, n_batches=_BATCHES, step=step, whiten=False, random_state=rng).fit(X, y).basis_
    )


@claim(
    "theorem1-step",
    source=f"{common.PAPER}, Theorem 1 (a finding about it)",
    statement="The printed step (r/t) / (2 lambda_r) multiplies a sum over t/K tasks and m/2 samples, so it is in "
    "effect m kappa / (4 K). Algorithm 1 with it diverges on noiseless data once m is well beyond 8 K / "
    "kappa.",
)
def theorem1_step(run: Run) -> Evidence:
    problem = replace(common.SMALL, t=1000, sigma=0)
    start = THEOREM_RADIUS / math.sqrt(problem.r)
    literal = {"printed": algorithm1, "normalised": AltMinGD(split=True, n_batches=_BATCHES, whiten=False)}
    table = run.sweep(
        literal, problem, {"m": [16 * _BATCHES]}, trials=run.size(8, 40), metric=common.condition_metrics()
    )
    simulated = {
        "printed step": SimulatedAltMinGD(n_batches=_BATCHES, step=problem.r / problem.t / 2),
        "normalised step": SimulatedAltMinGD(n_batches=_BATCHES),
    }
    curves = run.sweep(simulated, problem, {"m": [10, 20, 40, 60, 80, 120, 240]}, trials=run.size(8, 40))

    def diverges(rows: Any) -> Check:
        return check_share(
            ~(rows["error"] < start), 0.5, quantity="share that diverged, or ended beyond the theorem's start"
        )

    return Evidence(
        checks={
            "printed step, m = 16 K": diverges(table.query("estimator == 'printed'")),
            "printed step, m = 24 K, simulated": diverges(curves.query("estimator == 'printed step' and m == 240")),
        },
        controls={"normalised step, m = 16 K": diverges(table.query("estimator == 'normalised'"))},
        notes={"printed step, m = 4 K, simulated": diverges(curves.query("estimator == 'printed step' and m == 40"))},
        conditions=common.conditions(table) | {"K": _BATCHES},
        tables={"literal": table, "simulated": curves},
        draw=lambda figure: plot_error(curves, "m", ax=figure.add_subplot()),
    )
