"""The grids for the exponents of Theorems 1 and 3, and their checks.

Each grid keeps the Cramer-Rao limit's own slope within 0.02 of the exponent, which `check_rate` enforces. Two more
rules keep finite sizes out of the slope: d r is at most 2% of the rows, and a batch has at least 250 r tasks, since
the step depends on its largest eigenvalue. Task vectors have unit norm, so that mu stays put. Trials are as many as
make the standard error about 0.01.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from linmeta.plotting.errors import plot_error
from linmeta.problems.method import Estimator
from linmeta.stats.rates import Rate, Side, check_rate
from linmeta.theory.claim import Run
from linmeta.theory.linear.conditions import condition_metrics
from linmeta.theory.linear.layout import panels
from linmeta.theory.linear.methods import wastes_tasks
from linmeta.theory.linear.paper import SMALL

EXPONENTS = {"t": -0.5, "m": -0.5, "sigma": 1.0, "d": 0.5, "r": 0.5}
BOUND = "error <= O~(sqrt(kappa) (sigma / sqrt(lambda_r)) sqrt(mu d r / (m t)))"
FORMULA = (
    r"\frac{\|(I - U^* U^{*\top}) U\|_F}{\sqrt{r}} \leq "
    r"\tilde{O}\left(\sqrt{\kappa}\,\frac{\sigma}{\sqrt{\lambda_r}} \sqrt{\frac{\mu d r}{m t}}\right)"
)
# From the theorem's start, 2^-16 is a thousandth of the smallest error on these grids.
BATCHES = 16


class Grid(NamedTuple):
    """The sweep over one setting."""

    fixed: dict[str, Any]  # the other fields, where they differ from SMALL's
    values: Sequence[float]
    trials: int


_SIGMAS = [0.02, 0.04, 0.08, 0.16, 0.32]
REUSING = {
    "t": Grid({}, [100, 200, 400, 800, 1600], 44),
    "m": Grid({"t": 100}, [100, 200, 400, 800, 1600], 44),
    "sigma": Grid({}, _SIGMAS, 8),
    "d": Grid({"r": 1, "t": 200, "m": 100}, [40, 80, 160, 320], 32),
    "r": Grid({"d": 40, "m": 40}, [1, 2, 4, 8], 32),
}
# A batch has a sixteenth of the tasks and half of the rows, so these are larger. Selection needs m/2 >> r.
SPLITTING = {
    "t": Grid({"m": 100}, [8000, 16000, 32000, 64000, 128000], 44),
    "m": Grid({"t": 8000}, [100, 200, 400, 800, 1600], 44),
    "sigma": Grid({"t": 8000, "m": 100}, _SIGMAS, 8),
    "d": Grid({"t": 8000, "m": 100}, [40, 80, 160, 320], 24),
    "r": Grid({"t": 128000, "d": 400, "m": 400}, [1, 2, 4, 8], 8),
}
# Literal runs draw X, so they take smaller tasks, and leave the other exponents to the simulator.
LITERAL = {"t": Grid({"m": 20}, [8000, 16000, 32000, 64000], 100), "sigma": Grid({"t": 8000, "m": 20}, _SIGMAS, 20)}

Tables = dict[str, pd.DataFrame]


def sweep_each(
    run: Run, methods: Mapping[str, Estimator], grids: dict[str, Grid], selects: bool = False, more: int = 4
) -> Tables:
    """One sweep for each setting. The full run has ``more`` times the trials."""
    return {
        x: run.sweep(
            methods,
            replace(SMALL, **grid.fixed),
            {x: grid.values},
            trials=grid.trials * run.size(1, more),
            metric=condition_metrics(selects),
        )
        for x, grid in grids.items()
    }


def near_miss(run: Run) -> pd.DataFrame:
    """The control for an exponent in t: least squares on too few of the tasks."""
    return run.sweep(wastes_tasks, SMALL, {"t": REUSING["t"].values}, trials=30)


def check_exponents(tables: Tables, tight: bool) -> dict[str, Rate]:
    """The bound alone says that the error falls at least so fast with t, m and 1/sigma, and grows no faster in d, r."""
    sides: dict[str, Side] = {x: "both" if tight else "lower" if x == "sigma" else "upper" for x in tables}
    return {
        f"{name}, {x}": check_rate(table, x, EXPONENTS[x], name, side=sides[x])
        for x, table in tables.items()
        for name in table["estimator"].unique()
    }


def draw_exponents(figure: Figure, tables: Tables, rates: dict[str, Rate]) -> None:
    for ax, (x, table) in zip(panels(figure, len(tables), height=3.9), tables.items(), strict=True):
        plot_error(table, x, rate=[rates[f"{name}, {x}"] for name in table["estimator"].unique()], ax=ax)
