"""EmpiricalBayes against the papers' estimators."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from linmeta.linear.bayes.empirical_bayes import EmpiricalBayes
from linmeta.metrics import sin_theta
from linmeta.plotting.errors import plot_error, plot_trials
from linmeta.problems.method import Estimator
from linmeta.stats.bounds import check_bound
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear.averages import check_ratio
from linmeta.theory.linear.methods import PAPERS_SIX, estimators
from linmeta.theory.linear.paper import CENTRE, SMALL

_OURS: dict[str, Estimator] = {"EmpiricalBayes": EmpiricalBayes(None, tol=1e-3, whiten=False)}
_MARGIN = 1.1


@claim(
    "bayes-few-shot",
    source="linmeta",
    statement="At d = 100, r = 5, m = 5, t = 6400 and sigma = 1, EmpiricalBayes has a mean sine of the largest "
    "angle of at most 0.33. The best that Tripuraneni et al. published is 0.70.",
)
def bayes_few_shot(run: Run) -> Evidence:
    problem = replace(CENTRE, t=6400, m=5, sigma=1)
    table = run.sweep(_OURS | estimators("MoM", "MoM2"), problem, trials=run.size(8, 60), metric={"sine": sin_theta})
    checks = {
        name: check_bound(rows["sine"].fillna(1), 0.33, quantity="mean sine")
        for name, rows in table.groupby("estimator")
    }
    return Evidence(
        checks={"EmpiricalBayes": checks.pop("EmpiricalBayes")},
        controls=checks,
        conditions={"m / r": problem.m / problem.r},
        tables={"trials": table},
        draw=lambda figure: plot_trials(table, "t", metric="sine", ax=figure.add_subplot()),
    )


@claim(
    "bayes-fewer-tasks",
    source="linmeta",
    statement="At d = 100, r = 5, m = 3 and sigma = 0.3, EmpiricalBayes on 3,200 tasks or more is more accurate than "
    "MoM and MoM2 on four times as many. Least squares is undetermined there.",
)
def bayes_fewer_tasks(run: Run) -> Evidence:
    problem = replace(CENTRE, m=3, sigma=0.3)
    counts = run.size([3200], [1600, 3200, 6400, 12800])
    trials = run.size(10, 30)
    few = run.sweep(_OURS, problem, {"t": counts}, trials=trials)
    many = run.sweep(estimators("MoM", "MoM2"), problem, {"t": [4 * t for t in counts]}, trials=trials)
    half = run.sweep({"control": _OURS["EmpiricalBayes"]}, replace(problem, t=1600), trials=trials)
    table = pd.concat([few, many.assign(t=many["t"] // 4), half.assign(t=3200)])
    both = pd.concat([few, many])
    claimed = table[table["t"] >= 3200]
    return Evidence(
        checks={name: check_ratio(claimed, "EmpiricalBayes", name, high=1) for name in ("MoM", "MoM2")},
        notes={f"MoM2, t = {t}": check_ratio(table[table["t"] == t], "EmpiricalBayes", "MoM2", high=1) for t in counts},
        controls={"EmpiricalBayes on an eighth of the tasks": check_ratio(table, "control", "MoM2", high=1)},
        conditions={"m / r": problem.m / problem.r},
        tables={"t": both},
        draw=lambda figure: plot_error(both, "t", ax=figure.add_subplot()),
    )


@claim(
    "bayes-never-worse",
    source="linmeta",
    statement="Over a grid of m, t, sigma, kappa and laws of v, at d = 20 and r = 2, EmpiricalBayes is nowhere more "
    "than 10% worse than the best there of the papers' six estimators.",
)
def bayes_never_worse(run: Run) -> Evidence:
    grid: dict[str, Sequence[object]] = {
        "m": run.size([4, 25], [2, 4, 10, 25]),
        "t": run.size([300], [100, 300]),
        "sigma": run.size([0.1, 1.0], [0.01, 0.1, 1.0]),
        "kappa": run.size([1], [1, 10]),
        "task_vectors": ["gaussian", "clustered", "heavy"],
    }
    iterations = run.size(40, 150)
    rivals = estimators(*PAPERS_SIX, tol=1e-4, max_iter=iterations)
    # Other draws choose each point's best rival, so that its luck does not enter the comparison.
    pilot_seed = int(run.rng("pilot").integers(2**32))
    pilot = run.sweep(rivals, SMALL, grid, trials=run.size(8, 12), seed=pilot_seed)
    logs = np.log(pilot["error"].fillna(1)).groupby([pilot[key] for key in (*grid, "estimator")]).mean()
    parts = []
    for name, points in logs.unstack().idxmin(axis=1).rename("best").reset_index().groupby("best"):
        methods = _OURS | {"best": rivals[name]}
        own = run.sweep(methods, SMALL, points[list(grid)].to_dict("records"), trials=run.size(40, 80))
        parts.append(own.assign(rival=name))
    table = pd.concat(parts, ignore_index=True)
    cells = {
        ", ".join(f"{key} = {value}" for key, value in zip(grid, values, strict=True) if len(grid[key]) > 1): rows
        for values, rows in table.groupby(list(grid))
    }
    checks = {label: check_ratio(rows, "EmpiricalBayes", "best", high=_MARGIN) for label, rows in cells.items()}
    ranked = sorted(checks, key=lambda label: (checks[label].verdict == "holds", -checks[label].interval[1]))
    nearest = cells[max(checks, key=lambda label: checks[label].estimate)]
    spoilt = nearest.assign(error=nearest["error"] * np.where(nearest["estimator"] == "best", 1, 1.3))

    def draw(figure: Figure) -> None:
        ax = figure.add_subplot(xlabel="grid points, in order", ylabel="error over that of the best of the six")
        ordered = sorted(checks.values(), key=lambda check: check.estimate)
        ax.vlines(range(len(ordered)), *zip(*(check.interval for check in ordered), strict=True), color="0.6")
        ax.plot([check.estimate for check in ordered], "k.")
        ax.axhline(_MARGIN, color="black", linestyle="--", linewidth=1)

    # The points that are not shown hold, and their intervals end lower than those of the points shown.
    shown = ranked[: max(6, sum(check.verdict != "holds" for check in checks.values()))]
    return Evidence(
        checks={label: checks[label] for label in shown},
        controls={"30% more error at one point": check_ratio(spoilt, "EmpiricalBayes", "best", high=_MARGIN)},
        conditions={"grid points": len(checks), "the rivals' iterations": iterations},
        tables={"grid": table},
        draw=draw,
    )
