"""Further starts, for when the rows are hardly more than the parameters and the likelihood has poor local maxima."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from linmeta.linear.bayes.directions import Pooled, narrowed
from linmeta.linear.bayes.likelihood import Likelihood, Point
from linmeta.linear.bayes.optimiser import finish, maximise, maximum
from linmeta.linear.bayes.rank_search import search_rank
from linmeta.linear.bayes.sample import Sample

_SCARCE = 3.0  # spare rows for each parameter, below which local maxima are common
_BARELY_DETERMINED = 1.5  # the same, below which the mean's slopes can spoil W, and any fit looks good
_AMPLE = 15.0  # rows for each parameter that make up for having none to spare
_NEARLY_ALL = 0.02  # a local maximum leaves more of the variance than this, unless it is barely determined
_NOISY = 0.3  # where scarce rows are this noisy, no maximum is near the truth
_QUIET = 0.2  # only a fit that leaves less of the variance shows that the mean needs no slopes
_MOST_STARTS, _STARTS_ON_NOISE = 16, 2  # a maximum that one start in six finds is then missed once in 20 times
_SAME_MAXIMUM = 0.5  # in log likelihood
_VAGUE = 0.2  # a standard error of the span: on such rows the largest angle is about twice it
_SPARE_COLUMNS = 2, 1, 3, 0  # that the starts have in turn, the likeliest to help first


def _rows_below(ratio: float, sample: Sample, rank: int) -> bool:
    parameters = sample.parameters(rank)
    return sample.spare_rows(rank) < ratio * parameters and sample.rows < _AMPLE * parameters


def rows_are_scarce(point: Point, automatic: bool) -> bool:
    """Whether the fit may be a poor local maximum. An automatic rank may have stopped short for the same reason."""
    sample, rank = point.sample, point.rank
    if point.unexplained_share < _NEARLY_ALL:
        return _rows_below(_BARELY_DETERMINED, sample, rank + automatic)
    return sample.spare_rows(rank) > 0 and _rows_below(_SCARCE, sample, rank + automatic)


def restarted(pooled: Pooled, best: Point, automatic: bool, cost: Callable[[Point], float]) -> Point:
    """The best of further fits."""
    times_found = 1
    for attempt, start in enumerate(_starts(pooled, best.rank), start=1):
        rival = _fit_from(start, None if automatic else best.rank, cost)
        lead = cost(best) - cost(rival)
        # The best of many starts gains more from noise than one does, so a further column must explain much.
        if lead > _SAME_MAXIMUM and (rival.rank <= best.rank or rival.unexplained_share < best.unexplained_share / 2):
            best = rival
            times_found = 1
        elif abs(lead) <= _SAME_MAXIMUM:
            times_found += 1
        if attempt >= _STARTS_ON_NOISE and best.unexplained_share > _NOISY:
            break
        if times_found >= _confirmations(best):
            break
    return best


def undetermined(point: Point) -> bool:
    """Whether the rows left over the parameters are so few that a little noise leaves the span open."""
    if not point.likelihood.flat_mean:
        return False
    parameters_per_row_left = point.sample.overfitting(point.rank, flat_mean=True) - 1
    return point.unexplained_share * parameters_per_row_left > _VAGUE**2


def _confirmations(best: Point) -> float:
    """How often the best fit must be found: the less it convinces, the more often."""
    explains_nearly_all = best.unexplained_share < _NEARLY_ALL
    if _rows_below(_BARELY_DETERMINED, best.sample, best.rank):
        return 4 if explains_nearly_all else math.inf
    return 2 if explains_nearly_all else 4


def _fit_from(start: Point, rank: int | None, cost: Callable[[Point], float]) -> Point:
    """Drop the spare columns, and then free the mean, unless the rows are too few for that to pay."""
    flat = maximum(start)
    while rank and flat.rank > rank:
        flat = maximum(narrowed(flat, flat.rank - 1))
    if not rank:
        flat = finish(search_rank(flat))
    search = maximise if rank else search_rank
    free = finish(search(flat.moved_to(Likelihood(flat.sample))))
    quiet = flat.variance < _QUIET * flat.sample.unexplained
    return min(free, flat, key=cost) if quiet and _rows_below(_BARELY_DETERMINED, flat.sample, flat.rank) else free


def _starts(pooled: Pooled, rank: int) -> Iterator[Point]:
    """Starts with spare columns, through which a fit can slip past a local maximum, and with no slopes in the mean.

    The first two have W from the moments, and the rest at random, from a fixed stream so that a fit can be repeated.
    The noise starts with two thirds of the variance: from there, columns grow in the order of their evidence.
    """
    sample = pooled.sample
    rng = np.random.default_rng(0)
    flat = Likelihood(sample, flat_mean=True)
    for attempt in range(_MOST_STARTS):
        columns = max(rank, min(rank + _SPARE_COLUMNS[attempt % len(_SPARE_COLUMNS)], sample.largest_rank))
        if attempt < 2:
            W = pooled.start(columns).model[:, :-1]
        else:
            W = rng.standard_normal((sample.coordinates.size, columns))
            W *= math.sqrt(sample.mean_square / 3) / np.linalg.norm(W)
        yield flat.at(np.column_stack((W, np.zeros(len(W)))), sample.mean_square * 2 / 3)
