"""The report's files: one self-contained page, the results as JSON, and each claim's figure and tables."""

import base64
import io
import json
import platform
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

import linmeta
from linmeta.plotting.axes import FIGURE_SIZE
from linmeta.report.folder import ReportFolder
from linmeta.report.formulas import typeset
from linmeta.report.records import record_of
from linmeta.stats.verdicts import VERDICT_COLOURS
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
        result: dict[str, Any] = record_of(outcome, run) | {"tables": [], "figure": None, "omitted": []} | shared
        for title, table in outcome.evidence.tables.items():
            with _sparing(result, f"The table {title!r}"):
                stem = re.sub(r"[^A-Za-z0-9]+", "-", str(title)).strip("-")
                result["tables"].append(folder.add(f"tables/{name}.{stem}.csv", _csv(table)))
        if outcome.evidence.draw is not None:
            with _sparing(result, "The figure"):
                image = _png(outcome.evidence.draw)
                images[name] = base64.b64encode(image).decode()
                result["figure"] = folder.add(f"figures/{name}.png", image)
        of_checks = [check.latex for check in outcome.evidence.checks.values()]
        for latex in filter(None, [outcome.claim.formula, *of_checks]):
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
    figure = Figure(figsize=FIGURE_SIZE, layout="constrained")
    draw(figure)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return image.getvalue()
