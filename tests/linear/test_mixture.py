"""SubspaceMixture against a literal reference, and on mixtures whose answer is known."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import linmeta as lm
from linmeta.metrics import clustering_error


def draw(ranks, t=300, m=10, d=8, sigma=0.1, shares=None, offset=0.0, seed=0):
    """Lists of tasks, with each one's subspace and the bases. With m a range, sizes vary."""
    rng = np.random.default_rng(seed)
    bases = [np.linalg.qr(rng.standard_normal((d, rank)))[0] for rank in ranks]
    means = offset * rng.standard_normal((len(ranks), d))
    groups = rng.choice(len(ranks), t, p=shares)
    X = [rng.standard_normal((rows, d)) for rows in rng.choice(np.atleast_1d(m), t)]
    coef = [means[k] + bases[k] @ rng.standard_normal(ranks[k]) for k in groups]
    y = [rows @ w + sigma * rng.standard_normal(len(rows)) for rows, w in zip(X, coef, strict=True)]
    return X, y, groups, bases


def worst_error(fit, bases):
    return max(min(lm.sin_theta(own, U) for own in fit.bases_ if own.shape == U.shape) for U in bases)


def parameters(fit):
    means = np.column_stack((fit.means_, fit.mean_intercepts_))
    loadings = [np.vstack(own) for own in zip(fit.loadings_, fit.intercept_loadings_, strict=True)]
    return fit.weights_, means, loadings, fit.noise_std_


def reference(rows, targets, weights, means, loadings, sigma):
    """One task's log likelihood and probabilities, and the mean and covariance of its w in each subspace."""
    rows = np.column_stack((rows, np.ones(len(rows))))
    log_joint, posteriors = [], []
    for weight, mean, W in zip(weights, means, loadings, strict=True):
        prior = W @ W.T
        covariance = rows @ prior @ rows.T + sigma**2 * np.eye(len(rows))
        log_joint.append(np.log(weight) + stats.multivariate_normal(rows @ mean, covariance).logpdf(targets))
        gain = prior @ rows.T @ np.linalg.inv(covariance)
        posteriors.append((mean + gain @ (targets - rows @ mean), prior - gain @ rows @ prior))
    return special.logsumexp(log_joint), special.softmax(log_joint), posteriors


@pytest.fixture(scope="module")
def small():
    X, y, _, _ = draw((1, 0, 2), t=150, m=range(1, 9), d=4, sigma=0.3, offset=1.0)
    return X, y, lm.SubspaceMixture(rank=(1, 0, 2)).fit(X, y)


def test_likelihood_and_posteriors_match_the_reference(small):
    X, y, fit = small
    tasks = [reference(rows, targets, *parameters(fit)) for rows, targets in zip(X, y, strict=True)]
    assert fit.ranks_ == (1, 0, 2)
    assert fit.log_likelihood_ == pytest.approx(sum(task[0] for task in tasks), rel=1e-10)
    np.testing.assert_allclose(fit.probabilities_, [task[1] for task in tasks], atol=1e-9)
    assert np.mean(fit.probabilities_.max(axis=1) < 0.9) > 0.05  # so the average over subspaces is put to use
    coef = np.array([shares @ np.array([mean for mean, _ in posteriors]) for _, shares, posteriors in tasks])
    np.testing.assert_allclose(np.column_stack((fit.coef_, fit.intercept_)), coef, atol=1e-9)
    np.testing.assert_allclose(fit.predict(X)[7], X[7] @ coef[7, :-1] + coef[7, -1], atol=1e-9)


def test_the_fit_is_a_maximum_of_the_reference(small):
    X, y, fit = small
    weights, means, loadings, sigma = parameters(fit)

    def along(step):
        rng = np.random.default_rng(0)

        def moved(values):
            return values + step * rng.standard_normal(np.shape(values))

        point = special.softmax(moved(np.log(weights))), moved(means), [moved(W) for W in loadings], moved(sigma)
        return sum(reference(rows, targets, *point)[0] for rows, targets in zip(X, y, strict=True))

    left, right = along(-1e-4) - fit.log_likelihood_, along(1e-4) - fit.log_likelihood_
    assert left < 0
    assert right == pytest.approx(left, rel=0.05)


