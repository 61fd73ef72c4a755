"""The report's files: one self-contained page, the results as JSON, and each claim's figure and tables."""

import base64
import json
import math
import platform
import re
from dataclasses import fields
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

import linmeta
from linmeta.experiments.verdicts import VERDICT_COLOURS, Check
from linmeta.theory.claim import Outcome, Run

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "pandas")


def check_folder(folder: Path) -> None:
    """Make the folder, and refuse one whose ``report.html`` or ``results.json`` linmeta did not write."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Name a folder for the report.")
    for name, mark in (("report.html", b'content="linmeta'), ("results.json", b'"linmeta":')):
        if (folder / name).exists() and mark not in (folder / name).read_bytes():
            raise ValueError(f"{folder / name} is not linmeta's, and is left as it is. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)


def write_report(folder: Path, outcomes: list[Outcome], errors: dict[str, str], run: Run) -> None:
    versions = {"linmeta": linmeta.__version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in _LIBRARIES}
    shared = {"seed": run.seed, "full": run.full, "device": run.device or "cpu", "versions": versions}
    results = [_result(outcome, run) | _save_tables(folder, outcome) | shared for outcome in outcomes]
    failures = [{"claim": name, "verdict": "error", "error": message} | shared for name, message in errors.items()]
    (folder / "results.json").write_text(json.dumps(results + failures, indent=1), encoding="utf-8")
    drawn = [outcome for outcome in outcomes if outcome.evidence.draw is not None]
    figures = {outcome.claim.name: _save_figure(folder, outcome) for outcome in drawn}
    template = jinja2.Environment(loader=jinja2.PackageLoader("linmeta", "report"), autoescape=True).get_template(
        "report.html"
    )
    date = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    page = template.render(
        results=results, errors=errors, figures=figures, colours=VERDICT_COLOURS, date=date, **shared
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def _result(outcome: Outcome, run: Run) -> dict[str, Any]:
    claim, evidence = outcome.claim, outcome.evidence
    if claim.experiment.__module__.startswith("linmeta."):
        command = f"linmeta verify {claim.name} --seed {run.seed}{' --full' * run.full}"
        command += f" --device {run.device}" if run.device else ""
    else:
        name = getattr(claim.experiment, "__name__", "claim")
        command = f"linmeta.verify({name}, seed={run.seed}, full={run.full}, device={run.device!r})"
    return {
        "claim": claim.name,
        "verdict": outcome.verdict,
        "documented": claim.expected,
        "control": outcome.control,
        "contradicts": outcome.contradicts,
        "flag": outcome.flag,
        "source": claim.source,
        "statement": claim.statement,
        "checks": [_check(name, check) for name, check in evidence.checks.items()],
        "controls": [_check(name, check) for name, check in evidence.controls.items()],
        "notes": [_check(name, check) for name, check in evidence.notes.items()],
        "conditions": {str(name): _plain(value) for name, value in evidence.conditions.items()},
        "seconds": round(outcome.seconds, 2),
        "command": command,
    }


def _check(name: str, check: Check) -> dict[str, Any]:
    own = {field.name: _plain(getattr(check, field.name)) for field in fields(check) if field.compare}
    return {"name": str(name), "measured": check.measured} | own


def _plain(value: Any) -> Any:
    """A value as strict JSON has it, with null for what is not finite."""
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _save_tables(folder: Path, outcome: Outcome) -> dict[str, list[str]]:
    paths: list[str] = []
    for name, table in outcome.evidence.tables.items():
        stem = f"tables/{outcome.claim.name}.{re.sub(r'[^A-Za-z0-9]+', '-', str(name)).strip('-')}"
        paths.append(f"{stem}.csv" if f"{stem}.csv" not in paths else f"{stem}.{len(paths)}.csv")
        (folder / "tables").mkdir(exist_ok=True)
        texts = {column: table[column].map(_inert) for column in table if table[column].dtype.kind == "O"}
        safe = pd.DataFrame({column: texts.get(column, table[column]) for column in table})
        safe.rename(columns=_inert).to_csv(folder / paths[-1], index=False)
    return {"tables": paths}


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _save_figure(folder: Path, outcome: Outcome) -> str:
    figure, path = (Figure(figsize=(6.0, 4.2), layout="constrained"), folder / "figures" / f"{outcome.claim.name}.png")
    assert outcome.evidence.draw is not None
    outcome.evidence.draw(figure)
    path.parent.mkdir(exist_ok=True)
    figure.savefig(path, dpi=110, pil_kwargs={"compress_level": 3})
    return base64.b64encode(path.read_bytes()).decode()
