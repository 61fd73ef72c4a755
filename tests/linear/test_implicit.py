"""An implicit X is one fixed Gaussian matrix, and the estimators cannot tell it from a dense one."""

import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.sparse.linalg import LinearOperator, svds

import linmeta as lm
from linmeta.backends.choose import open_backend
from linmeta.backends.implicit.backend import ImplicitBackend
from linmeta.backends.implicit.gaussian import LazyGaussian
from linmeta.core import memory

ESTIMATORS = {
    name: getattr(lm, name)(2)
    for name in ("AltMinGD", "AltMinGDS", "AltMin", "BMGD", "MoM", "MoM2", "VarPro", "EmpiricalBayes")
}
SMALL = lm.LinearProblem(d=12, r=2, t=60, m=14, sigma=0.2, implicit=True)
WIDE = lm.LinearProblem(d=190, r=2, t=200, m=24, sigma=0.1, implicit=True)  # no fit exhausts its directions at once


def entries(X):
    """The dense X that agrees with every product so far, one array a task."""
    return np.split(X @ np.eye(X.shape[1]), X.sizes.cumsum()[:-1])


def assert_fits_as_on_its_entries(estimator, sample):
    implicit = estimator.fit(sample.X, sample.y)
    basis, coef, predictions = implicit.basis_, implicit.coef_, implicit.predict(sample.X)
    X = entries(sample.X)
    dense = estimator.fit(X, list(sample.y))
    assert lm.subspace_error(basis, dense.basis_) < 1e-7
    np.testing.assert_allclose(coef, dense.coef_, atol=1e-6)
    np.testing.assert_allclose(np.concatenate(predictions), np.concatenate(dense.predict(X)), atol=1e-6)


@pytest.mark.parametrize("problem", [WIDE, replace(SMALL, size_spread=0.5)], ids=["wide", "ragged"])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fit_is_that_on_the_matrix_behind_it(name, problem):
    assert_fits_as_on_its_entries(ESTIMATORS[name], problem.sample(0))


@pytest.mark.parametrize(
    ("estimator", "changes"),
    [
        (lm.AltMinGD(2, split=True, n_batches=3, random_state=0), {"size_spread": 0.5}),
        (lm.AltMinGDS(2, split=True, n_batches=2, random_state=0), {"m": 41}),
        (lm.VarPro(2), {"size_spread": 0.9}),
        (lm.BMGD(2, balance=True), {}),
        (lm.VarPro(2), {"feature_condition": 100}),
        (lm.VarPro(2, whiten=False), {"feature_condition": 3}),
        (lm.MoM2(2, whiten=True), {}),
        (lm.VarPro(2), {"sigma": 0}),
        (lm.EmpiricalBayes(), {"feature_condition": 100}),
        (lm.EmpiricalBayes(2, fit_intercept=False), {"m": 2, "t": 600}),
    ],
)
def test_options_and_laws(estimator, changes):
    assert_fits_as_on_its_entries(estimator, replace(SMALL, **changes).sample(1))


def test_outliers_are_screened_on_the_same_matrix():
    sample = SMALL.sample(2)
    sample.y[3, :2] += 40
    estimator = lm.EmpiricalBayes(2, diagonal=False)
    assert estimator.fit(sample.X, sample.y).n_outliers_ > 0
    assert_fits_as_on_its_entries(estimator, sample)


def test_a_mixture_is_that_on_the_matrix_behind_it():
    sample = SMALL.sample(3)
    implicit = lm.SubspaceMixture(2, 1, random_state=0).fit(sample.X, sample.y)
    dense = lm.SubspaceMixture(2, 1, random_state=0).fit(entries(sample.X), list(sample.y))
    np.testing.assert_allclose(implicit.coef_, dense.coef_, atol=1e-4)


def test_the_passes_of_a_mixture():
    sample, rng = replace(SMALL, size_spread=0.5).sample(0), np.random.default_rng(0)
    model, weights = rng.standard_normal((13, 3)), rng.random(SMALL.t)
    implicit = open_backend(sample.X, sample.y, intercept=True)
    descent, deviances = implicit.weighted_marginal(model, 0.5, weights).descent, implicit.deviances(model, 0.5)
    dense = open_backend(entries(sample.X), sample.y, intercept=True)
    np.testing.assert_allclose(descent, dense.weighted_marginal(model, 0.5, weights).descent, atol=1e-8)
    np.testing.assert_allclose(deviances, dense.deviances(model, 0.5))


