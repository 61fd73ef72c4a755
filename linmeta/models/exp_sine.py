"""The regression model of section 4.1 of Jiang, Kwok and Zhang (2022)."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from linmeta.backends.meta.model import Architecture, Batch, Kernels, LocalLoss
from linmeta.core.arrays import Array
from linmeta.models.base import Model
from linmeta.models.heads import squared_error


@dataclass(frozen=True)
class ExpSine(Model):
    r""":math:`f(x; w) = e^{0.1 w_1 x} + w_2 |\sin x|` of one feature, with squared loss."""

    def architecture(self, n_features: int, n_classes: int) -> Architecture:
        if n_features != 1:
            raise ValueError(f"ExpSine takes one feature, but X has {n_features}.")
        return Architecture(((2,),))

    def features(self, X: Array) -> Array:
        return np.hstack([0.1 * X, np.abs(np.sin(X))])

    def loss_at(self, W: Array, batch: Batch) -> LocalLoss:
        xp = batch.xp
        x, wave = batch.X[..., :1], batch.X[..., 1:]
        growth = xp.exp(W[..., None, :1] * x)
        head = squared_error(growth + W[..., None, 1:] * wave, batch)

        @cache
        def jacobian() -> Array:
            return xp.concatenate([x * growth, xp.broadcast_to(wave, growth.shape)], axis=-1)

        def back(D: Array) -> Array:
            return (D[..., None, :, 0] @ jacobian())[..., 0, :]

        def hessian_product(U: Array) -> Array:
            product = back(head.curvature(jacobian() @ U[..., None]))
            # The output's only second derivative is in w_1, and is x times the first.
            product[..., :1] += back(head.slope * x)[..., :1] * U[..., :1]
            return product

        return LocalLoss(head.value, lambda: back(head.slope), hessian_product, head.scores)

    def compiled(self, architecture: Architecture) -> Kernels:
        from linmeta.backends.cpu.meta import exp_sine  # numba is slow to import

        return exp_sine.KERNELS
