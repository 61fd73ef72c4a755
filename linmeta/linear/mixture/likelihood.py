"""The likelihood of a mixture of random-effects models, with its gradient and a preconditioner."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from linmeta.backends.linear import Backend, Marginal
from linmeta.core.arrays import Array, read_only
from linmeta.data.rows import rows_of
from linmeta.linear.bayes import rounding
from linmeta.linear.bayes.sample import Sample
from linmeta.linear.bayes.scoring import PrincipalAxes, Scoring
from linmeta.linear.whitening import Coordinates

_NEGLIGIBLE = 1e-9  # a task with a smaller probability is left out of a component's sums, which saves its pass
_LONGEST_LOG_STEP = 5.0  # of a variance or a share


@dataclass(frozen=True, eq=False)
class Component:
    """Tasks with ``w = mean + W z``, where ``model = [W mean]`` is in working coordinates."""

    model: Array
    variance: float  # of the noise
    share: float
    settled: bool = False  # whether the search has tried to improve it, and failed

    @property
    def rank(self) -> int:
        return int(self.model.shape[1] - 1)

    @property
    def parameters(self) -> int:
        """Those of W and the mean that lie out of the span, which the tasks' spare rows must determine."""
        return (len(self.model) - self.rank) * (self.rank + 1)

    @property
    def loadings(self) -> Array:
        return self.model[:, :-1]

    @property
    def mean(self) -> Array:
        return self.model[:, -1]


@dataclass(frozen=True)
class Pool:
    """The tasks that a likelihood is taken on."""

    backend: Backend
    coordinates: Coordinates
    mean_square: float  # of all targets
    least_variance: float  # without noise the likelihood is unbounded
    passes: list[int]  # one count, shared with the parts of this pool

    @classmethod
    def of(cls, sample: Sample) -> "Pool":
        """The tasks of a sample that has all rows of its back end."""
        backend = sample.runs.backend
        centred = backend.with_targets(backend.tasks.targets - sample.runs.level)
        return cls(centred, sample.coordinates, sample.mean_square, sample.lost_in_rounding, sample.passes)

    def part(self, members: Array) -> "Pool":
        """A copy of some tasks."""
        tasks = self.backend.tasks
        rows, offsets = rows_of(tasks.offsets[members], tasks.sizes[members])
        X = self.backend.features_of(rows, offsets)
        y = read_only(tasks.targets[rows])
        chosen = replace(tasks, X=X, y=y, offsets=offsets, order=None, labels=None, input_order=None, form="list")
        return replace(self, backend=self.backend.on(chosen))


def log_densities(backend: Backend, model: Array, variance: float) -> Array:
    """Each task's log likelihood under one component, whose model is in the back end's coordinates."""
    return -(backend.deviances(model, variance) + backend.counts * math.log(2 * math.pi * variance)) / 2


def normalised(log_joint: Array) -> tuple[Array, Array]:
    """From log probabilities with a row for each component: each task's posterior, and its log likelihood."""
    largest = log_joint.max(axis=0)
    probabilities = np.exp(np.maximum(log_joint - largest, -700))  # subnormal numbers are slow
    totals = probabilities.sum(axis=0)
    return probabilities / totals, largest + np.log(totals)


