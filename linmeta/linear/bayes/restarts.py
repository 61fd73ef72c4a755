"""Further starts, for when the rows are hardly more than the parameters and the likelihood has poor local maxima."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from linmeta.linear.bayes.directions import Pooled, largest_rank, narrowed
from linmeta.linear.bayes.likelihood import Likelihood, Point, Sample
from linmeta.linear.bayes.rank_search import finish, roughly, search_rank

_SCARCE = 3.0  # spare rows for each parameter, below which local maxima are common
_BARELY_DETERMINED = 1.5  # the same, below which the mean's slopes can spoil W, and any fit looks good
_AMPLE = 15.0  # rows for each parameter that make up for having none to spare
_NEARLY_ALL = 0.02  # a local maximum leaves more of the variance than this, unless it is barely determined
_NOISY = 0.3  # where scarce rows are this noisy, no maximum is near the truth
_MOST_STARTS, _STARTS_ON_NOISE = 12, 2
_SAME_MAXIMUM = 0.5  # in log likelihood


def _rows_below(ratio: float, sample: Sample, rank: int) -> bool:
    parameters = sample.parameters(rank)
    return sample.spare_rows(rank) < ratio * parameters and sample.rows < _AMPLE * parameters


def _left(point: Point) -> float:
    """The share of the pooled regression's residual variance that a fit leaves."""
    return point.variance * point.inflation() / point.sample.unexplained


def _explains_nearly_all(point: Point) -> bool:
    return _left(point) < _NEARLY_ALL


def rows_are_scarce(point: Point, automatic: bool) -> bool:
    """Whether the fit may be a poor local maximum. An automatic rank may have stopped short for the same reason."""
    sample, rank = point.sample, point.rank
    if _explains_nearly_all(point):
        return _rows_below(_BARELY_DETERMINED, sample, rank + automatic)
    return sample.spare_rows(rank) > 0 and _rows_below(_SCARCE, sample, rank + automatic)


def restarted(pooled: Pooled, best: Point, automatic: bool, cost: Callable[[Point], float]) -> Point:
    """The best of further fits. They stop when the best has been found twice, or four times if it is in doubt."""
    sample, found = best.sample, 1
    for attempt, start in enumerate(_starts(pooled, best.rank), start=1):
        flat = finish(roughly(start))
        while not automatic and flat.rank > best.rank:
            flat = finish(roughly(narrowed(flat, flat.rank - 1)))
        flat = finish(search_rank(flat)) if automatic else flat
        search = search_rank if automatic else roughly
        rival = finish(search(flat.moved_to(Likelihood(sample))))
        if _rows_below(_BARELY_DETERMINED, sample, flat.rank) and flat.variance < sample.unexplained / 5:
            rival = min(rival, flat, key=cost)
        lead = cost(best) - cost(rival)
        # The best of many starts gains more from noise than one does, so a further column must explain much.
        if lead > _SAME_MAXIMUM and (rival.rank <= best.rank or _left(rival) < _left(best) / 2):
            best, found = rival, 1
        elif abs(lead) <= _SAME_MAXIMUM:
            found += 1
        convincing = _explains_nearly_all(best) and not _rows_below(_BARELY_DETERMINED, sample, best.rank)
        noisy = attempt >= _STARTS_ON_NOISE and _left(best) > _NOISY
        if noisy or found >= (2 if convincing else 4):
            break
    return best


def _starts(pooled: Pooled, rank: int) -> Iterator[Point]:
    """Starts with spare columns, through which a fit can slip past a local maximum, and with no slopes in the mean.

    The first have W from the moments, and the rest at random. The stream is fixed, so that a fit can be repeated.
    """
    sample, rng = pooled.sample, np.random.default_rng(0)
    flat = Likelihood(sample, flat_mean=True)
    for attempt in range(_MOST_STARTS):
        columns = max(rank, min(rank + (2, 1, 3, 0)[attempt % 4], largest_rank(sample)))
        if attempt < 2:
            W = pooled.start(columns).model[:, :-1]
        else:
            W = rng.standard_normal((sample.coordinates.size, columns))
            W *= math.sqrt(sample.mean_square / 3) / np.linalg.norm(W)
        yield flat.at(np.column_stack((W, np.zeros(len(W)))), sample.mean_square * 2 / 3)
