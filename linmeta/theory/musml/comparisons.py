"""Tables 4 to 7 and 10: MUSML against its baselines, on two families of curves instead of images.

Every method gets the same network, tasks, meta-steps and grid of settings, from which it keeps the best on the
validation tasks. The prototype baselines are classifiers, and verification/musml_baselines.py compares them on digits.
"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from linmeta.core.errors import DivergenceError
from linmeta.data.episodes import Episodes
from linmeta.meta.anil import ANIL
from linmeta.meta.estimator import MetaLearner
from linmeta.meta.maml import MAML
from linmeta.meta.meta_curvature import MetaCurvature
from linmeta.meta.meta_sgd import MetaSGD
from linmeta.meta.settings import BaseLearner
from linmeta.meta.subspaces import MUSML
from linmeta.meta.tsa_maml import TSAMAML
from linmeta.models import MLP
from linmeta.problems.curves import CurveFamilies
from linmeta.problems.few_shot import FewShot
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.runs import CONDITIONS, DEVICE, by_estimator, draw_runs, mostly_below

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Pairs = list[tuple[str, str]]  # of methods, the claimed winner first

_PROBLEM = FewShot(CurveFamilies(n_support=5, families=("sine", "line")), n_train=500, n_validation=50, n_test=300)
_MODEL = MLP((20, 20))
_GRID = [
    {"base_learner": BaseLearner(step, steps=3, test_steps=3, ridge=None, step_per_row=None), "learning_rate": rate}
    for step in (0.015, 0.05)
    for rate in (0.002, 0.006)
]
_META_STEPS = 5000
_UNTRAINED = "MUSML after 15 meta-steps"  # the negative control
_OUR_PROBLEM = (
    "The paper measures this on images. We ask for a lower test MSE in most runs on a mixture of sinusoids and lines, "
    "with 5 shots, a 1-20-20-1 network and 5,000 meta-steps, so the result says whether the gain carries over to that "
    "small problem. Every method takes three backtracked steps, and picks its step limit and rate from the same four "
    "pairs on validation tasks. MUSML starts at random, with the true K = 2 and m = 2."
)


def best_fit(
    learner: MetaLearner,
    grid: Sequence[Mapping[str, object]],
    train: Episodes,
    validation: Episodes,
    rng: np.random.Generator,
) -> MetaLearner:
    """The learner, fitted under those settings of the grid that give the lowest validation loss."""
    seed = int(rng.integers(2**63))
    fits = []
    for settings in grid:
        candidate = clone(learner).set_params(random_state=seed, **settings)
        with suppress(DivergenceError), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fits.append(candidate.fit(train, validation=validation))
    if not fits:
        raise DivergenceError(f"{type(learner).__name__} diverged under every setting.")
    return min(fits, key=lambda fit: fit.validation_losses_.mean())


def _errors(run: Run) -> pd.DataFrame:
    musml = partial(MUSML, _MODEL, 2, 2, init="random", reseed=False)
    learners = {
        "MUSML": musml(),
        "MUSML-SGD": musml(preconditioner="diagonal"),
        "MUSML-Curvature": musml(preconditioner="curvature"),
        "MAML": MAML(_MODEL),
        "ANIL": ANIL(_MODEL),
        "TSA-MAML": TSAMAML(_MODEL, 2),
        "Meta-SGD": MetaSGD(_MODEL),
        "Meta-Curvature": MetaCurvature(_MODEL),
    }
    for learner in learners.values():
        learner.set_params(n_steps=_META_STEPS, halvings=2, recover=False, progress=False)
    learners[_UNTRAINED] = clone(learners["MUSML"]).set_params(n_steps=15)
    methods = {name: partial(best_fit, learner, _GRID) for name, learner in learners.items()}
    return run.sweep(methods, _PROBLEM, trials=run.size(6, 40), device=DEVICE)


def _evidence(run: Run, checks: Pairs, controls: Pairs, notes: Pairs) -> Evidence:
    table = run.shared(_errors)
    mse = by_estimator(table, "error")

    def wins(pairs: Pairs) -> dict[str, Check]:
        return {
            f"share of runs in which {first} beats {second}": mostly_below(mse[first], mse[second], "share of runs won")
            for first, second in pairs
        }

    return Evidence(wins(checks), wins(controls), wins(notes), CONDITIONS, {"fits": table}, partial(_draw, mse))


def _draw(mse: pd.DataFrame, figure: "Figure") -> None:
    figure.set_size_inches(7, 3.8)
    draw_runs(mse, figure.add_subplot(), "test MSE")
    figure.legend(loc="outside upper right", fontsize="small")


@claim(
    "musml-baselines",
    source="Jiang et al. 2022, section 4.3 and Tables 4 to 7",
    statement=f"MUSML does better than MAML, ANIL and TSA-MAML on tasks from several domains. {_OUR_PROBLEM} "
    "TSA-MAML is our own, with two clusters.",
)
def baselines(run: Run) -> Evidence:
    checks = [("MUSML", baseline) for baseline in ("MAML", "ANIL", "TSA-MAML")]
    return _evidence(run, checks, controls=[(_UNTRAINED, "TSA-MAML")], notes=[("TSA-MAML", "MAML")])


@claim(
    "musml-table-10-sgd",
    source="Jiang et al. 2022, section 4.6 and Table 10",
    statement=f"Subspaces improve Meta-SGD: MUSML-SGD does better than it. {_OUR_PROBLEM}",
)
def with_meta_sgd(run: Run) -> Evidence:
    return _evidence(run, [("MUSML-SGD", "Meta-SGD")], [(_UNTRAINED, "Meta-SGD")], notes=[("MUSML-SGD", "MUSML")])


@claim(
    "musml-table-10-curvature",
    source="Jiang et al. 2022, section 4.6 and Table 10",
    statement=f"Subspaces improve Meta-Curvature: MUSML-Curvature does better than it. {_OUR_PROBLEM}",
)
def with_meta_curvature(run: Run) -> Evidence:
    checks = [("MUSML-Curvature", "Meta-Curvature")]
    return _evidence(run, checks, [(_UNTRAINED, "Meta-Curvature")], notes=[("MUSML-Curvature", "MUSML")])
