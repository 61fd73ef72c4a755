"""Losses of a model's outputs Z, of shape (..., rows, width), with their first two derivatives."""

from collections.abc import Callable
from typing import Any, NamedTuple

from linmeta.backends.meta import COSINE, LOGISTIC, SQUARED, TINY_NORM, Architecture


class Batch(NamedTuple):
    """Rows of several tasks, padded to one length. All but X have shape (..., rows, 1)."""

    X: Any
    y: Any
    weight: Any  # of each row in the loss
    member: Any  # whether the row is in the support set


class Head(NamedTuple):
    value: Any
    scores: Any
    slope: Any  # the gradient in Z
    curvature: Callable[[Any], Any]  # the Hessian in Z, times a tangent RZ


def flip(xp: Any, matrices: Any) -> Any:
    return xp.moveaxis(matrices, -1, -2)


def inner(xp: Any, a: Any, b: Any) -> Any:
    """Dot products along the last axis, which is kept."""
    return xp.sum(a * b, axis=-1, keepdims=True)


def head(xp: Any, model: Architecture, Z: Any, batch: Batch) -> Head:
    y, weight = batch.y, batch.weight
    if model.head == SQUARED:
        residual = Z - y
        value = xp.sum(weight * residual * residual, axis=(-2, -1))
        return Head(value, Z, 2 * weight * residual, lambda RZ: 2 * weight * RZ)
    if model.head == LOGISTIC:
        sign = 2 * y - 1
        margin, small = sign * Z, xp.exp(-xp.abs(Z))
        value = xp.sum(weight * (xp.log1p(small) - xp.where(margin > 0, 0.0, margin)), axis=(-2, -1))
        miss = xp.where(margin > 0, small, 1.0) / (1 + small)
        return Head(value, Z, -weight * sign * miss, lambda RZ: weight * small / (1 + small) ** 2 * RZ)
    labels = xp.asarray(y == xp.arange(model.n_scores, dtype=xp.float64), dtype=xp.float64)
    if model.head == COSINE:
        return _cosine(xp, Z, labels, batch, model.sharpness)
    return _softmax(xp, Z, labels, weight)


def _softmax(xp: Any, Z: Any, labels: Any, weight: Any) -> Head:
    shifted = Z - xp.max(Z, axis=-1, keepdims=True)
    mass = xp.sum(xp.exp(shifted), axis=-1, keepdims=True)
    p = xp.exp(shifted) / mass
    value = xp.sum(weight * xp.where(labels > 0, xp.log(mass) - shifted, 0.0), axis=(-2, -1))
    return Head(value, Z, weight * (p - labels), lambda RZ: weight * p * (RZ - inner(xp, p, RZ)))


class _Unit:
    """Rows scaled to length 1, with that map's tangent, its adjoint, and the adjoint's tangent."""

    def __init__(self, xp: Any, Z: Any) -> None:
        self.xp, self.inverse = xp, 1 / xp.sqrt(inner(xp, Z, Z) + TINY_NORM)
        self.U = Z * self.inverse

    def project(self, A: Any) -> Any:
        """The tangent and the adjoint alike, since the Jacobian is symmetric."""
        return (A - self.U * inner(self.xp, self.U, A)) * self.inverse

    def bend(self, RZ: Any, RU: Any, dU: Any, RdU: Any) -> Any:
        xp, U = self.xp, self.U
        turn = RU * inner(xp, U, dU) + U * inner(xp, RU, dU) + self.project(dU) * inner(xp, U, RZ)
        return self.project(RdU) - turn * self.inverse


def _cosine(xp: Any, Z: Any, labels: Any, batch: Batch, sharpness: float) -> Head:
    members = labels * batch.member
    gather = flip(xp, members)
    rows, means = _Unit(xp, Z), _Unit(xp, gather @ Z)
    present = xp.sum(members, axis=-2, keepdims=True) > 0
    scores = xp.where(present, sharpness * (rows.U @ flip(xp, means.U)), -xp.inf)
    top = _softmax(xp, scores, labels, batch.weight)
    D = sharpness * top.slope
    d_rows, d_means = D @ means.U, flip(xp, D) @ rows.U

    def curvature(RZ: Any) -> Any:
        RM = gather @ RZ
        RU, RP = rows.project(RZ), means.project(RM)
        RD = sharpness**2 * top.curvature(RU @ flip(xp, means.U) + rows.U @ flip(xp, RP))
        of_means = means.bend(RM, RP, d_means, flip(xp, RD) @ rows.U + flip(xp, D) @ RU)
        return rows.bend(RZ, RU, d_rows, RD @ means.U + D @ RP) + members @ of_means

    return Head(top.value, scores, rows.project(d_rows) + members @ means.project(d_means), curvature)
