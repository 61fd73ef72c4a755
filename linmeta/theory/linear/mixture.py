"""SubspaceMixture against MUSML, and against an oracle that is told each task's subspace."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from linmeta.core.arrays import Array
from linmeta.linear.bayes.empirical_bayes import EmpiricalBayes
from linmeta.linear.mixture.subspace_mixture import SubspaceMixture
from linmeta.meta.subspaces import MUSML
from linmeta.metrics import subspace_error
from linmeta.models.linear import Linear
from linmeta.problems.unions import SubspaceUnion
from linmeta.stats.bounds import check_mean
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim

_TASKS = 600
_COUNT = 3
_RANK = 2
_OF_MUSML = 0.6  # the most that the error may be, as a multiple of MUSML's
_OF_THE_ORACLE = 1.15
# Errors fall as the root of the tasks, so these give 1.4 and 1.7 times the error: just outside either bound.
_HALF = "SubspaceMixture on half of the tasks"
_THIRD = "SubspaceMixture on a third of the tasks"


def _worst_error(bases: Sequence[Array], truths: Sequence[Array]) -> float:
    errors = np.array([[subspace_error(basis, truth) for truth in truths] for basis in bases])
    return float(errors[linear_sum_assignment(errors)].max())


def _trial(seed: int) -> dict[str, float]:
    """The worst subspace's error for each method, all on the same tasks."""
    problem = SubspaceUnion(d=20, ranks=(_RANK,) * _COUNT, n_support=10, n_query=10, sigma=0.1, seed=seed)
    tasks = problem.sample(_TASKS, seed)
    X = np.concatenate((tasks.X_support, tasks.X_query), axis=1)
    y = np.concatenate((tasks.y_support, tasks.y_query), axis=1)
    mixture = SubspaceMixture(_COUNT, _RANK, tol=1e-3, n_threads=1)
    oracle = EmpiricalBayes(_RANK, tol=1e-3, n_threads=1)
    bases = {
        "oracle": [oracle.fit(X[tasks.group == k], y[tasks.group == k]).basis_ for k in range(_COUNT)],
        "SubspaceMixture": mixture.fit(X, y).bases_,
        "MUSML": MUSML(Linear(), _COUNT, _RANK, random_state=seed).fit(tasks).bases_,
        _HALF: mixture.fit(X[::2], y[::2]).bases_,
        _THIRD: mixture.fit(X[::3], y[::3]).bases_,
    }
    return {name: _worst_error(own, problem.bases) for name, own in bases.items()}


@claim(
    "mixture",
    source="linmeta",
    statement="On 600 linear tasks of 20 rows that lie on three planes in d = 20, with sigma = 0.1, the error of "
    "SubspaceMixture's worst subspace is at most 0.6 times that of MUSML with its defaults, and 1.15 times that of "
    "EmpiricalBayes when it is told each task's subspace. Ratios are geometric means.",
)
def mixture(run: Run) -> Evidence:
    seeds = run.rng("mixture").integers(2**31, size=run.size(10, 70)).tolist()
    errors = pd.DataFrame(run.map(_trial, seeds))

    def check_ratio(first: str, second: str, high: float) -> Check:
        ratios = errors[first] / errors[second]
        return check_mean(ratios, high=high, geometric=True, quantity=f"error of {first} over {second}")

    return Evidence(
        checks={
            "against MUSML": check_ratio("SubspaceMixture", "MUSML", _OF_MUSML),
            "against the oracle": check_ratio("SubspaceMixture", "oracle", _OF_THE_ORACLE),
        },
        controls={
            "a third of the tasks, against MUSML": check_ratio(_THIRD, "MUSML", _OF_MUSML),
            "half of the tasks, against the oracle": check_ratio(_HALF, "oracle", _OF_THE_ORACLE),
        },
        conditions={"trials": len(errors)},
        tables={"errors": errors},
        draw=lambda figure: errors.plot.box(vert=False, ax=figure.add_subplot(xlabel="error of the worst subspace")),
    )
