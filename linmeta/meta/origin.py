"""The constant function in which a linear model's subspaces meet.

Centring y puts it at the mean of y, whatever the offset. But if the tasks' slopes do not average to zero, the
subspaces may truly meet elsewhere, and each would need a further dimension to make up for that.
"""

from typing import NamedTuple

import numpy as np

from linmeta.backends.meta.engine import Rows
from linmeta.core.arrays import Array

_MOST_TASKS = 500
_SPARE = 3  # rows or tasks beyond the unknowns of a regression, without which its errors are wild
_STANDARD_ERRORS = 4  # a shift costs a second training, so it must be beyond doubt
_NEGLIGIBLE = 0.003  # of y's spread


class Shift(NamedTuple):
    """A change in the centre of y, in standardised units, and the bases that suit it, if they are known."""

    size: float = 0.0
    bases: Array | None = None


def origin_shift(rows: Rows, bases: Array, ranks: Array, assignments: Array) -> float:
    """How far the subspaces' meeting point lies from y = 0, or 0 if that is not clear.

    Each task is refitted in its subspace with a free constant b. Were the subspaces to meet at c, b would be
    c plus a linear function of the task's coordinates, so c is the intercept of a regression over the tasks.
    """
    sizes = rows.cuts[:, 2] - rows.cuts[:, 0]
    tasks = np.flatnonzero(sizes > ranks[assignments] + _SPARE)
    tasks = tasks[:: 1 + len(tasks) // _MOST_TASKS]
    if len(tasks) <= _SPARE * (ranks.sum() + 1):
        return 0.0
    coordinates = np.zeros((len(tasks), *bases.shape[:2]))
    constants = np.empty(len(tasks))
    for i, task in enumerate(tasks):
        k = assignments[task]
        span = slice(rows.cuts[task, 0], rows.cuts[task, 2])
        design = np.column_stack([np.ones(sizes[task]), rows.X[span] @ bases[k].T])
        solution = np.linalg.lstsq(design, rows.y[span])[0]
        constants[i] = solution[0]
        coordinates[i, k] = solution[1:]
    design = np.column_stack([np.ones(len(tasks)), coordinates.reshape(len(tasks), -1)])
    inverse = np.linalg.pinv(design)
    solution = inverse @ constants
    error = np.linalg.norm(inverse[0] * (constants - design @ solution))
    return float(solution[0]) if abs(solution[0]) > max(_STANDARD_ERRORS * error, _NEGLIGIBLE) else 0.0
