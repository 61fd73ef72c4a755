"""Fits that cannot be right say so, and unequal tasks are weighted by what they know."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import linmeta as lm
from linmeta.core import memory

LEAST_SQUARES = [lm.AltMinGD, lm.AltMin, lm.BMGD, lm.VarPro]
pytestmark = pytest.mark.filterwarnings("ignore:.*did not converge")


def assert_doubted(estimator, X, y, cause):
    with pytest.warns(ConvergenceWarning, match=cause):
        assert not estimator.fit(X, y).converged_


@pytest.mark.parametrize("kind", LEAST_SQUARES)
@pytest.mark.parametrize(
    ("shape", "rows", "cause"),
    [
        ((30, 2, 8, 8), slice(None), "too few independent rows"),
        ((12, 4, 3, 100), slice(None), "4 directions from 3 tasks"),
        ((20, 2, 10, 5), np.arange(40) % 5, "too few independent rows"),
        ((6, 1, 50, 1), [0] * 10, "too few independent rows"),
    ],
    ids=["few rows", "few tasks", "repeated rows", "features that are constant in each task"],
)
def test_undetermined_least_squares(kind, shape, rows, cause):
    data = lm.LinearProblem(*shape, 0.01).sample(0)
    assert_doubted(kind(shape[1], max_iter=200), data.X[:, rows], data.y[:, rows], cause)


def test_one_large_task_does_not_make_up_for_the_others():
    data = lm.LinearProblem(20, 2, 6, 500).sample(0)
    X, y = ([part[0], *part[1:, :4]] for part in (data.X, data.y))
    assert_doubted(lm.VarPro(2), X, y, "too few independent rows")


@pytest.mark.parametrize("kind", [lm.MoM, lm.MoM2])
def test_moments_need_as_many_tasks_as_directions_but_no_spare_rows(kind):
    data = lm.LinearProblem(6, 3, 3000, 3).sample(0)
    assert kind(3).fit(data.X, data.y).converged_
    assert_doubted(kind(3), data.X.reshape(2, -1, 6), data.y.reshape(2, -1), "3 directions from 2 tasks")


@pytest.mark.parametrize(("shape", "rows"), [((8, 2, 2, 30), slice(None)), ((10, 2, 40, 8), np.arange(24) % 8)])
def test_just_enough_data_converges(shape, rows):
    data = lm.LinearProblem(*shape).sample(0)
    fit = lm.VarPro(2).fit(data.X[:, rows], data.y[:, rows])
    assert fit.converged_
    assert lm.subspace_error(fit.basis_, data.basis) < 1e-7


@pytest.mark.parametrize("kind", [*LEAST_SQUARES, lm.AltMinGDS, lm.MoM, lm.MoM2])
def test_an_offset_needs_a_column_of_ones(kind):
    data = lm.LinearProblem(8, 2, 200, 30, 0.1).sample(0)
    estimator = kind(2) if "MoM" in kind.__name__ else kind(2, max_iter=200)
    assert_doubted(estimator, data.X, data.y + 3, "explains less than the mean")


def test_the_advice_about_offsets_works_even_for_a_constant():
    data = lm.LinearProblem(8, 2, 200, 30, 0.1).sample(0)
    X = np.dstack((data.X, np.ones((200, 30))))
    assert lm.VarPro(3).fit(X, data.y + 3).converged_
    assert lm.VarPro(1).fit(X, np.full((200, 30), 3.0)).converged_


@pytest.mark.parametrize(("sigma", "added"), [(1.0, (4000, 2)), (0.1, (4000, 2)), (2.0, (1000, 2)), (1.0, (1, 3000))])
def test_more_tasks_of_another_size_do_not_hurt_mom2(sigma, added):
    errors = []
    for seed in range(8):
        data = lm.LinearProblem(32, 4, 80, 30, sigma).sample(seed)
        more = lm.LinearProblem(32, 4, *added, sigma).sample(100 + seed, basis=data.basis)
        fits = lm.MoM2(4).fit(data.X, data.y), lm.MoM2(4).fit([*data.X, *more.X], [*data.y, *more.y])
        errors.append([lm.subspace_error(fit.basis_, data.basis) for fit in fits])
    alone, together = np.mean(errors, axis=0)
    assert together < alone


def test_a_fit_too_large_for_memory_is_refused_with_its_need(monkeypatch):
    monkeypatch.setattr(memory, "available_memory", lambda: 1e8)
    data = lm.LinearProblem(3000, 1, 20, 10).sample(0)
    with pytest.raises(MemoryError, match=r"Whitening 3,000 features needs 0\.43 GB"):
        lm.VarPro(1).fit(data.X + 1, data.y)
    with pytest.warns(ConvergenceWarning, match="cannot determine"):
        assert not lm.VarPro(1).fit(data.X, data.y).whitened_
    with pytest.raises(MemoryError, match=r"A copy of X needs 8\.00 GB"):
        lm.VarPro(1).fit(np.broadcast_to(np.int8(1), (1000, 1000, 1000)), np.ones((1000, 1000)))
