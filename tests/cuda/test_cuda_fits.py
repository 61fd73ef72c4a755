"""Whole fits and sweeps on the fused kernels, run on the CPU."""

import numpy as np
import pytest

import linmeta as lm
from linmeta.backends.array.linear.lockstep import Lockstep
from linmeta.core.arrays import to_host

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

DATA = lm.LinearProblem(8, 2, 40, 30, 0.1, size_spread=0.8).sample(0)


@pytest.mark.parametrize("kind", [lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.VarPro, lm.EmpiricalBayes])
def test_fits_match_the_cpu(kind, emulator):
    on_cpu, on_card = (kind(2, max_iter=5, device=device).fit(DATA.X, DATA.y) for device in ("cpu", "cuda"))
    assert lm.sin_theta(on_card.basis_, on_cpu.basis_) < 1e-8
    np.testing.assert_allclose(to_host(on_card.coef_), on_cpu.coef_, atol=1e-7)
    assert len(emulator.launches) >= 2 * 5


def test_unlike_trials_share_launches_and_get_the_bits_that_they_get_alone(emulator):
    shapes = [(8, 30, 20), (5, 12, 150), (11, 50, 6)]
    samples = [lm.LinearProblem(d, 2, t, m, 0.1, size_spread=0.5).sample(0) for d, t, m in shapes]

    def fit(sample, device):
        return lm.AltMinGD(2, max_iter=3, device=device).fit(sample.X, sample.y).basis_

    alone = [fit(sample, "cuda") for sample in samples]
    launches_alone = len(emulator.launches)
    emulator.launches.clear()
    lockstep = Lockstep("cuda")
    for own, other in zip(lockstep.map(lambda sample: fit(sample, lockstep), samples), alone, strict=True):
        np.testing.assert_array_equal(own, other)
    assert max(grid[1] for _, grid in emulator.launches) == len(samples)
    assert len(emulator.launches) < launches_alone / 2


def test_a_sweep_batches_its_trials(emulator):
    problem = lm.LinearProblem(8, 2, 30, 20, 0.05, size_spread=0.5)
    table = lm.sweep(lm.VarPro(), problem, trials=3, device="cuda", n_jobs=1)
    assert (table["status"] == "ok").all()
    assert table["error"].max() < 0.1
    assert max(grid[1] for _, grid in emulator.launches) == 3
