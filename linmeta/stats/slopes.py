"""The slope of one summary of the errors against log x, and whether the data can speak to it."""

import math
from dataclasses import dataclass

import numpy as np

from linmeta.core.arrays import Array
from linmeta.stats.axis import Axis
from linmeta.stats.failures import Scores
from linmeta.stats.intervals import FEWEST_TRIALS, t_quantile
from linmeta.stats.summaries import Summaries, Summary, fewest_trials, name_of
from linmeta.stats.verdicts import Interval, Verdict, judge

FEWEST_POINTS = 4
SATURATED = 0.8  # of the ceiling
# A correction of relative order x^-p shifts a slope by 1/p times as much as it bends the curve. This allows p = 1/3.
SHIFT_PER_BEND = 3
_BEND_CONFIDENCE = 0.998  # strict, since each rate makes four such tests
_POWER_MARGIN = 2.8  # standard errors: 1.96 for the interval, and 0.84 for a chance of 4 in 5


@dataclass(frozen=True)
class Target:
    """The slopes that count as "holds", and the curves that can be judged."""

    exponent: float
    low: float
    high: float
    tolerance: float
    bend: float  # how far local slopes may stray from their middle
    floor: float


class Slope:
    """One summary's slope, judged against a target.

    Attributes
    ----------
    flaws : list of str
        Why this grid can give no verdict, however many trials it gets.
    doubts : list of str
        Why the rate cannot hold on these trials, though it may be violated.
    """

    def __init__(self, axis: Axis, scores: Scores, target: Target, of: Summary) -> None:
        self.axis = axis
        self.scores = scores
        self.target = target
        self.of = of
        self.doubts: list[str] = []
        self._read(scores.values)
        self.verdict = self._judge_with_failures() if scores.failed.any() else self._judge(self.interval)
        self._add_doubts()
        if self.flaws or self.has_few_trials or (self.verdict == "holds" and self.doubts):
            self.verdict = "inconclusive"

    def _read(self, values: Array) -> None:
        """Take the curve, its slope and its flaws from these values."""
        self.curve = self._summaries(values)
        self.estimate, self.error = self.curve.contrast(self.axis.slope_weights)
        self.interval = self.curve.interval(self.axis.slope_weights)
        self.flaws = self._range_flaws()
        self.bend = [] if self.flaws else self._bend()
        self.flaws += self.bend

    def _summaries(self, values: Array) -> Summaries:
        return Summaries(values, self.axis.point, self.axis.trial, self.of)

    def _judge(self, interval: Interval) -> Verdict:
        return judge(interval, self.target.low, self.target.high)

    def _judge_with_failures(self) -> Verdict:
        """A rate holds only if it would whatever the failed trials hid.

        It is violated if the failures keep the error from falling, or if the finished trials refute it. Failures
        where the error is large anyway only make the curve steeper, which decides nothing.
        """
        scores, target = self.scores, self.target
        too_flat = self.interval[0] > target.high if target.exponent <= 0 else self.interval[1] < target.low
        if too_flat and not self.flaws:
            return "violated"
        among_finished = self._widest(scores.best, scores.ordinary)
        finished_everywhere = (scores.failures < scores.counts / 2).all()
        if finished_everywhere and self._judge(among_finished) == "violated":
            self._read(scores.ordinary)
            self.interval = among_finished
            return "violated"
        self.interval = self._widest(scores.best, scores.values)
        if self._judge(self.interval) == "holds":
            return "holds"
        self.doubts.append("The interval spans all that the failed trials may have hidden.")
        return "inconclusive"

    def _widest(self, least: Array, most: Array) -> Interval:
        """The interval for the slope, if each row may lie anywhere between two values."""
        weights = self.axis.slope_weights
        raises_slope = weights[self.axis.point] > 0
        lowest = self._summaries(np.where(raises_slope, least, most))
        highest = self._summaries(np.where(raises_slope, most, least))
        return lowest.interval(weights)[0], highest.interval(weights)[1]

    def _add_doubts(self) -> None:
        scores = self.scores
        if scores.junk.any() and self.verdict == "holds":
            sound = self._widest(scores.without_junk(scores.best), scores.without_junk(scores.values))
            if self._judge(sound) != "holds":
                self.doubts.append("The rate holds only with the help of trials that ended far above the rest.")
        if scores.leave_unbounded(self.of):
            self.doubts.append("The metric has no ceiling, so a failed trial may hide any value.")
        elif (resting := self.curve.resting_on_few()).any():
            where = self.axis.at(resting.argmax())
            self.doubts.append(f"At {where} the {name_of(self.of)} rests on a few outlying trials.")

    def _range_flaws(self) -> list[str]:
        axis, ceiling, floor = self.axis, self.scores.ceiling, self.target.floor
        levels = np.exp(self.curve.logs)
        flaws = []
        if len(axis.grid) < FEWEST_POINTS:
            flaws.append(f"Too few points: {len(axis.grid)}, where {FEWEST_POINTS} are needed to see a bend.")
        if levels.max() > SATURATED * ceiling:
            flaws.append(f"The error saturates near {ceiling:g} at {axis.at(levels.argmax())}.")
        on_floor = np.bincount(axis.point, self.curve.values < floor) / self.curve.counts
        if on_floor.max() == 1 or (self.of != "typical" and levels.min() < floor):
            flaws.append(f"The error sits on a numerical floor, below {floor:g}, at {axis.at(on_floor.argmax())}.")
        elif on_floor.max() > self._share_ignored():
            flaws.append(
                f"At {axis.at(on_floor.argmax())}, {on_floor.max():.0%} of the errors are zero, or on the floor below "
                f"{floor:g}, and their logarithms spoil the {name_of(self.of)}. Pass of='mean' or of='rms'."
            )
        return flaws

    def _share_ignored(self) -> float:
        """The share of smallest values that this summary does not feel."""
        if isinstance(self.of, str):
            return 0.0 if self.of == "typical" else 1.0
        return self.of / 2

    def _bend(self) -> list[str]:
        """Whether a significant quadratic or cubic part takes the local slopes too far from their middle."""
        if self.curve.fewest <= 2:
            return []
        bend = 0.0
        for shape in self.axis.bend_weights:
            size, error = self.curve.contrast(shape)
            if abs(size) > t_quantile(self.curve.fewest - 1, _BEND_CONFIDENCE) * error:
                bend = max(bend, abs(size) * np.ptp(self.axis.local_slopes(shape)) / 2)
        if bend <= self.target.bend:
            return []
        local = self.axis.local_slopes(self.curve.logs)
        return [f"The {name_of(self.of)} bends: local slopes run from {local.min():.2f} to {local.max():.2f}."]

    @property
    def on_target(self) -> bool:
        """Whether the estimate itself lies in the target."""
        return self.target.low <= self.estimate <= self.target.high

    @property
    def has_few_trials(self) -> bool:
        return self.curve.fewest < fewest_trials(self.of)

    def trials_needed(self) -> int:
        """How many trials a point would decide, with a chance of 4 in 5."""
        target, trials, error = self.target, self.curve.fewest, self.error
        if trials == 1:  # only the scatter about the line is known
            log_x = np.log(self.axis.grid)
            misfit = self.curve.logs - np.polyval(np.polyfit(log_x, self.curve.logs, 1), log_x)
            scatter = float(np.linalg.norm(misfit)) / math.sqrt(len(misfit) - 2)
            error = scatter * float(np.linalg.norm(self.axis.slope_weights))
        # An estimate near an end of the target is itself noise, so the margin has a floor.
        margin = max(min(abs(self.estimate - target.low), abs(self.estimate - target.high)), target.tolerance / 4)
        needed = math.ceil(trials * (_POWER_MARGIN * error / margin) ** 2) + 2
        return max(needed, FEWEST_TRIALS, fewest_trials(self.of), trials + 1)
