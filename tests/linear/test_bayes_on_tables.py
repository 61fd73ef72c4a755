"""EmpiricalBayes on data as people hold it: offsets, grouped features, outliers, and variation of full rank."""

import numpy as np
import pandas as pd
import pytest
import reference
import silent_failures
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from statsmodels.regression.mixed_linear_model import MixedLM, MixedLMParams

import linmeta as lm


def varying_slopes(t, m, spreads, sigma=0.5, shared=0, seed=0):
    """Slopes that vary independently, and along some shared directions."""
    rng, d = np.random.default_rng(seed), len(spreads)
    X, basis = rng.standard_normal((t, m, d)), np.linalg.qr(rng.standard_normal((d, shared)))[0]
    slopes = spreads * rng.standard_normal((t, d)) + rng.standard_normal((t, shared)) @ basis.T
    return X, np.einsum("tmd,td->tm", X, slopes) + sigma * rng.standard_normal((t, m)), basis


def coverage(fit, X, y, tasks=None):
    low, high = fit.predict_interval(X, tasks=tasks)
    return np.mean((low < y) & (y < high))


def whole_model(fit):
    """The mean, a root of W W' + D, and sigma, with the intercept last."""
    centred = np.vstack((np.eye(len(fit.mean_), len(fit.mean_) + 1), np.append(-fit.centre_, 1)))
    diagonal = centred * np.sqrt(np.append(fit.diagonal_, fit.intercept_diagonal_))
    W = np.vstack((fit.components_, fit.intercept_components_))
    return np.append(fit.mean_, fit.mean_intercept_), np.hstack((W, diagonal)), fit.noise_std_


def test_the_fit_with_a_diagonal_part_maximises_the_dense_likelihood(device):
    X, y, _ = varying_slopes(40, 12, np.array([0.2, 0.4, 0.8, 1.6]), shared=1)
    sizes = 1 + np.arange(40) % 12  # below and above the number of columns
    X, y = [3 + x[:size] for x, size in zip(X, sizes, strict=True)], [z[:n] for z, n in zip(y, sizes, strict=True)]
    fit = lm.EmpiricalBayes(1, diagonal=True, device=device).fit(X, y)
    mean, root, sigma = whole_model(fit)
    ones = [np.column_stack((x, np.ones(len(x)))) for x in X]
    assert fit.diagonal_.any()
    assert fit.log_likelihood_ == pytest.approx(reference.log_likelihood(ones, y, mean, root, sigma), abs=1e-7)
    expected = [reference.posterior_mean(x, own, mean, root, sigma) for x, own in zip(ones, y, strict=True)]
    np.testing.assert_allclose(np.column_stack((fit.coef_, fit.intercept_)), expected, atol=1e-8)
    np.testing.assert_allclose(fit.adapt(X[5], y[5]).predict(X[7]), ones[7] @ expected[5], atol=1e-8)
    for step in (1e-3, -1e-3):
        for nudged in (
            (mean + step, root, sigma),
            (mean, root + step * (np.arange(6) == 0), sigma),
            (mean, root * (1 + step * (np.arange(6) > 0)), sigma),
            (mean, root, sigma + step),
        ):
            assert reference.log_likelihood(ones, y, *nudged) < fit.log_likelihood_


@pytest.mark.filterwarnings("ignore")
def test_a_diagonal_model_matches_statsmodels():
    X, y, _ = varying_slopes(40, 10, np.array([0.3, 0.6, 2.0]))
    X, y, tasks = X.reshape(-1, 3), y.ravel(), np.arange(40).repeat(10)
    fit = lm.EmpiricalBayes(fit_intercept=False, diagonal=True).fit(X, y, tasks=tasks)
    free = MixedLMParams.from_components(np.ones(3), np.eye(3))
    theirs = MixedLM(y, X, tasks, exog_re=X).fit(reml=False, free=free, method="bfgs", gtol=1e-7)
    assert fit.components_.shape == (3, 0)
    assert fit.log_likelihood_ == pytest.approx(theirs.llf, abs=1e-3)
    np.testing.assert_allclose(fit.diagonal_, np.diag(theirs.cov_re), rtol=0.01, atol=1e-3)


@pytest.mark.parametrize(
    ("t", "m", "spreads", "sigma"),
    [(150, 16, np.full(12, 0.2), 0.3), (150, 16, np.geomspace(0.01, 0.4, 12), 0.3), (80, 60, np.full(8, 0.3), 0.05)],
    ids=["even", "uneven", "precise"],
)
def test_the_basis_stays_the_shared_subspace_beside_a_diagonal_part(t, m, spreads, sigma):
    X, y, basis = varying_slopes(t, m + 10, spreads, sigma, shared=2)
    fit = lm.EmpiricalBayes().fit(X[:, :m], y[:, :m])
    assert fit.basis_.shape == basis.shape
    assert lm.subspace_error(fit.basis_, basis) < 0.2
    np.testing.assert_allclose(np.sqrt(fit.diagonal_), spreads, atol=0.08)
    assert 0.86 < coverage(fit, X[:, m:], y[:, m:]) < 0.94


