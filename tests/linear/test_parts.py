"""Each part's law against closed forms, and how parts compose."""

import itertools
import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats

import linmeta as lm
from linmeta import parts

EVERY_PART = [
    parts.TaskCovariances(5),
    parts.TaskMeans(2),
    parts.DependentRows(0.5),
    parts.Autoregression(lags=2),
    parts.TaskNoise(),
    parts.DependentNoise(),
    parts.SizeTiers(3, 11),
    parts.OutlierTasks(0.2),
    parts.Mixture((1, 2)),
]


def noise_of(data):
    return np.concatenate([y - X @ w for X, y, w in zip(data.X, data.y, data.coef, strict=True)])


def second_moments(data):
    return np.einsum("tmd,tme->tde", data.X, data.X) / data.X.shape[1]


def test_without_parts_it_is_the_plain_problem():
    fields = {"sigma": 0.3, "kappa": 4, "size_spread": 0.5, "feature_condition": 9, "noise_dof": 5}
    plain, composed = (kind(5, 2, 30, 6, **fields).sample(1) for kind in (lm.LinearProblem, lm.ComposedProblem))
    np.testing.assert_array_equal(np.vstack(composed.X), np.vstack(plain.X))
    np.testing.assert_allclose(np.concatenate(composed.y), np.concatenate(plain.y), atol=1e-13)
    np.testing.assert_allclose(composed.V, plain.V, atol=1e-13)


def test_each_task_has_the_asked_spectrum_on_axes_of_its_own():
    moments = second_moments(lm.ComposedProblem(3, 1, 300, 2000, parts=parts.TaskCovariances(16)).sample(0))
    values, axes = np.linalg.eigh(moments)
    np.testing.assert_allclose(values, np.tile([1 / 7, 4 / 7, 16 / 7], (300, 1)), rtol=0.15)
    # On the sphere in three dimensions, each coordinate is uniform.
    assert stats.kstest(np.abs(axes[:, 0, -1]), "uniform").pvalue > 1e-3


def test_tasks_have_the_covariance_of_their_family():
    data = lm.ComposedProblem(3, 1, 200, 2000, parts=parts.TaskCovariances(16, families=2)).sample(0)
    covariances, family = data.truth["covariances"], data.truth["family"]
    np.testing.assert_allclose(np.linalg.cond(covariances), 16)
    np.testing.assert_allclose(second_moments(data), covariances[family], atol=0.3)
    assert np.abs(covariances[0] - covariances[1]).max() > 0.6
    assert stats.binomtest(family.sum(), 200).pvalue > 1e-3


