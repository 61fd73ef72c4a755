"""A user's own model in plain NumPy, and the check of its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from linmeta.backends.meta.model import Architecture, Batch, LocalLoss, Objective
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_count
from linmeta.models.base import Model, Targets, check_two_classes
from linmeta.models.heads import logistic_loss, softmax_loss, squared_error

_HEADS = {"squared": squared_error, "logistic": logistic_loss, "softmax": softmax_loss}
_WIDTH = 6e-6  # of a central difference, relative to w: the cube root of the rounding error
_POINTS = 5  # at which derivatives are checked
_TOLERANCE = 1e-5  # well above the error of the best of three differences


@dataclass(frozen=True, eq=False)
class Custom(Model):
    """A model given by NumPy functions of one parameter vector ``w`` and one task's rows ``X``.

    ``fit`` runs `check_derivatives` first. The data is not standardised.

    Parameters
    ----------
    output : callable
        ``output(w, X)`` has shape (rows,), or (rows, classes) with the softmax loss.
    gradient : callable
        ``gradient(w, X)`` is each output's gradient in ``w``: the shape of ``output``, and then
        (n_parameters,).
    n_parameters : int
    hessian_product : callable, optional
        ``hessian_product(w, X, u)`` is each output's Hessian times
        ``u``, shaped like ``gradient``. By default it is a central difference of ``gradient``, good to about
        nine digits.
    loss : {"squared", "logistic", "softmax"}
        With the last two, the outputs are log odds.
    start : array-like of shape (n_parameters,), optional
        Parameters near which training starts. Zero by default.
    """

    output: Callable[[Array, Array], Array] = field(repr=False)
    gradient: Callable[[Array, Array], Array] = field(repr=False)
    n_parameters: int
    hessian_product: Callable[[Array, Array, Array], Array] | None = field(default=None, repr=False)
    loss: Literal["squared", "logistic", "softmax"] = "squared"
    start: ArrayLike = field(default=0.0, repr=False)

    def __post_init__(self) -> None:
        check_choice("loss", self.loss, _HEADS)
        check_count("n_parameters", self.n_parameters)
        if np.shape(self.start) not in ((), (self.n_parameters,)):
            raise ValueError(f"start has shape {np.shape(self.start)}, not ({self.n_parameters},).")

    @property
    def targets(self) -> Targets:
        return "values" if self.loss == "squared" else "classes"

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        if self.loss == "logistic":
            check_two_classes(self, n_classes)
        n_scores = n_classes if self.loss == "softmax" else 1
        return Architecture(((self.n_parameters,),), n_scores, activations=n_scores * self.n_parameters)

    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        return self.objective(batch)(W)

    def objective(self, batch: Batch) -> Objective:
        if batch.xp is not np:
            raise ValueError("A Custom model is NumPy code and cannot run on a GPU: use device='cpu'.")
        return _TaskByTask(self, batch)

    def initial(self, architecture: Architecture, count: int, rng: np.random.Generator) -> Array:
        return super().initial(architecture, count, rng) + np.asarray(self.start)


class _TaskByTask:
    """Calls a user's functions for one task and one point at a time. A line search moves few points, and only
    their outputs are computed again."""

    def __init__(self, model: Custom, batch: Batch) -> None:
        self.model = model
        self.batch = batch
        self.points = np.empty(0)

    def __call__(self, W: Array) -> LocalLoss:
        model, batch = self.model, self.batch
        shape = np.broadcast_shapes(W.shape[:-1], batch.X.shape[:-2])
        rows, width = batch.X.shape[-2], batch.architecture.n_scores

        def flat(array: Array, axes: int) -> Array:
            tail = array.shape[-axes:]
            return np.broadcast_to(array, shape + tail).reshape(-1, *tail)

        points = flat(W, 1)
        if points.shape != self.points.shape:
            self.points = np.full_like(points, np.nan)
            self.X = flat(batch.X, 2)
            self.outputs = np.empty((len(points), rows * width))
        X = self.X
        for i in np.flatnonzero((points != self.points).any(axis=1)):
            self.outputs[i] = np.ravel(model.output(points[i], X[i]))
        self.points = points
        head = _HEADS[model.loss](self.outputs.reshape(*shape, rows, width).copy(), batch)

        def each(function: Callable[..., Array], *more: Array) -> Array:
            return np.array(list(map(function, points, X, *more))).reshape(*shape, rows * width, -1)

        def back(D: Array, matrix: Array) -> Array:
            return (D.reshape(*shape, 1, -1) @ matrix)[..., 0, :]

        jacobian = cache(partial(each, model.gradient))

        def hessian_product(U: Array) -> Array:
            RD = head.curvature((jacobian() @ U[..., None]).reshape(head.scores.shape))
            second = model.hessian_product or partial(_difference, model.gradient)
            return back(RD, jacobian()) + back(head.slope, each(second, flat(U, 1)))

        return LocalLoss(head.value, lambda: back(head.slope, jacobian()), hessian_product, head.scores)


def _difference(function: Callable[..., Array], w: Array, X: Array, u: Array, relative: float = _WIDTH) -> Array:
    """The derivative of ``function(w, X)`` along u."""
    step = relative * max(abs(w).max(), 0.01) / (abs(u).max() + 1e-280)
    return np.subtract(function(w + step * u, X), function(w - step * u, X)) / (2 * step)


def check_derivatives(model: Custom, X: ArrayLike, n_classes: int | None = None) -> None:
    """Raise a ValueError that names the function and the parameter, if a derivative or a shape is wrong.

    Each derivative is compared with central differences, of three widths, at five points near
    ``model.start``. It must be wrong at most of them, so a kink such as ReLU's raises no false alarm.

    Parameters
    ----------
    model : Custom
    X : array-like of shape (rows, features)
    n_classes : int, optional
        The number of outputs that a softmax model must have.
    """
    if not isinstance(model, Custom):
        raise TypeError(f"model must be a Custom; got {model!r}. linmeta.testing.check_model takes any model.")
    X = np.asarray(X, dtype=np.float64)
    rng = np.random.default_rng(0)
    d = model.n_parameters
    points = np.asarray(model.start) + 0.1 * rng.standard_normal((_POINTS, d))
    outputs = np.shape(model.output(points[0], X))
    expected = (len(X), n_classes or outputs[-1]) if model.loss == "softmax" else (len(X),)
    if outputs != expected:
        raise ValueError(f"output returned shape {outputs} for {len(X)} rows, not {expected}.")
    u = rng.standard_normal(d)

    def slopes(w: Array, width: float) -> Array:
        return np.stack([_difference(model.output, w, X, np.arange(d) == j, width) for j in range(d)], axis=-1)

    _compare("gradient", lambda w: model.gradient(w, X), slopes, points, (*expected, d))
    if (product := model.hessian_product) is not None:
        bends = lambda w, width: _difference(model.gradient, w, X, u, width)  # noqa: E731
        _compare("hessian_product", lambda w: product(w, X, u), bends, points, (*expected, d))


def _compare(
    name: str, given: Callable[[Array], Array], differences: Callable[[Array, float], Array], points: Array,
    shape: tuple[int, ...],
) -> None:  # fmt: skip
    errors = []
    for w in points:
        with np.errstate(all="ignore"):
            claimed = np.asarray(given(w), dtype=np.float64)
            if claimed.shape != shape:
                raise ValueError(f"{name} returned shape {claimed.shape}, not {shape}.")
            found = np.array([differences(w, width) for width in (1e-2, 1e-4, 1e-6)]).reshape(3, -1, len(w))
            claimed = claimed.reshape(-1, len(w))
            size = np.maximum(abs(claimed).max(axis=0), abs(found[1]).max(axis=0))
            size = np.maximum(size, 1e-6 * size.max() + 1e-300)
            errors.append(np.fmin.reduce(abs(found - claimed).max(axis=1)) / size)
    typical = np.sort(errors, axis=0)[_POINTS // 2]
    if np.isnan(typical).any():
        raise ValueError(f"The model or its {name} is not finite near start. Give a start inside its domain.")
    if typical.max() > _TOLERANCE:
        raise ValueError(
            f"{name} is wrong in parameter {int(typical.argmax())}: it differs from finite differences by "
            f"{typical.max():.2g} of its size."
        )
