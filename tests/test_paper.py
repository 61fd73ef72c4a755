"""Tables and figures for a paper."""

import re
import shutil
import subprocess

import matplotlib
import numpy as np
import pandas as pd
import pytest
from calibration import synthetic
from scipy import stats

import linmeta as lm

NAME = r"[a_b] 50% & \input{x} $#^~"


@pytest.fixture
def table():
    rows = synthetic(np.random.default_rng(0), -0.5, "independent")
    crashing = rows.assign(estimator=NAME, error=1e-6 * rows["error"].mask(rows["t"] == 100))
    return pd.concat([rows.assign(estimator="mine"), crashing])


def test_a_sweep_as_a_table(table):
    lines = lm.latex_table(table, "t").splitlines()
    logs = np.log(table.query("estimator == 'mine' and t == 100")["error"])
    ends = np.exp([logs.mean(), *stats.ttest_1samp(logs, 0).confidence_interval()])
    assert r"100 & ${:.3f}\ [{:.3f}, {:.3f}]$ & failed \\".format(*ends) in lines
    assert {r"\toprule", r"\midrule", r"\bottomrule"} <= set(lines)
    assert r"\input" not in "".join(lines)


def test_checks_as_a_table(table):
    rate = lm.check_rate(table, "t", -0.5, "mine")
    text = lm.latex_table({"mine": rate})
    assert all(f"{own.estimate:.3f}" in text for own in rate.summaries.values())
    assert text.count(rate.verdict) == 1
    with pytest.raises(ValueError, match="Give a check"):
        lm.latex_table({"mine": 0.5})


def test_a_law_shows_its_formula_once(table):
    law = lm.check_law(table, "a/sqrt(t) + b/t", "mine", constants=["a", "b"])
    text = lm.latex_table({"Theorem 1": law})
    assert text.count(r"$\frac{a}{\sqrt{t}} + \frac{b}{t}$") == 1
    assert "Formula" not in lm.latex_table(lm.check_rate(table, "t", -0.5, "mine"))
    assert r"\input" not in lm.latex_table(law_in_an_awkward_name(table))


def test_a_word_in_a_law_is_typeset_whole(table):
    law = lm.check_law(table.rename(columns={"t": "term"}), "a/sqrt(term)", "mine", constants=["a"])
    assert law.latex == r"\frac{a}{\sqrt{\mathrm{term}}}"


def law_in_an_awkward_name(table):
    return lm.fit_law(table.rename(columns={"t": NAME}), NAME, "mine")


def test_a_figure_has_the_width_asked_for(table, tmp_path):
    before = dict(matplotlib.rcParams)
    with lm.paper_figure(tmp_path / "error.pdf", width=3) as ax:
        lm.plot_error(table, "t", ax=ax)
    content = (tmp_path / "error.pdf").read_bytes()
    assert re.search(rb"/MediaBox \[ 0 0 216 ", content)
    assert b"/Type3" not in content
    assert dict(matplotlib.rcParams) == before
    with pytest.raises(ValueError), lm.paper_figure(tmp_path / "error.pdf") as ax:
        ax.set_title(r"$\typo$")
    assert (tmp_path / "error.pdf").read_bytes() == content


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_the_tables_compile(table, tmp_path):
    body = lm.latex_table(table, "t") + lm.latex_table({NAME: lm.check_mean([1.0], high=2)})
    body += lm.latex_table(law_in_an_awkward_name(table))
    document = r"\documentclass{article}\usepackage{booktabs}\begin{document}" + f"\n{body}\n" + r"\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
