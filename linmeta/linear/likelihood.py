"""The marginal likelihood of the random-effects model, and its maximisation at a fixed rank."""

import math
from collections.abc import Iterator

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.base import Backend
from linmeta.linear.algebra import long_dot
from linmeta.linear.lbfgs import Memory
from linmeta.linear.whitening import Coordinates


class Likelihood:
    """The model ``w_i = mean + W z_i`` on a back end's tasks, in working coordinates."""

    def __init__(self, backend: Backend, coordinates: Coordinates) -> None:
        self.backend, self.coordinates = backend, coordinates
        self.rows, self.tasks = int(backend.counts.sum()), int(np.count_nonzero(backend.counts))
        self.mean_square = long_dot(backend.tasks.targets, backend.tasks.targets) / self.rows or 1e-120
        self.unexplained = self.mean_square  # by a pooled regression, once that is known
        self.lost_in_rounding = max(1e-12, (100 * coordinates.precision) ** 2) * self.mean_square
        self._floors: dict[int, float] = {}
        self.passes = 0

    def least_variance(self, rank: int) -> float:
        """A floor for the variance, without which the likelihood can be unbounded.

        Without noise it is where rounding takes over. If the tasks' spare rows are fewer than the parameters, any
        data can be fitted exactly, and the floor is half the variance that the surplus would absorb.
        """
        if rank not in self._floors:
            surplus = (self.coordinates.size - rank) * (rank + 1) - np.maximum(self.backend.counts - rank, 0).sum()
            self._floors[rank] = max(self.lost_in_rounding, min(surplus / self.rows, 1) * self.unexplained / 2)
        return self._floors[rank]

    def at(self, model: Array, variance: float) -> "Point":
        """The likelihood at ``model = [W mean]``."""
        return Point(self, np.append(model, math.log(variance)))


class Point:
    """Minus the log likelihood at ``x = (W, mean, log variance)``, with its gradient and a preconditioner.

    The preconditioner is Fisher's information in three blocks: moves out of the span of W, which the noise
    limits; moves within it, which the number of tasks limits; and the variance.
    """

    def __init__(self, likelihood: Likelihood, x: Array) -> None:
        coordinates, t = likelihood.coordinates, likelihood.tasks
        self.likelihood, given = likelihood, x[:-1].reshape(coordinates.size, -1)
        self.rank = r = given.shape[1] - 1
        self.variance = max(math.exp(x[-1]), likelihood.least_variance(r))
        self.x = np.append(x[:-1], math.log(self.variance))
        # Only W W' matters. With orthogonal columns, weak ones keep their relative accuracy.
        self.axes, strengths, turn = np.linalg.svd(given[:, :r], full_matrices=False)
        self.strengths = np.maximum(strengths, 1e-9 * math.sqrt(self.variance))
        self.turn = np.eye(r + 1)
        self.turn[:r, :r] = turn
        self.model = np.column_stack((self.axes * self.strengths, given[:, r]))
        likelihood.passes += 1
        self.sums = sums = likelihood.backend.marginal(coordinates.to_user(self.model), self.variance)
        misfit = sums.squares / self.variance + sums.second.trace() - sums.second[r, r]
        self.value = (likelihood.rows * math.log(2 * math.pi * self.variance) + sums.log_gain + misfit) / 2

        # The part within the span comes from the posteriors: through X it would cancel when the noise is low.
        inside = sums.second[:r].copy()
        inside[:, :r] -= sums.reliability
        outside = coordinates.pull(sums.descent) / self.variance
        descent = outside + self.axes @ (inside / self.strengths[:, None] - self.axes.T @ outside)
        self.freedom = max(sums.freedom, 1e-9 * likelihood.rows)
        wanted = max(sums.squares / self.freedom, likelihood.least_variance(r))
        # To first order this is the gradient in the log variance, and it makes far steps the right length.
        self.descent = np.append(descent @ self.turn, self.freedom / 2 * math.log(wanted / self.variance))

        information = sums.weighted + np.diag(1e-9 * sums.second.diagonal() + 1e-300)
        information[:r, :r] += math.sqrt((coordinates.size - r) / t) * sums.doubt  # a weak column's true curvature
        self.outer = self.variance * np.linalg.inv(information)
        learned = np.maximum(sums.reliability.diagonal(), 1e-200)
        reliability = sums.reliability + np.diag(1e-9 * learned + 1e-200)
        self.left = self.strengths[:, None] * np.linalg.inv(reliability) * self.strengths
        damping = np.abs(1 - learned / t) * (np.abs(sums.second.diagonal()[:r] / learned - 1) + t**-0.5)
        self.right = np.eye(r + 1)
        self.right[:r, :r] = np.linalg.inv((1.5 * reliability + 0.5 * sums.second[:r, :r]) / t + np.diag(damping))

    def precondition(self, descent: Array) -> Array:
        """A gradient, divided by the approximate information."""
        turned = descent[:-1].reshape(self.model.shape) @ self.turn.T
        inside = self.axes.T @ turned
        step = (turned - self.axes @ inside) @ self.outer + self.axes @ (self.left @ inside @ self.right)
        return np.append(step @ self.turn, 2 * descent[-1] / self.freedom)

    def outside(self, vector: Array) -> Array:
        """The part of a step or gradient that lies out of the span of W."""
        model = vector[:-1].reshape(self.model.shape)
        return np.append(model - self.axes @ (self.axes.T @ model), 0.0)

    def inflation(self, more_parameters: float = 0.0) -> float:
        """The factor by which the variance falls short, for the degrees of freedom that W and the mean have taken."""
        free = self.likelihood.coordinates.size - self.rank
        spent = free * np.trace(self.outer @ self.sums.weighted) / self.variance + self.rank + more_parameters
        return float(self.freedom / max(self.freedom - spent, self.freedom / 10))

    @property
    def rounding(self) -> float:
        """The relative error of a residual."""
        return self.likelihood.coordinates.precision * math.sqrt(self.likelihood.mean_square / self.variance)

    @property
    def slack(self) -> float:
        """The rise in the value that rounding could explain."""
        rows, singular = self.likelihood.rows, 1e-16 * self.likelihood.mean_square / self.variance
        return (
            30 * math.sqrt(rows) * (self.rounding + singular) + 10 * rows * self.rounding**2 + 1e-14 * abs(self.value)
        )

    @property
    def gain(self) -> float:
        """The rise in the log likelihood that is still to be had, roughly, less what rounding hides."""
        hidden = 10 * self.likelihood.rows * self.rounding**2
        return max(float(self.descent @ self.precondition(self.descent)) / 2 - hidden, 0.0)


def climb(point: Point) -> Iterator[Point]:
    """Preconditioned L-BFGS. It ends if no step, however short, improves the likelihood."""
    memory = Memory()
    while True:
        step = memory.step(point.descent, point.precondition)
        step /= max(1.0, step[-1] / 3, -step[-1] / 10)
        for _ in range(12):
            after = Point(point.likelihood, point.x + step)
            if after.value <= point.value + point.slack:
                break
            step *= 0.3
        else:
            if not memory.pairs:
                return
            memory = Memory()
            continue
        _remember(memory, point, after)
        point = after
        yield point


def _remember(memory: Memory, before: Point, after: Point) -> None:
    step, ratio = after.x - before.x, before.variance / after.variance
    if abs(math.log(ratio)) < 0.1:
        memory.remember(step, before.descent - after.descent)
    else:  # out of the span, curvature is inverse to the variance; what was learned of the rest is lost
        memory.rewrite(after.outside, lambda change: after.outside(change) * ratio)
        memory.remember(after.outside(step), after.outside(before.descent * ratio - after.descent))
