"""Whether the tasks vary in ways that are not of low rank, and the fit with a diagonal part for them."""

import math
from collections.abc import Iterator

import numpy as np

from linmeta.backends.cpu.linear.dense import DenseTasks
from linmeta.core.arrays import Array
from linmeta.linear.bayes.columns import Columns
from linmeta.linear.bayes.directions import variances_by_column
from linmeta.linear.bayes.likelihood import Likelihood, Point
from linmeta.linear.bayes.optimiser import finish, maximise
from linmeta.linear.bayes.rank_search import plainly_real, search_rank
from linmeta.linear.bayes.runs import task_sums
from linmeta.linear.bayes.sample import Sample

_TESTED_ROWS, _TESTED_SHARE = 5000, 1 / 16  # variation that so many rows cannot show adds next to nothing to a fit
_TESTED_TASKS = 50  # the least, so that the scores' standard error can be trusted
_QUIET_SCORE = 2.0  # standard errors: a rough score within so many needs no exact one
_CLEAR_SCORE = 3.0  # standard errors, for all columns together
_WEAKENED_SCORE = 2.5  # the same, where weak columns of W may have taken the strongest part of D
_FAINT_SCORE = 0.5  # the same, where a miss costs more than a fit with D
_FALSE_ALARMS = 0.005  # for the best single column
_LITTLE_LEFT = 0.01  # of the variance
_FEW_FEATURES = 4  # up to here, W of full rank has hardly more parameters than W and D together
_SHARED_PRICE = 4.0  # in log likelihood: what noise gives two variances once in 200 times
_IN_USE = 1e-4  # of the noise variance: a smaller entry of D is on its way to 0
_LEAST_START = 0.01  # of the noise variance, for all of D: a scale of 0 could not leave 0
_PIVOT_RCOND = 1e-6  # slopes that vary by less than this share of the most do not place the pivot


def diagonal_may_help(point: Point, automatic: bool) -> bool:
    """A quick test, on a fit that has no diagonal part. The likelihood has the last word."""
    sample, size = point.sample, point.sample.coordinates.size
    if sample.tasks < 2 or point.exact:
        return False
    if point.variance < _LITTLE_LEFT * sample.unexplained and point.inflation() > 2:
        return False  # half of the spare rows are spent, and D could only fit the rest exactly
    # W can take up a diagonal part with many columns, and leave nothing for the scores to see.
    features = size - sample.intercept
    weak = automatic and point.rank > 1 and not plainly_real(point)
    crowded = point.rank >= features or (weak and 2 * point.rank > features)
    if automatic and crowded and features >= _FEW_FEATURES:
        return True
    score = _WEAKENED_SCORE if weak else _CLEAR_SCORE
    if weak and 4 * point.rank >= features:  # W may have taken most of D
        score = _FAINT_SCORE
    if sample.columns.grouped and not automatic:  # a lower rank with D must not beat this one
        score = _FAINT_SCORE
    if point.rank == size or (score == _CLEAR_SCORE and not sample.columns.grouped and _scores_are_quiet(point)):
        return False
    return _scores_stand_out(point, score)


def _scores_are_quiet(point: Point) -> bool:
    """Whether each ``x' e`` is as large as independent isotropic rows make it. It takes one pass, and no copy of X."""
    sample, r = point.sample, point.rank
    if sample.coordinates.whitened or sample.rows * _TESTED_SHARE > _TESTED_ROWS / 2:  # the exact test is as quick
        return False
    observed = np.zeros(sample.width)
    squares = np.zeros(len(sample.sizes))
    for (tasks, backend), residuals in point.residuals:
        observed += backend.with_targets(residuals).cross_squares(np.ones(len(backend.sizes)))[1]
        squares[tasks] = task_sums(backend, residuals**2)
    observed = sample.coordinates.pull(np.sqrt(observed)[:, None])[:, 0] ** 2
    within = point.variance * point.axes / point.strengths  # W' X' e is the variance times z
    observed -= np.vecdot(within @ point.sums.second[:r, :r], within)
    across = _shrinkage(point) * (1 - np.vecdot(point.axes, point.axes))
    excess = (observed - across * squares.sum()) / math.sqrt(2 * squares @ squares)
    together = abs(excess.sum()) / math.sqrt(across.sum())
    return bool(together < _QUIET_SCORE and np.all(excess < (_single_score(point) - 1) * across))


def _shrinkage(point: Point) -> float:
    """The fit has made the tasks' ``x' e`` orthogonal to (z, 1), and so their squares smaller by this factor."""
    return max(1 - (point.rank + 1) / point.sample.tasks, 1 / 2)


