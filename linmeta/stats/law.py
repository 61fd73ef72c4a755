"""The verdict on a law, with its constants and its reasons."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import sympy

from linmeta.core.arrays import Array
from linmeta.stats.constants import solver
from linmeta.stats.crossover import Crossover, locate
from linmeta.stats.departures import Contrasts
from linmeta.stats.intervals import describe_failure_rate, t_quantile
from linmeta.stats.ratios import Ratio
from linmeta.stats.summaries import Summary, fewest_trials, name_of
from linmeta.stats.typesetting import formula_in_latex
from linmeta.stats.verdicts import Check, Interval, verdict_of_all

_LARGEST_LOG = 700  # whose exponential is finite
_WORDS = {"both": "follows", "upper": "stays under", "lower": "stays above"}


@dataclass(frozen=True, repr=False, kw_only=True, eq=False)
class Law(Check):
    """The `Check` of a formula. Its ``estimate`` is the factor of the departure that matters most.

    Attributes
    ----------
    formula : sympy.Expr
    constants : dict of str to float
        The named constants, as fitted to the summary ``of``. They are NaN if too few settings were usable.
    intervals : dict of str to (float, float)
        For each constant, at 95% confidence.
    scale : float
        The factor that takes the formula to the errors. It is 1 if the named constants can do that.
    worst : dict of str to value
        The setting at which the formula fits worst.
    drifts : DataFrame
        For each variable, the slope of the ratio against it on log axes (``estimate``, ``low``, ``high``), and
        the slope that is ``allowed``. A slope is the error's exponent less the formula's.
    points : DataFrame
        For each setting: the summary of the metric, its interval (``low``, ``high``), the ``fitted`` formula,
        their ``ratio``, the ``trials``, and whether it was ``judged`` or set aside near the ceiling or the floor.
    of : str or float
        The summary that these describe: the first that violates the law, or else the first that was judged.
    side, metric : str
    """

    formula: sympy.Expr
    constants: Mapping[str, float]
    intervals: Mapping[str, Interval]
    scale: float
    worst: Mapping[str, Any]
    drifts: pd.DataFrame
    points: pd.DataFrame
    of: Summary
    side: str
    metric: str
    _ratio: Ratio = field(compare=False)

    @property
    def latex(self) -> str:
        """The formula."""
        return formula_in_latex(self.formula)

    def summary(self) -> pd.DataFrame:
        """One row for each constant, or for the scale if none is named: ``name``, ``estimate``, ``low``, ``high``."""
        estimates = {**self.constants, "scale": self.scale}
        rows = [(name, estimates[name], *interval) for name, interval in self.intervals.items()]
        return pd.DataFrame(rows, columns=["name", "estimate", "low", "high"])

    def crossover(self, variable: str, **at: float) -> Crossover:
        """The value of a variable at which the formula's two terms are equal, or the largest such value.

        Parameters
        ----------
        variable : str
        **at : float
            Values for other variables. Those left out stay in the answer, as in m = 3.8 r.
        """
        ratio = self._ratio
        if ratio.flaws:
            raise ValueError(f"The law was not fitted. {self.reason}")
        fitted = dict(zip(ratio.model.constants, ratio.fit.values, strict=True))
        estimate, unit, gradient = locate(ratio.model.expression, fitted, variable, at)
        weights = solver(ratio.fit.jacobian, ratio.in_trend)[: len(fitted)]
        half = _half_widths(ratio, (gradient @ weights)[None])[0]
        return Crossover(variable, estimate, (estimate * _factor(-half), estimate * _factor(half)), unit)

    def _lines(self) -> list[str]:
        claim = f"the claim that {self.metric} {_WORDS[self.side]} {self.formula}, up to a constant"
        fitted = [
            f"{row.name} = {row.estimate:.3g} [{row.low:.3g}, {row.high:.3g}]" for row in self.summary().itertuples()
        ]
        if self._ratio.flaws:
            return [claim, self.tried, self.reason]
        return [claim, ", ".join(fitted), *super()._lines()]


def describe(ratios: list[Ratio], metric: str) -> dict[str, Any]:
    """The fields of a `Law`."""
    verdict = verdict_of_all(ratio.verdict for ratio in ratios)
    ratio = next((own for own in ratios if own.verdict == "violated"), None)
    ratio = ratio or next((own for own in ratios if not own.flaws), ratios[0])
    deciding = next(own for own in ratios if own.verdict == verdict)
    scores = ratio.scores
    reasons = [*_reasons(deciding), *_disagreement(ratios), *_notes(ratio), *scores.describe()]
    fields = {
        "verdict": verdict,
        "tried": _tried(ratio),
        "reason": " ".join([*reasons, describe_failure_rate(scores.failure_rate)]),
        "failure_rate": scores.failure_rate,
        "formula": ratio.model.formula,
        "points": _points(ratio, metric),
        "of": ratio.of,
        "side": ratio.rule.side,
        "metric": metric,
        "_ratio": ratio,
    }
    if ratio.flaws:
        return fields | {
            "quantity": "departure",
            "estimate": math.nan,
            "interval": (0.0, math.inf),
            "target": "",
            "constants": dict.fromkeys(ratio.model.named, math.nan),
            "intervals": dict.fromkeys(ratio.model.named, (-math.inf, math.inf)),
            "scale": math.nan,
            "worst": {},
            "drifts": pd.DataFrame(columns=["name", "estimate", "low", "high", "allowed"]),
        }
    worst = {
        name: values[ratio.worst_point : ratio.worst_point + 1].tolist()[0]
        for name, values in ratio.data.settings.items()
    }
    headline = _headline(ratio if deciding.flaws else deciding)
    return fields | headline | _constants(ratio) | {"worst": worst, "drifts": _drifts(ratio)}


def _factor(log: float) -> float:
    return math.inf if log > _LARGEST_LOG else math.exp(log)


def _main_departure(ratio: Ratio) -> int:
    """The one that uses most of its allowance, among those that decide the verdict."""
    among = next(own for own in (ratio.broken, ratio.open, ratio.tested) if own.any())
    return int(np.where(among, ratio.rule.excess(ratio.spans.estimate) / ratio.allowed, -np.inf).argmax())


def _name(ratio: Ratio, at: int) -> str:
    count = len(ratio.directions)
    return f"drift {ratio.directions[at]}" if at < count else f"factor off the trend at {ratio.data.at(at - count)}"


def _headline(ratio: Ratio) -> dict[str, Any]:
    at = _main_departure(ratio)
    low, high = ratio.spans.ends(ratio.risk)
    reach = _factor((ratio.allowed if ratio.verdict == "violated" else ratio.to_hold)[at])
    targets = {"both": f"{1 / reach:.3g} to {reach:.3g}", "upper": f"at most {reach:.3g}"}
    return {
        "quantity": f"{_name(ratio, at)}:",
        "estimate": _factor(ratio.spans.estimate[at]),
        "interval": (_factor(low[at]), _factor(high[at])),
        "target": targets.get(ratio.rule.side, f"at least {1 / reach:.3g}"),
    }


def _half_widths(ratio: Ratio, weights: Array) -> Array:
    """Of linear functions of the points' logarithms, with failed trials anywhere among the finished ones."""
    if ratio.curve.counts[ratio.in_trend].min() == 1:  # only the scatter about the law is known
        dof = ratio.in_trend.sum() - ratio.fit.jacobian.shape[1]
        scatter = np.linalg.norm(ratio.log_ratios[ratio.in_trend]) / math.sqrt(dof)
        return np.asarray(t_quantile(dof) * scatter * np.linalg.norm(weights, axis=1))
    spans = ratio.among_finished(Contrasts(np.eye(len(weights)), weights))
    # The estimate has the failed trials at one end, so all that they may hide can lie on one side.
    return np.asarray(spans.ends(ratio.risk)[1] - spans.estimate + spans.unknown)


