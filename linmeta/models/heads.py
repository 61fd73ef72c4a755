"""Losses of a model's outputs Z, of shape (..., rows, width), with their first two derivatives.

A prefix R marks a tangent, after Pearlmutter, and a prefix d the loss's gradient.
"""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Literal, NamedTuple

from linmeta.backends.meta.constants import TINY_NORM
from linmeta.backends.meta.model import Batch, flip, inner
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_number

Distance = Literal["cosine", "euclidean"]
# Cosines lie within 1 of 0, too close for sure predictions. Snell, Swersky and Zemel leave distances as they are.
_USUAL_SHARPNESS = {"cosine": 10.0, "euclidean": 1.0}
# Support rows are their own prototypes, so long steps lower their loss by tearing the embedding apart.
PROTOTYPE_STEP_LIMIT = 0.01


class Head(NamedTuple):
    """A loss as a function of a model's outputs Z."""

    value: Array
    scores: Array
    slope: Array  # the gradient in Z
    curvature: Callable[[Array], Array]  # the Hessian in Z, times a tangent of Z


HeadFunction = Callable[[Array, Batch], Head]


def squared_error(Z: Array, batch: Batch) -> Head:
    r"""The mean of :math:`(z - y)^2`, for outputs of shape (..., rows, 1)."""
    residual = Z - batch.y
    weighted = batch.weight * residual
    return Head(batch.xp.sum(weighted * residual, axis=(-2, -1)), Z, 2 * weighted, lambda RZ: 2 * batch.weight * RZ)


def logistic_loss(Z: Array, batch: Batch) -> Head:
    r"""The mean cross-entropy of two classes, for log odds of the second, of shape (..., rows, 1)."""
    xp, weight = batch.xp, batch.weight
    sign = 2 * batch.y - 1
    margin = sign * Z
    small = xp.exp(-xp.abs(Z))  # the only exponential that cannot overflow
    value = xp.sum(weight * (xp.log1p(small) - xp.where(margin > 0, 0.0, margin)), axis=(-2, -1))
    miss = xp.where(margin > 0, small, 1.0) / (1 + small)
    return Head(value, Z, -weight * sign * miss, lambda RZ: weight * small / (1 + small) ** 2 * RZ)


def softmax_loss(Z: Array, batch: Batch) -> Head:
    r"""The mean of :math:`-\log \mathrm{softmax}(z)_y`, for outputs of shape (..., rows, classes)."""
    xp, weight = batch.xp, batch.weight
    labels = _one_hot(batch)
    shifted = Z - xp.max(Z, axis=-1, keepdims=True)
    odds = xp.exp(shifted)
    mass = xp.sum(odds, axis=-1, keepdims=True)
    p = odds / mass
    value = xp.sum(weight * xp.where(labels > 0, xp.log(mass) - shifted, 0.0), axis=(-2, -1))
    return Head(value, Z, weight * (p - labels), lambda RZ: weight * p * (RZ - inner(xp, p, RZ)))


def _one_hot(batch: Batch) -> Array:
    xp = batch.xp
    return xp.asarray(batch.y == xp.arange(batch.architecture.n_scores, dtype=xp.float64), dtype=xp.float64)


class _Unit:
    """Rows scaled to length 1, with that map's tangent, its adjoint, and the adjoint's tangent."""

    def __init__(self, xp: ModuleType, Z: Array) -> None:
        self.xp = xp
        self.inverse = 1 / xp.sqrt(inner(xp, Z, Z) + TINY_NORM)
        self.U = Z * self.inverse

    def project(self, A: Array) -> Array:
        """The tangent and the adjoint alike, since the Jacobian is symmetric."""
        return (A - self.U * inner(self.xp, self.U, A)) * self.inverse

    def adjoint_tangent(self, RZ: Array, RU: Array, dU: Array, RdU: Array) -> Array:
        xp, U = self.xp, self.U
        turn = RU * inner(xp, U, dU) + U * inner(xp, RU, dU) + self.project(dU) * inner(xp, U, RZ)
        return self.project(RdU) - turn * self.inverse


def prototype_loss(Z: Array, batch: Batch, sharpness: float) -> Head:
    """`softmax_loss` of ``sharpness`` times the cosines between embeddings and the support set's class means.

    The architecture must have ``reads_support``.
    """
    xp = batch.xp
    members = _one_hot(batch) * batch.in_support
    gather = flip(xp, members)
    rows = _Unit(xp, Z)
    means = _Unit(xp, gather @ Z)
    present = xp.sum(members, axis=-2, keepdims=True) > 0
    scores = xp.where(present, sharpness * (rows.U @ flip(xp, means.U)), -xp.inf)
    top = softmax_loss(scores, batch)
    D = sharpness * top.slope
    d_rows = D @ means.U
    d_means = flip(xp, D) @ rows.U

    def curvature(RZ: Array) -> Array:
        RM = gather @ RZ
        RU = rows.project(RZ)
        RP = means.project(RM)
        RD = sharpness**2 * top.curvature(RU @ flip(xp, means.U) + rows.U @ flip(xp, RP))
        of_means = means.adjoint_tangent(RM, RP, d_means, flip(xp, RD) @ rows.U + flip(xp, D) @ RU)
        return rows.adjoint_tangent(RZ, RU, d_rows, RD @ means.U + D @ RP) + members @ of_means

    return Head(top.value, scores, rows.project(d_rows) + members @ means.project(d_means), curvature)


def euclidean_prototype_loss(Z: Array, batch: Batch, sharpness: float) -> Head:
    """`softmax_loss` of ``-sharpness`` times the squared distances from embeddings to the support set's class means.

    The architecture must have ``reads_support``.
    """
    xp = batch.xp
    members = _one_hot(batch) * batch.in_support
    counts = xp.sum(members, axis=-2, keepdims=True)
    members = members / xp.where(counts > 0, counts, 1.0)
    gather = flip(xp, members)
    means = gather @ Z
    # A row's own squared length is left out: it is the same for every class, so the softmax cancels it.
    closeness = 2 * Z @ flip(xp, means) - flip(xp, inner(xp, means, means))
    scores = xp.where(counts > 0, sharpness * closeness, -xp.inf)
    top = softmax_loss(scores, batch)
    D = 2 * sharpness * top.slope

    def pulled_back(D: Array, Z: Array, means: Array) -> Array:
        """The adjoint, which is linear in D and also in the other two together."""
        return D @ means + members @ (flip(xp, D) @ Z - xp.sum(flip(xp, D), axis=-1, keepdims=True) * means)

    def curvature(RZ: Array) -> Array:
        RM = gather @ RZ
        half = RZ @ flip(xp, means) + Z @ flip(xp, RM) - flip(xp, inner(xp, means, RM))
        return pulled_back(4 * sharpness**2 * top.curvature(half), Z, means) + pulled_back(D, RZ, RM)

    return Head(top.value, scores, pulled_back(D, Z, means), curvature)


def prototype_sharpness(distance: Distance, sharpness: float | None) -> float:
    """The sharpness, or the usual one for this distance. Both are checked."""
    check_choice("distance", distance, _USUAL_SHARPNESS)
    if sharpness is None:
        return _USUAL_SHARPNESS[distance]
    check_number("sharpness", sharpness, above=True)
    return float(sharpness)


def prototype_head(distance: Distance, sharpness: float | None) -> HeadFunction:
    loss = prototype_loss if distance == "cosine" else euclidean_prototype_loss
    return partial(loss, sharpness=prototype_sharpness(distance, sharpness))
