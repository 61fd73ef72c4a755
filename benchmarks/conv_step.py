"""The convolutional meta-step beside PyTorch's: the same network, episodes, precision and cores, with Adam.

    python benchmarks/conv_step.py [WIDTH ...]

NUMBA_NUM_THREADS sets the cores of both. Each normalises over the whole episode, which is what PyTorch's fused batch
normalisation does, and pools before ReLU. PyTorch gets the faster of its two memory layouts. The losses must agree.
"""

import sys

import numpy as np
import torch
from timing import best_time
from torch.nn import functional

import linmeta as lm
from linmeta.backends.meta.engine import State
from linmeta.core.threads import default_threads
from linmeta.meta.encoding import Encoder, engine_of, read_episodes
from linmeta.meta.training import untrained

SIDE, RATE, INNER_STEP = 28, 1e-3, 0.01
STEPS = 2  # meta-steps in a timed call. The second loss shows that the first gradients agreed.
CASES = {"ProtoNet": (20, 1, 4, 0), "MAML": (5, 1, 4, 2)}  # ways, shots, queries and inner steps


def ours(width, episodes, inner_steps):
    """A function that trains from the start, and that start's weight arrays."""
    head = "softmax" if inner_steps else "prototype"
    model = lm.models.ConvNet(width, head=head, distance="euclidean", statistics="episode", dtype="float32")
    parts = read_episodes(model, episodes)
    data = Encoder.fit(model, *parts, standardize=False).encode(*parts)
    adaptation = lm.MAML(model).adaptation()
    start = untrained(adaptation, model, data.architecture, np.random.default_rng(0))
    engine = engine_of(model, adaptation, data, None)
    rule = lm.BaseLearner(INNER_STEP, backtrack=False).rule(model, training=True)._replace(steps=inner_steps)
    schedule = np.arange(STEPS).reshape(1, STEPS, 1), np.ones((1, STEPS)), np.full(STEPS, RATE)
    weights = data.architecture.split(np, start["starts"][0])
    return lambda: engine.train(State.start([start]), rule, *schedule)[0], weights


def embed(weights, X):
    for block in range(4):
        filters, bias, scale, shift = weights[4 * block : 4 * block + 4]
        X = functional.batch_norm(functional.conv2d(X, filters, bias, padding=1), None, None, scale, shift, True)
        X = functional.relu(functional.max_pool2d(X, 2))
    return X.flatten(1)


def query_loss(weights, X, y, n_support, inner_steps):
    """With one shot, each support image is its class's mean."""
    if not inner_steps:
        Z = embed(weights, X)
        return functional.cross_entropy(-((Z[n_support:, None] - Z[:n_support]) ** 2).sum(2), y[n_support:])
    for _ in range(inner_steps):
        loss = functional.cross_entropy(embed(weights, X[:n_support]) @ weights[-2] + weights[-1], y[:n_support])
        gradients = torch.autograd.grad(loss, weights, create_graph=True)
        weights = [weight - INNER_STEP * gradient for weight, gradient in zip(weights, gradients, strict=True)]
    return functional.cross_entropy(embed(weights, X)[n_support:] @ weights[-2] + weights[-1], y[n_support:])


def theirs(start, episodes, inner_steps, layout):
    def tensor(array):
        own = torch.tensor(array, dtype=torch.float32)
        if own.ndim == 3:
            return own.permute(2, 1, 0).unflatten(2, (3, 3)).contiguous(memory_format=layout)
        return own.squeeze(0)

    images = np.concatenate([episodes.X_support, episodes.X_query], axis=1)
    X = [torch.tensor(own[:, None], dtype=torch.float32).to(memory_format=layout) for own in images]
    y = torch.tensor(np.hstack([episodes.y_support, episodes.y_query]))
    first = [tensor(array) for array in start]

    def train():
        weights = [weight.clone().requires_grad_() for weight in first]
        adam = torch.optim.Adam(weights, RATE, fused=True)
        losses = []
        for step in range(STEPS):
            adam.zero_grad()
            loss = query_loss(weights, X[step], y[step], episodes.y_support.shape[1], inner_steps)
            loss.backward()
            adam.step()
            losses.append(loss.item())
        return losses

    return train


def main(widths):
    torch.set_num_threads(default_threads())
    X = np.random.default_rng(0).normal(size=(200, SIDE, SIDE)).astype(np.float32)
    print(f"{default_threads()} thread(s), float32, {SIDE} x {SIDE} images; ms for a meta-step")
    for name, (ways, shots, queries, inner_steps) in CASES.items():
        episodes = lm.Episodes.draw(X, np.arange(200) % 20, STEPS, ways=ways, shots=shots, queries=queries, seed=0)
        for width in widths:
            train, start = ours(width, episodes, inner_steps)
            peers = [
                theirs(start, episodes, inner_steps, own) for own in (torch.channels_last, torch.contiguous_format)
            ]
            for peer in peers:
                np.testing.assert_allclose(peer(), train(), rtol=5e-3)
            own, *others = (1e3 * best_time(function, 0.4) / STEPS for function in (train, *peers))
            case = f"{name}, {ways} ways, {inner_steps} inner steps, width {width}"
            print(f"{case}: linmeta {own:.1f}, PyTorch {min(others):.1f}, ratio {min(others) / own:.2f}", flush=True)


if __name__ == "__main__":
    main([int(width) for width in sys.argv[1:]] or [32, 64])
