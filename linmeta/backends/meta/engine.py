"""What a meta-learner asks of an engine."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol, Self

import numpy as np

from linmeta.backends.meta.adaptation import Arrays, Rule
from linmeta.backends.meta.model import Architecture
from linmeta.core.arrays import Array, aligned

Counter = Callable[[int], object]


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
    """Independent runs of meta-training, along the first axis of every array."""

    arrays: Arrays
    moments: Arrays  # along the second axis, the last meta-gradient and Adam's two averages
    updates: Array

    @classmethod
    def start(cls, runs: list[Arrays]) -> Self:
        arrays = {}
        moments = {}
        for name, first in runs[0].items():
            arrays[name] = np.stack([run[name] for run in runs], out=_aligned_zeros((len(runs), *first.shape)))
            moments[name] = _aligned_zeros((len(runs), 3, *first.shape))
        return cls(arrays, moments, np.zeros(len(runs)))

    def runs(self) -> list[Arrays]:
        """Each run's present arrays, as copies."""
        return [{name: array[run].copy() for name, array in self.arrays.items()} for run in range(len(self.updates))]


def _aligned_zeros(shape: tuple[int, ...]) -> Array:
    return aligned(math.prod(shape)).reshape(shape)


class Adapted(NamedTuple):
    """Each task's parameters, chosen component and minimised objective, which is infinite if it diverged."""

    coef: Array
    choice: Array
    objective: Array


class Engine(Protocol):
    """One model and adaptation on one set of rows. Arrays in and out are NumPy's; ``tasks`` are positions."""

    architecture: Architecture
    rows: Rows

    def train(
        self, state: State, rule: Rule, order: Array, temperatures: Array, rates: Array, count: Counter | None = None
    ) -> Array:
        """Take an Adam step on the tasks ``order[run, step]`` for every run and step, and return the losses.

        ``temperatures`` is (runs, steps). A step that is not finite is skipped, and its loss is NaN.
        ``count`` is told of the steps as they are done.
        """

    def adapt(self, arrays: Arrays, rule: Rule, ridge: float | None, tasks: Array) -> Adapted:
        """Descend in one run's components and keep the best.

        Unless ``ridge`` is None, first go on to minimise the summed support loss plus ``ridge`` times the
        squared move off the adaptation's unpenalised directions.
        """

    def score(self, coef: Array, tasks: Array) -> tuple[Array, Array]:
        """The tasks' query losses, and the scores of their query rows one after another."""
