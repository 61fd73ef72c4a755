"""Algorithm 1 written out slowly, with no adjoint. It is analytic, so the complex step applies."""

import itertools
import math

import conv_reference
import numpy as np
from scipy.linalg import block_diag

from linmeta import models
from linmeta.backends.meta.constants import TINY_NORM


def forward(model, w, X, n_classes):
    """The outputs, and the map from the loss's gradient in them to its gradient in w."""
    if isinstance(model, models.Custom):
        return model.output(w, X).reshape(len(X), -1), lambda D: D.ravel() @ model.gradient(w, X).reshape(-1, len(w))
    if isinstance(model, models.ExpSine):
        growth, height = np.exp(0.1 * w[0] * X), np.abs(np.sin(X))
        return growth + w[1] * height, lambda D: np.array([np.sum(D * 0.1 * X * growth), np.sum(D * height)])
    if isinstance(model, models.Linear) and not model.intercept:
        return X @ w[:, None], lambda D: X.T @ D[:, 0]
    outputs = getattr(model, "embedding", n_classes if uses_softmax(model) else 1)
    widths, smooth = ((X.shape[1], *getattr(model, "hidden", ()), outputs), getattr(model, "activation", "") == "tanh")
    inputs, matrices, A = [], [], X
    for a, b in itertools.pairwise(widths):
        if inputs:
            A = np.tanh(A) if smooth else A * (A.real > 0)
        matrices.append(w[: (a + 1) * b].reshape(a + 1, b))
        inputs.append(np.column_stack([A, np.ones(len(X))]))
        A, w = inputs[-1] @ matrices[-1], w[(a + 1) * b :]

    def back(D):
        parts = []
        for below, matrix in zip(inputs[::-1], matrices[::-1], strict=True):
            parts.insert(0, (below.T @ D).ravel())
            D = (D @ matrix.T * (1 - below**2 if smooth else below.real > 0))[:, :-1]
        return np.concatenate(parts)

    return A, back


def uses_softmax(model):
    return isinstance(model, models.Softmax) or getattr(model, "loss", "") == "softmax"


def cross_entropy(Z, y):
    shifted = Z - Z.real.max(axis=1, keepdims=True)
    log_p, labels = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)), np.eye(Z.shape[1])[y.astype(int)]
    return -np.mean(log_p[labels > 0]), (np.exp(log_p) - labels) / len(y)


def prototypes(model, rows, support_rows, y, support_y):
    """The loss, and its gradient in the embeddings of the rows and then of the support set."""
    members = (support_y == np.unique(support_y)[:, None]) / 1.0
    members /= members.sum(axis=1, keepdims=True)
    means = members @ support_rows
    if model.distance == "euclidean":
        sharpness, gaps = model.sharpness or 1, rows[:, None] - means
        value, D = cross_entropy(-sharpness * np.sum(gaps * gaps, axis=2), y)
        pulls = -2 * sharpness * D[..., None] * gaps
        return value, np.vstack([pulls.sum(axis=1), -members.T @ pulls.sum(axis=0)])
    a, b = (np.sqrt(np.sum(M * M, axis=1, keepdims=True) + TINY_NORM) for M in (rows, means))
    sharpness, cosines = model.sharpness or 10, rows @ means.T / a / b.T
    value, D = cross_entropy(sharpness * cosines, y)
    D = sharpness * D
    of_rows = D / a / b.T @ means - np.sum(D * cosines, axis=1)[:, None] * rows / a**2
    of_means = (D / a / b.T).T @ rows - np.sum(D * cosines, axis=0)[:, None] * means / b**2
    return value, np.vstack([of_rows, members.T @ of_means])


def loss_and_gradient(model, w, X, y, support, n_classes):
    if isinstance(model, models.Prototype | models.ConvNet):
        both = np.concatenate([X, support[0]])
        if isinstance(model, models.ConvNet):
            Z, back = conv_reference.forward(model, w, both, len(support[0]), n_classes)
        else:
            Z, back = forward(model, w, both, n_classes)
        if model.targets == "classes":
            value, D = cross_entropy(Z[: len(X)], y)
            return value, back(np.vstack([D, 0 * Z[len(X) :]]))
        value, D = prototypes(model, Z[: len(X)], Z[len(X) :], y, support[1])
        return value, back(D)
    Z, back = forward(model, w, X, n_classes)
    if model.targets == "values":
        return np.mean((Z[:, 0] - y) ** 2), back(2 * (Z - y[:, None]) / len(y))
    value, D = cross_entropy(Z if uses_softmax(model) else np.hstack([0 * Z, Z]), y)
    return value, back(D[:, -Z.shape[1] :])


def descend(loss, S, v, rule, free=False, precondition=None):
    step = rule.step
    for t in range(rule.steps):
        value, g = loss(S @ v)
        direction, taken = S.T @ g if precondition is None else precondition(S.T @ g), step
        if rule.backtrack:
            slope = max((g @ S @ direction).real, 0.0)
            if t == 0:
                size = 1.0 if free else np.sum(S * S)
                longest = 2.0 ** math.floor(math.log2(2 * value.real * size.real / slope)) / size if slope else 0.0
                step = min(step, longest, key=np.real)
            taken = 0.0
            for _ in range(12):
                if loss(S @ (v - step * direction))[0].real <= value.real * (1 + 1e-13) - step.real * slope / 3:
                    taken = step
                    break
                step /= 2
        v = v - taken * direction
    return S @ v


def meta_loss(model, components, task, rule, temperature, n_classes=0, free=False, maps=None):
    """Equation 2, for bases of shape (m, d); or the query loss from the best start, if ``free``.

    ``maps`` holds each component's map from a gradient to a direction.
    """
    support, query = task

    def own(w):
        return loss_and_gradient(model, w, *support, support, n_classes)

    rule = rule._replace(step=min(rule.step, rule.step_per_row * len(support[1])))
    maps = maps or [None] * len(components)
    if free:
        start, P = min(zip((S[0] for S in components), maps, strict=True), key=lambda pair: own(pair[0])[0].real)
        ends = [descend(own, np.eye(len(start)), start, rule, free, P)]
    else:
        ends = [
            descend(own, S.T, np.full(len(S), 1 / len(S)), rule, free, P) for S, P in zip(components, maps, strict=True)
        ]
    o = np.array([own(w)[0] for w in ends])
    p = np.exp((o.real.min() - o) / temperature)
    return p @ [loss_and_gradient(model, w, *query, support, n_classes)[0] for w in ends] / p.sum()


def curvature(shapes, numbers):
    """Meta-Curvature's map as one block-diagonal matrix of Kronecker products."""
    blocks = []
    for shape in shapes:
        blocks.append(np.eye(1))
        for side in [side for side in shape if side > 1] or [1]:
            blocks[-1], numbers = np.kron(blocks[-1], numbers[: side**2].reshape(side, side)), numbers[side**2 :]
    assert not len(numbers)
    return block_diag(*blocks).T
