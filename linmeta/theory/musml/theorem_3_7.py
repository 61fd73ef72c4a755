"""Theorem 3.7: the excess risk. Its first term turns a distance into a loss, so it needs the factor L."""

import math

import pandas as pd

from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml import theorem_3_3
from linmeta.theory.musml.evidence import IDLE, bound_evidence
from linmeta.theory.musml.instances import STEEP, Instance


def _two_terms(instance: Instance, tasks: pd.DataFrame, factor: float) -> float:
    inner = instance.rho * math.sqrt(instance.bases.shape[1]) * tasks["inner error"].mean()
    return float(factor * inner + instance.loss.constants[0] * tasks["distance"].mean())


def printed(instance: Instance, tasks: pd.DataFrame) -> float:
    return _two_terms(instance, tasks, 1.0) + theorem_3_3.printed(instance, tasks)


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    return _two_terms(instance, tasks, instance.loss.constants[0]) + theorem_3_3.repaired(instance, tasks)


@claim(
    "musml-theorem-3.7",
    source="MUSML, Theorem 3.7, as printed",
    statement="The excess risk is at most rho sqrt(m) E|v - v*| + L E dist(w*, subspace) plus the printed "
    "bound of Theorem 3.3.",
    expected="violated",
)
def as_printed(run: Run) -> Evidence:
    return bound_evidence(run, "excess risk", printed, [STEEP], IDLE)


@claim(
    "musml-theorem-3.7-repaired",
    source="MUSML, Theorem 3.7, repaired",
    statement="The excess risk is at most L rho sqrt(m) E|v - v*| + L E dist(w*, subspace) plus the repaired "
    "bound of Theorem 3.3.",
)
def as_repaired(run: Run) -> Evidence:
    return bound_evidence(run, "excess risk", repaired, [STEEP], IDLE)
