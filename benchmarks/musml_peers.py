"""MUSML's meta-step in JAX and PyTorch, in float64: five inner steps, the exact meta-gradient, and Adam.

Each function returns one that takes the bases and an order of tasks, and gives the bases after those steps.
"""

import itertools
import math

STEP, INNER_STEPS, TEMPERATURE, RATE = 0.01, 5, 10.0, 1e-3


def shapes(widths):
    return [shape for a, b in itertools.pairwise(widths) for shape in ((a, b), (b,))]


def split(flat, widths):
    """Each layer's weights and biases, from the last axis."""
    parts, start = [], 0
    for shape in shapes(widths):
        size = shape[0] * shape[-1] if len(shape) == 2 else shape[0]
        parts.append(flat[..., start : start + size].reshape(*flat.shape[:-1], *shape))
        start += size
    return parts


def jax_adam(objective, start, X, y, order):
    """One `lax.scan` of Adam steps on the tasks in this order. Gives the last parameters and every loss."""
    import jax
    import jax.numpy as jnp

    tree = jax.tree.map

    def meta_step(state, task):
        theta, mean, square, first, second = state
        value, g = jax.value_and_grad(objective)(theta, X[task], y[task])
        mean = tree(lambda m, g: 0.9 * m + 0.1 * g, mean, g)
        square = tree(lambda s, g: 0.999 * s + 0.001 * g * g, square, g)
        first, second = 0.9 * first, 0.999 * second
        rate, root = RATE / (1 - first), 1 / jnp.sqrt(1 - second)
        theta = tree(lambda x, m, s: x - rate * m / (jnp.sqrt(s) * root + 1e-8), theta, mean, square)
        return (theta, mean, square, first, second), value

    zeros = tree(jnp.zeros_like, start)
    state, losses = jax.lax.scan(meta_step, (start, zeros, zeros, 1.0, 1.0), order)
    return state[0], losses


def jax_trainer(X, y, support, widths, vectorise, unroll):
    """One jitted `lax.scan` over all meta-steps. `widths` is None for ExpSine."""
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    X, y = jnp.asarray(X), jnp.asarray(y)

    def loss(S, v, X, y):
        w = [sum(v[j] * part[j] for j in range(len(v))) for part in S]
        if widths is None:
            return jnp.mean((jnp.exp(w[0][0] * X[:, 0]) + w[0][1] * X[:, 1] - y) ** 2)
        for W, b in zip(w[:-2:2], w[1:-2:2], strict=True):
            X = jax.nn.relu(X @ W + b)
        return jnp.mean(((X @ w[-2] + w[-1])[:, 0] - y) ** 2)

    def adapt(S, X, y):
        def step(v, _):
            return v - STEP * jax.grad(loss, 1)(S, v, X[:support], y[:support]), None

        v = jax.lax.scan(step, jnp.full(len(S[0]), 1 / len(S[0])), length=INNER_STEPS, unroll=unroll)[0]
        return loss(S, v, X[:support], y[:support]), loss(S, v, X[support:], y[support:])

    def objective(bases, X, y):
        if vectorise:
            o, q = jax.vmap(adapt, (0, None, None))(bases, X, y)
        else:
            o, q = map(jnp.stack, zip(*[adapt(S, X, y) for S in bases], strict=True))
        return jax.nn.softmax(-o / TEMPERATURE) @ q

    @jax.jit
    def train(theta, order):
        def parts(flat):
            return [flat] if widths is None else split(flat, widths)

        def join(parts, leading):
            return jnp.concatenate([part.reshape(*leading, -1) for part in parts], axis=-1)

        bases = parts(theta) if vectorise else [parts(S) for S in theta]
        bases = jax_adam(objective, bases, X, y, order)[0]
        return join(bases, theta.shape[:2]) if vectorise else jnp.stack([join(S, theta.shape[1:2]) for S in bases])

    return lambda theta, order: train(theta, order).block_until_ready()


def torch_trainer(X, y, support, widths, compiled):
    """The subspaces in one batch: eager with fused Adam, or the whole meta-step under torch.compile."""
    import torch

    torch.set_num_threads(1)  # a second thread slows operations this small
    X, y = torch.tensor(X), torch.tensor(y)

    def losses(S, v, X, y):
        w = (v[:, :, None] * S).sum(1)
        if widths is None:
            return ((torch.exp(w[:, :1] * X[:, 0]) + w[:, 1:] * X[:, 1] - y) ** 2).mean(1)
        parts, X = w.split([math.prod(shape) for shape in shapes(widths)], dim=1), X.expand(len(w), -1, -1)
        for layer, (W, b) in enumerate(zip(parts[::2], parts[1::2], strict=True)):
            X = torch.baddbmm(b[:, None], X.relu() if layer else X, W.view(len(w), -1, b.shape[1]))
        return ((X[..., 0] - y) ** 2).mean(1)

    def objective(S, X, y):
        own, query = (X[:support], y[:support]), (X[support:], y[support:])
        v = torch.full(S.shape[:2], 1 / S.shape[1], dtype=S.dtype, requires_grad=not compiled)
        for _ in range(INNER_STEPS):
            if compiled:
                v = v - STEP * torch.func.grad(lambda v: losses(S, v, *own).sum())(v)
            else:
                v = v - STEP * torch.autograd.grad(losses(S, v, *own).sum(), v, create_graph=True)[0]
        return torch.softmax(-losses(S, v, *own) / TEMPERATURE, 0) @ losses(S, v, *query)

    def eager(theta, order):
        S = torch.tensor(theta, requires_grad=True)
        adam = torch.optim.Adam([S], lr=RATE, fused=True)
        for task in order.tolist():
            adam.zero_grad()
            objective(S, X[task], y[task]).backward()
            adam.step()
        return S.detach()

    @torch.compile(fullgraph=True, dynamic=False)
    def meta_step(S, mean, square, t, X, y):
        g = torch.func.grad(objective)(S, X, y)
        mean, square = 0.9 * mean + 0.1 * g, 0.999 * square + 0.001 * g * g
        return S - RATE * mean / (1 - 0.9**t) / ((square / (1 - 0.999**t)).sqrt() + 1e-8), mean, square, t + 1

    def train(theta, order):
        S = torch.tensor(theta)
        state = S, torch.zeros_like(S), torch.zeros_like(S), torch.ones((), dtype=S.dtype)
        for task in order.tolist():
            state = meta_step(*state, X[task], y[task])
        return state[0]

    return train if compiled else eager
