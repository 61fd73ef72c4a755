"""Proposition 3.1: two samples of a linear task give an unbiased estimate of E[w w']."""

import numpy as np
import pandas as pd

from linmeta.problems.unions import SubspaceUnion
from linmeta.stats.bounds import check_mean
from linmeta.theory.claim import Evidence, Run, claim

_TOLERANCE = 0.05  # the bias that counts as none, relative to the moment's norm
_REUSED = 50  # in the control, one task in this many uses its first sample twice


@claim(
    "musml-proposition-3.1",
    source="Jiang et al. 2022, Proposition 3.1",
    statement="For two samples of one linear task with standard normal features, E[y y' x x'^T] = E[w w^T]. A bias "
    "below 5% of the moment's norm counts as none.",
    formula=r"\mathbb{E}\,[y\,y'\,x\,x'^{\top}] = \mathbb{E}\,[w\,w^{\top}]",
    faithful=True,
)
def proposition_3_1(run: Run) -> Evidence:
    problem = SubspaceUnion(d=5, ranks=(2,), n_support=1, n_query=1, sigma=0.5)
    rng = run.rng("proposition 3.1")
    truth = problem.bases[0] @ problem.bases[0].T / 2
    rows = []
    for _ in range(run.size(20, 100)):
        data = problem.sample(100_000, rng)
        first = data.X_support[:, 0] * data.y_support
        second = data.X_query[:, 0] * data.y_query
        tainted = second.copy()
        tainted[::_REUSED] = first[::_REUSED]
        for name, other in (("two samples", second), (f"one task in {_REUSED} uses one sample twice", tainted)):
            # The errors of two independent halves multiply to an unbiased estimate of the squared bias.
            errors = [a.T @ b / len(a) - truth for a, b in zip(np.split(first, 2), np.split(other, 2), strict=True)]
            rows.append((name, np.vdot(*errors) / np.vdot(truth, truth)))
    table = pd.DataFrame(rows, columns=["estimate", "squared bias"])
    pair, twice = (
        {name: check_mean(own, high=_TOLERANCE**2, quantity="squared bias, relative to the moment's squared norm")}
        for name, own in table.groupby("estimate", sort=False)["squared bias"]
    )
    return Evidence(checks=pair, controls=twice, tables={"bias": table})
