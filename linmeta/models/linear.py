"""Linear, logistic and softmax regression. Their parameters are reported in the user's units."""

from dataclasses import dataclass

import numpy as np

from linmeta.backends.meta.constants import LOGISTIC, SOFTMAX, SQUARED
from linmeta.backends.meta.model import Architecture, Batch, Kernels, LocalLoss, flip
from linmeta.core.arrays import Array
from linmeta.models.base import Model, Targets, Units, check_two_classes
from linmeta.models.dense import dense_architecture, dense_kernels, dense_loss
from linmeta.models.heads import HeadFunction, logistic_loss, softmax_loss, squared_error
from linmeta.models.whitening import linear_units


def _linear_loss(W: Array, batch: Batch, loss: HeadFunction) -> LocalLoss:
    head = loss(batch.X @ W[..., None], batch)

    def back(D: Array) -> Array:
        return (flip(batch.xp, batch.X) @ D)[..., 0]

    def hessian_product(U: Array) -> Array:
        return back(head.curvature(batch.X @ U[..., None]))

    return LocalLoss(head.value, lambda: back(head.slope), hessian_product, head.scores)


def _linear_kernels(architecture: Architecture, head: int) -> Kernels:
    from linmeta.backends.cpu.meta import linear  # numba is slow to import

    return linear.kernels(architecture.size, head)


def _with_ones(X: Array) -> Array:
    return np.column_stack([X, np.ones(len(X))])


def _affine_in_user_units(W: Array, units: Units, outputs: int) -> Array:
    """For parameters that are a (features + 1, outputs) matrix in C order, the intercepts last."""
    matrix = W.reshape(*W.shape[:-1], -1, outputs) * units.y_scale
    if units.whitening is not None:
        matrix[..., :-1, :] = units.whitening @ matrix[..., :-1, :]
    matrix[..., :-1, :] /= np.reshape(units.scale, (-1, 1))
    matrix[..., -1, :] -= np.sum(np.reshape(units.centre, (-1, 1)) * matrix[..., :-1, :], axis=-2)
    return matrix.reshape(W.shape)


@dataclass(frozen=True)
class Linear(Model):
    r""":math:`f(x; w) = x^T w`, with squared loss.

    Standardising whitens the features, and centres y if an intercept or the features can express a constant.

    Parameters
    ----------
    intercept : bool
        Add an intercept, as the last parameter.
    """

    intercept: bool = False

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        return Architecture(((n_features + bool(self.intercept),),))

    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        return _linear_loss(W, batch, squared_error)

    def compiled(self, architecture: Architecture) -> Kernels:
        return _linear_kernels(architecture, SQUARED)

    def units(self, X: Array, y: Array) -> Units:
        units, constant = linear_units(X, y, centred=bool(self.intercept), regression=True)
        if self.intercept:
            constant = np.append(np.zeros(X.shape[1]), 1.0)
        return units._replace(constant=constant)

    def features(self, X: Array) -> Array:
        return _with_ones(X) if self.intercept else X

    def in_user_units(self, W: Array, units: Units) -> Array:
        if self.intercept:
            return _affine_in_user_units(W, units, 1)
        return (W if units.whitening is None else W @ units.whitening.T) * (units.y_scale / units.scale)


class _Classifier(Model):
    @property
    def targets(self) -> Targets:
        return "classes"

    def units(self, X: Array, y: Array) -> Units:
        return linear_units(X, y, centred=True, regression=False)[0]


@dataclass(frozen=True)
class Logistic(_Classifier):
    r"""Two classes, the second with log odds :math:`x^T w + b`. The parameters are :math:`(w, b)`."""

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        check_two_classes(self, n_classes)
        return Architecture(((n_features + 1,),))

    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        return _linear_loss(W, batch, logistic_loss)

    def compiled(self, architecture: Architecture) -> Kernels:
        return _linear_kernels(architecture, LOGISTIC)

    def features(self, X: Array) -> Array:
        return _with_ones(X)

    def in_user_units(self, W: Array, units: Units) -> Array:
        return _affine_in_user_units(W, units, 1)


@dataclass(frozen=True)
class Softmax(_Classifier):
    r"""Class probabilities :math:`\mathrm{softmax}(W^T x + b)`, with cross-entropy loss.

    The parameters are W, of shape (features, classes) in C order, and then b.
    """

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        return dense_architecture((n_features, n_classes), n_classes)

    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        return dense_loss(W, batch, softmax_loss)

    def compiled(self, architecture: Architecture) -> Kernels:
        return dense_kernels(architecture, SOFTMAX)

    def in_user_units(self, W: Array, units: Units) -> Array:
        if np.ndim(units.scale) == 0:
            return W
        return _affine_in_user_units(W, units, W.shape[-1] // (np.size(units.scale) + 1))
