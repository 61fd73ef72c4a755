"""The README, the manual, the notebooks and the short scripts all run, and say what is so."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import linmeta as lm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def by_name(paths):
    return pytest.mark.parametrize("path", list(paths), ids=lambda path: path.name)


def examples(path):
    return re.findall(r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@by_name(filter(examples, PAGES))
def test_examples_run(path, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(examples(path)), encoding="utf-8")
    output = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert output.returncode == 0, output.stderr


@by_name(PAGES)
def test_links_lead_somewhere(path):
    targets = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", path.read_text(encoding="utf-8"))
    assert [target for target in targets if not (path.parent / target).exists()] == []


@by_name(sorted((ROOT / "notebooks").glob("*.ipynb")))
def test_notebooks_are_stored_with_outputs_and_run(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, 4)
    assert any("image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ()))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()


@pytest.mark.parametrize("name", ["your_estimator", "rates", "sample_complexity", "limit"])
def test_short_scripts_give_verdicts(name, tmp_path):
    output = subprocess.run(
        [sys.executable, ROOT / "verification" / f"{name}.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert output.returncode == 0, output.stderr
    assert "holds" in output.stdout


def test_the_table_of_verdicts_is_that_of_a_full_run_of_every_claim():
    results = json.loads((ROOT / "docs" / "results.json").read_text(encoding="utf-8"))
    page = runpy.run_path(str(ROOT / "docs" / "make_verdicts.py"))["page"](results)
    assert (ROOT / "docs" / "verdicts.md").read_text(encoding="utf-8") == page
    assert all(result["full"] for result in results)
    published = {result["claim"]: (result["statement"], result["documented"]) for result in results}
    assert published == {name: (claim.statement, claim.expected) for name, claim in lm.claims().items()}
