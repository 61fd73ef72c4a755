"""The one variable that a table varies."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.stats import tables
from linmeta.stats.intervals import t_quantile

_TREND_TERMS = 3  # a parabola on log axes, so that a bend is not put down to another variable
_LEAST_SPREAD = 0.1  # in logarithms. With less the settings lie on a path, and nothing tells the variables apart


@dataclass(frozen=True)
class Axis:
    """The values of x, and where each row of the table lies."""

    name: str
    grid: Array
    point: Array
    trial: Array

    @classmethod
    def of(cls, rows: pd.DataFrame, x: str, metric: str) -> Self:
        """The axis of one estimator's rows, in which nothing else may vary."""
        axis = cls(x, *tables.points_along(rows, x), tables.codes(rows, "trial"))
        _refuse_pooling(rows, metric, axis)
        return axis

    @cached_property
    def slope_weights(self) -> Array:
        """Least squares' slope against log x is the sum of these times the ordinates."""
        centred = np.log(self.grid) - np.log(self.grid).mean()
        return np.asarray(centred / (centred @ centred or math.nan))

    @cached_property
    def bend_weights(self) -> Array:
        """The orthonormal quadratic and cubic polynomials in log x, as rows."""
        log_x = np.log(self.grid)
        return np.linalg.qr(np.vander(log_x - log_x.mean(), 4, increasing=True))[0].T[2:]

    def local_slopes(self, logs: Array) -> Array:
        return np.asarray(np.diff(logs) / np.diff(np.log(self.grid)))

    def at(self, point: int | np.integer) -> str:
        return f"{self.name} = {self.grid[point]:g}"

    def describe(self, trials: int) -> str:
        return f"{self.name} = {self.grid[0]:g} to {self.grid[-1]:g}, {len(self.grid)} points, {trials} trials"


def lack_of_collapse(rows: pd.DataFrame, x: str, metric: str, tolerance: float) -> list[str]:
    """Whether a formula's variables matter beside its value. On a square grid, 1/t would pass for 1/sqrt(m t)."""
    if len(sources := tables.sources_of(rows, x)) < 2:
        return []
    values, failed = tables.scores(rows, metric)
    kept = ~failed & (values > 0)
    trial = tables.codes(rows[kept], "trial")
    if trial.max(initial=0) == 0:
        return []
    log_x = np.log(tables.numbers(rows, x)[kept])
    trend = np.vander(log_x - log_x.mean(), min(_TREND_TERMS, len(np.unique(log_x))))

    def beyond_trend(logs: Array) -> Array:
        return np.asarray(logs - trend @ np.linalg.lstsq(trend, logs, rcond=None)[0])

    errors = beyond_trend(np.log(values[kept]))
    for name in sources:
        own = tables.numbers(rows, name)[kept]
        if own.min() <= 0 or (across := beyond_trend(np.log(own))).std() < _LEAST_SPREAD:
            continue
        weights = across / (across @ across)
        exponent = weights @ errors
        standard_error = np.linalg.norm(np.bincount(trial, weights * (errors - exponent * across)))  # trials share data
        if abs(exponent) > max(tolerance, t_quantile(trial.max()) * standard_error):
            return [
                f"The error does not depend on {x} alone: at a fixed {x} its exponent in {name} is {exponent:.2f}. "
                "Use check_law or fit_law, which judge each variable."
            ]
    return []


def _refuse_pooling(rows: pd.DataFrame, metric: str, axis: Axis) -> None:
    x, grid = axis.name, axis.grid
    if not (np.isfinite(grid) & (grid > 0)).all():
        raise ValueError(f"A power law needs positive values of {x!r}. Drop the rows with {grid.min():g} or none.")
    if others := tables.other_settings(rows, x, metric):
        raise ValueError(
            f"{', '.join(map(str, others))} also varies in this table. Select one value of it first or, if it is a "
            "result, put it after 'trial'."
        )
    if len(pd.unique(axis.trial * len(grid) + axis.point)) < len(rows):
        tables.require_distinct_trials(rows, [x, *tables.sources_of(rows, x)], metric)
