"""An estimator, a problem, a formula and ranges go in. A verdict comes out."""

import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sympy.logic.boolalg import Boolean

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count, check_number
from linmeta.experiments.budget import Budget
from linmeta.experiments.ranges import Candidates, Ranges, candidates_in
from linmeta.experiments.scoring import Scoring
from linmeta.experiments.search import Batch, OutOfBudget, Search
from linmeta.experiments.sweep import AllTrialsFailed, sweep
from linmeta.problems.method import Estimator
from linmeta.problems.protocol import Problem, SubspaceProblem, fields_of, is_dataclass_instance, with_fields
from linmeta.stats import tables
from linmeta.stats.constants import Model
from linmeta.stats.controls import plant_departures
from linmeta.stats.formulas import Conditions, Formula, are_met, names_in, parse, parse_conditions
from linmeta.stats.intervals import describe_failure_rate, unexcluded_failure_rate
from linmeta.stats.law import Law, describe, describe_ranges
from linmeta.stats.rates import Side
from linmeta.stats.ratios import Rule
from linmeta.stats.summaries import Summary

_KEPT = 512  # candidates that meet the conditions; a problem is built for each


@dataclass(frozen=True, repr=False, kw_only=True, eq=False)
class Finding(Law):
    """The `Law` that `check` arrived at.

    Attributes
    ----------
    table : DataFrame
        Every trial, as from `sweep`. Trials that may share data have one number.
    counterexample : problem or None
        If the law is violated, the problem at the worst setting. Its ``repr`` rebuilds it. ``worst`` also has any
        parameters of the estimator.
    control : Law or None
        If the law holds, the verdict on the same trials with a departure planted in them.
    detectable : dict of str to float
        If the law holds, the smallest error in each variable's exponent that was planted and rejected.
    detectable_factor : float
        The same for a factor at one setting.
    seconds : float
    """

    table: pd.DataFrame
    counterexample: Any
    control: Law | None
    detectable: Mapping[str, float]
    detectable_factor: float
    seconds: float

    def _lines(self) -> list[str]:
        found = [] if self.counterexample is None else [f"counterexample: {self.counterexample!r}"]
        return super()._lines() + found


