"""Theorem 1: the error's exponents in t, m, sigma, d and r."""

from linmeta.linear.altmingd import AltMinGD
from linmeta.linear.simulator import SimulatedAltMinGD
from linmeta.stats.rates import check_rate
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import exponents
from linmeta.theory.linear.conditions import conditions
from linmeta.theory.linear.methods import estimators
from linmeta.theory.linear.paper import PAPER


def _experiment(run: Run) -> list[exponents.Tables]:
    simulated = {"Algorithm 1, simulated": SimulatedAltMinGD(n_batches=exponents.BATCHES)}
    groups = [
        exponents.sweep_each(run, estimators("AltMinGD", "AltMin", "BMGD"), exponents.REUSING),
        exponents.sweep_each(run, simulated, exponents.SPLITTING),
    ]
    if run.full:
        literal = {"Algorithm 1": AltMinGD(split=True, n_batches=exponents.BATCHES, whiten=False)}
        groups.append(exponents.sweep_each(run, literal, exponents.LITERAL, more=1))
    return groups


def _evidence(run: Run, tight: bool) -> Evidence:
    groups = run.shared(_experiment)
    control = run.shared(exponents.near_miss)
    rates = {name: rate for tables in groups for name, rate in exponents.check_exponents(tables, tight).items()}
    tables = {f"{table['estimator'].iloc[0]}, {x}": table for tables in groups for x, table in tables.items()}
    reusing, simulated = groups[:2]
    return Evidence(
        checks=rates,
        controls={"uses t^0.7 tasks": check_rate(control, "t", -0.5, side="both" if tight else "upper")},
        conditions=conditions(*tables.values()),
        tables=tables | {"control": control},
        draw=lambda figure: exponents.draw_exponents(figure, simulated if tight else reusing, rates),
    )


@claim(
    "theorem1-rate",
    source=f"{PAPER}, Theorem 1",
    statement=f"Algorithm 1, with its step normalised, has {exponents.BOUND}. So have AltMinGD, AltMin and BM-GD with "
    "sample reuse, as in the paper's experiments. Each exponent is checked alone.",
    formula=exponents.FORMULA,
)
def theorem1_rate(run: Run) -> Evidence:
    return _evidence(run, tight=False)


@claim(
    "theorem1-tight",
    source=f"{PAPER}, Theorem 1 and Remark 3",
    statement="The exponents of Theorem 1 are attained: -1/2 in t and m, 1 in sigma, and 1/2 in d and r.",
)
def theorem1_tight(run: Run) -> Evidence:
    return _evidence(run, tight=True)
