"""Where the random-effects fit starts, and how it chooses its rank."""

import math
from collections.abc import Generator, Iterator
from itertools import islice

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.base import Backend
from linmeta.linear.algebra import long_dot, orthonormalize
from linmeta.linear.likelihood import Likelihood, Point, climb
from linmeta.linear.moments import Moment

_ROUGH_GAIN, _ROUGH_STEPS = 0.01, 60  # enough to compare two ranks
_FIRST_LOOK = 6  # eigenvalues that the first guess of the rank looks at


def gain_from_noise(free_dimensions: int) -> float:
    """The rise in log likelihood that one more column of W gets from noise alone, exceeded once in 200 times.

    The scores of all directions form a Wigner matrix, whose top eigenvalue lies near 2 sqrt(d), with Tracy-Widom
    fluctuations. The rise is a quarter of its square.
    """
    size = free_dimensions - 0.5  # the half corrects the limit for small matrices
    return float(2 * math.sqrt(size) + 2.4 * size ** (-1 / 6)) ** 2 / 4


class RankSearch:
    """Fits of several ranks. ``whole`` is the uncompressed back end, which the moments need."""

    def __init__(self, whole: Backend, likelihood: Likelihood) -> None:
        self.whole, self.likelihood, self.coordinates = whole, likelihood, likelihood.coordinates
        self.largest = max(1, min(self.coordinates.size, likelihood.tasks - 1))

    def _outputs(self, model: Array, V: Array, positions: Array) -> Array:
        return self.whole.predict(self.coordinates.to_user(model), V, positions)

    def _moment(self, residuals: Array) -> Moment:
        pairs = 2 * np.count_nonzero(self.whole.sizes == 1) < len(residuals)
        return Moment(self.whole.with_targets(residuals), self.coordinates, bool(pairs))

    def _directions(self, moment: Moment, count: int | None) -> tuple[Array, Array]:
        """The strongest directions of the residuals, with rough variances in units of the residuals'.

        With no ``count``, they are those that stand clear of the noise, and at least one.
        """
        look = count or min(_FIRST_LOOK, self.largest)
        while True:
            values, vectors = moment.top(look, rough=True)
            values = values if moment.pairs else (values - 1) / 2
            if count:
                return values, vectors
            # Beside a strong direction a doubtful one can wait: the next residuals show it better.
            edge = self._noise_edge(moment)
            clear = np.count_nonzero(values > np.clip(values[0] / 10, edge, 1.5 * edge))
            if clear < look or look == self.largest:
                return values[: max(clear, 1)], vectors[:, : max(clear, 1)]
            look = min(8 * look, self.largest)

    def _noise_edge(self, moment: Moment) -> float:
        """The largest variance that noise alone would show in `_directions`."""
        d, sizes, rows = self.coordinates.size, self.whole.sizes, len(moment.row_weights)
        scatter = strongest = 1 / rows
        if moment.pairs:  # with many features, the noise of the strongest task alone makes a direction
            scatter = moment.task_weights.sum() * moment.unit / np.count_nonzero(sizes > 1)
            strongest = np.add.reduceat(moment.row_weights, self.whole.starts[sizes > 0]).max()
        return 3.2 * math.sqrt(d * scatter) + d * strongest

    def start(self, rank: int | None) -> Point:
        """A pooled regression, with W from the moments of its residuals."""
        y, mean = self.whole.tasks.targets, self.coordinates.pull(self.whole.cross()[:, None])
        pooled = self._outputs(mean, np.ones((1, 1)), np.zeros(len(self.whole.sizes), int))
        length = long_dot(y, pooled) / (long_dot(pooled, pooled) or 1.0)
        pooled *= length
        moment = self._moment(np.subtract(y, pooled, out=pooled))
        self.likelihood.unexplained = moment.unit
        values, vectors = self._directions(moment, rank)
        values = np.maximum(values, 0.02 / len(values))
        values *= min(1.0, 0.8 / values.sum())
        model = np.column_stack((vectors * np.sqrt(values * moment.unit), length * mean))
        return self.likelihood.at(model, moment.unit * (1 - values.sum()))

    def _widened(self, point: Point) -> Point:
        """More columns along the strongest directions of the residuals: one, or all that are clear."""
        V = np.column_stack((self.likelihood.backend.to_host(point.sums.means), np.ones(len(self.whole.sizes))))
        fitted = self._outputs(point.model, V, np.arange(len(V)))
        moment = self._moment(np.subtract(self.whole.tasks.targets, fitted, out=fitted))
        values, vectors = self._directions(moment, None)
        if np.linalg.norm(point.axes.T @ vectors[:, 0]) > 0.7:  # nothing new, so look further down
            values, vectors = self._directions(moment, point.rank + 1)
            best = np.argmin(np.linalg.norm(point.axes.T @ vectors, axis=0).clip(0.7))
            values, vectors = values[[best]], vectors[:, [best]]
        room = self.largest - point.rank
        variances = np.maximum(values[:room], 0.01)
        variances *= min(1.0, 0.5 / variances.sum()) * point.variance
        columns = orthonormalize(np.hstack((point.axes, vectors[:, :room])))[:, point.rank :] * np.sqrt(variances)
        return self.likelihood.at(np.column_stack((columns, point.model)), point.variance - variances.sum() / 2)

    def _narrowed(self, point: Point) -> Point:
        variance = point.variance + point.strengths[-1] ** 2
        return self.likelihood.at(np.delete(point.model, point.rank - 1, axis=1), variance)

    def _needed(self, without: Point) -> float:
        """The gain that one more column must make. Where the variance falls short, noise gains that much more."""
        gain = gain_from_noise(max(self.coordinates.size - without.rank, 1))
        return gain * without.inflation(gain)

    def _plainly_real(self, point: Point) -> bool:
        """Whether the weakest column is so well measured that there is no need to try without it."""
        t = self.likelihood.tasks
        ratio = 1 / max(1 - point.sums.reliability[-1, -1] / t, 1e-12)
        return bool(t * (ratio - 1 - math.log(ratio)) / 2 > 4 * self._needed(point))

    def _pruned(self, best: Point) -> Generator[Point, None, Point]:
        """Drop the weakest column for as long as it gains no more than noise."""
        while best.rank > 1 and not self._plainly_real(best):
            other = yield from _roughly(self._narrowed(best))
            if best.value < other.value - self._needed(other):
                break
            best = other
        return best

    def search(self) -> Generator[Point, None, Point]:
        """Yield each iterate, and return the fit whose last column, and no further one, gains more than noise."""
        best = yield from _roughly(self.start(None))
        best = yield from self._pruned(best)
        while best.rank < self.largest and best.variance >= 2 * self.likelihood.lost_in_rounding:
            goal = best.value - self._needed(best)
            other = yield from _roughly(self._widened(best), goal)
            if other.value >= goal:
                break
            # A new column may only have led out of a local maximum, and be idle now.
            other = yield from self._pruned(other)
            if other.value >= goal:
                return min(best, other, key=lambda point: (point.rank, point.value))
            best = other
        return best


def _roughly(point: Point, goal: float = math.inf) -> Generator[Point, None, Point]:
    """Climb until little is left to gain, or too little to reach a goal."""
    steps: Iterator[Point] = islice(climb(point), _ROUGH_STEPS)
    for count, point in enumerate(steps):
        yield point
        if point.gain < max(_ROUGH_GAIN, (point.value - goal) / 200 if count >= 5 else 0):
            break
    return point
