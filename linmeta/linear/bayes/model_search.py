"""The whole random-effects fit: one maximisation where that is enough, and rival fits where the data call for them."""

import math

import numpy as np

from linmeta.linear.bayes import outliers
from linmeta.linear.bayes.diagonal import diagonal_fits, diagonal_may_help, diagonal_price
from linmeta.linear.bayes.directions import Pooled, narrowed, widened
from linmeta.linear.bayes.likelihood import Likelihood, Point
from linmeta.linear.bayes.optimiser import Search, finish, maximise, maximum
from linmeta.linear.bayes.rank_search import few_tasks_factor, gain_from_noise, plainly_real, search_rank
from linmeta.linear.bayes.restarts import restarted, rows_are_scarce
from linmeta.linear.bayes.sample import Sample

_FINE_GAIN = 1e-4  # a rival that may become the result is maximised this far
_TIE = 1e-3  # in log likelihood: two fits so near are the same maximum
_UNEVEN_NOISE = 0.01  # what a row gains if the noise variance varies by a fifth and the fit follows it
_NEARLY_ALL = 0.05  # a fit that leaves less of the pooled residuals' variance has missed no strong direction
_INTERPOLATES = 1e-4  # on scarce rows, a D that leaves less of the noise has only found a way to fit them exactly
_UNNOTICED = 2.0  # in log likelihood: what a D can gain that the score test did not call for
_IDLE = 0.25  # of the variance: without a stronger column, the residuals would rise to the floor and beyond
_LOW_RANKS = 3  # up to here, a second start for each rank costs little


