"""Judges one of MUSML's bounds on the family with known constants and on a counterexample."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmeta.stats.bounds import Bound, check_bound
from linmeta.theory.claim import Evidence, Run
from linmeta.theory.musml.instances import BLIND, BLIND_AND_LONG, FAMILY, MEMORISER, STEEP, Instance
from linmeta.theory.musml.measure import Measured, measure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Formula = Callable[[Instance, pd.DataFrame], float]

# The controls break the last instance's learner, and keep its bound.
_NOMINAL = FAMILY[-1]
STARVED = replace(_NOMINAL, name="a learner that gets one sample", N=1, curvature=None)
IDLE = replace(_NOMINAL, name="a learner that does not move", alpha=0.0, T=1, curvature=None)


def _measure_all(run: Run) -> dict[str, Measured]:
    instances = [*FAMILY, MEMORISER, BLIND, BLIND_AND_LONG, STEEP, STARVED, IDLE]
    return {own.name: measure(own, run.size(200, 4000), run.rng(own.name)) for own in instances}


def judge_bound(run: Run, quantity: str, formula: Formula, instance: Instance, on: Instance | None = None) -> Bound:
    """The instance's bound against its own measurements, or those of a broken learner."""
    measured = run.shared(_measure_all)
    bound = formula(instance, measured[instance.name].tasks)
    return check_bound(measured[(on or instance).name].tasks[quantity], bound, trivial=1.0, quantity=quantity)


def bound_evidence(
    run: Run, quantity: str, formula: Formula, counterexamples: Sequence[Instance], broken: Instance,
    control: Formula | None = None,
) -> Evidence:  # fmt: skip
    """``control`` stands in for a formula that is too loose on the family to reject the broken learner."""
    instances, measured = [*FAMILY, *counterexamples], run.shared(_measure_all)
    checks = {own.name: judge_bound(run, quantity, formula, own) for own in instances}
    table = pd.DataFrame(
        {"instance": name, quantity: check.estimate, "bound": check.bound, "slack": check.slack}
        | {"verdict": check.verdict}
        | measured[name].assumptions
        for name, check in checks.items()
    )
    ratios = pd.DataFrame(measured[name].assumptions for name in checks).max()
    return Evidence(
        checks=checks,
        controls={broken.name: judge_bound(run, quantity, control or formula, _NOMINAL, broken)},
        conditions={f"{name} (at most 1)": float(ratio) for name, ratio in ratios.items()},
        tables={"bounds": table},
        draw=partial(_draw, table, quantity),
    )


def _draw(table: pd.DataFrame, quantity: str, figure: "Figure") -> None:
    figure.set_size_inches(7.5, 3.4)
    ax, rows = figure.add_subplot(), np.arange(len(table))
    measured, bounds = table[quantity].clip(lower=1e-16), table["bound"].clip(upper=1e3)
    ax.hlines(rows, measured, bounds, color="0.75", zorder=1)
    ax.plot(measured, rows, "o", color="#0072B2", label="measured")
    ax.plot(bounds, rows, "|", color="#D55E00", markersize=14, markeredgewidth=2.5, label="bound (cut at 1000)")
    ax.axvline(1, color="black", linestyle=":", label="vacuous from here")
    ax.set_yticks(rows, table["instance"])
    ax.set(xscale="log", xlabel=quantity, ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside upper right", ncols=3, fontsize="small")
