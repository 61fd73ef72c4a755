"""Fisher scoring for the model ``[W mean]``: its gradient, and the inverse of its approximate information."""

import math

import numpy as np

from linmeta.backends.linear import Marginal
from linmeta.core.arrays import Array
from linmeta.linear.whitening import Coordinates

SMALL = 1e-9  # of a quantity's natural size: keeps it positive, and changes no result
TINY = 1e-200  # keeps a divisor positive where it has no natural size
_MOST_INFLATION = 10  # its first-order formula fails before the variance has fallen so far short


def variance_inflation(freedom: float, spent: float) -> float:
    """The factor by which a variance falls short, once a fit has spent some of its degrees of freedom."""
    return float(freedom / max(freedom - spent, freedom / _MOST_INFLATION))


class PrincipalAxes:
    """A model whose W is turned to orthogonal columns. Only W W' matters, and weak columns keep their accuracy so."""

    def __init__(self, given: Array, variance: float) -> None:
        r = given.shape[1] - 1
        self.axes, strengths, turn = np.linalg.svd(given[:, :r], full_matrices=False)
        self.strengths = np.maximum(strengths, SMALL * math.sqrt(variance))
        self.turn = np.eye(r + 1)  # the given model is `model @ turn`
        self.turn[:r, :r] = turn
        self.model = np.column_stack((self.axes * self.strengths, given[:, r]))


class Scoring:
    """The gradient and the steps at a turned model, from its pass over so many tasks.

    The noise limits moves out of the span of W, and the number of tasks limits moves within it. ``ridge`` is the
    least information that any direction is credited with.
    """

    def __init__(
        self,
        frame: PrincipalAxes,
        sums: Marginal,
        coordinates: Coordinates,
        variance: float,
        tasks: float,
        ridge: float,
    ) -> None:
        axes, strengths = frame.axes, frame.strengths
        r = len(strengths)
        self.frame = frame
        # The part within the span comes from the posteriors: through X it would cancel when the noise is low.
        inside = sums.second[:r].copy()
        inside[:, :r] -= sums.reliability
        outside = coordinates.pull(sums.descent) / variance
        self.descent = (outside + axes @ (inside / strengths[:, None] - axes.T @ outside)) @ frame.turn

        self.information = sums.weighted + np.diag(SMALL * sums.second.diagonal() + ridge)
        # This is a weak column's true curvature.
        self.information[:r, :r] += math.sqrt((coordinates.size - r) / tasks) * sums.weighted_covariance
        self.covariance = variance * np.linalg.inv(self.information)  # of a row of the model, out of the span

        learned = np.maximum(sums.reliability.diagonal(), ridge)
        reliability = sums.reliability + np.diag(SMALL * learned + ridge)
        # Within the span, a step is left @ gradient @ right. Damping shortens it for a column of uncertain strength.
        self.left = strengths[:, None] * np.linalg.inv(reliability) * strengths
        damping = np.abs(1 - learned / tasks) * (np.abs(sums.second.diagonal()[:r] / learned - 1) + tasks**-0.5)
        # A variance has twice the information of a mean. A quarter of it is taken as observed, for steps from afar.
        within = 2 * (0.75 * reliability + 0.25 * sums.second[:r, :r]) / tasks
        self.right = np.eye(r + 1)
        self.right[:r, :r] = np.linalg.inv(within + np.diag(damping))

    def step(self, descent: Array, outside_steps: Array, metric: Array | None = None) -> Array:
        """A gradient in the given model, divided by the information.

        Out of the span, that is ``metric @ gradient @ outside_steps`` in the turned model.
        """
        axes, turn = self.frame.axes, self.frame.turn
        turned = descent @ turn.T
        inside = axes.T @ turned
        outside = turned - axes @ inside
        if metric is not None:
            outside = metric @ outside
            outside -= axes @ (axes.T @ outside)
        return np.asarray((outside @ outside_steps + axes @ (self.left @ inside @ self.right)) @ turn)
