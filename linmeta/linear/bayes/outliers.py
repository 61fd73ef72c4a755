"""Single rows and tasks that could turn W towards themselves."""

from typing import NamedTuple

import numpy as np
from scipy import special

from linmeta.core.arrays import Array
from linmeta.linear.bayes.directions import Pooled, narrowed
from linmeta.linear.bayes.likelihood import Likelihood, Point
from linmeta.linear.bayes.optimiser import maximum
from linmeta.linear.bayes.rank_search import gain_from_noise, plainly_real
from linmeta.linear.bayes.runs import Residuals, task_sums
from linmeta.linear.bayes.sample import Sample

SCREENINGS = 3  # outliers hide each other, so the search for them is repeated

_GROSS = 6.0  # standard deviations: Gaussian noise gets there once in 5e8 rows
_SPIKE = 8.0  # the same for pooled residuals, which are products of x and w and so have longer tails
_ABOVE_ITS_TASK = 4.0  # a task whose rows are all large is no spike
_GROSS_CHANCE = 2e-9  # that chance, for a task's sum of squares
_NOISIER = 4.0  # a large task can be surely noisier than the rest and yet harmless: its variance must be this factor up
_MOST_STRANGE = 0.1  # where more than this share of the rows or tasks are strange, they are the data
_FALSE_OWNERS = 0.005  # the share of clean samples that are fitted twice for nothing
_FALSE_LEADERS = 0.05  # the same among samples with a weak column, where a miss is likelier
_MUCH_WEAKER = 0.4  # than the column before
_FEW_ROWS = 1.25  # the inflation of the variance where the parameters take a fifth of the spare rows
_LOOSE_PRIOR = 10.0  # stretches W, so that a large z leaves no residual
_MOST_OWNERS = 8  # tasks that are tested at a time for owning a direction
_ONLY_NOISE = 3.0  # tasks that vary by less than so many times their errors do not share a direction
_SAME_NOISE = 0.05  # a relative change in the variance that hides nothing


def suspect_rows(point: Point) -> Array:
    """The rows, numbered in task order, that are far from their fit, or whose task is so or owns a direction."""
    suspects = _suspects_at(point)
    gaps = np.flatnonzero(point.strengths[1:] < _MUCH_WEAKER * point.strengths[:-1])
    if len(gaps) and point.inflation() > _FEW_ROWS:  # weak columns can share out one task's misfit among them
        suspects = np.union1d(suspects, _suspects_at(maximum(narrowed(point, int(gaps[0]) + 1))))
    return suspects


def _suspects_at(point: Point) -> Array:
    sample, sizes = point.sample, point.sample.sizes
    gross, variance = _gross(point.residuals, _GROSS, point.freedom, point.variance, point.least_variance)
    strange = gross.task_squares > _NOISIER * variance * sizes
    strange[strange] = special.chdtrc(sizes[strange], gross.task_squares[strange] / variance) < _GROSS_CHANCE
    strange &= strange.sum() <= _MOST_STRANGE * sample.tasks
    strange |= _owns_a_direction(point) | _owns_the_weakest_column(point) | _owns_the_diagonal(point)
    return np.union1d(gross.rows, np.flatnonzero(strange.repeat(sizes))) if strange.any() else gross.rows


def with_more(left_out: Array, suspects: Array) -> Array:
    """The rows that were left out, and further ones that are numbered among the rest."""
    kept_before = left_out - np.arange(len(left_out))
    return np.union1d(left_out, suspects + kept_before.searchsorted(suspects, side="right"))


def had_no_say(point: Point, others: Sample) -> bool:
    """Whether the other rows alone would give much the same fit. It takes one pass, and spares most second fits."""
    if point.diagonal is not None or point.likelihood.uneven or point.inflation() > _FEW_ROWS:
        return False
    probe = point.moved_to(point.likelihood._replace(sample=others))
    step = probe.precondition(probe.descent)
    gain_by_turning = probe.outside(step) @ probe.descent / 2
    noise = gain_from_noise(others.coordinates.size - point.rank)
    return bool(abs(step[-1]) < _SAME_NOISE and gain_by_turning < noise and (not point.rank or _all_shared(probe)))


def _all_shared(point: Point) -> bool:
    """Whether the tasks clearly differ along every column of W."""
    scatter, errors = _scatter_and_errors(point)
    total = point.sums.second[:-1, -1]  # an outlier pulls the mean, and so gives all other tasks the same z
    spread = scatter - np.outer(total, total) / point.sample.tasks
    return bool(np.linalg.eigvalsh(spread - _ONLY_NOISE * errors)[0] > 0) and plainly_real(point)


def _scatter_and_errors(point: Point) -> tuple[Array, Array]:
    """The sums over the tasks of ``z z'``, and of the posterior covariances of z."""
    errors = (point.sample.tasks + 1e-9) * np.eye(point.rank) - point.sums.reliability  # positive, even without noise
    return point.sums.second[:-1, :-1], errors


