"""Shares claims among the workers, and keeps one claim's error from costing the others."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import joblib

from linmeta.theory.claim import Claim, Outcome, Run

_FILES_A_WORKER = 4  # with fewer, the longest would leave the other workers idle


def run_all(claims: list[Claim], run: Run) -> Iterator[tuple[str, Outcome | str]]:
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
