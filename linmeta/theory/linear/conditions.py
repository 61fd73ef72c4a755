"""What Theorems 1 and 3 ask of m, t and m t, without their hidden factors, and how far the trials meet that."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import pandas as pd

from linmeta.core.arrays import Array
from linmeta.linear.simulator import Simulation
from linmeta.problems.linear import LinearSample

_COLUMNS = {"m": "m_ratio", "t": "t_ratio", "mt": "mt_ratio"}


class Diversity(NamedTuple):
    """The numbers by which the theorems describe the task vectors. See `LinearSample`."""

    lambda_1: float
    lambda_r: float
    kappa: float
    mu: float


def diversity(data: LinearSample | Simulation) -> Diversity:
    """A sample's own. A simulation keeps no V, so it gets that of its unit vectors' law."""
    if isinstance(data, LinearSample):
        return Diversity(data.lambda_1, data.lambda_r, data.kappa, data.mu)
    eigenvalues = data.problem.r * data.problem.strengths
    return Diversity(eigenvalues[0], eigenvalues[-1], data.problem.kappa, 1 / eigenvalues[-1])


def _over_asked(size: str, selects: bool, basis: Array, truth: Array, data: LinearSample | Simulation) -> float:
    _, lambda_r, kappa, mu = diversity(data)
    p = data.problem
    noise = p.sigma**2 / lambda_r
    log_t = math.log(p.t)
    return {
        "m": p.m / (p.r**2 + (0 if selects else p.r * log_t) + kappa * noise * p.r**2 * log_t),
        "t": p.t / (kappa * mu**2 * p.r**3),
        "mt": p.m * p.t / (kappa * mu * p.d * p.r**2 * (1 + kappa**2 * noise)),
    }[size]


def condition_metrics(selects: bool = False) -> dict[str, Callable[..., float]]:
    """Metrics that divide m, t and m t by what Theorem 1 asks of them, or with ``selects`` Theorem 3."""
    return {column: partial(_over_asked, size, selects) for size, column in _COLUMNS.items()}


def conditions(*tables: pd.DataFrame) -> dict[str, float | str]:
    """The range of each of the `condition_metrics` in some tables."""
    return ranges({size: pd.concat([table[column] for table in tables]) for size, column in _COLUMNS.items()})


def ranges(ratios: Mapping[str, pd.Series]) -> dict[str, float | str]:
    """For a report, the range of each size over what the theorem asks of it."""
    return {f"{size} over what the theorem asks": f"{own.min():.3g} to {own.max():.3g}" for size, own in ratios.items()}
