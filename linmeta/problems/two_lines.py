"""The synthetic regression problem of section 4.1 of Jiang, Kwok and Zhang (2022)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy import special

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count, check_number
from linmeta.data.episodes import Episodes

_RANGES = np.array([[1.0, 5.0], [0.0, 2.0]])  # of a, on each line
_LEAST_SCALE = 0.02  # of sigma and spread: the posterior's grid has a tenth of the smaller as its step
_NEGLIGIBLE_LOG = 60  # a point of that grid whose log density is so far below the highest is left out


@dataclass(frozen=True)
class TwoLines:
    r"""Tasks :math:`y = e^{0.1 w_1 x} + w_2 |\sin x| + \sigma \xi`, with :math:`x \sim U(-5, 5)`.

    Half of them have :math:`w = a (1, 1) + \tau \xi` with :math:`a \sim U(1, 5)`, and the others
    :math:`w = a (-1, 1) + \tau \xi` with :math:`a \sim U(0, 2)`. The paper gives neither the mix nor the size
    of the query set.

    Parameters
    ----------
    n_support, n_query : int
    sigma : float
        The noise in y.
    spread : float
        :math:`\tau`, the tasks' scatter about their line.
    """

    n_support: int = 5
    n_query: int = 10
    sigma: float = 0.05
    spread: float = 0.1

    bases: ClassVar[tuple[Array, Array]] = (np.array([[1.0], [1.0]]), np.array([[-1.0], [1.0]]))

    def __post_init__(self) -> None:
        check_count("n_support", self.n_support)
        check_count("n_query", self.n_query)
        check_number("sigma", self.sigma)
        check_number("spread", self.spread)

    def sample(self, n_tasks: int, seed: int | Sequence[int] | np.random.Generator | None = None) -> Episodes:
        """Draw tasks, with their true ``coef`` and their line as ``group``."""
        check_count("n_tasks", n_tasks)
        rng = np.random.default_rng(seed)
        n = self.n_support
        line = rng.integers(2, size=n_tasks)
        coef = rng.uniform(*_RANGES[line].T)[:, None] * np.hstack(self.bases).T[line]
        coef += self.spread * rng.standard_normal((n_tasks, 2))
        x = rng.uniform(-5, 5, (n_tasks, n + self.n_query))
        y = self.noiseless(coef, x[..., None]) + rng.normal(0, self.sigma, x.shape)
        return Episodes(x[:, :n, None], y[:, :n], x[:, n:, None], y[:, n:], coef, line)

    def noiseless(self, coef: Array, X: Array) -> Array:
        """The mean of y at the rows of each task."""
        x = X[..., 0]
        return np.asarray(np.exp(0.1 * coef[:, :1] * x) + coef[:, 1:] * np.abs(np.sin(x)))

    def posterior_means(self, episodes: Episodes) -> tuple[Array, Array]:
        """The posterior means of the parameters and of the query targets, under the true prior.

        No method has a lower mean squared error in either. The integral is a fine grid in :math:`w_1`, and
        Gauss-Hermite quadrature in :math:`w_2`, in which the model is linear.
        """
        if min(self.sigma, self.spread) < _LEAST_SCALE:
            raise ValueError(f"The posterior's grid needs sigma and spread of at least {_LEAST_SCALE}.")
        tau = self.spread
        variance = self.sigma**2
        grid = np.arange(-2 - 6 * tau, 5 + 6 * tau, min(self.sigma, tau) / 10)
        nodes, node_weights = special.roots_hermitenorm(7)
        coef = np.empty((len(episodes), 2))
        predictions = np.empty_like(episodes.y_query)
        for i, (x, y) in enumerate(zip(episodes.X_support[..., 0], episodes.y_support, strict=True)):
            # Across a line the prior is Gaussian: w2 is N(+-w1, 2 tau^2). The rows are the two lines.
            height = np.abs(np.sin(x))
            centre = np.stack([grid, -grid])
            residual = y - np.exp(0.1 * grid[:, None] * x) - centre[..., None] * height
            precision = height @ height / variance + 0.5 / tau**2
            pull = residual @ height / variance
            log_density = pull**2 / precision / 2 - np.einsum("lgn,lgn->lg", residual, residual) / variance / 2
            line, point = np.nonzero(log_density > log_density.max() - _NEGLIGIBLE_LOG)
            w1 = grid[point]
            low, high = _RANGES[line].T[..., None]
            w2 = (centre + pull / precision)[line, point, None] + nodes / np.sqrt(precision)
            # Along a line the prior is uniform, blurred by the scatter.
            along = (centre[line, point, None] + w2) / 2
            inside = special.ndtr((high - along) * 2**0.5 / tau) - special.ndtr((low - along) * 2**0.5 / tau)
            mass = np.exp(log_density[line, point, None] - log_density.max()) * inside / (high - low) * node_weights
            mass /= mass.sum()
            coef[i] = mass.sum(1) @ w1, np.sum(mass * w2)
            query = episodes.X_query[i, :, 0]
            predictions[i] = mass.sum(1) @ np.exp(0.1 * w1[:, None] * query) + coef[i, 1] * np.abs(np.sin(query))
        return coef, predictions
