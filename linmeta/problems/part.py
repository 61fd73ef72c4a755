"""What a part of a `ComposedProblem` is, and what it works on."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import ClassVar

import numpy as np

from linmeta.core.arrays import Array
from linmeta.problems.linear import LinearProblem

_ENTRIES_A_STACK = 2**20  # bounds the copies that a part makes of X, and its d x d matrices for each task


class Stage(IntEnum):
    """When a part is applied. Within a stage, parts go in the order in which they were given."""

    REPLACE = 0  # draws something anew, which would undo earlier changes
    TRANSFORM = 1
    SHIFT = 2  # adds a mean, which a later transform would distort
    FEEDBACK = 3  # makes X depend on y, so it needs the final coefficients and noise


@dataclass(eq=False)
class Draft:
    """A sample before its responses are formed, as ``y = X @ coef[task] + noise``. Parts change it in place.

    Attributes
    ----------
    problem : LinearProblem
        The problem without its parts.
    basis : ndarray of shape (d, r)
    sizes : ndarray of shape (t,)
    coef : ndarray of shape (t, d)
    X : ndarray of shape (rows, d)
        The rows of all tasks, one task after another.
    noise : ndarray of shape (rows,)
        With sigma in it.
    bases : list of ndarray
        The subspaces that the tasks lie on. At first, ``[basis]``.
    group : ndarray of shape (t,)
        Each task's position in ``bases``, or -1 if it lies on none.
    population : numpy.random.Generator
        For what all tasks share, such as the families' covariances. Its draws depend only on ``basis`` and on the
        part's class, so new tasks on the same basis come from the same population.
    truth : dict of str to ndarray
        Anything else that the sample should know.
    task : ndarray of shape (rows,)
        Each row's task.
    """

    problem: LinearProblem
    basis: Array
    sizes: Array
    coef: Array
    X: Array
    noise: Array
    bases: list[Array]
    group: Array
    population: np.random.Generator = field(init=False)
    truth: dict[str, Array] = field(default_factory=dict)

    @cached_property
    def task(self) -> Array:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def stacks(self) -> Iterator[tuple[Array, Array]]:
        """Batches ``(tasks, rows)`` of tasks of one size m, where ``X[rows]`` has shape (len(tasks), m, d)."""
        d = self.problem.d
        starts = np.cumsum(self.sizes) - self.sizes
        for size in np.unique(self.sizes):
            alike = np.flatnonzero(self.sizes == size)
            step = max(1, _ENTRIES_A_STACK // (d * max(size, d)))
            for first in range(0, len(alike), step):
                tasks = alike[first : first + step]
                yield tasks, starts[tasks, None] + np.arange(size)


@dataclass(frozen=True)
class Part:
    r"""One departure from a `LinearProblem`. Subclass it as a frozen dataclass, and override `apply` or `resize`.

    Its fields can be varied in `sweep`, and are columns of the table.

    Attributes
    ----------
    stage : Stage
        When it is applied.
    information : float
        The factor by which it multiplies the Fisher information of each row beyond a task's first r. The problem's
        limit is divided by its square root. The default is NaN, and the problem then has no limit. Leave it so
        unless the information is a multiple of the plain problem's, and `resize` draws nothing at random.
    """

    stage: ClassVar[Stage] = Stage.TRANSFORM

    @property
    def information(self) -> float:
        return math.nan

    def check(self, problem: LinearProblem) -> None:
        """Raise a ValueError if the part does not fit this problem."""

    def resize(self, sizes: Array, rng: np.random.Generator) -> Array:
        """The number of rows in each task, given those so far. All parts resize before any rows are drawn."""
        return sizes

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        """Change the draft's ``coef``, ``X`` or ``noise``, drawing from ``rng``."""
