"""The likelihood of a mixture of random-effects models, and its maximisation from a given start."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np

from linmeta.backends.linear import Backend, Marginal
from linmeta.core.arrays import Array, read_only
from linmeta.linear.algebra import long_dot, spectrum
from linmeta.linear.lbfgs import Memory
from linmeta.linear.whitening import Coordinates

_NEGLIGIBLE = 1e-9  # a task with a smaller probability is left out of a component's sums, which saves its pass
_STEADY = 0.1  # a step that changes a log variance by more changes the curvature too much for L-BFGS to remember it
_LONGEST_LOG_STEP = 5.0  # of a variance or a share
_BACKTRACKS = 8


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
    def of(cls, backend: Backend, coordinates: Coordinates) -> "Pool":
        targets = backend.tasks.targets
        mean_square = long_dot(targets, targets) / len(targets) or 1e-120
        lost_in_rounding = max(1e-12, (100 * coordinates.precision) ** 2) * mean_square
        return cls(backend, coordinates, mean_square, lost_in_rounding, [0])

    def part(self, members: Array) -> "Pool":
        """A copy of some tasks."""
        tasks = self.backend.tasks
        sizes = tasks.sizes[members]
        offsets = np.concatenate(([0], sizes.cumsum()))
        rows = np.arange(offsets[-1]) + np.repeat(tasks.offsets[members] - offsets[:-1], sizes)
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


class Scoring:
    """One component's gradient in ``[W mean]``, and the inverse of its approximate Fisher information.

    The noise limits moves out of the span of W, and the number of tasks limits moves within it.
    """

    def __init__(self, component: Component, sums: Marginal, coordinates: Coordinates) -> None:
        W, r = component.loadings, component.rank
        tasks = sums.second[r, r] + _NEGLIGIBLE
        information = sums.weighted + np.diag(1e-9 * sums.second.diagonal() + _NEGLIGIBLE)
        information[:r, :r] += (
            math.sqrt((coordinates.size - r) / tasks) * sums.weighted_covariance
        )  # a weak column's curvature
        crowding = 1 + coordinates.size * (r + 1) / (sums.freedom + tasks)  # few rows are far from isotropic
        self._loadings = W
        self.outside_steps = component.variance / crowding * np.linalg.inv(information)
        self._dual = W
        self._left = np.eye(r)
        self._right = np.eye(r + 1)
        self.descent = coordinates.pull(sums.descent) / component.variance
        if r:
            squares, axes = spectrum(W.T @ W)
            self._dual = W @ (axes / squares) @ axes.T
            # The part within the span comes from the posteriors: through X it would cancel when the noise is low.
            inside = sums.second[:r].copy()
            inside[:, :r] -= sums.reliability
            self.descent += self._dual @ (inside - W.T @ self.descent)
            learned, axes = spectrum(sums.reliability + 1e-12 * tasks * np.eye(r))
            second = axes.T @ sums.second[:r, :r] @ axes
            damping = np.abs(1 - learned / tasks) * (np.abs(second.diagonal() / learned - 1) + tasks**-0.5)
            self._left = axes / learned @ axes.T
            curvature = second / (2 * tasks) + np.diag(1.5 * learned / tasks + damping)
            self._right[:r, :r] = axes @ np.linalg.inv(curvature) @ axes.T

    def precondition(self, descent: Array) -> Array:
        inside = self._loadings.T @ descent
        outside = descent - self._dual @ inside
        return np.asarray(outside @ self.outside_steps + self._loadings @ (self._left @ inside @ self._right))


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
        self.models = [pool.coordinates.to_user(component.model) for component in components]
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
            self.pool.backend.weighted_marginal(model, component.variance, own)
            for component, model, own in zip(self.components, self.models, weights, strict=True)
        ]

    @cached_property
    def scorings(self) -> list[Scoring]:
        pairs = zip(self.components, self.sums, strict=True)
        return [Scoring(component, sums, self.pool.coordinates) for component, sums in pairs]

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
        present = [own.variance for own in self.components[:count]] + [own.share for own in self.components]
        log_steps = np.clip(np.log(wanted / present), -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP)
        return np.concatenate([*(own.descent.ravel() for own in self.scorings), self._log_information * log_steps])

    def _parts(self, vector: Array) -> tuple[list[Array], Array]:
        """A flat array's matrix for each component, and the rest."""
        matrices = []
        for component in self.components:
            matrices.append(vector[: component.model.size].reshape(component.model.shape))
            vector = vector[component.model.size :]
        return matrices, vector

    def precondition(self, descent: Array) -> Array:
        matrices, rest = self._parts(descent)
        steps = [scoring.precondition(own).ravel() for scoring, own in zip(self.scorings, matrices, strict=True)]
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
    def _signal(self) -> float:
        return self.pool.mean_square / min(component.variance for component in self.components)

    @property
    def hidden_gain(self) -> float:
        """The gain that rounding in the residuals would show at the maximum itself."""
        return 10 * len(self.pool.backend.tasks.targets) * self.pool.coordinates.precision**2 * self._signal

    @property
    def slack(self) -> float:
        """The change in the value that rounding could explain: the rows' errors add up as a random walk."""
        rows = len(self.pool.backend.tasks.targets)
        each_row = self.pool.coordinates.precision * math.sqrt(self._signal) + 1e-16 * self._signal
        return 30 * math.sqrt(rows) * each_row + self.hidden_gain + 1e-14 * abs(self.value)

    @cached_property
    def gain(self) -> float:
        """The rise in the log likelihood that is still to be had, roughly."""
        return float(self.descent @ self.precondition(self.descent)) / 2


def climb(mixture: Mixture) -> Iterator[Mixture]:
    """L-BFGS, preconditioned so that its first step is close to one of EM. It ends if no step helps."""
    memory = Memory()
    while True:
        step = memory.step(mixture.descent, mixture.precondition)
        for _ in range(_BACKTRACKS):
            after = mixture.moved(step)
            if after.value <= mixture.value + mixture.slack:
                break
            step *= 0.3
        else:
            if not memory.pairs:
                return
            memory = Memory()
            continue
        pairs = zip(mixture.components, after.components, strict=True)
        if all(abs(math.log(new.variance / old.variance)) < _STEADY for old, new in pairs):
            memory.remember(step, mixture.descent - after.descent)
        else:
            memory = Memory()
        mixture = after
        yield mixture


def climbed(mixture: Mixture, steps: int, tol: float) -> Mixture:
    """The mixture after so many steps, or as soon as less than ``tol`` is left to gain."""
    if mixture.gain <= tol:
        return mixture
    for mixture in islice(climb(mixture), steps):  # noqa: B020
        if mixture.gain <= max(tol, mixture.slack):
            break
    return mixture
