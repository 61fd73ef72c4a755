r"""Theorem 1 as one formula, in all of its variables at once.

Statement. Let :math:`\lambda_1` and :math:`\lambda_r` be the extreme eigenvalues of :math:`(r/t) V^T V`,
:math:`\kappa = \lambda_1 / \lambda_r`, and :math:`\mu = \max_i \|v_i\|^2 / \lambda_r`. Then AltMinGD's error is

.. math:: \tilde O(\sqrt\kappa \, (\sigma / \sqrt{\lambda_r}) \sqrt{\mu d r / (m t)}).

Assumptions. Isotropic Gaussian features, Gaussian noise, a good start, enough steps, and `CONDITIONS`. Their hidden
factors are taken as 1, and a trial that misses one is left out. The step is the normalised one, not the printed one.

Method. AltMinGD with sample reuse, as in the paper's experiments, with :math:`\lambda_1`, :math:`\lambda_r` and
:math:`\mu` measured on each sample. And Algorithm 1 itself, simulated, which keeps no V and takes them from v's law.

Grid. At each rank and condition number, a base setting and five times its d, t and m in turn, with two noise levels
crossed over them. The base keeps d and m at 6 r or more, so that the factor (d - r) / (m - r) stays out of the
exponents, and d r at about 2% of the rows. Task vectors have unit norm, since Gaussian ones add log t to the bound.
"""

from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from linmeta.core.arrays import Array
from linmeta.linear.altmingd import AltMinGD
from linmeta.linear.simulator import SimulatedAltMinGD, Simulation
from linmeta.plotting.laws import plot_law
from linmeta.problems.linear import LinearProblem, LinearSample
from linmeta.stats.law import Law
from linmeta.stats.laws import check_law
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.conditions import diversity, ranges
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.paper import PAPER

BOUND = "sqrt(lambda_1/lambda_r) * sigma/sqrt(lambda_r) * sqrt(mu*d*r/(m*t))"
# What the theorem asks of each quantity. Every kappa is written out, since that column is the law's, not the sample's.
CONDITIONS = {
    "m": "r^2 + r*log(t) + (lambda_1/lambda_r) * sigma^2/lambda_r * r^2 * log(t)",
    "t": "(lambda_1/lambda_r) * mu^2 * r^3",
    "m*t": "(lambda_1/lambda_r) * mu*d*r^2 * (1 + (lambda_1/lambda_r)^2 * sigma^2/lambda_r)",
}
# Bounds that are only a little better than the theorem's, which the same trials must refute.
NEAR_MISSES = {
    "d^(1/4) for d^(1/2)": f"{BOUND} / d^0.25",
    "t^(-3/4) for t^(-1/2)": f"{BOUND} / t^0.25",
    "sigma^(5/4) for sigma": f"{BOUND} * sigma^0.25",
}

PROBLEM = LinearProblem(d=18, r=2, t=250, m=48, task_vectors="unit")
RANKS_AND_KAPPAS = (1, 1), (2, 1), (2, 3), (3, 1)
SIGMAS = 0.01, 0.08
GROWTH = 5  # above 4.4, the least range over which an exponent that is off by 0.15 can be refuted
# A step shrinks the error by 1 - 1 / (2 kappa), so at kappa = 3 these leave under a tenth of the least error.
BATCHES = 50


def grid(tasks: int) -> list[dict[str, list[float]]]:
    base = {"d": PROBLEM.d, "t": tasks, "m": PROBLEM.m}
    sizes = [base, *(base | {name: GROWTH * size} for name, size in base.items())]
    return [
        {name: [value] for name, value in (size | {"r": r, "kappa": kappa, "sigma": SIGMAS[(i + j) % 2]}).items()}
        for i, (r, kappa) in enumerate(RANKS_AND_KAPPAS)
        for j, size in enumerate(sizes)
    ]


def measure_diversity(name: str, basis: Array, truth: Array, data: LinearSample | Simulation) -> float:
    """A metric: the sample's lambda_1, lambda_r or mu."""
    return float(getattr(diversity(data), name))


def under(bound: str, table: pd.DataFrame) -> Law:
    conditions = [f"{size} >= {asked}" for size, asked in CONDITIONS.items()]
    return check_law(table, bound, side="upper", where=conditions)


@claim(
    "theorem1-formula",
    source=f"{PAPER}, Theorem 1",
    statement="Under the theorem's conditions, AltMinGD's error stays under one multiple of the bound as d, r, t, m, "
    "sigma and kappa all vary: with sample reuse and each sample's own lambda_r, kappa and mu, and as Algorithm 1.",
    formula=r"\frac{\|(I - U^* U^{*T}) U\|_F}{\sqrt{r}} \leq "
    r"\tilde{O}\left(\sqrt{\kappa}\,\frac{\sigma}{\sqrt{\lambda_r}}\sqrt{\frac{\mu d r}{m t}}\right)",
)
def theorem1_formula(run: Run) -> Evidence:
    metric = {name: partial(measure_diversity, name) for name in ("lambda_1", "lambda_r", "mu")}
    trials = run.size(8, 50)
    reusing = AltMinGD(whiten=False, tol=1e-5)
    splitting = SimulatedAltMinGD(n_batches=BATCHES)
    tables = {
        "sample reuse": run.sweep(reusing, PROBLEM, grid(PROBLEM.t), trials=trials, metric=metric),
        "Algorithm 1": run.sweep(splitting, PROBLEM, grid(BATCHES * PROBLEM.t), trials=trials, metric=metric),
    }
    laws = {name: under(BOUND, table) for name, table in tables.items()}

    def draw(figure: Figure) -> None:
        for ax, (name, law) in zip(panels(figure, len(laws)), laws.items(), strict=True):
            plot_law(law, by="kappa", ax=ax).set(title=name, xlabel="the bound, times a fitted constant")

    return Evidence(
        checks=laws,
        controls={name: under(bound, tables["sample reuse"]) for name, bound in NEAR_MISSES.items()},
        conditions=margins(tables["sample reuse"]),
        tables=tables,
        draw=draw,
    )


def margins(table: pd.DataFrame) -> dict[str, float | str]:
    """The range of each quantity over what the theorem asks of it."""
    ratios = {size: table.eval(f"{size} / ({asked})".replace("^", "**")) for size, asked in CONDITIONS.items()}
    return ranges(ratios)
