"""linmeta.testing passes sound estimators, ours among them, and catches broken ones."""

import itertools

import numpy as np
import pytest
from hypothesis import given

import linmeta as lm
from linmeta.testing import TaskSet, check_estimator, episodes, parametrize_with_properties


def matrix(X, y):
    crosses = np.einsum("tmd,tm->td", X, y)
    return crosses.T @ crosses - np.einsum("tmd,tm,tme->de", X, y**2, X, optimize=True)


def plain(X, y, rank):
    return np.linalg.eigh(matrix(X, y))[1][:, -rank:]


EXACT = {
    kind.__name__: kind() for kind in (lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.VarPro, lm.EmpiricalBayes)
}
EXACT["random start"] = lm.VarPro(init="random")
INEXACT = {"MoM": lm.MoM(), "MoM2": lm.MoM2(), "plain": plain}


@parametrize_with_properties(EXACT, exact=True)
def test_exact_estimators(check):
    check()


@parametrize_with_properties(INEXACT)
def test_inexact_estimators(check):
    check()


# A diagonal part belongs to the columns as they are, so a fit that chooses one does not rotate with them.
@pytest.mark.parametrize("estimator", [lm.VarPro(), lm.AltMin(), lm.MoM2(), lm.EmpiricalBayes(diagonal=False)], ids=str)
def test_awkward_task_sets(estimator):
    check_estimator(estimator, skip="consistent", unequal=True, ill_conditioned=True, degenerate=True, tolerance=1e-5)


def writes_to_X(X, y, rank):
    X *= 2
    return plain(X, y, rank)


def centres_y_in_place(X, y, rank):
    y -= y.mean()
    return plain(X, y, rank)


def reseeds(X, y, rank):
    np.random.seed(0)  # noqa: NPY002
    return plain(X, y, rank)


def counting(calls):
    return lambda X, y, rank: plain(X, y + next(calls) * 1e-3, rank)


BROKEN = {
    "bottom eigenvectors": (lambda X, y, r: np.linalg.eigh(matrix(X, y))[1][:, :r], "consistent"),
    "transposed": (lambda X, y, r: plain(X, y, r).T, "valid_basis"),
    "a column short": (lambda X, y, r: plain(X, y, r)[:, :1], "valid_basis"),
    "a repeated column": (lambda X, y, r: plain(X, y, r)[:, [0] * r], "valid_basis"),
    "NaN": (lambda X, y, r: plain(X, y, r) * np.nan, "valid_basis"),
    "raises": (lambda X, y, r: {}[r], "valid_basis"),
    "not normalised": (lambda X, y, r: 2 * plain(X, y, r), "orthonormal"),
    "first task only": (lambda X, y, r: plain(X[:1], y[:1], r), "task_order_invariant"),
    "weights by position": (
        lambda X, y, r: plain(X, y * np.linspace(1, 2, len(y))[:, None], r),
        "task_order_invariant",
    ),
    "first 60 tasks only": (lambda X, y, r: plain(X[:60], y[:60], r), "consistent"),
    "drops the last row": (lambda X, y, r: plain(X[:, :-1], y[:, :-1], r), "row_order_invariant"),
    "drops the last feature": (
        lambda X, y, r: plain(X * (np.arange(X.shape[2])[::-1] > 0), y, r),
        "rotation_equivariant",
    ),
    "ignores the data": (lambda X, y, r: np.eye(X.shape[2], r), "rotation_equivariant"),
    "clips y": (lambda X, y, r: plain(X, y.clip(-10, 10), r), "scale_invariant"),
    "positive y only": (lambda X, y, r: plain(X, y.clip(0), r), "sign_invariant"),
    "writes to X": (writes_to_X, "inputs_untouched"),
    "writes to y": (centres_y_in_place, "inputs_untouched"),
    "global randomness": (lambda X, y, r: plain(X, y + 1e-12 * np.random.rand(), r), "deterministic"),  # noqa: NPY002
    "unseeded generator": (lambda X, y, r: plain(X, y + 0.01 * np.random.default_rng().random(), r), "deterministic"),
    "reseeds the global generator": (reseeds, "deterministic"),
    "hidden state": (counting(itertools.count()), "deterministic"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_broken_estimators_are_caught_by_default(name):
    estimator, expected = BROKEN[name]
    with pytest.raises(AssertionError, match=f"Property '{expected}' fails") as caught:
        check_estimator(estimator)
    example = str(caught.value).split("Smallest example found: ")[1].splitlines()[0]
    assert eval(example, {"TaskSet": TaskSet, "LinearProblem": lm.LinearProblem}).problem.d <= 5


def test_users_say_which_properties_apply():
    with pytest.raises(AssertionError, match="exact_recovery"):
        check_estimator(plain, exact=True)
    check_estimator(BROKEN["not normalised"][0], skip="orthonormal")
    with pytest.raises(ValueError, match="A property must be one of"):
        check_estimator(plain, skip="speed")


@given(episodes())
def test_episodes_have_matching_shapes(drawn):
    assert drawn.X_support.shape[:2] == drawn.y_support.shape
    assert drawn.X_query.shape[::2] == drawn.coef.shape
