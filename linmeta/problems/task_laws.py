"""Parts that change the law of the tasks: their sizes, and where their coefficients lie."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
from scipy.linalg import polar

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_number
from linmeta.problems.draws import whole_number
from linmeta.problems.linear import LinearProblem
from linmeta.problems.part import Draft, Part, Stage


@dataclass(frozen=True)
class SizeTiers(Part):
    """The first tasks come in tiers with sizes of their own. The rest of the t tasks keep m rows.

    Parameters
    ----------
    tier_tasks, tier_rows : int or sequence of int
        The number of tasks in each tier, and the rows that each of them has.
    """

    tier_tasks: int | Sequence[int]
    tier_rows: int | Sequence[int]

    def __post_init__(self) -> None:
        vars(self).update(
            tier_tasks=_counts("tier_tasks", self.tier_tasks, low=0),
            tier_rows=_counts("tier_rows", self.tier_rows),
        )
        if np.size(self.tier_tasks) != np.size(self.tier_rows):
            raise ValueError(f"tier_tasks and tier_rows need one number for each tier; got {self}.")

    @property
    def information(self) -> float:
        return 1.0

    def check(self, problem: LinearProblem) -> None:
        if (total := np.sum(self.tier_tasks)) > problem.t:
            raise ValueError(f"tier_tasks asks for {total} tasks, but t = {problem.t} counts all of them.")

    def resize(self, sizes: Array, rng: np.random.Generator) -> Array:
        in_tiers = np.repeat(self.tier_rows, self.tier_tasks)
        return np.concatenate((in_tiers, sizes[len(in_tiers) :]))


@dataclass(frozen=True)
class OutlierTasks(Part):
    r"""Some tasks ignore the subspace: their coefficients are :math:`N(0, c^2 I / d)`, and their ``group`` is -1.

    Parameters
    ----------
    outliers : float
        Their share of the tasks, rounded to a whole number of tasks, which are picked at random.
    outlier_norm : float
        c, the root mean square norm of their coefficients. That of the other tasks is 1.
    """

    outliers: float = 0.05
    outlier_norm: float = 1.0

    def __post_init__(self) -> None:
        vars(self).update(
            outliers=check_number("outliers", self.outliers, high=1),
            outlier_norm=check_number("outlier_norm", self.outlier_norm),
        )

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        t, d = draft.coef.shape
        picked = rng.permutation(t)[: round(self.outliers * t)]
        draft.coef[picked] = rng.normal(0, self.outlier_norm / np.sqrt(d), (len(picked), d))
        draft.group[picked] = -1


@dataclass(frozen=True)
class Mixture(Part):
    r"""Task i picks one of several subspaces at random, and has :math:`w_i = U_k v_i` with v of the problem's law.

    The subspaces are independent and uniformly random. The problem's r is the dimension of their joint span, the
    sample's ``basis``: that is the sum of their ranks, or d if that is less. The sample's ``bases`` are the
    :math:`U_k`, and its ``group`` has each task's k.

    Parameters
    ----------
    subspaces : int or sequence of int
        Their number, if they share r equally, or the rank of each.
    shares : sequence of float, optional
        Their relative frequencies. Equal by default.
    """

    subspaces: int | Sequence[int] = 2
    shares: Sequence[float] | None = None

    stage: ClassVar[Stage] = Stage.REPLACE

    def __post_init__(self) -> None:
        vars(self).update(subspaces=_counts("subspaces", self.subspaces))
        if self.shares is not None:
            count = self.subspaces if isinstance(self.subspaces, int) else len(self.subspaces)
            if np.shape(self.shares) != (count,):
                raise ValueError(f"shares needs a number for each of the {count} subspaces; got {self.shares!r}.")
            vars(self).update(shares=tuple(check_number("shares", share, above=True) for share in self.shares))

    def _ranks(self, r: int) -> Sequence[int]:
        return [r // self.subspaces] * self.subspaces if isinstance(self.subspaces, int) else self.subspaces

    def check(self, problem: LinearProblem) -> None:
        ranks = self._ranks(problem.r)
        if max(ranks) > problem.d or min(sum(ranks), problem.d) != problem.r:
            raise ValueError(
                f"r is the dimension that all subspaces span together: a multiple of their number, or the sum of their "
                f"ranks (at most d). Got subspaces={self.subspaces} with r = {problem.r} and d = {problem.d}."
            )

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        problem = draft.problem
        ranks = self._ranks(problem.r)
        # Independent subspaces, given their joint span: a Gaussian matrix's coordinates in its own span, turned at
        # random. They meet at the angles of random subspaces of all d dimensions.
        coordinates = np.linalg.qr(draft.population.standard_normal((problem.d, sum(ranks))), mode="r")
        rotation = polar(draft.population.standard_normal((problem.r, problem.r)))[0]
        columns = draft.basis @ rotation @ coordinates
        draft.bases = [np.linalg.qr(own)[0] for own in np.split(columns, np.cumsum(ranks)[:-1], axis=1)]
        shares = np.ones(len(ranks)) if self.shares is None else np.array(self.shares)
        draft.group = rng.choice(len(ranks), size=problem.t, p=shares / shares.sum())
        for k, basis in enumerate(draft.bases):
            members = np.flatnonzero(draft.group == k)
            draft.coef[members] = replace(problem, r=ranks[k]).draw_vectors(rng, len(members)) @ basis.T


def _counts(name: str, value: int | Sequence[int], low: int = 1) -> int | tuple[int, ...]:
    """One count, or a tuple of at least one."""
    if np.ndim(value) == 0:
        return whole_number(name, value, low)
    if not np.size(value):
        raise ValueError(f"{name} is empty.")
    return tuple(whole_number(name, count, low) for count in np.asarray(value).tolist())