def test_intervals_are_the_quantiles_of_the_mixture():
    X, y, _, _ = draw((1, 1), t=3000, m=6, d=3, sigma=0.2, offset=1.0)  # so many that the model's error is negligible
    fit = lm.SubspaceMixture(2, 1).fit(X, y)
    _, shares, posteriors = reference(X[0][:1], y[0][:1], *parameters(fit))
    x = np.append(X[1][0], 1)
    centres = np.array([x @ mean for mean, _ in posteriors])
    deviations = np.sqrt([x @ covariance @ x + fit.noise_std_**2 for _, covariance in posteriors])

    def quantile(level):
        return optimize.brentq(lambda end: shares @ stats.norm.cdf(end, centres, deviations) - level, -50, 50)

    ends = fit.adapt(X[0][:1], y[0][:1]).predict_interval(X[1][:1], coverage=0.8)
    np.testing.assert_allclose(np.ravel(ends), [quantile(0.1), quantile(0.9)], atol=2e-3)


@pytest.mark.parametrize("seen", [0, 2, 8])
def test_intervals_cover_new_tasks(seen):
    X, y, _, _ = draw((2, 1, 0), t=2400, m=12, offset=0.5)
    X, y = np.array(X), np.array(y)
    fit, labels = lm.SubspaceMixture().fit(X[:400], y[:400]), np.arange(400, 2400)
    if seen:
        fit = fit.adapt(X[400:, :seen], y[400:, :seen], labels)
    low, high = fit.predict_interval(X[400:, 8:], labels)
    assert np.mean((low < y[400:, 8:]) & (y[400:, 8:] < high)) == pytest.approx(0.9, abs=0.025)


@pytest.mark.parametrize("given", [True, False])
@pytest.mark.parametrize(
    ("ranks", "options"),
    [((2, 2, 2), {}), ((3, 1, 2), {"offset": 0.5}), ((2, 2), {"shares": (0.93, 0.07), "m": range(2, 15), "t": 500})],
)
def test_it_finds_the_subspaces(ranks, options, given):
    X, y, groups, bases = draw(ranks, **options)
    fit = lm.SubspaceMixture(rank=ranks if given else "auto").fit(X, y)
    assert fit.converged_
    assert fit.ranks_ == ranks if given else sorted(fit.ranks_) == sorted(ranks)
    assert worst_error(fit, bases) < 0.06
    assert clustering_error(fit.assignments_, groups) < 0.05
    assert fit.noise_std_ == pytest.approx(0.1, rel=0.1)
    if "offset" not in options:
        assert lm.sin_theta(fit.basis_, np.hstack(bases)) < 0.1


@pytest.mark.parametrize("arguments", [(3, 0), ("auto", 0), ()])
def test_rank_zero_is_mixed_linear_regression(arguments):
    X, y, groups, _ = draw((0, 0, 0), m=3, offset=1.0)
    fit = lm.SubspaceMixture(*arguments, fit_intercept=False).fit(X, y)
    assert [basis.shape for basis in fit.bases_] == [(8, 0)] * 3
    for k in range(3):
        told = np.linalg.lstsq(np.vstack(np.array(X)[groups == k]), np.array(y)[groups == k].ravel())[0]
        assert np.abs(fit.means_ - told).max(axis=1).min() < 5e-3


@pytest.mark.parametrize("law", ["gaussian", "sphere", "heavy", "uneven noise"])
def test_one_subspace_is_empirical_bayes_whatever_the_law_within_it(law):
    rng = np.random.default_rng(1)
    X, z, noise = rng.standard_normal((600, 12, 8)), rng.standard_normal((600, 2)), rng.normal(0, 0.1, (600, 12))
    if law == "sphere":
        z /= np.linalg.norm(z, axis=1, keepdims=True)
    z *= rng.chisquare(3, (600, 1)) ** -0.5 if law == "heavy" else 1
    noise *= rng.choice([1, 4], (600, 1)) if law == "uneven noise" else 1
    y = np.einsum("tmr,tr->tm", X[..., :2], z) + noise
    fit, single = lm.SubspaceMixture().fit(X, y), lm.EmpiricalBayes().fit(X, y)
    assert fit.n_subspaces_ == 1
    assert lm.sin_theta(fit.bases_[0], np.eye(8, 2)) < 0.05
    np.testing.assert_array_equal(fit.predict_interval(X[:, :2]), single.predict_interval(X[:, :2]))
    assert fit.adapt(X[:3], y[:3]).assignments_.tolist() == [0, 0, 0]


def test_stray_tasks_do_not_swallow_the_subspaces():
    X, y, _, bases = draw((2, 2, 8), t=800, m=16, shares=(0.45, 0.45, 0.1))
    assert worst_error(lm.SubspaceMixture().fit(X, y), bases[:2]) < 0.03


