"""Formulas, and their verdicts on tables whose law is known."""

import subprocess
import sys

import law_calibration as synthetic
import numpy as np
import pandas as pd
import pytest
import sympy
from matplotlib.figure import Figure

import linmeta as lm
from linmeta.stats.departures import Contrasts
from linmeta.stats.formulas import evaluate, parse
from linmeta.stats.summaries import Summaries

LAW = synthetic.ONE_TERM


def table_of(kind=synthetic.true, seed=0, **options):
    rng = np.random.default_rng(seed)
    return synthetic.table_of(rng, kind(rng), **options)


def test_every_name_is_a_plain_variable_and_a_caret_is_a_power():
    names = ["lambda_r", "gamma", "beta", "N", "S", "E", "I", "lambda"]
    assert parse(" * ".join(names)) == sympy.Mul(*map(sympy.Symbol, names))
    assert evaluate(parse("2*x^2 + max(x, 4) - log2(8)"), {"x": np.array(3.0)}) == pytest.approx(19)


@pytest.mark.parametrize(
    "text",
    ["open('x', 'w')", "t.real", "[t][0]", "'t'", "2 t", "t > 1", "1/0", "sqrt(-1)", "log()", "", "9**9**9**9",
     "(2*t)**(10**12)", "exp(10**12*log(2*t))", "exp(exp(exp(9)))", "t+" * 999 + "t", "(" * 400 + "t" + ")" * 400],
    ids=lambda text: text[:20],
)  # fmt: skip
def test_what_is_no_formula_is_refused(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="formula"):
        parse(text)
    assert not list(tmp_path.iterdir())


def test_sympy_loads_only_for_formulas():
    code = "import sys, linmeta as lm; lm.check_rate, lm.sweep; assert 'sympy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("c/sqrt(t)", {}, "'c' is no column and no constant"),
        (LAW, {"constants": ["c"]}, "does not appear"),
        (LAW, {"constants": ["d"]}, "both a constant and a column"),
        (LAW, {"where": "t < 0"}, "No row meets"),
        ("1/(m - 10)", {}, "must be positive and finite"),
        ("a/(m - 10)", {"constants": ["a"]}, "must be positive and finite"),
    ],
)
def test_bad_arguments_name_their_cause(formula, options, cause):
    with pytest.raises(ValueError, match=cause):
        lm.check_law(table_of(trials=5), formula, **options)


@pytest.mark.parametrize("name", [name for name in synthetic.ROWS if "heavy" not in name])
def test_synthetic_laws_get_their_verdicts(name):
    draw, options = synthetic.ROWS[name]
    rng = np.random.default_rng(0)
    law = synthetic.judged(rng, draw(rng), **options)
    assert law.verdict == ("holds" if name.startswith("A true") else "violated"), law


def test_constants_and_crossover_are_recovered_at_any_scale():
    table = table_of(synthetic.second_term).eval("error = error * 1e-4")
    law = lm.check_law(table, synthetic.TWO_TERMS, constants=["a", "b"]).require()
    summary = law.summary().set_index("name")
    for name, truth in {"a": 5e-6, "b": 5e-6 * 40**0.5}.items():
        assert summary.at[name, "low"] < truth < summary.at[name, "high"] < 1.2 * truth
    low, high = law.crossover("m").interval
    assert low < 40 < high < 1.6 * low
    in_d = lm.check_law(table, "a*sqrt(d/(m*t)) + b*d/sqrt(t)/m", constants=["a", "b"])
    assert in_d.crossover("m").unit == sympy.Symbol("d")
    assert in_d.crossover("m", d=7).estimate == pytest.approx(7 * (in_d.constants["b"] / in_d.constants["a"]) ** 2)
    ranked = lm.compare_laws(table, {"one": LAW, "two": synthetic.TWO_TERMS}, constants=["a", "b"])
    assert ranked[["name", "verdict", "worse"]].to_numpy().tolist() == [
        ["two", "holds", False],
        ["one", "violated", True],
    ]


def test_exponents_are_those_of_least_squares():
    table = table_of()
    fit = lm.fit_law(table, ["d", "m", "t"])
    design = np.column_stack([np.log(table[["d", "m", "t"]]), np.ones(len(table))])
    expected = np.linalg.lstsq(design, np.log(table["error"]))[0]
    assert [*fit.exponents.values(), np.log(fit.scale)] == pytest.approx(expected, abs=1e-6)
    error = synthetic.SCATTER * np.sqrt(np.linalg.inv(design.T @ design)[2, 2])
    assert np.ptp(fit.intervals["t"]) == pytest.approx(4 * error, rel=0.4)
    assert fit.summary()["name"].tolist() == ["d", "m", "t", "scale"]
    once = lm.fit_law(table[table["trial"] == 0], ["d", "m", "t"])
    assert np.ptp(once.intervals["t"]) == pytest.approx(4 * error * synthetic.TRIALS**0.5, rel=0.4)
    with pytest.raises(ValueError, match="apart from the others"):
        lm.fit_law(table[table["d"] == table["m"]], ["d", "m", "t"])


