"""Theorem 3.5: the empirical risk.

The proof passes from the PL inequality in w to one in v through the least eigenvalue of S S', which is 0 when
m < d. Its last step also needs the square of the printed phi. The repair assumes the inequality in v.
"""

import math
from dataclasses import replace
from functools import partial

import pandas as pd

from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.evidence import IDLE, bound_evidence, judge_bound
from linmeta.theory.musml.instances import BLIND, BLIND_AND_LONG, FAMILY, Instance


def printed(instance: Instance, tasks: pd.DataFrame, power: int = 1) -> float:
    """Equation 4, with phi raised to ``power``."""
    assert instance.curvature is not None
    (pl, c1, c2), (K, m, d), alpha = instance.curvature, instance.bases.shape, instance.alpha
    kappa_1, kappa_2 = (math.sqrt(d) / c2 * (math.sqrt(2 / (c1**2 * alpha * pl)) + sign) for sign in (1, -1))
    phi = c1 * c2 * math.sqrt(alpha * pl / (2 * d))
    base = (math.sqrt(m) - kappa_1) * (math.sqrt(m) + kappa_2) * phi**power
    return 1 / (K + 1) + math.sqrt(4 * tasks["least loss anywhere"].mean() ** 2 + 2 * base ** (2 * instance.T))


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    """The best subspace's term, which is no less than the minimum over all."""
    assert instance.curvature is not None
    least = float(tasks["least loss"].mean())
    return least + (1 - instance.alpha * instance.curvature.pl / 2) ** instance.T * (1 - least)


@claim(
    "musml-theorem-3.5",
    source="MUSML, Theorem 3.5, as printed",
    statement="Under the PL condition in w, the empirical risk is at most nu / (K + nu) + "
    "sqrt(4 L*^2 + 2 nu^2 ((sqrt(m) - kappa1) (sqrt(m) + kappa2) phi)^(2T)).",
    expected="violated",
)
def as_printed(run: Run) -> Evidence:
    squared = {
        f"phi squared; {own.name}": judge_bound(run, "empirical risk", partial(printed, power=2), own)
        for own in (FAMILY[-1], BLIND_AND_LONG)
    }
    return replace(bound_evidence(run, "empirical risk", printed, [BLIND], IDLE, repaired), notes=squared)


@claim(
    "musml-theorem-3.5-repaired",
    source="MUSML, Theorem 3.5, repaired",
    statement="Under the PL condition in v, the empirical risk is at most the mean of "
    "min_k [L*_k + (1 - alpha lambda / 2)^T (nu - L*_k)], where L*_k is the least loss in subspace k.",
)
def as_repaired(run: Run) -> Evidence:
    return bound_evidence(run, "empirical risk", repaired, [BLIND, BLIND_AND_LONG], IDLE)
