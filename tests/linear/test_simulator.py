import tracemalloc

import numpy as np
import pytest
from scipy import stats

import linmeta as lm


@pytest.mark.parametrize("select", [False, True])
@pytest.mark.parametrize(
    "problem",
    [lm.LinearProblem(9, 2, 30, 16, 0.3), lm.LinearProblem(4, 3, 45, 25, 0.0, kappa=4, task_vectors="unit")],
    ids=["noisy", "cramped"],
)
def test_it_agrees_in_distribution_with_the_literal_algorithm(problem, select):
    literal, simulated = [], []
    for seed in range(600):
        data = problem.sample(seed)
        start = data.basis + 0.5 * np.random.default_rng(seed).standard_normal(data.basis.shape) / problem.d**0.5
        kind = lm.AltMinGDS if select else lm.AltMinGD
        fit = kind(problem.r, split=True, n_batches=3, init=start, whiten=False, random_state=seed).fit(data.X, data.y)
        run = lm.SimulatedAltMinGD(select=select, n_batches=3, init=start).simulate(problem, seed)
        for results, basis in ((literal, fit.basis_), (simulated, run.basis_)):
            results.append(
                [
                    lm.subspace_error(basis, other) / lm.subspace_error(start, data.basis)
                    for other in (data.basis, start)
                ]
            )
    assert stats.ks_2samp(literal, simulated).pvalue.min() > 0.01 / 8  # a level of 1% over all eight comparisons


def test_selection_rescues_the_fewest_rows_in_constant_memory():
    problem = lm.LinearProblem(20, 2, 10**6, 4)
    assert lm.SimulatedAltMinGD().simulate(problem).errors[-1] > 0.5
    tracemalloc.start()
    run = lm.SimulatedAltMinGD(select=True).simulate(problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert run.errors[0] == pytest.approx(21 / 121 / 2**0.5)
    assert run.errors[-1] < 1e-5
    assert peak < 4e6


@pytest.mark.parametrize("bad", [{"feature_dof": 5}, {"size_spread": 0.5}, {"m": 3}, {"t": 5}])
def test_problems_that_it_cannot_simulate_exactly_are_refused(bad):
    with pytest.raises(ValueError, match=r"exact only|must be an integer"):
        lm.SimulatedAltMinGD().simulate(lm.LinearProblem(**{"d": 8, "r": 2, "t": 100, "m": 10} | bad))
