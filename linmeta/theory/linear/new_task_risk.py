r"""A new task's excess risk, against its number of shots and the number of training tasks.

Statement. Learn the subspace by least squares on t tasks of m rows, then fit a new task within it on n shots. To first
order, its excess risk is

.. math:: \sigma^2 r / (n - r - 1) + \sigma^2 (d - r) r / ((m - r) t).

The first term is the cost of fitting r numbers, and the second is the signal that a subspace at the Cramer-Rao limit
misses. So more tasks stop helping near :math:`t = d n / m`, and more shots near :math:`n = m t / d`. Remark 2 has an
upper bound of this shape; the statement is linmeta's.

Assumptions. Isotropic Gaussian features, Gaussian noise, and task vectors of unit norm with kappa = 1.

Grid. Each term spans a factor of 16 or more, and each leads tenfold in one corner. d r is at most 5% of the
training rows, and the product of the terms, which the statement leaves out, is under 4% of the risk.
"""

from functools import partial

from linmeta.linear.varpro import VarPro
from linmeta.plotting.laws import plot_law
from linmeta.problems.linear import LinearProblem
from linmeta.problems.new_tasks import excess_risk
from linmeta.stats.bounds import check_mean
from linmeta.stats.law import Law
from linmeta.stats.laws import check_law
from linmeta.theory.claim import Evidence, Run, claim

OF_SHOTS = "sigma**2*r/(shots - r - 1)"
OF_TASKS = "sigma**2*(d - r)*r/((m - r)*t)"

PROBLEM = LinearProblem(d=40, r=2, t=80, m=20, sigma=0.1, task_vectors="unit")
GRID = {"shots": [24, 96, 384], "t": [80, 320, 1280], "sigma": [0.02, 0.1]}
NEW_TASKS = 60  # their mean then scatters about as much as the subspace's error does
CONSTANT = 0.85, 1.15


@claim(
    "new-task-risk",
    source="linmeta, after Thekumparampil et al. 2021, Remark 2",
    statement="A new task's excess risk is the sum of a term in its n shots and a term in the t training tasks, with "
    "the constant 1 to within 15%. Neither more shots nor more tasks alone bring it to zero.",
    formula=r"\mathrm{E}\,(x^T \hat{w} - x^T w)^2 \approx "
    r"\frac{\sigma^2 r}{n - r - 1} + \frac{\sigma^2 (d - r)\, r}{(m - r)\, t}",
)
def new_task_risk(run: Run) -> Evidence:
    metric = partial(excess_risk, n_tasks=NEW_TASKS)
    table = run.sweep(VarPro(whiten=False, tol=1e-5), PROBLEM, GRID, trials=run.size(22, 110), metric=metric)

    def follows(formula: str) -> Law:
        return check_law(table, formula, of="mean", ceiling=None)

    law = follows(f"{OF_SHOTS} + {OF_TASKS}")
    ratios = table.eval(f"error / ({OF_SHOTS} + {OF_TASKS})").groupby(table["trial"]).mean()
    return Evidence(
        checks={"the sum": law, "its constant": check_mean(ratios, *CONSTANT, quantity="risk over the formula")},
        controls={
            "as if the subspace were known": follows(OF_SHOTS),
            "a second term four times too small": follows(f"{OF_SHOTS} + {OF_TASKS}/4"),
        },
        tables={"grid": table},
        draw=lambda figure: plot_law(law, by="shots", ax=figure.add_subplot()),
    )