def check(
    estimator: Estimator,
    problem: Problem | SubspaceProblem,
    formula: Formula,
    *,
    over: Ranges,
    side: Side = "both",
    where: Conditions = None,
    constants: Iterable[str] = (),
    measure: Mapping[str, Callable[..., float]] | None = None,
    seconds: float = 60,
    seed: int = 0,
    of: Summary | None = None,
    logs: float = 0,
    tolerance: float = 0.05,
    slack: float = 1.5,
    toward: Mapping[str, float] | None = None,
    floor: float = 1e-9,
    ceiling: tables.Ceiling = "auto",
    metric: str | Callable[..., float] | None = None,
    **options: Any,
) -> Finding:
    """Look for the place where an estimator's error breaks a formula, and stop when the verdict is decided.

    The rule is that of `check_law`. A few settings far apart are repeated, and many more are scanned once. The
    worst of those are judged on fresh draws. Trials are added where they narrow an open interval most for their
    cost, and the k-th look at the results takes 1 / (k (k + 1)) of the 5% risk.

    Parameters
    ----------
    estimator, problem
        One of each, as `sweep` takes them.
    formula : str or sympy.Expr
        A name is a constant, a key of ``over`` or ``measure``, a field of the problem, or a number that the
        problem's samples have as an attribute, such as ``lambda_r``.
    over : dict of name to (low, high), or to a list of values
        Up to 12 fields of the problem or parameters of the estimator. Ranges are searched on log axes.
    side, constants, of, logs, tolerance, slack, toward, floor, ceiling
        As in `check_law`.
    where : str, SymPy condition or a list of them, optional
        The theorem's conditions. No setting that fails them is run. A trial is dropped if it fails one on a
        measured quantity.
    measure : dict of name to callable, optional
        More quantities for the formula and the conditions, each written like a metric of `sweep`.
    seconds : float
        No batch of trials starts if it is expected to end later than this. The wait for numba to compile, on
        this machine, does not count.
    seed : int
        Fixes the whole search, unless ``seconds`` cuts it short.
    metric : str or callable, optional
        One of the problem's own scores, such as "excess_risk", or a function as in `sweep`.
    **options
        For `sweep`, such as ``n_jobs``, ``store`` and ``device``.

    Returns
    -------
    Finding
    """
    started = time.monotonic()
    budget = Budget(check_number("seconds", seconds, above=True))
    seed = check_count("seed", seed, 0)
    model = Model(parse(formula), constants, free_terms=side != "both")
    conditions = parse_conditions(where)
    if not is_dataclass_instance(problem):
        raise ValueError(f"problem must be a dataclass, such as a LinearProblem; got {type(problem).__name__}.")
    column, function = (metric, None) if isinstance(metric, str) else ("error", metric)
    fields = fields_of(problem)
    notes = pd.DataFrame([{**fields, **Scoring(function).notes(problem)}])
    floor = tables.floor_of(notes, floor)
    rule = Rule(side, of, logs, tolerance, slack, floor, tables.ceiling_of(notes, column, ceiling), toward or {})
    if isinstance(estimator, Mapping | list | tuple):
        raise ValueError("check takes one estimator. Call it once for each.")
    if chosen := options.keys() & {"vary", "trials"}:
        raise ValueError(f"check chooses {chosen.pop()}= itself. Give it over= and seconds=.")
    candidates = candidates_in(over, fields, seed)
    if clash := [name for name in model.named if name in fields or name in over]:
        raise ValueError(f"{clash[0]!r} is both a constant and a setting. Rename the constant.")
    if unknown := [name for name in rule.toward if name not in over]:
        raise ValueError(f"toward names {unknown[0]!r}, which is not in over.")

    names = list(dict.fromkeys([*model.variables, *names_in(*conditions)]))
    set_names = [name for name in names if name in fields or name in over]
    beforehand = [condition for condition in conditions if set(names_in(condition)) <= set(set_names)]
    candidates = candidates[are_met(beforehand, _known(candidates, fields, set_names), len(candidates))]
    if not len(candidates):
        raise ValueError(f"No setting in over meets where={where!r}.")
    candidates, problems = _buildable(candidates[:_KEPT], problem)
    known = _known(candidates, fields, set_names)
    _require_positive(model, known, candidates)
    costs = np.array([max(getattr(own, "nbytes", 1), 1) for own in problems], dtype=np.float64)
    measures = _measures([name for name in names if name not in set_names], measure or {}, problems[costs.argmin()])

    if function is not None or measures:
        options["metric"] = measures | ({} if function is None else {"error": function})
    sweeps = _Sweeps(
        estimator, problem, candidates, costs, known, conditions, column, list(measures), options, seed, budget
    )
    search = Search(candidates, costs, known, model, rule, sweeps.run)
    search.decide()
    table = pd.concat(sweeps.tables, ignore_index=True)
    if not search.ratios:
        raise ValueError(f"No trial met where={where!r}.")
    return _finding(search, table, column, problems, started)


def _known(candidates: Candidates, fields: Mapping[str, Any], names: Sequence[str]) -> dict[str, Array]:
    """The value of each name at each candidate."""
    fixed = {name: [fields[name]] * len(candidates) for name in names if name not in candidates.settings}
    frame = pd.DataFrame({**candidates.settings, **fixed})
    return {name: tables.numbers(frame, name) for name in names}


def _buildable(candidates: Candidates, problem: Any) -> tuple[Candidates, list[Any]]:
    """The candidates that the problem accepts, which those with r > d for one are not, and their problems."""
    problems = {}
    for at in range(len(candidates)):
        try:
            problems[at] = with_fields(problem, candidates.setting(at))
        except ValueError as error:
            refusal = error
    if not problems:
        raise ValueError(f"The problem accepts no setting in over. {refusal}")
    return candidates[np.array(list(problems))], list(problems.values())


def _require_positive(model: Model, known: Mapping[str, Array], candidates: Candidates) -> None:
    """Refuse now a formula that would be refused after the trials."""
    if model.named or not set(model.variables) <= known.keys():
        return
    undefined = ~np.isfinite(model.logs(known, model.guess, len(candidates)))
    if undefined.any():
        raise model.undefined_at(str(candidates.setting(int(undefined.argmax()))))


@dataclass(frozen=True)
class SampleAttribute:
    """A metric that reads a number off the trial's sample."""

    name: str

    def __call__(self, estimate: object, truth: object, data: object) -> float:
        return float(getattr(data, self.name))


def _measures(
    names: Sequence[str], given: Mapping[str, Callable[..., float]], problem: Any
) -> dict[str, Callable[..., float]]:
    others = [name for name in names if name not in given]
    sample = problem.sample(0) if others else None
    for name in others:
        if not isinstance(getattr(sample, name, None), Real):
            raise ValueError(
                f"{name!r} is no constant, no field of the problem, no key of over or measure, and no number that "
                "the problem's samples have."
            )
    return {**given, **{name: SampleAttribute(name) for name in others}}


