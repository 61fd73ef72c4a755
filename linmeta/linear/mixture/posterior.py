"""What a fitted mixture says of each task: its subspace, its coefficients, and the law of a new y."""

from typing import NamedTuple

import numpy as np
from scipy import special

from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.linear.bayes.spread import posterior_spread
from linmeta.linear.mixture.likelihood import log_densities, normalised

_BISECTIONS = 40  # leave a trillionth of the distance between the components' quantiles


class Subspace(NamedTuple):
    """A fitted component, in the back end's coordinates."""

    model: Array  # [W mean]
    share: float
    model_error: Array  # u' model_error u is the variance that the model's error adds at u = (z, 1)


class Fitted(NamedTuple):
    """What the tasks share."""

    subspaces: list[Subspace]
    variance: float  # of the noise
    inflation: float  # the factor by which it falls short, for the degrees of freedom that the fit took


class Posterior:
    """Each task's probabilities, and its Gaussian posterior of z in each subspace. A last row holds the prior."""

    def __init__(self, backend: Backend, fitted: Fitted) -> None:
        subspaces, variance, inflation = fitted
        self.subspaces = subspaces
        self.noise = inflation * variance
        shares = np.array([subspace.share for subspace in subspaces])
        densities = np.array([log_densities(backend, subspace.model, variance) for subspace in subspaces])
        self.probabilities = np.vstack((normalised(np.log(shares)[:, None] + densities)[0].T, shares))
        self.means: list[Array] = []  # of u = (z, 1)
        self.covariances: list[Array] = []
        for subspace in subspaces:
            rank = subspace.model.shape[1] - 1
            tasks = backend.marginal(subspace.model, variance, covariances=True)
            z = np.vstack((backend.to_host(tasks.means), np.zeros(rank)))
            self.means.append(np.column_stack((z, np.ones(len(z)))))
            self.covariances.append(np.concatenate((backend.to_host(tasks.covariances), np.eye(rank)[None])))

    def coordinates(self) -> Array:
        """Each task's posterior mean, as weights on the columns of all models side by side."""
        return np.hstack([share[:, None] * u for share, u in zip(self.probabilities.T, self.means, strict=True)])

    def quantiles(self, backend: Backend, positions: Array, levels: tuple[float, ...]) -> list[Array]:
        """The quantiles of a new y at each row, under the mixture of the subspaces' predictions."""
        normals = [self._normal(backend, positions, k) for k in range(len(self.subspaces))]
        centres, deviations = np.transpose(normals, (1, 0, 2))
        shares = self.probabilities[positions].T.repeat(backend.sizes, axis=1)
        return [_quantile(shares, centres, deviations, level) for level in levels]

    def _normal(self, backend: Backend, positions: Array, k: int) -> tuple[Array, Array]:
        """The mean and the standard deviation of a new y at each row, if its task lies in subspace k."""
        model, _, model_error = self.subspaces[k]
        u, in_order = self.means[k][positions], np.arange(len(positions))
        noise = (self.noise + np.sum(u @ model_error * u, axis=1)).repeat(backend.sizes)
        spread = posterior_spread(backend, model[:, :-1], self.covariances[k][positions])
        return backend.predict(model, u, in_order), np.sqrt(noise + spread)


def _quantile(shares: Array, centres: Array, deviations: Array, level: float) -> Array:
    """The quantile of each column's mixture of normal laws. It lies between those of the laws themselves."""
    ends = centres + special.ndtri(level) * deviations
    low, high = ends.min(axis=0), ends.max(axis=0)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        below = np.sum(shares * special.ndtr((middle - centres) / deviations), axis=0) < level
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.asarray((low + high) / 2)
