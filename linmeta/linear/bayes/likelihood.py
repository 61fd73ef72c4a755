"""The marginal likelihood of the random-effects model, with its gradient and a preconditioner."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from linmeta.backends.cpu.linear.dense import Information, Scores
from linmeta.backends.linear import SINGULAR
from linmeta.core.arrays import Array
from linmeta.linear.algebra import spectrum
from linmeta.linear.bayes import rounding
from linmeta.linear.bayes.runs import Residuals, Run
from linmeta.linear.bayes.sample import Sample
from linmeta.linear.bayes.scoring import SMALL, TINY, PrincipalAxes, Scoring, variance_inflation

_NO_SCALES = np.empty(0)
_LARGEST_METRIC = 1000  # features; beyond, its d^3 work outweighs the passes that it saves


class Likelihood(NamedTuple):
    """The model ``w_i = mean + W z_i + u_i`` in working coordinates, where u_i has the diagonal covariance D."""

    sample: Sample
    groups: Array | None = None  # for each column, which scale gives its entry of D; None if D = 0
    fixed_span: bool = False  # whether the span of W, and D, stay as they are
    flat_mean: bool = False  # whether the mean's slopes stay 0

    def at(self, model: Array, variance: float, scales: Array = _NO_SCALES) -> "Point":
        """The likelihood at ``model = [W mean]``. A scale is the spread that its column adds to y."""
        return Point(self, np.concatenate((model.ravel(), scales, [math.log(variance)])))

    @property
    def uneven(self) -> bool:
        """Whether the rows say much more about some directions out of the span of W than about others."""
        sample = self.sample
        return (sample.columns.grouped or self.groups is not None) and sample.coordinates.size <= _LARGEST_METRIC


class Point:
    """Minus the log likelihood at ``x = (W, mean, scales, log variance)``, with its gradient and a preconditioner.

    The preconditioner is Fisher's information in four blocks: moves out of the span of W, which the noise
    limits; moves within it, which the number of tasks limits; the scales; and the variance.
    """

    metric: Array | None = None  # the inverse of the information out of the span, if it is uneven

    def __init__(self, likelihood: Likelihood, x: Array) -> None:
        self.likelihood = likelihood
        self.sample = sample = likelihood.sample
        n_scales = 0 if likelihood.groups is None else int(likelihood.groups.max()) + 1
        self._model_size = len(x) - 1 - n_scales
        given = x[: self._model_size].reshape(sample.coordinates.size, -1)
        self.scales = x[self._model_size : -1]
        self.rank = r = given.shape[1] - 1
        self.least_variance = sample.least_variance(r, likelihood.flat_mean)
        self.variance = max(math.exp(x[-1]), self.least_variance)
        self.x = np.append(x[:-1], math.log(self.variance))
        frame = PrincipalAxes(given, self.variance)
        self.axes = frame.axes
        self.strengths = frame.strengths
        self.model = frame.model
        self._take_pass()
        self._scoring = Scoring(frame, self.sums, sample.coordinates, self.variance, sample.tasks, TINY)
        self.outer = self._scoring.covariance
        self._find_descent()
        self._constrain_steps()

    def _take_pass(self) -> None:
        sample, groups, r = self.sample, self.likelihood.groups, self.rank
        model = sample.coordinates.to_user(self.model)
        sample.passes[0] += 1
        self.diagonal: Array | None = None
        self.scores: Scores | None = None
        if groups is None:
            sums = sample.runs.marginal(model, self.variance)
        else:
            self.diagonal = sample.columns.precisions * self.scales[groups] ** 2
            sums, self.scores = sample.dense.marginal(model, self.variance, self.diagonal)
        self.sums = sums
        misfit = sums.squares / self.variance + sums.second.trace() - sums.second[r, r]
        self.value = (sample.rows * math.log(2 * math.pi * self.variance) + sums.log_gain + misfit) / 2

    def _find_descent(self) -> None:
        sample, sums = self.sample, self.sums
        squares = sums.squares
        freedom = sums.freedom
        scale_descent = self._scale_steps = _NO_SCALES
        if self.scores is not None:
            observed, expected, curvature = self._sums_by_scale(self.scores)
            slope = observed / self.variance - expected
            scale_descent = slope * self.scales
            # The root keeps a step finite where a scale is near 0, and so has no curvature of its own.
            self._scale_steps = 1 / (2 * self.scales**2 * curvature + np.abs(slope) + np.sqrt(curvature) / 4 + TINY)
            squares -= observed @ self.scales**2
            freedom -= expected @ self.scales**2
        self.freedom = max(freedom, SMALL * sample.rows)
        wanted = max(squares / self.freedom, self.least_variance)
        # To first order this is the gradient in the log variance, and it makes far steps the right length.
        variance_descent = self.freedom / 2 * math.log(wanted / self.variance)
        self.descent = np.concatenate((self._scoring.descent.ravel(), scale_descent, [variance_descent]))

    def _sums_by_scale(self, scores: Scores) -> tuple[Array, Array, Array]:
        """Over each scale's columns: the squared scores, their information, and the sum of its squares."""
        groups, precisions = np.asarray(self.likelihood.groups), self.sample.columns.precisions
        information = scores.information * (precisions / self.variance)
        observed = np.bincount(groups, np.vecdot(scores.crosses.T, scores.crosses.T) * precisions) / self.variance
        expected = np.bincount(groups, information.sum(axis=0))
        curvature = np.bincount(groups, np.vecdot(information.T, information.T))
        pairs = (np.bincount(groups) > 1) * expected**2 / self.sample.rows  # for the pairs of a scale's columns
        return observed, expected, curvature + pairs

    def _constrain_steps(self) -> None:
        r, information = self.rank, self._scoring.information
        self._outer_steps = self.outer
        if self.likelihood.fixed_span:
            self._outer_steps = np.diag(np.append(np.zeros(r), self.variance / information[r, r]))
            self._scale_steps = np.zeros(len(self.scales))
        if self.likelihood.flat_mean:
            self._outer_steps = np.zeros_like(information)
            self._outer_steps[:r, :r] = self.variance * np.linalg.inv(information[:r, :r])

    @cached_property
    def information(self) -> Information:
        """The information matrices in working coordinates. They cost as much as whitening does."""
        coordinates = self.sample.coordinates
        matrices = self.sample.dense.information(coordinates.to_user(self.model), self.variance, self.diagonal)
        return Information(*(coordinates.pull(coordinates.pull(matrix).T) for matrix in matrices))

    def measure_metric(self) -> None:
        """Learn how uneven the information is. A column that is constant within tasks can have almost none."""
        if self.likelihood.uneven:
            span = self.axes @ self.axes.T
            across = np.eye(len(span)) - span
            freedom = max(self.sums.freedom, SMALL * self.sample.rows)
            values, vectors = spectrum(across @ self.information.expected @ across / freedom + span)
            self.metric = vectors / np.maximum(values, SINGULAR * values[-1]) @ vectors.T

    def precondition(self, descent: Array) -> Array:
        """A gradient, divided by the approximate information."""
        model_descent = descent[: self._model_size].reshape(self.model.shape)
        step = self._scoring.step(model_descent, self._outer_steps, self.metric)
        if self.likelihood.flat_mean:
            step[:, -1] = self._intercept_step(model_descent[:, -1])
        scale_step = descent[self._model_size : -1] * self._scale_steps
        return np.concatenate((step.ravel(), scale_step, [2 * descent[-1] / self.freedom]))

    def _intercept_step(self, descent: Array) -> Array:
        """The step of the mean along the constant alone."""
        if not self.sample.intercept:
            return np.zeros(len(descent))
        constant = self.sample.constant[:, 0]
        inside = self.axes.T @ constant
        information = (constant @ constant - inside @ inside) * self.sums.freedom / self.variance
        information += inside @ np.linalg.solve(self._scoring.left, inside)
        return np.asarray(constant * (constant @ descent) / information)

    def outside(self, vector: Array) -> Array:
        """The part of a step or gradient that lies out of the span of W."""
        model = vector[: self._model_size].reshape(self.model.shape)
        outside = model - self.axes @ (self.axes.T @ model)
        if self.likelihood.flat_mean:  # the constant, less its part in the span, has slopes
            outside[:, -1] = 0
        return np.append(outside, np.zeros(len(vector) - self._model_size))

    def moved(self, step: Array) -> "Point":
        return Point(self.likelihood, self.x + step)

    def moved_to(self, likelihood: Likelihood) -> "Point":
        """The same parameters, under other constraints or on other rows."""
        return likelihood.at(self.model, self.variance, self.scales)

    def strongest(self, rank: int) -> Array:
        """The model with only so many columns of W."""
        return np.delete(self.model, slice(rank, self.rank), axis=1)

    @property
    def centred_W(self) -> Array:
        """W as coefficients of the user's centred columns."""
        W = self.sample.coordinates.to_user(self.model[:, :-1])
        return np.asarray(centred_columns(-self.sample.columns.centre) @ W)

    @cached_property
    def task_means(self) -> Array:
        """The posterior means of z, on the host."""
        return self.sample.runs.backend.to_host(self.sums.means)

    @cached_property
    def residuals(self) -> Residuals:
        """What each task's posterior mean leaves of y."""
        model = self.sample.coordinates.to_user(self.model)
        parts = [self.task_means, np.broadcast_to(1.0, (len(self.task_means), 1))]
        if self.scores is not None:
            model = np.hstack((model, centred_columns(self.sample.columns.centre)))
            parts.append(self.scores.crosses * self.diagonal / self.variance)

        def fitted(run: Run) -> Array:
            V = np.hstack([part[run.tasks] for part in parts])
            return run.backend.predict(model, V, np.arange(len(V)))

        return Residuals(self.sample.runs, fitted)

    def inflation(self, more_parameters: float = 0.0) -> float:
        """The factor by which the variance falls short, for the degrees of freedom that W and the mean have taken."""
        free = self.sample.coordinates.size - self.rank
        freedom = max(self.sums.freedom, self.freedom)
        spent = free * np.trace(self._outer_steps @ self.sums.weighted) / self.variance + self.rank + more_parameters
        return variance_inflation(freedom, spent)

    @property
    def unexplained_share(self) -> float:
        """The share of the pooled regression's residual variance that the fit leaves."""
        return self.variance * self.inflation() / self.sample.unexplained

    @property
    def exact(self) -> bool:
        """Whether only rounding is left to explain."""
        return self.variance < 2 * self.sample.lost_in_rounding

    @property
    def _rounding(self) -> tuple[float, int, float]:
        return self.sample.coordinates.precision, self.sample.rows, self.sample.mean_square / self.variance

    @property
    def slack(self) -> float:
        """The rise in the value that rounding could explain."""
        return rounding.slack(*self._rounding, self.value)

    @cached_property
    def gain(self) -> float:
        """The rise in the log likelihood that is still to be had, roughly, less what rounding hides."""
        return max(float(self.descent @ self.precondition(self.descent)) / 2 - rounding.hidden_gain(*self._rounding), 0)


def centred_columns(centre: Array) -> Array:
    """As its columns, the coefficients of the functions ``x_j - centre_j``. The last feature is the intercept."""
    columns = np.eye(len(centre))
    columns[-1] -= centre
    return columns
