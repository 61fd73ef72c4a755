"""Intervals for how a ratio departs from a constant: by drifting along a variable, or by straying at one point."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from linmeta.core.arrays import Array
from linmeta.stats.summaries import Summaries


@dataclass(frozen=True)
class Spans:
    """Estimates with standard errors. Each may also be off by ``unknown``, for what failed trials hid."""

    estimate: Array
    error: Array
    dof: Array
    unknown: Array

    def ends(self, risk: float) -> tuple[Array, Array]:
        """Student's intervals, each of which misses with this probability."""
        half = self.unknown + special.stdtrit(self.dof, 1 - risk / 2) * self.error
        return self.estimate - half, self.estimate + half


class Contrasts:
    """Linear functions of the points' logarithms: ``mixing @ weights``, plus a point's own value for the last few.

    With as many functions as points, this product is never formed.

    Parameters
    ----------
    mixing : ndarray of shape (functions, parts)
    weights : ndarray of shape (parts, points)
    with_own : bool
        Whether the last functions, one for each point, add that point's own logarithm.
    """

    def __init__(self, mixing: Array, weights: Array, with_own: bool = False) -> None:
        self.mixing = mixing
        self.weights = weights
        self.own = slice(len(mixing) - weights.shape[1], None) if with_own else None

    def row(self, at: int) -> Array:
        """One function's weight on each point."""
        weights = self.mixing[at] @ self.weights
        if self.own is not None and at >= self.own.start:
            weights[at - self.own.start] += 1
        return np.asarray(weights)

    def apply(self, logs: Array) -> Array:
        values = self.mixing @ (self.weights @ logs)
        if self.own is not None:
            values[self.own] += logs
        return np.asarray(values)

    def spans(self, least: Summaries, most: Summaries, offset: Array) -> Spans:
        """The functions of ``logs - offset``, if each point lies anywhere between two curves."""
        error, dof = self._errors(most)
        if least is not most:
            error = np.maximum(error, self._errors(least)[0])
        half_gap = (most.logs - least.logs) / 2
        unknown = np.abs(self.mixing) @ (np.abs(self.weights) @ half_gap)
        if self.own is not None:
            unknown[self.own] += half_gap
        return Spans(self.apply(least.logs + half_gap - offset), error, dof, unknown)

    def _errors(self, curve: Summaries) -> tuple[Array, Array]:
        """Jackknife errors over trials, as `Summaries.contrast` gives for one function, and degrees of freedom.

        These are the harmonic mean of the points' own, by share of the variance, which allows for shared data.
        """
        by_trial = np.array([np.bincount(curve.trial, part[curve.point] * curve.residuals) for part in self.weights])
        variance = _quadratic(self.mixing, by_trial @ by_trial.T)
        of_point = np.bincount(curve.point, curve.residuals**2)
        per_dof = of_point / np.maximum(curve.counts - 1, 1)
        total = _quadratic(self.mixing, self.weights * of_point @ self.weights.T)
        shares = _quadratic(self.mixing, self.weights * per_dof @ self.weights.T)
        if self.own is not None:
            shared = np.array([np.bincount(curve.point, part[curve.trial] * curve.residuals) for part in by_trial])
            variance[self.own] += of_point + 2 * np.sum(self.mixing[self.own] * shared.T, axis=1)
            total[self.own] += of_point
            shares[self.own] += per_dof
        dof = np.divide(total, shares, out=np.ones(len(total)), where=shares > 0)
        return np.sqrt(np.maximum(variance, 0)), np.maximum(dof, 1)


def _quadratic(rows: Array, matrix: Array) -> Array:
    return np.asarray(np.sum(rows @ matrix * rows, axis=1))