def test_many_contrasts_at_once_equal_each_alone():
    rng = np.random.default_rng(0)
    curve = Summaries(rng.lognormal(size=60), np.repeat(np.arange(6), 10), np.tile(np.arange(10), 6), "rms")
    contrasts = Contrasts(rng.normal(size=(8, 3)), rng.normal(size=(3, 6)), with_own=True)
    ends = np.transpose(contrasts.spans(curve, curve, np.zeros(6)).ends(0.05))
    assert ends == pytest.approx(np.array([curve.interval(contrasts.row(at)) for at in range(8)]))


def test_the_worst_setting_is_named_and_conditions_leave_it_out():
    table = table_of()
    table.loc[table.eval("d == 25 and m == 63 and t == 400"), "error"] *= 3
    law = lm.check_law(table, LAW)
    assert (law.verdict, law.worst) == ("violated", {"d": 25, "m": 63, "t": 400})
    with pytest.raises(AssertionError, match="d = 25"):
        law.require()
    lm.check_law(table, LAW, where="not (20 < d < 30) or t != 400").require()
    axes = lm.plot_law(law, ax=Figure().add_subplot())
    ring = next(line for line in axes.lines if line.get_label() == "worst fit")
    assert ring.get_ydata()[0] / ring.get_xdata()[0] == pytest.approx(3, rel=0.15)


def test_bounds_are_one_sided_and_logarithms_can_be_allowed():
    table = table_of()
    verdicts = [lm.check_law(table, "d/(m*t)^0.25", side=side).verdict for side in ("upper", "both", "lower")]
    assert verdicts == ["holds", "violated", "violated"]
    lm.check_law(table, f"{LAW} + 30/t", side="upper").require()
    assert lm.check_law(table, "1/sqrt(m*t)", side="upper").verdict == "violated"  # d is claimed not to matter
    with_log = table.eval("error = error * log(t) / 5")
    assert "logs=1" in lm.check_law(with_log, LAW).reason
    lm.check_law(with_log, LAW, logs=1).require()


def test_measured_quantities_count_trial_by_trial_in_any_column_order():
    table = table_of()
    table["lambda_r"] = np.random.default_rng(1).lognormal(size=len(table)) * table["d"]
    table["error"] /= np.sqrt(table["lambda_r"])
    shuffled = table.sample(frac=1, random_state=0)[["trial", "error", "lambda_r", "t", "m", "d"]]
    for own in (table, shuffled):
        law = lm.check_law(own, "sqrt(d/(m*t*lambda_r))").require()
        assert law.scale == pytest.approx(0.1, rel=0.02)
        assert len(law.points) == 64
    unmeasured = table.assign(lambda_r=table["lambda_r"].mask(table.index == 0))
    with pytest.raises(ValueError, match="positive and finite"):
        lm.check_law(unmeasured, "sqrt(d/(m*t*lambda_r))")
    failed = unmeasured.assign(error=table["error"].mask(table.index == 0))
    assert lm.check_law(failed, "sqrt(d/(m*t*lambda_r))").scale == pytest.approx(0.1, rel=0.02)


def test_failures_and_zeros_never_help():
    table = table_of()
    crashing = table.assign(error=table["error"].mask((table["t"] == 6400) & (table["trial"] < 3)))
    assert lm.check_law(crashing, LAW, side="upper").verdict == "violated"
    assert lm.check_law(crashing, LAW, ceiling=None).verdict == "inconclusive"
    assert lm.check_law(crashing, LAW, side="lower").verdict != "violated"
    assert lm.check_law(table.assign(error=np.nan), LAW).verdict == "inconclusive"
    zeros = table.assign(error=table["error"].mask(table["trial"] < 3, 0))
    assert "of='rms'" in lm.check_law(zeros, LAW).reason
    lm.check_law(zeros, LAW, of="rms").require()
    assert lm.check_law(table, LAW).failure_rate == pytest.approx(1 - 0.05 ** (1 / 30))
    lm.check_law(table_of(noise="junk", trials=200), LAW, of=0.5).require()


def test_saturation_few_trials_and_short_ranges_give_no_false_verdict():
    table = table_of()
    law = lm.check_law(table.assign(error=np.minimum(table["error"] * 50, 1)), LAW).require()
    assert not law.points["judged"].all()
    assert lm.check_law(table_of(trials=2), "1/t").verdict == "inconclusive"
    short = pd.DataFrame({"t": np.repeat([100, 110, 120, 130], 5), "trial": [*range(5)] * 4, "error": 0.1})
    assert "too short" in lm.check_law(short, "1/sqrt(t)").reason


def two_levels(power):
    rows = pd.MultiIndex.from_product([[400, 4000], [0.01, 0.1], range(20)], names=["t", "share", "trial"]).to_frame(
        False
    )
    law = rows["t"] ** -0.5 * rows["share"] ** power
    return rows.assign(error=law * np.random.default_rng(0).lognormal(0, 0.05, len(rows)), error_limit=law)


def test_a_limit_on_two_levels_excuses_no_false_law():
    assert lm.check_law(two_levels(power=1), "share/t**0.75", side="upper").verdict == "violated"


def test_a_small_setting_that_the_bound_leaves_out_is_not_taken_to_shrink():
    table = two_levels(power=0.5)
    towards = ({}, {"share": 0}, {"share": np.inf})
    verdicts = [lm.check_law(table, "1/sqrt(t)", side="upper", toward=own).verdict for own in towards]
    assert verdicts == ["inconclusive", "holds", "violated"]
    assert "as t grows, as share shrinks" in lm.check_law(table, "sqrt(share/t)", side="upper").reason
