"""What a mixture costs, and how it is rid of the columns and components that it does not need."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np

from linmeta.core.arrays import Array
from linmeta.linear.bayes.rank_search import gain_from_noise
from linmeta.linear.mixture.likelihood import Component, Mixture, normalised
from linmeta.linear.mixture.moves import merged, narrowed
from linmeta.linear.mixture.optimiser import maximised

_STEPS = 12  # of L-BFGS, between two looks at the components
_LOOKS = 4
_ROUGH_GAIN = 0.5  # left to gain when a fit is good enough to compare
_HOPE = 3  # a fit may still gain this many times what its last steps did
_DOUBTFUL = 8  # times its price: a part that seems to gain less is put to the test of a refit
_MOST_OVERFITTING = 3  # it would be infinite where the spare rows equal the parameters
_STARVED = 1.5  # spare rows for each parameter, below which a component fits its tasks whatever they are
_BY_CHANCE = 3  # times the expected squared distance between two estimates of one subspace
_SAME_SUBSPACE = 0.1  # of the noise variance: subspaces that are this close predict alike


def price(mixture: Mixture, k: int) -> float:
    """What noise alone could gain from component k's columns and its mean."""
    return (mixture.components[k].rank + 1) * column_price(mixture, k)


def column_price(mixture: Mixture, k: int) -> float:
    """Noise gains more where the parameters have taken up many of the rows, since the variance falls short."""
    unspent = 1 - mixture.components[k].parameters / (spare_rows(mixture, k) + 1)
    return gain_from_noise(mixture.pool.coordinates.size) / max(unspent, 1 / _MOST_OVERFITTING)


def cost(mixture: Mixture) -> float:
    """Minus the log likelihood, plus the components' prices."""
    return mixture.value + sum(price(mixture, k) for k in range(len(mixture.components)))


def spare_rows(mixture: Mixture, k: int) -> float:
    """The rows that component k's tasks have left after their own z. Even a short task says something."""
    spare = np.maximum(mixture.pool.backend.counts - mixture.components[k].rank, 1)
    return float(np.sum(mixture.probabilities[k] * spare))


def loss_without(mixture: Mixture, k: int) -> float:
    """The log likelihood that is lost if component k's tasks go to the others, as those are."""
    others = sum(component.share for j, component in enumerate(mixture.components) if j != k)
    log_likelihoods = normalised(np.delete(mixture.log_joint, k, axis=0) - math.log(others))[1]
    return -float(log_likelihoods.sum()) - mixture.value


def roughly(mixture: Mixture) -> Mixture:
    return maximised(mixture, _STEPS, _ROUGH_GAIN)


def tidied(mixture: Mixture, free_ranks: bool, goal: float = math.inf) -> Mixture:
    """Maximise and prune in turn. Gives up if the cost is not on its way below ``goal``."""
    for _ in range(_LOOKS):
        before = mixture.value
        mixture = roughly(mixture)
        if cost(mixture) - _HOPE * (before - mixture.value) > goal:
            break
        pruned = _pruned(mixture, free_ranks)
        if pruned is mixture and mixture.gain < _ROUGH_GAIN * len(mixture.components):
            break
        mixture = pruned
    return mixture


def without_doubtful_parts(mixture: Mixture, free_ranks: bool, fewest: int) -> Mixture:
    """Refit without each part that gains only a few times its price: the others may make up for it."""
    while True:
        rivals = (mixture.with_components(simpler) for simpler in _simpler(mixture, free_ranks, fewest))
        refitted = (tidied(rival, free_ranks, goal=cost(mixture)) for rival in rivals)
        better = next((rival for rival in refitted if cost(rival) < cost(mixture)), None)
        if better is None:
            return mixture
        mixture = better


def _simpler(mixture: Mixture, free_ranks: bool, fewest: int) -> Iterator[list[Component]]:
    components = mixture.components
    for k in np.argsort(mixture.members):
        component, others = components[k], components[:k] + components[k + 1 :]
        if len(others) >= fewest and loss_without(mixture, k) < _DOUBTFUL * price(mixture, k):
            yield others
        if free_ranks and component.rank and _column_gains(mixture, k)[1][0] < _DOUBTFUL * column_price(mixture, k):
            yield [*others, narrowed(component, component.rank - 1)]


def _pruned(mixture: Mixture, free_ranks: bool) -> Mixture:
    if free_ranks:
        narrower = [_without_idle_columns(mixture, k) for k in range(len(mixture.components))]
        if narrower != mixture.components:
            mixture = mixture.with_components(narrower)
    while len(mixture.components) > 1:
        fewer = _without_an_idle_component(mixture) or _with_a_pair_merged(mixture)
        if fewer is None:
            break
        mixture = mixture.with_components(fewer)
    return mixture


def _column_gains(mixture: Mixture, k: int) -> tuple[Array, Array]:
    """Component k's columns, weakest first, and what each gains while the tasks stay where they are.

    If a column makes the variance of the tasks' estimates along it larger by a ratio, it gains
    ``(ratio - 1 - log ratio) / 2`` from each task.
    """
    tasks = mixture.members[k]
    learned, axes = np.linalg.eigh(mixture.sums[k].reliability)
    ratios = 1 / np.maximum(1 - learned / tasks, 1e-12)
    return mixture.frames[k].model[:, :-1] @ axes, tasks * (ratios - 1 - np.log(ratios)) / 2


def _without_idle_columns(mixture: Mixture, k: int) -> Component:
    component = mixture.components[k]
    columns, gains = _column_gains(mixture, k)
    useful = gains > column_price(mixture, k)
    if useful.all():
        return component
    return replace(component, model=np.column_stack((columns[:, useful], component.mean)))


def _without_an_idle_component(mixture: Mixture) -> list[Component] | None:
    components = mixture.components
    for k in np.argsort(mixture.members):
        rank = components[k].rank
        # Any r + 1 tasks lie in an affine subspace of rank r.
        starved = mixture.members[k] < rank + 2 or spare_rows(mixture, k) < _STARVED * components[k].parameters
        if starved or loss_without(mixture, k) < price(mixture, k):
            return components[:k] + components[k + 1 :]
    return None


def _with_a_pair_merged(mixture: Mixture) -> list[Component] | None:
    components = mixture.components
    every_slope = mixture.pool.coordinates.size - mixture.pool.backend.intercept
    for a, b in combinations(range(len(components)), 2):
        narrower, wider = sorted((components[a], components[b]), key=lambda component: component.rank)
        if mixture.tied:  # a few stray tasks may span everything, and must not swallow the subspaces
            comparable = narrower.rank == wider.rank or wider.share > 1 / 2
        else:  # a component within a wider one may be the first of several that the search will find there
            comparable = narrower.rank == wider.rank < every_slope
        if comparable and _share_a_subspace(mixture, a, b):
            others = [component for k, component in enumerate(components) if k not in (a, b)]
            return [*others, merged(components[a], components[b])[0]]
    return None


def _share_a_subspace(mixture: Mixture, a: int, b: int) -> bool:
    """Whether two components lie in one subspace, up to errors of estimation.

    The likelihood cannot tell: it also gains from cutting one subspace into pieces, if z is not Gaussian.
    """
    first, second = mixture.components[a], mixture.components[b]
    both, left_out = merged(first, second)
    freedom = mixture.sums[a].freedom + mixture.sums[b].freedom + 1
    by_chance = _BY_CHANCE * min(first.model.size, second.model.size) / freedom
    smaller = min(first.share, second.share) / both.share
    return left_out < both.variance * (by_chance + _SAME_SUBSPACE * smaller)
