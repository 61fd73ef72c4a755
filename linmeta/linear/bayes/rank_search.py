"""How the random-effects fit chooses its rank. Searches are generators of their iterates, and return their result."""

import math
from collections.abc import Generator
from itertools import islice

from linmeta.linear.bayes.directions import largest_rank, narrowed, widened
from linmeta.linear.bayes.likelihood import Point, Sample, climb

Search = Generator[Point, None, Point]

_ROUGH_GAIN, _ROUGH_STEPS = 0.01, 120  # enough to compare two ranks
_LARGEST_FACTOR = 4  # so that a direction which the rows within tasks show can still get in


def gain_from_noise(free_dimensions: int) -> float:
    """The rise in log likelihood that one more column of W gets from noise alone, exceeded once in 200 times.

    The scores of all directions form a Wigner matrix, whose top eigenvalue lies near 2 sqrt(d), with Tracy-Widom
    fluctuations. The rise is a quarter of its square.
    """
    size = max(free_dimensions, 1) - 0.5  # the half corrects the limit for small matrices
    return float(2 * math.sqrt(size) + 2.4 * size ** (-1 / 6)) ** 2 / 4


def needed_gain(without: Point) -> float:
    """The gain that one more column must make. Where the variance falls short, noise gains that much more."""
    sample, rank, flat_mean = without.sample, without.rank + 1, without.likelihood.flat_mean
    gain = gain_from_noise(sample.coordinates.size - without.rank)
    inflation = without.inflation(gain)
    if can_interpolate(sample, rank, flat_mean):  # on the way there, it falls shorter still
        inflation = math.sqrt(inflation * max(inflation, sample.overfitting(rank, flat_mean)))
    return gain * inflation * few_tasks_factor(sample, rank)


def can_interpolate(sample: Sample, rank: int, flat_mean: bool) -> bool:
    """Whether no floor under the variance keeps a fit of this rank from spending the spare rows on noise."""
    return sample.least_variance(rank, flat_mean) < sample.unexplained / 100


def few_tasks_factor(sample: Sample, rank: int) -> float:
    """How much more noise gains when columns are constant within tasks: for those, a task is one observation."""
    if not sample.columns.task_level:
        return 1.0
    parameters = (sample.columns.task_level + 1) * (rank + 1)
    return sample.tasks / max(sample.tasks - parameters, sample.tasks / _LARGEST_FACTOR)


def plainly_real(point: Point) -> bool:
    """Whether the weakest column is so well measured that there is no need to try without it."""
    t, gain = point.sample.tasks, gain_from_noise(point.sample.coordinates.size - point.rank)
    ratio = 1 / max(1 - point.sums.reliability[-1, -1] / t, 1e-12)
    return bool(
        t * (ratio - 1 - math.log(ratio)) / 2
        > 4 * gain * point.inflation(gain) * few_tasks_factor(point.sample, point.rank)
    )


def _beyond_doubt(point: Point) -> bool:
    """`plainly_real` assumes even information, and a variance that has not fallen far short."""
    return not point.likelihood.uneven and point.inflation() < 2 and plainly_real(point)


def pruned(best: Point) -> Search:
    """Drop the weakest column for as long as it gains no more than noise. Beside a diagonal part, all may go."""
    while best.rank > (best.diagonal is None) and not _beyond_doubt(best):
        other = yield from roughly(narrowed(best, best.rank - 1), best.value + needed_gain(best))
        if best.value < other.value - needed_gain(other):
            break
        best = other
    return best


def search_rank(start: Point) -> Search:
    """The fit whose last column, and no further one, gains more than noise."""
    best = yield from roughly(start)
    best = yield from pruned(best)
    largest = largest_rank(best.sample)
    while best.rank < largest and best.variance >= 2 * best.sample.lost_in_rounding:
        goal = best.value - needed_gain(best)
        other = yield from roughly(widened(best, largest - best.rank), goal)
        if other.value >= goal:
            break
        # A new column may only have led out of a local maximum, and be idle since.
        other = yield from pruned(other)
        if other.value >= goal:
            return min(best, other, key=lambda point: (point.rank, point.value))
        best = other
    return best


def roughly(point: Point, goal: float = math.inf, tol: float = _ROUGH_GAIN) -> Search:
    """Climb until little is left to gain, or too little to reach a goal."""
    for count, point in enumerate(islice(climb(point), _ROUGH_STEPS)):  # noqa: B020
        yield point
        if point.gain <= max(tol, (point.value - goal) / 200 if count >= 5 else 0):
            break
    return point


def finish(search: Search) -> Point:
    """The result of a search whose iterates nobody watches."""
    try:
        while True:
            next(search)
    except StopIteration as finished:
        return finished.value  # type: ignore[no-any-return]
