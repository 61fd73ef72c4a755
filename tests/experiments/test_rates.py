import numpy as np
import pandas as pd
import pytest
from calibration import CASES, calibrate, synthetic
from scipy import stats

import linmeta as lm


def table(exponent=-0.5, noise="independent", seed=0, **options):
    return synthetic(np.random.default_rng(seed), exponent, noise, **options)


@pytest.mark.parametrize("case", CASES)
def test_calibration(case):
    shares = calibrate(case, tables=200)
    assert shares["true: violated"] <= 0.03
    assert shares["false: holds"] <= (0.06 if case == "skewed mean" else 0.03)
    if case in ("independent", "shared", "heavy-tailed", "logarithms"):
        assert shares["false: violated"] >= 0.9


@pytest.mark.parametrize("noise", ["independent", "shared"])
def test_a_true_exponent_holds_and_is_covered(noise):
    rates = [lm.check_rate(table(noise=noise, seed=seed), "t", -0.5) for seed in range(500)]
    held = stats.binomtest(sum(rate.verdict == "holds" for rate in rates), len(rates))
    assert held.proportion_ci().high >= 0.8
    for of in ("typical", "rms"):
        intervals = np.array([rate.summaries[of].interval for rate in rates])
        assert 0.92 <= np.mean((intervals[:, 0] <= -0.5) & (intervals[:, 1] >= -0.5)) <= 0.98


@pytest.mark.parametrize("dtype", ["datetime64[s]", "timedelta64[s]", "complex128"])
def test_dates_and_complex_values_are_not_taken_for_numbers(dtype):
    rows = table()
    with pytest.raises(ValueError, match="'t' must hold numbers"):
        lm.check_rate(rows.assign(t=rows["t"].to_numpy(int).astype(dtype)), "t", -0.5)


def test_the_interval_is_that_of_the_trials_own_slopes():
    rows = table(noise="shared")
    slopes = [stats.linregress(np.log(own["t"]), np.log(own["error"])).slope for _, own in rows.groupby("trial")]
    rate = lm.check_rate(rows.sample(frac=1, random_state=0), "t", -0.5)
    np.testing.assert_allclose(rate.interval, stats.ttest_1samp(slopes, 0).confidence_interval())
    assert rate.slope == pytest.approx(np.mean(slopes))


def test_one_sided_forms():
    verdicts = [lm.check_rate(table(-0.8), "t", -0.5, side=side).verdict for side in ("upper", "lower", "both")]
    assert verdicts == ["holds", "violated", "violated"]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (
            lambda rows: rows.assign(error=rows["error"] * (rows["t"] / 566) ** np.where(rows["t"] < 566, -0.15, 0.15)),
            "bends",
        ),
        (lambda rows: rows.assign(error=np.tanh(10 * rows["error"])), "saturates"),
        (lambda rows: rows.assign(error=rows["error"] * 1e-12), "floor"),
        (lambda rows: rows.assign(error=0.0), "floor"),
        (lambda rows: rows.assign(error=np.nan), "180 of 180 trials failed"),
        (lambda rows: rows[rows["t"] <= 200], "Too few points"),
        (lambda rows: rows[rows["t"] == 200], "Too few points"),
        (lambda rows: rows[rows["trial"] < 3], "Too few trials"),
        (lambda rows: rows[rows["trial"] < 1], "Too few trials"),
        (lambda rows: rows.assign(m=rows["t"] // 10, t=100, error_limit=(rows["t"] // 10 - 5) ** -0.5), "unfit"),
    ],
)
def test_inconclusive_with_the_reason(change, reason):
    rows = change(table())
    rate = lm.check_rate(rows, "m" if "m" in rows else "t", -0.5)
    assert rate.verdict == "inconclusive"
    assert reason in rate.reason
    assert (rate.trials_needed is not None) == (reason == "Too few trials")


def test_the_trials_that_it_asks_for_decide():
    first = [lm.check_rate(table(seed=seed, trials=6), "t", -0.5) for seed in range(40)]
    needed = [rate.trials_needed for rate in first if rate.trials_needed]
    again = [lm.check_rate(table(seed=100 + i, trials=n), "t", -0.5).verdict for i, n in enumerate(needed)]
    assert len(needed) > 20
    assert again.count("holds") >= 0.7 * len(again)


