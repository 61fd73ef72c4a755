"""Tables 1 and 11: five-shot regression on two lines, at the paper's sizes."""

import math
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmeta.meta.estimator import MetaLearner
from linmeta.meta.maml import MAML
from linmeta.meta.subspaces import MUSML
from linmeta.meta.tsa_maml import TSAMAML
from linmeta.models import ExpSine
from linmeta.problems.few_shot import FewShot, FewShotSample
from linmeta.problems.two_lines import TwoLines
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.runs import CONDITIONS, DEVICE, by_estimator, draw_runs, mostly_below

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINES = TwoLines()
_PROBLEM = FewShot(_LINES, n_train=14_000, n_validation=2_000, n_test=6_000)

_PAPER = "MUSML with the paper's settings"
_MAML = "MAML with the paper's base learner"
_TWO_CLUSTERS = "our TSA-MAML with 2 clusters"
_TWENTY_CLUSTERS = "our TSA-MAML with 20 clusters"
_DEFAULTS = "MUSML with linmeta's defaults"
_MAML_DEFAULTS = "MAML with linmeta's defaults"

_TRIMMED = "trimmed_error"
_LABELS = {
    "error": "test MSE",
    "distance": "distance from the true parameters",
    _TRIMMED: "test MSE without the worst 0.1% of tasks",
}
_PUBLISHED = pd.DataFrame(
    {"error": [0.07, 0.74, 0.58, 0.12], "distance": [0.17, 1.69, 0.88, 0.33]},
    index=[_PAPER, _MAML, _TWO_CLUSTERS, _TWENTY_CLUSTERS],
)
# MUSML's published figures, plus their published standard deviation of 0.01.
_REACHED = {"error": 0.08, "distance": 0.18}
# The published figures are too easy for our base learner, with which MAML passes them too. The second limit is the
# tasks' mean distance from their own line, which no method that keeps to the lines can beat.
_NEAR_THE_NOISE = {"error": 3 * _LINES.sigma**2, "distance": _LINES.spread * math.sqrt(2 / math.pi)}

_OUR_CHOICES = (
    "The paper does not give the size of the query sets, the mix of the lines, the start of the bases or the loss's "
    "scale, so those are our choices."
)


