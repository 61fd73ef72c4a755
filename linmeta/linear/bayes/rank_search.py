"""How the random-effects fit chooses its rank."""

import math

from linmeta.backends.linear import SINGULAR
from linmeta.linear.bayes.directions import narrowed, widened
from linmeta.linear.bayes.likelihood import Point
from linmeta.linear.bayes.optimiser import Search, maximise
from linmeta.linear.bayes.sample import Sample

_LARGEST_FACTOR = 4  # so that a direction which the rows within tasks show can still get in
_TRACY_WIDOM = 2.4  # the point that the law exceeds once in 200 times
_SLIGHT_FLOOR = 0.01  # of the pooled residuals' variance: a floor below it hardly limits a fit
_PLAINLY = 4  # times the gain that is needed: a margin for estimating it without a second fit


def gain_from_noise(free_dimensions: int) -> float:
    """The rise in log likelihood that one more column of W gets from noise alone, exceeded once in 200 times.

    The scores of all directions form a Wigner matrix, whose top eigenvalue lies near 2 sqrt(d), with Tracy-Widom
    fluctuations. The rise is a quarter of its square.
    """
    size = max(free_dimensions, 1) - 0.5  # the half corrects the limit for small matrices
    return float(2 * math.sqrt(size) + _TRACY_WIDOM * size ** (-1 / 6)) ** 2 / 4


def needed_gain(without: Point) -> float:
    """The gain that one more column must make. Where the variance falls short, noise gains that much more."""
    sample, flat_mean = without.sample, without.likelihood.flat_mean
    rank = without.rank + 1
    gain = gain_from_noise(sample.coordinates.size - without.rank)
    inflation = without.inflation(gain)
    # With no floor in its way, the wider fit can spend the spare rows on noise, and the variance falls shorter still.
    if sample.least_variance(rank, flat_mean) < _SLIGHT_FLOOR * sample.unexplained:
        inflation = math.sqrt(inflation * max(inflation, sample.overfitting(rank, flat_mean)))
    return gain * inflation * few_tasks_factor(sample, rank)


def few_tasks_factor(sample: Sample, rank: int) -> float:
    """How much more noise gains when columns are constant within tasks: for those, a task is one observation."""
    if not sample.columns.task_level:
        return 1.0
    parameters = (sample.columns.task_level + 1) * (rank + 1)
    return sample.tasks / max(sample.tasks - parameters, sample.tasks / _LARGEST_FACTOR)


def plainly_real(point: Point) -> bool:
    """Whether the weakest column is so well measured that there is no need to try without it."""
    sample = point.sample
    variance_ratio = 1 / max(1 - point.sums.reliability[-1, -1] / sample.tasks, SINGULAR)  # prior over posterior
    gain = sample.tasks * (variance_ratio - 1 - math.log(variance_ratio)) / 2
    noise = gain_from_noise(sample.coordinates.size - point.rank)
    return bool(gain > _PLAINLY * noise * point.inflation(noise) * few_tasks_factor(sample, point.rank))


def pruned(best: Point) -> Search:
    """Drop the weakest column for as long as it gains no more than noise. Beside a diagonal part, all may go."""
    while best.rank > (best.diagonal is None):
        # The quick test assumes even information, and a variance that has not fallen far short.
        if not best.likelihood.uneven and best.inflation() < 2 and plainly_real(best):
            break
        other = yield from maximise(narrowed(best, best.rank - 1), best.value + needed_gain(best))
        if best.value < other.value - needed_gain(other):
            break
        best = other
    return best


def search_rank(start: Point) -> Search:
    """The fit whose last column, and no further one, gains more than noise."""
    best = yield from maximise(start)
    best = yield from pruned(best)
    largest = best.sample.largest_rank
    while best.rank < largest and not best.exact:
        goal = best.value - needed_gain(best)
        other = yield from maximise(widened(best, largest - best.rank), goal)
        if other.value >= goal:
            break
        # A new column may only have led out of a local maximum, and be idle since.
        other = yield from pruned(other)
        if other.value >= goal:
            return min(best, other, key=lambda point: (point.rank, point.value))
        best = other
    return best
