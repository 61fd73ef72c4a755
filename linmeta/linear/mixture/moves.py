"""Starts for mixtures with one component more or less, or with other ranks."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.algebra import orthonormalize
from linmeta.linear.bayes.residual_moment import as_variances, has_pairs
from linmeta.linear.mixture.likelihood import Component, Pool
from linmeta.linear.moments import Moment

_WEAKEST_START = 0.02  # of the noise variance: a new column that starts weaker takes long to grow
_EXPLAINED_AT_START = 0.8  # of the noise variance: the most that new columns start with, since moments are rough
_FADED = 0.3  # what a half keeps of the directions that go to the other half


def pooled(pool: Pool) -> Component:
    """Roughly one regression for all tasks: exactly that if the features are white."""
    rows = len(pool.backend.tasks.targets)
    mean = pool.coordinates.pull(pool.backend.cross()[:, None]) / rows
    return Component(mean, max(pool.mean_square, pool.least_variance), 1.0)


def residual_directions(pool: Pool, component: Component, count: int) -> Array:
    """Columns along which the tasks' residuals vary most, each as long as that variation roughly is."""
    backend = pool.backend
    model = pool.coordinates.to_user(component.model)
    means = backend.to_host(backend.marginal(model, component.variance).means)
    fitted = backend.predict(model, np.column_stack((means, np.ones(len(means)))), np.arange(len(means)))
    pairs = has_pairs(backend.sizes)
    moment = Moment(backend.with_targets(backend.tasks.targets - fitted), pool.coordinates, pairs)
    values, vectors = moment.top(count, rough=True)
    values = np.maximum(as_variances(values, pairs), _WEAKEST_START)
    values *= min(1.0, _EXPLAINED_AT_START / values.sum())
    return np.asarray(vectors * np.sqrt(values * component.variance))


def widened(component: Component, columns: Array) -> Component:
    """With more columns, which take some of their variance from the noise."""
    lengths = np.linalg.norm(columns, axis=0)
    axes = orthonormalize(np.hstack((component.loadings, columns)))[:, component.rank :]
    variance = component.variance - float(lengths @ lengths) / 2
    return Component(np.hstack((axes * lengths, component.model)), variance, component.share)


def strongest(columns: Array, rank: int) -> tuple[Array, float]:
    """The best approximation of ``columns @ columns'`` by so many columns, and the variance that it leaves."""
    axes, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    return axes[:, :rank] * lengths[:rank], float(lengths[rank:] @ lengths[rank:])


def narrowed(component: Component, rank: int) -> Component:
    """Only the strongest columns."""
    return replace(component, model=np.column_stack((strongest(component.loadings, rank)[0], component.mean)))


def weakest(component: Component) -> float:
    """The length of the weakest column."""
    return float(min(np.linalg.svd(component.loadings, compute_uv=False), default=0.0))


def splits(
    component: Component, residual: Array, free_ranks: bool, rng: np.random.Generator
) -> Iterator[list[Component]]:
    """Random ways to cut a component in two, along its own directions and those of its residuals."""
    columns = np.hstack((component.loadings, residual))
    if component.rank:
        yield _turned_apart(component, columns, component.rank, rng)
    if free_ranks and component.rank > 1:
        yield _turned_apart(component, component.loadings, (component.rank + 1) // 2, rng)
    if free_ranks and component.rank == 1:  # a line may be two points
        yield _moved_apart(component, component.loadings, 0, rng)
    yield _moved_apart(component, columns, component.rank, rng)


def _mixed(columns: Array, rng: np.random.Generator) -> Array:
    """Other columns with the same ``columns @ columns'``."""
    count = columns.shape[1]
    return np.asarray(columns @ orthonormalize(rng.standard_normal((count, count))))


def _half(component: Component, columns: Array, rank: int, mean: Array) -> Component:
    return Component(np.column_stack((strongest(columns, rank)[0], mean)), component.variance, component.share / 2)


def _turned_apart(component: Component, columns: Array, rank: int, rng: np.random.Generator) -> list[Component]:
    """Halves with one mean, which share out the directions."""
    columns = _mixed(columns, rng)
    odd = np.arange(columns.shape[1]) % 2 == 1
    scales = [np.where(kept, math.sqrt(2 - _FADED**2), _FADED) for kept in (odd, ~odd)]
    return [_half(component, columns * scale, rank, component.mean) for scale in scales]


def _moved_apart(component: Component, columns: Array, rank: int, rng: np.random.Generator) -> list[Component]:
    """Halves whose means take over most of one direction's variance."""
    columns = _mixed(columns, rng)
    shift = math.sqrt(1 - _FADED**2) * columns[:, 0]
    columns[:, 0] *= _FADED
    return [_half(component, columns, rank, component.mean + sign * shift) for sign in (1, -1)]


def merged(first: Component, second: Component) -> tuple[Component, float]:
    """One component of the larger rank with the moments of both, and the variance that it leaves out."""
    share = first.share + second.share
    part = first.share / share
    between = math.sqrt(part * (1 - part)) * (first.mean - second.mean)
    columns = np.column_stack((math.sqrt(part) * first.loadings, math.sqrt(1 - part) * second.loadings, between))
    loadings, left_out = strongest(columns, max(first.rank, second.rank))
    mean = part * first.mean + (1 - part) * second.mean
    variance = part * first.variance + (1 - part) * second.variance
    return Component(np.column_stack((loadings, mean)), variance, share, first.settled and second.settled), left_out
