"""The tasks that a likelihood is taken on, and how much they can determine."""

import copy
import math
from functools import cached_property

import numpy as np

from linmeta.backends.cpu.linear.dense import DenseTasks
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.linear.bayes.columns import Columns, describe_columns
from linmeta.linear.bayes.rounding import lost_in_rounding
from linmeta.linear.bayes.runs import Runs
from linmeta.linear.whitening import Coordinates

_MOST_OVERFITTING = 30  # it would be infinite where the spare rows equal the parameters
_LUCKY_ROWS = 4  # with so few rows over the parameters, one of the many local maxima fits them by luck
_LEAST_MEAN_SQUARE = 1e-120  # for y = 0: a scale whose square and inverse square are still finite


def constant_function(coordinates: Coordinates) -> Array:
    """The working coefficients of the function 1, as a column. Only for a model with an intercept."""
    width = coordinates.size if coordinates.forward is None else len(coordinates.forward)
    return coordinates.from_user(np.eye(width, 1, 1 - width))


class Sample:
    """Some rows of a table, with what is known of its columns."""

    def __init__(self, runs: Runs, coordinates: Coordinates, columns: Columns) -> None:
        self.runs = runs
        self.coordinates = coordinates
        self.columns = columns
        self.intercept = runs.backend.intercept
        self.width = runs.backend.width
        self.sizes = runs.sizes
        self.rows = runs.rows
        self.tasks = int(np.count_nonzero(runs.sizes))
        self.mean_square = runs.mean_square or _LEAST_MEAN_SQUARE
        self.unexplained = self.mean_square  # by a pooled regression, once that is known
        self.lost_in_rounding = lost_in_rounding(coordinates.precision, self.mean_square)
        self.passes = [0]  # shared with the samples that come from this one
        self._spare_rows: dict[int, int] = {}

    @classmethod
    def of(cls, backend: Backend, coordinates: Coordinates) -> "Sample":
        """All rows of a back end, with y centred if there is an intercept."""
        y = backend.tasks.targets
        level = float(np.clip(y.mean(), y.min(), y.max())) if backend.intercept else 0.0  # exact for a constant
        return cls(Runs(backend, level, coordinates.squares_safely), coordinates, describe_columns(backend))

    def on(self, runs: Runs) -> "Sample":
        """Other rows of the same table."""
        other = Sample(runs, self.coordinates, self.columns)
        other.passes = self.passes
        other.unexplained = self.unexplained
        return other

    def about(self, columns: Columns) -> "Sample":
        """The same rows, with slopes that vary about another centre."""
        if columns is self.columns:
            return self
        other = copy.copy(self)
        other.columns = columns
        vars(other).pop("dense", None)
        return other

    @cached_property
    def dense(self) -> DenseTasks:
        return DenseTasks((run.backend for run in self.runs.short()), self.columns.centre)

    @cached_property
    def constant(self) -> Array:
        return constant_function(self.coordinates)

    @property
    def largest_rank(self) -> int:
        return max(1, min(self.coordinates.size, self.tasks - 1))

    def spare_rows(self, rank: int) -> int:
        """The rows that are left once each task has spent some on its own z."""
        if rank not in self._spare_rows:
            self._spare_rows[rank] = int(np.maximum(self.sizes - rank, 0).sum())
        return self._spare_rows[rank]

    def parameters(self, rank: int, flat_mean: bool = False) -> int:
        """Those of W and the mean that lie out of the span, which the spare rows must determine."""
        return max(self.coordinates.size - rank, 0) * (rank + (not flat_mean))

    def overfitting(self, rank: int, flat_mean: bool = False) -> float:
        """The factor by which the variance falls short, if every column of W is strong."""
        spare = max(self.spare_rows(rank), 1)
        return spare / max(spare - self.parameters(rank, flat_mean), spare / _MOST_OVERFITTING)

    def least_variance(self, rank: int, flat_mean: bool = False) -> float:
        """A floor for the variance, without which the likelihood can be unbounded.

        Without noise it is where rounding takes over. If the tasks' spare rows are fewer than the parameters, any
        data can be fitted exactly, and the floor is half the variance that the surplus would absorb.
        """
        parameters = self.parameters(rank, flat_mean)
        # More parameters make more local maxima. A flat mean is tried only for want of rows, so it gets less margin.
        margin = _LUCKY_ROWS / 2 if flat_mean else max(_LUCKY_ROWS, math.sqrt(parameters))
        surplus = parameters + margin - self.spare_rows(rank) if parameters else 0
        return max(self.lost_in_rounding, min(surplus / self.rows, 1) * self.unexplained / 2)