def test_task_means_are_added_after_the_other_laws_whatever_the_order():
    data = lm.ComposedProblem(3, 1, 400, 50, parts=[parts.TaskMeans(2), parts.DependentRows(-0.8)]).sample(0)
    assert stats.kstest(data.truth["means"].ravel() / 2, "norm").pvalue > 1e-3
    assert stats.kstest((data.X[:, -1] - data.truth["means"]).ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize("rho", [0.9, -0.5, 1.0])
def test_dependent_rows_and_noise_are_stationary_and_tasks_stay_independent(rho):
    both = [parts.DependentRows(rho), parts.DependentNoise(rho)]
    data = lm.ComposedProblem(2, 1, 20_000, 4, sigma=1, parts=both).sample(0)
    in_a_task = rho ** np.abs(np.subtract.outer(range(4), range(4)))
    two_tasks = np.hstack([data.X[..., 0].reshape(-1, 8), noise_of(data).reshape(-1, 8)])
    np.testing.assert_allclose(np.cov(two_tasks.T), np.kron(np.eye(4), in_a_task), atol=0.06)


def test_autoregression_has_past_responses_as_features_and_the_plain_noise():
    problem = lm.ComposedProblem(5, 2, 20, 30, sigma=0.5, parts=parts.Autoregression(0.8, lags=3))
    data, plain = problem.sample(0), problem.plain.sample(0)
    for lag in (1, 2, 3):
        np.testing.assert_allclose(data.X[:, lag:, lag - 1], data.y[:, :-lag], atol=1e-13)
    np.testing.assert_array_equal(data.X[..., 3:], plain.X[..., 3:])
    np.testing.assert_allclose(noise_of(data), noise_of(plain), atol=1e-13)
    np.testing.assert_allclose(np.abs(data.coef).sum(axis=1), 0.8)
    assert lm.subspace_error(data.coef[:2].T, data.basis) < 1e-12


def test_a_series_of_one_lag_has_its_stationary_variance_and_kendalls_bias():
    data = lm.ComposedProblem(1, 1, 20_000, 50, sigma=1, parts=parts.Autoregression(0.5)).sample(0)
    assert data.y[:, -1].var() == pytest.approx(1 / (1 - 0.5**2), rel=0.04)
    x = data.X[..., 0]
    fitted = (x * data.y).sum(axis=1) / (x * x).sum(axis=1)
    assert np.mean(fitted / data.coef[:, 0] - 1) == pytest.approx(-2 / 50, rel=0.2)


def test_noise_levels_are_log_uniform_with_the_stated_moments():
    part = parts.TaskNoise(20)
    data = lm.ComposedProblem(2, 1, 20_000, 2, sigma=0.3, parts=part).sample(0)
    scales = data.truth["noise_levels"] / 0.3
    assert stats.kstest(np.log(scales / scales.min()) / np.log(20), "uniform").pvalue > 1e-3
    assert np.mean(scales**2) == pytest.approx(1, rel=0.04)
    assert np.mean(scales**-2) == pytest.approx(part.information, rel=0.04)
    assert stats.kstest(noise_of(data) / np.repeat(0.3 * scales, 2), "norm").pvalue > 1e-3


def test_tiers_are_a_list_of_sizes():
    tiers = lm.ComposedProblem(6, 2, 10, 2, sigma=0.1, duplicates=0.7, parts=parts.SizeTiers([1, 3], [30, 8]))
    listed = lm.LinearProblem(6, 2, 10, [30, 8, 8, 8, 2, 2, 2, 2, 2, 2], sigma=0.1, duplicates=0.7)
    np.testing.assert_array_equal(np.vstack(tiers.sample(0).X), np.vstack(listed.sample(0).X))
    assert tiers.limit == pytest.approx(listed.limit)
    assert tiers.nbytes >= listed.nbytes


def test_outliers_are_isotropic_and_leave_the_other_tasks_alone():
    problem = lm.ComposedProblem(6, 2, 2000, 2, parts=parts.OutlierTasks(0.25, outlier_norm=3))
    data = problem.sample(0)
    is_outlier = data.group == -1
    assert is_outlier.sum() == 500
    np.testing.assert_array_equal(data.coef[~is_outlier], problem.plain.sample(0).coef[~is_outlier])
    outside = (data.coef - data.V @ data.basis.T)[is_outlier]
    assert stats.kstest((outside**2).sum(axis=1) * 6 / 9, stats.chi2(4).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("d", "r"), [(9, 6), (4, 4)])
def test_a_mixture_has_its_ranks_and_shares(d, r):
    data = lm.ComposedProblem(d, r, 3000, 2, parts=parts.Mixture((1, 2, 3), shares=(1, 2, 7))).sample(0)
    assert [basis.shape for basis in data.bases] == [(d, 1), (d, 2), (d, 3)]
    assert lm.subspace_error(data.basis, np.hstack(data.bases)) < 1e-10
    assert stats.chisquare(np.bincount(data.group), [300, 600, 2100]).pvalue > 1e-3
    for k, basis in enumerate(data.bases):
        coef = data.coef[data.group == k]
        np.testing.assert_allclose(coef @ basis @ basis.T, coef, atol=1e-12)
        assert stats.kstest((coef @ basis).ravel() * np.sqrt(k + 1), "norm").pvalue > 1e-3


def test_a_mixtures_subspaces_meet_at_the_angles_of_independent_ones():
    problem = lm.ComposedProblem(8, 2, 1, 1, parts=parts.Mixture(2))
    lines = [problem.sample(seed).bases for seed in range(300)]
    squared_cosines = [(first.T @ second).item() ** 2 for first, second in lines]
    assert stats.kstest(squared_cosines, stats.beta(1 / 2, 7 / 2).cdf).pvalue > 1e-3


def test_new_tasks_on_a_basis_come_from_the_same_population():
    problem = lm.ComposedProblem(6, 4, 20, 3, parts=[parts.Mixture(2), parts.TaskCovariances(families=2)])
    old = problem.sample(0)
    new = problem.sample(1, basis=old.basis)
    np.testing.assert_array_equal(new.bases, old.bases)
    np.testing.assert_array_equal(new.truth["covariances"], old.truth["covariances"])
    assert not np.allclose(new.coef, old.coef)
    assert not np.allclose(problem.sample(1).truth["covariances"], old.truth["covariances"])


def test_any_two_parts_compose_in_either_order():
    for pair in itertools.combinations(EVERY_PART, 2):
        one, other = (
            lm.ComposedProblem(5, 3, 12, 4, sigma=0.2, size_spread=0.5, parts=order).sample(0)
            for order in (pair, pair[::-1])
        )
        np.testing.assert_allclose(np.concatenate(one.y), np.concatenate(other.y), atol=1e-12, err_msg=str(pair))


def test_all_parts_at_once_follow_the_model_and_the_problem_can_be_rebuilt():
    problem = lm.ComposedProblem(5, 3, 40, 4, dtype="float32", parts=EVERY_PART)
    data = problem.sample(0)
    assert data.X[0].dtype == np.float32
    np.testing.assert_allclose(noise_of(data), 0, atol=1e-12)
    assert pickle.loads(pickle.dumps(problem)) == problem
    assert eval(repr(problem), vars(parts) | {"ComposedProblem": lm.ComposedProblem}) == problem


def test_only_parts_that_know_their_information_keep_a_limit():
    with_limit = [part for part in EVERY_PART if lm.ComposedProblem(5, 3, 40, 6, 0.1, parts=part).limit > 0]
    assert with_limit == [parts.TaskNoise(), parts.SizeTiers(3, 11)]
    assert np.isnan(lm.ComposedProblem(5, 3, 40, 6, 0.1, parts=EVERY_PART).sample(0).limit)


def test_weighted_least_squares_reaches_the_limit_of_tiers_with_unequal_noise():
    problem = lm.ComposedProblem(20, 2, 300, 4, sigma=0.02, parts=[parts.SizeTiers(150, 12), parts.TaskNoise(5)])
    errors = []
    for seed in range(15):
        data = problem.sample(seed)
        levels = data.truth["noise_levels"]
        X = [rows / level for rows, level in zip(data.X, levels, strict=True)]
        y = [rows / level for rows, level in zip(data.y, levels, strict=True)]
        errors.append(lm.subspace_error(lm.VarPro(2, init=data.basis, whiten=False).fit(X, y).basis_, data.basis))
    assert np.sqrt(np.mean(np.square(errors))) == pytest.approx(problem.limit, rel=0.15)


@dataclass(frozen=True)
class Edit(parts.Part):
    edit: object

    def apply(self, draft, rng):
        return self.edit(draft)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda draft: setattr(draft, "X", draft.X[1:]), "Edit left X with shape"),
        (lambda draft: draft.noise.fill(np.nan), "Edit left NaN or infinity in noise"),
        (lambda draft: 2 * draft.X, "must change the draft in place"),
    ],
)
def test_a_faulty_part_is_named(edit, message):
    with pytest.raises(ValueError, match=message):
        lm.ComposedProblem(3, 1, 4, 2, parts=Edit(edit)).sample(0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: parts.DependentRows, "instances of Part"),
        (lambda: type("Bare", (parts.Part,), {})(), "Bare needs the decorator"),
        (lambda: [parts.TaskMeans(), parts.TaskMeans()], "two fields named 'shift'"),
        (lambda: parts.DependentRows(1.1), "correlation"),
        (lambda: parts.TaskCovariances(families=0), "families"),
        (lambda: parts.Autoregression(1.5), "persistence"),
        (lambda: parts.Autoregression(lags=7), "lags"),
        (lambda: parts.SizeTiers(11, 5), "t = 10"),
        (lambda: parts.SizeTiers([1, 2], 5), "each tier"),
        (lambda: parts.Mixture(3), "span together"),
        (lambda: parts.Mixture((2, 3)), "span together"),
        (lambda: parts.Mixture(2, shares=(1, 0)), "shares"),
        (lambda: parts.OutlierTasks(2), "outliers"),
    ],
)
def test_bad_parts_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        lm.ComposedProblem(6, 4, 10, 5, parts=make())