class Mixture:
    """Components on a pool of tasks. ``value`` is minus the log likelihood.

    With ``tied``, all components have one noise variance. Steps and gradients are flat arrays: the models, then the
    log variances, then the log shares.
    """

    def __init__(self, pool: Pool, components: Sequence[Component], tied: bool = False) -> None:
        total = sum(component.share for component in components)
        self.pool = pool
        self.tied = tied
        self.components = [replace(component, share=component.share / total) for component in components]
        self.frames = [PrincipalAxes(component.model, component.variance) for component in components]
        self.models = [pool.coordinates.to_user(frame.model) for frame in self.frames]  # all sums belong to these
        self.log_joint = np.array(
            [
                math.log(component.share) + log_densities(pool.backend, model, component.variance)
                for component, model in zip(self.components, self.models, strict=True)
            ]
        )
        self.probabilities, log_likelihoods = normalised(self.log_joint)
        self.value = -float(log_likelihoods.sum())
        pool.passes[0] += len(components)

    def with_components(self, components: Sequence[Component]) -> "Mixture":
        return Mixture(self.pool, components, self.tied)

    @cached_property
    def members(self) -> Array:
        """The expected number of tasks in each component."""
        return np.asarray(self.probabilities.sum(axis=1) + _NEGLIGIBLE)

    @cached_property
    def sums(self) -> list[Marginal]:
        """Each component's pass, weighted by the tasks' probabilities."""
        self.pool.passes[0] += len(self.components)
        weights = self.probabilities * (self.probabilities > _NEGLIGIBLE)
        return [
            self.pool.backend.weighted_marginal(model, component.variance, row)
            for component, model, row in zip(self.components, self.models, weights, strict=True)
        ]

    @cached_property
    def scorings(self) -> list[Scoring]:
        return [
            Scoring(frame, sums, self.pool.coordinates, component.variance, tasks, _NEGLIGIBLE)
            for component, frame, sums, tasks in zip(self.components, self.frames, self.sums, self.members, strict=True)
        ]

    @cached_property
    def outside_steps(self) -> list[Array]:
        """Each scoring's covariance, made smaller where the rows are too few to be isotropic."""
        size = self.pool.coordinates.size
        return [
            scoring.covariance / (1 + size * len(sums.second) / (sums.freedom + tasks))
            for scoring, sums, tasks in zip(self.scorings, self.sums, self.members, strict=True)
        ]

    @cached_property
    def least_variance(self) -> float:
        """With more parameters than spare rows any data fit exactly: the floor is half of what the surplus absorbs."""
        counts = self.pool.backend.counts
        spare_rows = np.maximum(counts - min(component.rank for component in self.components), 0).sum()
        surplus = sum(component.parameters for component in self.components) - spare_rows
        return max(self.pool.least_variance, float(min(surplus / counts.sum(), 1) * self.pool.mean_square / 2))

    def _by_variance(self, values: list[float]) -> Array:
        return np.array([sum(values)] if self.tied else values)

    @cached_property
    def _log_information(self) -> Array:
        """Fisher's information on the log variances and the log shares."""
        freedom = self._by_variance([sums.freedom for sums in self.sums])
        return np.concatenate((freedom / 2 + _NEGLIGIBLE, self.members))

    @cached_property
    def descent(self) -> Array:
        """Minus the gradient. For variances and shares that holds to first order, and far steps are those of EM."""
        squares = self._by_variance([sums.squares for sums in self.sums])
        count = len(squares)
        variances = np.maximum(squares / (2 * self._log_information[:count]), self.least_variance)
        wanted = np.concatenate((variances, self.members / self.members.sum()))
        present = [component.variance for component in self.components[:count]]
        present += [component.share for component in self.components]
        log_steps = np.clip(np.log(wanted / present), -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP)
        models = [scoring.descent.ravel() for scoring in self.scorings]
        return np.concatenate([*models, self._log_information * log_steps])

    def _parts(self, vector: Array) -> tuple[list[Array], Array]:
        """A flat array's matrix for each component, and the rest."""
        matrices = []
        for component in self.components:
            matrices.append(vector[: component.model.size].reshape(component.model.shape))
            vector = vector[component.model.size :]
        return matrices, vector

    def precondition(self, descent: Array) -> Array:
        matrices, rest = self._parts(descent)
        parts = zip(self.scorings, matrices, self.outside_steps, strict=True)
        steps = [scoring.step(matrix, outside).ravel() for scoring, matrix, outside in parts]
        return np.concatenate([*steps, rest / self._log_information])

    def moved(self, step: Array) -> "Mixture":
        matrices, rest = self._parts(step)
        factors = np.exp(np.clip(rest, -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP)).tolist()
        count = len(matrices)
        moved = []
        for k, (component, matrix) in enumerate(zip(self.components, matrices, strict=True)):
            variance = max(component.variance * factors[0 if self.tied else k], self.least_variance)
            share = max(component.share * factors[k - count], _NEGLIGIBLE**2)
            moved.append(Component(component.model + matrix, variance, share, component.settled))
        return self.with_components(moved)

    @cached_property
    def _rounding(self) -> tuple[float, int, float]:
        signal_to_noise = self.pool.mean_square / min(component.variance for component in self.components)
        return self.pool.coordinates.precision, len(self.pool.backend.tasks.targets), signal_to_noise

    @property
    def hidden_gain(self) -> float:
        return rounding.hidden_gain(*self._rounding)

    @property
    def slack(self) -> float:
        return rounding.slack(*self._rounding, self.value)

    @cached_property
    def gain(self) -> float:
        """The rise in the log likelihood that is still to be had, roughly."""
        return float(self.descent @ self.precondition(self.descent)) / 2
