"""Theorem 3 and Corollary 4: what subset selection gains. All runs are exact simulations."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.experiments.thresholds import Threshold, check_growth, sample_complexity
from linmeta.linear.simulator import SimulatedAltMinGD
from linmeta.plotting.errors import plot_error
from linmeta.plotting.success import plot_thresholds
from linmeta.stats.bounds import check_bound, check_share
from linmeta.stats.rates import check_rate
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common, exponents

_BOTH = {"AltMinGDS": SimulatedAltMinGD(select=True), "AltMinGD": SimulatedAltMinGD()}
_FEWEST_ROWS = replace(common.SMALL, m=4, sigma=0)


@claim("theorem3-rate", source=f"{common.PAPER}, Theorem 3", statement=f"AltMinGD-S has {exponents.BOUND}.")
def theorem3_rate(run: Run) -> Evidence:
    selecting = SimulatedAltMinGD(select=True, n_batches=exponents.BATCHES)
    tables = exponents.sweep_each(run, {"AltMinGDS": selecting}, exponents.SPLITTING, selects=True)
    rates = exponents.check_exponents(tables, tight=False)
    control = run.sweep(common.uses_root_t_tasks, common.SMALL, {"t": exponents.REUSING["t"][1]}, trials=20)
    return Evidence(
        checks=rates,
        controls={"uses sqrt(t) tasks": check_rate(control, "t", -0.5, side="upper")},
        conditions=common.conditions(*tables.values()),
        tables=tables | {"control": control},
        draw=lambda figure: exponents.draw_exponents(figure, [tables], rates),
    )


def contraction(basis: Array, truth: Array, fit: Any) -> float:
    """The error's mean factor a step."""
    return float((fit.errors[-1] / fit.errors[0]) ** (1 / (len(fit.errors) - 1)))


@claim(
    "corollary4-contraction",
    source=f"{common.PAPER}, Corollary 4",
    statement="Without noise, each step of AltMinGD-S shrinks the error by at least 1 - 1/(6 kappa), even at m = r^2.",
)
def corollary4_contraction(run: Run) -> Evidence:
    problem, kappas = replace(_FEWEST_ROWS, t=run.size(10**5, 10**6)), [1, 2, 4, 8]
    metric = {"factor a step": contraction} | common.condition_metrics(selects=True)
    table = run.sweep(_BOTH, problem, {"kappa": kappas}, trials=run.size(6, 20), metric=metric)

    def check(name: str, kappa: int) -> Check:
        factors = table.loc[(table["estimator"] == name) & (table["kappa"] == kappa), "factor a step"]
        return check_bound(factors, 1 - 1 / (6 * kappa), quantity="factor a step")

    return Evidence(
        checks={f"kappa = {kappa}": check("AltMinGDS", kappa) for kappa in kappas},
        controls={"no selection, m = 2 r": check("AltMinGD", 1)},
        conditions=common.conditions(table) | {"step": "normalised, since the printed one is not divided by m t / K"},
        tables={"contraction": table},
        draw=lambda figure: plot_error(table, "kappa", metric="factor a step", ax=figure.add_subplot()),
    )


@claim(
    "corollary4-samples",
    source=f"{common.PAPER}, Corollary 4",
    statement="Without noise, the samples that AltMinGD-S needs from each task do not grow with t: m = r^2 keeps "
    "sufficing.",
)
def corollary4_samples(run: Run) -> Evidence:
    counts = run.size((10**4, 10**5, 10**6), (10**4, 10**5, 10**6, 10**7, 10**8))
    options: dict[str, Any] = {
        "error": 1e-3,
        "probability": 0.5,
        "low": 4,
        "trials": 6,
        "metric": common.condition_metrics(selects=True),
    }
    options |= run.sweep_options
    found: dict[str, dict[float, Threshold]] = {
        name: {t: sample_complexity(method, replace(_FEWEST_ROWS, t=t), **options) for t in counts}
        for name, method in _BOTH.items()
    }
    table = pd.concat([own.table.assign(estimator=name) for name in found for own in found[name].values()])

    def succeeds(name: str) -> Check:
        rows = table[(table["estimator"] == name) & (table["m"] == 4) & (table["t"] == counts[-1])]
        return check_share(
            np.asarray(rows["error"] <= 1e-3), 0.5, quantity=f"share of successes at t = {counts[-1]:.0e}"
        )

    return Evidence(
        checks={"against t": check_growth(found["AltMinGDS"], 0, against="t"), "m = 4": succeeds("AltMinGDS")},
        controls={"no selection, m = 4": succeeds("AltMinGD")},
        notes={"no selection, against t": check_growth(found["AltMinGD"], 0, against="t")},
        conditions=common.conditions(table) | {"success": "error below 0.001 after 20 steps, half the time"},
        tables={"search": table},
        draw=lambda figure: plot_thresholds(found, "t", ax=figure.add_subplot()),
    )
