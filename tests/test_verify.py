"""Claims, the report and the command line."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import linmeta as lm
from linmeta.cli import main
from linmeta.theory import catalogue

HOLDS, VIOLATED, UNDECIDED = (lm.check_mean(0.0, high=1), lm.check_mean(2.0, high=1), lm.check_mean([0, 3], high=1))


def fixed(check, control, name="mine", **more):
    return lm.claim(name, source="here", statement="It works.")(
        lambda run: lm.Evidence({"it": check}, {"not it": control}, **more)
    )


@pytest.mark.parametrize(
    ("check", "control", "verdict", "status"),
    [
        (HOLDS, VIOLATED, "holds", 0),
        (VIOLATED, VIOLATED, "violated", 1),
        (UNDECIDED, VIOLATED, "inconclusive", 3),
        (HOLDS, HOLDS, "inconclusive", 1),
        (HOLDS, UNDECIDED, "inconclusive", 3),
    ],
)
def test_exit_status(check, control, verdict, status, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(catalogue, "claims", lambda: {"mine": fixed(check, control)})
    assert main(["verify", "--out", str(tmp_path)]) == status
    (result,) = json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert (result["claim"], result["verdict"], bool(result["flag"])) == ("mine", verdict, verdict != "holds")
    assert verdict in capsys.readouterr().out


@pytest.mark.parametrize(
    ("faithful", "positive", "finding", "status"),
    [
        (True, HOLDS, "refuted", "passed"),
        (False, HOLDS, "not reproduced here", "passed"),
        (True, UNDECIDED, "inconclusive", "inconclusive"),
        (True, VIOLATED, "inconclusive", "failed"),
    ],
)
def test_a_negative_finding_needs_a_check_that_can_pass(faithful, positive, finding, status):
    claim = fixed(VIOLATED, VIOLATED, positive_controls={"a sound case": positive})
    report = lm.verify(replace(claim, expected="violated", faithful=faithful))
    assert (report.outcomes["mine"].finding, report.status, report.passed) == (finding, status, status == "passed")


def test_only_linmetas_own_files_are_replaced(tmp_path):
    def files():
        return {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in tmp_path.glob("*/*")}

    claim = fixed(HOLDS, VIOLATED, tables={"a": pd.DataFrame({"t": [1]})}, draw=lambda figure: figure.add_subplot())
    for _ in range(2):
        lm.verify(claim, out=tmp_path)
        assert set(files()) == {"figures/mine.png", "tables/mine.a.csv"}
    (tmp_path / "tables/mine.a.csv").write_text("my notes")
    lm.verify(claim, out=tmp_path)
    assert files()["tables/mine.a.csv"] == b"my notes"
    assert json.loads((tmp_path / "results.json").read_text())[0]["tables"] == ["tables/mine.a.1.csv"]
    (tmp_path / "results.json").write_text('{"linmeta": 0.3, "peer": 0.9}')
    with pytest.raises(ValueError, match="left as it is"):
        lm.verify(claim, out=tmp_path)


def test_a_broken_figure_spares_the_report_and_tables_keep_their_labels(tmp_path, capsys):
    means = pd.DataFrame({"name": ["=a", "b"], "t": [1, 2], "error": [0.5, 0.25]}).groupby(["name", "t"]).mean()
    tables = {"means": means, "series": means["error"], "two levels": means.groupby("t").agg(["min", "max"])}
    lm.verify(fixed(HOLDS, VIOLATED, tables=tables, draw=lambda figure: figure.typo), out=tmp_path)
    assert "The figure is left out: AttributeError" in (tmp_path / "report.html").read_text()
    for name in ("means", "series"):
        assert pd.read_csv(tmp_path / f"tables/mine.{name}.csv").iloc[0].tolist() == ["'=a", 1, 0.5]
    assert (tmp_path / "tables/mine.two-levels.csv").exists()
    assert capsys.readouterr().err == ""


def test_a_real_claim_end_to_end(tmp_path):
    slopes = []
    for seed in "01":
        assert main(["verify", "moments-floor", "--seed", seed, "--jobs", "1", "--out", str(tmp_path)]) == 0
        (result,) = json.loads((tmp_path / "results.json").read_text())
        table = pd.read_csv(tmp_path / result["tables"][0])
        slopes.append(result["checks"][0]["estimate"])
        assert lm.check_rate(table, "sigma", 0, "MoM").slope == pytest.approx(slopes[-1])
    page = (tmp_path / "report.html").read_text()
    assert slopes[0] != slopes[1]
    assert "linmeta verify moments-floor --seed 1" in page
    assert page.count("src=") == page.count('src="data:image/')
    assert page.count("data:image/png") == 1


def test_users_text_stays_text(tmp_path):
    table = pd.DataFrame({"estimator": ["=1+1", "$a^$"], "t": [1, 2], "error": [-1e-3, 0.5]})
    own = fixed(
        HOLDS,
        VIOLATED,
        tables={"../up": table},
        conditions={"<i>": np.float32(2)},
        draw=lambda figure: lm.plot_error(table[1:], "t", ax=figure.add_subplot()),
    )
    report = lm.verify(replace(own, statement="<script>x</script>"), out=tmp_path / "out")
    assert "<script>" not in (tmp_path / "out/report.html").read_text() + report.outcomes["mine"]._repr_html_()
    assert pd.read_csv(tmp_path / "out/tables/mine.up.csv").iloc[0].tolist() == ["'=1+1", 1, -1e-3]
    with pytest.raises(ValueError, match="names files"):
        fixed(HOLDS, VIOLATED, name="../mine")


def test_the_report_opens_with_findings_by_source_and_typesets_formulas(tmp_path):
    claims = [
        replace(fixed(HOLDS, VIOLATED, "a"), source="First paper, Theorem 1", formula=r"\sigma\sqrt{\frac{dr}{mt}}"),
        replace(fixed(HOLDS, VIOLATED, "b"), source="Second paper", formula=r"\typo{<i>}"),
        replace(fixed(VIOLATED, VIOLATED, "c"), source="First paper, Theorem 2"),
    ]
    lm.verify(claims, out=tmp_path)
    page = (tmp_path / "report.html").read_text()
    places = [page.index(text) for text in ("First paper", '"#c"', '"#a"', "Second paper", '"#b"', "How to read")]
    assert places == sorted(places)
    assert page.count("data:image/svg") == page.count("is left out") == 1
    assert "<i>" not in page


def test_one_broken_experiment_loses_no_other(tmp_path):
    broken = lm.claim("broken", source="", statement="")(lambda run: 1 / 0)
    report = lm.verify([broken, fixed(HOLDS, VIOLATED)], out=tmp_path)
    assert not report.passed
    row = {"claim": "broken", "verdict": "error", "finding": "", "seconds": 0.0}
    assert report.table().iloc[-1][list(row)].to_dict() == row
    assert [own["verdict"] for own in json.loads((tmp_path / "results.json").read_text())] == ["holds", "error"]


def test_bad_arguments_are_refused_before_any_work(tmp_path, capsys):
    assert main(["verify", "theorem1-rat"]) == 2
    assert "Did you mean 'theorem1-rate'" in capsys.readouterr().err
    (tmp_path / "results.json").write_text("mine")
    assert main(["verify", "--out", str(tmp_path)]) == 2
    assert (tmp_path / "results.json").read_text() == "mine"


def test_claims_are_listed(capsys):
    assert main(["claims"]) == 0
    listed = capsys.readouterr().out
    assert all(f"{name} ({claim.expected})" in listed for name, claim in lm.claims().items())
