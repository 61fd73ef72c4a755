"""The whole random-effects fit: one climb where that is enough, and rival fits where the data call for them."""

import math
from typing import NamedTuple

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.bayes.diagonal import diagonal_fits, diagonal_may_help, diagonal_price
from linmeta.linear.bayes.directions import Pooled, widened
from linmeta.linear.bayes.likelihood import Likelihood, Point, Sample
from linmeta.linear.bayes.outliers import contradicted, spikes, suspect_rows, without_rows
from linmeta.linear.bayes.rank_search import (
    Search,
    few_tasks_factor,
    finish,
    gain_from_noise,
    plainly_real,
    roughly,
    search_rank,
)
from linmeta.linear.bayes.restarts import restarted, rows_are_scarce

_FINE_GAIN = 1e-4  # a rival that may become the result is climbed this far
_UNEVEN_NOISE = 0.01  # what a row gains if the noise variance varies by a fifth and the fit follows it
_SCREENINGS = 3  # outliers hide each other, so the search for them is repeated


class Screened(NamedTuple):
    """The fit that chose the span of W without some rows, and a mask of those rows in task order."""

    point: Point
    left_out: Array


class ModelSearch:
    """Finds the model of a given rank, or with None the rank too. ``screened`` is set if outliers mattered."""

    _without_diagonal: Point

    def __init__(self, sample: Sample, rank: int | None, diagonal: bool | str) -> None:
        self.sample = sample
        self.rank = rank
        self.diagonal = diagonal
        self._pooled = Pooled(sample)
        self.screened: Screened | None = None
        self._random_intercept: Point | None = None

    def run(self, tol: float) -> Search:
        """Yields the first fit's iterates. The result may still have a little to gain."""
        point = yield from self._on_all_rows(tol)
        left_out = suspect_rows(point) | spikes(self._pooled)
        if point is not self._without_diagonal:  # D can hide a task that W alone would show
            left_out |= suspect_rows(self._without_diagonal)
        if not left_out.any():
            return point
        for _ in range(_SCREENINGS):
            others = ModelSearch(self.sample.on(without_rows(self.sample.whole, left_out)), self.rank, self.diagonal)
            screened = Screened(finish(others._on_all_rows(max(tol, _FINE_GAIN))), left_out.copy())
            if not contradicted(screened.point, self._all_rows(screened.point), left_out):
                return self._freed(screened.point, point)
            if not (suspects := suspect_rows(screened.point)).any():
                break
            left_out[~left_out] = suspects
        return self._within_the_span(screened, point, others._random_intercept)

    def _cost(self, point: Point) -> float:
        """Minus the log likelihood, plus what noise alone could gain from the parts that the data chose."""
        sample, rank, flat_mean = self.sample, point.rank, point.likelihood.flat_mean
        size, price = sample.coordinates.size, diagonal_price(point)
        if self.rank is not None:
            if flat_mean:  # the others' slopes gain half of this from noise
                saved = sample.spare_rows(rank) * math.log(sample.overfitting(rank) / sample.overfitting(rank, True))
                price -= max(saved, size - rank)
            return point.value + price
        if point is self._random_intercept:
            # Noise of uneven variance looks like slopes that vary, but predicts nothing. One row cannot tell which.
            single_rows = np.count_nonzero(sample.whole.counts == 1)
            price += gain_from_noise(1) - gain_from_noise(size) / 2 - _UNEVEN_NOISE * single_rows
        else:
            price += sum(gain_from_noise(size - r) * few_tasks_factor(sample, r + 1) for r in range(rank))
        price += 0 if flat_mean else size
        # Each parameter gains as much more as the variance has fallen short by then. This is the mean of that.
        inflation = max(point.inflation(), 1 + 1e-9)
        return point.value + price * math.log(inflation) / (1 - 1 / inflation)

    def _on_all_rows(self, tol: float) -> Search:
        pooled, automatic = self._pooled, self.rank is None
        point = rough = pooled.start(self.rank)
        if automatic:
            point = rough = yield from search_rank(point)
        point = yield from roughly(point, tol=tol)
        if automatic and point.value < rough.value - 1:  # the ranks were compared too early
            point = yield from search_rank(point)
        if pooled.intercepts_may_vary:
            self._random_intercept = finish(roughly(pooled.random_intercept(), tol=max(tol, _FINE_GAIN)))
        point = self._better(point, self._from_lower_ranks(pooled, point))
        if rows_are_scarce(point, automatic):
            point = self._better(point, restarted(pooled, point, automatic, self._cost))
        if automatic and self._random_intercept:
            point = self._better(point, self._random_intercept)
        self._without_diagonal = point
        if self.diagonal is True:
            return min(diagonal_fits(point, automatic), key=self._cost)
        if self.diagonal == "auto" and diagonal_may_help(point, automatic):
            return min(point, *diagonal_fits(point, automatic), key=self._cost)
        return point

    def _better(self, point: Point, rival: Point) -> Point:
        """The first, unless the second is better by more than a rough climb leaves open."""
        return rival if self._cost(rival) < self._cost(point) - 1e-3 else point

    def _from_lower_ranks(self, pooled: Pooled, point: Point) -> Point:
        """The fit that grows from the models which this one contains, if the moments may have led it astray."""
        intercept, sample = self._random_intercept, self.sample
        contained = intercept is None or point.value <= intercept.value
        explains_nearly_all = point.variance * point.inflation() < 0.05 * sample.unexplained and plainly_real(point)
        regular = not sample.columns.grouped and (intercept is None or explains_nearly_all)
        if contained and (regular or self.rank == sample.coordinates.size):
            return point
        if self.rank is None:
            return point if intercept is None else finish(search_rank(intercept.moved_to(Likelihood(sample))))
        best = finish(roughly(intercept.moved_to(Likelihood(sample)) if intercept else pooled.start(1)))
        while best.rank < self.rank:
            if best.rank <= 3:  # the fit of each low rank tried this start too
                best = self._better(best, finish(roughly(pooled.start(best.rank))))
            best = finish(roughly(widened(best, self.rank - best.rank)))
        return best

    def _all_rows(self, clean: Point) -> Sample:
        return self.sample.about(clean.sample.columns)

    def _freed(self, clean: Point, unscreened: Point) -> Point:
        """The maximum on all rows, with the rank and the diagonal part that were chosen without the suspects."""
        free = finish(roughly(clean.moved_to(clean.likelihood._replace(sample=self._all_rows(clean)))))
        same_form = free.x.shape == unscreened.x.shape and _constraints(free) == _constraints(unscreened)
        return unscreened if same_form and unscreened.value < free.value + _FINE_GAIN else free

    def _within_the_span(self, screened: Screened, unscreened: Point, clean_intercept: Point | None) -> Point:
        """The fit to all rows, in the span that was chosen without the outliers if they would turn it."""
        clean = screened.point
        noise = gain_from_noise(self.sample.coordinates.size - clean.rank)
        free = self._freed(clean, unscreened)
        turned = clean.likelihood.at(free.model, clean.variance, free.scales)
        if turned.value < clean.value + noise / 2:
            return free
        held = finish(
            roughly(clean.moved_to(Likelihood(self._all_rows(clean), clean.likelihood.groups, fixed_span=True)))
        )
        # A span that is hardly more than the intercept is not worth ending below the random intercept for.
        hardly_more = clean_intercept is not None and clean.value > clean_intercept.value - noise
        if hardly_more and self._random_intercept is not None and self._random_intercept.value < held.value:
            return self._random_intercept if self.rank is None else unscreened
        self.screened = screened
        return held


def _constraints(point: Point) -> tuple[bool, bool, bool]:
    return point.likelihood.fixed_span, point.likelihood.flat_mean, point.sample.columns.pivoted
