"""Each estimator against its literal reference, iterate by iterate, on every back end."""

import numpy as np
import pytest
import reference

import linmeta as lm

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

EQUAL = lm.LinearProblem(11, 3, 48, 31, sigma=0.2).sample(0)
UNEQUAL = lm.LinearProblem(11, 3, 48, 40, sigma=0.2, size_spread=0.8).sample(1)
both = pytest.mark.parametrize("data", [EQUAL, UNEQUAL], ids=["equal", "unequal"])


def iterates(kind, data, device, **options):
    seen = []
    kind(3, device=device, callback=lambda _, basis: seen.append(basis), **options).fit(data.X, data.y)
    return seen


@both
@pytest.mark.parametrize(("kind", "literal"), [(lm.MoM, reference.mom), (lm.MoM2, reference.mom2)])
def test_moments(kind, literal, data, device):
    fit = kind(3, device=device).fit(data.X, data.y)
    assert not fit.whitened_
    assert lm.sin_theta(fit.basis_, literal(data.X, data.y, 3)) < 1e-9
    expected = [fit.basis_ @ reference.solve(x, y, fit.basis_) for x, y in zip(data.X, data.y, strict=True)]
    np.testing.assert_allclose(fit.coef_, expected, atol=1e-9)


@both
@pytest.mark.parametrize(("kind", "step"), [(lm.AltMinGD, None), (lm.AltMinGD, 5e-4), (lm.AltMinGDS, None)])
def test_gradient_steps_with_sample_reuse(kind, step, data, device):
    U, seen = reference.mom2(data.X, data.y, 3), iterates(kind, data, device, max_iter=8, step=step)
    assert len(seen) == 8
    for basis in seen:
        U = reference.altmingd_step(data.X, data.y, U, select=kind is lm.AltMinGDS, step=step)
        assert lm.sin_theta(basis, U) < 1e-9


@both
@pytest.mark.parametrize("kind", [lm.AltMinGD, lm.AltMinGDS])
def test_the_split_algorithms(kind, data, device):
    U = reference.qr(data.basis + 0.1)
    seen = iterates(kind, data, device, split=True, n_batches=4, init=U, random_state=5)
    for basis, batch in zip(seen, np.random.default_rng(5).permutation(48).reshape(4, 12), strict=True):
        X, y = [data.X[i] for i in batch], [data.y[i] for i in batch]
        U = reference.altmingd_step(X, y, U, split=True, select=kind is lm.AltMinGDS)
        np.testing.assert_allclose(basis, U, rtol=0, atol=1e-9)


@both
def test_altmin(data, device):
    U = reference.qr(np.random.default_rng(0).standard_normal((11, 3)))
    for basis in iterates(lm.AltMin, data, device, max_iter=5, init="random", random_state=0):
        U = reference.altmin_step(data.X, data.y, U)
        np.testing.assert_allclose(basis, U, rtol=0, atol=1e-9)


def test_altmin_stays_exact_once_its_solves_start_from_earlier_steps(device):
    data = lm.LinearProblem(11, 3, 20, 12, sigma=0.2).sample(0)
    U = reference.qr(data.basis + 0.1)
    seen = iterates(lm.AltMin, data, device, init=U)
    assert len(seen) > 15
    for basis in seen:
        U = reference.altmin_step(data.X, data.y, U)
        np.testing.assert_allclose(basis, U, rtol=0, atol=1e-9)


@pytest.mark.parametrize("balance", [False, True])
def test_bmgd(balance, device):
    U = reference.qr(EQUAL.basis + 0.1)
    seen = iterates(lm.BMGD, EQUAL, device, max_iter=8, init=U, balance=balance)
    np.testing.assert_allclose(seen, list(reference.bmgd(EQUAL.X, EQUAL.y, U, 8, balance)), rtol=0, atol=1e-9)


@pytest.mark.parametrize("kind", [lm.AltMinGD, lm.AltMinGDS])
def test_tall_tasks_take_the_same_steps_once_compressed(kind):
    data = lm.LinearProblem(9, 3, 21, [5] + [800] * 20, sigma=0.2).sample(0)
    U = reference.qr(data.basis + 0.1)
    for basis in iterates(kind, data, "cpu", max_iter=3, init=U):
        U = reference.altmingd_step(data.X, data.y, U, select=kind is lm.AltMinGDS)
        np.testing.assert_allclose(basis, U, rtol=0, atol=1e-9)


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_matrix_free_moments_match_the_dense_matrices(device):
    data = lm.LinearProblem(900, 1, 30, 12, sigma=0.1).sample(0)
    rows, weights, crosses = (data.X.reshape(-1, 900), data.y.ravel() ** 2, np.einsum("tmd,tm->td", data.X, data.y))
    for kind, matrix in ((lm.MoM, rows.T * weights @ rows), (lm.MoM2, crosses.T @ crosses - rows.T * weights @ rows)):
        assert lm.sin_theta(kind(1, device=device).fit(data.X, data.y).basis_, reference.top(matrix, 1)) < 1e-9