class ModelSearch:
    """Finds the model of a given rank, or with None the rank too."""

    def __init__(self, sample: Sample, rank: int | None, diagonal: bool | str, to_beat: float = math.inf) -> None:
        self.sample = sample
        self.rank = rank
        self.diagonal = diagonal
        self.to_beat = to_beat  # the value of a fit of higher rank that this search is a check on
        self.subspace_fit: Point | None = None  # the fit that gives the shared subspace, if it is not the result
        self.n_outliers = 0
        self._pooled = Pooled(sample)
        self._random_intercept: Point | None = None
        self._without_diagonal: Point | None = None
        self._diagonal_was_close = False  # whether a lower rank could win by choosing a richer D

    def run(self, tol: float) -> Search:
        """Yields the first fit's iterates. The result may still have a little to gain."""
        point = yield from self._on_all_rows(tol)
        point = self._above_nested_models(self._screened(point, max(tol, _FINE_GAIN)), tol)
        if self.subspace_fit is not None:
            self.subspace_fit = maximum(self.subspace_fit, tol)
        return point

    def _cost(self, point: Point) -> float:
        """Minus the log likelihood, plus what noise alone could gain from the parts that the data chose."""
        sample, rank, size = self.sample, point.rank, self.sample.coordinates.size
        price = diagonal_price(point)
        if self.rank is not None:
            if point.likelihood.flat_mean:  # the others' slopes gain half of this from noise
                ratio = sample.overfitting(rank) / sample.overfitting(rank, flat_mean=True)
                price -= max(sample.spare_rows(rank) * math.log(ratio), size - rank)
            return point.value + price
        if point is self._random_intercept:
            # Noise of uneven variance looks like slopes that vary, but predicts nothing. One row cannot tell which.
            single_rows = np.count_nonzero(sample.sizes == 1)
            price += gain_from_noise(1) - gain_from_noise(size) / 2 - _UNEVEN_NOISE * single_rows
        else:
            price += sum(gain_from_noise(size - r) * few_tasks_factor(sample, r + 1) for r in range(rank))
        price += 0 if point.likelihood.flat_mean else size
        # Each parameter gains as much more as the variance has fallen short by then. This is the mean of that.
        inflation = point.inflation()
        return point.value + price * (math.log(inflation) / (1 - 1 / inflation) if inflation > 1 else 1)

    @property
    def _on_a_table(self) -> bool:
        """Whether features, or clearly the intercepts, differ between tasks."""
        intercept = self._random_intercept
        pooled_value = self.sample.rows * math.log(2 * math.pi * math.e * self._pooled.variance) / 2
        gain = 0.0 if intercept is None else pooled_value - intercept.value
        return self.sample.columns.grouped or gain > gain_from_noise(self.sample.coordinates.size)

    def _better(self, point: Point, rival: Point) -> Point:
        return rival if self._cost(rival) < self._cost(point) - _TIE else point

    def _on_all_rows(self, tol: float) -> Search:
        pooled, automatic = self._pooled, self.rank is None
        if self.rank == 0:
            return (yield from maximise(pooled.independent_effects(), tol=tol))
        rough = pooled.start(self.rank)
        if automatic:
            rough = yield from search_rank(rough)
        point = yield from maximise(rough, tol=tol)
        if automatic and point.value < rough.value - 1:  # the ranks were compared too early
            point = yield from search_rank(point)
        if pooled.intercepts_may_vary:
            self._random_intercept = maximum(pooled.random_intercept(), max(tol, _FINE_GAIN))
        point = self._better(point, self._grown(point))
        if scarce := rows_are_scarce(point, automatic):
            point = restarted(pooled, point, automatic, self._cost)
        if automatic and self._random_intercept:
            point = self._better(point, self._random_intercept)
        self._without_diagonal = point
        fits = [] if self.diagonal is True else [point]
        if self.diagonal is True or (self.diagonal == "auto" and diagonal_may_help(point, automatic)):
            fits += diagonal_fits(point, automatic)
        if self.diagonal == "auto" and scarce:
            fits = [fit for fit in fits if fit.variance > _INTERPOLATES * point.variance]
        within_reach = self._on_a_table and point.value < self.to_beat + _UNNOTICED
        if self.diagonal and not automatic and (fits[-1] is not point or within_reach):
            self._diagonal_was_close = not plainly_real(fits[-1])
        return min(fits, key=self._cost) if len(fits) > 1 else fits[0]

    def _grown(self, point: Point) -> Point:
        """The fit that grows a column at a time, if the moments may have led the first one astray."""
        intercept, sample = self._random_intercept, self.sample
        if intercept is None or point.value <= intercept.value:
            easy = intercept is None or (point.unexplained_share < _NEARLY_ALL and plainly_real(point))
            if (easy and not sample.columns.grouped) or self.rank == sample.coordinates.size:
                return point
        if self.rank is None:
            return point if intercept is None else finish(search_rank(intercept.moved_to(Likelihood(sample))))
        best = maximum(intercept.moved_to(Likelihood(sample)) if intercept else self._pooled.start(1))
        while best.rank < self.rank:
            if best.rank <= _LOW_RANKS:
                best = self._better(best, maximum(self._pooled.start(best.rank)))
            best = maximum(widened(best, self.rank - best.rank))
        has_room = self.rank <= min(_LOW_RANKS, sample.coordinates.size - 1)
        if sample.columns.grouped and has_room:  # a spare column leads past local maxima
            best = self._better(best, maximum(narrowed(maximum(widened(best, 1)), self.rank)))
        return best

    def _screened(self, point: Point, tol: float) -> Point:
        """The fit to all rows, in a span that no single row or task has turned."""
        if point.diagonal is None and self.rank == self.sample.coordinates.size:  # there is no other span
            return point
        left_out = np.union1d(outliers.suspect_rows(point), outliers.spikes(self._pooled))
        if self._without_diagonal and point is not self._without_diagonal:  # D can hide a task that W would show
            left_out = np.union1d(left_out, outliers.suspect_rows(self._without_diagonal))
        if not len(left_out):
            return point
        others = self.sample.runs.without(left_out)
        if outliers.had_no_say(point, self.sample.on(others)):
            return point
        for screening in range(1, outliers.SCREENINGS + 1):
            clean = finish(ModelSearch(self.sample.on(others.held()), self.rank, self.diagonal)._on_all_rows(tol))
            all_rows = clean.likelihood._replace(sample=self.sample.about(clean.sample.columns))
            harmful = outliers.contradicted(clean, all_rows, others.sizes < self.sample.sizes).any()
            if not harmful or screening == outliers.SCREENINGS or not len(suspects := outliers.suspect_rows(clean)):
                break
            left_out = outliers.with_more(left_out, suspects)
            others = self.sample.runs.without(left_out)
        # All rows choose the parameters, but the others have chosen the rank and the form of D.
        free = maximum(clean.moved_to(all_rows))
        if _form(free) == _form(point) and point.value < free.value + _FINE_GAIN:
            free = point
        return self._held(clean, free) if harmful else free

    def _held(self, clean: Point, free: Point) -> Point:
        """The fit to all rows in the span of the clean fit, if the free one has turned more than noise would."""
        turned = clean.likelihood.at(free.model, clean.variance, free.scales)
        if turned.value < clean.value + gain_from_noise(self.sample.coordinates.size - clean.rank) / 2:
            return free
        self.subspace_fit = clean
        self.n_outliers = self.sample.rows - clean.sample.rows
        return maximum(clean.moved_to(Likelihood(free.sample, clean.likelihood.groups, fixed_span=True)))

    def _above_nested_models(self, point: Point, tol: float) -> Point:
        """The fit, or a model that it contains if that is more likely.

        That can happen where the likelihood does not decide alone: outliers had no say, the variance is at its
        floor, the mean is flat, or D had to pay its price.
        """
        if self.rank == 0:
            return point
        sample, screened = self.sample, self.n_outliers > 0
        if screened and sample.intercept and self._random_intercept is None:
            self._random_intercept = maximum(self._pooled.random_intercept(), _FINE_GAIN)
        nested = [self._random_intercept] if self._random_intercept else []
        constrained = screened or _floor_may_matter(point) or point.likelihood.flat_mean
        if self.rank and self.rank > 1 and (constrained or self._diagonal_was_close):
            search = ModelSearch(sample, self.rank - 1, self.diagonal, min(point.value, self.to_beat))
            lower = maximum(finish(search.run(tol)), _FINE_GAIN)
            if lower.value < point.value and not (screened or search.n_outliers) and lower.rank == search.rank:
                point = min(point, maximum(widened(lower, 1), _FINE_GAIN), key=lambda fit: fit.value)
            nested.append(lower)
        best = min(nested, key=lambda fit: fit.value, default=point)
        if best.value >= point.value - _TIE:
            return point
        self.subspace_fit = self.subspace_fit or point
        return best


def _floor_may_matter(point: Point) -> bool:
    """Whether the variance is at its floor, and a lower rank, whose floor is lower, might fit more closely."""
    if point.exact or not point.rank or point.variance > point.least_variance * (1 + _TIE):
        return False
    sample, lower = point.sample, point.rank - 1
    idle_column = point.strengths[-1] ** 2 < _IDLE * point.variance
    # Rank 1 has the most spare rows. If even those are few, a lower rank may fit them by luck.
    return bool(idle_column or sample.spare_rows(1) < 2 * sample.parameters(lower))


def _form(point: Point) -> tuple[int, int, bool, bool, bool]:
    likelihood = point.likelihood
    return point.rank, len(point.scales), likelihood.fixed_span, likelihood.flat_mean, point.sample.columns.pivoted