def test_failed_trials_count_as_the_worst_error():
    rows = table().assign(status="ok")
    failing = (rows["t"] >= 1600) & (rows["trial"] < 12)
    rate = lm.check_rate(rows.assign(status=rows["status"].mask(failing, "failed")), "t", -0.5)
    assert rate.failures == 24
    assert rate.verdict != "holds"
    assert rate.slope == pytest.approx(
        lm.check_rate(rows.assign(error=rows["error"].mask(failing, 1)), "t", -0.5).slope
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: pd.concat([rows.assign(sigma=1), rows.assign(sigma=2, trial=rows["trial"] + 30)]), "sigma also"),
        (lambda rows: rows.assign(m=rows["t"] // 4), "m also"),
        (lambda rows: pd.concat([rows.assign(step=1), rows.assign(step=2)]), "step"),
        (lambda rows: pd.concat([rows.assign(estimator="a"), rows.assign(estimator="b")]), "Name one"),
        (lambda rows: rows.drop(columns="error"), "no column 'error'"),
        (lambda rows: rows.assign(t=rows["t"] - 100), "positive"),
        (lambda rows: rows.assign(error="small"), "numbers"),
        (lambda rows: rows[:0], "no rows"),
    ],
)
def test_bad_tables_are_refused(change, cause):
    with pytest.raises(ValueError, match=cause):
        lm.check_rate(change(table()), "t", -0.5)


def test_compare_pairs_the_trials():
    rows, rng = table(), np.random.default_rng(1)
    factors = np.exp(rng.normal(np.log(2), 0.01, len(rows)))
    both = pd.concat([rows.assign(estimator="a", error=rows["error"] * factors), rows.assign(estimator="b")[::-1]])
    ratios = lm.compare(both, "a", "b")
    assert ratios["t"].tolist() == sorted(set(rows["t"]))
    expected = stats.ttest_1samp(np.log(factors[rows["t"] == 100]), 0).confidence_interval()
    np.testing.assert_allclose(ratios.loc[0, ["low", "high"]], np.exp(expected))


def test_bounds_and_shares():
    values = np.random.default_rng(0).normal(0.2, 0.05, 50)
    verdicts = [lm.check_bound(values, bound, trivial=1).verdict for bound in (0.4, 0.1, values.mean(), 1.5, np.inf)]
    assert verdicts == ["holds", "violated", "inconclusive", "vacuous", "vacuous"]
    assert lm.check_bound(values, 0.4).slack == pytest.approx(0.4 / values.mean())
    assert lm.check_bound(values, 0.1, side="lower").verdict == "holds"
    assert [lm.check_bound(values, bound, probability=0.9).verdict for bound in (0.5, 0.21)] == ["holds", "violated"]
    expected = stats.binomtest(7, 10).proportion_ci()
    np.testing.assert_allclose(lm.check_share(np.arange(10) < 7, 0.5).interval, expected)
    with pytest.raises(ValueError, match="NaN"):
        lm.check_mean([1, np.nan], high=1)
    with pytest.raises(TypeError, match="verdict"):
        bool(lm.check_mean(values, high=1))


def test_sample_complexity_finds_a_known_threshold():
    def lucky(X, y, rank, data, rng):  # succeeds with probability t / 100
        return data.basis if rng.random() < len(X) / 100 else 0 * data.basis

    found = lm.sample_complexity(lucky, lm.LinearProblem(2, 1, 10, 1), "t", error=0.1, probability=0.8, n_jobs=1)
    assert found.interval[0] <= 80 <= found.interval[1] < found.interval[0] + 25
    assert found.least <= found.interval[0]
    never = lm.sample_complexity(lucky, lm.LinearProblem(2, 1, 10, 1), "t", error=0.1, high=8, n_jobs=1)
    assert (never.estimate, never.interval) == (np.inf, (9, np.inf))
    with pytest.raises(ValueError, match="at least 36 trials"):
        lm.sample_complexity(lucky, lm.LinearProblem(2, 1, 10, 1), error=0.1, trials=20)
