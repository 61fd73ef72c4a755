"""Task distributions with known constants and finitely many samples, so that risks are exact sums."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from linmeta.core.arrays import Array

# Each possible sample's loss, and the map from weights on the samples to the weighted loss's gradient.
Losses = tuple[Array, Callable[[Array], Array]]


@dataclass(frozen=True)
class Sine:
    """The loss (1 - sin(a'w)) / 2 of a sample a."""

    samples: Array

    def __call__(self, W: Array, optimum: Array) -> Losses:
        angle = W @ self.samples.T
        return (1 - np.sin(angle)) / 2, lambda weights: -(weights * np.cos(angle)) @ self.samples / 2

    @property
    def scale(self) -> float:
        return float(np.linalg.norm(self.samples, axis=1).max())

    @property
    def constants(self) -> tuple[float, float]:
        """The Lipschitz constants of the loss and of its gradient."""
        return self.scale / 2, self.scale**2 / 2


@dataclass(frozen=True)
class Well:
    """The loss 1 - exp(-scale^2 |w - w* - z|^2 / 2) of a sample z."""

    samples: Array
    scale: float = 1.0

    def __call__(self, W: Array, optimum: Array) -> Losses:
        offset = self.scale * ((W - optimum)[..., None, :] - self.samples)
        depth = np.exp(-np.einsum("...d,...d->...", offset, offset) / 2)
        return 1 - depth, lambda weights: self.scale * ((weights * depth)[..., None, :] @ offset)[..., 0, :]

    @property
    def constants(self) -> tuple[float, float]:
        return self.scale * np.exp(-0.5), self.scale**2


class Curvature(NamedTuple):
    """The constants of Assumption 3.4."""

    pl: float
    c1: float
    c2: float


@dataclass(frozen=True)
class Instance:
    """Bases of shape (K, m, d), a loss in [0, 1], and T steps of size alpha from v = ``start`` on N samples.

    A task's optimum is ``optimum`` if that is given, else a random vector of length 1/2 in a random subspace.
    """

    name: str
    loss: Sine | Well
    bases: Array
    rho: float
    alpha: float
    T: int
    N: int
    curvature: Curvature | None = None
    optimum: Array | None = None
    start: float = 0.0

    @property
    def growth(self) -> float:
        """G = (1 + alpha beta rho^2 m)^T."""
        return float((1 + self.alpha * self.loss.constants[1] * self.rho**2 * self.bases.shape[1]) ** self.T)

    def tasks(self, count: int, rng: np.random.Generator) -> Array:
        K, m, _ = self.bases.shape
        if self.optimum is not None:
            return np.tile(self.optimum, (count, 1, 1))
        v = rng.standard_normal((count, 1, m))
        return v / np.linalg.norm(v, axis=-1, keepdims=True) / 2 @ self.bases[rng.integers(K, size=count)]


def family(K: int, m: int, T: int, N: int) -> Instance:
    """f = x * w with x in {-1, 1}^8, and noise of 0.3 in one coordinate of y.

    Within 0.8 of every sample the loss's Hessian is at least exp(-0.32) (1 - 0.64), and lambda is twice that.
    """
    bases = np.linalg.qr(np.random.default_rng(0).standard_normal((K, 8, m)))[0].mT
    loss = Well(0.3 * np.vstack([np.eye(8), -np.eye(8)]))
    curvature = Curvature(0.72 * np.exp(-0.32), 2.0, np.sqrt(8 / m) / 2)
    name = f"family of wells, K = {K}, m = {m}, T = {T}, N = 10^{round(np.log10(N))}"
    return Instance(name, loss, bases, 1.0, 0.2, T, N, curvature)


FAMILY = [
    family(1, 1, 5, 100),
    family(3, 2, 5, 10**4),
    family(5, 4, 5, 10**4),
    family(3, 2, 20, 10**7),
    family(3, 2, 50, 10**12),
]

# One step fits every label, and the labels are coin flips.
MEMORISER = Instance(
    "counterexample: a memoriser",
    Sine(np.vstack([np.eye(20), -np.eye(20)]) / 1e6),
    1e6 * np.eye(20)[None],
    rho=1e6,
    alpha=10 * np.pi,
    T=1,
    N=10,
    optimum=np.zeros(20),
)

# The loss falls only along e4, and the subspaces are e1, e2 and e3. With c1 = 2 and c2 = 1, Assumption 3.4 (ii) is
# an equality. T makes the bound's geometric term small, and N makes up for G.
_PL_ON_THE_BALL = (1 - np.sin(1)) / 2
BLIND = Instance(
    "counterexample: subspaces orthogonal to the gradient",
    Sine(np.eye(4)[3:]),
    np.eye(4)[:3, None],
    rho=1.0,
    alpha=1.9,
    T=30,
    N=10**14,
    curvature=Curvature(_PL_ON_THE_BALL, 2.0, 1.0),
    optimum=np.pi / 2 * np.eye(4)[3],
)

# A short way from the optimum costs much, because the loss is steep.
STEEP = Instance(
    "counterexample: a steep loss",
    Well(np.zeros((1, 1)), 100.0),
    np.ones((1, 1, 1)),
    rho=1.0,
    alpha=1e-6,
    T=1,
    N=10**6,
    optimum=np.array([0.01]),
)

# One parameter, and labels that are coin flips.
_COIN = Sine(np.array([[1.0], [-1.0]]))

# The stability is alpha / (4N) while v stays small. A long step makes G - 1 nearly G, so both bounds are twice that.
LONG_STEP = Instance(
    "tight case: one long step on random labels",
    _COIN,
    np.ones((1, 1, 1)),
    rho=1.0,
    alpha=200.0,
    T=1,
    N=10**8,
    optimum=np.zeros(1),
)

# Each subspace starts at a model that always predicts one label, so the choice between them makes the whole gap.
TWO_GUESSES = Instance(
    "tight case: two fixed guesses at random labels",
    _COIN,
    np.pi / 2 * np.array([[[1.0]], [[-1.0]]]),
    rho=np.pi / 2,
    alpha=1e-3,
    T=1,
    N=10**4,
    optimum=np.zeros(1),
    start=1.0,
)
