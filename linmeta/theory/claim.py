"""A claim: a statement, an experiment that checks it, and a negative control that the same check must reject."""

import re
import time
import warnings
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING, Any, TypeVar, get_args

import joblib
import numpy as np
import pandas as pd

from linmeta.experiments.sweep import AllTrialsFailed, sweep
from linmeta.stats.verdicts import Check, Verdict, badge

if TYPE_CHECKING:
    from matplotlib.figure import Figure

T = TypeVar("T")
Item = TypeVar("Item")

_UNDECIDED = "undecided"


@dataclass(frozen=True, eq=False)
class Run:
    """The settings that a claim's experiment runs under.

    Attributes
    ----------
    seed : int
    full : bool
        Whether to run the larger experiments.
    n_jobs : int
        As in joblib.
    device : {None, "cpu", "cuda"}
    """

    seed: int = 0
    full: bool = False
    n_jobs: int = -1
    device: str | None = None
    _results: dict[Callable[["Run"], object], Any] = field(default_factory=dict, init=False, repr=False)

    def size(self, quick: T, full: T) -> T:
        """The one of two sizes that this run asks for."""
        return full if self.full else quick

    def rng(self, label: str) -> np.random.Generator:
        """A generator that depends only on the run's seed and the label."""
        return np.random.default_rng([self.seed, zlib.crc32(label.encode())])

    def sweep(self, *args: Any, **options: Any) -> pd.DataFrame:
        """`linmeta.sweep` with this run's seed, workers and device."""
        with warnings.catch_warnings(action="ignore", category=AllTrialsFailed):  # the checks report failures
            return sweep(*args, **self.sweep_options | options)

    @property
    def sweep_options(self) -> dict[str, Any]:
        """This run's settings, as keywords for `sweep` and `sample_complexity`."""
        return {"seed": self.seed, "n_jobs": self.n_jobs, "device": self.device, "progress": False}

    def map(self, function: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
        """``function(item)`` for each item, on this run's workers."""
        return list(joblib.Parallel(self.n_jobs)(joblib.delayed(function)(item) for item in items))

    def shared(self, experiment: Callable[["Run"], T]) -> T:
        """``experiment(run)``, computed once in this run however many claims ask for it."""
        if experiment not in self._results:
            self._results[experiment] = experiment(self)
        return self._results[experiment]


@dataclass(frozen=True)
class Evidence:
    """What an experiment found.

    Attributes
    ----------
    checks : dict of str to Check
        Together they give the claim's verdict.
    controls : dict of str to Check
        The same checks on cases known to be wrong. Each must be "violated".
    notes : dict of str to Check
        Further measurements, which are reported but decide nothing.
    conditions : dict of str to float or str
        The statement's conditions, as measured on the instances that were run.
    tables : dict of str to DataFrame
        Raw results, saved as CSV.
    draw : callable, optional
        ``draw(figure)`` fills an empty matplotlib Figure, and may resize it.
    positive_controls : dict of str to Check
        The same checks on cases known to be right. Each must hold, which shows that a violation is no artefact.
    """

    checks: Mapping[str, Check]
    controls: Mapping[str, Check]
    notes: Mapping[str, Check] = field(default_factory=dict)
    conditions: Mapping[str, float | str] = field(default_factory=dict)
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    draw: Callable[["Figure"], object] | None = None
    positive_controls: Mapping[str, Check] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.checks or not self.controls:
            raise ValueError("Evidence needs at least one check and one negative control.")
        for checks in self.by_role().values():
            for name, check in checks.items():
                if not isinstance(check, Check):
                    raise ValueError(f"{name!r} is a {type(check).__name__}, not the result of a check_ function.")

    def by_role(self) -> dict[str, Mapping[str, Check]]:
        """All the checks, under the name of their role."""
        return {
            "check": self.checks,
            "control": self.controls,
            "positive control": self.positive_controls,
            "note": self.notes,
        }


@dataclass(frozen=True, repr=False)
class Outcome:
    """A claim with the evidence of one run.

    Attributes
    ----------
    claim : Claim
    evidence : Evidence
    seconds : float
    """

    claim: "Claim"
    evidence: Evidence
    seconds: float

    @property
    def control(self) -> str:
        """Whether the controls were "rejected", one "slipped through", or one was "inconclusive"."""
        verdicts = {check.verdict for check in self.evidence.controls.values()}
        if verdicts - {"violated", "inconclusive"}:
            return "slipped through"
        return "inconclusive" if "inconclusive" in verdicts else "rejected"

    @property
    def verdict(self) -> Verdict:
        """The worst verdict among the checks.

        Nothing holds unless the negative controls were rejected, and nothing is violated unless the positive
        controls hold.
        """
        verdicts = {check.verdict for check in self.evidence.checks.values()}
        if "violated" in verdicts:
            return "violated" if self._positive_verdicts <= {"holds"} else "inconclusive"
        if verdicts == {"vacuous"}:
            return "vacuous"
        return "holds" if "inconclusive" not in verdicts and self.control == "rejected" else "inconclusive"

    @property
    def finding(self) -> str:
        """The verdict, with a violation called "refuted" if the claim is faithful, or else "not reproduced here"."""
        if self.verdict != "violated":
            return self.verdict
        return "refuted" if self.claim.faithful else "not reproduced here"

    @property
    def flag(self) -> str:
        """Why the claim did not pass, or nothing if it did."""
        if self.control == "slipped through":
            return "a control slipped through"
        if "violated" in self._positive_verdicts:
            return "a positive control failed"
        if self.verdict not in (self.claim.expected, "inconclusive"):
            return "contradicts the documented verdict"
        decided = self.verdict == self.claim.expected and self.control == "rejected"
        return "" if decided and self._positive_verdicts <= {"holds"} else _UNDECIDED

    @property
    def passed(self) -> bool:
        """Whether the claim got its expected verdict, and every control its own."""
        return not self.flag

    @property
    def contradicts(self) -> bool:
        """Whether a control or the claim got a decided verdict other than the expected one."""
        return self.flag not in ("", _UNDECIDED)

    @property
    def _positive_verdicts(self) -> set[Verdict]:
        return {check.verdict for check in self.evidence.positive_controls.values()}

    def table(self) -> pd.DataFrame:
        """One row for each check, control and note."""
        columns = ("verdict", "quantity", "measured", "target", "tried", "reason")
        return pd.DataFrame(
            {"role": role, "name": name} | {column: getattr(check, column) for column in columns}
            for role, checks in self.evidence.by_role().items()
            for name, check in checks.items()
        )

    def __repr__(self) -> str:
        rows = self.table()[["role", "name", "verdict", "measured", "target"]].to_string(index=False)
        return f"{self.claim.name}: {self.verdict} (control {self.control})\n{rows}"

    def _repr_html_(self) -> str:
        heading = f"<p>{badge(self.verdict)} <b>{escape(self.claim.name)}</b>: {escape(self.claim.statement)}</p>"
        return heading + str(self.table().drop(columns=["tried", "reason"]).to_html(index=False))


@dataclass(frozen=True)
class Claim:
    """A statement with its experiment. Make one with the `claim` decorator.

    Attributes
    ----------
    name, source, statement : str
    expected : {"holds", "violated", "vacuous"}
        The documented verdict. It is compared with the computed one, and never enters it.
    experiment : callable
        Takes a `Run` and returns `Evidence`.
    faithful : bool
        Whether the experiment runs the source's own statement, under all of its assumptions.
    formula : str
        LaTeX.
    """

    name: str
    source: str
    statement: str
    expected: Verdict
    experiment: Callable[[Run], Evidence]
    faithful: bool = False
    formula: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w.-]*", self.name):
            raise ValueError(f"A claim's name names files, so use letters, digits, '-' and '.'; got {self.name!r}.")
        if self.expected not in get_args(Verdict):
            raise ValueError(f"expected must be one of {get_args(Verdict)}; got {self.expected!r}.")

    def run(self, run: Run | None = None) -> Outcome:
        """Run the experiment and judge it."""
        start = time.perf_counter()
        evidence = self.experiment(run or Run())
        if not isinstance(evidence, Evidence):
            raise ValueError(f"Claim {self.name!r} returned {type(evidence).__name__}, not Evidence.")
        return Outcome(self, evidence, time.perf_counter() - start)


def claim(
    name: str, *, source: str, statement: str, expected: Verdict = "holds", faithful: bool = False, formula: str = ""
) -> Callable[[Callable[[Run], Evidence]], Claim]:
    """Turn a function from `Run` to `Evidence` into a `Claim`.

    Parameters
    ----------
    name : str
        Letters, digits, hyphens and full stops.
    source : str
        Where the statement comes from, such as "MUSML, Theorem 3.3". The report groups claims by the part
        before the first comma.
    statement : str
        Plain text.
    expected : {"holds", "violated", "vacuous"}
        The documented verdict.
    faithful : bool
        Whether the experiment runs the source's own statement, under all of its assumptions. Only then does a
        violation refute it. With settings, a problem or a baseline of your own, it is "not reproduced here".
    formula : str
        The bound in LaTeX, without dollar signs. The report typesets it with matplotlib's mathtext.
    """
    return lambda experiment: Claim(name, source, statement, expected, experiment, faithful, formula)