@pytest.mark.parametrize(("d", "spread"), [(1, 0.0), (6, 0.0), (6, 0.5)])
def test_units_and_offsets_change_nothing(d, spread, device):
    X, y, _ = varying_slopes(60, 8, np.full(d, spread), shared=1)
    moved = (X + np.array([1.7e9, 2020, 0, -50, 3, 1e5])[:d]) * np.geomspace(1e3, 1e-3, d)
    plain, other = (lm.EmpiricalBayes(device=device).fit(own, y + level) for own, level in ((X, 0), (moved, 1e6)))
    np.testing.assert_allclose(other.predict(moved) - 1e6, plain.predict(X), atol=1e-4)
    assert other.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-3)


def test_float32_tasks_of_many_rows_keep_their_small_noise():
    data = lm.LinearProblem(8, 2, 20, 1000, 1e-4, dtype="float32").sample(0)
    assert lm.EmpiricalBayes().fit(data.X, data.y).noise_std_ == pytest.approx(1e-4, rel=0.03)


@pytest.mark.parametrize("level", [5.0, 0.1, -1e9 / 3])
def test_a_constant_target_converges(level):
    X = np.random.default_rng(0).standard_normal((40, 10, 2))
    fit = lm.EmpiricalBayes().fit(X, np.full((40, 10), level))
    assert fit.converged_
    np.testing.assert_allclose(fit.predict(X), level, rtol=1e-12)


def test_fewer_rows_than_features_is_no_success():
    data = lm.LinearProblem(40, 1, 6, 5, 0.1).sample(0)
    with pytest.warns(ConvergenceWarning, match="30 row"):
        assert not lm.EmpiricalBayes(1).fit(data.X, data.y).converged_


def test_the_rank_when_tasks_have_their_own_feature_means():
    data, rng = lm.LinearProblem(12, 2, 100, 10).sample(0), np.random.default_rng(0)
    X = data.X + 5 * rng.standard_normal((100, 1, 12))
    X[..., 0] = X[:, :1, 0]
    fit = lm.EmpiricalBayes().fit(X, np.einsum("tmd,td->tm", X, data.coef) + 0.1 * rng.standard_normal((100, 10)))
    assert fit.components_.shape[1] == 2
    assert lm.subspace_error(fit.basis_[1:], data.basis[1:]) < 0.05


@pytest.mark.parametrize("rank", [2, "auto"])
@pytest.mark.parametrize("fault", ["a row", "three rows", "a task"])
def test_no_row_or_task_buys_a_direction(fault, rank, device):
    data = lm.LinearProblem(12, 2, 80, 10, 0.05).sample(0)
    y = data.y.copy()
    if fault == "a task":
        y[3] = 2 * data.X[3, :, 0]
    else:
        y[[3, 40, 41][: 1 if fault == "a row" else 3], 0] += 30
    fit = lm.EmpiricalBayes(rank, device=device).fit(data.X, y)
    assert fit.basis_.shape == (12, 2)
    assert lm.subspace_error(fit.basis_, data.basis) < 0.03
    assert 0 < fit.n_outliers_ <= 40


def test_large_tasks_in_the_subspace_are_no_outliers():
    data = lm.LinearProblem(12, 2, 80, 10, 0.05).sample(0)
    y = data.y + np.einsum("tmd,td->tm", data.X, data.coef) * 40 * (np.arange(80) < 2)[:, None]
    assert lm.EmpiricalBayes().fit(data.X, y).n_outliers_ == 0


def test_only_intercepts_vary():
    rng, tasks = np.random.default_rng(0), np.arange(50).repeat(8)
    X = np.column_stack((rng.standard_normal((400, 3)), rng.standard_normal((50, 2))[tasks]))
    y = X.sum(axis=1) + rng.standard_normal(50)[tasks] + rng.standard_normal(400)
    fit = lm.EmpiricalBayes(task_column="school").fit(pd.DataFrame(X, columns=list("abcde")).assign(school=tasks), y)
    theirs = MixedLM(y, np.column_stack((X, np.ones(400))), tasks).fit(reml=False, gtol=1e-9)
    assert fit.log_likelihood_ == pytest.approx(theirs.llf, abs=1e-6)
    np.testing.assert_allclose(fit.components_, 0, atol=1e-9)


