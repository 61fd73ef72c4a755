"""Judges one of MUSML's bounds on instances with known constants."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from linmeta.stats.bounds import Bound, check_bound
from linmeta.theory.claim import Evidence, Run
from linmeta.theory.musml.instances import Instance
from linmeta.theory.musml.measure import Measured, measure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Formula = Callable[[Instance, pd.DataFrame], float]

# A trial is the mean of this many tasks. Every quantity is bounded, so that mean is nearly normal, whereas the
# single tasks of a counterexample take a few values, of which the rare ones would pass for a heavy tail.
_TASKS_IN_A_TRIAL = 50


def _measurements(run: Run) -> dict[str, Measured]:
    """Where a run keeps what it has measured, by the instance's name."""
    return {}


@dataclass(frozen=True)
class Judge:
    """Holds one measured quantity to one bound. The quantity is a loss or a difference of losses, so at most 1."""

    run: Run
    quantity: str
    formula: Formula

    def measured(self, instance: Instance) -> Measured:
        known = self.run.shared(_measurements)
        if instance.name not in known:
            tasks = self.run.size(20, 100) * _TASKS_IN_A_TRIAL
            known[instance.name] = measure(instance, tasks, self.run.rng(instance.name))
        return known[instance.name]

    def check(self, instance: Instance, actual: Instance | None = None) -> Bound:
        """The instance's bound against its own measurements, or against those of ``actual``."""
        bound = self.formula(instance, self.measured(instance).tasks)
        values = self.measured(actual or instance).tasks[self.quantity].to_numpy()
        trials = values.reshape(-1, _TASKS_IN_A_TRIAL).mean(axis=1)
        return check_bound(trials, bound, trivial=1.0, quantity=self.quantity)

    def checks(self, instances: Sequence[Instance]) -> dict[str, Bound]:
        return {instance.name: self.check(instance) for instance in instances}

    def miscounted(self, instance: Instance, fault: str, **changes: float) -> dict[str, Bound]:
        """A negative control: the instance's bound, against a learner that differs from it by ``changes``."""
        name = f"{instance.name}, with {fault}"
        actual = replace(instance, name=name, curvature=None, **changes)  # type: ignore[arg-type]
        return {name: self.check(instance, actual)}

    def evidence(
        self, instances: Sequence[Instance], controls: Mapping[str, Bound], positive: Sequence[Instance] = ()
    ) -> Evidence:
        """The bound checked on ``instances``, with ``positive`` as the cases on which it must hold."""
        checks = self.checks(instances)
        positive_controls = self.checks(positive)
        assumptions = {own.name: self.measured(own).assumptions for own in (*instances, *positive)}
        table = pd.DataFrame(
            {"instance": name, self.quantity: check.estimate, "bound": check.bound, "slack": check.slack}
            | {"verdict": check.verdict}
            | assumptions[name]
            for name, check in (checks | positive_controls).items()
        )
        ratios = pd.DataFrame(list(assumptions.values())).max()
        return Evidence(
            checks=checks,
            controls=controls,
            positive_controls=positive_controls,
            conditions={f"{name} (at most 1)": float(ratio) for name, ratio in ratios.items()},
            tables={"bounds": table},
            draw=partial(_draw, table, self.quantity),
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
