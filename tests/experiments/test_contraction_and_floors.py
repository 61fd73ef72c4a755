"""Linear convergence and bias, on synthetic curves whose truth is known and on real runs."""

import numpy as np
import pandas as pd
import pytest
from calibration import GRID, table_of

import linmeta as lm

NOISELESS = lm.LinearProblem(20, 2, 100, 10, task_vectors="unit")
K = np.arange(1, 61)


def traces(errors, **columns):
    trial, step = np.indices(errors.shape)
    table = pd.DataFrame({"trial": trial.ravel(), "iteration": step.ravel() + 1, "error": errors.ravel(), **columns})
    return table.sample(frac=1, random_state=0)


def geometric(factor, trials=40):
    return 0.9 * (factor * np.random.default_rng(0).lognormal(0, 0.01, (trials, 1))) ** K


@pytest.mark.parametrize("factor", [0.1, 0.6, 0.9])
def test_a_known_factor(factor):
    table = traces(np.maximum(geometric(factor), 1e-15))
    found = lm.check_contraction(table, factor, side="both")
    assert found.verdict == "holds"
    assert found.interval[0] < factor < found.interval[1]
    assert [lm.check_contraction(table, factor * own).verdict for own in (0.95, 1.05)] == ["violated", "holds"]


@pytest.mark.parametrize("power", [0.5, 1, 3])
def test_a_power_law_is_not_linear_convergence(power):
    table = traces(np.tile(0.4 / K**power, (10, 1)))
    assert lm.check_contraction(table, 0.999).verdict == "inconclusive"
    assert lm.check_contraction(table, 0.7, floor=1e-9).verdict == "violated"


def test_a_quick_start_hides_no_slow_end():
    assert lm.check_contraction(traces(geometric(0.2) + 1e-4 * geometric(0.95)), 0.9, floor=1e-9).verdict == "violated"


def test_a_floor_of_noise_is_no_violation():
    errors = np.hypot(geometric(0.7), 1e-4)
    assert "pass floor=0.0003" in lm.check_contraction(traces(errors), 0.75).reason
    assert lm.check_contraction(traces(errors), 0.75, floor=3e-4).verdict == "holds"
    assert lm.check_contraction(traces(errors, error_limit=1e-4), 0.75).verdict == "holds"
    assert lm.check_contraction(traces(errors, error_limit=0.15), 0.75, start=0.95).verdict == "holds"


@pytest.mark.parametrize("stuck", [np.nan, 0.7, 0.2])
def test_stuck_runs_never_help(stuck):
    errors = geometric(0.6, trials=200)
    errors[:4] = stuck
    assert lm.check_contraction(traces(errors), 0.9).verdict == "inconclusive"
    assert [lm.check_contraction(traces(errors), 0.9, of=own).verdict for own in (0.9, 0.999)] == ["holds", "violated"]


def power_iteration(X, y, rank, data, rng):
    """The tangent of its angle to the truth halves each step."""
    basis = data.basis + 0.05 * rng.standard_normal(data.basis.shape)
    for _ in range(40):
        basis = np.linalg.qr(basis + data.basis @ (data.basis.T @ basis))[0]
        yield basis


def test_users_functions_and_ours_over_many_seeds():
    def calls_back(X, y, rank, data, rng, callback):
        for iteration, basis in enumerate(power_iteration(X, y, rank, data, rng)):
            callback(iteration, basis)

    def crashes(X, y, rank):
        yield np.eye(20, rank)
        raise RuntimeError("a typo")

    table = lm.trace([power_iteration, calls_back, crashes, lm.AltMinGD()], NOISELESS, trials=10)
    for name in ("power_iteration", "calls_back"):
        assert lm.check_contraction(table, 0.5, name, side="both", tolerance=0.002).verdict == "holds"
    assert lm.check_contraction(table, 0.99, "crashes").verdict == "violated"
    assert lm.check_contraction(table, 5 / 6, "AltMinGD").verdict == "holds"
    last = table[table["estimator"] == "AltMinGD"].groupby("trial")["error"].last()
    np.testing.assert_allclose(last, lm.sweep(lm.AltMinGD(), NOISELESS, trials=10, n_jobs=1)["error"], atol=1e-12)


def with_floor(seed, floor, exponent, shared=False):
    scatter = np.random.default_rng(seed).normal(-0.04, 0.2, (1 if shared else 6, 40))  # the mean square of exp is 1
    return table_of(np.hypot(floor, 0.1 * (GRID[:, None] / 100) ** exponent) * np.exp(scatter))


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(("floor", "exponent"), [(0, -0.5), (0, -0.15), (0.02, -0.5), (0.02, -1), (0.3, -0.5)])
def test_the_interval_covers_the_floor(floor, exponent, shared):
    found = [lm.check_floor(with_floor(seed, floor, exponent, shared), "t") for seed in range(60)]
    assert np.mean([own.interval[0] <= floor <= own.interval[1] for own in found]) >= 0.88
    if floor == 0:
        assert np.mean([own.verdict == "holds" for own in found]) <= 0.03


def test_verdicts_on_floors():
    assert lm.check_floor(with_floor(0, 0.03, -1), "t").verdict == "holds"
    assert lm.check_floor(with_floor(0, 0, -0.5), "t").verdict == "violated"
    assert lm.check_floor(with_floor(0, 0, -0.5), "t", high=0.015).verdict == "holds"
    towards_zero = with_floor(0, 0.03, -1).assign(t=lambda rows: 1 / rows["t"])
    assert lm.check_floor(towards_zero, "t").estimate == pytest.approx(0.03, rel=0.1)


def test_failures_and_saturation_make_no_floor():
    table = with_floor(0, 0, -0.5)
    assert lm.check_floor(table.assign(error=table["error"].mask(table["trial"] < 10)), "t").verdict == "inconclusive"
    assert "saturates" in lm.check_floor(table.assign(error=0.95), "t").reason
