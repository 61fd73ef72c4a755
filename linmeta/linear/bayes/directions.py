"""Where the random-effects fit starts, and which columns it tries to add to W."""

import math

import numpy as np

from linmeta.backends.linear import SINGULAR
from linmeta.core.arrays import Array
from linmeta.linear.algebra import long_dot, orthonormalize, spectrum, top_of_spectrum
from linmeta.linear.bayes.columns import chance_share, task_sums
from linmeta.linear.bayes.likelihood import Likelihood, Point, Sample
from linmeta.linear.moments import Moment

_FIRST_LOOK = 6  # eigenvalues that the first guess of the rank looks at
_LOOK_FURTHER = 8  # times as many, if all of those stand clear
_START_SHARES = 0.02, 0.8  # of the variance, for W: from less it grows slowly, and more leaves too little for the noise
_NEW_SHARES = 0.01, 0.5  # the same for columns that are added to a fit
_LEAST_EXCESS = 0.1  # of a score over its expectation: a column of strength 0 could not leave 0
_IN_THE_SPAN = 0.7  # the cosine of 45 degrees
_FAR_WEAKER = 0.1  # than the strongest direction
_NOISE_EDGE = 3.2  # times sqrt(d scatter): the semicircle's edge, with a margin


def largest_rank(sample: Sample) -> int:
    return max(1, min(sample.coordinates.size, sample.tasks - 1))


class Pooled:
    """One regression for all tasks, and the starts that its residuals suggest."""

    def __init__(self, sample: Sample) -> None:
        whole, coordinates, y = sample.whole, sample.coordinates, sample.whole.tasks.targets
        direction = coordinates.pull(whole.cross()[:, None])
        fitted = whole.predict(coordinates.to_user(direction), np.ones((1, 1)), np.zeros(len(whole.sizes), int))
        length = long_dot(y, fitted) / (long_dot(fitted, fitted) or 1.0)
        fitted *= length
        residuals = np.subtract(y, fitted, out=fitted)
        self.sample = sample
        self.residuals = residuals
        self.mean = length * direction
        self.variance = max(long_dot(residuals, residuals) / sample.rows, sample.lost_in_rounding)
        sample.unexplained = self.variance
        self._moment = _moment(sample, residuals)

    def start(self, rank: int | None) -> Point:
        """With W from the moments of the residuals. With no rank, it has the directions that stand clear."""
        if rank is None and self.sample.columns.grouped:  # dependent rows give the moments directions of their own
            rank = 1
        values, vectors = _strongest(self.sample, self._moment, rank)
        least, most = _START_SHARES
        values = np.maximum(values, least / len(values))
        values *= min(1.0, most / values.sum())
        model = np.column_stack((vectors * np.sqrt(values * self.variance), self.mean))
        return Likelihood(self.sample).at(model, self.variance * (1 - values.sum()))

    @property
    def intercepts_may_vary(self) -> bool:
        """Whether the residuals' task means are two standard errors larger than independent rows would make them."""
        sample = self.sample
        if not sample.whole.intercept or sample.tasks < 2:
            return False
        if sample.columns.grouped or not sample.spare_rows(1):  # the test cannot tell
            return True
        between = np.sum(task_sums(sample.whole, self.residuals) ** 2 / np.maximum(sample.whole.sizes, 1))
        chance, deviation = chance_share(sample.rows, sample.tasks)
        return bool(between / (sample.rows * self.variance) > chance + 2 * deviation)

    def random_intercept(self) -> Point:
        """The start of the model in which only the intercepts vary."""
        model = np.column_stack((self.sample.constant * math.sqrt(self.variance / 2), self.mean))
        return Likelihood(self.sample, fixed_span=True).at(model, self.variance / 2)

    def independent_effects(self) -> Point:
        """The start of the model with no W, and a variance in D for each column."""
        width = self.sample.whole.width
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
    moment = _moment(point.sample, point.residuals)
    values, vectors = _strongest(point.sample, moment, None)
    if np.linalg.norm(point.axes.T @ vectors[:, 0]) > _IN_THE_SPAN:  # nothing new, so look further down
        values, vectors = _strongest(point.sample, moment, point.rank + 1)
        best = np.argmin(np.linalg.norm(point.axes.T @ vectors, axis=0).clip(_IN_THE_SPAN))
        values, vectors = values[[best]], vectors[:, [best]]
    least, total = _NEW_SHARES
    variances = np.maximum(values[:most], least)
    return variances * min(1.0, total / variances.sum()) * point.variance, vectors[:, :most]


def _moment(sample: Sample, residuals: Array) -> Moment:
    pairs = 2 * np.count_nonzero(sample.whole.sizes == 1) < len(residuals)
    return Moment(sample.whole.with_targets(residuals), sample.coordinates, bool(pairs))


def _strongest(sample: Sample, moment: Moment, count: int | None) -> tuple[Array, Array]:
    """The strongest directions of the residuals, with rough variances in units of the residuals'.

    With no ``count``, they are those that stand clear of the noise, and at least one.
    """
    largest = largest_rank(sample)
    look = count or min(_FIRST_LOOK, largest)
    while True:
        values, vectors = moment.top(look, rough=True)
        values = values if moment.pairs else (values - 1) / 2
        if count:
            return values, vectors
        # Beside a strong direction a doubtful one can wait: the next residuals show it better.
        edge = _noise_edge(sample, moment)
        clear = np.count_nonzero(values > np.clip(_FAR_WEAKER * values[0], edge, 1.5 * edge))
        if clear < look or look == largest:
            return values[: max(clear, 1)], vectors[:, : max(clear, 1)]
        look = min(_LOOK_FURTHER * look, largest)


def _noise_edge(sample: Sample, moment: Moment) -> float:
    """The largest variance that noise alone would show in `_strongest`."""
    d, sizes = sample.coordinates.size, sample.whole.sizes
    scatter = strongest = 1 / sample.rows
    if moment.pairs:  # with many features, the noise of the strongest task alone makes a direction
        scatter = moment.task_weights.sum() * moment.unit / np.count_nonzero(sizes > 1)
        strongest = task_sums(sample.whole, moment.row_weights).max()
    return _NOISE_EDGE * math.sqrt(d * scatter) + d * strongest
