"""The search for a verdict on a law: which settings to try, how often, and when to stop. It runs nothing itself.

A few settings far apart, the anchors, are repeated and set the trend. A scan tries many more, once each. Those that
look bad are tried again, and the worst of them become suspects, which are judged on fresh draws. After each look
the trials are doubled where that most narrows the intervals that are still open. Look k takes 1 / (k (k + 1)) of
the risk of a wrong verdict, and these shares sum to 1.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from linmeta.core.arrays import Array
from linmeta.experiments.ranges import Candidates
from linmeta.stats.constants import Model
from linmeta.stats.formulas import Variables
from linmeta.stats.observations import Observations
from linmeta.stats.ratios import RISK, Ratio, Rule, judge_ratios
from linmeta.stats.summaries import fewest_trials
from linmeta.stats.verdicts import Verdict, verdict_of_all

MOST_TRIALS = 50_000
_AFFORDABLE = 0.85  # anchors come from this cheapest share of the settings; the scan covers the rest
_TRIALS_AT_CHEAPEST = 60  # clean ones exclude failures in 5% of runs
_MOST_MOVES = 4  # of the anchors, away from the ceiling and the floor
_SCAN_ERROR = 0.25  # the standard error, in logarithms, at which a scan still sees a factor of 3
_MOST_SCAN_TRIALS = 16
_RETRIED = 12  # settings, each with three times the scan's trials
_SUSPECTS = 3
_WILD = 5  # a scanned trial this many times the law's error stays in evidence, whether or not it repeats
_VARIANCE_HALVED = 0.8  # the share of an open interval's variance whose trials are doubled
_MOST_LOOKS = 40


class OutOfBudget(Exception):
    """The next batch of trials would pass the budget."""


@dataclass(frozen=True)
class Batch:
    """Trials that were run together. Rows with one trial number may share data."""

    candidate: Array
    trial: Array
    values: Array  # NaN if the trial failed
    measured: Mapping[str, Array]
    limit: Array | None = None

    def __getitem__(self, index: Array) -> "Batch":
        measured = {name: values[index] for name, values in self.measured.items()}
        limit = None if self.limit is None else self.limit[index]
        return Batch(self.candidate[index], self.trial[index], self.values[index], measured, limit)


def _joined(batches: Sequence[Batch]) -> Batch:
    limits = [batch.limit for batch in batches if batch.limit is not None]
    return Batch(
        np.concatenate([batch.candidate for batch in batches]),
        np.concatenate([batch.trial for batch in batches]),
        np.concatenate([batch.values for batch in batches]),
        {name: np.concatenate([batch.measured[name] for batch in batches]) for name in batches[0].measured},
        np.concatenate(limits) if len(limits) == len(batches) else None,
    )


class Search:
    """Decides a law from as few trials as it can.

    Parameters
    ----------
    candidates : Candidates
    costs : ndarray
        Of a trial of each candidate, in any unit.
    known : dict of str to ndarray
        For each candidate, the formula's variables that are not measured.
    model, rule
    run : callable
        ``run(candidates, trials)`` returns a `Batch` of fresh draws, or raises `OutOfBudget`.

    Attributes
    ----------
    ratios : list of Ratio
        As of the last look. Empty if the budget ended before the first.
    points : ndarray
        The candidate behind each of their points.
    scanned : ndarray
        The candidates that the scan tried.
    scan_reach : float
        The factor by which one of them had to depart for the scan to notice.
    ended_early : bool
    """

    def __init__(
        self,
        candidates: Candidates,
        costs: Array,
        known: Variables,
        model: Model,
        rule: Rule,
        run: Callable[[Array, int], Batch],
    ) -> None:
        self.candidates = candidates
        self.costs = costs
        self.known = known
        self.model = model
        self.rule = rule
        self.ratios: list[Ratio] = []
        self.points = np.empty(0, dtype=int)
        self.scanned = np.empty(0, dtype=int)
        self.scan_reach = math.inf
        self.in_range = np.ones(len(candidates), dtype=bool)
        self.ended_early = False
        self._run = run
        self._evidence: list[Batch] = []
        self._anchors: list[int] = []
        self._fewest = max(map(fewest_trials, rule.summaries))
        self._looks = 0
        self._trials = 0
        self._spent = 0.0
        self._is_scanned = False

    @property
    def verdict(self) -> Verdict:
        verdict = verdict_of_all(ratio.verdict for ratio in self.ratios)
        return "inconclusive" if verdict == "holds" and not self._is_scanned else verdict

    def decide(self) -> Verdict:
        try:
            self._place_anchors()
            if self.verdict != "violated" and self._fitted:
                self._scan()
            while self.verdict == "inconclusive" and self._looks < _MOST_LOOKS and self._add_trials():
                self._look()
        except OutOfBudget:
            self.ended_early = True
            if self._evidence and not self.ratios:
                self._look()
        return self.verdict

    @property
    def _fitted(self) -> Ratio | None:
        return next((ratio for ratio in self.ratios if not ratio.flaws), None)

    def _draw(self, chosen: Sequence[int] | Array, trials: int, into: list[Batch]) -> None:
        """Run the cheapest first, in batches that at most triple the cost so far, so that a budget can end them."""
        waiting = np.array(sorted(chosen, key=self.costs.__getitem__), dtype=int)
        while len(waiting):
            count = max(1, int(np.searchsorted(trials * np.cumsum(self.costs[waiting]), 2 * self._spent, "right")))
            if self._trials + count * trials > MOST_TRIALS:
                raise OutOfBudget
            batch = self._run(waiting[:count], trials)
            into.append(Batch(batch.candidate, batch.trial + self._trials, batch.values, batch.measured, batch.limit))
            self._trials += count * trials
            self._spent += trials * self.costs[waiting[:count]].sum()
            waiting = waiting[count:]

    def _look(self) -> None:
        """Judge the evidence, at this look's share of the risk."""
        self._looks += 1
        rows = _joined(self._evidence)
        if not len(rows.values):
            return
        self.points, firsts, point = np.unique(rows.candidate, return_index=True, return_inverse=True)
        data = Observations(
            rows.values,
            point,
            rows.trial,
            self._variables(rows),
            self.candidates[self.points].settings,
            np.isin(self.points, self._anchors),
            None if rows.limit is None else rows.limit[firsts],
        )
        self.ratios = judge_ratios(data, self.model, self.rule, RISK / (self._looks * (self._looks + 1)))

    def _variables(self, rows: Batch) -> dict[str, Array]:
        return {
            name: self.known[name][rows.candidate] if name in self.known else rows.measured[name]
            for name in self.model.variables
        }

    def _place_anchors(self) -> None:
        wanted = 4 * len(self.candidates.settings) + 2 * len(self.model.constants)
        kept: list[int] = []
        for _ in range(1 + _MOST_MOVES):
            usable = np.flatnonzero(self.in_range)
            affordable = usable[self.costs[usable] <= np.quantile(self.costs[usable], _AFFORDABLE)]
            among = affordable if len(affordable) > 4 * wanted else usable
            cheapest = int(among[self.costs[among].argmin()])
            spread = self.candidates.spread(among, wanted, kept or [cheapest])
            new = [candidate for candidate in spread if candidate not in self._anchors]
            if not new:
                return
            if not self._anchors:
                self._anchors.append(new.pop(0))
                self._draw([cheapest], max(self._fewest, _TRIALS_AT_CHEAPEST), self._evidence)
            self._anchors += new
            self._draw(new, self._fewest, self._evidence)
            self._look()
            if not self.ratios or self.verdict == "violated":
                return
            self._avoid_ceiling_and_floor()
            kept = [candidate for candidate in self._anchors if self.in_range[candidate]]
            if len(kept) >= wanted or not self.in_range.any():
                return

    def _avoid_ceiling_and_floor(self) -> None:
        count = len(self.candidates)
        variables = dict(self.known) | self._measured_nearby()
        if (ratio := self._fitted) is not None:
            too_high, too_low = ratio.out_of_range(ratio.predict(variables, self.candidates.settings, count)[0])
            self.in_range = ~(too_high | too_low)
            return
        # With too few usable anchors to fit the law, keep the half that the bare formula puts further away.
        first = self.ratios[0]
        away = np.sign(int(first.on_floor.sum()) - int(first.saturated.sum() + first.mostly_failed.sum()))
        logs = away * np.nan_to_num(self.model.logs(variables, self.model.guess, count))
        self.in_range &= logs >= np.median(logs[self.in_range])

    def _measured_nearby(self) -> dict[str, Array]:
        """For each candidate, what was measured in the nearest trial that finished."""
        rows = _joined(self._evidence)
        if not rows.measured:
            return {}
        finished = rows[~np.isnan(rows.values)]
        rows = finished if len(finished.values) else rows
        tried, firsts = np.unique(rows.candidate, return_index=True)
        places = self.candidates.places
        nearest = np.linalg.norm(places[:, None] - places[tried], axis=2).argmin(axis=1)
        return {name: values[firsts][nearest] for name, values in rows.measured.items()}

    def _scan(self) -> None:
        ratio = self._fitted
        assert ratio is not None
        variances = np.bincount(ratio.data.point, ratio.curve.residuals**2) * ratio.curve.counts
        scatter = math.sqrt(np.median(variances[ratio.in_trend]))
        trials = int(np.clip(math.ceil((scatter / _SCAN_ERROR) ** 2), 1, _MOST_SCAN_TRIALS))
        first = np.flatnonzero(self.in_range)[: self.candidates.scan_size]
        unseen = np.setdiff1d(first, self._anchors)
        # Half the slack, so that a setting that strays by all of it is rarely missed.
        worrying = math.log(self.rule.slack) / 2
        strays, wild = self._strays(ratio, unseen, trials)
        self.scanned = unseen
        self.scan_reach = math.exp(2 * worrying + 2 * scatter / math.sqrt(trials))
        strays, wild_again = self._strays(ratio, strays[strays > worrying].nlargest(_RETRIED).index, 3 * trials)
        suspects = strays[strays > worrying].nlargest(_SUSPECTS).index.tolist()
        for rows in wild + wild_again:
            if len(suspects) < 2 * _SUSPECTS:
                suspects = list(dict.fromkeys([*suspects, int(rows.candidate[0])]))
        if suspects:
            self._draw(suspects, 2 * self._fewest, self._evidence)
            self._evidence += [rows[np.isin(rows.candidate, suspects)] for rows in wild + wild_again]
            self._look()
        self._is_scanned = True

    def _strays(self, ratio: Ratio, chosen: Sequence[int] | Array, trials: int) -> tuple[pd.Series, list[Batch]]:
        """Try candidates. Returns how far each strays against the law, and the trials that failed or went wild."""
        batches: list[Batch] = []
        self._draw(chosen, trials, batches)
        if not batches:
            return pd.Series([], dtype=float), []
        rows = _joined(batches)
        settings = self.candidates[rows.candidate].settings
        reference = ratio.predict(self._variables(rows), settings, len(rows.values))[1]
        failed = np.isnan(rows.values)
        ratios = pd.Series(np.where(failed, np.inf, rows.values * np.exp(-reference)))
        is_wild = failed | ((ratios.to_numpy() > _WILD) & (self.rule.side != "lower"))
        means = ratios.groupby(rows.candidate).mean().clip(lower=np.finfo(np.float64).tiny)
        strays = pd.Series(self.rule.excess(np.log(means.to_numpy())), means.index).mask(means == np.inf, np.inf)
        return strays, [rows[is_wild & (rows.candidate == own)] for own in pd.unique(rows.candidate[is_wild])]

    def _add_trials(self) -> bool:
        """Double the trials that most narrow the open intervals for their cost. Returns whether any would."""
        undecided = [ratio for ratio in self.ratios if ratio.verdict == "inconclusive" and not ratio.flaws]
        if all(ratio.is_hopeless for ratio in undecided):
            return False
        counts = undecided[0].curve.counts
        doubled = np.zeros(len(counts), dtype=bool)
        for ratio in undecided:
            doubled |= ratio.resting | ratio.has_few_trials
            variances = np.bincount(ratio.data.point, ratio.curve.residuals**2)
            # Few trials can agree by chance, so no point is taken to scatter less than most do.
            variances = np.maximum(variances, np.median(variances * counts) / counts)
            for departure in np.flatnonzero(ratio.open):
                shares = ratio.departures.row(int(departure)) ** 2 * variances
                order = np.argsort(-shares / (counts * self.costs[self.points]))
                before = np.cumsum(shares[order]) - shares[order]
                doubled[order[before < _VARIANCE_HALVED * shares.sum()]] = True
        # Sizes are rounded to a few, since each is a batch of its own.
        sizes = self._fewest * 2 ** np.round(np.log2(np.maximum(counts / self._fewest, 1))).astype(int)
        for size in np.unique(sizes[doubled]):
            self._draw(self.points[doubled & (sizes == size)], int(size), self._evidence)
        return bool(doubled.any())
