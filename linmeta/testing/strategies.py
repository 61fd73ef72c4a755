"""Hypothesis strategies. They draw sizes and a seed, not entries, so that a shrunk case is one line of code."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from hypothesis import strategies as st

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice
from linmeta.data.episodes import Episodes
from linmeta.problems.linear import LinearProblem, LinearSample
from linmeta.problems.unions import SubspaceUnion

DEFECTS = ("one-row task", "all-zero task", "repeated rows", "repeated column")
# Hypothesis mixes numbers from the source of any loaded module into its draws, but no integer under 100. So that a seed
# gives the same examples in every process, whatever is drawn here is built from digits below that.
_BASE = 64


def integers(low: int, high: int) -> st.SearchStrategy[int]:
    """From ``low`` to ``high``, shrinking towards ``low``."""
    if high - low < _BASE:
        return st.integers(0, high - low).map(lambda offset: low + offset)
    digits = st.tuples(integers(0, (high - low) // _BASE), integers(0, _BASE - 1))
    return digits.map(lambda pair: min(low + _BASE * pair[0] + pair[1], high))


SEEDS = integers(0, 2**16 - 1)


@dataclass(frozen=True, repr=False)
class TaskSet:
    """A sample that its ``repr`` rebuilds.

    Attributes
    ----------
    problem : LinearProblem
    seed : int
    defects : tuple of str
        Any of "one-row task", "all-zero task", "repeated rows" and "repeated column".
    X, y
        Fresh copies on each access: arrays, or lists if the sizes differ.
    basis : ndarray of shape (d, r)
        The truth.
    """

    problem: LinearProblem
    seed: int = 0
    defects: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"TaskSet({self.problem}, seed={self.seed}{f', defects={self.defects}' if self.defects else ''})"

    @cached_property
    def sample(self) -> LinearSample:
        return self.problem.sample(self.seed)

    @property
    def basis(self) -> Array:
        return self.sample.basis

    @property
    def X(self) -> Any:
        return self._spoiled(self.sample.X)

    @property
    def y(self) -> Any:
        return self._spoiled(self.sample.y)

    def _spoiled(self, tasks: Any) -> Any:
        for defect in self.defects:
            check_choice("A defect", defect, DEFECTS)
        as_list = isinstance(tasks, list) or "one-row task" in self.defects
        tasks = [np.array(task) for task in tasks] if as_list else np.array(tasks)
        if "one-row task" in self.defects:
            tasks[0] = tasks[0][:1]
        if "all-zero task" in self.defects:
            tasks[1][:] = 0
        if "repeated rows" in self.defects:
            tasks[2][:] = tasks[2][0]
        if "repeated column" in self.defects and tasks[0].ndim == 2:
            for task in tasks:
                task[:, -1] = task[:, 0]
        return tasks


@st.composite
def bases(draw: st.DrawFn, max_d: int = 10, max_rank: int = 4) -> Array:
    """Orthonormal (d, r) matrices with r < d. They shrink towards the first axes.

    Parameters
    ----------
    max_d, max_rank : int
    """
    d = draw(integers(2, max_d))
    return _frame(d, draw(SEEDS))[:, : draw(integers(1, min(max_rank, d - 1)))]


@st.composite
def subspace_pairs(draw: st.DrawFn, max_d: int = 10, max_rank: int = 4) -> tuple[Array, Array, Array]:
    """Two orthonormal bases of one rank, and their principal angles in rising order: 0, or from 1e-12 to pi/2.

    Parameters
    ----------
    max_d, max_rank : int
    """
    r = draw(integers(1, min(max_rank, max_d // 2)))
    frame = _frame(draw(integers(2 * r, max_d)), draw(SEEDS))
    any_angle = integers(1, _BASE**2).map(lambda steps: steps / _BASE**2 * np.pi / 2)
    angle = st.just(0.0) | st.just(np.pi / 2) | any_angle | integers(0, 12).map(lambda power: 10.0**-power)
    angles = np.sort(draw(st.lists(angle, min_size=r, max_size=r)))
    turned = frame[:, :r] * np.cos(angles) + frame[:, r : 2 * r] * np.sin(angles)
    return frame[:, :r], turned @ _frame(r, draw(SEEDS)), angles


def _frame(d: int, seed: int) -> Array:
    return np.linalg.qr(np.random.default_rng(seed).standard_normal((d, d)))[0] if seed else np.eye(d)


@st.composite
def problems(draw: st.DrawFn, max_d: int = 8, max_rank: int = 3, **fields: Any) -> LinearProblem:
    """Small problems with data enough for any sound estimator, the methods of moments included.

    Parameters
    ----------
    max_d, max_rank : int
    **fields
        Values, or strategies, for any of `LinearProblem`'s fields.
    """
    given: dict[str, Any] = {
        name: draw(own) if isinstance(own, st.SearchStrategy) else own for name, own in fields.items()
    }
    r = given["r"] = given.get("r") or draw(integers(1, min(max_rank, given.get("d", max_d) - 2)))
    drawn: dict[str, st.SearchStrategy] = {
        "d": integers(r + 2, max(max_d, r + 2)),
        "t": integers(12 * r, 12 * r + 20),
        "m": integers(20 * r, 20 * r + 20),
        "sigma": st.sampled_from([0.1, 0.0, 0.3]),
    }
    return LinearProblem(**given | {name: draw(own) for name, own in drawn.items() if name not in given})


@st.composite
def task_sets(
    draw: st.DrawFn, unequal: bool = False, ill_conditioned: bool = False, degenerate: bool = False, **fields: Any
) -> TaskSet:
    """Samples of `problems`, as `TaskSet`.

    Parameters
    ----------
    unequal : bool
        Let the tasks differ in size. ``X`` and ``y`` are then lists.
    ill_conditioned : bool
        Let kappa reach 10, and the features' condition number 10,000.
    degenerate : bool
        Let there be defects.
    **fields
        Passed to `problems`.
    """
    awkward: dict[str, Any] = {"size_spread": st.sampled_from([0.5, 1.0])} if unequal else {}
    if ill_conditioned:
        awkward |= {"kappa": st.sampled_from([1, 3, 10]), "feature_condition": st.sampled_from([100, 10_000])}
    defects = draw(st.lists(st.sampled_from(DEFECTS), unique=True, min_size=1)) if degenerate else ()
    return TaskSet(draw(problems(**awkward | fields)), draw(SEEDS), tuple(defects))


@st.composite
def episodes(draw: st.DrawFn, max_tasks: int = 20, max_d: int = 6) -> Episodes:
    """Support and query sets of linear tasks from a union of up to three lines or planes.

    There are at least three tasks: meta-training holds one out, and TSA-MAML makes two clusters of the rest.

    Parameters
    ----------
    max_tasks, max_d : int
    """
    ranks = tuple(draw(st.lists(integers(1, 2), min_size=1, max_size=3)))
    rows: dict[str, Any] = {name: draw(integers(1, 8)) for name in ("n_support", "n_query")}
    union = SubspaceUnion(d=draw(integers(max(ranks) + 1, max(max_d, 3))), ranks=ranks, **rows)
    return union.sample(draw(integers(3, max_tasks)), seed=draw(SEEDS))
