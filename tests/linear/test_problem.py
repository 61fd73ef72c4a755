import numba
import numpy as np
import pytest
from scipy import stats

import linmeta as lm
from linmeta.backends.codegen.pointers import pointer
from linmeta.backends.cpu import variates
from linmeta.problems.draws import fill_normal, seed_words, stream


def test_a_sample_follows_its_model_and_reports_its_diversity():
    data = lm.LinearProblem(6, 2, 500, 40, sigma=0.3).sample(0)
    noise = data.y - np.einsum("tmd,td->tm", data.X, data.coef)
    assert stats.kstest(noise.ravel() / 0.3, "norm").pvalue > 1e-3
    assert stats.kstest(data.X.ravel(), "norm").pvalue > 1e-3
    np.testing.assert_allclose(data.basis.T @ data.basis, np.eye(2), atol=1e-14)
    values = np.linalg.svd(data.coef, compute_uv=False)[:2] ** 2 * 2 / 500
    np.testing.assert_allclose([data.lambda_1, data.lambda_r, data.kappa], [*values, values[0] / values[1]])
    assert data.mu == pytest.approx((data.coef**2).sum(axis=1).max() / values[1])
    assert data.limit**2 == pytest.approx(0.09 * 4 * np.trace(np.linalg.inv(data.V.T @ data.V)) / (2 * 38))


def test_compiled_normals_are_numpys_and_leave_the_generator_where_numpy_would():
    ours, theirs, drawn = stream(1), stream(1), np.empty(10**6)
    fill_normal(ours, drawn)
    np.testing.assert_allclose(drawn, theirs.standard_normal(len(drawn)), rtol=0, atol=1e-12)
    assert np.abs(drawn).max() > 4  # from the tail, which has code of its own
    assert ours.random() == theirs.random()


@pytest.mark.parametrize("key", [(0,), (5, 2**32 - 1), (1, 2, 3, 4), (9, 8, 7, 0, 6, 5, 2**31), (2**70, 3)])
def test_a_stream_is_numpys_for_that_key(key):
    ours, theirs = stream(*key), np.random.Generator(np.random.SFC64(key))
    assert ours.random(3).tolist() == theirs.random(3).tolist()
    assert ours.spawn(2)[1].random() == theirs.spawn(2)[1].random()
    assert seed_words(key, 5).tolist() == np.random.SeedSequence(key).generate_state(5).tolist()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_small_stack_is_the_sample_that_listed_sizes_give(dtype):
    stack, listed = (lm.LinearProblem(7, 2, 30, m, 0.1, dtype=dtype).sample(4) for m in (11, [11] * 30))
    np.testing.assert_array_equal(stack.X, listed.X)
    np.testing.assert_array_equal(stack.y, listed.y)


def test_compiled_chi_squares_follow_their_law():
    draw = numba.njit(lambda state, dof: [variates.chi_square(pointer(state), dof) for _ in range(50_000)])
    for dof in (1, 2, 3, 25, 10**6):
        with variates.borrowed_state(stream(dof)) as state:
            assert stats.kstest(draw(state, dof), stats.chi2(dof).cdf).pvalue > 1e-3


@pytest.mark.parametrize("law", ["gaussian", "unit", "clustered", "heavy"])
def test_each_law_of_v_has_the_asked_condition_number(law):
    data = lm.LinearProblem(3, 3, 100_000, 1, kappa=10, task_vectors=law).sample(0)
    assert data.kappa == pytest.approx(10, rel=0.25 if law == "heavy" else 0.05)
    norms = (data.V**2).sum(axis=1)
    assert norms.mean() == pytest.approx(1, rel=0.15 if law == "heavy" else 0.02)
    assert (np.ptp(norms) < 1e-12) == (law == "unit")


def test_duplicates_sizes_tails_and_covariance():
    assert len(np.unique(lm.LinearProblem(4, 2, 100, 3, duplicates=0.6).sample(0).V, axis=0)) == 41
    assert [len(x) for x in lm.LinearProblem(4, 2, 3, [1, 5, 2]).sample(0).X] == [1, 5, 2]
    assert set(lm.LinearProblem(4, 2, 500, 4, size_spread=0.5).sample(0).sizes) == {2, 3, 4, 5, 6}
    heavy = lm.LinearProblem(4, 1, 100, 200, sigma=1, feature_dof=5, noise_dof=4).sample(0)
    assert stats.kstest(heavy.X.ravel(), stats.t(5, scale=0.6**0.5).cdf).pvalue > 1e-3
    noise = heavy.y - np.einsum("tmd,td->tm", heavy.X, heavy.coef)
    assert stats.kstest(noise.ravel(), stats.t(4, scale=0.5**0.5).cdf).pvalue > 1e-3
    covariance = [[2.0, 1.0], [1.0, 3.0]]
    rows = lm.LinearProblem(2, 1, 100, 1000, covariance=covariance).sample(0).X.reshape(-1, 2)
    np.testing.assert_allclose(np.cov(rows.T), covariance, atol=0.06)
    rows = lm.LinearProblem(5, 1, 100, 1000, feature_condition=1e4).sample(0).X.reshape(-1, 5)
    assert np.linalg.cond(rows.T @ rows) == pytest.approx(1e4, rel=0.05)


def test_seeds_decide_the_sample_and_equal_problems_are_equal():
    problem = lm.LinearProblem(np.int32(5), 2, 1e1, 4, sigma=1)
    assert problem == lm.LinearProblem(5, 2, 10, 4, 1.0)
    np.testing.assert_array_equal(problem.sample(3).y, problem.sample(3).y)
    assert not np.allclose(problem.sample(3).y, problem.sample(4).y)
    assert lm.subspace_error(problem.sample(4, basis=problem.true_basis(3)).basis, problem.sample(3).basis) < 1e-14


@pytest.mark.parametrize(
    "bad",
    [
        {"r": 6},
        {"t": 0},
        {"m": 2.5},
        {"m": [1, 2]},
        {"sigma": -1},
        {"kappa": 0.5},
        {"noise_dof": 2},
        {"task_vectors": "cube"},
        {"covariance": -np.eye(5)},
        {"dtype": "int8"},
    ],
)
def test_bad_fields_are_named(bad):
    with pytest.raises(ValueError, match=rf"\b{next(iter(bad))}\b"):
        lm.LinearProblem(**{"d": 5, "r": 2, "t": 10, "m": 4} | bad)


@pytest.mark.parametrize("other", [{"noise_dof": 4}, {"feature_dof": 4}, {"feature_condition": 2}, {"m": 2}])
def test_there_is_no_limit_where_the_formula_is_not_the_cramer_rao_bound(other):
    problem = lm.LinearProblem(**{"d": 5, "r": 2, "t": 50, "m": 6, "sigma": 0.1} | other)
    assert np.isnan(problem.limit)
    assert np.isnan(problem.sample(0).limit)


def test_heavy_task_vectors_have_a_limit_only_once_they_are_drawn():
    problem = lm.LinearProblem(5, 2, 50, 6, sigma=0.1, task_vectors="heavy")
    assert np.isnan(problem.limit)
    assert problem.sample(0).limit > 0


@pytest.mark.parametrize(
    "sizes",
    [{"m": 2, "size_spread": 1}, {"m": [12] * 10_000 + [3] * 10_000, "duplicates": 0.5}],
    ids=["spread", "list"],
)
def test_the_problems_limit_is_that_of_a_large_sample_whatever_the_sizes(sizes):
    problem = lm.LinearProblem(4, 2, 20_000, sigma=0.1, **sizes)
    assert problem.limit == pytest.approx(problem.sample(0).limit, rel=0.03)
