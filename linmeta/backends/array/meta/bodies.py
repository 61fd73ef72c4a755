"""Models' losses at parameters W, of shape (..., d), with their gradients and Hessian-vector products."""

import itertools
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from linmeta.backends.array.meta.heads import Batch, flip, head
from linmeta.backends.meta import Architecture


class Local(NamedTuple):
    """A loss at one point. Derivatives are computed on request, since a line search needs none."""

    value: Any
    gradient: Callable[[], Any]
    hessian_product: Any = None  # a function of the direction; only the adjoint calls it
    scores: Any = None


def _linear(xp: Any, model: Architecture, batch: Batch, W: Any) -> Local:
    X = batch.X
    top = head(xp, model, X @ W[..., None], batch)

    def back(D: Any) -> Any:
        return (flip(xp, X) @ D)[..., 0]

    return Local(top.value, lambda: back(top.slope), lambda U: back(top.curvature(X @ U[..., None])), top.scores)


def _exp_sine(xp: Any, model: Architecture, batch: Batch, W: Any) -> Local:
    x0, x1 = batch.X[..., :1], batch.X[..., 1:]
    growth = xp.exp(W[..., None, :1] * x0)
    top, slope = head(xp, model, growth + W[..., None, 1:] * x1, batch), x0 * growth

    def back(of_growth: Any, of_height: Any) -> Any:
        return xp.sum(xp.concatenate([of_growth * slope, of_height * x1], axis=-1), axis=-2)

    def hessian_product(U: Any) -> Any:
        RD = top.curvature(U[..., None, :1] * slope + U[..., None, 1:] * x1)
        return back(RD + top.slope * x0 * U[..., None, :1], RD)

    return Local(top.value, lambda: back(top.slope, top.slope), hessian_product, top.scores)


def _layers(xp: Any, widths: tuple[int, ...], W: Any) -> list[tuple[Any, Any]]:
    layers, start = [], 0
    for fan_in, fan_out in itertools.pairwise(widths):
        stop = start + (fan_in + 1) * fan_out
        block = xp.reshape(W[..., start:stop], (*W.shape[:-1], fan_in + 1, fan_out))
        layers.append((block[..., :fan_in, :], block[..., fan_in:, :]))
        start = stop
    return layers


def _network(xp: Any, model: Architecture, batch: Batch, W: Any) -> Local:
    layers, inputs, slopes = _layers(xp, model.widths, W), [batch.X], [None]
    for weights, biases in layers[:-1]:
        Z = inputs[-1] @ weights + biases
        inputs.append(xp.tanh(Z) if model.tanh else xp.where(Z < 0, 0.0, Z))
        slopes.append(1 - inputs[-1] ** 2 if model.tanh else xp.asarray(Z > 0, dtype=xp.float64))
    top = head(xp, model, inputs[-1] @ layers[-1][0] + layers[-1][1], batch)
    upper = range(len(layers) - 1, 0, -1)

    @cache
    def deltas() -> list[Any]:
        D = [top.slope]
        for layer in upper:
            D.insert(0, D[0] @ flip(xp, layers[layer][0]) * slopes[layer])
        return D

    def join(of_weights: list[Any], D: list[Any]) -> Any:
        parts = [(xp.reshape(w, (*w.shape[:-2], -1)), xp.sum(d, axis=-2)) for w, d in zip(of_weights, D, strict=True)]
        return xp.concatenate(list(itertools.chain(*parts)), axis=-1)

    def gradient() -> Any:
        return join([flip(xp, A) @ D for A, D in zip(inputs, deltas(), strict=True)], deltas())

    def hessian_product(U: Any) -> Any:
        moves, D = _layers(xp, model.widths, U), deltas()
        RZ, RA = [inputs[0] @ moves[0][0] + moves[0][1]], [None]
        for layer in range(1, len(layers)):
            RA.append(RZ[-1] * slopes[layer])
            RZ.append(inputs[layer] @ moves[layer][0] + moves[layer][1] + RA[-1] @ layers[layer][0])
        RD, of_weights = [top.curvature(RZ[-1])], list[Any]()
        for layer in upper:
            of_weights.insert(0, flip(xp, inputs[layer]) @ RD[0] + flip(xp, RA[layer]) @ D[layer])
            below = (RD[0] @ flip(xp, layers[layer][0]) + D[layer] @ flip(xp, moves[layer][0])) * slopes[layer]
            RD.insert(0, below - 2 * inputs[layer] * D[layer - 1] * RZ[layer - 1] if model.tanh else below)
        return join([flip(xp, inputs[0]) @ RD[0], *of_weights], RD)

    return Local(top.value, gradient, hessian_product, top.scores)


class _Custom:
    """A user's NumPy functions, called for one task and one parameter vector at a time."""

    def __init__(self, model: Architecture, batch: Batch) -> None:
        self.model, self.batch, self.points = model, batch, np.empty(0)

    def __call__(self, W: Any) -> Local:
        (output, jacobian, second), batch, width = self.model.functions, self.batch, self.model.n_scores
        shape, rows = np.broadcast_shapes(W.shape[:-1], batch.X.shape[:-2]), batch.X.shape[-2]

        def flat(array: Any, axes: int) -> Any:
            tail = array.shape[-axes:]
            return np.broadcast_to(array, shape + tail).reshape(-1, *tail)

        points = flat(W, 1)
        if points.shape != self.points.shape:
            self.points, self.X = np.full_like(points, np.nan), flat(batch.X, 2)
            self.outputs = np.empty((len(points), rows * width))
        for i in np.flatnonzero((points != self.points).any(axis=1)):  # a line search moves only a few
            self.outputs[i] = np.ravel(output(points[i], self.X[i]))
        self.points, X = points, self.X
        top, known = head(np, self.model, self.outputs.reshape(*shape, rows, width).copy(), batch), []

        def each(function: Callable[..., Any], *more: Any) -> Any:
            return np.array(list(map(function, points, X, *more))).reshape(*shape, rows * width, -1)

        def back(D: Any, matrix: Any) -> Any:
            return (D.reshape(*shape, 1, -1) @ matrix)[..., 0, :]

        def gradient() -> Any:
            known.append(each(jacobian))
            return back(top.slope, known[0])

        def hessian_product(U: Any) -> Any:
            J = known[0] if known else each(jacobian)
            RD = top.curvature((J @ U[..., None]).reshape(top.scores.shape))
            return back(RD, J) + back(top.slope, each(second, flat(U, 1)))

        return Local(top.value, gradient, hessian_product, top.scores)


def objective(xp: Any, model: Architecture, batch: Batch) -> Callable[[Any], Local]:
    """The model's loss on these rows, as a function of its parameters."""
    if model.body == "custom":
        return _Custom(model, batch)
    return partial({"linear": _linear, "exp_sine": _exp_sine, "network": _network}[model.body], xp, model, batch)
