"""Theorem 3.3: the generalisation gap. Here and in the other bounds the loss is at most nu = 1.

With stability s, each subspace's gap has a mean square of at most 1 / (2N) + 3 s. The printed bound inherits
Lemma B.2's fault. The chosen subspace's gap is at most the root of the K squares' sum, so sqrt(K) will do for
K.
"""

import math

import pandas as pd

from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml import lemma_b2
from linmeta.theory.musml.evidence import Judge
from linmeta.theory.musml.instances import FAMILY, MEMORISER, TWO_GUESSES, Instance


def printed(instance: Instance, tasks: pd.DataFrame) -> float:
    return len(instance.bases) * math.sqrt(1 / (2 * instance.N) + 3 * lemma_b2.printed(instance, tasks))


def repaired(instance: Instance, tasks: pd.DataFrame) -> float:
    return math.sqrt(len(instance.bases) * (1 / (2 * instance.N) + 3 * lemma_b2.repaired(instance, tasks)))


@claim(
    "musml-theorem-3.3",
    source="Jiang et al. 2022, Theorem 3.3",
    statement="With K subspaces and N support samples, the population risk exceeds the empirical risk by at most "
    "K sqrt((nu^2 + 12 L nu G) / (2N)). The loss is at most nu, L-Lipschitz and beta-smooth, and "
    "G = (1 + alpha beta rho^2 m)^T.",
    formula=r"R - \hat{R} \leq K \sqrt{\frac{\nu^2 + 12 L \nu (1 + \alpha\beta\rho^2 m)^T}{2N}}",
    expected="violated",
    faithful=True,
)
def as_printed(run: Run) -> Evidence:
    judge = Judge(run, "gap", printed)
    # The gap grows as 1 / sqrt(N), so this takes it to twice the bound.
    control = judge.miscounted(TWO_GUESSES, "1/400 of the samples that the bound assumes", N=TWO_GUESSES.N // 400)
    return judge.evidence([MEMORISER], control, positive=[TWO_GUESSES, *FAMILY])


@claim(
    "musml-theorem-3.3-repaired",
    source="linmeta, a repair of MUSML's Theorem 3.3",
    statement="With K subspaces and N support samples, the population risk exceeds the empirical risk by at most "
    "B = sqrt(K (nu^2 + 12 nu L^2 (G - 1) / beta) / (2N)).",
    formula=r"R - \hat{R} \leq B = \sqrt{\frac{K\,(\nu^2 + 12 \nu L^2 (G - 1) / \beta)}{2N}}",
)
def as_repaired(run: Run) -> Evidence:
    judge = Judge(run, "gap", repaired)
    control = judge.miscounted(TWO_GUESSES, "1/16 of the samples that the bound assumes", N=TWO_GUESSES.N // 16)
    return judge.evidence([TWO_GUESSES, *FAMILY, MEMORISER], control)
