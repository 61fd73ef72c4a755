"""Table 9: the annealed temperature against constant ones, on the two lines instead of images."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from linmeta.meta.subspaces import MUSML
from linmeta.models import ExpSine
from linmeta.problems.few_shot import FewShot
from linmeta.problems.two_lines import TwoLines
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.runs import BACKTRACKING, CONDITIONS, DEVICE, by_estimator, draw_runs, mostly_below

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROBLEM = FewShot(TwoLines(), n_train=5000, n_validation=500, n_test=2000)
_CONSTANTS = (1e-4, 1e-3, 1e-2, 0.1, 1.0, 2.0)  # those of Table 9
_ANNEALING = "annealing"
# The published error rates are 33.8% with annealing and 36.8% with the best constant, a gain of 8%. We ask for less.
# With no margin at all, two equally good schedules would leave the check undecided however many runs it had.
_GAIN = 0.05


def _name(temperature: float) -> str:
    return f"a constant {temperature:g}"


@claim(
    "musml-temperature",
    source="Jiang et al. 2022, section 4.5 and Table 9",
    statement="A constant temperature is inferior to annealing. The paper measures 8% fewer errors on images, which we "
    "did not run. We ask for a test MSE 5% lower in half of the runs, on the two lines and with a backtracking step. "
    "The result says whether the gain carries over to that problem, and nothing about the paper's own measurement.",
    expected="violated",
)
def temperature(run: Run) -> Evidence:
    musml = partial(MUSML.paper, ExpSine(), base_learner=BACKTRACKING, n_steps=run.size(10_000, 30_000))
    methods = {_ANNEALING: musml()} | {_name(value): musml(temperature=value) for value in _CONSTANTS}
    table = run.sweep(methods, _PROBLEM, trials=run.size(25, 60), device=DEVICE)
    mse = by_estimator(table, "error")

    def gains(first: str, second: str) -> dict[str, Check]:
        check = mostly_below(mse[first], (1 - _GAIN) * mse[second], "share of runs with that gain")
        return {f"share of runs in which {first} gains {_GAIN:.0%} on {second}": check}

    checks: dict[str, Check] = {}
    for value in _CONSTANTS:
        checks |= gains(_ANNEALING, _name(value))
    return Evidence(
        checks=checks,
        controls=gains(_name(1e-4), _name(1e-3)),
        positive_controls=gains(_name(0.01), _name(2.0)),
        conditions=CONDITIONS,
        tables={"fits": table},
        draw=partial(_draw, mse),
    )


def _draw(mse: pd.DataFrame, figure: "Figure") -> None:
    figure.set_size_inches(6.5, 3.4)
    draw_runs(mse, figure.add_subplot(), "test MSE")
    figure.legend(loc="outside upper right", fontsize="small")
