"""Table 1 and Figure 1a: how the methods of moments depend on the noise."""

from dataclasses import replace

import pandas as pd

from linmeta.plotting.errors import plot_error
from linmeta.problems.linear import LinearProblem
from linmeta.stats.rates import check_rate
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common


@claim(
    "moments-floor",
    source=f"{common.PAPER}, Table 1 and Figure 1a",
    statement="The errors of MoM and MoM2 keep a floor as sigma goes to 0.",
)
def moments_floor(run: Run) -> Evidence:
    methods, grid = (common.estimators("MoM", "MoM2", "AltMinGD", tol=1e-8), {"sigma": [1e-4, 1e-3, 1e-2, 1e-1]})
    table = run.sweep(methods, replace(common.SMALL, task_vectors="gaussian"), grid, trials=run.size(8, 100))
    rates = {name: check_rate(table, "sigma", 0, name) for name in methods}
    return Evidence(
        checks={name: rates[name] for name in ("MoM", "MoM2")},
        controls={"AltMinGD": rates["AltMinGD"]},
        conditions={"m t / (d r^2)": float((table["m"] * table["t"] / (table["d"] * table["r"] ** 2)).min())},
        tables={"sigma": table},
        draw=lambda figure: plot_error(table, "sigma", rate=rates, ax=figure.add_subplot()),
    )


def _loud_noise(run: Run) -> pd.DataFrame:
    # The noise must dwarf the signal while the error stays small, so there are many rows and few features.
    problem = LinearProblem(d=4, r=1, t=100, m=run.size(10_000, 40_000), task_vectors="unit")
    return run.sweep(common.estimators("MoM", "MoM2"), problem, {"sigma": [4, 5, 6.5, 8]}, trials=run.size(12, 100))


# The rival exponents are 1 apart, so each is given a quarter of that.
_TOLERANCE = 0.25


def _evidence(run: Run, exponent: float) -> Evidence:
    table = run.shared(_loud_noise)
    rate = check_rate(table, "sigma", exponent, "MoM", side="upper", tolerance=_TOLERANCE)
    raised = table.assign(error=table["error"] * table["sigma"] / 8)
    return Evidence(
        checks={"MoM": rate},
        controls={
            "its error times sigma": check_rate(raised, "sigma", exponent, "MoM", side="upper", tolerance=_TOLERANCE)
        },
        notes={"MoM2": check_rate(table, "sigma", exponent, "MoM2", side="upper", tolerance=_TOLERANCE)},
        conditions={"m t / (d sigma^4)": float((table["m"] * table["t"] / (table["d"] * table["sigma"] ** 4)).min())},
        tables={"sigma": table},
        draw=lambda figure: plot_error(table, "sigma", rate=rate, limit=False, ax=figure.add_subplot()),
    )


@claim(
    "moments-noise-table1",
    source=f"{common.PAPER}, Table 1",
    statement="MoM needs m t = O(sigma^2 d / error^2) at high noise, so its error grows at most in proportion to "
    "sigma.",
    expected="violated",
)
def moments_noise_table1(run: Run) -> Evidence:
    return _evidence(run, exponent=1)


@claim(
    "moments-noise-remark1",
    source=f"{common.PAPER}, Remark 1",
    statement="MoM needs m t = O(sigma^4 d / error^2) at high noise, so its error grows at most as sigma^2.",
)
def moments_noise_remark1(run: Run) -> Evidence:
    return _evidence(run, exponent=2)
