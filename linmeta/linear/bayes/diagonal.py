"""Whether the tasks vary in ways that are not of low rank, and the fit with a diagonal part for them."""

import math

import numpy as np

from linmeta.backends.array.linear.dense import DenseTasks
from linmeta.core.arrays import Array
from linmeta.linear.bayes.columns import Columns
from linmeta.linear.bayes.directions import variances_by_column
from linmeta.linear.bayes.likelihood import Likelihood, Point, Sample, centred_columns
from linmeta.linear.bayes.rank_search import finish, plainly_real, roughly, search_rank

_TESTED_ROWS, _TESTED_SHARE = 5000, 1 / 16  # variation that so many rows cannot show adds next to nothing to a fit
_CLEAR_SCORE = 3.0  # standard errors, for all columns together
_WEAKENED_SCORE = 2.5  # the same, where doubtful columns of W may have taken the strongest part of D
_FAINT_SCORE = 0.5  # the same, where a miss costs more than a fit with D
_FALSE_ALARMS = 0.005  # for the best single column
_LITTLE_LEFT = 0.01  # of the variance
_FEW_FEATURES = 4  # up to here, W of full rank has hardly more parameters than W and D together
_SHARED_PRICE = 4.0  # in log likelihood: what noise gives two variances once in 200 times


def diagonal_may_help(point: Point, automatic: bool) -> bool:
    """A quick test, on a fit that has no diagonal part. The likelihood has the last word."""
    sample, size = point.sample, point.sample.coordinates.size
    if sample.tasks < 2 or point.variance < 2 * sample.lost_in_rounding:
        return False
    if point.variance < _LITTLE_LEFT * sample.unexplained and point.inflation() > 2:
        return False  # half of the spare rows are spent, and D could only fit the rest exactly
    # W can take up a diagonal part with many columns, and leave nothing for the scores to see.
    features = size - sample.whole.intercept
    doubtful = automatic and point.rank > 1 and not plainly_real(point)
    crowded = point.rank >= features or (doubtful and 2 * point.rank > features)
    if automatic and crowded and features >= _FEW_FEATURES:
        return True
    score = _WEAKENED_SCORE if doubtful else _CLEAR_SCORE
    if doubtful and 4 * point.rank >= features:  # W may have taken most of D
        score = _FAINT_SCORE
    if sample.columns.grouped and not automatic:  # a lower rank with D must not beat this one
        score = _FAINT_SCORE
    return point.rank < size and _scores_stand_out(point, score)


def _scores_stand_out(point: Point, together: float) -> bool:
    """A score test of D = 0, with the standard error that the tasks themselves show."""
    sample, precisions = point.sample, point.sample.columns.precisions
    present = np.flatnonzero(sample.short.sizes)
    share = max(_TESTED_ROWS / sample.short.sizes.sum(), _TESTED_SHARE, 50 / len(present))
    chosen = present[np.linspace(0, len(present) - 1, math.ceil(min(share, 1) * len(present))).astype(np.int64)]
    tasks = DenseTasks(sample.short, sample.columns.centre, chosen)
    crosses, information, squares, freedom = tasks.scores(sample.coordinates.to_user(point.model), point.variance)
    # A task with more noise than others has larger crosses too, which says nothing of its slopes.
    excess_noise = (squares - point.variance * freedom) / max(freedom.sum(), 1e-300)
    # The fit has made the crosses orthogonal to (z, 1) over the tasks, and so smaller.
    shrinkage = max(1 - (point.rank + 1) / sample.tasks, 1 / 2)
    scores = crosses**2 - shrinkage * point.variance * information - np.outer(excess_noise, information.sum(axis=0))
    single = math.sqrt(2 * math.log(len(precisions) / _FALSE_ALARMS))
    return _stands_out(scores @ precisions, together) or _stands_out(scores[:, precisions > 0], single)


def _stands_out(scores: Array, standard_errors: float) -> bool:
    return bool(np.any(scores.mean(axis=0) > standard_errors * scores.std(axis=0) / math.sqrt(len(scores) - 1)))


def diagonal_price(point: Point) -> float:
    """What D must gain to be kept. Each further parameter that is in use costs 1, as in Akaike's criterion."""
    if point.diagonal is None:
        return 0.0
    in_use = np.count_nonzero(point.scales**2 > 1e-4 * point.variance)
    pivot = point.sample.coordinates.size if point.sample.columns.pivoted else 0
    return _SHARED_PRICE + (in_use if len(point.scales) > 2 else 0) + pivot


def diagonal_fits(point: Point, automatic: bool) -> list[Point]:
    """Fits with D, from one without. Slopes vary about the features' means, or about the point where they cross."""
    sample = point.sample
    fits = _fits_on(sample, point, automatic)
    if sample.whole.intercept and automatic and point.rank >= sample.coordinates.size - 1:
        fits += _fits_on(sample.about(_pivoted(point)), point, automatic)
    return fits


def _pivoted(point: Point) -> Columns:
    """The columns, centred where the tasks' lines differ least. Only W of full rank shows that place."""
    columns = point.sample.columns
    W = centred_columns(-columns.centre) @ point.sample.coordinates.to_user(point.model[:, :-1])
    spreads = np.sqrt(np.divide(1, columns.precisions, out=np.zeros(len(W)), where=columns.precisions > 0))[:-1]
    shift = spreads * np.linalg.lstsq(W[:-1].T * spreads, -W[-1], rcond=1e-6)[0]
    return columns._replace(centre=columns.centre + np.append(shift, 0.0), pivoted=True)


def _fits_on(sample: Sample, point: Point, automatic: bool) -> list[Point]:
    """Two fits: with one scale for all standardised slopes and one for the intercept, and with one for each column."""
    width = sample.whole.width
    search = search_rank if automatic else roughly
    rank = min(point.rank, sample.coordinates.size // 4) if automatic else point.rank
    groups = np.zeros(width, np.int64)
    groups[-1] = sample.whole.intercept
    spare = point.variance / 2 + np.sum(point.strengths[rank:] ** 2)
    scales = np.full(groups[-1] + 1, math.sqrt(spare / width))
    model = np.delete(point.model, slice(rank, point.rank), axis=1)
    shared = finish(search(Likelihood(sample, groups).at(model, point.variance * 2 / 3, scales)))
    if width == len(scales):
        return [shared]
    # W has taken the columns that vary most, and would keep them, so an automatic rank grows again from 0.
    rank = 0 if automatic else shared.rank
    variances = shared.scales[groups] ** 2 + np.minimum(variances_by_column(shared, rank), sample.unexplained)
    scales = np.sqrt(variances + 0.01 * shared.variance / width)  # a scale of 0 could not leave it
    model = np.delete(shared.model, slice(rank, shared.rank), axis=1)
    return [shared, finish(search(Likelihood(sample, np.arange(width)).at(model, shared.variance, scales)))]
