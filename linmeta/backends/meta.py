"""What MUSML and its baselines ask of a back end, and the constants that both back ends share."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

import numpy as np

from linmeta.core.arrays import Array

SQUARED, LOGISTIC, SOFTMAX, COSINE = range(4)

# With this Armijo constant and halving, an accepted step is 2/3 to 4/3 of the exact one on a quadratic.
SUFFICIENT = 1 / 3
ROUNDING = 1 + 1e-13
TRIALS = 12  # step lengths tried before an inner step is given up
NEGLIGIBLE = 1e-30  # a subspace with a smaller softmax weight is left out of the meta-gradient
TINY_NORM = 1e-24  # keeps the cosine of a zero vector defined
ADAM_DECAY, ADAM_SQUARE_DECAY, ADAM_EPSILON = 0.9, 0.999, 1e-8
MEMORY, EVALUATIONS, SETTLED = 6, 40, 1e-11  # of the quasi-Newton refinement

Counter = Callable[[int], object]


@dataclass(frozen=True)
class Architecture:
    """A model as the back ends see it: a body that gives outputs, and a head that gives their loss."""

    body: Literal["linear", "exp_sine", "network", "custom"]
    head: int
    size: int
    n_scores: int = 1
    widths: tuple[int, ...] = ()  # of a network's input and of every layer
    tanh: bool = False
    sharpness: float = 0.0
    functions: tuple[Callable[..., Array], ...] = ()  # a custom body's output, gradient and Hessian product


class Rule(NamedTuple):
    """The inner descent. With ``free`` it is over all parameters, and a component is its start.

    On n support rows the step is the smaller of ``step`` and ``n * step_per_row``. Backtracking may shorten it.
    """

    step: float
    steps: int
    backtrack: bool
    free: bool
    step_per_row: float = math.inf


@dataclass(frozen=True)
class Rows:
    """Task i's support set is rows ``cuts[i, 0]:cuts[i, 1]``, and its query set ends at ``cuts[i, 2]``."""

    X: Array
    y: Array
    cuts: Array

    def __len__(self) -> int:
        return len(self.cuts)


@dataclass
class State:
    """Runs of meta-training. Component k of a run is ``theta[run, k, :ranks[k]]``; the rest is 0."""

    theta: Array
    ranks: Array
    moments: Array  # for each run, the last meta-gradient and Adam's two averages
    updates: Array

    @classmethod
    def start(cls, theta: Array, ranks: Array) -> "State":
        runs = len(theta)
        theta, ranks = np.array(theta, dtype=np.float64, order="C"), np.array(ranks, dtype=np.int64)
        return cls(theta, ranks, np.zeros((runs, 3, *theta.shape[1:])), np.zeros(runs))


class Adapted(NamedTuple):
    """Each task's parameters, chosen component and minimised objective, which is infinite if it diverged."""

    coef: Array
    choice: Array
    objective: Array


class Engine(Protocol):
    """One model on one set of rows. Arguments and results are NumPy arrays; ``tasks`` are positions."""

    def train(
        self, state: State, rule: Rule, order: Array, temperatures: Array, rates: Array, count: Counter | None = None
    ) -> Array:
        """Take an Adam step on the tasks ``order[run, step]`` for every run and step, and return the losses.

        ``temperatures`` is (runs, steps). A step that is not finite is skipped, and its loss is NaN.
        ``count`` is told of the steps as they are done.
        """

    def adapt(self, theta: Array, ranks: Array, rule: Rule, ridge: float | None, tasks: Array) -> Adapted:
        """Descend in one run's components and keep the best.

        Unless ``ridge`` is None, first go on to minimise the summed support loss plus ``ridge`` times the
        squared move off `unpenalised` directions.
        """

    def score(self, coef: Array, tasks: Array) -> tuple[Array, Array]:
        """The tasks' query losses, and the scores of their query rows one after another."""


def in_use(theta: Array, ranks: Array) -> Array:
    """Which rows of each component count, as a (components, rows) mask."""
    return np.arange(theta.shape[-2]) < ranks[:, None]


def unpenalised(theta: Array, ranks: Array, rule: Rule) -> Array:
    """Orthonormal rows, or zeros, along which the ridge lets a task move at no cost: each subspace's span.

    A start has no span. A cap per row shrinks the coordinates in a subspace, which free moves would undo.
    """
    if rule.free or rule.step_per_row < math.inf:
        return np.zeros_like(theta)
    return np.ascontiguousarray(np.linalg.qr(theta.mT)[0].mT * in_use(theta, ranks)[..., None])
