"""The regression model of section 4.1 of Jiang, Kwok and Zhang (2022)."""

from dataclasses import dataclass

import numpy as np

from linmeta.backends.meta import SQUARED, Architecture
from linmeta.core.arrays import Array
from linmeta.models.base import Model


@dataclass(frozen=True)
class ExpSine(Model):
    r""":math:`f(x; w) = e^{0.1 w_1 x} + w_2 |\sin x|` of one feature, with squared loss."""

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        if n_features != 1:
            raise ValueError(f"ExpSine takes one feature, but X has {n_features}.")
        return Architecture("exp_sine", SQUARED, 2)

    def features(self, X: Array) -> Array:
        return np.hstack([0.1 * X, np.abs(np.sin(X))])