@pytest.mark.parametrize("shape", [(5000, 70), (9, 40), (1, 1), (33, 33)])
def test_every_product_agrees_with_one_matrix(shape):
    rng, X, products = np.random.default_rng(0), LazyGaussian(*shape, (0,)), []
    for exponent in range(0, 20):
        for transposed in (False, True):
            length = shape[not transposed]
            base = np.cos(np.arange(length))
            near = base + 10.0**-exponent * rng.standard_normal(length)
            vectors = np.array([near, 1e200 * near, 0 * base, 1e-200 * base, near + 1e-9 * rng.standard_normal(length)])
            products.append((vectors, transposed, X.product(vectors, transposed, 1)))
    dense = X.product(np.eye(shape[1]), False, 1).T
    for vectors, transposed, product in products:
        sizes = np.abs(vectors).max(axis=1, keepdims=True) * np.sqrt(vectors.shape[1])
        assert (np.abs(product - vectors @ (dense if transposed else dense.T)) <= 1e-13 * sizes).all()


def test_the_matrix_is_gaussian_after_products_that_depend_on_it():
    def drawn(seed):
        X, vector = LazyGaussian(6, 4, (seed,)), np.ones((1, 4))
        for _ in range(2):
            vector = X.product(np.sign(X.product(vector, False, 1)), True, 1)
        return X.product(np.eye(4), False, 1).ravel()

    draws = np.array([drawn(seed) for seed in range(600)])
    assert stats.kstest(draws.ravel(), "norm").pvalue > 1e-3
    whitened = len(draws) / 2 * np.sum((draws.T @ draws / len(draws) - np.eye(24)) ** 2)
    assert stats.chi2.sf(whitened, 24 * 25 // 2) > 1e-3


def error_and_score(estimator, sample):
    with warnings.catch_warnings(action="ignore"):  # few iterations, on purpose
        fit = estimator.fit(sample.X, sample.y)
    return lm.subspace_error(fit.basis_, sample.basis), fit.score(sample.X, sample.y)


def same_law(name, runs=20):
    """A p-value for the error and the training score having one law on both kinds of X."""
    estimator = getattr(lm, name)(2, **({} if name.startswith("MoM") else {"max_iter": 2 if name == "AltMin" else 6}))
    dense = lm.LinearProblem(d=190, r=2, t=120, m=20, sigma=0.1, task_vectors="unit")  # wide enough for Lanczos
    first = [error_and_score(estimator, replace(dense, implicit=True).sample(seed)) for seed in range(runs)]
    second = [error_and_score(estimator, dense.sample(runs + seed)) for seed in range(runs)]
    return 2 * stats.ks_2samp(first, second).pvalue.min()


@pytest.mark.parametrize("name", ESTIMATORS)
def test_errors_have_the_law_of_dense_ones(name):
    assert same_law(name) > 1e-3


def test_that_comparison_rejects_an_x_that_is_redrawn_at_each_pass(monkeypatch):
    """A near miss: y still comes from X, but no sample is reused outside the true subspace."""
    least_squares, as_drawn = ImplicitBackend.least_squares, {}

    def forgetful(self, *arguments):
        _, matrix = as_drawn.setdefault(id(self.X), (self.X, self.X._matrix.copy()))
        rng, self.X._matrix = self.X._matrix._seeds, matrix.copy()
        self.X._matrix._seeds = rng
        return least_squares(self, *arguments)

    monkeypatch.setattr(ImplicitBackend, "least_squares", forgetful)
    assert same_law("VarPro") < 1e-3


def users_estimator(X, y, rank):
    assert isinstance(X, LinearOperator)
    by_task = LinearOperator(
        (len(y), X.shape[1]),
        matvec=lambda p: (y * (X @ p).reshape(y.shape)).sum(axis=1),
        rmatvec=lambda c: X.T @ (y * c.reshape(-1, 1)).ravel(),
    )
    return svds(by_task, rank, v0=np.ones(min(by_task.shape)))[2].T


def test_a_result_depends_on_no_other_estimator():
    def misfit(basis, truth, fit, data):
        return 1 - fit.score(data.X, data.y) if hasattr(fit, "score") else 0.0

    def run(*names):
        methods = {"VarPro": lm.VarPro(), "MoM2": lm.MoM2(), "mine": users_estimator}
        chosen = {name: methods[name] for name in names}
        table = lm.sweep(chosen, WIDE, trials=2, metric={"misfit": misfit}, n_jobs=1, progress=False)
        assert (table["status"] == "ok").all()
        return table.set_index(["estimator", "trial"])[["error", "misfit"]].sort_index()

    together = run("VarPro", "MoM2", "mine")
    assert together.equals(run("mine", "MoM2", "VarPro"))
    assert together.loc["MoM2"].equals(run("MoM2").loc["MoM2"])
    assert together.loc["mine", "error"].max() < 0.6
    assert together.loc["VarPro", "misfit"].max() < 0.01  # a metric sees the X that the fit saw


def test_a_second_fit_sees_the_same_matrix():
    sample = WIDE.sample(0)
    first = lm.VarPro(2).fit(sample.X, sample.y)
    used = sample.X.n_directions
    assert lm.subspace_error(lm.VarPro(2).fit(sample.X, sample.y).basis_, first.basis_) < 1e-9
    assert sample.X.n_directions < 2 * used  # only rounding sets its vectors apart from the first fit's
    np.testing.assert_allclose(first.transform(sample.X), np.array(entries(sample.X)) @ first.basis_, atol=1e-12)


def test_a_seed_gives_the_same_targets_in_every_dimension():
    np.testing.assert_allclose(replace(SMALL, d=5000).sample(3).y, SMALL.sample(3).y, atol=1e-12)


def test_slices_copies_and_pickles():
    X, p = replace(SMALL, size_spread=0.5).sample(0).X, np.arange(12.0)
    product = X @ p
    for other in (X.copy(), pickle.loads(pickle.dumps(X))):
        np.testing.assert_allclose(other @ p, product, atol=1e-12)
        other @ np.eye(12)
    assert X.n_directions == 3
    part, dense = X[5:40][::-3], np.concatenate(entries(X)[5:40][::-3])
    np.testing.assert_allclose(part @ p, dense @ p, atol=1e-12)
    np.testing.assert_allclose(part.T @ dense[:, 0], dense.T @ dense[:, 0], atol=1e-11)


def test_threads():
    problem = lm.LinearProblem(d=500, r=2, t=1000, m=20, sigma=0.1, implicit=True)
    samples = problem.sample(0), problem.sample(0)
    one, three = (lm.VarPro(2, n_threads=n).fit(own.X, own.y).basis_ for n, own in zip((1, 3), samples, strict=True))
    np.testing.assert_array_equal(one, three)
    X, vectors = WIDE.sample(0).X, np.random.default_rng(0).standard_normal((24, WIDE.d))
    with ThreadPoolExecutor(4) as pool:
        products = list(pool.map(X.matvec, vectors))
    np.testing.assert_allclose(products, (X @ vectors.T).T, atol=1e-11)


def test_nan_spoils_only_its_own_product():
    X = SMALL.sample(0).X
    product = X @ np.column_stack((np.full(12, np.nan), np.ones(12)))
    assert np.isnan(product[:, 0]).all()
    np.testing.assert_allclose(product[:, 1], np.concatenate(entries(X)).sum(axis=1), atol=1e-12)


def test_refusals():
    sample = SMALL.sample(0)
    fit = lm.VarPro(2).fit(sample.X, sample.y)
    for needs_entries in (np.asarray, lambda X: X[0], lambda X: fit.score_new_tasks(X, sample.y)):
        with pytest.raises(TypeError, match="needs the entries of X"):
            needs_entries(sample.X)
    with pytest.raises(AttributeError, match="needs the entries of X"):
        sample.X.reshape(-1, 12)
    with pytest.raises(MemoryError, match="A sample of"):
        replace(SMALL, d=10**6, feature_condition=2).sample(0)
    with pytest.raises(ValueError, match="needs the entries of X"):
        lm.EmpiricalBayes(2, diagonal=True).fit(sample.X, sample.y)
    with pytest.raises(ValueError, match="device='cpu' only"):
        lm.VarPro(2, device="numpy").fit(sample.X, sample.y)
    with pytest.raises(ValueError, match="y has shape"):
        lm.VarPro(2).fit(sample.X, sample.y[1:])
    for changes in ({"feature_dof": 5}, {"dtype": "float32"}):
        with pytest.raises(ValueError, match="needs Gaussian features in float64"):
            replace(SMALL, **changes)
    with pytest.raises(ValueError, match="cannot have implicit=True"):
        lm.ComposedProblem(12, 2, 60, 14, implicit=True)


def test_too_many_directions_are_refused_and_nothing_is_lost(monkeypatch):
    sample = lm.LinearProblem(d=3000, r=1, t=2000, m=20, implicit=True).sample(0)
    monkeypatch.setattr(memory, "available_memory", lambda: 1e9)
    with pytest.raises(MemoryError, match="directions of an implicit X"):
        lm.VarPro(1, whiten=True).fit(sample.X, sample.y)
    np.testing.assert_allclose((sample.X @ sample.basis).reshape(2000, 20) * sample.V, sample.y, atol=1e-12)
