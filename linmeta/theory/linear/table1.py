"""Table 1 and Figure 1a: how the methods of moments depend on the noise."""

from dataclasses import replace

import pandas as pd

from linmeta.plotting.errors import plot_error
from linmeta.problems.linear import LinearProblem
from linmeta.stats.rates import Rate, check_rate
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.methods import estimators
from linmeta.theory.linear.paper import PAPER, SMALL


@claim(
    "moments-floor",
    source=f"{PAPER}, Table 1 and Figure 1a",
    statement="The errors of MoM and MoM2 keep a floor as sigma goes to 0.",
)
def moments_floor(run: Run) -> Evidence:
    methods = estimators("MoM", "MoM2", "AltMinGD", tol=1e-8)
    grid = {"sigma": [1e-4, 1e-3, 1e-2, 1e-1]}
    table = run.sweep(methods, replace(SMALL, task_vectors="gaussian"), grid, trials=run.size(8, 100))
    rates = {name: check_rate(table, "sigma", 0, name) for name in methods}
    sinking = table.assign(error=table["error"] * table["sigma"] ** 0.1)
    return Evidence(
        checks={name: rates[name] for name in ("MoM", "MoM2")},
        controls={
            "AltMinGD": rates["AltMinGD"],
            "a floor that sinks as sigma^0.1": check_rate(sinking, "sigma", 0, "MoM"),
        },
        conditions={"m t / (d r^2)": float((table["m"] * table["t"] / (table["d"] * table["r"] ** 2)).min())},
        tables={"sigma": table},
        draw=lambda figure: plot_error(table, "sigma", rate=rates, ax=figure.add_subplot()),
    )


# The rival exponents are 1 apart, so each is given a quarter of that.
_TOLERANCE = 0.25
_LONG_TASKS = "MoM2, m far above sigma^2"


def _loud_noise(run: Run) -> pd.DataFrame:
    """The noise must dwarf the signal while the error stays small, so there are many rows and few features."""
    rows = run.size(10**6, 2 * 10**6)
    long = LinearProblem(d=4, r=1, t=100, m=rows // 100, task_vectors="unit")
    short = replace(long, t=rows // 4, m=4)
    methods = estimators("MoM", "MoM2")
    grid = {"sigma": [4, 5, 6.5, 8]}
    trials = run.size(12, 60)
    on_long = run.sweep({"MoM": methods["MoM"], _LONG_TASKS: methods["MoM2"]}, long, grid, trials=trials)
    on_short = run.sweep({"MoM2, m = 4": methods["MoM2"]}, short, grid, trials=trials)
    return pd.concat([on_long, on_short])


def _evidence(run: Run, exponent: float) -> Evidence:
    table = run.shared(_loud_noise)

    def at_most(name: str, extra_power: float = 0) -> Rate:
        raised = table.assign(error=table["error"] * (table["sigma"] / 8) ** extra_power)
        return check_rate(raised, "sigma", exponent, name, side="upper", of="typical", tolerance=_TOLERANCE)

    rates = {name: at_most(name) for name in ("MoM", "MoM2, m = 4")}
    return Evidence(
        checks=rates,
        controls={f"an error that grows as sigma^{exponent + 0.5:g}": at_most(_LONG_TASKS, exponent - 0.5)},
        positive_controls={_LONG_TASKS: at_most(_LONG_TASKS)},
        conditions={"m t / (d sigma^4)": float((table["m"] * table["t"] / (table["d"] * table["sigma"] ** 4)).min())},
        tables={"sigma": table},
        draw=lambda figure: plot_error(
            table.drop(columns=["t", "m"]), "sigma", rate=rates, limit=False, ax=figure.add_subplot()
        ),
    )


@claim(
    "moments-noise-table1",
    source=f"{PAPER}, Table 1",
    statement="The methods of moments need m t = O(sigma^2 d / error^2) at high noise, so their error grows at most in "
    "proportion to sigma. The table understates their cost, which does not weaken the paper's comparison: its own "
    "Remark 1 has sigma^4.",
    formula=r"m = \Omega\left(1 + \frac{d}{t \varepsilon^2} + \frac{\sigma^2 d}{t \varepsilon^2}\right)",
    expected="violated",
    faithful=True,
)
def moments_noise_table1(run: Run) -> Evidence:
    return _evidence(run, exponent=1)


@claim(
    "moments-noise-remark1",
    source=f"{PAPER}, Remark 1",
    statement="A start from the moments needs m t = O(sigma^4 d) at high noise, so its error grows at most as sigma^2.",
    formula=r"m t \geq \tilde{\Omega}(\kappa^2 d r^2 (\mu \kappa + r \sigma^4 / \lambda_r^2))",
)
def moments_noise_remark1(run: Run) -> Evidence:
    return _evidence(run, exponent=2)
