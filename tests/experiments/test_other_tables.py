"""Tables, formulas and problems as users have them."""

import io
from dataclasses import dataclass

import joblib
import numpy as np
import pandas as pd
import pytest

import linmeta as lm


def made_by_hand(exponent=-0.5, trials=40):
    table = pd.DataFrame([(100 * 2**k, trial) for k in range(6) for trial in range(trials)], columns=["n", "trial"])
    return table.assign(error=table["n"] ** exponent * np.random.default_rng(0).lognormal(0, 0.15, len(table)))


def verdicts(table, **options):
    return {lm.check_rate(table, "n", -0.5, **options).verdict, lm.check_law(table, "n^(-1/2)", **options).verdict}


@dataclass(frozen=True)
class Mean:
    n: int = 10
    error_name = "distance to the mean"

    def sample(self, seed):
        return np.random.default_rng(seed).normal(size=(self.n, 30))

    def fit(self, method, sample):
        return method(sample)

    def score(self, fit, sample):
        return {"error": np.linalg.norm(fit), "squared": fit @ fit}


def average(rows):
    return rows.mean(axis=0)


def check(estimator=average, formula="1/sqrt(n)", **options):
    return lm.check(estimator, Mean(), formula, **{"over": {"n": (10, 1000)}, "n_jobs": 1, "seconds": 600} | options)


