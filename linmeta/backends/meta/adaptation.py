"""What a meta-learner trains, and how a task is adapted from it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from types import ModuleType
from typing import ClassVar, NamedTuple

from linmeta.backends.meta.model import Architecture, LocalLoss, Objective
from linmeta.core.arrays import Array

Arrays = dict[str, Array]
Draw = Callable[[int], Array]


class Rule(NamedTuple):
    """The base learner's settings. On n support rows the step is at most ``step`` and ``n * step_per_row``."""

    step: float
    steps: int
    backtrack: bool
    step_per_row: float = math.inf


class InnerProblem(NamedTuple):
    """The support sets of several tasks, with the base learner's settings for them."""

    xp: ModuleType  # NumPy or CuPy
    architecture: Architecture
    loss: Objective  # from parameters of shape (..., size) to the support loss with its derivatives
    step: float | Array  # the step size; if capped, one for each task, of shape (..., 1)
    steps: int
    backtrack: bool
    training: bool  # if not, nothing is pulled back, and the iterates need not be kept
    halvings: Array | None = None  # if given, backtracking tries the step times each of these at once


class InnerSolution(NamedTuple):
    """Where the tasks' descents ended, and the adjoint that leads back from there."""

    w: Array  # (..., size)
    loss: LocalLoss | None  # the support loss at w. Training needs it only to weigh several components
    pull_back: Callable[[Array], Arrays]  # from a function's gradient in w to its gradient in each trained array


class Adaptation(ABC):
    r"""Named arrays :math:`\theta`, the inner descent :math:`w(\theta)` on a support set, and its adjoint.

    The arrays hold one or more components, such as subspaces, along their first axis. A task descends in each,
    to support loss :math:`o_k` and query loss :math:`q_k`. Training lowers
    :math:`\sum_k \mathrm{softmax}(-o / \gamma)_k \, q_k`, and a new task keeps the lowest :math:`o_k`.

    Attributes
    ----------
    n_components : int
    n_vectors : int
        About how many parameter vectors a component is as large as. Memory is planned by it.
    fixed : tuple of str
        The arrays that are not trained.
    chosen_by : str or None
        The name of an array of parameters. If given, a task descends only in the component whose parameters
        there have the lowest support loss.
    """

    n_components: int = 1
    n_vectors: int = 2
    fixed: ClassVar[tuple[str, ...]] = ()
    chosen_by: ClassVar[str | None] = None

    @abstractmethod
    def initial(self, architecture: Architecture, draw: Draw) -> Arrays:
        """Untrained NumPy arrays, of shape (n_components, ...). ``draw(n)`` gives n random parameter vectors."""

    @abstractmethod
    def descend(self, arrays: Arrays, problem: InnerProblem) -> InnerSolution:
        """Adapt many tasks at once. The arrays have further leading axes, which broadcast against the tasks'."""

    def restrict(self, problem: InnerProblem) -> Objective:
        """The support loss as the base learner sees it. Parameters in which its derivatives are 0 stay as they are."""
        return problem.loss

    def unpenalised(self, arrays: Arrays, rule: Rule) -> Array | None:
        """Orthonormal rows or zeros, (n_components, rows, size), along which the base learner's ridge is free."""
        return None


def select(arrays: Arrays, index: int | list[int] | Array) -> Arrays:
    """The same part of each array's first axis."""
    return {name: array[index] for name, array in arrays.items()}


def join(parts: list[Arrays], how: Callable[[list[Array]], Array]) -> Arrays:
    """The parts' arrays of each name, stacked or concatenated."""
    return {name: how([part[name] for part in parts]) for name in parts[0]}
