"""Default settings find the subspace, however the data are scaled or skewed."""

import numpy as np
import pytest

import linmeta as lm
from linmeta.backends.choose import open_backend
from linmeta.linear.isotropy import looks_isotropic

ITERATIVE = [lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.VarPro, lm.EmpiricalBayes]
ALL = [*ITERATIVE, lm.MoM, lm.MoM2]


@pytest.mark.parametrize("kind", ITERATIVE)
def test_exact_without_noise(kind):
    data = lm.LinearProblem(100, 5, 200, 25).sample(0)
    fit = kind(5).fit(data.X, data.y)
    assert fit.converged_
    assert lm.subspace_error(fit.basis_, data.basis) < 1e-8
    np.testing.assert_allclose(fit.coef_, data.coef, atol=1e-7)
    assert len(fit.history_["loss"]) == len(fit.history_["seconds"]) == fit.n_iter_


def test_least_squares_meets_the_limit():
    problem, estimators = lm.LinearProblem(100, 5, 200, 25, 0.01), [lm.AltMinGD(), lm.AltMin(), lm.VarPro()]
    errors = lm.sweep(estimators, problem, trials=6, n_jobs=1).pivot(index="trial", columns="estimator", values="error")
    assert (errors.mean() / problem.limit).between(1, 1.15).all()
    np.testing.assert_allclose(errors["VarPro"], errors["AltMin"], atol=1e-8)


@pytest.mark.parametrize("kind", ITERATIVE)
@pytest.mark.parametrize(
    ("fields", "x_scale", "y_scale"),
    [
        ({"feature_condition": 1e4}, 1, 1),
        ({}, 1e-6, 1),
        ({}, 1e6, 1),
        ({}, 1, 1e-6),
        ({}, 1, 1e6),
        ({}, 1e-40, 1e40),
        ({"covariance": np.eye(30) - 0.9999 / 30}, 1, 1),
        ({"dtype": "float32"}, 1, 1),
        ({"dtype": "float32"}, 1e-20, 1),
        ({"dtype": "float32", "feature_condition": 1e4}, 1, 1),
        ({"feature_dof": 3}, 1, 1),
    ],
)
def test_scaled_and_skewed_data(kind, fields, x_scale, y_scale):
    data = lm.LinearProblem(30, 3, 150, 30, **fields).sample(0)
    fit = kind(3).fit(data.X * x_scale, data.y * y_scale)
    tolerance = 1e-3 if "dtype" in fields else 1e-7
    assert lm.subspace_error(fit.basis_, data.basis) < tolerance
    np.testing.assert_allclose(fit.coef_ * x_scale / y_scale, data.coef, atol=10 * tolerance)
    assert fit.whitened_ == bool(fields.keys() & {"feature_condition", "covariance"})


@pytest.mark.parametrize("kind", ALL)
@pytest.mark.parametrize("condition", [10, 1e5])
def test_a_whitened_fit_follows_any_change_of_features(kind, condition, device):
    data, rng = lm.LinearProblem(8, 2, 60, 30, 0.1).sample(0), np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.standard_normal((8, 8)))[0] for _ in range(2))
    A = left * np.geomspace(1, condition, 8) @ right
    plain, mixed = (kind(2, whiten=True, device=device).fit(X, data.y) for X in (data.X, data.X @ A))
    assert lm.sin_theta(A @ mixed.basis_, plain.basis_) < 1e-6
    np.testing.assert_allclose(mixed.predict(data.X @ A), plain.predict(data.X), atol=1e-5)


@pytest.mark.parametrize("kind", ALL)
def test_null_directions_are_dropped(kind, device):
    data = lm.LinearProblem(6, 2, 60, 30, 0.1).sample(0)
    wide = np.concatenate((data.X, data.X[..., :1], 0 * data.X[..., :1]), axis=2)
    fit, plain = kind(2, device=device).fit(wide, data.y), kind(2, whiten=True).fit(data.X, data.y)
    np.testing.assert_allclose(fit.predict(wide), plain.predict(data.X), atol=1e-6)
    np.testing.assert_allclose(fit.coef_[:, 6:], plain.coef_[:, :1] * [0.5, 0], atol=1e-6)


