"""Corollary 3.6: the population risk, as the sum of Theorems 3.3 and 3.5."""

import pandas as pd

from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml import theorem_3_3, theorem_3_5
from linmeta.theory.musml.evidence import IDLE, bound_evidence
from linmeta.theory.musml.instances import BLIND, Instance


def printed(instance: Instance, tasks: pd.DataFrame) -> float:
    return theorem_3_3.printed(instance, tasks) + theorem_3_5.printed(instance, tasks)


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    return theorem_3_3.repaired(instance, tasks) + theorem_3_5.repaired(instance, tasks)


@claim(
    "musml-corollary-3.6",
    source="MUSML, Corollary 3.6, as printed",
    statement="The population risk is at most the sum of the printed bounds of Theorems 3.3 and 3.5.",
    expected="violated",
)
def as_printed(run: Run) -> Evidence:
    return bound_evidence(run, "risk", printed, [BLIND], IDLE, repaired)


@claim(
    "musml-corollary-3.6-repaired",
    source="MUSML, Corollary 3.6, repaired",
    statement="The population risk is at most the sum of the repaired bounds of Theorems 3.3 and 3.5.",
)
def as_repaired(run: Run) -> Evidence:
    return bound_evidence(run, "risk", repaired, [BLIND], IDLE)
