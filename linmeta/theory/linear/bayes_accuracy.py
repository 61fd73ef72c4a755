"""EmpiricalBayes against the papers' estimators."""

from dataclasses import replace
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from linmeta.linear.bayes.empirical_bayes import EmpiricalBayes
from linmeta.metrics import sin_theta
from linmeta.plotting.errors import plot_error, plot_trials
from linmeta.stats.bounds import check_bound, check_mean
from linmeta.stats.compare import paired_ratios
from linmeta.theory.claim import Evidence, Run, claim
from linmeta.theory.linear import common

_OURS: dict[str, Any] = {"EmpiricalBayes": EmpiricalBayes(None, tol=1e-3, whiten=False)}


@claim(
    "bayes-few-shot",
    source="linmeta",
    statement="At d = 100, r = 5, m = 5, t = 6400 and sigma = 1, EmpiricalBayes has a mean sine of the largest "
    "angle of at most 0.33. The best that Tripuraneni et al. published is 0.70.",
)
def bayes_few_shot(run: Run) -> Evidence:
    problem = replace(common.CENTRE, t=6400, m=5, sigma=1)
    table = run.sweep(
        _OURS | common.estimators("MoM", "MoM2"), problem, trials=run.size(8, 60), metric={"sine": sin_theta}
    )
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
    problem, counts, trials = (
        replace(common.CENTRE, m=3, sigma=0.3),
        run.size([3200], [1600, 3200, 6400, 12800]),
        run.size(10, 30),
    )
    few = run.sweep(_OURS | {"control": common.estimators("MoM2")["MoM2"]}, problem, {"t": counts}, trials=trials)
    many = run.sweep(common.estimators("MoM", "MoM2"), problem, {"t": [4 * t for t in counts]}, trials=trials)
    table, both = (pd.concat([few, many.assign(t=many["t"] // 4)]), pd.concat([few.replace({"control": "MoM2"}), many]))
    claimed = table[table["t"] >= 3200]
    return Evidence(
        checks={name: common.check_ratio(claimed, "EmpiricalBayes", name, high=1) for name in ("MoM", "MoM2")},
        notes={
            f"MoM2, t = {t}": common.check_ratio(table[table["t"] == t], "EmpiricalBayes", "MoM2", high=1)
            for t in counts
        },
        controls={"MoM2 in its place": common.check_ratio(table, "control", "MoM2", high=1)},
        conditions={"m / r": problem.m / problem.r},
        tables={"t": both},
        draw=lambda figure: plot_error(both, "t", ax=figure.add_subplot()),
    )


@claim(
    "bayes-never-worse",
    source="linmeta",
    statement="Over a grid of m, t, sigma, kappa and laws of v, EmpiricalBayes is nowhere more than 5% worse than the "
    "best there of the papers' six estimators.",
)
def bayes_never_worse(run: Run) -> Evidence:
    grid: dict[str, list[Any]] = {
        "m": run.size([4, 25], [2, 4, 10, 25]),
        "t": run.size([300], [100, 300]),
        "sigma": run.size([0.1, 1.0], [0.01, 0.1, 1.0]),
        "kappa": run.size([1], [1, 10]),
        "task_vectors": ["gaussian", "clustered", "heavy"],
    }
    rivals = common.estimators(*common.SIX, tol=1e-4, max_iter=run.size(40, 150))
    table = run.sweep(_OURS | rivals, common.SMALL, grid, trials=run.size(36, 30))
    keys = [name for name, values in grid.items() if len(values) > 1]
    best = (
        table[table["estimator"].isin(rivals)]
        .fillna({"error": 1})
        .groupby([*keys, "estimator"])["error"]
        .mean()
        .unstack()
        .idxmin(axis=1)
    )
    rival = table.merge(best.rename("estimator").reset_index()).assign(estimator="best")
    cells = {}
    for name in ("EmpiricalBayes", "MoM2"):
        pairs = paired_ratios(pd.concat([table, rival]), name, "best").groupby(keys)["ratio"]
        labels = {
            values: ", ".join(f"{key} = {value}" for key, value in zip(keys, values, strict=True))
            for values, _ in pairs
        }
        cells[name] = {
            labels[values]: check_mean(own, high=1.05, geometric=True, quantity="error over the best")
            for values, own in pairs
        }
    ours, worst = cells["EmpiricalBayes"], max(cells["MoM2"].items(), key=lambda cell: cell[1].estimate)
    ranked = sorted(ours.items(), key=lambda cell: -cell[1].interval[1])

    def draw(figure: Figure) -> None:
        ax = figure.add_subplot(xlabel="grid points, in order", ylabel="error over that of the best of the six")
        checks = sorted(ours.values(), key=lambda check: check.estimate)
        ax.vlines(range(len(checks)), *zip(*(check.interval for check in checks), strict=True), color="0.6")
        ax.plot([check.estimate for check in checks], "k.")
        ax.axhline(1.05, color="black", linestyle="--", linewidth=1)

    return Evidence(
        # The rest have lower upper ends still, unless they are violated.
        checks=dict(ranked[:12]) | {label: check for label, check in ranked if check.verdict == "violated"},
        controls={f"MoM2 at {worst[0]}": worst[1]},
        conditions={
            "grid points": len(ours),
            "of which hold": sum(check.verdict == "holds" for check in ours.values()),
        },
        tables={"grid": table},
        draw=draw,
    )