@dataclass
class _Sweeps:
    """Runs a search's batches through `sweep`, each on a seed of its own, while the budget lasts."""

    estimator: Estimator
    problem: Problem | SubspaceProblem
    candidates: Candidates
    costs: Array
    known: Mapping[str, Array]
    conditions: Sequence[Boolean]
    column: str
    measured: Sequence[str]
    options: Mapping[str, Any]
    seed: int
    budget: Budget
    tables: list[pd.DataFrame] = dataclasses.field(default_factory=list)
    numbered: int = 0

    def run(self, chosen: Array, trials: int) -> Batch:
        cost = trials * self.costs[chosen].sum()
        if not self.budget.allows(cost):
            raise OutOfBudget
        seed = int(np.random.SeedSequence([self.seed, len(self.tables)]).generate_state(1)[0])
        vary = [{name: [value] for name, value in self.candidates.setting(at).items()} for at in chosen]
        with self.budget.spend(cost), warnings.catch_warnings():
            warnings.simplefilter("ignore", AllTrialsFailed)  # the verdict reports failures
            table = sweep(self.estimator, self.problem, vary, trials=trials, seed=seed, **self.options)
        self.tables.append(table.assign(trial=table["trial"] + self.numbered))
        self.numbered += trials

        if self.column not in table and (table["status"] == "failed").all():
            table[self.column] = self.tables[-1][self.column] = math.nan
        tables.require_columns(table, self.column)
        values, failed = tables.scores(table, self.column)
        limit = f"{self.column}_limit"
        batch = Batch(
            np.repeat(chosen, trials),
            table["trial"].to_numpy(),
            np.where(failed, np.nan, values),
            {name: tables.numbers(table, name) for name in self.measured},
            tables.numbers(table, limit) if limit in table else None,
        )
        variables = {name: own[batch.candidate] for name, own in self.known.items()} | dict(batch.measured)
        return batch[are_met(self.conditions, variables, len(table))]


def _finding(search: Search, table: pd.DataFrame, column: str, problems: Sequence[Any], started: float) -> Finding:
    fields = describe(search.ratios, column)
    ratio = fields["_ratio"]
    verdict = search.verdict
    reasons = [fields["reason"].removesuffix(describe_failure_rate(fields["failure_rate"])).strip()]
    control = None
    detectable: dict[str, float] = {}
    factor = math.inf
    if verdict == "holds":
        controls = plant_departures(ratio)
        detectable = controls.exponents
        factor = max(controls.factor, search.scan_reach)
        if controls.rejected:
            control = Law(**describe(controls.rejected, column))
            reasons.append(_describe_reach(detectable, factor))
        else:
            verdict = "inconclusive"
            reasons = ["No planted departure was rejected, so this check could not have failed."]
    elif fields["verdict"] == "holds":
        reasons = ["The law holds at the repeated settings, but the scan of the others did not finish."]
    if search.ended_early:
        reasons.append("The budget ended first. Raise seconds, or narrow the ranges.")
    failed = tables.scores(table, column)[1]
    if not search.in_range.all() and not failed.all():
        reasons.append(f"{1 - search.in_range.mean():.0%} of the ranges lie too near the ceiling or the floor to try.")
    if failed.any():
        messages = table.loc[failed, "message"]
        reasons.append(f"Of all {len(table)} trials {failed.sum()} failed. {messages.iloc[0]}".strip())
    draws = pd.Series(failed).groupby(table["trial"]).any()
    overall = unexcluded_failure_rate(int(draws.sum()), len(draws))
    reasons.append(
        f"These trials cannot exclude failures in {overall:.1%} of all runs, or {fields['failure_rate']:.0%} at one "
        "of the repeated settings."
    )

    tried = np.union1d(search.points[~ratio.set_aside], search.scanned)
    ranges = describe_ranges(search.candidates[tried].settings)
    fields["tried"] = ", ".join([*ranges, f"{len(tried)} settings", f"{len(table)} trials"])
    fields["verdict"] = verdict
    fields["reason"] = " ".join(reasons)
    return Finding(
        **fields,
        table=table,
        counterexample=problems[search.points[ratio.worst_point]] if verdict == "violated" else None,
        control=control,
        detectable=detectable,
        detectable_factor=factor,
        seconds=time.monotonic() - started,
    )


def _describe_reach(exponents: Mapping[str, float], factor: float) -> str:
    seen = [f"an exponent of {name} off by {size:g}" for name, size in exponents.items() if size < math.inf]
    if factor < math.inf:
        seen.append(f"a factor of {factor:.2g} on a twentieth of the ranges")
    return f"It would have seen {', or '.join(seen)}."
