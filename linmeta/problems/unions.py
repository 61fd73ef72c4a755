"""Linear regression tasks whose coefficients lie on a union of subspaces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count, check_number
from linmeta.data.episodes import Episodes


@dataclass(frozen=True)
class SubspaceUnion:
    r"""Tasks :math:`y = x^T (U_k a + \tau \xi) + \sigma \xi'`, with :math:`x \sim N(0, I_d)`.

    The :math:`U_k` are random orthonormal bases. Each :math:`a` is uniform on the unit sphere, since a task
    near the origin would belong to every subspace.

    Parameters
    ----------
    d : int
    ranks : tuple of int
        The dimension of each subspace.
    n_support, n_query : int
    sigma : float
        The noise in y.
    spread : float
        :math:`\tau`, the tasks' scatter about their subspace in each coordinate.
    shares : tuple of float, optional
        The subspaces' relative frequencies. Equal by default.
    seed : int
        Fixes the subspaces, which all samples of this problem share.
    """

    d: int = 20
    ranks: tuple[int, ...] = (2, 2, 2)
    n_support: int = 10
    n_query: int = 10
    sigma: float = 0.1
    spread: float = 0.0
    shares: tuple[float, ...] | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_count("d", self.d)
        check_count("n_support", self.n_support)
        check_count("n_query", self.n_query)
        if np.ndim(self.ranks) != 1 or not self.ranks or not all(rank in range(1, self.d + 1) for rank in self.ranks):
            raise ValueError(f"ranks must give each subspace a dimension from 1 to {self.d}; got {self.ranks!r}.")
        if self.shares is not None and (len(self.shares) != len(self.ranks) or not min(self.shares) > 0):
            raise ValueError(f"shares must give each subspace a positive frequency; got {self.shares!r}.")
        check_number("sigma", self.sigma)
        check_number("spread", self.spread)
        # A table's settings must be hashable.
        vars(self).update(ranks=tuple(self.ranks), shares=None if self.shares is None else tuple(self.shares))

    @property
    def bases(self) -> list[Array]:
        """The orthonormal (d, rank) bases."""
        rng = np.random.default_rng([self.seed, self.d])
        return [np.linalg.qr(rng.standard_normal((self.d, rank)))[0] for rank in self.ranks]

    def sample(self, n_tasks: int, seed: int | Sequence[int] | np.random.Generator | None = None) -> Episodes:
        """Draw tasks, with their true ``coef`` and their subspace as ``group``."""
        check_count("n_tasks", n_tasks)
        rng = np.random.default_rng(seed)
        n = self.n_support
        shares = np.ones(len(self.ranks)) if self.shares is None else np.array(self.shares)
        group = rng.choice(len(shares), size=n_tasks, p=shares / shares.sum())
        coef = self.spread * rng.standard_normal((n_tasks, self.d))
        for k, basis in enumerate(self.bases):
            a = rng.standard_normal((np.count_nonzero(group == k), basis.shape[1]))
            coef[group == k] += a / np.linalg.norm(a, axis=1, keepdims=True) @ basis.T
        X = rng.standard_normal((n_tasks, n + self.n_query, self.d))
        y = self.noiseless(coef, X) + rng.normal(0, self.sigma, X.shape[:2])
        return Episodes(X[:, :n], y[:, :n], X[:, n:], y[:, n:], coef, group)

    def noiseless(self, coef: Array, X: Array) -> Array:
        """The mean of y at the rows of each task."""
        return np.asarray(np.einsum("tnd,td->tn", X, coef))