def contradicted(clean: Point, all_rows: Likelihood, tested: Array) -> Array:
    """Whether each task of the mask ``tested`` lies, with all its rows, far from the span of the clean fit.

    A task that is merely large along the span is no outlier, and says more of it than any other.
    """
    loose = clean.model * np.append(np.full(clean.rank, _LOOSE_PRIOR), 1.0)
    probe = all_rows.at(loose, clean.variance, clean.scales)
    sample = all_rows.sample
    u = np.column_stack((probe.task_means[tested] * _LOOSE_PRIOR, np.ones(tested.sum())))
    model_error = (sample.coordinates.size - clean.rank) * np.vecdot(u @ clean.outer, u)
    expected = clean.inflation() * (clean.variance + model_error)
    squares = probe.residuals.by_task(2)[tested] / expected
    freedom = np.maximum(sample.sizes[tested] - clean.rank, 1)
    return np.asarray(special.chdtrc(freedom, squares) < _FALSE_OWNERS / sample.tasks)


def spikes(pooled: Pooled) -> Array:
    """The rows that are far from the pooled regression and from their own task. A fit can bend to hide such a row."""
    sample = pooled.sample
    gross, _ = _gross(pooled.residuals, _SPIKE, sample.rows, pooled.variance, sample.lost_in_rounding)
    tasks = sample.sizes.cumsum().searchsorted(gross.rows, side="right")
    others = gross.task_squares[tasks] / np.maximum(sample.sizes[tasks] - 1, 1)
    return gross.rows[gross.squares > _ABOVE_ITS_TASK**2 * others]


class _Gross(NamedTuple):
    """The squared residuals, parted at a limit."""

    rows: Array  # those beyond it, numbered in task order
    squares: Array  # theirs
    task_squares: Array  # each task's sum over the rest
    largest: float  # of the rest


def _beyond(residuals: Residuals, limit: float) -> _Gross:
    rows, beyond = [], []
    task_squares = np.zeros(len(residuals.runs.sizes))
    largest = 0.0
    start = 0
    for run, values in residuals:
        squares = values**2
        far = np.flatnonzero(squares > limit)
        rows.append(start + far)
        beyond.append(squares[far])
        squares[far] = 0.0
        task_squares[run.tasks] = task_sums(run.backend, squares)
        largest = max(largest, squares.max())
        start += len(squares)
    return _Gross(np.concatenate(rows), np.concatenate(beyond), task_squares, largest)


def _gross(
    residuals: Residuals, deviations: float, freedom: float, variance: float, floor: float
) -> tuple[_Gross, float]:
    """The residuals beyond so many standard deviations of the rest, and the variance of the rest."""
    gross = _beyond(residuals, deviations**2 * max(variance, floor))
    while True:  # a large one can hide smaller ones, or itself
        count = len(gross.rows)
        rest = gross.task_squares.sum() - (0.0 if count else gross.largest)
        variance = max(min(variance, rest / max(freedom - max(count, 1), freedom / 2)), floor)
        if gross.largest <= deviations**2 * variance:
            return gross, variance
        wider = _beyond(residuals, deviations**2 * variance)
        if len(wider.rows) > _MOST_STRANGE * residuals.runs.rows:
            return gross, variance
        gross = wider


def _owns_a_direction(point: Point) -> Array:
    """Whether a task stands out along a direction of W, on which the others differ by little more than their noise.

    A few tasks can share such a direction, so those of most leverage are all measured against the rest.
    """
    z, t, r = point.task_means, point.sample.tasks, point.rank
    owners = np.zeros(len(z), bool)
    count = min(_MOST_OWNERS, int(2 * _MOST_STRANGE * t))
    if not (count and r):
        return owners
    scatter, noise = _scatter_and_errors(point)
    leverage = np.vecdot(z, z @ np.linalg.inv(scatter + noise))
    extreme = np.argpartition(leverage, -count)[-count:]
    rest = scatter - z[extreme].T @ z[extreme]
    directions = z[extreme] @ np.linalg.inv((rest + noise) / (t - count))
    distances = np.vecdot(directions, z[extreme])  # chi-squared with r degrees of freedom, for Gaussian z
    only_noise = np.vecdot(directions @ rest, directions) < _ONLY_NOISE * np.vecdot(directions @ noise, directions)
    outweighs_the_rest = distances > t
    owners[extreme] = (distances > special.chdtri(r, _FALSE_OWNERS / t)) & (only_noise | outweighs_the_rest)
    return owners


def _owns_the_weakest_column(point: Point) -> Array:
    """Whether a task leads a weak column. With few rows the others seem to share it, since it fits their noise."""
    owners = np.zeros(len(point.task_means), bool)
    t = point.sample.tasks
    if point.rank < 2 or t * _MOST_STRANGE < 1:
        return owners
    weak = point.strengths[-1] < _MUCH_WEAKER * point.strengths[-2]
    if weak or point.inflation() > _FEW_ROWS or not plainly_real(point):
        squares = point.task_means[:, -1] ** 2
        leader = squares.argmax()
        others = (squares.sum() - squares[leader]) / (t - 1)
        owners[leader] = squares[leader] > special.chdtri(1, _FALSE_LEADERS / t) * others
    return owners


def _owns_the_diagonal(point: Point) -> Array:
    """Whether a task's u, measured in D, is far larger than the model expects of its posterior mean."""
    if point.scores is None or point.diagonal is None:
        return np.zeros(len(point.task_means), bool)
    observed = point.scores.crosses**2 @ point.diagonal / point.variance**2
    expected = np.maximum(point.scores.information @ point.diagonal / point.variance, 1.0)
    owners = (observed > _NOISIER * expected) & (special.chdtrc(expected, observed) < _GROSS_CHANCE)
    return np.asarray(owners & (owners.sum() <= _MOST_STRANGE * point.sample.tasks))
