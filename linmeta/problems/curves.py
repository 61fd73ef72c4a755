"""Few-shot regression on curves of one variable: sinusoids, and a mixture of families."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count, check_number
from linmeta.data.episodes import Episodes

_HALF_WIDTH = 5.0  # x is uniform within this of 0
# Each family is spanned by two functions, whose mean squares are about 1/2. The families are nearly orthogonal.
_FAMILIES: dict[str, Callable[[Array], tuple[Array, Array]]] = {
    "sine": lambda x: (np.sin(x), np.cos(x)),
    "line": lambda x: (np.sqrt(1.5) * x / _HALF_WIDTH, np.full_like(x, np.sqrt(0.5))),
    "ripple": lambda x: (np.sin(2 * x), np.cos(2 * x)),
}


@dataclass(frozen=True)
class _Curves:
    n_support: int = 5
    n_query: int = 10
    sigma: float = 0.0

    def __post_init__(self) -> None:
        check_count("n_support", self.n_support)
        check_count("n_query", self.n_query)
        check_number("sigma", self.sigma)

    def _episodes(
        self, curves: Callable[[Array], Array], coef: Array, group: Array | None, rng: np.random.Generator
    ) -> Episodes:
        n = self.n_support
        X = rng.uniform(-_HALF_WIDTH, _HALF_WIDTH, (len(coef), n + self.n_query, 1))
        y = curves(X) + rng.normal(0, self.sigma, X.shape[:2])
        return Episodes(X[:, :n], y[:, :n], X[:, n:], y[:, n:], coef, group)


@dataclass(frozen=True)
class Sinusoids(_Curves):
    r"""Tasks :math:`y = A \sin(x + \phi) + \sigma \xi`, the regression problem of Finn, Abbeel and Levine (2017).

    The amplitude :math:`A` is uniform on [0.1, 5], the phase :math:`\phi` on :math:`[0, \pi]`, and x on [-5, 5].

    Parameters
    ----------
    n_support, n_query : int
    sigma : float
        The noise in y.
    """

    def sample(self, n_tasks: int, seed: int | Sequence[int] | np.random.Generator | None = None) -> Episodes:
        """Draw tasks, with each one's amplitude and phase as ``coef``."""
        check_count("n_tasks", n_tasks)
        rng = np.random.default_rng(seed)
        coef = rng.uniform([0.1, 0], [5, np.pi], (n_tasks, 2))
        return self._episodes(lambda X: self.noiseless(coef, X), coef, None, rng)

    def noiseless(self, coef: Array, X: Array) -> Array:
        """The mean of y at the rows of each task."""
        return np.asarray(coef[:, :1] * np.sin(X[..., 0] + coef[:, 1:]))


@dataclass(frozen=True)
class CurveFamilies(_Curves):
    r"""Tasks :math:`y = A (f(x) \cos\phi + g(x) \sin\phi) + \sigma \xi`, where the family sets f and g.

    For "sine" they are :math:`\sin x` and :math:`\cos x`, for "ripple" :math:`\sin 2x` and :math:`\cos 2x`, and
    for "line" :math:`\sqrt{3/2}\, x / 5` and :math:`\sqrt{1/2}`. So each family is a plane of functions, and all
    three span six dimensions. The phase :math:`\phi` is uniform on :math:`[0, \pi]` and x on [-5, 5]. The amplitude
    :math:`A` is uniform on [1, 5], since a curve near 0 would belong to every family.

    Parameters
    ----------
    n_support, n_query : int
    sigma : float
        The noise in y.
    families : tuple of str
        They are equally frequent.
    """

    n_support: int = 10
    sigma: float = 0.1
    families: tuple[str, ...] = tuple(_FAMILIES)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.families or len(set(self.families) & set(_FAMILIES)) < len(self.families):
            raise ValueError(f"families must list distinct names from {tuple(_FAMILIES)}; got {self.families!r}.")
        object.__setattr__(self, "families", tuple(self.families))  # a table's settings must be hashable

    def sample(self, n_tasks: int, seed: int | Sequence[int] | np.random.Generator | None = None) -> Episodes:
        """Draw tasks, with each one's family as ``group``, and its weights on every family's f and g as ``coef``."""
        check_count("n_tasks", n_tasks)
        rng = np.random.default_rng(seed)
        family = rng.integers(len(self.families), size=n_tasks)
        amplitude = rng.uniform(1, 5, (n_tasks, 1))
        phase = rng.uniform(0, np.pi, n_tasks)
        weights = np.zeros((n_tasks, len(self.families), 2))
        weights[np.arange(n_tasks), family] = amplitude * np.column_stack([np.cos(phase), np.sin(phase)])
        coef = weights.reshape(n_tasks, -1)
        return self._episodes(lambda X: self.noiseless(coef, X), coef, np.array(self.families)[family], rng)

    def noiseless(self, coef: Array, X: Array) -> Array:
        """The mean of y at the rows of each task."""
        functions = [values for name in self.families for values in _FAMILIES[name](X[..., 0])]
        return np.asarray(np.einsum("tj,jtn->tn", coef, functions))
