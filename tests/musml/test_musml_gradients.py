"""Both back ends against a literal Algorithm 1, differentiated by the complex step."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from musml_reference import descend, loss_and_gradient, meta_loss

import linmeta as lm
from linmeta import models
from linmeta.backends.array.meta.adaptations import StartDescent, SubspaceDescent
from linmeta.backends.devices import find_device
from linmeta.backends.meta.adaptation import Rule
from linmeta.backends.meta.engine import State
from linmeta.meta.encoding import Encoder, engine_of, read_episodes

WAVE = {"output": lambda w, X: np.sin(X @ w), "gradient": lambda w, X: np.cos(X @ w)[:, None] * X, "n_parameters": 3}
MODELS = {
    "linear": models.Linear(),
    "intercept": models.Linear(intercept=True),
    "exp-sine": models.ExpSine(),
    "logistic": models.Logistic(),
    "softmax": models.Softmax(),
    "relu": models.MLP((17, 8)),
    "tanh": models.MLP((5, 12), "tanh"),
    "mlp-softmax": models.MLP((6,), "tanh", "softmax"),
    "prototype-relu": models.Prototype((9,), embedding=4),
    "prototype-tanh": models.Prototype((4, 3), "tanh", embedding=5, sharpness=3.0),
    "custom": models.Custom(**WAVE),
    "custom-exact": models.Custom(**WAVE, hessian_product=lambda w, X, u: -(np.sin(X @ w) * (X @ u))[:, None] * X),
    "custom-logistic": models.Custom(**WAVE, loss="logistic"),
    "custom-softmax": models.Custom(
        lambda w, X: np.sin(X * w), lambda w, X: (np.cos(X * w) * X)[..., None] * np.eye(3), 3, loss="softmax"
    ),
}
# The compiled engine has none of these.
EVERY_MODEL = MODELS | {
    "prototype-euclidean": models.Prototype((6,), "tanh", embedding=4, distance="euclidean"),
    "conv-prototype": models.ConvNet(4, 2),
    "conv-softmax": models.ConvNet(2, 1, "softmax", statistics="episode"),
}
CAPS = st.sampled_from([np.inf, 0.003])  # per row: the second binds for some of the tasks' sizes
BUILT_IN = [name for name in MODELS if "custom" not in name]


def draw(name, ranks, seed):
    """Three tasks of unequal sizes, and components for them."""
    model, rng = EVERY_MODEL[name], np.random.default_rng(seed)
    row = (5, 4, 2) if "conv" in name else (1,) if name == "exp-sine" else (3,)
    classes, tasks = 0 if model.targets == "values" else 2 if "logistic" in name else 3, []
    for task in range(3):
        own = 2 if task == 1 and "prototype" in name else classes
        sizes = rng.integers(3, 12), rng.integers(1, 8)
        tasks.append(
            [
                (
                    rng.normal(size=(n, *row)),
                    np.arange(n) % own if own else rng.normal(size=n),
                )
                for n in sizes
            ]
        )
    episodes = lm.Episodes(*([task[side][part] for task in tasks] for side in (0, 1) for part in (0, 1)))
    parts = read_episodes(model, episodes)
    data = Encoder.fit(model, *parts, False).encode(*parts)
    ranks = np.minimum(ranks, data.architecture.size)
    used = (np.arange(ranks.max()) < ranks[:, None])[..., None]
    theta, direction = 0.4 * used * rng.normal(size=(2, len(ranks), ranks.max(), data.architecture.size))
    return data, tasks, classes, ranks, theta, direction


def engine_for(name, data, device, free=False):
    adaptation = StartDescent() if free else SubspaceDescent(np.array([1]))
    return engine_of(EVERY_MODEL[name], adaptation, data, find_device(device))


def devices(name):
    return ("cpu", "numpy") if name in MODELS else ("numpy",)


def named(theta, ranks, free=False):
    if free:
        return {"starts": theta[:, 0]}
    return {"bases": theta, "coordinates": (np.arange(ranks.max()) < ranks[:, None]) / ranks[:, None]}


@pytest.mark.parametrize("name", EVERY_MODEL)
@settings(max_examples=20)
@given(
    ranks=st.lists(st.integers(1, 4), min_size=1, max_size=3),
    rule=st.builds(Rule, st.just(0.02), st.integers(1, 4), st.just(False), CAPS)
    | st.builds(Rule, st.sampled_from([0.3, np.inf]), st.integers(1, 3), st.just(True), CAPS),
    free=st.booleans(),
    temperature=st.sampled_from([0.05, 0.5, 5.0]),
    seed=st.integers(0, 2**32),
)
def test_meta_gradient_matches_the_complex_step(name, ranks, rule, free, temperature, seed):
    data, tasks, classes, ranks, theta, direction = draw(name, [1] * len(ranks) if free else ranks, seed)
    moved = [S[:rank] for S, rank in zip(theta + 1e-30j * direction, ranks, strict=True)]
    with np.errstate(all="ignore"):
        truth = np.mean([meta_loss(EVERY_MODEL[name], moved, task, rule, temperature, classes, free) for task in tasks])
    for device in devices(name):
        state = State.start([named(theta, ranks, free)])
        order, heat = np.arange(3).reshape(1, 1, 3), np.array([[temperature]])
        loss = engine_for(name, data, device, free).train(state, rule, order, heat, np.zeros(1))
        gradient = state.moments["starts" if free else "bases"][0, 0]
        assert loss.item() == pytest.approx(truth.real, rel=1e-10)
        assert np.vdot(gradient, direction) == pytest.approx(truth.imag * 1e30, rel=1e-7, abs=0)


@pytest.mark.parametrize("name", EVERY_MODEL)
def test_the_reference_gradient_is_that_of_the_reference_loss(name):
    _, tasks, classes, _, theta, direction = draw(name, [1], 0)
    (support, query), w, u = tasks[0], theta[0, 0], direction[0, 0]
    value, gradient = loss_and_gradient(EVERY_MODEL[name], w + 1e-30j * u, *query, support, classes)
    assert gradient.real @ u == pytest.approx(value.imag * 1e30, rel=1e-10)


def test_training_is_adam_on_the_literal_loss(device):
    data, tasks, _, ranks, theta, _ = draw("exp-sine", [1, 1], 1)
    rule, order, rates = Rule(0.05, 5, False), np.array([2, 0, 1, 1, 0, 2]), np.linspace(0.1, 0.01, 6)
    state, engine = State.start([named(theta, ranks)]), engine_for("exp-sine", data, device)
    for half in np.split(np.arange(6), 2):
        engine.train(state, rule, order[None, half, None], np.full((1, 3), 0.3), rates[half])
    mean = square = 0
    for t, (task, rate) in enumerate(zip(order, rates, strict=True), start=1):
        moves = 1e-30j * np.eye(4).reshape(4, 2, 1, 2)
        g = [meta_loss(MODELS["exp-sine"], theta + move, tasks[task], rule, 0.3).imag * 1e30 for move in moves]
        mean, square = 0.9 * mean + 0.1 * np.array(g), 0.999 * square + 0.001 * np.square(g)
        theta = theta - (rate * mean / (1 - 0.9**t) / (np.sqrt(square / (1 - 0.999**t)) + 1e-8)).reshape(2, 1, 2)
    np.testing.assert_allclose(state.arrays["bases"][0], theta, rtol=1e-10)


@pytest.mark.parametrize("name", BUILT_IN)
@pytest.mark.parametrize("free", [False, True])
def test_a_gpu_agrees_with_the_compiled_loops_and_waits_once_a_call(name, free, gpu):
    data, _, _, ranks, theta, direction = draw(name, [1, 1] if free else [2, 1], 2)
    rule, order = Rule(0.5, 2, not free, 0.06), np.random.default_rng(0).integers(3, size=(2, 2, 2))
    results = []
    for device in ("cpu", "cuda"):
        state = State.start([named(theta, ranks, free), named(direction, ranks, free)])
        engine = engine_for(name, data, device, free)
        losses = engine.train(state, rule._replace(step=0.05), order, np.full((2, 2), 0.5), np.full(2, 1e-3))
        adapted = engine.adapt(named(theta, ranks, free), rule, None, np.array([2, 0, 1]))
        results.append([losses, *state.arrays.values(), *adapted, *engine.score(adapted.coef, np.array([2, 0, 1]))])
    assert gpu.waits == 3
    for compiled, batched in zip(*results, strict=True):
        np.testing.assert_allclose(batched, compiled, rtol=1e-9, atol=1e-10)


def test_adaptation_keeps_the_subspace_with_the_lowest_support_loss(device):
    data, tasks, _, ranks, theta, _ = draw("tanh", [2, 3, 1], 3)
    rule = Rule(np.inf, 4, True)
    adapted = engine_for("tanh", data, device).adapt(named(theta, ranks), rule, None, np.arange(3))
    for (support, _), coef, choice in zip(tasks, adapted.coef, adapted.choice, strict=True):

        def loss(w, support=support):
            return loss_and_gradient(MODELS["tanh"], w, *support, support, 0)

        ends = [descend(loss, S[:m].T, np.full(m, 1 / m), rule) for S, m in zip(theta, ranks, strict=True)]
        assert choice == np.argmin([loss(w)[0] for w in ends])
        np.testing.assert_allclose(coef, ends[choice], atol=1e-12)


@pytest.mark.parametrize("ridge", [0.3, 50.0, np.inf])
def test_the_step_off_the_subspace_is_ridge_regression(ridge, device):
    data, tasks, _, ranks, theta, _ = draw("linear", [1, 2], 4)
    adapted = engine_for("linear", data, device).adapt(named(theta, ranks), Rule(np.inf, 1, True), ridge, np.arange(3))
    for ((X, y), _), coef, objective in zip(tasks, adapted.coef, adapted.objective, strict=True):
        fits = []
        for S, m in zip(theta, ranks, strict=True):
            off, weight = np.eye(3) - np.linalg.pinv(S[:m]) @ S[:m], min(ridge, 1e9)
            w = np.linalg.solve(X.T @ X + weight * off, X.T @ y)
            fits.append(((np.sum((X @ w - y) ** 2) + weight * np.sum((off @ w) ** 2)) / len(y), w))
        assert objective == pytest.approx(min(fits)[0], rel=1e-7)
        np.testing.assert_allclose(coef, min(fits)[1], atol=1e-4)


def test_a_step_that_is_not_finite_is_skipped(device):
    data, _, _, ranks, theta, _ = draw("exp-sine", [1, 1], 5)
    data.rows.y[data.rows.cuts[1, 1]] = 1e200
    states = [State.start([named(theta, ranks)]) for _ in range(2)]
    for state, order in zip(states, ([0, 2], [0, 1, 2]), strict=True):
        arguments = np.reshape(order, (1, -1, 1)), np.ones((1, len(order))), np.full(len(order), 0.1)
        losses = engine_for("exp-sine", data, device).train(state, Rule(0.05, 2, False), *arguments)
    assert np.isnan(losses[0]).tolist() == [False, True, False]
    np.testing.assert_array_equal(states[0].arrays["bases"], states[1].arrays["bases"])
