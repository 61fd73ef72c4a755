r"""The point at which MoM2 first finds the subspace, as random-matrix theory places it.

With r = 1, MoM2's matrix is :math:`\sum_i X_i^T T_i X_i`, where :math:`T_i` is :math:`y_i y_i^T` without its diagonal.
Let :math:`\tau_k` be the eigenvalues of all :math:`T_i`, and :math:`z_k` the coordinates of :math:`X u` along their
eigenvectors. Outside u the rows are independent of y, so for large d that block's spectrum ends at
:math:`\psi(\lambda) = \lambda (d + \sum_k \tau_k / (\lambda - \tau_k))`, taken at the :math:`\lambda > \max_k \tau_k`
where :math:`\psi' = 0`. An eigenvalue that leans on u lies beyond this edge if
:math:`\lambda \sum_k z_k^2 \tau_k / (\lambda - \tau_k) > \psi(\lambda)` there. Equality gives the critical dimension.

The :math:`\tau_k` are unbounded, so the largest of them moves the point from sample to sample, and no ratio t / d marks
it. Each trial therefore draws y, computes its own critical dimension, and is fitted on either side. An implicit
problem has the same y in every dimension.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.optimize import brentq
from sklearn.exceptions import ConvergenceWarning

from linmeta.linear.moments import MoM2
from linmeta.metrics import subspace_error
from linmeta.problems.linear import LinearProblem, LinearSample
from linmeta.stats.bounds import check_mean, check_share
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim

# Noisy, so that a task's own signal hardly blurs the step, and the critical dimension is a few times t.
PROBLEM = LinearProblem(d=2, r=1, t=50, m=10, sigma=2.0, task_vectors="unit", implicit=True)
MARGIN = 1.4  # d is the critical dimension times or over this, so the controls misplace the point by a factor of 2
FOUND = 0.1  # a squared overlap; a random direction has 1 / d
SIDES = {"lost": MARGIN, "found": 1 / MARGIN}


def critical_dimension(sample: LinearSample) -> float:
    """The largest d at which the direction stands out of the noise, or 0 if it does at none."""
    y = sample.y
    pairs = y[:, :, None] * y[:, None, :] * (1 - np.eye(y.shape[1]))
    tau, axes = np.linalg.eigh(pairs)
    z = np.einsum("tjk,tj->tk", axes, (sample.X @ sample.basis).reshape(y.shape))

    def dimension_with_edge_at(pole: float) -> float:
        return float(np.sum((tau / (pole - tau)) ** 2))

    def lead(pole: float) -> float:
        return float(np.sum((z**2 - 1) * tau / (pole - tau))) - dimension_with_edge_at(pole)

    nearest, farthest = tau.max() * (1 + 1e-9), tau.max() * 1e3
    return dimension_with_edge_at(brentq(lead, nearest, farthest)) if lead(farthest) > 0 else 0.0


def overlaps(sizes: list[int], trial: int) -> list[dict[str, object]]:
    """The squared overlap of MoM2's direction with the truth, on each side of the point, for each t."""
    rows = []
    for draw, t in enumerate(sizes):
        problem = replace(PROBLEM, t=t)
        seed = trial * len(sizes) + draw
        critical = critical_dimension(problem.sample(seed))
        for side, factor in SIDES.items():
            sample = replace(problem, d=max(2, round(critical * factor))).sample(seed)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # it is meant to be lost
                fit = MoM2(1, whiten=False, n_threads=1).fit(sample.X, sample.y)
            overlap = 1 - subspace_error(fit.basis_, sample.basis) ** 2
            rows.append({"trial": trial, "t": t, "side": side, "d": sample.problem.d, "overlap": overlap})
    return rows


def draw_overlaps(table: pd.DataFrame, figure: Figure) -> None:
    ax = figure.add_subplot(xscale="log", yscale="log", xlabel="d", ylabel="squared overlap with the truth")
    for side, own in table.groupby("side"):
        ax.scatter(own["d"], own["overlap"], s=12, label=f"d = {SIDES[str(side)]:.2g} times the critical dimension")
    ax.axhline(FOUND, color="grey", linestyle=":")
    ax.legend()


@claim(
    "mom2-threshold",
    source="linmeta",
    statement="MoM2 first finds a subspace of rank 1 at the critical dimension of random-matrix theory: in most "
    f"trials its squared overlap is below {FOUND} at {MARGIN} times that d, and above at 1/{MARGIN} times it. "
    "The step sharpens as d grows: the overlap beyond the point dies away, and that before it does not.",
    formula=r"d_c = \sum_k \frac{\tau_k^2}{(\lambda - \tau_k)^2} = \sum_k \frac{(z_k^2 - 1) \tau_k}{\lambda - \tau_k}",
)
def mom2_threshold(run: Run) -> Evidence:
    # The smallest size scatters most and costs least, so a trial averages four draws of it.
    sizes = run.size([12] * 4 + [500], [50] * 4 + [200, 800, 3200])
    trials = run.rng("mom2-threshold").integers(2**32, size=run.size(21, 30)).tolist()
    table = pd.DataFrame([row for rows in run.map(partial(overlaps, sizes), trials) for row in rows])
    by_trial = table.pivot_table("overlap", "trial", ["side", "t"])
    share = run.size(0.4, 0.3)

    def at_the_largest(side: str, low: float = 0.0, high: float = 1.0) -> Check:
        return check_share(by_trial[side][sizes[-1]] > FOUND, low, high, quantity="share of trials that find it")

    def dies_away(side: str) -> Check:
        excess = by_trial[side][sizes[-1]] - share * by_trial[side][sizes[0]]
        return check_mean(excess, high=0, quantity=f"overlap at the largest size, less {share} of that at the smallest")

    return Evidence(
        checks={
            "lost beyond the point": at_the_largest("lost", high=0.5),
            "found before it": at_the_largest("found", low=0.5),
            "the step sharpens": dies_away("lost"),
        },
        controls={
            "a point at half the dimension": at_the_largest("found", high=0.5),
            "a point at twice the dimension": at_the_largest("lost", low=0.5),
            "the overlap before the point dies away too": dies_away("found"),
        },
        conditions={"d": f"{table['d'].min():,} to {table['d'].max():,}"},
        tables={"overlaps": table},
        draw=partial(draw_overlaps, table),
    )