@pytest.mark.parametrize("spread", [0, 1], ids=["interleaved", "one by one"])
@pytest.mark.parametrize(
    ("d", "r", "m"), [(1, 1, 3), (7, 7, 17), (33, 13, 70), (701, 8, 21), (601, 2, 4), (20, 2, 1500)]
)
def test_the_back_ends_agree_at_the_edges_of_the_tiles(d, r, m, spread):
    from linmeta.backends.choose import open_backend

    for dtype, tolerance in (("float64", 1e-10), ("float32", 2e-3)):
        data = lm.LinearProblem(d, r, 19, [m + spread * i for i in range(19)], sigma=0.5, dtype=dtype).sample(0)
        results = []
        for device in ("cpu", "numpy"):
            backend = open_backend(data.X, data.y, device=device)
            results.append([*backend.least_squares(data.basis)[:4], *backend.joint_descent(data.basis, data.V)[:4]])
            results[-1] += [backend.normal_product(data.basis, data.V), backend.row_moment(), backend.cross()]
            results[-1] += backend.least_squares(data.basis, split=True, select=True)
            results[-1] += backend.marginal(np.column_stack((data.basis, np.ones(d))), 0.3, covariances=True)
        for compiled, batched in zip(*results, strict=True):
            np.testing.assert_allclose(compiled * 1.0, batched, rtol=0, atol=tolerance * (1 + np.abs(batched).max()))


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(("d", "r", "sizes"), [(5, 2, [4, 5, 7, 0, 6, 1, 7]), (17, 7, [20, 23, 29]), (1, 1, [2])])
def test_the_back_ends_agree_on_small_ragged_tasks(d, r, sizes, dtype):
    from linmeta.backends.choose import open_backend

    rng = np.random.default_rng(0)
    X = [rng.standard_normal((m, d)).astype(dtype) for m in sizes * 7]
    y = [rng.standard_normal(len(rows)) for rows in X]
    U, V = reference.qr(rng.standard_normal((d, r))), rng.standard_normal((len(X) - 2, r))
    results = []
    for device in ("cpu", "numpy"):
        whole = open_backend(X, y, device=device, intercept=True)
        weights = np.linspace(1, 2, len(X))
        backend = open_backend(X, y, device=device).subset(np.arange(2, len(X)))
        results.append([whole.target_moment(weights, pairs) for pairs in (False, True)])
        results[-1] += [*backend.least_squares(U)[:4], *backend.least_squares(U, split=True, select=True)]
        results[-1] += [*backend.joint_descent(U, V)[:4], backend.normal_product(U, V), *backend.solve_with_loss(U)]
    for compiled, batched in zip(*results, strict=True):
        scale = (1e-10 if dtype == "float64" else 1e-4) * (1 + np.abs(batched).max())
        np.testing.assert_allclose(compiled * 1.0, batched, rtol=0, atol=scale)


def test_a_split_pass_on_compressed_tasks_uses_their_own_rows():
    from linmeta.backends.choose import open_backend

    data = lm.LinearProblem(9, 3, 21, 800, sigma=0.2).sample(0)
    whole = open_backend(data.X, data.y)
    short = whole.compressed()
    assert len(short.tasks.X) == 21 * 10
    passes = [backend.subset(np.arange(3, 9)).least_squares(data.basis, split=True) for backend in (whole, short)]
    np.testing.assert_array_equal(passes[0].descent, passes[1].descent)


def test_lanczos_on_a_wide_moment_matrix_is_exact():
    data = lm.LinearProblem(310, 1, 30, 200, sigma=0.1).sample(0)
    rows, weights, crosses = data.X.reshape(-1, 310), data.y.ravel() ** 2, np.einsum("tmd,tm->td", data.X, data.y)
    matrix = crosses.T @ crosses - rows.T * weights @ rows
    assert lm.sin_theta(lm.MoM2(1).fit(data.X, data.y).basis_, reference.top(matrix, 1)) < 1e-10
