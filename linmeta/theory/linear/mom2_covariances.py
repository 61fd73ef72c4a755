r"""MoM2 is inconsistent when tasks differ in their features' covariance, and whitening does not mend it.

Statement. With covariance :math:`\Sigma_i` in task i, MoM2's matrix tends to the mean of
:math:`\Sigma_i w_i w_i^T \Sigma_i`. With two families of covariances its top eigenvectors miss the subspace, and no
single change of coordinates makes both isotropic. MoM2 is the estimator of MUSML's Proposition 3.1, which assumes
isotropic features; the statement is linmeta's.

Assumptions. Two equally frequent Gaussian families with condition number 10 and random axes; d = 10, r = 2, m = 40
and sigma = 0.5.

Grid. t from 200 to 12,800. Over the last two points the scatter is well under `LEAST_FLOOR`, so that a floor can be
told from a slow rate.

Control. MoM2 when every task has such a covariance of its own, whose axes average out.
"""

from dataclasses import replace

import pandas as pd

from linmeta.linear.moments import MoM2
from linmeta.plotting.errors import plot_error
from linmeta.problems.composed import ComposedProblem
from linmeta.problems.parts import TaskCovariances
from linmeta.stats.floors import check_floor
from linmeta.theory.claim import Evidence, Run, claim

PROBLEM = ComposedProblem(d=10, r=2, t=200, m=40, sigma=0.5, parts=[TaskCovariances(10, families=2)])
TASKS = [200, 800, 3200, 12800]
LEAST_FLOOR = 0.05


@claim(
    "mom2-covariances",
    source="linmeta, after Jiang et al. 2022, Proposition 3.1",
    statement=f"With two families of feature covariances, MoM2's error stays above {LEAST_FLOOR} however many tasks "
    "there are, whitened or not.",
    formula=r"\hat{M} \to \mathrm{E}[\Sigma_i w_i w_i^T \Sigma_i] \;\Rightarrow\; "
    r"\lim_{t \to \infty} \mathrm{error} > 0",
)
def mom2_covariances(run: Run) -> Evidence:
    biased = {"MoM2": MoM2(whiten=False), "MoM2, whitened": MoM2(whiten=True)}
    one_each = {"MoM2, a covariance for each task": MoM2(whiten=False)}
    families = run.sweep(biased, PROBLEM, {"t": TASKS}, trials=run.size(30, 120))
    control = replace(PROBLEM, parts=[TaskCovariances(10)])
    no_families = run.sweep(one_each, control, {"t": TASKS}, trials=run.size(10, 40))
    table = pd.concat([families, no_families])[["estimator", "t", "trial", "error", "status"]]
    floors = {name: check_floor(table, "t", name, low=LEAST_FLOOR) for name in biased | one_each}
    return Evidence(
        checks={name: floors[name] for name in biased},
        controls={name: floors[name] for name in one_each},
        tables={"two families": families, "a covariance for each task": no_families},
        draw=lambda figure: plot_error(table, "t", of="rms", ax=figure.add_subplot()),
    )