def _single_score(point: Point) -> float:
    """The standard errors that the best of all columns exceeds only by a false alarm."""
    return math.sqrt(2 * math.log(point.sample.width / _FALSE_ALARMS))


def _scores_stand_out(point: Point, together: float) -> bool:
    """A score test of D = 0, with the standard error that the tasks themselves show."""
    sample, precisions = point.sample, point.sample.columns.precisions
    model = sample.coordinates.to_user(point.model)
    parts = [tasks.marginal(model, point.variance, None)[1] for tasks in _tested_tasks(sample)]
    crosses, information, squares, freedom = map(np.concatenate, zip(*parts, strict=True))
    # A task with more noise than others has larger crosses too, which says nothing of its slopes.
    excess_noise = (squares - point.variance * freedom) / max(freedom.sum(), 1e-300)
    expected = _shrinkage(point) * point.variance * information + np.outer(excess_noise, information.sum(axis=0))
    scores = crosses**2 - expected
    return _stands_out(scores @ precisions, together) or _stands_out(scores[:, precisions > 0], _single_score(point))


def _tested_tasks(sample: Sample) -> Iterator[DenseTasks]:
    """An evenly spaced share of each run's tasks."""
    for _, backend in sample.runs.short():
        present = np.flatnonzero(backend.sizes)
        rows = sample.rows * backend.sizes.sum() / backend.counts.sum()  # of all runs, once they are compressed
        share = min(max(_TESTED_ROWS / rows, _TESTED_SHARE, _TESTED_TASKS / sample.tasks), 1)
        chosen = present[np.linspace(0, len(present) - 1, math.ceil(share * len(present))).astype(np.int64)]
        yield DenseTasks([backend], sample.columns.centre, chosen)


def _stands_out(scores: Array, standard_errors: float) -> bool:
    return bool(np.any(scores.mean(axis=0) > standard_errors * scores.std(axis=0) / math.sqrt(len(scores) - 1)))


def diagonal_price(point: Point) -> float:
    """What D must gain to be kept. Each further parameter that is in use costs 1, as in Akaike's criterion."""
    if point.diagonal is None:
        return 0.0
    in_use = np.count_nonzero(point.scales**2 > _IN_USE * point.variance)
    pivot = point.sample.coordinates.size if point.sample.columns.pivoted else 0
    return _SHARED_PRICE + (in_use if len(point.scales) > 2 else 0) + pivot


def diagonal_fits(point: Point, automatic: bool) -> list[Point]:
    """Fits with D, from one without. Slopes vary about the features' means, or about the point where they cross."""
    sample = point.sample
    fits = _fits_on(sample, point, automatic)
    if sample.intercept and automatic and point.rank >= sample.coordinates.size - 1:
        fits += _fits_on(sample.about(_pivoted(point)), point, automatic)
    return fits


def _pivoted(point: Point) -> Columns:
    """The columns, centred where the tasks' lines differ least. Only W of full rank shows that place."""
    columns = point.sample.columns
    W = point.centred_W
    spreads = np.sqrt(columns.variances[:-1])
    shift = spreads * np.linalg.lstsq(W[:-1].T * spreads, -W[-1], rcond=_PIVOT_RCOND)[0]
    return columns._replace(centre=columns.centre + np.append(shift, 0.0), pivoted=True)


def _fits_on(sample: Sample, point: Point, automatic: bool) -> list[Point]:
    """Two fits: with one scale for all standardised slopes and one for the intercept, and with one for each column."""
    width = sample.width
    search = search_rank if automatic else maximise
    # D starts with half of the noise and, if the rank is free, with what all but the strongest columns had.
    rank = min(point.rank, sample.coordinates.size // 4) if automatic else point.rank
    groups = np.zeros(width, np.int64)
    groups[-1] = sample.intercept
    spare = point.variance / 2 + np.sum(point.strengths[rank:] ** 2)
    scales = np.full(groups[-1] + 1, math.sqrt(spare / width))
    shared = finish(search(Likelihood(sample, groups).at(point.strongest(rank), point.variance * 2 / 3, scales)))
    if width == len(scales):
        return [shared]
    # W has taken the columns that vary most, and would keep them, so an automatic rank grows again from 0.
    rank = 0 if automatic else shared.rank
    variances = shared.scales[groups] ** 2 + np.minimum(variances_by_column(shared, rank), sample.unexplained)
    scales = np.sqrt(variances + _LEAST_START * shared.variance / width)
    start = Likelihood(sample, np.arange(width)).at(shared.strongest(rank), shared.variance, scales)
    return [shared, finish(search(start))]
