"""Microseconds for a meta-step of each learner on a perceptron, beside jitted JAX: python benchmarks/learners.py

A step is the inner descent, the exact gradient and Adam, in float64. Both libraries must give the same losses.
"""

import sys
from functools import partial

import jax
import numpy as np
import pandas as pd
from learner_peers import META_LOSSES, WAYS
from musml_peers import RATE, STEP, TEMPERATURE, jax_adam
from timing import best_time

import linmeta as lm
from linmeta.backends.meta.choose import make_engine
from linmeta.backends.meta.engine import Rows, State
from linmeta.meta.training import untrained

TASKS, META_STEPS, SUPPORT, QUERY, FEATURES_OF_CLASSES = 1000, 200, 10, 10, 16
LEARNERS = {
    "MAML": lm.MAML,
    "MetaSGD": lm.MetaSGD,
    "MetaCurvature": lm.MetaCurvature,
    "ANIL": lm.ANIL,
    "MUSML-SGD": partial(lm.MUSML, n_subspaces=3, rank=2, preconditioner="diagonal"),
    "MUSML-Curvature": partial(lm.MUSML, n_subspaces=3, rank=2, preconditioner="curvature"),
    "ProtoNet": lm.ProtoNet,
    "TSAProtoNet": partial(lm.TSAProtoNet, n_clusters=3),
}


def compare(kind, steps):
    rng, n = np.random.default_rng(0), SUPPORT + QUERY
    if steps:
        learner = LEARNERS[kind](lm.models.MLP(), base_learner=lm.BaseLearner(STEP, steps, backtrack=False))
        X = rng.uniform(-2, 2, (TASKS, n, 1))
        y = np.sin(X[..., 0] + rng.uniform(0, np.pi, (TASKS, 1)))
    else:
        learner = LEARNERS[kind](lm.models.Prototype((40, 40)))
        X = rng.normal(size=(TASKS, n, FEATURES_OF_CLASSES))
        y = np.tile(np.arange(n) % float(WAYS), (TASKS, 1))
    model, adaptation = learner.model, learner.adaptation()
    architecture = model.architecture(X.shape[-1], WAYS)
    rows = Rows(X.reshape(TASKS * n, -1), y.ravel(), n * np.arange(TASKS)[:, None] + [0, SUPPORT, n])
    engine = make_engine(model, architecture, adaptation, rows, None)
    arrays = untrained(adaptation, model, architecture, rng)
    rule = learner._base_learner().rule(model, training=True)
    order = rng.integers(TASKS, size=META_STEPS)
    schedules = np.full((1, META_STEPS), TEMPERATURE), np.full(META_STEPS, RATE)

    def ours():
        return engine.train(State.start([arrays]), rule, order[None, :, None], *schedules)[0]

    widths = (X.shape[-1], *(width for _, width in architecture.shapes[::2]))
    tree, loss = META_LOSSES[kind](kind, arrays, widths, SUPPORT, steps)
    peer = partial(jax.jit(partial(jax_adam, loss)), *jax.device_put((tree, X, y, order)))
    np.testing.assert_allclose(peer()[1][:30], ours()[:30], rtol=1e-6)
    own = 1e6 * best_time(ours) / META_STEPS
    other = 1e6 * best_time(lambda: jax.block_until_ready(peer())) / META_STEPS
    return {"learner": kind, "inner steps": steps, "linmeta": own, "JAX": other, "JAX / linmeta": other / own}


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    kinds = sys.argv[1:] or LEARNERS
    table = [compare(kind, steps) for kind in kinds for steps in ([0] if "Proto" in kind else [1, 5])]
    print(pd.DataFrame(table).to_markdown(index=False, floatfmt=".3g"))
