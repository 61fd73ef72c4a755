"""The rule by which a law is judged, on the ratio of one summary of the errors to the formula.

A plane, the trend, is fitted to the ratio's logarithm against those of the settings. The ratio may depart from a
constant in two ways, and no further:

1. Across each setting's range the trend may drift by 25%, or by what the tolerance on an exponent gives if that is
   more. To hold, its slope must also be under 2.8 tolerances, so that a short range confirms no wrong exponent.
2. Each point may stray from the trend by the factor ``slack``.

The law holds if every interval lies inside its allowance. It is violated if one lies wholly outside after
Bonferroni's correction. An upper bound is charged only for a ratio that rises towards a limit, and for a point
above both the trend there and the trend's upper quartile. A lower bound is the mirror image.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_number
from linmeta.stats.constants import Fit, Model, solver
from linmeta.stats.departures import Contrasts, Spans
from linmeta.stats.failures import Scores
from linmeta.stats.formulas import Variables
from linmeta.stats.observations import Direction, Observations, directions_of
from linmeta.stats.rates import Side
from linmeta.stats.slopes import FEWEST_POINTS, SHIFT_PER_BEND
from linmeta.stats.summaries import Summaries, Summary, check_summary, fewest_trials, name_of
from linmeta.stats.verdicts import CONFIDENCE, Verdict

RISK = 1 - CONFIDENCE
DRIFT = 1.25
_STEEPEST = 2.8  # in tolerances: by default just under 0.15, an error in an exponent that must never hold
_SATURATING = 0.5  # of the ceiling. A subspace error there is already 13% under its asymptote
_NEAR_FLOOR = 100  # times the floor


@dataclass(frozen=True)
class Rule:
    """The options of `check_law` that set what counts as "holds"."""

    side: Side = "both"
    of: Summary | None = None
    logs: float = 0
    tolerance: float = 0.05
    slack: float = 1.5
    floor: float = 1e-9
    ceiling: float | None = 1.0
    toward: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_choice("side", self.side, ("both", "upper", "lower"))
        if self.of is not None:
            check_summary(self.of)
        check_number("logs", self.logs)
        check_number("tolerance", self.tolerance, above=True)
        check_number("slack", self.slack, 1, above=True)
        check_number("floor", self.floor)
        if self.ceiling is not None:
            check_number("ceiling", self.ceiling, above=True)
        for name, limit in self.toward.items():
            check_choice(f"toward[{name!r}]", limit, (0, math.inf))

    @property
    def summaries(self) -> tuple[Summary, ...]:
        return ("typical", "rms") if self.of is None else (self.of,)

    def excess(self, departure: Array) -> Array:
        """The size of a departure, in the direction that counts against the law."""
        return np.abs(departure) if self.side == "both" else departure if self.side == "upper" else -departure


class Ratio:
    """One summary of the errors over a formula, judged by the rule.

    Its departures are numbered: the drift in each of ``directions``, and then how far each point strays.

    Attributes
    ----------
    flaws : list of str
        Why these points can give no verdict. If there are any, there is no fit and there are no departures.
    doubts : list of str
        Why the law cannot hold on these trials, though it may be violated.
    saturated, on_floor, set_aside : ndarray of bool
        For each point. It is set aside if the law too puts it near the ceiling or the floor.
    broken, open : ndarray of bool
        For each departure: whether it is surely too large, and whether it may be.
    """

    def __init__(self, data: Observations, scores: Scores, model: Model, rule: Rule, of: Summary, risk: float) -> None:
        self.data = data
        self.scores = scores
        self.model = model
        self.rule = rule
        self.of = of
        self.risk = risk
        self.verdict: Verdict = "inconclusive"
        self.doubts: list[str] = []
        self.curve = Summaries(scores.ordinary, data.point, data.trial, of)
        self.levels = self.curve.logs
        self._sort_points()
        self.flaws = self._flaws()
        if not self.flaws:
            self._fit()
            self._fit_trend()
            self._allow()
            self._judge()

    def _sort_points(self) -> None:
        scores = self.scores
        self.mostly_failed = scores.failures >= scores.counts / 2
        self.saturated = (self.levels > math.log(_SATURATING * scores.ceiling)) & ~self.mostly_failed
        zeros = np.bincount(self.data.point, scores.ordinary <= self.rule.floor) / scores.counts
        self.on_floor = (zeros == 1) | ((np.exp(self.levels) <= self.rule.floor) & (self.of != "typical"))
        harmless = 0.0 if self.of == "typical" else 1.0 if isinstance(self.of, str) else self.of / 2
        self.has_zeros = ~self.on_floor & (zeros > harmless)
        self.in_trend = self.data.sets_trend & ~(self.mostly_failed | self.saturated | self.on_floor | self.has_zeros)
        self.set_aside = np.zeros(len(zeros), dtype=bool)
        if self.has_zeros.any():
            self.doubts.append(
                f"At {self.data.at(self.has_zeros.argmax())} some errors are zero, or on the floor, and their "
                f"logarithms spoil the {name_of(self.of)}. Pass of='mean' or of='rms'."
            )

    def _flaws(self) -> list[str]:
        needed = max(FEWEST_POINTS, len(self.model.constants) + 2, len(self.data.settings) + 2)
        if self.in_trend.sum() >= needed:
            return []
        lost = {
            f"The error saturates, past half of {self.scores.ceiling:g},": self.saturated,
            f"The error sits on a numerical floor, below {self.rule.floor:g},": self.on_floor,
            "Most trials failed": self.mostly_failed,
        }
        causes = [f"{cause} at {points.sum()} settings." for cause, points in lost.items() if points.any()]
        return [f"Too few usable settings: {self.in_trend.sum()}, where {needed} are needed.", *causes]

    def _fit(self) -> None:
        """Fit the constants, and divide each trial by its own value of the formula."""
        data = self.data
        firsts = np.unique(data.point, return_index=True)[1]
        of_point = {name: values[firsts] for name, values in data.variables.items()}
        if all((data.variables[name] == values[data.point]).all() for name, values in of_point.items()):
            self.fit: Fit = self.model.fit(of_point, np.arange(len(firsts)), self.levels, self.in_trend)
            self._within = np.ones(len(data.point))
            self._require_positive(self.fit.logs)
            return
        variables = {name: _filled(values, data.point, self.scores.failed) for name, values in data.variables.items()}
        rough = self.model.fit(variables, data.point, self.levels, self.in_trend)
        self._require_positive(rough.logs)
        logs = self.model.logs(variables, rough.values, len(data.point)) + rough.log_scale
        self._within = np.exp(logs - rough.logs[data.point])
        self.curve = self._summaries(self.scores.ordinary)
        self.levels = self.curve.logs
        self.fit = self.model.fit(variables, data.point, self.levels, self.in_trend, rough.values)

    def _require_positive(self, logs: Array) -> None:
        undefined = ~np.isfinite(logs)
        if undefined.any():
            raise self.model.undefined_at(self.data.at(undefined.argmax()))

    def _summaries(self, values: Array) -> Summaries:
        return Summaries(values / self._within, self.data.point, self.data.trial, self.of)

    def _fit_trend(self) -> None:
        usable = {name: values[self.in_trend] for name, values in self.data.settings.items()}
        self.directions: list[Direction] = []
        self.in_step: list[str] = []
        for direction in directions_of(self.data.settings, self.rule.side != "both", self.rule.toward):
            self.directions.append(direction)
            if np.linalg.matrix_rank(self._design(usable, self.in_trend.sum()), rtol=1e-8) <= len(self.directions):
                self.in_step.append(self.directions.pop().name)
        self.design = self._design(self.data.settings, len(self.levels))
        self.ranges = np.ptp(self.design[self.in_trend, 1:], axis=0)
        self._to_trend = solver(self.design, self.in_trend)
        self.log_ratios = self.levels - self.fit.logs
        self.trend = self._to_trend @ self.log_ratios
        expected = self.fit.logs + self.design @ self.trend
        too_high, too_low = self.out_of_range(expected)
        # Where an upper bound passes the ceiling, no result could have broken it, so a failure hides nothing.
        at_ceiling = self.saturated | (self.mostly_failed & (self.rule.side == "upper"))
        self.set_aside = (at_ceiling & too_high) | (self.on_floor & too_low)

        # A bound's constant is set where the bound is tight, so a point is not charged for rising where it is loose.
        self._reference = self.design
        if self.rule.side != "both":
            heights = self.rule.excess(self.design @ self.trend)
            ordered = np.flatnonzero(self.in_trend)[np.argsort(heights[self.in_trend])]
            self._tight = self.design[ordered[3 * len(ordered) // 4]]
            self._reference = self._referred(self.design)
        drifts = np.column_stack([np.zeros(len(self.ranges)), np.diag(self.ranges)])
        jacobian = self.fit.jacobian[:, self.fit.is_free]
        to_constants = solver(jacobian, self.in_trend)
        self.departures = Contrasts(
            np.block([[drifts, np.zeros((len(drifts), jacobian.shape[1]))], [-self._reference, -jacobian]]),
            np.vstack([self._to_trend - self._to_trend @ jacobian @ to_constants, to_constants]),
            with_own=True,
        )

    def _design(self, settings: Mapping[str, Array], count: int) -> Array:
        return np.column_stack([np.ones(count), *(direction.position(settings) for direction in self.directions)])

    def _referred(self, design: Array) -> Array:
        if self.rule.side == "both":
            return design
        is_looser = self.rule.excess((design - self._tight) @ self.trend) < 0
        return np.where(is_looser[:, None], self._tight, design)

    def predict(self, variables: Variables, settings: Mapping[str, Array], count: int) -> tuple[Array, Array]:
        """At other settings, in logarithms: the error that the trend expects, and that from which a point strays."""
        logs = self.model.logs(variables, self.fit.values, count) + self.fit.log_scale
        design = self._design(settings, count)
        return logs + design @ self.trend, logs + self._referred(design) @ self.trend

    def out_of_range(self, logs: Array) -> tuple[Array, Array]:
        """Whether errors with these logarithms would saturate, and whether they would near the floor."""
        return logs > math.log(_SATURATING * self.scores.ceiling), np.exp(logs) < _NEAR_FLOOR * self.rule.floor

    def _allow(self) -> None:
        """Set each departure's allowance: ``to_hold`` for a law to hold, and ``allowed`` before it is violated."""
        rule = self.rule
        in_logs = np.array([direction.in_logs for direction in self.directions], dtype=bool)
        by_tolerance = rule.tolerance * self.ranges * in_logs
        drift = np.maximum(math.log(DRIFT), by_tolerance)
        stray = np.full(len(self.levels), math.log(rule.slack))
        by_logs = rule.logs * self.of_a_logarithm()
        self.allowed = np.append(drift, stray) + by_logs
        self.to_hold = np.append(np.where(in_logs, np.minimum(drift, _STEEPEST * by_tolerance), drift), stray) + by_logs
        self.excused = self._finite_size_effects()

    def of_a_logarithm(self) -> Array:
        """The departures that a factor max(|log x|, 1) in each setting can cause."""
        departures = np.zeros(len(self.directions) + len(self.levels))
        for direction, position in zip(self.directions, self.design.T[1:], strict=True):
            if direction.in_logs:
                departures += np.abs(self._departures_of(np.log(np.maximum(np.abs(position), 1))))
        return departures

    def _departures_of(self, logs: Array) -> Array:
        trend = self._to_trend @ logs
        return np.append(trend[1:] * self.ranges, logs - self.design @ trend)

    def _finite_size_effects(self) -> Array:
        """The departures of the problem's own limit from the formula, so far as they fade as the sizes grow."""
        limit, count = self.data.limit, len(self.directions)
        if limit is None or not (np.isfinite(limit) & (limit > 0)).all():
            return np.zeros(count + len(self.levels))
        centred = self.design[:, 1:] - self.design[self.in_trend, 1:].mean(axis=0)
        curved = np.column_stack([self.design[:, 0], centred, centred**2 / 2])
        bends = np.abs(solver(curved, self.in_trend) @ np.log(limit))[1 + count :]
        # Two levels show no bend: their square is a line, which the fit cannot tell from the slope.
        bends *= [len(np.unique(position)) > 2 for position in self.design[self.in_trend, 1:].T]
        drifts = self._departures_of(np.log(limit) - self.fit.logs)[:count]
        fades = np.abs(drifts) <= SHIFT_PER_BEND * bends * self.ranges
        return np.append(drifts * fades, self._departures_of(np.log(limit))[count:])

    def _judge(self) -> None:
        scores, count = self.scores, len(self.directions)
        self.tested = np.append(np.ones(count, dtype=bool), ~(self.set_aside | self.has_zeros))
        self.spans = whatever_hidden = self.among_finished(self.departures)
        self.broken = self._too_large(self.spans, self.rule.side) & np.append([True] * count, ~self.mostly_failed)
        if scores.failed.any() or scores.junk.any():
            whatever_hidden = self._spans(self.departures, scores.without_junk(scores.best), scores.values)
        self.broken_by_failures = False
        if scores.failed.any() and scores.ceiling < math.inf and self.rule.side != "lower" and not self.broken.any():
            at_ceiling = self._spans(self.departures, scores.values, scores.values)
            self.broken = self._too_large(at_ceiling, "upper") & np.append([True] * count, scores.failures > 0)
            self.broken_by_failures = bool(self.broken.any())
            self.spans = at_ceiling if self.broken_by_failures else self.spans
        low, high = whatever_hidden.ends(self.risk)
        self.open = self.tested & (np.maximum(self.rule.excess(low), self.rule.excess(high)) > self.to_hold)
        self._add_doubts()
        self.has_few_trials = self.tested[count:] & (scores.counts < fewest_trials(self.of))
        if (self.has_few_trials & self.in_trend).any():
            self.broken[:] = False
        self.broken[count:] &= ~self.has_few_trials
        if self.broken.any():
            self.verdict = "violated"
        elif not (self.open.any() or self.doubts or self.has_few_trials.any()):
            self.verdict = "holds"

    def among_finished(self, contrasts: Contrasts) -> Spans:
        """Functions of the ratio's logarithms, with each failed trial anywhere among the others at its point."""
        return self._spans(contrasts, self.scores.best, self.scores.ordinary)

    def _spans(self, contrasts: Contrasts, least: Array, most: Array) -> Spans:
        upper = self.curve if most is self.scores.ordinary else self._summaries(most)
        lower = upper if np.array_equal(least, most) else self._summaries(least)
        return contrasts.spans(lower, upper, self.fit.logs)

    def _too_large(self, spans: Spans, side: Side) -> Array:
        low, high = spans.ends(self.risk / self.tested.sum())
        above = (low > self.allowed + np.maximum(self.excused, 0)) & (side != "lower")
        below = (high < -self.allowed + np.minimum(self.excused, 0)) & (side != "upper")
        return np.asarray(self.tested & (above | below))

    def _add_doubts(self) -> None:
        self.resting = self.curve.resting_on_few() & self.tested[len(self.directions) :]
        if self.scores.leave_unbounded(self.of):
            self.doubts.append("The metric has no ceiling, so a failed trial may hide any value.")
        elif self.resting.any():
            where = self.data.at(self.resting.argmax())
            self.doubts.append(f"At {where} the {name_of(self.of)} rests on a few outlying trials.")
        if (lost := self.mostly_failed & ~self.set_aside).any():
            self.doubts.append(f"Most trials failed at {self.data.at(lost.argmax())}.")
        # A setting below 1 is taken to shrink, as noise does. If the formula leaves it out, that is only a guess.
        reversed_excess = self.rule.excess(-self.spans.estimate)
        for at, direction in enumerate(self.directions):
            name = direction.name
            is_guessed = direction.sign < 0 and name not in (*self.model.variables, *self.rule.toward)
            if is_guessed and self.rule.side != "both" and reversed_excess[at] > self.allowed[at]:
                self.doubts.append(
                    f"The ratio drifts against the bound as {name} grows, and the formula leaves it out. Put "
                    f"{name} in the formula, or say where it heads: toward={{{name!r}: 0}}, or math.inf."
                )

    @property
    def is_hopeless(self) -> bool:
        """Whether failures rule out "holds" for good, and nothing in the finished trials points to a violation."""
        if not (isinstance(self.of, str) and self.scores.leave_unbounded(self.of)):
            return False
        measured = self.tested & np.append([True] * len(self.directions), ~self.mostly_failed)
        return not (measured & (self.rule.excess(self.spans.estimate) > self.allowed)).any()

    @property
    def worst_point(self) -> int:
        """The point that strays furthest, if one breaks the law. Otherwise that with the most extreme ratio."""
        count = len(self.directions)
        if self.broken[count:].any():
            return int(np.where(self.broken, self.rule.excess(self.spans.estimate), -np.inf)[count:].argmax())
        ratios = self.spans.estimate[count:] + self._reference @ self.trend
        return int(np.where(self.tested[count:], self.rule.excess(ratios), -np.inf).argmax())


def judge_ratios(data: Observations, model: Model, rule: Rule, risk: float = RISK) -> list[Ratio]:
    """The ratio of each summary that the rule asks for."""
    scores = Scores(pd.DataFrame({"value": data.values}), "value", data.point, rule.ceiling)
    return [Ratio(data, scores, model, rule, of, risk) for of in rule.summaries]


def _filled(values: Array, point: Array, failed: Array) -> Array:
    """A failed trial measured nothing. It gets the median of its point, or of all points."""
    measured = pd.Series(values)
    medians = measured.groupby(point).transform("median").fillna(measured.median())
    return np.where(failed & np.isnan(values), medians, values)
