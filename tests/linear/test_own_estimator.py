"""A user's iterative estimator, written with public names alone."""

import numpy as np
import pytest

import linmeta as lm

PROBLEM = lm.LinearProblem(8, 2, 60, 15, 0.1)


class ScaledGD(lm.LeastSquaresEstimator):
    def update(self, objective, state):
        return objective.at(state.basis + 0.5 * state.fit.descent @ np.linalg.inv(state.fit.curvature))


def test_one_step_gives_a_whole_estimator(device):
    data = PROBLEM.sample(0)
    X = data.X @ np.diag(np.geomspace(1, 1000, 8))
    mine, known = (kind(2, device=device).fit(X, data.y) for kind in (ScaledGD, lm.VarPro))
    assert mine.whitened_ and mine.converged_
    assert mine.n_iter_ == len(mine.history_["loss"]) <= mine.n_passes_
    np.testing.assert_allclose(mine.predict(X), known.predict(X), atol=1e-7)


def test_sweeps_and_traces_take_it():
    methods = {"mine": ScaledGD(), "known": lm.VarPro()}
    table = lm.sweep(methods, PROBLEM, trials=2, n_jobs=1).pivot(index="trial", columns="estimator", values="error")
    np.testing.assert_allclose(table["mine"], table["known"], rtol=1e-6)
    last = lm.trace(methods, PROBLEM).groupby("estimator")["error"].last()
    assert last["mine"] == pytest.approx(last["known"], rel=1e-6)


def test_it_may_stop_by_its_own_rule():
    class OneStep(ScaledGD):
        def has_converged(self, objective, state):
            return True

    data = PROBLEM.sample(0)
    assert OneStep(2).fit(data.X, data.y).n_iter_ == 1


def test_the_loop_may_be_written_as_a_generator():
    from linmeta.linear.algebra import orthonormalize
    from linmeta.linear.iterative import Iterate, LeastSquaresEstimator

    class Loop(LeastSquaresEstimator):
        def _iterate(self, objective, U, rng):
            state = objective.least_squares(U)
            while True:
                U = orthonormalize(U + 0.5 * state.descent @ np.linalg.inv(state.curvature))
                state = objective.least_squares(U)
                yield Iterate(U, state.loss, objective.is_stationary(state.descent, state.curvature, self.tol))

    data = PROBLEM.sample(0)
    np.testing.assert_array_equal(Loop(2).fit(data.X, data.y).basis_, ScaledGD(2).fit(data.X, data.y).basis_)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda objective, state: state.basis, ValueError, "must return a State"),
        (lambda objective, state: objective.at(state.basis[:, :1]), ValueError, r"has shape \(8, 2\)"),
        (lambda objective, state: objective.at(state.basis[1:]), ValueError, r"shape \(8, rank\)"),
        (lambda objective, state: objective.at(state.basis.T), ValueError, r"shape \(8, rank\)"),
        (lambda objective, state: objective.joint_descent(state.basis, state.fit.V[1:, :]), ValueError, "each task"),
        (lambda objective, state: objective.subset(np.arange(0)), ValueError, "at least one task"),
        (lambda objective, state: objective.at(state.basis * np.nan), lm.DivergenceError, "diverged"),
    ],
)
def test_a_faulty_step_is_named_and_loses_no_earlier_fit(step, error, message, device):
    data = PROBLEM.sample(0)
    estimator = ScaledGD(2, device=device).fit(data.X, data.y)
    before = estimator.predict(data.X)
    estimator.update = step
    with pytest.raises(error, match=message):
        estimator.fit(data.X, -data.y)
    np.testing.assert_array_equal(estimator.predict(data.X), before)
