"""Long tables, which the random-effects fit takes a run of tasks at a time, and the passes with a diagonal part."""

import tracemalloc

import numpy as np
import pytest
from scipy import optimize, stats

import linmeta as lm
from linmeta.backends.choose import open_backend
from linmeta.backends.cpu.linear.dense import DenseTasks
from linmeta.linear.bayes import runs
from linmeta.linear.bayes.outliers import with_more


def table(kind):
    rng = np.random.default_rng(1)
    sizes = rng.integers(1, 24, 300) if kind != "tall" else rng.integers(1, 4000, 60)
    if kind == "wild run":
        sizes[0] = 400
    tasks = np.arange(len(sizes)).repeat(sizes)
    X = rng.standard_normal((len(tasks), 6))
    coefficients = rng.standard_normal((len(sizes), 2)) @ rng.standard_normal((2, 6))
    if kind == "diagonal":
        coefficients += 0.3 * rng.standard_normal(coefficients.shape)
    if kind == "grouped":
        X += rng.standard_normal((len(sizes), 6))[tasks]
    if kind == "wild run":
        coefficients[0] = 5 * rng.standard_normal(6)
    y = np.vecdot(X, coefficients[tasks]) + 0.3 * rng.standard_normal(len(tasks)) + (1e10 if kind == "far" else 7)
    if kind == "wild row":
        y[1234] += 500
    return X, y, tasks


@pytest.mark.parametrize("kind", ["plain", "far", "tall", "diagonal", "grouped", "wild row", "wild run"])
def test_runs_give_the_fit_of_the_whole_table(kind, monkeypatch):
    X, y, tasks = table(kind)
    whole = lm.EmpiricalBayes().fit(X, y, tasks)
    monkeypatch.setattr(runs, "_LONG", 0)
    split = lm.EmpiricalBayes().fit(X, y, tasks)
    assert (split.rank_, split.n_outliers_) == (whole.rank_, whole.n_outliers_)
    assert (whole.n_outliers_ > 0, whole.diagonal_.any()) == (kind.startswith("wild"), kind == "diagonal")
    assert split.log_likelihood_ == pytest.approx(whole.log_likelihood_, rel=1e-5)
    labels = np.where(np.arange(len(y)) % 2, tasks, -1)[:500]
    ends = [fit.predict_interval(X[:500], labels) for fit in (split, whole)]
    np.testing.assert_allclose(*ends, rtol=0, atol=0.02 * whole.noise_std_)


def test_a_long_table_takes_under_a_quarter_of_its_memory():
    data = lm.LinearProblem(12, 2, 20_000, 40, 0.5, dtype="float32").sample(0)
    y = data.y + 100
    estimator = lm.EmpiricalBayes().fit(data.X, y)  # compiling is no part of a fit
    tracemalloc.start()
    estimator.fit(data.X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < data.X.nbytes / 4


def test_rows_are_numbered_among_those_that_were_kept():
    left_out = np.array([0, 1, 4, 7])
    kept = np.delete(np.arange(12), left_out)
    np.testing.assert_array_equal(with_more(left_out, np.array([0, 2, 4, 7])), sorted([*left_out, *kept[[0, 2, 4, 7]]]))


@pytest.mark.parametrize("rank", [0, 2])
def test_the_passes_with_a_diagonal_part_follow_their_definitions(rank):
    rng = np.random.default_rng(rank)
    X = [rng.standard_normal((m, 4)) for m in (1, 3, 6, 7, 30)]
    X[-1][:, 1:3] = X[-1][:, :1]  # dependent columns shorten the task further
    y = [rng.standard_normal(len(rows)) for rows in X]
    model, diagonal, variance = rng.standard_normal((5, rank + 1)), np.array([0.5, 0, 2, 0.1, 1]), 0.3
    dense = DenseTasks([open_backend(X, y, intercept=True)], np.zeros(5))
    sums, scores = dense.marginal(model, variance, diagonal)
    log_gain, expected = 0.0, 0.0
    for task, (rows, targets) in enumerate(zip(X, y, strict=True)):
        rows = np.column_stack((rows, np.ones(len(rows))))
        V = np.eye(len(rows)) + rows @ (model[:, :-1] @ model[:, :-1].T + np.diag(diagonal)) @ rows.T / variance
        information = rows.T @ np.linalg.solve(V, rows)
        np.testing.assert_allclose(scores.crosses[task], rows.T @ np.linalg.solve(V, targets - rows @ model[:, -1]))
        np.testing.assert_allclose(scores.information[task], information.diagonal())
        log_gain += np.linalg.slogdet(V)[1]
        expected += information
    assert sums.log_gain == pytest.approx(log_gain)
    np.testing.assert_allclose(dense.information(model, variance, diagonal).expected, expected)


def test_rank_0_is_the_maximum_for_independent_effects():
    rng = np.random.default_rng(0)
    rows = np.column_stack((rng.standard_normal((8, 2)), np.ones(8)))
    rows[:, :2] -= rows[:, :2].mean(axis=0)
    y = (1 + rng.standard_normal((60, 3)) * [0.5, 0.5, 2]) @ rows.T + rng.standard_normal((60, 8))

    def loss(parameters):
        covariance = rows * parameters[3:6] ** 2 @ rows.T + parameters[6] ** 2 * np.eye(8)
        return -stats.multivariate_normal(rows @ parameters[:3], covariance).logpdf(y).sum()

    best = optimize.minimize(loss, np.ones(7))
    X = np.tile(rows[:, :2], (60, 1, 1))
    fit = lm.EmpiricalBayes(0, diagonal=True).fit(X, y)
    assert fit.log_likelihood_ == pytest.approx(-best.fun, abs=1e-5)
    np.testing.assert_allclose([*fit.diagonal_, fit.intercept_diagonal_], best.x[3:6] ** 2, rtol=1e-3)
    assert fit.components_.shape == (2, 0)
    low, high = fit.predict_interval(X)
    assert 0.85 < np.mean((low < y) & (y < high)) < 1
    with pytest.raises(ValueError, match="rank"):
        lm.EmpiricalBayes(0).fit(X, y)
