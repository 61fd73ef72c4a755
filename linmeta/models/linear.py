"""Linear, logistic and softmax regression. Their parameters are reported in the user's units."""

from dataclasses import dataclass

import numpy as np

from linmeta.backends.meta import LOGISTIC, SOFTMAX, SQUARED, Architecture
from linmeta.core.arrays import Array
from linmeta.models.base import Model, Targets, Units, check_two_classes
from linmeta.models.whitening import linear_units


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
        return Architecture("linear", SQUARED, n_features + bool(self.intercept))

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
        return Architecture("linear", LOGISTIC, n_features + 1)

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
        return Architecture("network", SOFTMAX, (n_features + 1) * n_classes, n_classes, (n_features, n_classes))

    def in_user_units(self, W: Array, units: Units) -> Array:
        if np.ndim(units.scale) == 0:
            return W
        return _affine_in_user_units(W, units, W.shape[-1] // (np.size(units.scale) + 1))
