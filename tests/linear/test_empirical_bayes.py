import numpy as np
import pytest
import reference

import linmeta as lm


def with_ones(X):
    return [np.column_stack((x, np.ones(len(x)))) for x in X]


@pytest.mark.parametrize(
    ("m", "scale"), [(6, 1), (6, np.geomspace(1, 1e4, 5)), (1500, 1)], ids=["few", "skewed", "tall"]
)
def test_the_fit_maximises_the_dense_likelihood(m, scale, device):
    data = lm.LinearProblem(5, 2, 40 if m == 6 else 20, m, 0.5, size_spread=0.9).sample(0)
    X, y = [x * scale for x in data.X], [y + x[:, 0] + 7 for x, y in zip(data.X, data.y, strict=True)]
    fit = lm.EmpiricalBayes(2, device=device).fit(X, y)
    if m > 6:  # the dense matrices would be large, so the uncompressed back end is the reference
        plain = lm.EmpiricalBayes(2, device="numpy").fit(X, y)
        assert fit.log_likelihood_ == pytest.approx(plain.log_likelihood_, abs=1e-6)
        np.testing.assert_allclose(fit.coef_, plain.coef_, atol=1e-6)
        return
    model = (
        np.append(fit.mean_, fit.mean_intercept_),
        np.vstack((fit.components_, fit.intercept_components_)),
        fit.noise_std_,
    )
    assert fit.log_likelihood_ == pytest.approx(reference.log_likelihood(with_ones(X), y, *model), abs=1e-7)
    expected = [reference.posterior_mean(x, own, *model) for x, own in zip(with_ones(X), y, strict=True)]
    np.testing.assert_allclose(np.column_stack((fit.coef_, fit.intercept_)), expected, atol=1e-9)
    rng = np.random.default_rng(0)
    for _ in range(4):
        moved = [part * (1 + 1e-4 * rng.standard_normal(np.shape(part))) for part in model]
        for nudged in (moved, [2 * a - b for a, b in zip(model, moved, strict=True)]):
            assert reference.log_likelihood(with_ones(X), y, *nudged) < fit.log_likelihood_


def test_unseen_tasks_get_the_mean_and_adapt_from_one_row(device):
    data = lm.LinearProblem(6, 2, 200, 8, 0.2).sample(0)
    fit = lm.EmpiricalBayes(device=device).fit(data.X, data.y + 3)
    rows = data.X[0]
    np.testing.assert_allclose(fit.predict(rows, tasks=["new"] * 8), rows @ fit.mean_ + fit.mean_intercept_)
    model = (
        np.append(fit.mean_, fit.mean_intercept_),
        np.vstack((fit.components_, fit.intercept_components_)),
        fit.noise_std_,
    )
    expected = reference.posterior_mean(with_ones([rows[:1]])[0], np.array([5.0]), *model)
    np.testing.assert_allclose(fit.adapt(rows[:1], [5.0]).predict(rows), with_ones([rows])[0] @ expected)
    known, unknown = (np.subtract(*fit.predict_interval(rows, tasks=[label] * 8)[::-1]) for label in (0, "new"))
    assert (known > 0).all()
    assert known.mean() < unknown.mean() / 2


def test_the_basis_includes_a_shared_mean():
    data = lm.LinearProblem(20, 3, 400, 10, 0.1).sample(0)
    V = data.V * [1, 1, 0] + [0, 0, 1]
    y = np.einsum("tmd,td->tm", data.X, V @ data.basis.T - data.coef) + data.y
    for rank in (3, "auto"):
        assert lm.subspace_error(lm.EmpiricalBayes(rank).fit(data.X, y + 100).basis_, data.basis) < 0.03


def test_intercepts_of_their_own_stay_out_of_the_basis():
    data = lm.LinearProblem(20, 2, 400, 10, 0.1).sample(0)
    intercepts = np.random.default_rng(0).normal(5, 2, 400)
    fit = lm.EmpiricalBayes().fit(data.X, data.y + intercepts[:, None])
    assert fit.rank_ == 3
    assert lm.subspace_error(fit.basis_, data.basis) < 0.03
    np.testing.assert_allclose(fit.intercept_, intercepts, atol=0.25)


@pytest.mark.parametrize(("r", "m", "sigma"), [(1, 3, 0.5), (3, 3, 0.3), (5, 25, 0.0), (12, 40, 0.1)])
def test_the_rank_is_found(r, m, sigma):
    data = lm.LinearProblem(20, r, 1500, m, sigma).sample(0)
    fit = lm.EmpiricalBayes().fit(data.X, data.y)
    assert fit.rank_ == r
    assert fit.noise_std_ == pytest.approx(sigma, abs=0.04)


@pytest.mark.parametrize("shape", [(300, 4, 60, 60), (200, 1, 150, 12), (120, 2, 15, 150)])
def test_noise_adds_no_rank_when_the_rows_are_few_for_the_features(shape):
    for seed in range(3):
        data = lm.LinearProblem(*shape, sigma=0.1).sample(seed)
        fit = lm.EmpiricalBayes().fit(data.X, data.y)
        assert fit.rank_ == data.problem.r
        assert lm.subspace_error(fit.basis_, data.basis) < 2 * data.limit


def test_one_row_tasks_are_enough():
    data = lm.LinearProblem(8, 2, 20_000, 1, 0.3).sample(0)
    assert lm.subspace_error(lm.EmpiricalBayes(2).fit(data.X, data.y).basis_, data.basis) < 0.06


@pytest.mark.parametrize("y", [np.full((9, 7), 2.5), np.arange(63.0).reshape(9, 7) // 7])
def test_targets_that_need_no_features(y):
    X = np.random.default_rng(0).standard_normal((9, 7, 3))
    np.testing.assert_allclose(lm.EmpiricalBayes().fit(X, y).predict(X), y, atol=1e-6)


def test_the_intercept_counts_towards_the_largest_rank():
    data = lm.LinearProblem(2, 2, 50, 9, 0.1).sample(0)
    assert lm.EmpiricalBayes(3).fit(data.X, data.y).basis_.shape == (2, 2)
    with pytest.raises(ValueError, match="rank must be an integer from 1 to 2"):
        lm.EmpiricalBayes(3, fit_intercept=False).fit(data.X, data.y)
