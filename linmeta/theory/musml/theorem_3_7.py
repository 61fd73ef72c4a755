"""Theorem 3.7: the excess risk. Its first term turns a distance into a loss, so it needs the factor L."""

import math

import pandas as pd

from linmeta.stats.bounds import Bound
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml import theorem_3_3
from linmeta.theory.musml.evidence import Judge
from linmeta.theory.musml.instances import BLIND, FAMILY, STEEP, Instance


def _two_terms(instance: Instance, tasks: pd.DataFrame, factor: float) -> float:
    inner = instance.rho * math.sqrt(instance.bases.shape[1]) * tasks["inner error"].mean()
    return float(factor * inner + instance.loss.constants[0] * tasks["distance"].mean())


def printed(instance: Instance, tasks: pd.DataFrame) -> float:
    return _two_terms(instance, tasks, 1.0) + theorem_3_3.printed(instance, tasks)


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    return _two_terms(instance, tasks, instance.loss.constants[0]) + theorem_3_3.repaired(instance, tasks)


def _without_a_term(judge: Judge, column: str, instance: Instance) -> dict[str, Bound]:
    """A negative control: the bound less one of its terms, on an instance that needs that term."""

    def shortened(instance: Instance, tasks: pd.DataFrame) -> float:
        return judge.formula(instance, tasks.assign(**{column: 0.0}))

    check = Judge(judge.run, judge.quantity, shortened).check(instance)
    return {f"without the term for the {column}, on the {instance.name}": check}


@claim(
    "musml-theorem-3.7",
    source="Jiang et al. 2022, Theorem 3.7",
    statement="The excess risk is at most rho sqrt(m) E|v - v*| + L E dist(w*, subspace) plus the bound of Theorem "
    "3.3, where v* is the exact minimiser in the chosen subspace, w* the task's optimum, and the loss is L-Lipschitz.",
    formula=r"R - R^* \leq \rho\sqrt{m}\,\mathbb{E}\,\|v - v^*\| + L\,\mathbb{E}\,\mathrm{dist}(w^*, S) + "
    r"K \sqrt{\frac{\nu^2 + 12 L \nu G}{2N}}",
    expected="violated",
    faithful=True,
)
def as_printed(run: Run) -> Evidence:
    judge = Judge(run, "excess risk", printed)
    return judge.evidence([STEEP], _without_a_term(judge, "distance", BLIND), positive=FAMILY)


@claim(
    "musml-theorem-3.7-repaired",
    source="linmeta, a repair of MUSML's Theorem 3.7",
    statement="The excess risk is at most L rho sqrt(m) E|v - v*| + L E dist(w*, subspace) plus the repaired "
    "bound B of Theorem 3.3.",
    formula=r"R - R^* \leq L \rho\sqrt{m}\,\mathbb{E}\,\|v - v^*\| + L\,\mathbb{E}\,\mathrm{dist}(w^*, S) + B",
)
def as_repaired(run: Run) -> Evidence:
    judge = Judge(run, "excess risk", repaired)
    controls = _without_a_term(judge, "distance", BLIND) | _without_a_term(judge, "inner error", STEEP)
    return judge.evidence([*FAMILY, BLIND, STEEP], controls)
