"""Parts that change the law of the features."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.signal import lfilter

from linmeta.core.arrays import Array
from linmeta.core.parameters import check_number
from linmeta.problems.draws import random_roots, whole_number
from linmeta.problems.linear import LinearProblem
from linmeta.problems.part import Draft, Part, Stage


@dataclass(frozen=True)
class TaskCovariances(Part):
    r"""The rows of task i are multiplied by :math:`\Sigma_i^{1/2}`, so that isotropic ones get covariance
    :math:`\Sigma_i`.

    Each :math:`\Sigma_i` has uniformly random axes, and eigenvalues that fall geometrically and average 1.

    Parameters
    ----------
    condition : float
        The condition number of each :math:`\Sigma_i`.
    families : int, optional
        The tasks share so many covariances, each picking one at random. The sample's ``truth`` then has each task's
        ``"family"``, and the ``"covariances"``. By default each task has its own.
    """

    condition: float = 10.0
    families: int | None = None

    def __post_init__(self) -> None:
        vars(self).update(condition=check_number("condition", self.condition, low=1))
        if self.families is not None:
            vars(self).update(families=whole_number("families", self.families))

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        d = draft.problem.d
        if self.families is None:
            for tasks, rows in draft.stacks():
                draft.X[rows] = draft.X[rows] @ random_roots(rng, len(tasks), d, self.condition)
            return
        roots = random_roots(draft.population, self.families, d, self.condition)
        family = rng.integers(self.families, size=draft.problem.t)
        for tasks, rows in draft.stacks():
            draft.X[rows] = draft.X[rows] @ roots[family[tasks]]
        draft.truth.update(family=family, covariances=roots @ roots)


@dataclass(frozen=True)
class TaskMeans(Part):
    r"""The rows of task i are shifted by its own :math:`\mu_i \sim N(0, s^2 I)`, which ``truth["means"]`` holds.

    Parameters
    ----------
    shift : float
        s, the standard deviation of each feature's mean over the tasks.
    """

    shift: float = 1.0

    stage: ClassVar[Stage] = Stage.SHIFT

    def __post_init__(self) -> None:
        vars(self).update(shift=check_number("shift", self.shift))

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        means = self.shift * rng.standard_normal(draft.coef.shape)
        for tasks, rows in draft.stacks():
            draft.X[rows] += means[tasks, None, :]
        draft.truth["means"] = means


@dataclass(frozen=True)
class DependentRows(Part):
    r"""Each task's rows are a stationary sequence: :math:`x_j = \rho x_{j-1} + \sqrt{1 - \rho^2} z_j`.

    The :math:`z_j` are the independent rows, whose covariance is kept. The noise stays independent of X.

    Parameters
    ----------
    correlation : float
        :math:`\rho`, from -1 to 1.
    """

    correlation: float = 0.9

    def __post_init__(self) -> None:
        vars(self).update(correlation=check_number("correlation", self.correlation, -1, 1))

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        correlate_in_tasks(draft, draft.X, self.correlation)


@dataclass(frozen=True)
class Autoregression(Part):
    r"""Each task is a time series whose features are its last responses: :math:`x_j = (y_{j-1}, \dots, y_{j-p})`.

    The noise thus feeds back into X, which biases least squares by order 1/m however many tasks there are. A task's
    first row is drawn as in the plain problem, and is the state that its series starts from.

    Parameters
    ----------
    persistence : float
        Each task's coefficients are scaled to this :math:`\ell_1` norm, which keeps them on their subspace. It is
        at most 1, so that no series explodes.
    lags : int, optional
        The order p. Only the first p features are lags, and the others stay as drawn. By default p = d.
    """

    persistence: float = 0.9
    lags: int | None = None

    stage: ClassVar[Stage] = Stage.FEEDBACK

    def __post_init__(self) -> None:
        vars(self).update(persistence=check_number("persistence", self.persistence, 0, 1, above=True))
        if self.lags is not None:
            vars(self).update(lags=whole_number("lags", self.lags))

    def check(self, problem: LinearProblem) -> None:
        if self.lags is not None and self.lags > problem.d:
            raise ValueError(f"lags must be at most d = {problem.d}; got {self.lags}.")

    def apply(self, draft: Draft, rng: np.random.Generator) -> None:
        lags = self.lags or draft.problem.d
        norms = np.abs(draft.coef).sum(axis=1, keepdims=True)
        draft.coef *= self.persistence / np.where(norms > 0, norms, 1)
        for tasks, rows in draft.stacks():
            X = draft.X[rows]
            coef = draft.coef[tasks]
            noise = draft.noise[rows]
            for j in range(1, rows.shape[1]):
                X[:, j, 0] = np.einsum("td,td->t", X[:, j - 1], coef) + noise[:, j - 1]
                X[:, j, 1:lags] = X[:, j - 1, : lags - 1]
            draft.X[rows] = X


def correlate_in_tasks(draft: Draft, values: Array, correlation: float) -> None:
    """Turn independent rows, in place, into a stationary AR(1) sequence in each task with the same variance."""
    for _, rows in draft.stacks():
        innovations = values[rows]
        innovations[:, 1:] *= math.sqrt(1 - correlation**2)  # the first row has the stationary variance as it is
        values[rows] = lfilter([1.0], [1.0, -correlation], innovations, axis=1)
