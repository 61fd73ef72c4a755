"""What a rate bounds, and what failures, zeros, logarithms and heavy tails do to a verdict."""

import numpy as np
import pandas as pd
import pytest
from calibration import GRID, power_law, rate, table_of
from scipy import stats
from scipy.stats import mstats

import linmeta as lm

LITERAL = {
    "typical": lambda values: np.mean(np.log(values)),
    "mean": lambda values: np.log(np.mean(values)),
    "rms": lambda values: np.log(np.mean(values**2)) / 2,
    0.8: lambda values: mstats.hdquantiles(np.log(values), [0.8])[0],
}


def errors(exponent=-0.5, trials=200, seed=0, **options):
    return power_law(np.random.default_rng(seed), exponent, trials, **options)


@pytest.mark.parametrize("of", LITERAL)
def test_each_summary_against_a_literal_jackknife(of):
    def slope(values):
        return stats.linregress(np.log(GRID), [LITERAL[of](row) for row in values]).slope

    values = errors(trials=20, scatter=0.5)
    left_out = [slope(np.delete(values, trial, axis=1)) for trial in range(20)]
    half = stats.t(19).ppf(0.975) * np.sqrt(19 * np.var(left_out))
    found = lm.check_rate(table_of(values).sample(frac=1, random_state=0), "t", -0.5, of=of)
    np.testing.assert_allclose(found.interval, [slope(values) - half, slope(values) + half])


@pytest.mark.parametrize("of", ["median", 0, 1, 90, True, [0.9]])
def test_an_unknown_summary_is_refused(of):
    with pytest.raises(ValueError, match="of must be"):
        rate(errors(), of=of)


def test_rare_junk_breaks_the_mean_square_alone():
    values = errors(trials=400)
    values[:, :8] = 0.95
    found = rate(values)
    assert [found.verdict, rate(values, of="typical").verdict, rate(values, of=0.9).verdict] == [
        "violated",
        "holds",
        "holds",
    ]
    assert "disagree" in found.reason
    assert "of='typical'" in found.reason
    assert found.failure_rate == pytest.approx(stats.binomtest(8, 400, alternative="less").proportion_ci().high)


@pytest.mark.parametrize("point", range(6))
@pytest.mark.parametrize("value", [np.nan, 0.9])
def test_one_disaster_anywhere_leaves_the_mean_square_unknown(point, value):
    values = errors()
    values[point, 0] = value
    assert rate(values, side="upper").verdict == "inconclusive"


@pytest.mark.parametrize("of", [None, "typical", "mean", 0.5])
@pytest.mark.parametrize("scale", [1, 1e4])
@pytest.mark.parametrize("hidden", ["any at small t", "the best at small t", "the worst at large t", "both ends"])
def test_no_pattern_of_crashes_rescues_a_slow_estimator(hidden, scale, of):
    values = scale * np.sort(errors(-0.4, scatter=0.4), axis=1)
    if hidden == "any at small t":
        values[:2, ::7] = np.nan
    if hidden in ("the best at small t", "both ends"):
        values[:2, :30] = np.nan
    if hidden in ("the worst at large t", "both ends"):
        values[4:, -30:] = np.nan
    assert rate(values, side="upper", of=of).verdict != "holds"


def test_crashes_at_small_t_neither_hide_nor_make_a_violation():
    slow, right = errors(-0.25), errors()
    slow[0, :20] = right[0, :20] = np.nan
    assert [rate(slow).verdict, rate(right).verdict] == ["violated", "inconclusive"]


def test_a_time_limit_cannot_flatten_a_cost():
    seconds = 1e4 * errors(1.0)
    seconds[-1, :2] = np.nan
    found = lm.check_rate(table_of(seconds), "t", 1, side="upper", ceiling=None)
    assert found.verdict == "inconclusive"
    assert "no ceiling" in found.reason


def test_a_verdict_states_the_failures_that_it_cannot_exclude():
    found = rate(errors(trials=100))
    assert found.failure_rate == pytest.approx(1 - 0.05 ** (1 / 100))
    assert "cannot exclude failures in 3% of runs" in str(found)
    assert "3% of runs" in lm.check_mean(np.linspace(0, 1, 100), high=2).reason


def test_zeros_leave_only_the_mean():
    counts = np.random.default_rng(0).poisson(4 * (GRID[:, None] / 100) ** -0.5, (6, 2000)) / 100
    assert rate(counts, of="mean").verdict == "holds"
    assert rate(counts, of="typical", side="upper").verdict == rate(counts, of=0.5).verdict == "inconclusive"
    assert "of='mean'" in rate(counts, of="typical").reason


@pytest.mark.parametrize(("power", "logs"), [(1, 1), (-1, 1), (2, 2)])
def test_logarithms_are_named_and_then_allowed(power, logs):
    values = errors() * (np.log(GRID)[:, None] / 4) ** power
    assert rate(values, logs=logs).verdict == "holds"
    assert rate(values).verdict != "holds"
    assert power == 2 or f"pass logs={logs}" in rate(values).reason
    assert "logs=" not in rate(errors(0.1) / 2).reason


def test_a_logarithm_of_a_small_variable():
    sigma = 1 / GRID[:, None]
    table = table_of(errors(-1) * np.log(1 / sigma)).assign(t=lambda rows: 1 / rows["t"])
    assert [lm.check_rate(table, "t", 1, logs=logs).verdict for logs in (0, 1)] == ["violated", "holds"]


