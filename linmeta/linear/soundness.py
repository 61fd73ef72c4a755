"""Reasons not to trust a fit, however well its iteration converged."""

import math

import numpy as np
from scipy.linalg import lapack

from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.core.arrays import Array
from linmeta.data import Tasks
from linmeta.linear.whitening import Coordinates

_DEPENDENT = 1e-11  # a row depends on others if they leave less than this share of the largest squared length
_TRUSTED_AFTER = 3  # tasks of full rank, after which the others are taken to be so too


def determines_subspace(ranks: Array, rank: int, d: int, least_squares: bool = True) -> bool:
    """Whether tasks with so many independent rows give enough equations for the r (d - r) unknowns of a subspace.

    Least squares spends r rows of each task on its own coefficients. No task, however large, gives more than the
    d - r equations that put one vector in the subspace.
    """
    equations = np.clip(ranks - rank * least_squares, 0, d - rank).sum()
    unknowns = rank * (d - rank)
    # With none to spare there are several exact solutions, unless the equations are linear: r tasks known in full.
    return bool(equations > unknowns or unknowns == 0 or np.count_nonzero(ranks >= d) >= rank)


def undetermined(data: Tasks, coordinates: Coordinates, rank: int, least_squares: bool) -> str:
    """Why these data leave the subspace open, or "" if they do not."""
    d = coordinates.size
    ranks = np.minimum(data.sizes, d)
    may_repeat = not isinstance(data.X, ImplicitFeatures)  # Gaussian rows are independent
    if least_squares and may_repeat and determines_subspace(ranks, rank, d):
        ranks = _task_ranks(data, coordinates, rank)
    if determines_subspace(ranks, rank, d, least_squares):
        return ""
    if (count := np.count_nonzero(data.sizes)) < rank:
        return f"cannot determine {rank} directions from {count} tasks. Lower the rank."
    return (
        f"cannot determine a subspace of rank {rank} in {d} dimensions: the tasks have too few independent rows"
        f"{' beyond the rank' * least_squares} for its {rank * (d - rank)} unknowns. "
        "Lower the rank, or use EmpiricalBayes."
    )


def _task_ranks(data: Tasks, coordinates: Coordinates, rank: int) -> Array:
    """The independent rows in each task. They are counted only for as long as the count may matter."""
    d = coordinates.size
    ranks = np.minimum(data.sizes, d)
    candidates = np.flatnonzero(ranks > rank)
    spread = candidates[:: max(1, len(candidates) // _TRUSTED_AFTER)][:_TRUSTED_AFTER]
    if all(_task_rank(data, coordinates, task) == ranks[task] for task in spread):
        return ranks
    equations = 0
    for task in candidates.tolist():
        ranks[task] = _task_rank(data, coordinates, task)
        equations += max(ranks[task] - rank, 0)
        if equations > rank * (d - rank):
            break
    return ranks


def _task_rank(data: Tasks, coordinates: Coordinates, task: int) -> int:
    start, stop = data.offsets[task : task + 2]
    d = coordinates.size
    for stride in sorted({max(1, (stop - start) // (2 * d)), 1}, reverse=True):  # in a long task, a few rows may do
        rows = coordinates.pull(data.rows(np.arange(start, stop, stride)).T.astype(np.float64)).T
        gram = rows @ rows.T if len(rows) < d else rows.T @ rows
        found = int(lapack.dpstrf(gram, tol=_DEPENDENT * gram.diagonal().max())[2])
        if found == len(gram):
            break
    return found


def worse_than_the_mean(data: Tasks, coordinates: Coordinates, rank: int, loss: float) -> str:
    """A complaint if each task's own least squares, whose loss is given, explains less than the mean of y."""
    y = data.targets
    variance = float(y.var())
    # Small tasks fit much of anything, so the residuals are judged by the degrees of freedom left to them.
    freedom = max(int(np.maximum(data.sizes - rank, 0).sum()), 1)
    expected = variance * min(len(y), freedom + 4 * math.sqrt(2 * freedom))  # four standard errors above
    rounding = coordinates.precision * len(y) * (variance + float(y.mean()) ** 2)
    if 2 * loss <= expected + rounding:
        return ""
    return (
        "explains less than the mean of y does. It fits no intercept: centre y, or add a column of ones to X and "
        "one to the rank, or use EmpiricalBayes."
    )
