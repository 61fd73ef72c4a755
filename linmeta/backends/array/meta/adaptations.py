"""The adaptations that the compiled engine knows too: descent in subspaces, from starts, and in the last layer."""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np

from linmeta.backends.array.meta.descent import Descent
from linmeta.backends.array.meta.preconditioners import Preconditioned, Preconditioner
from linmeta.backends.meta.adaptation import Adaptation, Arrays, Draw, InnerProblem, InnerSolution, Rule
from linmeta.backends.meta.model import Architecture, LocalLoss, Objective
from linmeta.core.arrays import Array


class GradientDescent(Adaptation):
    """What the adaptations of this module share: an optional preconditioner.

    Each component has its own, in ``arrays["preconditioner"]``.
    """

    preconditioner: Preconditioner | None = None

    def _with_identity(self, arrays: Arrays, layout: Architecture) -> Arrays:
        if self.preconditioner is None:
            return arrays
        return arrays | {"preconditioner": np.tile(self.preconditioner.identity(layout), (self.n_components, 1))}

    def _bound_preconditioner(
        self, arrays: Arrays, problem: InnerProblem, layout: Architecture
    ) -> Callable[[Array], Preconditioned] | None:
        if self.preconditioner is None:
            return None
        return partial(self.preconditioner.apply, problem.xp, layout, arrays["preconditioner"])

    def _pull_back(self, descent: Descent, name: str, u: Array) -> Arrays:
        gradient, of_numbers = descent.pull_back(u)
        return {name: gradient} if of_numbers is None else {name: gradient, "preconditioner": of_numbers}


class SubspaceDescent(GradientDescent):
    """MUSML's. Subspace k is spanned by the first ``ranks[k]`` rows of ``bases[k]``, and the rest are zero.

    Descent starts from the fixed ``coordinates``: 1 / rank in those rows, and zero in the rest. A preconditioner
    acts on the coordinates.
    """

    fixed = ("coordinates",)

    def __init__(self, ranks: Array, preconditioner: Preconditioner | None = None) -> None:
        self.ranks = ranks
        self.preconditioner = preconditioner

    @property
    def n_components(self) -> int:  # type: ignore[override]
        return len(self.ranks)

    @property
    def n_vectors(self) -> int:  # type: ignore[override]
        return int(self.ranks.max())

    def with_ranks(self, ranks: Array) -> Self:
        """The same kind of descent in other subspaces."""
        other = copy.copy(self)
        other.ranks = ranks
        return other

    def initial(self, architecture: Architecture, draw: Draw) -> Arrays:
        if self.n_vectors > architecture.size:
            raise ValueError(f"rank {self.n_vectors} is above the {architecture.size} parameters of the model.")
        in_use = np.arange(self.n_vectors) < self.ranks[:, None]
        bases = np.zeros((*in_use.shape, architecture.size))
        bases[in_use] = np.concatenate([draw(rank) for rank in self.ranks])
        arrays = {"bases": bases, "coordinates": in_use / self.ranks[:, None]}
        return self._with_identity(arrays, layout_of_coordinates(arrays))

    def descend(self, arrays: Arrays, problem: InnerProblem) -> InnerSolution:
        P = self._bound_preconditioner(arrays, problem, layout_of_coordinates(arrays))
        descent = Descent(problem, arrays["bases"], arrays["coordinates"], P)
        return InnerSolution(descent.w, descent.end, partial(self._pull_back, descent, "bases"))

    def unpenalised(self, arrays: Arrays, rule: Rule) -> Array | None:
        """Each subspace's span, unless a cap per row shrinks the coordinates, which free moves would undo."""
        if rule.step_per_row < math.inf:
            return None
        in_use = arrays["coordinates"] > 0
        return np.ascontiguousarray(np.linalg.qr(arrays["bases"].mT)[0].mT * in_use[..., None])


def ranks_of(arrays: Arrays) -> Array:
    """The dimensions of a `SubspaceDescent`'s subspaces."""
    return np.count_nonzero(arrays["coordinates"], axis=-1)


def layout_of_coordinates(arrays: Arrays) -> Architecture:
    """The coordinates as a preconditioner sees them: one vector, as long as the widest subspace's."""
    return Architecture(((arrays["coordinates"].shape[-1],),))


class StartDescent(GradientDescent):
    """MAML's. A task descends in all parameters, from the one of the ``starts`` with the lowest support loss."""

    chosen_by = "starts"

    def __init__(self, n_components: int = 1, preconditioner: Preconditioner | None = None) -> None:
        self.n_components = n_components
        self.n_vectors = 1 if preconditioner is None else 2
        self.preconditioner = preconditioner

    def initial(self, architecture: Architecture, draw: Draw) -> Arrays:
        starts = np.concatenate([draw(1) for _ in range(self.n_components)])
        return self._with_identity({"starts": starts}, architecture)

    def descend(self, arrays: Arrays, problem: InnerProblem) -> InnerSolution:
        P = self._bound_preconditioner(arrays, problem, problem.architecture)
        descent = Descent(problem, None, arrays["starts"], P)
        loss = None if problem.training and self.chosen_by else descent.end
        return InnerSolution(descent.w, loss, partial(self._pull_back, descent, "starts"))


class LastLayerDescent(StartDescent):
    """ANIL's. With M the projection on the last layer's parameters, the steps follow M grad L."""

    def __init__(self) -> None:
        super().__init__()

    def restrict(self, problem: InnerProblem) -> Objective:
        xp = problem.xp
        architecture = problem.architecture
        frozen = sum(map(math.prod, architecture.shapes[: -architecture.last_layer]))
        mask = xp.asarray(xp.arange(architecture.size) >= frozen, dtype=xp.float64)

        def loss(W: Array) -> LocalLoss:
            whole = problem.loss(W)
            # The adjoint needs the transpose of the masked gradient's Jacobian, which is H M.
            return whole._replace(
                gradient=lambda: mask * whole.gradient(), hessian_product=lambda U: whole.hessian_product(mask * U)
            )

        return loss
