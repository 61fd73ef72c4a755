"""Theorem 3 and Corollary 4: what subset selection gains. All runs are exact simulations."""

from dataclasses import replace

import pandas as pd

from linmeta.core.arrays import Array
from linmeta.linear.simulator import SimulatedAltMinGD, Simulation
from linmeta.plotting.errors import plot_error, plot_trials
from linmeta.stats.bounds import check_bound, check_share
from linmeta.stats.rates import check_rate
from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import exponents
from linmeta.theory.linear.conditions import condition_metrics, conditions
from linmeta.theory.linear.paper import PAPER, SMALL

_SELECTING = {"AltMinGDS": SimulatedAltMinGD(select=True)}
_UNSELECTED = {"AltMinGD": SimulatedAltMinGD()}
_PROBABILITY = 0.9
_TRIALS = 54  # the fewest that show that probability although one of them fails
_CONTROL_TRIALS = 8
_FEWEST_ROWS = replace(SMALL, m=4, sigma=0)


@claim(
    "theorem3-rate",
    source=f"{PAPER}, Theorem 3",
    statement=f"Algorithm 2, with its step normalised, has {exponents.BOUND}. Each exponent is checked alone.",
    formula=exponents.FORMULA,
)
def theorem3_rate(run: Run) -> Evidence:
    selecting = SimulatedAltMinGD(select=True, n_batches=exponents.BATCHES)
    tables = exponents.sweep_each(run, {"AltMinGDS": selecting}, exponents.SPLITTING, selects=True)
    rates = exponents.check_exponents(tables, tight=False)
    control = run.shared(exponents.near_miss)
    return Evidence(
        checks=rates,
        controls={"uses t^0.7 tasks": check_rate(control, "t", -0.5, side="upper")},
        conditions=conditions(*tables.values()),
        tables=tables | {"control": control},
        draw=lambda figure: exponents.draw_exponents(figure, tables, rates),
    )


def contraction(basis: Array, truth: Array, fit: Simulation) -> float:
    """The error's mean factor a step."""
    return float((fit.errors[-1] / fit.errors[0]) ** (1 / (len(fit.errors) - 1)))


@claim(
    "corollary4-contraction",
    source=f"{PAPER}, Corollary 4",
    statement="Without noise, and with its step normalised, Algorithm 2 shrinks the error by 1 - 1/(6 kappa) a step "
    "with high probability (here 0.9), even at m = r^2.",
    formula=r"\mathrm{error} \leq \left(1 - \frac{1}{6 \kappa}\right)^K \tilde{O}(\kappa)",
)
def corollary4_contraction(run: Run) -> Evidence:
    problem = replace(_FEWEST_ROWS, t=run.size(10**5, 10**6))
    kappas = [1, 2, 4, 8]
    metric = {"factor a step": contraction} | condition_metrics(selects=True)
    table = run.sweep(_SELECTING, problem, {"kappa": kappas}, trials=_TRIALS, metric=metric)
    unselected = run.sweep(_UNSELECTED, problem, trials=_CONTROL_TRIALS, metric=metric)
    by_kappa = dict(list(table.groupby("kappa")))

    def check(rows: pd.DataFrame, kappa: int) -> Check:
        return check_bound(rows["factor a step"].fillna(1), 1 - 1 / (6 * kappa), probability=_PROBABILITY)

    return Evidence(
        checks={f"kappa = {kappa}": check(by_kappa[kappa], kappa) for kappa in kappas},
        controls={
            "no selection": check(unselected, 1),
            "kappa = 8, held to the factor of kappa = 1": check(by_kappa[8], 1),
        },
        conditions=conditions(table),
        tables={"contraction": table, "no selection": unselected},
        draw=lambda figure: plot_error(table, "kappa", metric="factor a step", ax=figure.add_subplot()),
    )


@claim(
    "corollary4-samples",
    source=f"{PAPER}, Corollary 4",
    statement="Without noise, the samples that Algorithm 2 needs from each task do not grow with t: m = r^2 keeps "
    "sufficing, with high probability (here 0.9). At r = 2 that is also the least m at which it can run.",
    formula=r"m \geq \tilde{\Omega}(r^2)",
)
def corollary4_samples(run: Run) -> Evidence:
    counts = run.size([10**5, 10**6], [10**5, 10**6, 10**7])
    metric = condition_metrics(selects=True)
    table = run.sweep(_SELECTING, _FEWEST_ROWS, {"t": counts}, trials=_TRIALS, metric=metric)
    unselected = run.sweep(_UNSELECTED, _FEWEST_ROWS, {"t": counts, "m": [4, 6]}, trials=_CONTROL_TRIALS)
    largest = unselected[unselected["t"] == counts[-1]]

    def succeeds(rows: pd.DataFrame, probability: float = _PROBABILITY) -> Check:
        return check_share(rows["error"] <= 1e-3, probability, quantity="share below 0.001 after 20 steps")

    return Evidence(
        checks={f"m = 4, t = {t:,}": succeeds(rows) for t, rows in table.groupby("t")},
        controls={f"no selection, m = 4, t = {counts[-1]:,}": succeeds(largest[largest["m"] == 4])},
        notes={f"no selection, m = 6, t = {counts[-1]:,}": succeeds(largest[largest["m"] == 6], 0.5)},
        conditions=conditions(table),
        tables={"selection": table, "no selection": unselected},
        draw=lambda figure: plot_trials(pd.concat([table, unselected]), "t", ax=figure.add_subplot()),
    )