def test_the_simulator_refuses_parts():
    with pytest.raises(ValueError, match="parts"):
        lm.SimulatedAltMinGD().simulate(lm.ComposedProblem(6, 2, 100, 8, parts=parts.TaskMeans()))


def test_a_sweep_varies_the_fields_of_parts_and_stores_them(tmp_path):
    problem = lm.ComposedProblem(6, 2, 40, 8, sigma=0.1, parts=[parts.TaskNoise(), parts.SizeTiers(5, 20)])
    grid = {"noise_ratio": [1, 10], "tier_rows": [20, 40]}
    table = lm.sweep(lm.VarPro(), problem, grid, trials=1, n_jobs=1, store=tmp_path / "trials.db")
    by_hand = lm.ComposedProblem(6, 2, 40, 8, sigma=0.1, parts=[parts.TaskNoise(10), parts.SizeTiers(5, 40)])
    last = table.iloc[-1]
    assert last[["parts", "noise_ratio", "tier_tasks", "tier_rows"]].tolist() == ["TaskNoise + SizeTiers", 10, 5, 40]
    assert last["error"] == lm.sweep(lm.VarPro(), by_hand, trials=1, n_jobs=1)["error"].item()
    assert last["error_limit"] == by_hand.limit
    assert table["error"].nunique() == 4
    assert sorted(lm.read_store(tmp_path / "trials.db")["noise_ratio"]) == [1, 1, 10, 10]


def test_a_sweep_compares_whole_sets_of_parts():
    sets = [[], [parts.TaskMeans(1)], [parts.TaskMeans(2), parts.DependentRows()]]
    table = lm.sweep(lm.MoM2(), lm.ComposedProblem(6, 2, 40, 8, sigma=0.1), {"parts": sets}, trials=1, n_jobs=1)
    np.testing.assert_array_equal(table["shift"].astype(float), [np.nan, 1, 2])
    assert table["error_limit"].notna().tolist() == [True, False, False]


def test_a_problem_with_every_part_keeps_the_contract_of_a_problem():
    lm.testing.check_problem(lm.ComposedProblem(6, 3, 60, 12, sigma=0.1, parts=EVERY_PART), lm.MoM2(), examples=2)
