r"""The moment estimator's rate has two terms, and neither alone will do.

Statement. Split each task in halves, with :math:`b_i = X_i^T y_i` on the first and :math:`b_i'` on the second. The top
r eigenvectors of :math:`\sum_i b_i b_i'^T + b_i' b_i^T` have an error of the order

.. math:: a \sqrt{(d - r) r / (m t)} + b \, r \sqrt{(d - r) / t} / m.

The first term is one half's signal times the other's noise. The second is noise times noise, and leads when m is under
a few times r. The estimator is after Niu, Su, Xu and Yang (2024); the statement is linmeta's.

Assumptions. Isotropic Gaussian features, Gaussian noise with sigma = 1, and task vectors of unit norm with kappa = 1.

Grid. From m = 2 to far beyond the crossover. At each d, r and m, t is set so that first-order perturbation theory gives
each of `ERRORS`, which keeps clear of saturation, unless that makes too few tasks or too large a sample.
"""

import itertools

import numpy as np

from linmeta.core.arrays import Array
from linmeta.plotting.laws import plot_law
from linmeta.problems.linear import LinearProblem
from linmeta.stats.laws import check_law
from linmeta.theory.claim import Evidence, Run, claim

FIRST = "a*sqrt((d - r)*r/(m*t))"
SECOND = "b*r*sqrt((d - r)/t)/m"

PROBLEM = LinearProblem(d=12, r=2, t=512, m=2, sigma=1.0, task_vectors="unit")
FEATURES = 12, 48
RANKS = 1, 2, 4
ROWS = 2, 8, 32, 128
ERRORS = 0.25, 0.12, 0.06
TASKS_A_RANK = 30  # at least, so that V'V is near its expectation
MOST_ENTRIES = 1_000_000  # of X


def paired_halves(X: Array, y: Array, rank: int) -> Array:
    half = X.shape[1] // 2
    first = (y[:, None, :half] @ X[:, :half])[:, 0]
    second = (y[:, None, half:] @ X[:, half:])[:, 0]
    products = first.T @ second
    return np.linalg.eigh(products + products.T)[1][:, -rank:]


def grid() -> list[dict[str, list[int]]]:
    power = 1 + PROBLEM.sigma**2  # the mean of y^2
    points = []
    for d, r, m, error in itertools.product(FEATURES, RANKS, ROWS, ERRORS):
        square_at_one_task = power * (d - r) * (r / m + 2 * (power + 1 / r) * r**2 / m**2)
        t = round(square_at_one_task / error**2)
        if t >= TASKS_A_RANK * r and t * m * d <= MOST_ENTRIES:
            points.append({"d": [d], "r": [r], "m": [m], "t": [t]})
    return points


@claim(
    "moments-two-terms",
    source="linmeta, after Niu, Su, Xu and Yang 2024",
    statement="The moment estimator that pairs the two halves of each task has an error that follows a sum of two "
    "terms in d, r, m and t. The second leads when m is under a few times r.",
    formula=r"\mathrm{error} \asymp a \sqrt{\frac{(d - r)\, r}{m t}} + b\, \frac{r}{m} \sqrt{\frac{d - r}{t}}",
)
def moments_two_terms(run: Run) -> Evidence:
    table = run.sweep(paired_halves, PROBLEM, grid(), trials=run.size(30, 150))
    law = check_law(table, f"{FIRST} + {SECOND}", constants=["a", "b"])
    return Evidence(
        checks={"the sum": law},
        controls={
            "the first term alone": check_law(table, FIRST, constants=["a"]),
            "the second term alone": check_law(table, SECOND, constants=["b"]),
        },
        tables={"grid": table},
        draw=lambda figure: plot_law(law, by="m", ax=figure.add_subplot()),
    )
