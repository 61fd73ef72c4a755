"""Theorem 3.3: the generalisation gap. Here and in the other bounds the loss is at most nu = 1.

With stability s, each subspace's gap has a mean square of at most 1 / (2N) + 3 s. The printed bound inherits
Lemma B.2's fault. The chosen subspace's gap is at most the root of the K squares' sum, so sqrt(K) will do for
K.
"""

import math

import pandas as pd

from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml import lemma_b2
from linmeta.theory.musml.evidence import STARVED, bound_evidence
from linmeta.theory.musml.instances import MEMORISER, Instance


def printed(instance: Instance, tasks: pd.DataFrame) -> float:
    return len(instance.bases) * math.sqrt(1 / (2 * instance.N) + 3 * lemma_b2.printed(instance, tasks))


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    return math.sqrt(len(instance.bases) * (1 / (2 * instance.N) + 3 * lemma_b2.repaired(instance, tasks)))


@claim(
    "musml-theorem-3.3",
    source="MUSML, Theorem 3.3, as printed",
    statement="The population risk exceeds the empirical risk by at most K sqrt((nu^2 + 12 L nu G) / (2N)).",
    expected="violated",
)
def as_printed(run: Run) -> Evidence:
    return bound_evidence(run, "gap", printed, [MEMORISER], STARVED, repaired)


@claim(
    "musml-theorem-3.3-repaired",
    source="MUSML, Theorem 3.3, repaired",
    statement="The population risk exceeds the empirical risk by at most "
    "B = sqrt(K (nu^2 + 12 nu L^2 (G - 1) / beta) / (2N)).",
)
def as_repaired(run: Run) -> Evidence:
    return bound_evidence(run, "gap", repaired, [MEMORISER], STARVED)
