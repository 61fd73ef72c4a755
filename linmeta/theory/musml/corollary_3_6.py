"""Corollary 3.6: the population risk, as the sum of Theorems 3.3 and 3.5."""

import pandas as pd

from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml import theorem_3_3, theorem_3_5
from linmeta.theory.musml.evidence import Judge
from linmeta.theory.musml.instances import BLIND, FAMILY, Instance


def printed(instance: Instance, tasks: pd.DataFrame) -> float:
    return theorem_3_3.printed(instance, tasks) + theorem_3_5.printed(instance, tasks)


def intended(instance: Instance, tasks: pd.DataFrame) -> float:
    return theorem_3_3.printed(instance, tasks) + theorem_3_5.intended(instance, tasks)


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    return theorem_3_3.repaired(instance, tasks) + theorem_3_5.repaired(instance, tasks)


@claim(
    "musml-corollary-3.6",
    source="Jiang et al. 2022, Corollary 3.6",
    statement="The population risk is at most the sum of the printed bounds of Theorems 3.3 and 3.5. No loss exceeds "
    "nu, which is 1 here.",
    formula=r"R \leq K \sqrt{\frac{\nu^2 + 12 L \nu G}{2N}} + \frac{\nu}{K + \nu} + "
    r"\sqrt{4 L_*^2 + 2 \nu^2 ((\sqrt{m} - \kappa_1)(\sqrt{m} + \kappa_2)\,\phi)^{2T}}",
    expected="vacuous",
)
def as_printed(run: Run) -> Evidence:
    control = theorem_3_5.squared_control(Judge(run, "risk", intended))
    return Judge(run, "risk", printed).evidence([*FAMILY, BLIND], control)


@claim(
    "musml-corollary-3.6-intended",
    source="Jiang et al. 2022, Corollary 3.6 as we read its intent",
    statement="Corollary 3.6 holds with phi^2 in place of phi, which is the bound that its proof derives. This is our "
    "reading. It requires the PL condition on the ball that holds every admissible model.",
    formula=r"R \leq K \sqrt{\frac{\nu^2 + 12 L \nu G}{2N}} + \frac{\nu}{K + \nu} + "
    r"\sqrt{4 L_*^2 + 2 \nu^2 ((\sqrt{m} - \kappa_1)(\sqrt{m} + \kappa_2)\,\phi^2)^{2T}}",
    expected="violated",
)
def as_intended(run: Run) -> Evidence:
    judge = Judge(run, "risk", intended)
    return judge.evidence([BLIND], theorem_3_5.uphill_control(judge), positive=[theorem_3_5.CONVERGED])


@claim(
    "musml-corollary-3.6-repaired",
    source="linmeta, a repair of MUSML's Corollary 3.6",
    statement="Under the PL condition in v, if alpha <= 1 / (beta rho^2 m) and alpha lambda <= 2, the population risk "
    "is at most the sum of the repaired bounds of Theorems 3.3 and 3.5.",
    formula=r"R \leq B + \mathbb{E}\,\min_k\,[L^*_k + (1 - \alpha\lambda / 2)^T (\nu - L^*_k)]",
)
def as_repaired(run: Run) -> Evidence:
    judge = Judge(run, "risk", repaired)
    return judge.evidence([*FAMILY, BLIND], theorem_3_5.early_stop_control(judge))
