"""The convolutional network's passes and derivatives. Its meta-gradients are tested with the other models'."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from musml_reference import loss_and_gradient
from scipy import signal

import linmeta as lm
from linmeta.backends.array.images import ImagePasses
from linmeta.backends.cpu.images import passes
from linmeta.backends.cpu.images.room import Room
from linmeta.models import Batch, ConvNet
from linmeta.testing import check_model

KINDS = [ConvNet(3, 2), ConvNet(3, 2, distance="euclidean", statistics="episode"), ConvNet(3, 2, "softmax")]


def one_task(model, image, seed, xp=np):
    """Four support images, three queries, and a wild row of padding."""
    rng = np.random.default_rng(seed)
    architecture = model.image_architecture(image, 3)
    X, y = rng.normal(size=(8, *image)), np.arange(8) % 3.0
    X[-1] *= 1000
    columns = y, np.array([0, 0, 0, 0, 1, 1, 1, 0]) / 3, 1.0 * (np.arange(8) < 4)
    batch = Batch(xp, architecture, *(xp.asarray(part.reshape(1, 8, -1)) for part in (X, *columns)))
    return batch, X, y, 0.5 * rng.normal(size=(2, 1, architecture.size))


def test_the_papers_network_has_its_published_size():
    assert ConvNet().image_architecture((84, 84, 3), 5).size == 113_088


@pytest.mark.parametrize("kind", [lambda: ImagePasses(np), lambda: passes.CompiledPasses(Room())])
def test_a_convolution_is_scipys_correlation(kind):
    rng = np.random.default_rng(0)
    A, filters = rng.normal(size=(2, 3, 15, 37, 2)), rng.normal(size=(2, 3, 3, 2, 4))
    found = kind().convolve(A, filters.reshape(2, 18, 4))
    for group, row, output in np.ndindex(2, 3, 4):
        planes = [signal.correlate2d(A[group, row, ..., c], filters[group, ..., c, output], "same") for c in range(2)]
        np.testing.assert_allclose(found[group, row, ..., output], sum(planes), atol=1e-12)


@pytest.mark.parametrize("model", KINDS)
@settings(max_examples=8)
@given(
    image=st.tuples(st.integers(4, 11), st.integers(4, 11), st.integers(1, 4)),
    width=st.sampled_from([2, 5, 19]),
    seed=st.integers(0, 2**32),
)
def test_derivatives_match_the_textbook_network(model, image, width, seed):
    model = replace(model, width=width)
    batch, X, y, (W, U) = one_task(model, image, seed)
    value, gradient = loss_and_gradient(model, W[0] + 1e-30j * U[0], X[4:7], y[4:7], (X[:4], y[:4]), 3)
    local = model.loss_at(W, batch)
    assert local.value.item() == pytest.approx(value.real, rel=1e-10)
    assert np.vdot(local.gradient(), U) == pytest.approx(value.imag * 1e30, rel=1e-8)
    np.testing.assert_allclose(local.gradient()[0], gradient.real, atol=1e-9)
    np.testing.assert_allclose(local.hessian_product(U)[0], gradient.imag * 1e30, atol=1e-8)


def results(model, xp):
    batch, _, _, (W, U) = one_task(model, (9, 6, 2), 0, xp)
    local = model.loss_at(xp.asarray(W), batch)
    return [local.value, local.gradient(), local.hessian_product(xp.asarray(U))]


@pytest.mark.parametrize("model", KINDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-11), (np.float32, 1e-4)])
def test_both_precisions_agree_on_both_devices(model, dtype, tolerance, gpu):
    other = replace(model, dtype=dtype)
    for exact, host, card in zip(results(model, np), results(other, np), results(other, gpu), strict=True):
        for found in (host, gpu.asnumpy(card)):
            assert found.dtype == np.float64
            np.testing.assert_allclose(found, exact, atol=tolerance * abs(exact).max(), rtol=0)


def test_memory_is_used_again_only_when_no_view_of_it_is_left():
    room, request = Room(), ((300, 200), np.dtype(float))
    view = room.empty(*request)[0]
    address = view.ctypes.data
    other = room.empty(*request)
    assert not np.shares_memory(other, view)
    del view
    assert room.empty(*request).ctypes.data == address


def test_threads_change_no_digit(monkeypatch):
    monkeypatch.setattr(passes, "_threads", lambda entries: 1)
    alone = results(KINDS[0], np)
    monkeypatch.setattr(passes, "_threads", lambda entries: 3)
    for found, expected in zip(results(KINDS[0], np), alone, strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("model", KINDS)
def test_the_model_meets_the_contract(model):
    check_model(model, np.random.default_rng(0).normal(size=(40, 5, 4)), trials=1)


def test_a_fit_on_the_gpu_is_that_on_the_host(gpu):
    X = np.random.default_rng(0).integers(0, 256, (24, 4, 5, 3), dtype=np.uint8)
    episodes = lm.Episodes.draw(X, np.arange(24) % 4, 4, ways=2, shots=2, queries=2, seed=0)
    options = {"base_learner": lm.BaseLearner(0.01, 1, 1, False, None), "n_steps": 1, "random_state": 0}
    host, card = (lm.MAML(ConvNet(2, 1), device=device, **options).fit(episodes) for device in ("cpu", "cuda"))
    np.testing.assert_allclose(card.starts_, host.starts_, atol=1e-9)
    support, query = gpu.asarray(X[:4]), gpu.asarray(X[4:])
    found = card.adapt(support, [0, 1, 0, 1]).predict_proba(query)
    np.testing.assert_allclose(gpu.asnumpy(found), host.adapt(X[:4], [0, 1, 0, 1]).predict_proba(X[4:]), atol=1e-9)
