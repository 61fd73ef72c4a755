"""Runs claims, and gathers their outcomes."""

import difflib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import joblib
import pandas as pd

from linmeta.backends.devices import find_device
from linmeta.core.parameters import check_count
from linmeta.core.progress import progress_bar
from linmeta.report.files import write_report
from linmeta.report.folder import ReportFolder
from linmeta.theory import catalogue
from linmeta.theory.claim import Claim, Outcome, Run

_FILES_A_WORKER = 4  # with fewer, the longest would leave the other workers idle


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
        rows: list[tuple[str, str, str, str, str, float, str]] = [
            (name, own.verdict, own.finding, own.claim.expected, own.control, round(own.seconds, 1), own.flag)
            for name, own in self.outcomes.items()
        ]
        rows += [(name, "error", "", "", "", 0.0, message) for name, message in self.errors.items()]
        return pd.DataFrame(rows, columns=["claim", "verdict", "finding", "documented", "control", "seconds", "flag"])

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
    run, report = Run(check_count("seed", seed, 0), full, n_jobs, device), Report({}, {})
    find_device(device)
    folder = None if out is None else ReportFolder(Path(out))
    finished = _run_all(chosen, run)
    results = dict(progress_bar(finished, enabled=progress, total=len(chosen), unit="claim", leave=False))
    for claim in chosen:
        if isinstance(result := results[claim.name], Outcome):
            report.outcomes[claim.name] = replace(result, claim=claim)  # the claim itself, not a worker's copy
        else:
            report.errors[claim.name] = result
    if folder is not None:
        write_report(folder, list(report.outcomes.values()), report.errors, run)
    return report


def _run_all(claims: list[Claim], run: Run) -> Iterator[tuple[str, Outcome | str]]:
    """Each claim's outcome, or its error, as it finishes.

    The quick built-in experiments are too small to keep several workers busy, so there each worker takes whole claims.
    """
    if len(claims) == 1:
        yield claims[0].name, claims[0].run(run)  # with no other work to lose, an error is raised
        return
    by_file = defaultdict(list)  # the claims of a file share their experiments
    for claim in claims:
        by_file[claim.experiment.__module__].append(claim)
    workers = joblib.effective_n_jobs(run.n_jobs)
    are_quick = not run.full and run.device is None and all(name.startswith("linmeta.") for name in by_file)
    if not (are_quick and 1 < workers <= len(by_file) / _FILES_A_WORKER):
        yield from (_attempt(claim, run) for claim in claims)
        return
    # From both ends of the list in turn, so that the workers start on different papers and compile different kernels.
    names = dict.fromkeys(name for pair in zip(by_file, reversed(by_file), strict=True) for name in pair)
    jobs = (joblib.delayed(_attempt_all)(by_file[name], replace(run, n_jobs=1)) for name in names)
    for results in joblib.Parallel(workers, batch_size=1, return_as="generator_unordered")(jobs):
        yield from results


def _attempt_all(claims: list[Claim], run: Run) -> list[tuple[str, Outcome | str]]:
    return [_attempt(claim, run) for claim in claims]


def _attempt(claim: Claim, run: Run) -> tuple[str, Outcome | str]:
    try:
        return claim.name, claim.run(run)
    except Exception as error:  # the others' work is not lost
        return claim.name, f"{type(error).__name__}: {error}"


def _choose(wanted: list[Claim | str]) -> list[Claim]:
    known = {} if wanted and all(isinstance(own, Claim) for own in wanted) else catalogue.claims()
    chosen: dict[str, Claim] = {}
    for own in wanted or known.values():
        if isinstance(own, Claim):
            matches = [own]
        elif own in known:
            matches = [known[own]]
        elif not (matches := [claim for name, claim in known.items() if name.startswith(f"{own}-")]):
            close = difflib.get_close_matches(str(own), known, 1)
            hint = f"Did you mean {close[0]!r}? " if close else ""
            raise ValueError(f"There is no claim {own!r}. {hint}`linmeta claims` lists them.")
        for claim in matches:
            if chosen.setdefault(claim.name, claim) is not claim:
                raise ValueError(f"Two claims are named {claim.name!r}.")
    return list(chosen.values())
