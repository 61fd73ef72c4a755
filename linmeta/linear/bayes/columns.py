"""What the random-effects fit needs to know of the columns of X before it starts."""

import math
from typing import NamedTuple

import numpy as np

from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.linear.bayes.runs import on_tasks, task_ranges
from linmeta.linear.whitening import Coordinates

_CONSTANT = 1e-10  # a variance below this share of the mean square is rounding
_TASK_LEVEL = 0.99  # of a column's variance lies between tasks
_SAMPLED_ROWS = 101  # for a median: an odd count makes it one of the column's own values


class Columns(NamedTuple):
    """Each array has an entry for the intercept, if there is one."""

    centre: Array  # the means, or all 0 without an intercept
    precisions: Array  # inverse mean squares about the centre: 1 for the intercept, and 0 for a column that repeats it
    grouped: bool  # whether some column varies more between tasks than independent rows would
    task_level: int  # how many columns are all but constant within tasks
    pivoted: bool = False  # whether the centre was fitted, in place of the means

    @property
    def variances(self) -> Array:
        return np.divide(1, self.precisions, out=np.zeros(len(self.precisions)), where=self.precisions > 0)


def near_the_origin(backend: Backend, coordinates: Coordinates) -> tuple[Backend, Coordinates, Array]:
    """A copy of X without its offsets, if they would cost digits; the same coordinates on it; and the offsets."""
    rows, d = backend.tasks.X.shape
    if coordinates.squares_safely or not backend.intercept:
        return backend, coordinates, np.zeros(d)
    sample = backend.tasks.rows(np.linspace(0, rows - 1, _SAMPLED_ROWS).astype(np.int64))
    origin = np.median(sample, axis=0)
    if (np.abs(origin) <= sample.std(axis=0)).all():  # the offsets are not what makes X ill-conditioned
        return backend, coordinates, np.zeros(d)
    moved = backend.in_float64(origin)
    return moved, coordinates.centred(origin, np.sqrt(moved.column_squares() / rows)), origin


def from_origin(coefficients: Array, origin: Array) -> Array:
    """Coefficients of ``X - origin`` and of the intercept, if there is one, as those of X."""
    d = len(origin)
    return np.vstack((coefficients[:d], coefficients[d:] - origin @ coefficients[:d]))


def describe_columns(backend: Backend) -> Columns:
    rows, d = backend.tasks.X.shape
    tasks = int(np.count_nonzero(backend.sizes))
    totals = np.zeros((2, backend.width))
    for tasks_of_run in task_ranges(backend):
        run = on_tasks(backend, tasks_of_run)
        totals += run.with_targets(np.ones(run.tasks.X.shape[0])).cross_squares(1 / np.maximum(run.sizes, 1))
    sums, task_squares = totals
    means = sums[:d] / rows
    mean_squares = backend.column_squares() / rows
    variances = mean_squares - means**2
    varies = variances > _CONSTANT * mean_squares
    between = (task_squares[:d] / rows - means**2)[varies] / variances[varies]
    grouped = _exceeds_chance(between, rows, tasks)
    task_level = int(np.count_nonzero(between > _TASK_LEVEL)) if grouped else 0
    if not backend.intercept:
        precisions = np.divide(1, mean_squares, out=np.zeros(d), where=mean_squares > 0)
        return Columns(np.zeros(d), precisions, grouped or bool(mean_squares[~varies].any()), task_level)
    precisions = np.divide(1, variances, out=np.zeros(d), where=varies)
    return Columns(np.append(means, 0.0), np.append(precisions, 1.0), grouped, task_level)


def _exceeds_chance(between: Array, rows: int, tasks: int) -> bool:
    """Whether the largest share of a variance that lies between tasks is well above that of independent rows."""
    if not 1 < tasks < rows or not between.size:
        return False
    chance, deviation = chance_share(rows, tasks)
    significant = min(6 * deviation, 0.9 * (1 - chance))  # six allow for many columns, but a share ends at 1
    harmless = min(chance, (1 - chance) / 10)  # a share within a tenth of the way to 1 slows no fit
    return bool(between.max() > chance + max(significant, harmless))


def chance_share(rows: int, tasks: int) -> tuple[float, float]:
    """The mean and deviation of the share of a variance that lies between tasks. For independent rows it is beta."""
    mean = (tasks - 1) / (rows - 1)
    return mean, math.sqrt(2 * mean * (1 - mean) / (rows + 1))
