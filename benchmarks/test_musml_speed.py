"""Time for a meta-step of MUSML in float64: five inner steps in each subspace, the exact gradient, and Adam.

    pytest benchmarks/test_musml_speed.py --benchmark-columns=min,median

Each round takes `steps` meta-steps, which the group's name gives. Every peer must end at linmeta's bases.
"""

from functools import partial

import numpy as np
import pytest
from musml_peers import INNER_STEPS, RATE, STEP, TEMPERATURE, jax_trainer, torch_trainer

from linmeta import models
from linmeta.backends.array.meta.adaptations import SubspaceDescent
from linmeta.backends.meta.adaptation import Rule
from linmeta.backends.meta.choose import make_engine
from linmeta.backends.meta.engine import Rows, State

# The model, K, m, the support set's size, and meta-steps in a round.
CASES = {"ExpSine": (models.ExpSine(), 2, 1, 5, 10_000), "MLP 1-40-40-1": (models.MLP(), 3, 2, 10, 100)}
PEERS = {
    "jax, subspaces by vmap": partial(jax_trainer, vectorise=True, unroll=INNER_STEPS),
    "jax, subspaces in turn": partial(jax_trainer, vectorise=False, unroll=INNER_STEPS),
    "torch, eager": partial(torch_trainer, compiled=False),
    "torch, compiled": partial(torch_trainer, compiled=True),
}


@pytest.mark.parametrize("library", ["linmeta", *PEERS])
@pytest.mark.parametrize("case", CASES)
def test_meta_step(benchmark, case, library):
    model, K, m, support, steps = CASES[case]
    rng, architecture, n = np.random.default_rng(0), model.architecture(1, 0), support + 10
    x = rng.uniform(-5, 5, (1000 * n, 1))
    rows = Rows(model.features(x), np.sin(x[:, 0]), n * np.arange(1000)[:, None] + [0, support, n])
    theta = 0.1 * rng.standard_normal((K, m, architecture.size))
    engine = make_engine(model, architecture, SubspaceDescent(np.full(K, m)), rows, None)
    widths = (1, *model.hidden, 1) if isinstance(model, models.MLP) else None

    def ours(theta, order):
        state, count = State.start([{"bases": theta, "coordinates": np.full((K, m), 1 / m)}]), len(order)
        schedules = np.full((1, count), TEMPERATURE), np.full(count, RATE)
        engine.train(state, Rule(STEP, INNER_STEPS, False), order[None, :, None], *schedules)
        return state.arrays["bases"][0]

    train = ours
    if library != "linmeta":
        pytest.importorskip(library.split(",")[0])
        data = rows.X.reshape(1000, n, -1), rows.y.reshape(1000, n)
        train = PEERS[library](*data, support, widths)
    steps = 20 if "torch" in library else steps
    order, benchmark.group = rng.integers(1000, size=steps), f"MUSML, {case}, {steps} meta-steps"
    np.testing.assert_allclose(train(theta, order), ours(theta, order), atol=1e-7)
    benchmark.pedantic(train, (theta, order), rounds=10 if "torch" in library else 50)