FORMS = {
    "a CSV file with its index": lambda table: pd.read_csv(io.StringIO(table.to_csv())),
    "a result before trial": lambda table: table.assign(time=table["error"] * 2)[["time", *table]],
    "no status": lambda table: table.assign(status=["ok", None] * (len(table) // 2)),
    "nullable and shuffled": lambda table: table.convert_dtypes().sample(frac=1, random_state=0),
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_a_table_does_not_matter(form):
    clean = made_by_hand()
    table = FORMS[form](clean)
    assert lm.check_rate(table, "n", -0.5).interval == pytest.approx(lm.check_rate(clean, "n", -0.5).interval)
    assert lm.latex_table(table) == lm.latex_table(clean)


def test_unclear_tables_are_refused():
    with pytest.raises(ValueError, match="must say 'ok'"):
        verdicts(made_by_hand().assign(status="success"))
    with pytest.raises(ValueError, match=r"differing in \['n'\]"):
        lm.latex_table(made_by_hand()[["trial", "n", "error"]])
    with pytest.raises(ValueError, match="one number"):
        lm.check_bound([1, 2], [2, 3])


def test_a_store_is_judged_like_its_sweep(tmp_path):
    def run(estimator):
        return lm.sweep({"mine": estimator}, Mean(), {"n": [10, 40, 160, 640]}, n_jobs=1, store=tmp_path / "runs.db")

    rate = lm.check_rate(run(average), "n", -0.5)
    assert lm.check_rate(lm.read_store(tmp_path / "runs.db"), "n", -0.5).interval == pytest.approx(rate.interval)
    run(lambda rows: rows[0])
    with pytest.raises(ValueError, match=r"differing in .*key"):
        lm.check_law(lm.read_store(tmp_path / "runs.db"), "1/sqrt(n)")


def test_rows_dropped_at_some_settings_decide_nothing():
    table = made_by_hand(trials=100)
    assert verdicts(table.sample(frac=0.7, random_state=0)) == {"holds"}
    assert verdicts(table[table["trial"] < 30 + table["n"] / 20]) == {"holds"}
    survivors = table[(table["n"] > 200) | (table["error"] * table["n"] ** 0.5 < 1.1)]
    assert verdicts(survivors) == {"inconclusive"}
    assert "missing from the numbering" in lm.check_floor(survivors, "n").reason
    measured = table.assign(gap=table["n"] * np.random.default_rng(1).random(len(table)))
    assert lm.check_law(measured, "1/sqrt(n)", where="gap > 50").verdict == "holds"


@pytest.mark.parametrize("unit", [0.1, 1, 1000])
def test_junk_helps_no_claim_in_any_unit(unit):
    table = made_by_hand(-0.35, trials=100)
    is_junk = table["trial"] < 30 * np.log2(3200 / table["n"]) / 5
    table["error"] = unit * (table["error"] / 10).mask(is_junk, 0.95)
    assert "holds" not in verdicts(table, side="upper", of="typical")


def test_formulas_as_papers_write_them():
    table = made_by_hand()
    for formula in "n^{-1/2}", "2·n^(\N{MINUS SIGN}0.5)", "sqrt(n/n²)", "n^2/2/n^2.5":
        assert lm.check_law(table, formula, where="n ≥ 200").verdict == "holds"
    for formula in "n^-1/2", "1/n**1/2", "n^3/2":
        with pytest.raises(ValueError, match="ambiguous"):
            lm.check_law(table, formula)


def test_names_reach_figures_and_papers():
    from matplotlib.figure import Figure

    table = lm.sweep({"λ ≤ 1": average}, Mean(), {"n": [10, 40]}, trials=2, n_jobs=1)
    assert lm.plot_error(table, "n", ax=Figure().add_subplot()).get_ylabel() == "distance to the mean"
    assert r"\ensuremath{\lambda} \ensuremath{\leq} 1" in lm.latex_table(table)


def test_a_drift_on_a_linear_axis_is_not_called_a_power():
    table = made_by_hand().assign(n=lambda table: np.log2(table["n"] / 100))
    assert "goes like exp(-0.3" in lm.check_law(table, "1").reason


def test_check_judges_any_score_of_a_problem():
    assert check(formula="1/n", metric="squared").verdict == "holds"
    assert check(metric="squared").verdict == "violated"
    with pytest.raises(ValueError, match="no column 'square'"):
        check(metric="square")
    assert "too near" not in check(lambda rows: 1 / 0, metric="squared").reason


def test_check_stops_when_failures_leave_nothing_to_decide():
    result = check(lambda rows: average(rows) if len(rows) < 600 else 1 / 0)
    assert result.verdict == "inconclusive"
    assert not result.table["status"].eq("ok").all()
    assert len(result.table) < 1000


def test_check_gives_the_same_trials_on_dask_and_from_a_store(tmp_path):
    from distributed import Client, LocalCluster

    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        remote = check(formula="1/n", n_jobs=-1, store=tmp_path / "runs.db")
    assert remote.verdict == "violated"
    np.testing.assert_array_equal(remote.table["error"], check(formula="1/n").table["error"])
    pd.testing.assert_frame_equal(remote.table, check(formula="1/n", store=tmp_path / "runs.db").table)  # seconds too


def contraction(error, **options):
    rows = [(run, k, error(run, k)) for run in range(20) for k in range(40)]
    return lm.check_contraction(pd.DataFrame(rows, columns=["trial", "iteration", "error"]), 0.8, **options).verdict


def test_a_loss_that_is_still_above_the_start_is_not_stuck():
    assert contraction(lambda run, k: 1e8 * 0.7**k) == "inconclusive"
    assert contraction(lambda run, k: 1e8 * 0.7**k, start=1e8) == "holds"
    assert contraction(lambda run, k: 1e8) == "violated"


def test_neither_a_leap_to_zero_nor_quick_runs_hide_slow_steps():
    assert contraction(lambda run, k: 0.4 * 0.95**k * (k < 30)) == "violated"

    def a_fifth_crawl(run, k):
        return 0.4 * (0.999 if run < 4 else 0.5) ** k

    assert contraction(a_fifth_crawl) == "inconclusive"
    assert contraction(a_fifth_crawl, of="typical") == "holds"
    assert contraction(a_fifth_crawl, of=np.float32(0.99)) == "violated"


def test_an_upper_bound_on_a_small_variable_says_which_way_it_looks():
    table = made_by_hand().assign(n=lambda table: 1 / table["n"])
    assert "pass side='lower'" in lm.check_rate(table, "n", 1, side="upper").reason
    assert lm.check_rate(table, "n", 1, side="lower").verdict == "violated"
