"""The directions in which the tasks' residuals vary most."""

import math

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.algebra import long_dot, top_of_spectrum
from linmeta.linear.bayes.runs import Residuals, task_sums
from linmeta.linear.bayes.sample import Sample
from linmeta.linear.moments import Moment

_FIRST_LOOK = 6  # eigenvalues that the first guess of the rank looks at
_LOOK_FURTHER = 8  # times as many, if all of those stand clear
_FAR_WEAKER = 0.1  # than the strongest direction
_NOISE_EDGE = 3.2  # times sqrt(d scatter): the semicircle's edge, with a margin
_HIGHEST_EDGE = 1.5  # times that edge: a direction above it is clear beside any other


def has_pairs(sizes: Array) -> bool:
    """Whether most rows share their task with another, so that MoM2's matrix serves better than MoM's."""
    return bool(2 * np.count_nonzero(sizes == 1) < sizes.sum())


def as_variances(eigenvalues: Array, pairs: bool) -> Array:
    """A `Moment`'s eigenvalues as variances between tasks, in units of the mean of y^2."""
    return eigenvalues if pairs else (eigenvalues - 1) / 2


class ResidualMoment:
    """`Moment` of the residuals. Several runs each have one, and it is their mean, weighted by the sums of squares."""

    def __init__(self, sample: Sample, residuals: Residuals) -> None:
        self._sample = sample
        self._pairs = has_pairs(sample.sizes)
        self._single: Moment | None = None
        self._matrix = np.zeros((sample.coordinates.size,) * 2 if sample.runs.is_split else 0)
        squares = total = scatter = strongest_task = 0.0
        for run, values in residuals:
            squares += long_dot(values, values)
            sizes = run.backend.sizes
            useful = sizes > self._pairs
            if not useful.any():
                continue
            moment = Moment(run.backend.with_targets(values), sample.coordinates, self._pairs)
            weight = moment.unit * int(sizes @ useful)
            total += weight
            scatter += weight**2 * moment.task_weights.sum() * moment.unit / np.count_nonzero(useful)
            task_terms = moment.task_weights * task_sums(run.backend, values**2)
            strongest_task = max(strongest_task, weight * task_terms.max())
            if sample.runs.is_split:
                self._matrix += weight * moment.matrix
            else:
                self._single = moment
        self.mean_square = squares / sample.rows
        self._matrix /= total
        d = sample.coordinates.size
        # The largest variance that noise would show. With many features, one task's alone makes a direction.
        if self._pairs:
            self._edge = (_NOISE_EDGE * math.sqrt(d * scatter) + d * strongest_task) / total
        else:
            self._edge = _NOISE_EDGE * math.sqrt(d / sample.rows) + d / sample.rows

    def _top(self, count: int) -> tuple[Array, Array]:
        values, vectors = self._single.top(count, rough=True) if self._single else top_of_spectrum(self._matrix, count)
        return as_variances(values, self._pairs), vectors

    def strongest(self, count: int | None) -> tuple[Array, Array]:
        """Rough variances in units of the residuals', and their directions.

        With no ``count``, they are those that stand clear of the noise, and at least one.
        """
        if count:
            return self._top(count)
        largest = self._sample.largest_rank
        look = min(_FIRST_LOOK, largest)
        while True:
            values, vectors = self._top(look)
            # Beside a strong direction a doubtful one can wait: the next residuals show it better.
            clear = np.count_nonzero(values > np.clip(_FAR_WEAKER * values[0], self._edge, _HIGHEST_EDGE * self._edge))
            if clear < look or look == largest:
                return values[: max(clear, 1)], vectors[:, : max(clear, 1)]
            look = min(_LOOK_FURTHER * look, largest)