def _constants(ratio: Ratio) -> dict[str, Any]:
    model, fit = ratio.model, ratio.fit
    weights = solver(fit.jacobian, ratio.in_trend)
    is_determined = np.isclose(np.diag(weights @ fit.jacobian), 1)
    halves = np.where(is_determined, _half_widths(ratio, weights), np.inf)
    lows = np.maximum(fit.values - halves[: len(fit.values)], np.where(model.is_exponent, -np.inf, 0))
    intervals = {name: (float(lows[at]), float(fit.values[at] + halves[at])) for at, name in enumerate(model.named)}
    if len(halves) > len(fit.values):
        intervals.setdefault("scale", (_factor(fit.log_scale - halves[-1]), _factor(fit.log_scale + halves[-1])))
    constants = dict(zip(model.named, fit.values.tolist(), strict=False))
    return {"constants": constants, "intervals": intervals, "scale": _factor(fit.log_scale)}


def _drifts(ratio: Ratio) -> pd.DataFrame:
    count = len(ratio.directions)
    per_log = np.array([direction.sign for direction in ratio.directions]) / ratio.ranges
    low, high = np.sort([ends[:count] * per_log for ends in ratio.spans.ends(ratio.risk)], axis=0)
    return pd.DataFrame(
        {
            "name": [own.name + own.from_one * (" > 1" if own.sign > 0 else " < 1") for own in ratio.directions],
            "estimate": ratio.spans.estimate[:count] * per_log,
            "low": low,
            "high": high,
            "allowed": ratio.allowed[:count] / ratio.ranges,
        }
    )


