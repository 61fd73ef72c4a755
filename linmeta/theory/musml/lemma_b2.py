"""Lemma B.2: the stability of the base learner.

Replacing one of N samples moves v by at most 2 L (G - 1) / (beta rho sqrt(m) N). The proof's equation 14 then
bounds the change of the loss with beta, where the loss's Lipschitz constant L is needed.
"""

import pandas as pd

from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.evidence import STARVED, bound_evidence
from linmeta.theory.musml.instances import MEMORISER, Instance


def printed(instance: Instance, tasks: pd.DataFrame) -> float:
    return 2 * instance.loss.constants[0] * instance.growth / instance.N


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    lipschitz, smoothness = instance.loss.constants
    return 2 * lipschitz**2 * (instance.growth - 1) / (smoothness * instance.N)


@claim(
    "musml-lemma-b2",
    source="MUSML, Lemma B.2, as printed",
    statement="Replacing one of N support samples changes its loss by at most 2 L G / N on average, where "
    "the loss is L-Lipschitz and beta-smooth, and G = (1 + alpha beta rho^2 m)^T.",
    expected="violated",
)
def as_printed(run: Run) -> Evidence:
    return bound_evidence(run, "stability", printed, [MEMORISER], STARVED)


@claim(
    "musml-lemma-b2-repaired",
    source="MUSML, Lemma B.2, repaired",
    statement="Replacing one of N support samples changes its loss by at most 2 L^2 (G - 1) / (beta N).",
)
def as_repaired(run: Run) -> Evidence:
    return bound_evidence(run, "stability", repaired, [MEMORISER], STARVED)