def test_a_far_quantile_needs_trials():
    found = rate(errors(trials=100), of=0.99)
    assert (found.verdict, found.trials_needed >= 300) == ("inconclusive", True)


def test_require():
    good = rate(errors())
    assert good.require() is good
    for check in (rate(errors(-0.2)), rate(errors(trials=3)), lm.check_bound(0.5, 2, trivial=1)):
        with pytest.raises(AssertionError, match=f"^{check.verdict}: "):
            check.require()


def test_only_the_problems_own_limit_judges_a_grid():
    table = table_of(errors()).assign(m=lambda rows: rows["t"] // 10, t=100, d=100, r=5, sigma=0.1)
    unsettled = table.assign(error_limit=(table["m"] - 5) ** -0.5)
    assert lm.check_rate(table, "m", -0.5).verdict == "holds"
    assert [lm.check_rate(unsettled, "m", own).verdict for own in (-0.5, -2)] == ["inconclusive", "violated"]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("shape", [0.7, 1.0])
def test_an_infinite_mean_meets_no_bound(sign, shape):
    draws = sign * np.random.default_rng(0).pareto(shape, (100, 500))
    checks = [lm.check_bound(own, sign * 1e6, side="upper" if sign > 0 else "lower") for own in draws]
    assert sum(check.verdict == "holds" for check in checks) <= 5
    assert any("quantile" in check.reason for check in checks)


@pytest.mark.parametrize("law", [stats.norm(1), stats.expon(), stats.chi2(1), stats.uniform(0, 2), stats.lognorm(0.7)])
def test_the_interval_of_a_mean_covers_and_is_closed(law):
    intervals = np.array([lm.check_mean(own, high=9).interval for own in law.rvs((600, 40), random_state=0)])
    assert np.mean(intervals[:, 0] > law.mean()) <= 0.045
    assert np.mean(intervals[:, 1] < law.mean()) <= 0.055
    assert np.isfinite(intervals).all(axis=1).mean() >= 0.9


def test_a_second_mode_is_no_heavy_tail():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(400) < 0.25, rng.random(400), rng.normal(0.5, 1e-4, 400))
    assert lm.check_mean(values, 0.45, 0.55).verdict == "holds"


def paired(first, second):
    trials = np.tile(np.arange(len(first)), 2)
    return pd.DataFrame({"estimator": np.repeat(["a", "b"], len(first)), "trial": trials, "error": [*first, *second]})


def test_compare_does_not_reward_dropped_failures():
    first, second = np.exp(np.random.default_rng(0).normal([[-5.3], [-5]], 0.1, (2, 30)))
    first[[3, 11, 17, 20]] = np.nan
    table = paired(first, second)
    kept, dropped = (lm.compare(rows, "a", "b").iloc[0] for rows in (table, table.dropna()))
    assert dropped["ratio"] == pytest.approx(np.exp(np.nanmean(np.log(first / second))))
    assert dropped["low"] < dropped["ratio"] < 1 < dropped["high"] == pytest.approx(kept["high"])
    assert dropped[["trials", "missing"]].tolist() == [26, 4]
    fewer_trials = lm.compare(table.query("estimator == 'b' or trial < 3"), "a", "b").iloc[0]
    assert fewer_trials["missing"] == 0


def test_compare_with_zeros_and_with_failures():
    first, second = np.random.default_rng(0).poisson([[0.5], [5]], (2, 400)) / 100
    found = lm.compare(paired(first, second), "a", "b").iloc[0]
    assert found["ratio"] == pytest.approx(first.mean() / second.mean())
    error = stats.sem(first / first.mean() - second / second.mean())  # of the logarithm, by the delta method
    assert np.log(found["high"] / found["low"]) == pytest.approx(2 * 1.966 * error, rel=0.02)
    assert lm.compare(paired(0 * first, second), "a", "b").loc[0, ["ratio", "high"]].tolist() == [0, np.inf]
    both_fail = np.where(np.arange(400) < 390, np.nan, 1)
    assert lm.compare(paired(0.4 * both_fail, 0.1 * both_fail), "a", "b")["ratio"][0] == pytest.approx(4)
    assert lm.compare(paired([np.nan] * 9, [np.nan] * 9), "a", "b")["ratio"].isna().all()


def threshold(needs, crashes_below=0, **options):
    def mine(X, y, rank, data):
        if len(X) < crashes_below:
            raise RuntimeError("too few tasks")
        return data.basis if len(X) >= needs else np.array([[0, 1], [-1, 0]]) @ data.basis

    problem = lm.LinearProblem(2, 1, 10, 1)
    return lm.sample_complexity(mine, problem, "t", error=0.1, probability=0.5, trials=8, n_jobs=1, **options)


def test_growth_is_not_read_off_the_ends_of_a_search_or_off_crashes():
    def verdict(*thresholds):
        return lm.check_growth(dict(zip([1, 4, 16], thresholds, strict=False)), 0, against="d").verdict

    assert verdict(threshold(20), threshold(20)) == "holds"
    assert verdict(threshold(5), threshold(20)) == "violated"
    assert verdict(threshold(5, low=20), threshold(20, low=20)) == "inconclusive"
    assert verdict(threshold(20, high=9), threshold(80, high=9)) == "inconclusive"
    assert verdict(threshold(5, crashes_below=20), threshold(20)) == "inconclusive"
    assert verdict(threshold(20), threshold(80), threshold(20)) == "inconclusive"
