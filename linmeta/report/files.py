"""The report's files: one self-contained page, the results as JSON, and each claim's figure and tables."""

import base64
import io
import json
import math
import platform
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

import linmeta
from linmeta.report.folder import ReportFolder
from linmeta.report.formulas import typeset
from linmeta.stats.verdicts import VERDICT_COLOURS, Check
from linmeta.theory.claim import Outcome, Run

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "pandas")


def write_report(folder: ReportFolder, outcomes: list[Outcome], errors: dict[str, str], run: Run) -> None:
    versions = {"linmeta": linmeta.__version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in _LIBRARIES}
    shared = {"seed": run.seed, "full": run.full, "device": run.device or "cpu", "versions": versions}
    results = []
    images = {}
    formulas = {}
    for outcome in outcomes:
        name = outcome.claim.name
        result: dict[str, Any] = _result(outcome, run) | {"tables": [], "figure": None, "omitted": []} | shared
        for title, table in outcome.evidence.tables.items():
            with _sparing(result, f"The table {title!r}"):
                stem = re.sub(r"[^A-Za-z0-9]+", "-", str(title)).strip("-")
                result["tables"].append(folder.add(f"tables/{name}.{stem}.csv", _csv(table)))
        if outcome.evidence.draw is not None:
            with _sparing(result, "The figure"):
                image = _png(outcome.evidence.draw)
                images[name] = base64.b64encode(image).decode()
                result["figure"] = folder.add(f"figures/{name}.png", image)
        for latex in filter(None, [outcome.claim.formula, *(own.latex for own in outcome.evidence.checks.values())]):
            with _sparing(result, f"The formula {latex}"):
                formulas[latex] = typeset(latex)
        results.append(result)
    failures = [{"claim": name, "verdict": "error", "error": message} | shared for name, message in errors.items()]
    folder.add("results.json", json.dumps(results + failures, indent=1).encode())
    environment = jinja2.Environment(loader=jinja2.PackageLoader("linmeta", "report"), autoescape=True)
    date = datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC")
    by_work = defaultdict(list)
    for result in results:
        by_work[result["work"]].append(result)
    page = environment.get_template("report.html").render(
        works=by_work, errors=errors, figures=images, formulas=formulas, colours=VERDICT_COLOURS, date=date, **shared
    )
    folder.add("report.html", page.encode())


@contextmanager
def _sparing(result: dict[str, Any], what: str) -> Iterator[None]:
    """Note an error in one figure or table, so that the rest of the report is still written."""
    try:
        yield
    except Exception as error:
        result["omitted"].append(f"{what} is left out: {type(error).__name__}: {error}")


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
    own = {field.name: _plain(getattr(check, field.name)) for field in fields(check) if field.compare}
    return {"name": str(name), "measured": check.measured, "latex": check.latex} | own


def _plain(value: Any) -> Any:
    """A value as strict JSON has it, with null for what is not finite."""
    if isinstance(value, tuple):
        return [_plain(part) for part in value]
    value = value.item() if hasattr(value, "item") else value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)


def _csv(table: pd.DataFrame) -> bytes:
    """The table with its index, unless that only numbers the rows."""
    table = pd.DataFrame(table)
    has_labels = any(table.index.names) or table.index.dtype.kind not in "iu"
    table = table.reset_index(drop=not has_labels, allow_duplicates=True)
    safe = table.apply(lambda column: column.map(_inert) if column.dtype.kind == "O" else column)
    return str(safe.rename(columns=_inert).to_csv(index=False)).encode()


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def _png(draw: Callable[[Figure], object]) -> bytes:
    figure = Figure(figsize=(6.0, 4.2), layout="constrained")
    draw(figure)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return image.getvalue()
