"""Where the random-effects fit starts, and which columns it tries to add to W."""

import math

import numpy as np

from linmeta.backends.linear import SINGULAR
from linmeta.core.arrays import Array
from linmeta.linear.algebra import long_dot, orthonormalize, spectrum, top_of_spectrum
from linmeta.linear.bayes.columns import chance_share
from linmeta.linear.bayes.likelihood import Likelihood, Point
from linmeta.linear.bayes.residual_moment import ResidualMoment
from linmeta.linear.bayes.runs import Residuals, Run, shared_prediction
from linmeta.linear.bayes.sample import Sample

_START_SHARES = 0.02, 0.8  # of the variance, for W: from less it grows slowly, and more leaves too little for the noise
_NEW_SHARES = 0.01, 0.5  # the same for columns that are added to a fit
_LEAST_EXCESS = 0.1  # of a score over its expectation: a column of strength 0 could not leave 0
_IN_THE_SPAN = 0.7  # the cosine of 45 degrees


class Pooled:
    """One regression for all tasks, and the starts that its residuals suggest."""

    def __init__(self, sample: Sample) -> None:
        coordinates = sample.coordinates
        direction = coordinates.pull(np.sum([run.backend.cross() for run in sample.runs], axis=0)[:, None])
        coefficients = coordinates.to_user(direction)
        along = square = 0.0
        for run in sample.runs:
            fitted = shared_prediction(run.backend, coefficients)
            along += long_dot(run.backend.tasks.targets, fitted)
            square += long_dot(fitted, fitted)
        length = along / (square or 1.0)
        self.sample = sample
        self.mean = length * direction

        def predict(run: Run) -> Array:
            return length * (shared_prediction(run.backend, coefficients) if sample.runs.is_split else fitted)

        self.residuals = Residuals(sample.runs, predict)
        self._moment = ResidualMoment(sample, self.residuals)
        self.variance = max(self._moment.mean_square, sample.lost_in_rounding)
        sample.unexplained = self.variance

    def start(self, rank: int | None) -> Point:
        """With W from the moments of the residuals. With no rank, it has the directions that stand clear."""
        if rank is None and self.sample.columns.grouped:  # dependent rows give the moments directions of their own
            rank = 1
        values, vectors = self._moment.strongest(rank)
        least, most = _START_SHARES
        values = np.maximum(values, least / len(values))
        values *= min(1.0, most / values.sum())
        model = np.column_stack((vectors * np.sqrt(values * self.variance), self.mean))
        return Likelihood(self.sample).at(model, self.variance * (1 - values.sum()))

    @property
    def intercepts_may_vary(self) -> bool:
        """Whether the residuals' task means are two standard errors larger than independent rows would make them."""
        sample = self.sample
        if not sample.intercept or sample.tasks < 2:
            return False
        if sample.columns.grouped or not sample.spare_rows(1):  # the test cannot tell
            return True
        between = np.sum(self.residuals.by_task(1) ** 2 / np.maximum(sample.sizes, 1))
        chance, deviation = chance_share(sample.rows, sample.tasks)
        return bool(between / (sample.rows * self.variance) > chance + 2 * deviation)

    def random_intercept(self) -> Point:
        """The start of the model in which only the intercepts vary."""
        model = np.column_stack((self.sample.constant * math.sqrt(self.variance / 2), self.mean))
        return Likelihood(self.sample, fixed_span=True).at(model, self.variance / 2)

    def independent_effects(self) -> Point:
        """The start of the model with no W, and a variance in D for each column."""
        width = self.sample.width
        scales = np.full(width, math.sqrt(self.variance / 2 / width))
        return Likelihood(self.sample, np.arange(width)).at(self.mean, self.variance / 2, scales)


def widened(point: Point, most: int) -> Point:
    """More columns along the strongest directions of the residuals: one, or all that are clear up to ``most``."""
    variances, vectors = _by_score(point) if point.likelihood.uneven else _by_moments(point, most)
    columns = orthonormalize(np.hstack((point.axes, vectors)))[:, point.rank :] * np.sqrt(variances)
    variance = point.variance - (0.0 if point.likelihood.uneven else variances.sum() / 2)
    return point.likelihood.at(np.column_stack((columns, point.model)), variance, point.scales)


def narrowed(point: Point, rank: int) -> Point:
    """Only the strongest columns. The variance of the others goes to D, or without one to the noise."""
    model = point.strongest(rank)
    groups = point.likelihood.groups
    if groups is None:
        return point.likelihood.at(model, point.variance + np.sum(point.strengths[rank:] ** 2))
    shares = np.bincount(groups, variances_by_column(point, rank)) / np.bincount(groups)
    return point.likelihood.at(model, point.variance, np.sqrt(point.scales**2 + shares))


def variances_by_column(point: Point, first: int) -> Array:
    """The variance of y that W's columns from ``first`` on put on each centred feature, were those independent."""
    W = point.centred_W[:, first:]
    return np.asarray(np.vecdot(W, W) * point.sample.columns.variances)


def _by_score(point: Point) -> tuple[Array, Array]:
    """The direction whose score most exceeds what the model expects, with a step of Fisher scoring on its variance."""
    expected, observed, _ = point.information
    complement = np.linalg.qr(point.axes, mode="complete")[0][:, point.rank :]
    values, vectors = spectrum(complement.T @ expected @ complement)
    root = complement @ vectors / np.sqrt(np.maximum(values, SINGULAR * point.sample.rows))
    ratio, top = top_of_spectrum(root.T @ observed @ root / point.variance, 1)
    direction = root @ top
    length = np.linalg.norm(direction)
    return np.maximum(ratio - 1, _LEAST_EXCESS) * point.sample.tasks * point.variance * length**2, direction / length


def _by_moments(point: Point, most: int) -> tuple[Array, Array]:
    moment = ResidualMoment(point.sample, point.residuals)
    values, vectors = moment.strongest(None)
    if np.linalg.norm(point.axes.T @ vectors[:, 0]) > _IN_THE_SPAN:  # nothing new, so look further down
        values, vectors = moment.strongest(point.rank + 1)
        best = np.argmin(np.linalg.norm(point.axes.T @ vectors, axis=0).clip(_IN_THE_SPAN))
        values, vectors = values[[best]], vectors[:, [best]]
    least, total = _NEW_SHARES
    variances = np.maximum(values[:most], least)
    return variances * min(1.0, total / variances.sum()) * point.variance, vectors[:, :most]
