"""Lemma B.2: the stability of the base learner.

Replacing one of N samples moves v by at most 2 L (G - 1) / (beta rho sqrt(m) N). The proof's equation 14 then
bounds the change of the loss with beta, where the loss's Lipschitz constant L is needed.
"""

import pandas as pd

from linmeta.stats.bounds import Bound
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.evidence import Judge
from linmeta.theory.musml.instances import FAMILY, LONG_STEP, MEMORISER, Instance


def printed(instance: Instance, tasks: pd.DataFrame) -> float:
    return 2 * instance.loss.constants[0] * instance.growth / instance.N


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    lipschitz, smoothness = instance.loss.constants
    return 2 * lipschitz**2 * (instance.growth - 1) / (smoothness * instance.N)


def _longer_step(judge: Judge) -> dict[str, Bound]:
    return judge.miscounted(LONG_STEP, "a step three times as long as the bound assumes", alpha=3 * LONG_STEP.alpha)


@claim(
    "musml-lemma-b2",
    source="Jiang et al. 2022, Lemma B.2",
    statement="Replacing one of N support samples changes its loss by at most 2 L G / N on average. The loss is "
    "L-Lipschitz and beta-smooth, the learner takes T steps of size alpha along m columns of norm at most rho, and "
    "G = (1 + alpha beta rho^2 m)^T.",
    formula=r"\mathbb{E}\,|\ell - \ell'| \leq \frac{2 L (1 + \alpha\beta\rho^2 m)^T}{N}",
    expected="violated",
    faithful=True,
)
def as_printed(run: Run) -> Evidence:
    judge = Judge(run, "stability", printed)
    return judge.evidence([MEMORISER], _longer_step(judge), positive=[LONG_STEP, *FAMILY])


@claim(
    "musml-lemma-b2-repaired",
    source="linmeta, a repair of MUSML's Lemma B.2",
    statement="Replacing one of N support samples changes its loss by at most 2 L^2 (G - 1) / (beta N) on average, "
    "where the loss is L-Lipschitz and beta-smooth, and G = (1 + alpha beta rho^2 m)^T.",
    formula=r"\mathbb{E}\,|\ell - \ell'| \leq \frac{2 L^2 (G - 1)}{\beta N}",
)
def as_repaired(run: Run) -> Evidence:
    judge = Judge(run, "stability", repaired)
    return judge.evidence([LONG_STEP, *FAMILY, MEMORISER], _longer_step(judge))
