"""How the error depends on kappa and mu: Theorem 1's bound, and the Cramer-Rao limit, which is tighter.

With unit task vectors at r = 2, the bound over the limit grows as kappa. So an estimator may be kappa times worse than
least squares and still meet the bound. The paper itself says that its dependence on kappa and mu may not be tight.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from linmeta.core.arrays import Array
from linmeta.metrics import subspace_error
from linmeta.plotting.errors import plot_error
from linmeta.problems.linear import LinearSample
from linmeta.stats.rates import check_rate
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.averages import check_ratio
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.methods import estimators, least_squares
from linmeta.theory.linear.paper import PAPER, SMALL

PROBLEM = replace(SMALL, sigma=0.0005)
KAPPAS = {"kappa": [1, 2, 4, 8, 16]}


def over_bound(basis: Array, truth: Array, data: LinearSample) -> float:
    p = data.problem
    bound = p.sigma * math.sqrt(data.kappa / data.lambda_r * data.mu * p.d * p.r / (p.m * p.t))
    return subspace_error(basis, truth) / bound


def over_limit(basis: Array, truth: Array, data: LinearSample) -> float:
    return subspace_error(basis, truth) / data.limit


def adds_noise(X: Array, y: Array, rank: int, data: LinearSample, rng: np.random.Generator, power: float) -> Array:
    """Least squares, made kappa^power times worse."""
    noise = data.problem.sigma * math.sqrt(data.problem.kappa ** (2 * power) - 1)
    return least_squares(X, y + noise * rng.standard_normal(y.shape), rank)


@claim(
    "limit-diversity",
    source="linmeta",
    statement="As kappa grows, the error of least squares keeps step with the Cramer-Rao limit.",
)
def limit_diversity(run: Run) -> Evidence:
    methods = estimators("VarPro", tol=1e-7) | {"control": partial(adds_noise, power=0.15)}
    table = run.sweep(methods, PROBLEM, KAPPAS, trials=run.size(50, 200), metric={"error over limit": over_limit})
    rate, control = (check_rate(table, "kappa", 0, name, metric="error over limit", ceiling=None) for name in methods)
    return Evidence(
        checks={"error over limit, against kappa": rate},
        controls={"kappa^0.15 times worse": control},
        tables={"kappa": table},
        draw=lambda figure: plot_error(table, "kappa", rate=[rate, control], ax=figure.add_subplot()),
    )


@claim(
    "theorem1-diversity",
    source=f"{PAPER}, Theorem 1",
    statement="As the tasks lose diversity, AltMinGD's error grows no faster than sqrt(kappa mu / lambda_r). The bound "
    "is loose here by a factor kappa, so this says little: limit-diversity is the sharp claim.",
    formula=r"\sqrt{\kappa \mu / \lambda_r}",
)
def theorem1_diversity(run: Run) -> Evidence:
    trials = run.size(16, 60)
    metric = {"error over bound": over_bound} | condition_metrics()
    ours = estimators("AltMinGD", tol=1e-7, max_iter=5000)
    methods = ours | {"control": partial(adds_noise, power=1.25)}
    by_kappa = run.sweep(methods, PROBLEM, KAPPAS, trials=trials, metric=metric)
    # Heavier tails of v raise mu, from 1 to about 5 and 40, and leave kappa near 1.
    by_mu = run.sweep(ours, PROBLEM, {"task_vectors": ["unit", "gaussian", "heavy"]}, trials=trials, metric=metric)
    laws = by_mu.assign(estimator=by_mu["task_vectors"]).drop(columns="task_vectors")
    rate, control = (
        check_rate(by_kappa, "kappa", 0, name, side="upper", metric="error over bound", ceiling=None)
        for name in ("AltMinGD", "control")
    )

    def draw(figure: Figure) -> None:
        left, right = panels(figure, 2)
        plot_error(by_kappa, "kappa", ax=left)
        plot_error(by_kappa, "kappa", rate=[rate, control], ax=right)

    return Evidence(
        checks={"error over bound, against kappa": rate}
        | {
            f"mu of {law} v": check_ratio(laws, law, "unit", high=1, metric="error over bound")
            for law in ("gaussian", "heavy")
        },
        controls={"kappa^0.25 times the bound": control},
        conditions=conditions(by_kappa, by_mu),
        tables={"kappa": by_kappa, "mu": by_mu},
        draw=draw,
    )
