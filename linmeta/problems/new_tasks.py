"""What a subspace is worth on tasks that its estimator has not seen."""

import dataclasses
import math
from typing import Any

import numpy as np

from linmeta.core.arrays import Array, to_host
from linmeta.core.parameters import check_count
from linmeta.metrics import span
from linmeta.problems.composed import ComposedProblem
from linmeta.problems.part import Part

_QUERIES = 20  # rows of a new task on which its risk is measured; they add a tenth to the variance of a task's risk


def excess_risk(
    basis: Array, true_basis: Array, *, problem: Any, seed: int, shots: int = 10, n_tasks: int = 500
) -> float:
    r"""A metric for `sweep`: :math:`E (x^T \hat w - x^T w)^2` on new tasks, after least squares within the subspace.

    For Gaussian features its mean is :math:`b^2 + (b^2 + \sigma^2) r / (\text{shots} - r - 1)`, where :math:`b^2` is
    the mean square of the signal that the subspace misses. With under r + 2 shots it is infinite.

    Parameters
    ----------
    basis, true_basis, problem, seed
        Given by `sweep`. The problem needs fields ``t`` and ``m``, and its samples the true ``coef``. One seed must
        give the same subspace whatever t and m are.
    shots : int
        The rows that a new task is fitted to. ``vary`` can name it.
    n_tasks : int
        The number of new tasks.
    """
    shots = check_count("shots", shots)
    count = check_count("n_tasks", n_tasks)
    if count == problem.t:  # the same seed and number of tasks would draw the training tasks again
        count += 1
    new = dataclasses.replace(_without_size_parts(problem), t=count, m=shots + _QUERIES).sample(seed)
    if not (hasattr(new, "coef") and np.allclose(to_host(new.basis), to_host(true_basis))):
        raise ValueError("excess_risk needs samples that have coef, and whose basis does not change with t and m.")
    basis = span(basis)
    risks = []
    for X, y, coef in zip(new.X, new.y, new.coef, strict=True):
        if len(y) > shots:  # sizes may vary
            fitted = basis @ np.linalg.lstsq(X[:shots] @ basis, y[:shots], rcond=None)[0]
            risks.append(np.mean((X[shots:] @ (fitted - coef)) ** 2))
    return float(np.mean(risks))


def _without_size_parts(problem: Any) -> Any:
    """Parts that only set the sizes describe the training tasks. A new task has ``shots`` rows."""
    if not isinstance(problem, ComposedProblem):
        return problem
    return dataclasses.replace(problem, parts=[part for part in problem.parts if type(part).apply is not Part.apply])


excess_risk.ceiling = math.inf  # type: ignore[attr-defined]
