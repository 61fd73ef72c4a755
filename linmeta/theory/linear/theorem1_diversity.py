"""Theorem 1: the error's dependence on kappa and mu."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from linmeta.core.arrays import Array
from linmeta.metrics import subspace_error
from linmeta.plotting.errors import plot_error
from linmeta.stats.rates import check_rate
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common


def over_bound(basis: Array, truth: Array, data: Any) -> float:
    p = data.problem
    bound = p.sigma * math.sqrt(data.kappa / data.lambda_r * data.mu * p.d * p.r / (p.m * p.t))
    return subspace_error(basis, truth) / bound


def suffers_from_kappa(X: Array, y: Array, rank: int, data: Any, rng: np.random.Generator) -> Array:
    noise = data.problem.sigma * math.sqrt(data.problem.kappa**4 - 1)
    return common.least_squares(X, y + noise * rng.standard_normal(y.shape), rank)


@claim(
    "theorem1-diversity",
    source=f"{common.PAPER}, Theorem 1",
    statement="As the tasks lose diversity, AltMinGD's error grows no faster than sqrt(kappa mu / lambda_r).",
)
def theorem1_diversity(run: Run) -> Evidence:
    problem, trials = replace(common.SMALL, sigma=0.0005), run.size(8, 60)
    metric = {"error over bound": over_bound} | common.condition_metrics()
    ours = common.estimators("AltMinGD", tol=1e-7, max_iter=5000)
    by_kappa = run.sweep(
        ours | {"control": suffers_from_kappa}, problem, {"kappa": [1, 2, 4, 8, 16]}, trials=trials, metric=metric
    )
    # Heavier tails of v raise mu, from 1 to about 5 and 40, and leave kappa near 1.
    by_mu = run.sweep(ours, problem, {"task_vectors": ["unit", "gaussian", "heavy"]}, trials=trials, metric=metric)
    laws = by_mu.assign(estimator=by_mu["task_vectors"]).drop(columns="task_vectors")
    rate, control = (
        check_rate(by_kappa, "kappa", 0, name, side="upper", metric="error over bound", ceiling=None)
        for name in ("AltMinGD", "control")
    )

    def draw(figure: Figure) -> None:
        left, right = common.panels(figure, 2)
        plot_error(by_kappa, "kappa", ax=left)
        plot_error(by_kappa, "kappa", rate=[rate, control], ax=right)

    return Evidence(
        checks={"error over bound, against kappa": rate}
        | {
            f"mu of {law} v": common.check_ratio(laws, law, "unit", high=1, metric="error over bound")
            for law in ("gaussian", "heavy")
        },
        controls={"adds noise in proportion to kappa^2": control},
        conditions=common.conditions(by_kappa, by_mu),
        tables={"kappa": by_kappa, "mu": by_mu},
        draw=draw,
    )
