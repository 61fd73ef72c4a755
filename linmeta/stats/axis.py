"""The one variable that a table varies."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.stats import tables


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
        values = tables.numbers(rows, x)
        trials = tables.codes(rows, "trial")
        _refuse_pooling(rows, x, metric, values, trials)
        grid, point = np.unique(values, return_inverse=True)
        return cls(x, grid, point, trials)

    @property
    def slope_weights(self) -> Array:
        """Least squares' slope against log x is the sum of these times the ordinates."""
        centred = np.log(self.grid) - np.log(self.grid).mean()
        return np.asarray(centred / (centred @ centred or math.nan))

    def local_slopes(self, logs: Array) -> Array:
        return np.asarray(np.diff(logs) / np.diff(np.log(self.grid)))

    def at(self, point: int | np.integer) -> str:
        return f"{self.name} = {self.grid[point]:g}"

    def describe(self, trials: int) -> str:
        return f"{self.name} = {self.grid[0]:g} to {self.grid[-1]:g}, {len(self.grid)} points, {trials} trials"


def _refuse_pooling(rows: pd.DataFrame, x: str, metric: str, grid: Array, trials: Array) -> None:
    if not (np.isfinite(grid) & (grid > 0)).all():
        raise ValueError(f"A power law needs positive values of {x!r}. Drop the rows with {grid.min():g} or none.")
    if others := tables.other_settings(rows, x, metric):
        raise ValueError(f"{', '.join(map(str, others))} also varies in this table. Select one value of it first.")
    if len(pd.unique(grid + 1j * trials)) < len(grid):
        first = rows[rows.duplicated([x, "trial"], keep=False)].groupby([x, "trial"], observed=True, dropna=False)
        differing = [
            name for name, most in first.nunique().max().items() if most > 1 and name not in (metric, "seconds")
        ]
        raise ValueError(
            f"A trial appears twice at one value of {x!r}"
            + (f", differing in {differing}" if differing else "")
            + ". Select one setting, or number the trials apart."
        )
