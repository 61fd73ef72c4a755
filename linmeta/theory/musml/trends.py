"""Section 4.3.3 and Figure 8: how the losses move with K, m and the size of the support set.

The paper's images are replaced by noisy linear tasks on three planes, so K = 3 and m = 2 are the truth. K and m get
the same checks, at the ends of the paper's range of 1 to 5 and at the truth.
"""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from linmeta.meta.subspaces import MUSML
from linmeta.models import Linear
from linmeta.problems.few_shot import FewShot
from linmeta.problems.unions import SubspaceUnion
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.musml.runs import BACKTRACKING, CONDITIONS, DEVICE, mostly_below

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Case(NamedTuple):
    """K subspaces of dimension m, and N support samples. The defaults are the truth."""

    K: int = 3
    m: int = 2
    N: int = 10


_PROBLEM = FewShot(SubspaceUnion(d=10, ranks=(2, 2, 2), sigma=0.5), n_train=3000, n_validation=100, n_test=1000)
_TRUTH = _Case()
_GRIDS = {
    "K": (_Case(K=1), _TRUTH, _Case(K=5)),
    "m": (_Case(m=1), _TRUTH, _Case(m=5)),
    "N": (_Case(N=5), _TRUTH, _Case(N=40)),
}
# The negative controls move the same setting the same way, but a second change outweighs it.
_CONFOUNDED = {"K": _Case(K=5, N=40), "m": _Case(m=5, N=40), "N": _Case(m=5, N=11)}
# The support loss's controls start from cases that next to never miss a plane, as a miss would raise that loss.
_SUPPORT_CONTROLS = {"K": (_Case(m=5), _Case(K=5)), "m": (_Case(K=5), _CONFOUNDED["m"])}
# A spare subspace does little, and a fit in five misses a plane and hides that. So this pair gets more runs.
_CLOSE_PAIR = _GRIDS["K"][1:]
_LABELS = {"support_loss": "support loss", "error": "query loss", "gap": "gap"}
_OUR_PROBLEM = "We test it on noisy linear tasks on three planes, with a backtracking step; the paper used images."


def _sweep(run: Run, cases: Iterable[_Case], trials: int) -> pd.DataFrame:
    grid = [{"n_subspaces": [case.K], "rank": [case.m], "n_support": [case.N]} for case in cases]
    musml = MUSML.paper(Linear(), base_learner=BACKTRACKING, n_steps=10_000)
    return run.sweep(musml, _PROBLEM, grid, trials=trials, device=DEVICE)


def _fits(run: Run) -> pd.DataFrame:
    others = sorted({*_GRIDS["K"], *_GRIDS["m"], *_GRIDS["N"], *_CONFOUNDED.values()} - {*_CLOSE_PAIR})
    sweeps = _sweep(run, _CLOSE_PAIR, run.size(70, 200)), _sweep(run, others, run.size(12, 50))
    table = pd.concat(sweeps, ignore_index=True)
    return table.assign(gap=table["error"] - table["support_loss"])


def _values(table: pd.DataFrame, column: str, case: _Case) -> pd.Series:
    rows = (table[["n_subspaces", "rank", "n_support"]] == list(case)).all(axis=1)
    return table[rows].set_index("trial")[column]


def _moves(run: Run, column: str, start: _Case, stop: _Case, *, rises: bool) -> dict[str, Check]:
    table = run.shared(_fits)
    before, after = _values(table, column, start).align(_values(table, column, stop), join="inner")
    lower, higher = (before, after) if rises else (after, before)
    changes = [
        f"{name} = {old} to {new}" for name, old, new in zip(_Case._fields, start, stop, strict=True) if old != new
    ]
    quantity = f"share of runs in which the {_LABELS[column]} {'rises' if rises else 'falls'}"
    return {f"{quantity} from {' and '.join(changes)}": mostly_below(lower, higher, quantity)}


_rises = partial(_moves, rises=True)
_falls = partial(_moves, rises=False)


def _evidence(run: Run, checks: dict[str, Check], controls: dict[str, Check], notes: dict[str, Check]) -> Evidence:
    table = run.shared(_fits)
    return Evidence(checks, controls, notes, CONDITIONS, {"fits": table}, partial(_draw, table))


def _draw(table: pd.DataFrame, figure: "Figure") -> None:
    figure.set_size_inches(8, 3.2)
    axes = figure.subplots(1, 3, sharey=True)
    for ax, (axis, cases) in zip(axes, _GRIDS.items(), strict=True):
        grid = [getattr(case, axis) for case in cases]
        for column, form, colour in (
            ("error", "o-", "#0072B2"),
            ("support_loss", "s--", "#D55E00"),
            ("gap", "^:", "k"),
        ):
            medians = [_values(table, column, case).median() for case in cases]
            ax.plot(grid, medians, form, color=colour, label=_LABELS[column])
        ax.set(xlabel=axis, xticks=grid)
    axes[0].set_ylabel("MSE, median of the runs")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3, fontsize="small")


def _capacity(run: Run, axis: str) -> Evidence:
    """The same checks for K and for m. The notes hold what the paper's "may" and "not always" leave open."""
    small, truth, large = _GRIDS[axis]
    checks = _falls(run, "support_loss", small, truth) | _falls(run, "support_loss", truth, large)
    checks |= _falls(run, "error", small, truth) | _rises(run, "gap", truth, large)
    controls = _falls(run, "support_loss", *_SUPPORT_CONTROLS[axis]) | _rises(run, "gap", truth, _CONFOUNDED[axis])
    notes = _rises(run, "gap", small, truth) | _rises(run, "error", truth, large)
    return _evidence(run, checks, controls, notes)


@claim(
    "musml-trend-k",
    source="Jiang et al. 2022, section 4.3.3 and Figures 5 and 8",
    statement="More subspaces K lower the support loss, and at first the query loss. A large K may widen the gap "
    f'between the two; we take "large" as beyond the true 3. {_OUR_PROBLEM}',
)
def in_k(run: Run) -> Evidence:
    return _capacity(run, "K")


@claim(
    "musml-trend-m",
    source="Jiang et al. 2022, section 4.3.3 and Figures 6 and 8",
    statement="A larger dimension m lowers the support loss, and at first the query loss. A large m may widen the gap "
    f'between the two; we take "large" as beyond the true 2. {_OUR_PROBLEM}',
)
def in_m(run: Run) -> Evidence:
    return _capacity(run, "m")


@claim(
    "musml-trend-n",
    source="linmeta, a trend that MUSML's Theorem 3.3 suggests",
    statement="On noisy linear tasks on three planes, the gap between the query and support losses narrows as the "
    "number N of support samples grows.",
)
def in_n(run: Run) -> Evidence:
    small, middle, large = _GRIDS["N"]
    checks = _falls(run, "gap", small, middle) | _falls(run, "gap", middle, large)
    return _evidence(run, checks, _falls(run, "gap", middle, _CONFOUNDED["N"]), {})
