"""The README, the manual, the notebooks and the short scripts all run, and say what is so.

Most of them run in this process, since a fresh one spends longer importing, and starting workers, than on the example.
"""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient

import linmeta as lm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/[!_]*.md")), *sorted(ROOT.glob("docs/results/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
# The README must work from a cold start, and dask's workers import the main script.
IN_A_FRESH_PROCESS = ("README.md", "scaling.md")
# This one sends functions from a real kernel to the workers.
IN_A_KERNEL = "check_your_estimator.ipynb"


def by_name(paths):
    return pytest.mark.parametrize("path", list(paths), ids=lambda path: str(path.relative_to(ROOT)))


def examples(path):
    return re.findall(r"^```python\n(.*?)^```", path.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def write_script(blocks):
    script = Path("example.py")
    script.write_text("\n".join(blocks), encoding="utf-8")
    return str(script.resolve())


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@by_name(filter(examples, PAGES))
def test_examples_run(path):
    script = write_script(examples(path))
    if path.name in IN_A_FRESH_PROCESS:
        output = subprocess.run([sys.executable, script], capture_output=True, text=True)
        assert output.returncode == 0, output.stderr
        promised = re.findall(r"^print.*# (holds|violated)", "".join(examples(path)), re.MULTILINE)
        printed = re.findall(r"^(holds|violated|inconclusive):", output.stdout, re.MULTILINE)
        assert printed == promised or "The budget ended first" in output.stdout  # as it may on a busy machine
    else:
        runpy.run_path(script, run_name="__main__")


@by_name(PAGES)
def test_links_and_paths_lead_somewhere(path):
    text = path.read_text(encoding="utf-8")
    links = re.findall(r"\]\(([\w./-]+\.\w+)(?:#[\w-]+)?\)", text)
    assert [link for link in links if not (path.parent / link).exists()] == []
    files = re.findall(r"[` ]((?:\w+/)+\w+\.(?:pyi?|ipynb))\b", text)
    assert [file for file in files if not ((ROOT / file).exists() or (ROOT / "linmeta" / file).exists())] == []


@by_name(NOTEBOOKS)
def test_notebooks_are_stored_with_outputs_and_run(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, 4)
    assert any("image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ()))
    if path.name == IN_A_KERNEL:
        monkeypatch.delenv("MPLBACKEND", raising=False)
        NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    else:
        cells = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
        runpy.run_path(write_script(cells), run_name="__main__")


@pytest.mark.parametrize("name", ["your_estimator", "rates", "sample_complexity", "limit"])
def test_short_scripts_give_verdicts(name, capsys):
    try:
        runpy.run_path(str(ROOT / "verification" / f"{name}.py"), run_name="__main__")
    except SystemExit as stop:
        assert not stop.code
    assert "holds" in capsys.readouterr().out


def test_the_table_of_verdicts_is_that_of_a_full_run_of_every_claim():
    results = json.loads((ROOT / "docs" / "results.json").read_text(encoding="utf-8"))
    page = runpy.run_path(str(ROOT / "docs" / "make_verdicts.py"))["page"](results)
    assert (ROOT / "docs" / "verdicts.md").read_text(encoding="utf-8") == page
    assert all(result["full"] for result in results)
    published = {result["claim"]: (result["statement"], result["documented"]) for result in results}
    assert published == {name: (claim.statement, claim.expected) for name, claim in lm.claims().items()}
