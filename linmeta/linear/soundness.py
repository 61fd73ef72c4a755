"""Reasons not to trust a fit, however well its iteration converged."""

import math

import numpy as np
from scipy.linalg import lapack

from linmeta.backends.cpu.linear.summaries import summarise
from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Array
from linmeta.data import Tasks
from linmeta.linear.whitening import Coordinates

_DEPENDENT = 1e-11  # a row depends on others if they leave less than this share of the largest squared length
_TRUSTED_AFTER = 3  # tasks of full rank, after which the others are taken to be so too
_ALWAYS_COUNTED = 24  # independent rows of a task
_SPARE = 4  # times a task's share of the equations


def determines_subspace(ranks: Array, rank: int, d: int, least_squares: bool = True) -> bool:
    """Whether tasks with so many independent rows give enough equations for the r (d - r) unknowns of a subspace.

    Least squares spends r rows of each task on its own coefficients. No task, however large, gives more than the
    d - r equations that put one vector in the subspace.
    """
    equations = _equations(ranks, rank, d, least_squares)
    unknowns = rank * (d - rank)
    # With none to spare there are several exact solutions, unless the equations are linear: r tasks known in full.
    return bool(equations > unknowns or unknowns == 0 or np.count_nonzero(ranks >= d) >= rank)


def _equations(ranks: Array, rank: int, d: int, least_squares: bool) -> int:
    useful = np.maximum(ranks, rank) - rank if least_squares else ranks
    return int(np.minimum(useful, d - rank).sum())


def undetermined(backend: Backend, coordinates: Coordinates, rank: int, least_squares: bool) -> str:
    """Why these data leave the subspace open, or "" if they do not."""
    data = backend.tasks
    d = coordinates.size
    ranks = np.minimum(data.sizes, d)
    if determines_subspace(ranks, rank, d, least_squares):
        may_repeat = not isinstance(data.X, ImplicitFeatures)  # Gaussian rows are independent
        if not (least_squares and may_repeat) or _rows_are_independent_enough(data, coordinates, rank, ranks):
            return ""
    if (count := np.count_nonzero(data.sizes)) < rank:
        return f"cannot determine {rank} directions from {count} tasks. Lower the rank."
    return (
        f"cannot determine a subspace of rank {rank} in {d} dimensions: the tasks have too few independent rows"
        f"{' beyond the rank' * least_squares} for its {rank * (d - rank)} unknowns. "
        "Lower the rank, or use EmpiricalBayes."
    )


def _rows_are_independent_enough(data: Tasks, coordinates: Coordinates, rank: int, ranks: Array) -> bool:
    """`determines_subspace` with the tasks' true ranks, which are counted only for as long as they may matter."""
    d = coordinates.size
    unknowns = rank * (d - rank)
    (candidates,) = (ranks > rank).nonzero()
    # A wide task's rank takes longer to find than a pass does, and is not needed beyond several times its share.
    most = max(_ALWAYS_COUNTED, rank + _SPARE * unknowns // max(len(candidates), 1))
    if most >= d or not determines_subspace(np.minimum(ranks, most), rank, d):
        most = d
    spread = candidates[:: max(1, len(candidates) // _TRUSTED_AFTER)][:_TRUSTED_AFTER].tolist()
    if all(_task_rank(data, coordinates, task, most) >= min(ranks[task], most) for task in spread):
        return True
    ranks = ranks.copy()
    equations = 0
    for task in candidates.tolist():
        ranks[task] = _task_rank(data, coordinates, task, d)
        equations += max(ranks[task] - rank, 0)
        if equations > unknowns:
            break
    return determines_subspace(ranks, rank, d)


def _task_rank(data: Tasks, coordinates: Coordinates, task: int, enough: int) -> int:
    """The independent rows of a task, or at least ``enough`` of them."""
    start, stop = data.offsets[task : task + 2].tolist()
    for stride in max(1, (stop - start) // (2 * enough)), 1:  # in a long task, a few rows may do
        rows = coordinates.pull(data.rows(np.arange(start, stop, stride)).T.astype(np.float64, copy=False)).T
        gram = rows.dot(rows.T) if len(rows) < coordinates.size else rows.T.dot(rows)
        found = int(lapack.dpstrf(gram, _DEPENDENT * max(gram.diagonal().tolist()))[2])
        if found >= enough or stride == 1:
            break
    return found


def worse_than_the_mean(data: Tasks, coordinates: Coordinates, rank: int, loss: float) -> str:
    """A complaint if each task's own least squares, whose loss is given, explains less than the mean of y."""
    y = data.targets
    _, sum_of_squares, variance = summarise(y)
    # Small tasks fit much of anything, so the residuals are judged by the degrees of freedom left to them.
    freedom = max(len(y) - int(np.minimum(data.sizes, rank).sum()), 1)
    expected = variance * min(len(y), freedom + 4 * math.sqrt(2 * freedom))  # four standard errors above
    rounding = coordinates.precision * sum_of_squares
    if 2 * loss <= expected + rounding:
        return ""
    return (
        "explains less than the mean of y does. It fits no intercept: centre y, or add a column of ones to X and "
        "one to the rank, or use EmpiricalBayes."
    )
