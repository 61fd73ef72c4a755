"""Tables 1 and 11: five-shot regression on two lines, at the paper's sizes."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from linmeta.meta.maml import MAML, TSAMAML
from linmeta.meta.subspaces import MUSML
from linmeta.models import ExpSine
from linmeta.problems.two_lines import TwoLines
from linmeta.stats.bounds import check_mean
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.training import CONDITIONS, by_case, draw_cases, trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULTS = "MUSML, our defaults"
_PUBLISHED = pd.DataFrame(
    {"query loss": [0.07, 0.74, 0.58, 0.12], "distance": [0.17, 1.69, 0.88, 0.33]},
    index=["MUSML", "MAML", "TSA-MAML(2)", "TSA-MAML(20)"],
)
_DEVIATION = 0.01  # the published standard deviation of both of MUSML's figures


def _fits(run: Run) -> pd.DataFrame:
    model = ExpSine()
    methods = {
        "MUSML": MUSML.paper(model),
        "MAML": MAML(model, base_learner="paper"),
        "TSA-MAML(2)": TSAMAML(model, 2, base_learner="paper"),
        "TSA-MAML(20)": TSAMAML(model, 20, base_learner="paper"),
        _DEFAULTS: MUSML(model),
    }
    cases = {name: (TwoLines(), method) for name, method in methods.items()}
    return trials(run, "two lines", cases, run.size(10, 60), (14_000, 2_000, 6_000))


def _reaches(run: Run, method: str, column: str) -> Check:
    values, limit = by_case(run.shared(_fits), column)[method], _PUBLISHED.loc["MUSML", column] + _DEVIATION
    return check_mean(values, high=limit, geometric=True, quantity=f"{column}, geometric mean over seeds")


def _evidence(run: Run, checks: dict[str, Check], controls: dict[str, Check], column: str) -> Evidence:
    table = run.shared(_fits)
    draw = partial(_draw, by_case(table, column), column)
    return Evidence(checks, controls, conditions=CONDITIONS, tables={"fits": table}, draw=draw)


def _draw(values: pd.DataFrame, column: str, figure: "Figure") -> None:
    figure.set_size_inches(6.5, 3.0)
    ax = figure.add_subplot()
    draw_cases(values, ax, "test MSE" if column == "query loss" else "distance from the true parameters")
    ax.plot(_PUBLISHED[column], range(len(_PUBLISHED)), "D", color="#D55E00", fillstyle="none", label="published")
    figure.legend(loc="outside upper right", ncols=2, fontsize="small")


def _table(run: Run, column: str) -> Evidence:
    checks, controls = ({method: _reaches(run, method, column)} for method in ("MUSML", "MAML"))
    return _evidence(run, checks, controls, column)


@claim(
    "musml-table-1",
    source="MUSML, Table 1",
    statement="With the settings of appendix A.1.1, MUSML's test MSE on two lines is 0.07 +- 0.01.",
    expected="violated",
)
def table_1(run: Run) -> Evidence:
    return _table(run, "query loss")


@claim(
    "musml-table-11",
    source="MUSML, Table 11",
    statement="With the settings of appendix A.1.1, MUSML's parameters are 0.17 +- 0.01 from the true ones.",
    expected="violated",
)
def table_11(run: Run) -> Evidence:
    return _table(run, "distance")


@claim(
    "musml-table-1-ranking",
    source="MUSML, section 4.1",
    statement="With the paper's base learner for all, MUSML's test MSE is below that of MAML and of "
    "TSA-MAML, with 2 clusters or with 20.",
    expected="violated",
)
def ranking(run: Run) -> Evidence:
    mse = by_case(run.shared(_fits), "query loss")

    def beats(first: str, second: str) -> dict[str, Check]:
        ratio = check_mean(mse[first] / mse[second], high=1, geometric=True, quantity="ratio of test MSEs")
        return {f"{first} against {second}": ratio}

    checks = beats("MUSML", "MAML") | beats("MUSML", "TSA-MAML(2)") | beats("MUSML", "TSA-MAML(20)")
    return _evidence(run, checks, beats("MAML", _DEFAULTS), "query loss")


@claim(
    "musml-tables-defaults",
    source="linmeta, against MUSML's Tables 1 and 11",
    statement="With linmeta's defaults, MUSML reaches the published test MSE and distance on two lines.",
)
def defaults(run: Run) -> Evidence:
    checks, controls = (
        {f"{method}: {column}": _reaches(run, method, column) for column in _PUBLISHED}
        for method in (_DEFAULTS, "MAML")
    )
    return _evidence(run, checks, controls, "query loss")
