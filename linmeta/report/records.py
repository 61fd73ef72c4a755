"""An outcome as the plain values that results.json holds and the page shows."""

import math
from dataclasses import fields
from typing import Any

from linmeta.stats.verdicts import Check
from linmeta.theory.claim import Outcome, Run


def record_of(outcome: Outcome, run: Run) -> dict[str, Any]:
    """The verdict, every check, and the command that repeats the run."""
    claim = outcome.claim
    evidence = outcome.evidence
    if claim.experiment.__module__.startswith("linmeta."):
        command = f"linmeta verify {claim.name} --seed {run.seed}{' --full' * run.full}"
        command += f" --device {run.device}" if run.device else ""
    else:
        name = getattr(claim.experiment, "__name__", "claim")
        command = f"linmeta.verify({name}, seed={run.seed}, full={run.full}, device={run.device!r})"
    return {
        "claim": claim.name,
        "verdict": outcome.verdict,
        "finding": outcome.finding,
        "documented": claim.expected,
        "control": outcome.control,
        "contradicts": outcome.contradicts,
        "flag": outcome.flag,
        "source": claim.source,
        "work": claim.source.partition(",")[0],
        "statement": claim.statement,
        "formula": claim.formula,
        "checks": [_check(name, check) for name, check in evidence.checks.items()],
        "controls": [_check(name, check) for name, check in evidence.controls.items()],
        "positive_controls": [_check(name, check) for name, check in evidence.positive_controls.items()],
        "notes": [_check(name, check) for name, check in evidence.notes.items()],
        "conditions": {str(name): _plain(value) for name, value in evidence.conditions.items()},
        "seconds": round(outcome.seconds, 2),
        "command": command,
    }


def _check(name: str, check: Check) -> dict[str, Any]:
    values = {field.name: _plain(getattr(check, field.name)) for field in fields(check) if field.compare}
    return {"name": str(name), "measured": check.measured, "latex": check.latex} | values


def _plain(value: Any) -> Any:
    """A value as strict JSON has it, with null for what is not finite."""
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