def test_unseen_tasks_whose_effects_go_with_their_features():
    rng, tasks = np.random.default_rng(0), np.arange(600).repeat(5)
    levels = 2 * rng.standard_normal((600, 3))
    X = levels[tasks] + rng.standard_normal((3000, 3)) + [0, 10, 2000]
    y = X @ [1, 1, 0] + (rng.standard_normal(600) - 2 * levels[:, 0])[tasks] + 0.5 * rng.standard_normal(3000)
    old = tasks < 200
    fit, pooled = lm.EmpiricalBayes().fit(X[old], y[old], tasks=tasks[old]), LinearRegression().fit(X[old], y[old])
    np.testing.assert_allclose(fit.predict(X[~old], tasks=tasks[~old]), pooled.predict(X[~old]), atol=1e-6)
    np.testing.assert_allclose(fit.unseen_coef_, pooled.coef_, atol=1e-6)
    assert fit.mean_[0] > 0.8  # the slope within tasks
    assert 0.85 < coverage(fit, X[~old], y[~old], tasks[~old]) < 0.95


@pytest.mark.parametrize(("seen", "traits"), [(5, 0), (15, 3)])
def test_intervals_for_unseen_tasks_allow_for_having_seen_few(seen, traits):
    covered, tasks = [], np.arange(seen + 60).repeat(8)
    for rng in map(np.random.default_rng, range(60)):
        X = np.column_stack((rng.standard_normal(len(tasks)), rng.standard_normal((seen + 60, traits))[tasks]))
        y = X.sum(axis=1) + 2 * rng.standard_normal(seen + 60)[tasks] + rng.standard_normal(len(tasks))
        old = tasks < seen
        fit = lm.EmpiricalBayes(tol=1e-4).fit(X[old], y[old], tasks=tasks[old])
        covered.append(coverage(fit, X[~old], y[~old], tasks[~old]))
    assert np.mean(covered) == pytest.approx(0.9, abs=3 * np.std(covered) / np.sqrt(60))


@pytest.mark.parametrize(("shape", "seed"), [((46, 1, 50, 3, 0.01), 177), ((48, 2, 70, 5, 0.1), 52)])
def test_scarce_rows_leave_no_poor_local_maximum(shape, seed):
    data = lm.LinearProblem(*shape).sample(seed)
    assert lm.subspace_error(lm.EmpiricalBayes(shape[1]).fit(data.X, data.y).basis_, data.basis) < 0.2


def test_a_mean_without_slopes_keeps_none():
    data = lm.LinearProblem(12, 1, 22, 2, 0.01).sample(0)
    fit = lm.EmpiricalBayes(1).fit(data.X, data.y)
    assert lm.subspace_error(fit.basis_, data.basis) < 0.2
    np.testing.assert_allclose(fit.mean_, 0, atol=1e-12)


def test_a_subspace_that_scarce_rows_leave_open_is_no_success():
    data = lm.LinearProblem(12, 1, 16, 2, 0.1).sample(7)
    with pytest.warns(ConvergenceWarning, match="so few rows"):
        assert not lm.EmpiricalBayes(1).fit(data.X, data.y).converged_


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fault", ["a row", "a task", "few rows"])
def test_the_likelihood_never_ends_below_a_nested_model(fault):
    rng = np.random.default_rng(0)
    tasks = np.arange(8).repeat(3) if fault == "few rows" else np.arange(40).repeat(6)
    X = rng.standard_normal((len(tasks), 5)) + rng.standard_normal((40, 5))[tasks]
    y = X.sum(axis=1) + rng.standard_normal(40)[tasks] + rng.standard_normal(len(tasks))
    y[3] += 100 * (fault == "a row")
    y[tasks == 2] += 30 * X[tasks == 2, 0] * (fault == "a task")
    intercept = MixedLM(y, np.column_stack((X, np.ones(len(X)))), tasks).fit(reml=False)
    fits = [lm.EmpiricalBayes(rank).fit(X, y, tasks=tasks) for rank in (1, 2, 3)]
    assert np.diff([intercept.llf, *(fit.log_likelihood_ for fit in fits)]).min() > -2e-3
    assert [fit.components_.shape[1] for fit in fits] == [1, 2, 3]
    ones = np.split(np.column_stack((X, np.ones(len(X)))), tasks[-1] + 1)
    dense = reference.log_likelihood(ones, np.split(y, len(ones)), *whole_model(fits[-1]))
    assert fits[-1].log_likelihood_ == pytest.approx(dense, abs=1e-5)


@pytest.mark.parametrize(("seed", "number"), [(0, 1), (0, 2), (0, 3), (0, 5), (1, 120), (2, 289)])
def test_awkward_tables_are_recovered(seed, number):
    result = silent_failures.trial(seed, number)
    assert not any(failed for name, failed in result.items() if ":" in name)