def _points(ratio: Ratio, metric: str) -> pd.DataFrame:
    fitted = np.full(len(ratio.levels), np.nan) if ratio.flaws else ratio.fit.logs
    half = ratio.curve.half_widths()
    logs = {metric: ratio.levels, "low": ratio.levels - half, "high": ratio.levels + half}
    logs |= {"fitted": fitted, "ratio": ratio.levels - fitted}
    columns = {name: np.exp(np.minimum(values, _LARGEST_LOG)) for name, values in logs.items()}
    return pd.DataFrame({**ratio.data.settings, **columns, "trials": ratio.curve.counts, "judged": ~ratio.set_aside})


def describe_ranges(settings: Mapping[str, Array]) -> list[str]:
    return [
        f"{name} = {values.min():.6g} to {values.max():.6g}"
        if values.dtype.kind in "iuf"
        else f"{len(set(map(str, values)))} values of {name}"
        for name, values in settings.items()
    ]


def _tried(ratio: Ratio) -> str:
    judged = ~ratio.set_aside
    counts = ratio.curve.counts[judged]
    trials = f"{counts.min()}" + (f" to {counts.max()}" if np.ptp(counts) else "")
    ranges = describe_ranges({name: values[judged] for name, values in ratio.data.settings.items()})
    return ", ".join([*ranges, f"{judged.sum()} settings", f"{trials} trials each"])


def _reasons(ratio: Ratio) -> list[str]:
    if ratio.flaws:
        return ratio.flaws + ratio.doubts
    where = f"The formula fits worst at {ratio.data.at(ratio.worst_point)}."
    if ratio.verdict == "holds":
        return ["No drift and no setting departs by more than is allowed.", where]
    if ratio.verdict == "violated":
        return [*_why_violated(ratio), where]
    if ratio.has_few_trials.any():
        return [f"Too few trials: the {name_of(ratio.of)} needs {fewest_trials(ratio.of)} at each setting."]
    if ratio.doubts:
        return ratio.doubts
    at = _main_departure(ratio)
    excess = ratio.rule.excess(ratio.spans.estimate[at])
    if ratio.allowed[at] < excess <= ratio.allowed[at] + abs(ratio.excused[at]):
        return ["The problem's own limit departs as far, so these sizes are too small. Keep d and m well above r."]
    if ratio.to_hold[at] < excess <= ratio.allowed[at]:
        return [f"The range of {ratio.directions[at].name} is too short to judge its exponent. Widen it.", where]
    if ratio.scores.failed.any() or ratio.scores.junk.any():
        return ["The law would not hold for all that the failed trials may have hidden.", where]
    return [f"An interval of the {name_of(ratio.of)} crosses an end of its target. More trials may decide.", where]


def _why_violated(ratio: Ratio) -> list[str]:
    count, at = len(ratio.directions), _main_departure(ratio)
    subject = f"the {name_of(ratio.of)} over the formula"
    subject = f"With failed trials at the ceiling, {subject}" if ratio.broken_by_failures else subject.capitalize()
    if at >= count:
        return [f"{subject} leaves the trend of the other settings."]
    direction = ratio.directions[at]
    slope = ratio.spans.estimate[at] / ratio.ranges[at] * direction.sign
    shape = f"{direction.name}^{slope:.2f}" if direction.in_logs else f"exp({slope:.3g} {direction.name})"
    reasons = [f"{subject} goes like {shape}."]
    overshoot = (np.abs(ratio.spans.estimate) - ratio.allowed)[ratio.broken]
    if (overshoot <= ratio.of_a_logarithm()[ratio.broken]).all():
        reasons.append(
            f"On these ranges a logarithm could explain it: if the claim is up to those, "
            f"pass logs={ratio.rule.logs + 1:g}."
        )
    if ratio.model.formula.is_Add and not ratio.model.constants:
        reasons.append("The terms are weighted as written. Name constants to fit their weights.")
    return reasons


def _disagreement(ratios: list[Ratio]) -> list[str]:
    if {ratio.verdict for ratio in ratios} != {"holds", "violated"}:
        return []
    holding = next(ratio for ratio in ratios if ratio.verdict == "holds")
    return [
        f"The two summaries disagree: the law holds for the {name_of(holding.of)}. Say what the claim bounds: "
        "of='rms' for a mean square, of=0.9 or another probability for a bound that may fail, or of='typical'."
    ]


def _notes(ratio: Ratio) -> list[str]:
    if ratio.flaws:
        return []
    notes = [f"{name} moves with the other settings, so its exponent is not tested alone." for name in ratio.in_step]
    if ratio.rule.side != "both" and ratio.directions:
        notes.append(f"The bound is judged {', '.join(map(str, ratio.directions))}.")
    if ratio.set_aside.any():
        notes.append(
            f"{ratio.set_aside.sum()} settings are set aside: law and error both near the ceiling or the floor."
        )
    return notes
