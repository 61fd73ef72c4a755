"""Table 9: the annealed temperature against constant ones, on the two lines instead of images.

The published errors are 33.8% with annealing and 36.8% with the best constant: a ratio of 0.92.
"""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from linmeta.meta.settings import Annealing, BaseLearner
from linmeta.meta.subspaces import MUSML
from linmeta.models import ExpSine
from linmeta.problems.two_lines import TwoLines
from linmeta.stats.bounds import check_share
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.training import CONDITIONS, by_case, draw_cases, trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONSTANTS = (1e-4, 1e-3, 1e-2, 0.1, 1.0, 2.0)


@claim(
    "musml-temperature",
    source="MUSML, section 4.5 and Table 9",
    statement="In most runs, annealing gives a test loss at least 5% below that of any constant temperature.",
    expected="violated",
)
def temperature(run: Run) -> Evidence:
    schedules = {"annealed": Annealing(0.5)} | {f"constant {value:g}": value for value in _CONSTANTS}
    musml = partial(
        MUSML, ExpSine(), base_learner=BaseLearner(ridge=None), reseed=False, n_steps=run.size(10_000, 30_000)
    )
    cases = {name: (TwoLines(), musml(temperature=own)) for name, own in schedules.items()}
    cases["annealed, one subspace"] = TwoLines(), musml(1, temperature=Annealing(0.5))
    table = trials(run, "temperature", cases, run.size(12, 60), (5000, 500, 2000))
    mse = by_case(table, "query loss")

    def gain(first: str, second: str) -> Check:
        # Shares, since a seed that sticks is off by a factor of ten or more and would decide a mean.
        return check_share(mse[first] <= 0.95 * mse[second], 0.5, quantity="share of seeds with a gain of 5%")

    return Evidence(
        checks={f"against {name}": gain("annealed", name) for name in list(schedules)[1:]},
        controls={"one subspace against two": gain("annealed, one subspace", "annealed")},
        conditions=CONDITIONS,
        tables={"fits": table},
        draw=partial(_draw, mse),
    )


def _draw(mse: pd.DataFrame, figure: "Figure") -> None:
    figure.set_size_inches(6.5, 3.4)
    draw_cases(mse, figure.add_subplot(), "test MSE")
    figure.legend(loc="outside upper right", fontsize="small")
