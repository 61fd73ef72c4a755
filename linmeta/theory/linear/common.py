"""What the linear claims share: the paper's conditions, wrong estimators for controls, and figure layout."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from linmeta.core.arrays import Array
from linmeta.linear.altmin import AltMin
from linmeta.linear.altmingd import AltMinGD, AltMinGDS
from linmeta.linear.bmgd import BMGD
from linmeta.linear.moments import MoM, MoM2
from linmeta.linear.varpro import VarPro
from linmeta.problems.linear import LinearProblem
from linmeta.stats.bounds import check_mean
from linmeta.stats.compare import paired_ratios
from linmeta.stats.verdicts import Check

PAPER = "Thekumparampil et al. 2021"
# The settings of the paper's figures are in its appendix, which we lack. These are ours.
CENTRE = LinearProblem(d=100, r=5, t=200, m=25, sigma=0.1)
# Cheap, and with d and m far enough above r for exponents in t and sigma.
SMALL = LinearProblem(d=20, r=2, t=400, m=25, sigma=0.1, task_vectors="unit")

_CLASSES: dict[str, Any] = {own.__name__: own for own in (AltMinGD, AltMinGDS, AltMin, BMGD, MoM, MoM2, VarPro)}
SIX = tuple(_CLASSES)[:6]


def estimators(*names: str, tol: float = 1e-5, max_iter: int = 1000) -> dict[str, Any]:
    """The papers' estimators as they define them, without whitening. ``tol`` is far below the errors measured."""
    options = {"tol": tol, "max_iter": max_iter}
    return {name: _CLASSES[name](whiten=False, **({} if name.startswith("MoM") else options)) for name in names}


def least_squares(X: Array, y: Array, rank: int) -> Array:
    return np.asarray(VarPro(rank, whiten=False, tol=1e-5, max_iter=200).fit(X, y).basis_)


def wasted(t: int) -> int:
    """The tasks that a wasteful estimator uses, so that its error falls as t^-0.35: a near miss of t^-0.5."""
    return min(t, round(3 * t**0.7))


def wastes_tasks(X: Array, y: Array, rank: int) -> Array:
    return least_squares(X[: wasted(len(X))], y[: wasted(len(X))], rank)


def diversity(data: Any) -> tuple[float, float, float]:
    """A sample's lambda_r, kappa and mu. A simulation keeps no V, so it gets those of its unit vectors' law."""
    if hasattr(data, "V"):
        return data.lambda_r, data.kappa, data.mu
    smallest = data.problem.r * data.problem.strengths[-1]
    return smallest, data.problem.kappa, 1 / smallest


def _condition(which: int, selects: bool, basis: Array, truth: Array, data: Any) -> float:
    (smallest, kappa, mu), p = diversity(data), data.problem
    noise, log_t = p.sigma**2 / smallest, math.log(p.t)
    return (
        p.m / (p.r**2 + (0 if selects else p.r * log_t) + kappa * noise * p.r**2 * log_t),
        p.t / (kappa * mu**2 * p.r**3),
        p.m * p.t / (kappa * mu * p.d * p.r**2 * (1 + kappa**2 * noise)),
    )[which]


_RATIOS = ("m_ratio", "t_ratio", "mt_ratio")


def condition_metrics(selects: bool = False) -> dict[str, Callable[..., float]]:
    """Metrics that divide m, t and m t by what Theorem 1 (or 3) asks of them, without its hidden factors."""
    return {name: partial(_condition, which, selects) for which, name in enumerate(_RATIOS)}


def conditions(*tables: pd.DataFrame) -> dict[str, float | str]:
    """The range of each of the `condition_metrics` in some tables."""
    ratios = pd.concat([table[list(_RATIOS)] for table in tables])
    return {
        f"{name.removesuffix('_ratio')} over what the theorem asks": f"{own.min():.3g} to {own.max():.3g}"
        for name, own in ratios.items()
    }


def check_ratio(
    table: pd.DataFrame, first: str, second: str, low: float = -math.inf, high: float = math.inf, metric: str = "error"
) -> Check:
    """Check the paired ratio of two estimators. Over several grid points, each trial gives its largest."""
    pairs = paired_ratios(table, first, second, metric)
    ratios = pairs.groupby("trial")["ratio"].max()
    check = check_mean(ratios, low, high, geometric=True, quantity=f"{metric} of {first} over {second}")
    return unless_failed(check, pairs["failed"])


def unless_failed(check: Check, failed: pd.Series) -> Check:
    """A check of averages, which cannot hold if one of the trials behind them failed."""
    if check.verdict != "holds" or not failed.any():
        return check
    return replace(check, verdict="inconclusive", reason=f"{failed.sum()} of {len(failed)} trials failed.")


def panels(figure: Figure, count: int, columns: int = 3, height: float = 4.4) -> list[Axes]:
    """Size a figure for some plots, and return their Axes."""
    columns, rows = min(count, columns), math.ceil(count / columns)
    figure.set_size_inches(max(4.3 * columns, 6), height * rows)
    return [figure.add_subplot(rows, columns, 1 + index) for index in range(count)]
