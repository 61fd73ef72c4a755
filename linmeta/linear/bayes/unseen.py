"""What the random-effects fit predicts for a task that it has not seen, and how sure it can be."""

from typing import NamedTuple

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.algebra import long_dot, spectrum
from linmeta.linear.bayes.likelihood import Point
from linmeta.linear.bayes.runs import Residuals, shared_prediction

_NEGLIGIBLE = 1e-4  # a share of the squared error that is not worth leaving the mean for
_LEAST_FREEDOM = 2.0  # below it, Student's law has no variance
_NOTHING_LEARNED = 1e-6  # tasks' worth: W is on its way to 0


class Unseen(NamedTuple):
    """Coefficients are the back end's."""

    shift: Array  # (width,): the coefficients, less the mean
    mean_error: Array | None  # a root of the mean's covariance, if the features are grouped
    spread_inflation: float  # of the variance between tasks, for the tasks that the mean has taken
    freedom: float  # of that variance
    explained: float  # the share of the mean's squared error that the shift leaves


def describe_unseen(point: Point) -> Unseen:
    sample, t = point.sample, point.sample.tasks
    shift, explained = _towards_pooled(point)
    mean_error = None
    spent = 1.0
    if point.likelihood.uneven:
        expected, _, shared = point.information
        values, vectors = spectrum(expected)
        root = vectors / np.sqrt(values)
        mean_error = sample.coordinates.to_user(root) * np.sqrt(point.variance)
        spent = max(spent, _tasks_spent(point, root, shared))
    freedom = max(t - spent, _LEAST_FREEDOM)
    return Unseen(shift, mean_error, max(t / freedom, 1.0), freedom, explained)


def _tasks_spent(point: Point, root: Array, shared: Array) -> float:
    """How many tasks' worth of variation the mean has absorbed: 1, and 1 for each column that is constant in tasks."""
    absorbed = np.vdot(root, shared @ root) / point.variance
    learned = point.sums.reliability.trace()
    return float(absorbed * point.sample.tasks / learned) if learned > _NOTHING_LEARNED else 1.0


def _towards_pooled(point: Point) -> tuple[Array, float]:
    """The step from the mean to the pooled regression, or 0 if noise explains it.

    The mean is the slope within tasks. If a task's effect goes with its features, as a school's level does with its
    intake, the features of an unseen task tell of its effect too, and only the pooled regression uses that. The step
    is the sum of the tasks' pulls, which are independent with mean 0 if the model holds. Taking it adds their
    variance and removes its bias, so it pays where its square exceeds twice that variance.
    """
    sample = point.sample
    coordinates = sample.coordinates
    none = np.zeros(sample.width)
    if point.likelihood.flat_mean:  # the rows were too few for any slopes
        return none, 1.0
    mean = coordinates.to_user(point.model[:, -1:])
    transform = coordinates.forward if coordinates.whitened else None
    sums = np.zeros((2, coordinates.size))
    missed = 0.0
    for (_, backend), residuals in point.residuals:
        departures = backend.tasks.targets - shared_prediction(backend, mean)
        missed += long_dot(departures, departures)
        effects = backend.with_targets(np.subtract(departures, residuals, out=departures))
        sums += effects.cross_squares(np.ones(len(backend.sizes)), transform)
    pull, squares = sums
    if not coordinates.whitened:
        pull, squares = coordinates.pull(np.column_stack((pull, np.sqrt(squares)))).T
        squares = squares**2
    variance = squares.sum() - pull @ pull * np.sum((sample.sizes / sample.rows) ** 2)
    if pull @ pull <= max(2 * variance, _NEGLIGIBLE * missed * sample.rows):
        return none, 1.0
    at_mean = Residuals(sample.runs, lambda run: shared_prediction(run.backend, mean))
    cross = np.sum([run.backend.with_targets(departures).cross() for run, departures in at_mean], axis=0)
    if coordinates.whitened:
        shift = coordinates.to_user(coordinates.pull(cross)) / sample.rows
    else:
        shift = np.linalg.lstsq(sample.runs.backend.row_moment(), cross)[0]
    return shift, max(1 - float(shift @ cross) / missed, point.variance * sample.rows / missed)
