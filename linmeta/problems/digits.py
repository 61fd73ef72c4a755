"""Few-shot classification over several domains made from scikit-learn's 8 x 8 digits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from linmeta.core.arrays import Array
from linmeta.data.episodes import Episodes

_SHUFFLE = np.random.default_rng(0).permutation(64)
# Each takes images of shape (..., 8, 8), with values in [0, 1].
_DOMAINS: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    "plain": lambda images, rng: images,
    "striped": lambda images, rng: images + rng.uniform(-1, 1, (*images.shape[:-1], 1)),
    "shaded": lambda images, rng: (1 - images) * rng.uniform(0.3, 1, (*images.shape[:-2], 1, 1)),
    "scrambled": lambda images, rng: images.reshape(-1, 64)[:, _SHUFFLE].reshape(images.shape),
}


def few_shot(
    pools: Sequence[Array],
    n_tasks: int,
    ways: int,
    shots: int,
    queries: int,
    seed: int | Sequence[int] | np.random.Generator | None = None,
) -> Episodes:
    """Classification episodes, with the labels 0 to ``ways - 1`` given to the classes at random.

    Parameters
    ----------
    pools : sequence of arrays of shape (examples, features)
        One for each class. They may hold images. `Episodes.draw` takes the examples with their labels instead.
    n_tasks, ways : int
    shots, queries : int
        The examples of each class in a support and a query set, which share none.
    seed : int or numpy.random.Generator, optional
    """
    sizes = [len(pool) for pool in pools]
    if not sizes or not min(sizes):
        raise ValueError("pools must hold at least one example of each class.")
    classes = np.repeat(np.arange(len(pools)), sizes)
    return Episodes.draw(np.concatenate(pools), classes, n_tasks, ways=ways, shots=shots, queries=queries, seed=seed)


@dataclass(frozen=True)
class DigitDomains:
    """Episodes of handwritten digits, each seen through one of several distortions.

    The images are the UCI optical digits of Alpaydin and Kaynak, which come with scikit-learn. The domains
    are "plain"; "striped", with a random offset on each row; "shaded", a negative of random brightness; and
    "scrambled", under one fixed permutation of the pixels.

    Parameters
    ----------
    digits : tuple of int
        The classes to draw from. Train on some and test on the others.
    ways, shots, queries : int
        Classes in a task, and examples of each in its support and query sets.
    domains : tuple of str
    turned : bool
        Add each digit's quarter turns and mirror images as seven further classes.
    """

    digits: tuple[int, ...] = (0, 1, 2, 3, 4)
    ways: int = 5
    shots: int = 5
    queries: int = 5
    domains: tuple[str, ...] = tuple(_DOMAINS)
    turned: bool = False

    def __post_init__(self) -> None:
        if not self.domains or not set(self.domains) <= set(_DOMAINS):
            raise ValueError(f"domains must be some of {tuple(_DOMAINS)}; got {self.domains!r}.")
        if not self.digits or len(set(self.digits) & set(range(10))) < len(self.digits):
            raise ValueError(f"digits must be different integers from 0 to 9; got {self.digits!r}.")
        vars(self).update(digits=tuple(self.digits), domains=tuple(self.domains))  # a table's settings must be hashable

    def sample(self, n_tasks: int, seed: int | Sequence[int] | np.random.Generator | None = None) -> Episodes:
        """Draw tasks, with each one's domain as ``group``."""
        from sklearn.datasets import load_digits

        rng, data = np.random.default_rng(seed), load_digits()
        pools = [data.images[data.target == digit] / 16 for digit in self.digits]
        if self.turned:
            pools = [np.rot90(side, turns, (1, 2)) for p in pools for side in (p, p.mT) for turns in range(4)]
        plain = few_shot([p.reshape(-1, 64) for p in pools], n_tasks, self.ways, self.shots, self.queries, rng)
        group = rng.choice(self.domains, n_tasks)
        for X in (plain.X_support, plain.X_query):
            images = X.reshape(n_tasks, -1, 8, 8)
            for domain in self.domains:
                images[group == domain] = _DOMAINS[domain](images[group == domain], rng)
        return Episodes(plain.X_support, plain.y_support, plain.X_query, plain.y_query, group=group)
