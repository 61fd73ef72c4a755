"""Theorem 3.5: the empirical risk.

As printed the bound exceeds nu whenever the condition on the least singular value says anything, because the proof's
last step needs the square of phi. With that square it fails: the proof passes from the PL inequality in w to one in
v through the least eigenvalue of S S', which is 0 when m < d. The repair assumes the inequality in v.
"""

import math
from dataclasses import replace

import pandas as pd

from linmeta.stats.bounds import Bound
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.evidence import Judge
from linmeta.theory.musml.instances import BLIND, FAMILY, Instance

# The bounds of the other members of the family are far from their limit in T.
CONVERGED = FAMILY[-1]


def printed(instance: Instance, tasks: pd.DataFrame, power: int = 1) -> float:
    """Equation 4, with phi raised to ``power``."""
    assert instance.curvature is not None
    (pl, c1, c2), (K, m, d), alpha = instance.curvature, instance.bases.shape, instance.alpha
    kappa_1, kappa_2 = (math.sqrt(d) / c2 * (math.sqrt(2 / (c1**2 * alpha * pl)) + sign) for sign in (1, -1))
    phi = c1 * c2 * math.sqrt(alpha * pl / (2 * d))
    base = (math.sqrt(m) - kappa_1) * (math.sqrt(m) + kappa_2) * phi**power
    return 1 / (K + 1) + math.sqrt(4 * tasks["least loss anywhere"].mean() ** 2 + 2 * base ** (2 * instance.T))


def intended(instance: Instance, tasks: pd.DataFrame) -> float:
    """The bound that the paper's proof arrives at."""
    return printed(instance, tasks, power=2)


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    """The best subspace's term, which is no less than the minimum over all."""
    assert instance.curvature is not None
    least = float(tasks["least loss"].mean())
    return least + (1 - instance.alpha * instance.curvature.pl / 2) ** instance.T * (1 - least)


def _without_the_step_limit(instance: Instance, tasks: pd.DataFrame) -> float:
    """The repair at T = 1 and lambda = 2. A loss that is constant in v meets the inequality with any lambda."""
    assert instance.curvature is not None
    return repaired(replace(instance, T=1, curvature=instance.curvature._replace(pl=2.0)), tasks)


def squared_control(judge: Judge) -> dict[str, Bound]:
    """For a vacuous bound: its corrected form, which the same check can reject."""
    return {f"phi squared, on the {BLIND.name}": judge.check(BLIND)}


def uphill_control(judge: Judge) -> dict[str, Bound]:
    """The paper's term nu / (K + nu) exceeds the loss at the start, so only a learner that climbs can pass it."""
    return judge.miscounted(CONVERGED, "steps of the wrong sign", alpha=-CONVERGED.alpha, rho=math.inf)


def early_stop_control(judge: Judge) -> dict[str, Bound]:
    return judge.miscounted(CONVERGED, "a learner that stops after one step", T=1)


@claim(
    "musml-theorem-3.5",
    source="Jiang et al. 2022, Theorem 3.5",
    statement="Under the Polyak-Lojasiewicz (PL) condition in w and a lower bound on the bases' singular values, the "
    "empirical risk is at most nu / (K + nu) + sqrt(4 L*^2 + 2 nu^2 ((sqrt(m) - kappa1) (sqrt(m) + kappa2) phi)^(2T)). "
    "No loss exceeds nu, which is 1 here.",
    formula=r"\hat{R} \leq \frac{\nu}{K + \nu} + "
    r"\sqrt{4 L_*^2 + 2 \nu^2 ((\sqrt{m} - \kappa_1)(\sqrt{m} + \kappa_2)\,\phi)^{2T}}",
    expected="vacuous",
)
def as_printed(run: Run) -> Evidence:
    control = squared_control(Judge(run, "empirical risk", intended))
    return Judge(run, "empirical risk", printed).evidence([*FAMILY, BLIND], control)


@claim(
    "musml-theorem-3.5-intended",
    source="Jiang et al. 2022, Theorem 3.5 as we read its intent",
    statement="Theorem 3.5 holds with phi^2 in place of phi, which is the bound that its proof derives. This is our "
    "reading. It requires the PL condition on the ball that holds every admissible model, since no bounded loss but a "
    "constant meets it everywhere.",
    formula=r"\hat{R} \leq \frac{\nu}{K + \nu} + "
    r"\sqrt{4 L_*^2 + 2 \nu^2 ((\sqrt{m} - \kappa_1)(\sqrt{m} + \kappa_2)\,\phi^2)^{2T}}",
    expected="violated",
)
def as_intended(run: Run) -> Evidence:
    judge = Judge(run, "empirical risk", intended)
    return judge.evidence([BLIND], uphill_control(judge), positive=[CONVERGED])


@claim(
    "musml-theorem-3.5-repaired",
    source="linmeta, a repair of MUSML's Theorem 3.5",
    statement="Under the PL condition in v with constant lambda, if alpha <= 1 / (beta rho^2 m) and alpha lambda <= 2, "
    "the empirical risk is at most the mean of min_k [L*_k + (1 - alpha lambda / 2)^T (nu - L*_k)], where L*_k is the "
    "least support loss in subspace k.",
    formula=r"\hat{R} \leq \mathbb{E}\,\min_k\,[L^*_k + (1 - \alpha\lambda / 2)^T (\nu - L^*_k)]",
)
def as_repaired(run: Run) -> Evidence:
    judge = Judge(run, "empirical risk", repaired)
    unlimited = Judge(run, "empirical risk", _without_the_step_limit)
    controls = early_stop_control(judge) | {"without the condition alpha lambda <= 2": unlimited.check(BLIND)}
    return judge.evidence([*FAMILY, BLIND], controls)