def _trimmed_error(fit: MetaLearner, sample: FewShotSample) -> float:
    test = sample.test
    predicted = fit.adapt(test.X_support, test.y_support).predict(test.X_query)
    losses = np.sort(np.mean(np.subtract(predicted, test.y_query) ** 2, axis=1))
    return float(losses[: -len(losses) // 1000].mean())


def _paper_fits(run: Run) -> pd.DataFrame:
    """More runs than for the others, since a few test tasks decide each one's MSE."""
    methods = {_PAPER: MUSML.paper(ExpSine())}
    return run.sweep(methods, _PROBLEM, trials=run.size(24, 100), metric={_TRIMMED: _trimmed_error}, device=DEVICE)


def _other_fits(run: Run) -> pd.DataFrame:
    model = ExpSine()
    methods = {
        _MAML: MAML(model, base_learner="paper"),
        _TWO_CLUSTERS: TSAMAML(model, 2, base_learner="paper"),
        _TWENTY_CLUSTERS: TSAMAML(model, 20, base_learner="paper"),
        _DEFAULTS: MUSML(model),
        _MAML_DEFAULTS: MAML(model),
    }
    return run.sweep(methods, _PROBLEM, trials=run.size(12, 50), device=DEVICE)


def _fits(run: Run) -> pd.DataFrame:
    return pd.concat([run.shared(_paper_fits), run.shared(_other_fits)], ignore_index=True)


def _values(run: Run, method: str, column: str) -> pd.Series:
    """A method's result in each trial. Trials of the same number share their tasks."""
    table = run.shared(_fits)
    return table[table["estimator"] == method].set_index("trial")[column]


def _reaches(run: Run, method: str, column: str, limit: float) -> dict[str, Check]:
    quantity = f"share of runs with {_LABELS[column]} below {limit:.2g}"
    return {f"{method}: {quantity}": mostly_below(_values(run, method, column), limit, quantity)}


def _beats(run: Run, first: str, second: str) -> dict[str, Check]:
    own, other = _values(run, first, "error").align(_values(run, second, "error"), join="inner")
    return {f"share of runs in which {first} beats {second}": mostly_below(own, other, "share of runs won")}


def _evidence(run: Run, column: str, **roles: dict[str, Check]) -> Evidence:
    table = run.shared(_fits)
    draw = partial(_draw, by_estimator(table, column), column)
    return Evidence(**roles, conditions=CONDITIONS, tables={"fits": table}, draw=draw)  # type: ignore[arg-type]


def _draw(values: pd.DataFrame, column: str, figure: "Figure") -> None:
    figure.set_size_inches(7.5, 3.2)
    ax = figure.add_subplot()
    draw_runs(values, ax, _LABELS[column])
    rows = values.columns.get_indexer(_PUBLISHED.index)
    ax.plot(_PUBLISHED[column], rows, "D", color="#D55E00", fillstyle="none", label="published")
    figure.legend(loc="outside upper right", ncols=2, fontsize="small")


def _table(run: Run, column: str, notes: dict[str, Check]) -> Evidence:
    limit = _REACHED[column]
    return _evidence(
        run,
        column,
        checks=_reaches(run, _PAPER, column, limit),
        controls=_reaches(run, _TWO_CLUSTERS, column, limit),
        positive_controls=_reaches(run, _DEFAULTS, column, limit),
        notes=notes,
    )


@claim(
    "musml-table-1",
    source="Jiang et al. 2022, Table 1",
    statement="With the settings of appendix A.1.1, MUSML's test MSE on two lines is 0.07 +- 0.01. We ask for at most "
    f"0.08 in half of the runs. {_OUR_CHOICES} The worst 0.1% of the test tasks weigh heavily in our figure.",
    expected="violated",
)
def table_1(run: Run) -> Evidence:
    return _table(run, "error", notes=_reaches(run, _PAPER, _TRIMMED, _REACHED["error"]))


@claim(
    "musml-table-11",
    source="Jiang et al. 2022, Table 11",
    statement="With the settings of appendix A.1.1, MUSML's parameters are on average 0.17 +- 0.01 from the true ones. "
    f"We ask for at most 0.18 in half of the runs. {_OUR_CHOICES}",
    expected="violated",
)
def table_11(run: Run) -> Evidence:
    return _table(run, "distance", notes={})


@claim(
    "musml-table-1-ranking",
    source="Jiang et al. 2022, section 4.1",
    statement="On two lines, MUSML's test MSE is below that of MAML and of TSA-MAML, even with many clusters. The "
    "paper ran the official TSA-MAML. We run our own, which does better than the published figures, and give every "
    "method the base learner of appendix A.1.1.",
    expected="violated",
)
def ranking(run: Run) -> Evidence:
    return _evidence(
        run,
        "error",
        checks=_beats(run, _PAPER, _MAML) | _beats(run, _PAPER, _TWO_CLUSTERS) | _beats(run, _PAPER, _TWENTY_CLUSTERS),
        controls=_beats(run, _TWO_CLUSTERS, _TWENTY_CLUSTERS),
        positive_controls=_beats(run, _DEFAULTS, _TWENTY_CLUSTERS),
    )


@claim(
    "musml-tables-defaults",
    source="linmeta, beyond MUSML's Tables 1 and 11",
    statement="With linmeta's defaults, MUSML's test MSE on two lines is below three times the noise's variance, and "
    "its parameters are nearer to the truth than the true lines are, in most runs. Both limits are stricter than the "
    "published figures, and MAML with the same base learner misses them.",
)
def defaults(run: Run) -> Evidence:
    checks: dict[str, Check] = {}
    controls: dict[str, Check] = {}
    for column, limit in _NEAR_THE_NOISE.items():
        checks |= _reaches(run, _DEFAULTS, column, limit)
        controls |= _reaches(run, _MAML_DEFAULTS, column, limit)
    return _evidence(run, "error", checks=checks, controls=controls)