def test_no_noise():
    X, y, groups, bases = draw((2, 1), sigma=0)
    fit = lm.SubspaceMixture().fit(X, y)
    assert worst_error(fit, bases) < 1e-6
    assert clustering_error(fit.assignments_, groups) == 0


@pytest.mark.parametrize(("dtype", "device"), [("float64", "cpu"), ("float32", "cpu"), ("float64", "numpy")])
def test_a_shuffled_table_in_other_units_gives_the_same_predictions(dtype, device):
    X, y, _, _ = draw((2, 1), t=120, m=range(3, 14), d=5, offset=0.5)
    expected = np.concatenate(lm.SubspaceMixture(rank=(2, 1)).fit(X, y).predict(X))
    rng = np.random.default_rng(0)
    features = np.vstack(X) @ (np.eye(5) + 0.5 * np.tri(5)) * [1, 1e3, 1e-3, 1, 5] + [0, 0, 0, 2000, 0]
    names = np.repeat([f"site {i}" for i in range(120)], [len(rows) for rows in X])
    order = rng.permutation(len(names))
    frame = pd.DataFrame(features.astype(dtype)).add_prefix("x").assign(site=names).iloc[order]
    fit = clone(lm.SubspaceMixture(rank=(2, 1), task_column="site", device=device))
    fit = pickle.loads(pickle.dumps(fit.fit(frame, 7 * np.concatenate(y)[order] + 100)))
    np.testing.assert_allclose((fit.predict(frame) - 100) / 7, expected[order], atol=2e-3)


def test_the_gpu_path_and_threads_change_nothing(gpu):
    X, y, _, _ = draw((1, 0), t=60, d=3, offset=1.0)
    expected = lm.SubspaceMixture(n_threads=1).fit(X, y).coef_
    np.testing.assert_array_equal(lm.SubspaceMixture(n_threads=3).fit(X, y).coef_, expected)
    np.testing.assert_allclose(lm.SubspaceMixture(device="cuda").fit(X, y).coef_, expected, atol=1e-5)


def test_intercepts_that_vary_take_a_column_but_no_part_of_the_basis():
    X, y, _, bases = draw((1, 1))
    y = np.array(y) + np.random.default_rng(1).standard_normal((300, 1))
    fit = lm.SubspaceMixture().fit(np.array(X), y)
    assert fit.ranks_ == (2, 2)
    assert worst_error(fit, bases) < 0.03


def test_the_count_and_the_ranks_are_kept_where_the_data_disagree():
    X, y, _, _ = draw((2, 2), t=200)
    for count, rank in (1, 0), (1, (2,)), (3, 1), (2, 3), (4, 2):
        fit = lm.SubspaceMixture(count, rank, tol=1e-3).fit(X, y)
        assert fit.ranks_ == (np.max(rank),) * count
        assert fit.weights_.sum() == pytest.approx(1)


def test_too_few_rows_are_reported():
    X, y, _, _ = draw((2, 2), t=6, m=4)
    with pytest.warns(ConvergenceWarning, match="cannot determine a subspace"):
        assert not lm.SubspaceMixture(2, 2).fit(X, y).converged_


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 1), "n_subspaces"),
        ((101, 1), "n_subspaces"),
        (("many", 1), "n_subspaces"),
        ((2, -1), "rank"),
        ((2, 1.5), "rank"),
        ((2, None), "rank"),
        ((2, (1, 10)), "rank"),
        (("auto", ()), "length of rank"),
        ((3, (1, 2)), "2 entries"),
        ((21, 1), "there are 20"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    X, y, _, _ = draw((1,), t=20)
    estimator = lm.SubspaceMixture(*arguments)
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y)
    with pytest.raises(NotFittedError):
        estimator.predict_interval(X)


@pytest.mark.parametrize("error", [6, 1e9])
@pytest.mark.parametrize("arguments", [(), (2, 2)])
def test_a_mistyped_target_has_no_say(error, arguments):
    data = lm.ComposedProblem(10, 4, 200, 14, sigma=0.05, parts=lm.parts.Mixture((2, 2))).sample(seed=4)
    clean = lm.SubspaceMixture(*arguments).fit(data.X, data.y)
    y = data.y.copy()
    y[17, 5] += error
    fit = lm.SubspaceMixture(*arguments).fit(data.X, y)
    assert (clean.n_outliers_, fit.ranks_) == (0, (2, 2))
    assert 1 <= fit.n_outliers_ <= 14
    assert fit.noise_std_ == pytest.approx(clean.noise_std_, rel=0.01)
    np.testing.assert_allclose(np.delete(fit.coef_ - clean.coef_, 17, axis=0), 0, atol=0.02)
