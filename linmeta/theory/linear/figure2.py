"""Figure 2: whether BM-GD is less stable at low noise.

The paper's settings are in an appendix that we lack, and stability depends on how the two factors are scaled. So two
scalings are tried, and the one that favours the paper counts. The descent is written out here, with no guard: a run
is unstable if it ends further from the truth than it began.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from linmeta.core.arrays import Array
from linmeta.linear.moments import MoM2
from linmeta.metrics import subspace_error
from linmeta.plotting.success import plot_shares
from linmeta.problems.linear import LinearSample
from linmeta.stats.bounds import check_share
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.paper import PAPER, SMALL

PROBLEM = replace(SMALL, t=100, task_vectors="gaussian")
LOW_NOISE, HIGH_NOISE = 0.003, 0.3
MULTIPLES = [1, 4, 16, 64]  # of AltMinGD's own step, r / (2 m t lambda_1)
ITERATIONS = 60


def start(X: Array, y: Array, rank: int) -> Array:
    return np.asarray(MoM2(rank, whiten=False).fit(X, y).basis_)


def descend(X: Array, y: Array, rank: int, data: LinearSample, multiple: float = 1, balanced: bool = False) -> Array:
    """Simultaneous gradient steps on equation 4, from an orthonormal U or from factors of equal norm."""
    step = multiple * rank / (2 * y.size * data.lambda_1)
    U = start(X, y, rank)
    V = (np.linalg.pinv(X @ U) @ y[..., None])[..., 0]
    if balanced:
        scale = np.sqrt(np.linalg.norm(V, 2))
        U, V = U * scale, V / scale
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(ITERATIONS):
            residuals = y - np.matvec(X, V @ U.T)
            crosses = np.vecmat(residuals, X)
            U, V = U + step * crosses.T @ V, V + step * crosses @ U
    return U


def descend_likelihood(X: Array, y: Array, rank: int, data: LinearSample, multiple: float = 1) -> Array:
    """The same on the loss over sigma^2, as a Gaussian likelihood has it. This truly is unstable at low noise."""
    return descend(X, y, rank, data, multiple * (HIGH_NOISE / data.problem.sigma) ** 2)


def descend_boldly(X: Array, y: Array, rank: int, data: LinearSample, multiple: float = 1) -> Array:
    """Unstable at low noise, but at high noise too."""
    return descend(X, y, rank, data, 16 * multiple)


def over_start(basis: Array, truth: Array, data: LinearSample) -> float:
    return subspace_error(basis, truth) / subspace_error(start(data.X, data.y, basis.shape[1]), truth)


@claim(
    "figure2",
    source=f"{PAPER}, Figure 2 and Section 5, at settings of ours",
    statement="BM-GD becomes unstable at low noise. We read this as: over a range of fixed steps, the share of runs "
    "that end worse than they began is larger by a tenth at sigma = 0.003 than at sigma = 0.3. The paper's start, "
    "scaling and steps may differ from ours.",
    expected="violated",
)
def figure2(run: Run) -> Evidence:
    scalings = {"orthonormal U": descend, "balanced factors": partial(descend, balanced=True)}
    methods = scalings | {"likelihood": descend_likelihood, "bold": descend_boldly}
    grid = {"sigma": [LOW_NOISE, HIGH_NOISE], "multiple": MULTIPLES}
    table = run.sweep(methods, PROBLEM, grid, trials=run.size(40, 100), metric={"over start": over_start})
    table["unstable"] = ~(table["over start"] <= 1)  # a run that overflowed has no error
    unstable = table.pivot(index=["trial", "multiple"], columns=["sigma", "estimator"], values="unstable")
    # Runs that are unstable only at high noise are not subtracted, which favours the paper.
    excess = unstable[LOW_NOISE] & ~unstable[HIGH_NOISE]

    def more_at_low_noise(flags: pd.Series) -> Check:
        return check_share(flags, 0.1, quantity="share of runs that are unstable at low noise, but not at high")

    def draw(figure: Figure) -> None:
        for ax, name in zip(panels(figure, 2, height=3.2), scalings, strict=True):
            rows = table[table["estimator"] == name]
            plot_shares(rows["unstable"], rows["multiple"], rows["sigma"], "share unstable", ax)
            ax.set(title=name, xlabel="step over AltMinGD's own")

    return Evidence(
        checks={"either scaling": more_at_low_noise(excess[list(scalings)].any(axis=1))},
        controls={"steps 16 times as long, at every sigma": more_at_low_noise(excess["bold"])},
        positive_controls={"steps that grow as 1 / sigma^2": more_at_low_noise(excess["likelihood"])},
        tables={"runs": table},
        draw=draw,
    )
