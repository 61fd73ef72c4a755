"""Runs claims, and gathers their outcomes."""

import difflib
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pandas as pd

from linmeta.backends.devices import find_device
from linmeta.core.parameters import check_count
from linmeta.core.progress import progress_bar
from linmeta.report.files import write_report
from linmeta.report.folder import ReportFolder
from linmeta.report.schedule import run_all
from linmeta.theory import catalogue
from linmeta.theory.claim import Claim, Outcome, Run

_COLUMNS = ["claim", "verdict", "finding", "documented", "control", "seconds", "flag"]


@dataclass(frozen=True, repr=False)
class Report:
    """What `verify` found.

    Attributes
    ----------
    outcomes : dict of str to Outcome
    errors : dict of str to str
        The claims whose experiment raised, with the error.
    """

    outcomes: dict[str, Outcome]
    errors: dict[str, str]

    @property
    def passed(self) -> bool:
        """Whether every claim ran and got its expected verdict, and every control its own."""
        return self.status == "passed"

    @property
    def status(self) -> Literal["passed", "failed", "inconclusive"]:
        """It is "failed" if a claim raised or contradicts what was expected, and else "inconclusive" if one is."""
        if self.errors or any(outcome.contradicts for outcome in self.outcomes.values()):
            return "failed"
        return "passed" if all(outcome.passed for outcome in self.outcomes.values()) else "inconclusive"

    def table(self) -> pd.DataFrame:
        """One row a claim."""
        finished = [
            {
                "claim": name,
                "verdict": outcome.verdict,
                "finding": outcome.finding,
                "documented": outcome.claim.expected,
                "control": outcome.control,
                "seconds": round(outcome.seconds, 1),
                "flag": outcome.flag,
            }
            for name, outcome in self.outcomes.items()
        ]
        raised = [{"claim": name, "verdict": "error", "flag": message} for name, message in self.errors.items()]
        return pd.DataFrame(finished + raised, columns=_COLUMNS).fillna({"seconds": 0.0}).fillna("")

    def __repr__(self) -> str:
        return str(self.table().to_string(index=False))

    def _repr_html_(self) -> str:
        return str(self.table().to_html(index=False))


def verify(
    claims: Iterable[Claim | str] | Claim | str = (),
    *,
    full: bool = False,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    n_jobs: int = -1,
    device: str | None = None,
    progress: bool = True,
) -> Report:
    """Run the experiments of some claims, and judge them.

    Parameters
    ----------
    claims : Claim or str, or several
        Your own claims, or built-in ones by their names or the start of them. By default all the built-in ones.
    full : bool
        Run the larger experiments.
    seed : int
    out : path-like, optional
        A folder for ``report.html``, ``results.json``, and the figures and tables. No file is replaced that
        linmeta did not write, or that has been changed since.
    n_jobs, device, progress
        As in `sweep`.
    """
    chosen = _choose([claims] if isinstance(claims, Claim | str) else list(claims))
    run = Run(check_count("seed", seed, 0), full, n_jobs, device)
    find_device(device)
    folder = None if out is None else ReportFolder(Path(out))
    finished = run_all(chosen, run)
    results = dict(progress_bar(finished, enabled=progress, total=len(chosen), unit="claim", leave=False))
    report = Report(outcomes={}, errors={})
    for claim in chosen:
        if isinstance(result := results[claim.name], Outcome):
            report.outcomes[claim.name] = replace(result, claim=claim)  # the claim itself, not a worker's copy
        else:
            report.errors[claim.name] = result
    if folder is not None:
        write_report(folder, list(report.outcomes.values()), report.errors, run)
    return report


def _choose(wanted: list[Claim | str]) -> list[Claim]:
    known = {} if wanted and all(isinstance(request, Claim) for request in wanted) else catalogue.claims()
    chosen: dict[str, Claim] = {}
    for request in wanted or known.values():
        if isinstance(request, Claim):
            matches = [request]
        elif request in known:
            matches = [known[request]]
        elif not (matches := [claim for name, claim in known.items() if name.startswith(f"{request}-")]):
            close = difflib.get_close_matches(str(request), known, 1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise ValueError(f"There is no claim {request!r}. {hint}`linmeta claims` lists them.")
        for claim in matches:
            if chosen.setdefault(claim.name, claim) is not claim:
                raise ValueError(f"Two claims are named {claim.name!r}.")
    return list(chosen.values())
