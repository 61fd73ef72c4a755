"""Every learner on every model, on both engines, against its update written out and the complex step."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from musml_reference import curvature, meta_loss
from test_musml_gradients import EVERY_MODEL, devices, draw

import linmeta as lm
from linmeta.backends.devices import find_device
from linmeta.backends.meta.engine import State
from linmeta.meta.encoding import engine_of
from linmeta.meta.training import untrained

STEPS, CAPS = st.integers(1, 3), st.sampled_from([None, 0.003])
FIXED = st.builds(lm.BaseLearner, st.just(0.02), STEPS, backtrack=st.just(False), step_per_row=CAPS)
BASE_LEARNERS = FIXED | st.builds(lm.BaseLearner, st.sampled_from([0.3, None]), STEPS)
LEARNERS = {
    "MetaSGD": lambda model, base, ranks: lm.MetaSGD(model, base_learner=base),
    "MetaCurvature": lambda model, base, ranks: lm.MetaCurvature(model, base_learner=base),
    "MUSML-SGD": lambda model, base, ranks: lm.MUSML(model, rank=ranks, base_learner=base, preconditioner="diagonal"),
    "MUSML-Curvature": lambda model, base, ranks: lm.MUSML(
        model, rank=ranks, base_learner=base, preconditioner="curvature"
    ),
    "ANIL": lambda model, base, ranks: lm.ANIL(model, base_learner=base),
    "ProtoNet": lambda model, base, ranks: lm.ProtoNet(model),
    "TSAProtoNet": lambda model, base, ranks: lm.TSAProtoNet(model, len(ranks)),
}


def makes_sense(kind, model):
    if "Proto" in kind:
        return model.targets == "each task's classes"
    return kind != "ANIL" or hasattr(model, "hidden") or hasattr(model, "blocks")


def literal_maps(kind, arrays, architecture, ranks, base):
    """Each component's map from a gradient to a direction, as the learners' docstrings state it."""
    if kind == "ANIL":
        below, top = architecture.shapes[-2:]
        last = (below[0] + 1) * below[1]
        if len(architecture.shapes[-4]) == 3:  # the last block: filters, biases, scales and shifts
            last = (9 * top[1] + 3) * top[1]
        return [lambda g: np.concatenate([np.zeros(len(g) - last), g[-last:]])]
    if "Proto" in kind:
        return None
    if "SGD" in kind:
        matrices = [np.diag(rates / (base.step_size or 1.0)) for rates in arrays["preconditioner"]]
    else:
        shapes = [(max(ranks),)] if "MUSML" in kind else architecture.shapes
        matrices = [curvature(shapes, numbers) for numbers in arrays["preconditioner"]]
    return [lambda g, P=P: P[: len(g), : len(g)] @ g for P in matrices]


def in_use(kind, name, ranks, array):
    """Subspaces of a lower rank are padded, and training never moves the padding."""
    used = np.arange(max(ranks)) < np.array(ranks)[:, None]
    if "MUSML" not in kind:
        return np.ones(array.shape)
    if name == "bases":
        return used[..., None]
    return used if "SGD" in kind else (used[:, None] & used[..., None]).reshape(array.shape)


@pytest.mark.parametrize(
    ("kind", "name"),
    [(kind, name) for kind in LEARNERS for name in EVERY_MODEL if makes_sense(kind, EVERY_MODEL[name])],
)
@settings(max_examples=5)
@given(ranks=st.lists(st.integers(1, 3), min_size=1, max_size=3), base=BASE_LEARNERS, seed=st.integers(0, 2**32))
def test_meta_gradient_matches_the_complex_step(kind, name, ranks, base, seed):
    model, rng = EVERY_MODEL[name], np.random.default_rng(seed)
    data, tasks, classes, ranks, _, _ = draw(name, ranks, seed)
    learner = LEARNERS[kind](model, base, ranks.tolist())
    adaptation, rule = learner.adaptation(), learner._base_learner().rule(model, training=True)
    assert (rule.steps == 0) == ("Proto" in kind)
    arrays = untrained(adaptation, model, data.architecture, rng)
    directions = {}
    for key in sorted(arrays.keys() - set(adaptation.fixed)):
        noise, directions[key] = in_use(kind, key, ranks, arrays[key]) * rng.normal(size=(2, *arrays[key].shape))
        arrays[key] = arrays[key] + 0.1 * arrays[key].max() * noise if key == "preconditioner" else 0.4 * noise

    def literal(key):
        moved = arrays | {key: arrays[key] + 1e-30j * directions[key]}
        free = "starts" in moved
        components = moved["starts"][:, None] if free else [S[:m] for S, m in zip(moved["bases"], ranks, strict=True)]
        maps = literal_maps(kind, moved, data.architecture, ranks, base)
        with np.errstate(all="ignore"):
            return np.mean([meta_loss(model, components, task, rule, 0.5, classes, free, maps) for task in tasks])

    truths = {key: literal(key) for key in directions}
    for device in devices(name):
        state = State.start([arrays])
        engine = engine_of(model, adaptation, data, find_device(device))
        loss = engine.train(state, rule, np.arange(3).reshape(1, 1, 3), np.array([[0.5]]), np.zeros(1))
        for key, truth in truths.items():
            assert loss.item() == pytest.approx(truth.real, rel=1e-10)
            claimed = np.vdot(state.moments[key][0, 0], directions[key])
            assert claimed == pytest.approx(truth.imag * 1e30, rel=1e-7, abs=0)
