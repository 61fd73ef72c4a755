"""Runs the fits that the paper's experimental claims rest on."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from linmeta.core.errors import DivergenceError
from linmeta.theory.claim import Run

# Single tasks of this size cannot fill a GPU, so these experiments use the compiled loop on any device.
CONDITIONS = {"back end": "compiled, on the CPU"}
WORST = 1e6  # what a fit that diverged scores


def trials(
    run: Run, label: str, cases: Mapping[Any, tuple[Any, Any]], count: int, sizes: tuple[int, int, int]
) -> pd.DataFrame:
    """Fit each case, a problem and an estimator, on ``count`` draws of tasks of the given sizes."""
    seeds = run.rng(label).integers(2**32, size=count).tolist()
    return pd.DataFrame(row for rows in run.map(partial(_trial, cases, sizes), seeds) for row in rows)


def _trial(cases: Mapping[Any, tuple[Any, Any]], sizes: tuple[int, int, int], seed: int) -> list[dict[str, Any]]:
    problems = {problem for problem, _ in cases.values()}
    data = {problem: [problem.sample(n, [seed, part]) for part, n in enumerate(sizes)] for problem in problems}
    rows = []
    for name, (problem, estimator) in cases.items():
        train, validation, test = data[problem]
        row = {"support loss": WORST, "query loss": WORST, "distance": WORST}
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fit = clone(estimator).set_params(random_state=seed, device="cpu").fit(train, validation=validation)
            adapted = fit.adapt(test.X_support, test.y_support)
            row = {
                "support loss": np.mean((adapted.predict(test.X_support) - test.y_support) ** 2),
                "query loss": np.mean((adapted.predict(test.X_query) - test.y_query) ** 2),
                "distance": np.linalg.norm(adapted.coef_ - test.coef, axis=1).mean(),
                "skipped steps": fit.n_skipped_,
            }
        except DivergenceError:
            pass
        rows.append({"case": name, "seed": seed} | row)
    return rows


def by_case(table: pd.DataFrame, column: str) -> pd.DataFrame:
    """A row for each seed and a column for each case."""
    return table.pivot(index="seed", columns="case", values=column)[table["case"].unique()]


def draw_cases(values: pd.DataFrame, ax: Any, label: str) -> None:
    """Each seed's value and their median, a line for each case."""
    rows = np.arange(values.shape[1])
    ax.plot(values.to_numpy().T, rows, "o", color="#0072B2", alpha=0.4, markersize=4)
    ax.plot(values.median(), rows, "k|", markersize=14, markeredgewidth=2, label="median of the seeds")
    ax.set_yticks(rows, values.columns)
    ax.set(xscale="log", xlabel=label, ylim=(len(rows) - 0.5, -0.5))
