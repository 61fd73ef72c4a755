"""The search for the mixture: split and widen components for as long as that pays.

While it runs, each component has a noise variance of its own. One that has found a subspace then fits its tasks
sharply and leaves the rest to the others, and one that straddles several shows it by a large variance.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linmeta.linear.mixture import moves
from linmeta.linear.mixture.likelihood import Component, Mixture, Pool
from linmeta.linear.mixture.pruning import (
    column_price,
    cost,
    loss_without,
    roughly,
    spare_rows,
    tidied,
    without_doubtful_parts,
)

_ROWS_A_PARAMETER = 150  # a move is tried on no more of a component's rows,
_TASKS_A_FEATURE = 20  # unless it would have fewer tasks than this
_EXCESS = 1.2  # a component with this many times the least variance has not found its subspace
_TRUSTED = 8  # spare rows for each parameter, from which a component's variance is not overfitted
_BELOW_THE_NOISE = 0.9  # of a trusted variance: the least that another component may have
_FIRST_RANK = 2  # below it, widening comes before splitting: planes find planes and lines, and lines only lines
_SHARP = 0.05  # of the mean of y^2: residuals this small hide no further subspace
_PATIENCE = 2  # rounds without a gain
_MOST_ROUNDS = 30


class Search:
    """Finds ``count`` components, or with None at most ``most``. ``ranks`` has one entry, one for each, or is None."""

    def __init__(
        self, pool: Pool, count: int | None, most: int, ranks: Sequence[int] | None, rng: np.random.Generator
    ) -> None:
        self.pool = pool
        self.count = count
        self.most = count or most
        self.ranks = ranks
        self.rng = rng
        self.size = pool.coordinates.size
        self.free_ranks = True

    def run(self) -> Mixture:
        """A mixture with one noise variance, close to its maximum.

        Ranks are free at first even if they are given: a wide component can hold two subspaces until it is split,
        where two narrow ones would each take a part of both, and be stuck.
        """
        mixture = self._grown(roughly(Mixture(self.pool, [moves.pooled(self.pool)])))
        if self.ranks is not None and max(component.rank for component in mixture.components) > max(self.ranks):
            self.free_ranks = False
            narrow = [self._with_rank(mixture, k, max(self.ranks)) for k in range(len(mixture.components))]
            mixture = self._grown(roughly(Mixture(self.pool, narrow)))
        variance = sum(component.share * component.variance for component in mixture.components)
        tied = [replace(component, variance=variance) for component in mixture.components]
        mixture = tidied(Mixture(self.pool, tied, tied=True), self.free_ranks)
        if not self._as_asked(mixture):
            mixture = without_doubtful_parts(mixture, self.free_ranks, fewest=self.count or 1)
        return self._with_ranks(self._with_count(mixture))

    def _grown(self, best: Mixture) -> Mixture:
        failures = 0
        for _ in range(_MOST_ROUNDS):
            pool = replace(self.pool, least_variance=self._least_variance(best))
            start, proposed = self._proposal(pool, best)
            best = Mixture(pool, start)
            mixture = best if proposed == start else tidied(Mixture(pool, proposed), self.free_ranks)
            failures = 0 if cost(mixture) < cost(best) - column_price(best, 0) else failures + 1
            best = min(best, mixture, key=cost)
            if failures > _PATIENCE or self._as_asked(best) or not any(self._open_to_moves(best)):
                break
        return best

    def _least_variance(self, mixture: Mixture) -> float:
        """A floor near the noise, once that is known. Below it a small component would pick tasks that fit by luck."""
        trusted = [
            (sums.squares / (sums.freedom - component.parameters), component.settled)
            for k, (component, sums) in enumerate(zip(mixture.components, mixture.sums, strict=True))
            if min(spare_rows(mixture, k), sums.freedom) > _TRUSTED * component.parameters
        ]
        least = min((variance for variance, _ in trusted), default=0.0)
        known = any(settled and variance < _EXCESS * least for variance, settled in trusted)
        return max(self.pool.least_variance, _BELOW_THE_NOISE * least * known)

    def _noisy(self, mixture: Mixture) -> list[bool]:
        least = min(component.variance for component in mixture.components)
        return [component.variance > _EXCESS * least for component in mixture.components]

    def _open_to_moves(self, mixture: Mixture) -> list[bool]:
        too_few = len(mixture.components) < (self.count or 0)
        pairs = zip(mixture.components, self._noisy(mixture), strict=True)
        return [too_few or noisy or not component.settled for component, noisy in pairs]

    def _wanted_ranks(self, count: int) -> list[int] | None:
        return None if self.ranks is None else list(self.ranks) * (count // len(self.ranks))

    def _as_asked(self, mixture: Mixture) -> bool:
        """Whether the count and the ranks are those given, and all components agree on a noise that is not signal."""
        found = sorted(component.rank for component in mixture.components)
        wanted = sorted(self._wanted_ranks(self.count or 0) or [])
        return found == wanted and not any(self._noisy(mixture)) and (len(found) == 1 or self._sharp(mixture))

    def _sharp(self, mixture: Mixture) -> bool:
        """Whether the residuals are too small to hide another subspace."""
        if any(component.settled for component in mixture.components):
            return True
        return all(component.variance < _SHARP * self.pool.mean_square for component in mixture.components)

    def _tasks_of(self, mixture: Mixture, k: int) -> Pool:
        """A sample of component k's tasks."""
        probabilities = mixture.probabilities[k]
        members = self.rng.permutation(np.flatnonzero(self.rng.random(len(probabilities)) < probabilities))
        rows = _ROWS_A_PARAMETER * self.size * (max(mixture.components[k].rank, _FIRST_RANK) + 1)
        enough = max(self.pool.backend.sizes[members].cumsum().searchsorted(rows), _TASKS_A_FEATURE * self.size)
        return self.pool.part(np.sort(members[:enough]) if len(members) else probabilities.argmax(keepdims=True))

    def _proposal(self, pool: Pool, mixture: Mixture) -> tuple[list[Component], list[Component]]:
        """The components, marked where no move helps; and the same with the moves made. The noisiest go first."""
        open_to_moves = self._open_to_moves(mixture)
        room = 2 * self.most + 1 - len(mixture.components)  # spare components lead out of local maxima
        start, proposed = [], []
        for k in np.argsort([-component.variance for component in mixture.components]):
            component = mixture.components[k]
            component = replace(component, variance=max(component.variance, pool.least_variance))
            better = None
            if open_to_moves[k]:
                tasks = replace(self._tasks_of(mixture, k), least_variance=pool.least_variance)
                better = self._improved(tasks, component, may_split=room > 0)
            start.append(replace(component, settled=better is None))
            if better is None:
                proposed.append(start[-1])
            else:
                proposed += [replace(part, share=part.share * component.share, settled=False) for part in better]
                room -= len(better) - 1
        return start, proposed

    def _improved(self, pool: Pool, component: Component, may_split: bool) -> list[Component] | None:
        """A wider component, or two, if they cost less on its tasks."""
        present = best = roughly(Mixture(pool, [component]))
        component = present.components[0]
        rank = component.rank
        residual = moves.residual_directions(pool, component, min(max(rank, _FIRST_RANK), self.size))
        if self.free_ranks and rank < self.size:
            wider = moves.widened(component, residual[:, : self.size - rank])
            widest = tidied(Mixture(pool, [wider]), free_ranks=True, goal=cost(present))
            if widest.components[0].rank > rank and cost(widest) < cost(present):
                best = widest
                if rank < _FIRST_RANK:
                    return best.components
        for halves in moves.splits(component, residual, self.free_ranks, self.rng) if may_split else ():
            split = tidied(Mixture(pool, halves), self.free_ranks, goal=cost(present))
            if len(split.components) == 2 and cost(split) < cost(best):
                return split.components
        return None if best is present else best.components

    def _with_count(self, mixture: Mixture) -> Mixture:
        while len(components := mixture.components) > self.most:
            k = int(np.argmin([loss_without(mixture, k) for k in range(len(components))]))
            mixture = roughly(mixture.with_components(components[:k] + components[k + 1 :]))
        while len(components := mixture.components) < (self.count or 0):
            k = int(np.argmax(mixture.members))
            residual = moves.residual_directions(self._tasks_of(mixture, k), components[k], 1)
            halves = next(moves.splits(components[k], residual, False, self.rng))
            mixture = roughly(mixture.with_components(components[:k] + halves + components[k + 1 :]))
        return mixture

    def _with_rank(self, mixture: Mixture, k: int, rank: int) -> Component:
        component = mixture.components[k]
        if rank <= component.rank:
            return moves.narrowed(component, rank)
        columns = moves.residual_directions(self._tasks_of(mixture, k), component, rank - component.rank)
        return replace(moves.widened(component, columns), variance=component.variance)

    def _with_ranks(self, mixture: Mixture) -> Mixture:
        """The components in the order of the ranks that were given, and among equal ranks by falling share."""
        components = mixture.components
        wanted = self._wanted_ranks(len(components))
        if wanted is None:
            return mixture
        # A rank that was capped no longer shows, but the strength of the weakest column still does.
        by_rank = sorted(range(len(components)), key=lambda k: (components[k].rank, moves.weakest(components[k])))
        places = np.argsort(np.argsort(wanted, kind="stable"))
        return mixture.with_components(
            [self._with_rank(mixture, by_rank[place], rank) for place, rank in zip(places, wanted, strict=True)]
        )