@pytest.mark.filterwarnings("ignore:MoM2 cannot determine")
@pytest.mark.parametrize("shape", [(2, 50, 4), (5, 4, 3), (20, 300, 10), (100, 200, 25), (400, 20, 5), (3, 5000, 20)])
@pytest.mark.parametrize("dof", [np.inf, 5, 3])
def test_isotropic_features_are_not_whitened_whatever_their_tails(shape, dof):
    d, t, m = shape
    samples = (lm.LinearProblem(d, 1, t, m, feature_dof=dof).sample(seed) for seed in range(8))
    assert not any(lm.MoM2(1).fit(data.X, data.y).whitened_ for data in samples)


def autoregressive(X, rng):
    for row in range(1, X.shape[1]):
        X[:, row] = 0.9 * X[:, row - 1] + 0.19**0.5 * X[:, row]
    return X


def with_task_means(X, rng):
    return X + 2 * rng.standard_normal((len(X), 1, X.shape[2]))


def with_repeated_rows(X, rng):
    return X[:, np.arange(X.shape[1]) // 4]


@pytest.mark.parametrize("shape", [(100, 40, 10), (10, 400, 10), (30, 12, 20), (50, 100, 50)])
@pytest.mark.parametrize("dependent", [autoregressive, with_task_means, with_repeated_rows])
def test_dependent_rows_are_whitened_only_if_they_are_not_isotropic(shape, dependent):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        X = dependent(rng.standard_normal(shape), rng)
        y = X.sum(axis=2)
        assert not lm.MoM2(1).fit(X, y).whitened_
        assert lm.MoM2(1).fit(X - 0.99 * X.mean(axis=2, keepdims=True), X[..., 0] - X[..., 1]).whitened_


@pytest.mark.parametrize(
    ("shape", "variance"),
    [((100, 20, 100), 0.15), ((5, 16, 40), 1e-3), ((120, 20, 750), 0.03), ((110, 20, 1100), 1e-3)],
)
def test_one_weak_direction_is_found_at_any_width(shape, variance, device):
    rng = np.random.default_rng(0)
    X = rng.standard_normal(shape, dtype=np.float32)
    for shrink in (0, 1 - variance**0.5):
        X -= shrink * X.mean(axis=2, keepdims=True)
        backend = open_backend(X, device=device, n_threads=2)
        assert looks_isotropic(backend.tasks, np.mean(X**2, axis=(0, 1)), 2) == (shrink == 0)


@pytest.mark.parametrize("kind", ITERATIVE)
def test_a_rank_above_the_truth_still_contains_it(kind):
    data = lm.LinearProblem(12, 2, 100, 40).sample(0)
    assert lm.principal_angles(kind(3).fit(data.X, data.y).basis_, data.basis).max() < 1e-7


@pytest.mark.parametrize("kind", [lm.AltMinGD, lm.AltMin, lm.BMGD, lm.VarPro])
def test_degenerate_tasks_get_minimum_norm_solutions_and_spoil_nothing(kind, device):
    data = lm.LinearProblem(8, 3, 60, 30).sample(0)
    odd = [data.X[0, :1], np.zeros((6, 8)), np.tile(data.X[1, :2], (4, 1)), np.zeros((0, 8))]
    targets = [np.array([2.0]), np.arange(6.0), np.arange(8.0) / 4, np.zeros(0)]
    fit = kind(3, device=device).fit([*data.X, *odd], [*data.y, *targets])
    assert lm.subspace_error(fit.basis_, data.basis) < 1e-8
    expected = [data.basis @ np.linalg.pinv(x @ data.basis, 1e-10) @ y for x, y in zip(odd, targets, strict=True)]
    np.testing.assert_allclose(fit.coef_[60:], expected, atol=1e-6)


def test_varpro_hardly_slows_with_kappa():
    samples = [lm.LinearProblem(40, 4, 400, 25, 0.1, kappa).sample(0) for kappa in (1, 100)]
    easy, hard = (lm.VarPro(4).fit(data.X, data.y).n_passes_ for data in samples)
    assert hard <= 3 * easy
