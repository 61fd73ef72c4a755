"""The two adaptations that the compiled engine knows too: descent in subspaces, and from starts."""

import math

import numpy as np

from linmeta.backends.array.meta.descent import Descent
from linmeta.backends.meta.adaptation import Adaptation, Arrays, Draw, InnerProblem, InnerSolution, Rule
from linmeta.backends.meta.model import Architecture
from linmeta.core.arrays import Array


class SubspaceDescent(Adaptation):
    """MUSML's. Subspace k is spanned by the first ``ranks[k]`` rows of ``bases[k]``, and the rest are zero.

    Descent starts from the fixed ``coordinates``: 1 / rank in those rows, and zero in the rest.
    """

    fixed = ("coordinates",)

    def __init__(self, ranks: Array) -> None:
        self.ranks = ranks
        self.n_components = len(ranks)
        self.n_vectors = int(ranks.max())

    def initial(self, architecture: Architecture, draw: Draw) -> Arrays:
        if self.n_vectors > architecture.size:
            raise ValueError(f"rank {self.n_vectors} is above the {architecture.size} parameters of the model.")
        in_use = np.arange(self.n_vectors) < self.ranks[:, None]
        bases = np.zeros((*in_use.shape, architecture.size))
        bases[in_use] = np.concatenate([draw(rank) for rank in self.ranks])
        return {"bases": bases, "coordinates": in_use / self.ranks[:, None]}

    def descend(self, arrays: Arrays, problem: InnerProblem) -> InnerSolution:
        descent = Descent(problem, arrays["bases"], arrays["coordinates"])
        return InnerSolution(descent.w, descent.end, lambda u: {"bases": descent.pull_back(u)})

    def unpenalised(self, arrays: Arrays, rule: Rule) -> Array | None:
        """Each subspace's span, unless a cap per row shrinks the coordinates, which free moves would undo."""
        if rule.step_per_row < math.inf:
            return None
        in_use = arrays["coordinates"] > 0
        return np.ascontiguousarray(np.linalg.qr(arrays["bases"].mT)[0].mT * in_use[..., None])


def ranks_of(arrays: Arrays) -> Array:
    """The dimensions of a `SubspaceDescent`'s subspaces."""
    return np.count_nonzero(arrays["coordinates"], axis=-1)


class StartDescent(Adaptation):
    """MAML's. A task descends in all parameters, from the one of the ``starts`` with the lowest support loss."""

    n_vectors = 1
    chosen_by = "starts"

    def __init__(self, n_components: int = 1) -> None:
        self.n_components = n_components

    def initial(self, architecture: Architecture, draw: Draw) -> Arrays:
        return {"starts": np.concatenate([draw(1) for _ in range(self.n_components)])}

    def descend(self, arrays: Arrays, problem: InnerProblem) -> InnerSolution:
        descent = Descent(problem, None, arrays["starts"])
        return InnerSolution(descent.w, descent.end, lambda u: {"starts": descent.pull_back(u)})
