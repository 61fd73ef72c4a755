"""Section 4.3.3 and Figure 8: how the losses move with K, m and the size of the support set.

The paper's images are replaced by noisy linear tasks on three planes, so K = 3 and m = 2 are the truth.
"""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from linmeta.meta.settings import BaseLearner
from linmeta.meta.subspaces import MUSML
from linmeta.models import Linear
from linmeta.problems.unions import SubspaceUnion
from linmeta.stats.bounds import check_mean
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.training import CONDITIONS, by_case, trials

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PROBLEM = SubspaceUnion(d=10, ranks=(2, 2, 2), sigma=0.5)
_CENTRE = {"K": 3, "m": 2, "N": 10}
_GRIDS = {"K": (1, 3, 5), "m": (1, 2, 5), "N": (5, 10, 40)}


def _name(axis: str, value: int) -> str:
    return ", ".join(f"{key} = {own}" for key, own in (_CENTRE | {axis: value}).items())


def _fits(run: Run) -> pd.DataFrame:
    cases, learner = {}, BaseLearner(ridge=None)
    for axis, grid in _GRIDS.items():
        for value in grid:
            K, m, N = (_CENTRE | {axis: value}).values()
            estimator = MUSML(Linear(), K, m, base_learner=learner, reseed=False, n_steps=run.size(6000, 30_000))
            cases[_name(axis, value)] = replace(_PROBLEM, n_support=N), estimator
    table = trials(run, "trends", cases, run.size(8, 30), (3000, 100, 1000))
    return table.assign(gap=table["query loss"] - table["support loss"])


def _moves(run: Run, column: str, axis: str, start: int, stop: int, rises: bool) -> dict[str, Check]:
    values = by_case(run.shared(_fits), column)
    change, ends = values[_name(axis, stop)] - values[_name(axis, start)], {"low" if rises else "high": 0.0}
    name = f"{column} {'rises' if rises else 'falls'} from {axis} = {start} to {stop}"
    return {name: check_mean(change, **ends, geometric=False, quantity=f"change in the {column}")}


def _evidence(run: Run, checks: dict[str, Check], controls: dict[str, Check]) -> Evidence:
    table = run.shared(_fits)
    return Evidence(checks, controls, {}, CONDITIONS, {"fits": table}, partial(_draw, table))


def _draw(table: pd.DataFrame, figure: "Figure") -> None:
    figure.set_size_inches(8, 3.2)
    axes = figure.subplots(1, 3, sharey=True)
    for ax, (axis, grid) in zip(axes, _GRIDS.items(), strict=True):
        for column, form, colour in (
            ("query loss", "o-", "#0072B2"),
            ("support loss", "s--", "#D55E00"),
            ("gap", "^:", "k"),
        ):
            values = by_case(table, column)[[_name(axis, value) for value in grid]]
            ax.errorbar(grid, values.mean(), 2 * values.sem(), fmt=form, color=colour, label=column)
        ax.set(xlabel=axis, xticks=grid)
    axes[0].set_ylabel("mean squared error")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, fontsize="small")


def _throughout(run: Run, column: str, axis: str, rises: bool) -> dict[str, Check]:
    low, middle, high = _GRIDS[axis]
    return _moves(run, column, axis, low, middle, rises) | _moves(run, column, axis, middle, high, rises)


@claim(
    "musml-trend-k",
    source="MUSML, section 4.3.3 and Figure 8",
    statement="With more subspaces K, the support loss falls and its gap to the query loss widens.",
    expected="violated",
)
def in_k(run: Run) -> Evidence:
    checks = _throughout(run, "support loss", "K", False) | _throughout(run, "gap", "K", True)
    return _evidence(run, checks, _moves(run, "support loss", "K", 1, 5, True))


@claim(
    "musml-trend-m",
    source="MUSML, section 4.3.3 and Figures 6 and 8",
    statement="As the dimension m grows, the support loss falls. The query loss falls up to the true m; "
    "beyond that it rises, and so does the gap.",
)
def in_m(run: Run) -> Evidence:
    checks = _throughout(run, "support loss", "m", False) | _moves(run, "query loss", "m", 1, 2, False)
    checks |= _moves(run, "query loss", "m", 2, 5, True) | _moves(run, "gap", "m", 2, 5, True)
    return _evidence(run, checks, _moves(run, "support loss", "m", 1, 5, True))


@claim(
    "musml-trend-n",
    source="MUSML, Theorem 3.3",
    statement="The gap between the query and support losses narrows as the support set grows.",
)
def in_n(run: Run) -> Evidence:
    return _evidence(run, _throughout(run, "gap", "N", False), _moves(run, "gap", "N", 5, 40, True))
