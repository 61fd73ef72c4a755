"""What a subspace estimator should do. Each property raises AssertionError if it does not."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from linmeta.core.arrays import Array
from linmeta.metrics import span, subspace_error
from linmeta.problems.few_shot import Tasks
from linmeta.problems.method import Estimator, Method
from linmeta.problems.recovery import basis_of, fit_subspace
from linmeta.testing.expectations import expect, no_global_generator
from linmeta.testing.strategies import TaskSet
from linmeta.testing.tasks import in_form_of, map_tasks, shuffle_rows


@dataclass(frozen=True)
class Trial:
    """An estimator on one task set."""

    estimator: Estimator
    case: TaskSet
    tolerance: float

    @property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.case.seed)

    def fit(self, X: Tasks | None = None, y: Tasks | None = None) -> Array:
        """The basis from the case's data, or from data given in its place. Its own randomness has one seed."""
        problem = self.case.problem
        parameters = {"rank": problem.r} if "rank" in Method(self.estimator).accepted else {}
        method = Method(self.estimator, parameters, copies=False)  # so that writing to the data shows
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit = fit_subspace(method, self.case.X if X is None else X, self.case.y if y is None else y, problem.r)
        return basis_of(fit, problem.d, problem.r).copy()

    def expect_same(self, first: Array, second: Array, change: str) -> None:
        gap = subspace_error(first, second)
        expect(gap <= self.tolerance, f"The subspace moved by {gap:.2g} when {change}.")


@dataclass(frozen=True)
class Property:
    """A named check, with the problems that it needs and, if it is costly, a fixed number of examples."""

    check: Callable[[Trial], None]
    fields: dict[str, Any] = field(default_factory=dict)
    examples: int | None = None


def valid_basis(trial: Trial) -> None:
    """The result is a finite real (d, rank) array with independent columns."""
    rank = span(trial.fit()).shape[1]
    expect(rank == trial.case.problem.r, f"The columns span {rank} dimensions, not {trial.case.problem.r}.")


def orthonormal(trial: Trial) -> None:
    """Its columns are orthonormal."""
    basis = trial.fit()
    gap = np.abs(basis.T @ basis - np.eye(basis.shape[1])).max()
    expect(gap <= trial.tolerance, f"basis.T @ basis is {gap:.2g} from the identity.")


def inputs_untouched(trial: Trial) -> None:
    """X and y are left as they were."""
    X, y = trial.case.X, trial.case.y
    trial.fit(X, y)
    for name, used, fresh in (("X", X, trial.case.X), ("y", y, trial.case.y)):
        expect(len(used) == len(fresh) and all(map(np.array_equal, used, fresh)), f"{name} was changed.")


def deterministic(trial: Trial) -> None:
    """The same data and seed give the same basis, and no global generator is used."""
    with no_global_generator():
        first = trial.fit()
    gap = np.abs(trial.fit() - first).max()
    expect(gap <= trial.tolerance / 1000, f"A second call gave a basis that differs by {gap:.2g}.")


def rotation_equivariant(trial: Trial) -> None:
    """Rotating the features rotates the subspace."""
    rotation = np.linalg.qr(trial.rng.standard_normal((trial.case.problem.d,) * 2))[0]
    rotated = trial.fit(X=map_tasks(lambda task: task @ rotation, trial.case.X))
    trial.expect_same(trial.fit(), rotation @ rotated, "the features were rotated, and the result turned back")


def task_order_invariant(trial: Trial) -> None:
    """The order of the tasks does not matter."""
    order = trial.rng.permutation(trial.case.problem.t)
    X, y = (in_form_of(tasks, [tasks[i] for i in order]) for tasks in (trial.case.X, trial.case.y))
    trial.expect_same(trial.fit(), trial.fit(X, y), "the tasks were shuffled")


def row_order_invariant(trial: Trial) -> None:
    """The order of a task's rows does not matter."""
    X, y = shuffle_rows(trial.case.X, trial.case.y, trial.rng)
    trial.expect_same(trial.fit(), trial.fit(X, y), "each task's rows were shuffled")


def scale_invariant(trial: Trial) -> None:
    """The units of y do not matter."""
    basis = trial.fit()
    for factor in (1e-3, 1e3):
        scaled = trial.fit(y=map_tasks(partial(np.multiply, factor), trial.case.y))
        trial.expect_same(basis, scaled, f"y was multiplied by {factor:g}")


def sign_invariant(trial: Trial) -> None:
    """The sign of y does not matter."""
    trial.expect_same(trial.fit(), trial.fit(y=map_tasks(np.negative, trial.case.y)), "y was negated")


def exact_recovery(trial: Trial) -> None:
    """Without noise the true subspace is found."""
    error = subspace_error(trial.fit(), trial.case.basis)
    expect(error <= trial.tolerance, f"Without noise the error is {error:.2g}.")


def consistent(trial: Trial) -> None:
    """With 64 times the tasks the error falls to under 0.4 of what it was. The usual rate gives 0.125."""
    errors = []
    for t in (32, 2048):
        # The mean over 8 samples has 24 degrees of freedom or more, so a sound estimator does not fail by chance.
        cases = [
            replace(trial.case, problem=replace(trial.case.problem, t=t), seed=trial.case.seed + i) for i in range(8)
        ]
        squares = [subspace_error(replace(trial, case=case).fit(), case.basis) ** 2 for case in cases]
        errors.append(np.sqrt(np.mean(squares)))
    expect(errors[1] < 0.4 * errors[0], f"The error is {errors[0]:.2g} with 32 tasks, and {errors[1]:.2g} with 2048.")


_PLAIN = (valid_basis, orthonormal, inputs_untouched, deterministic, task_order_invariant, row_order_invariant)
_SYMMETRIES = (rotation_equivariant, scale_invariant, sign_invariant)

PROPERTIES: dict[str, Property] = {check.__name__: Property(check) for check in (*_PLAIN, *_SYMMETRIES)} | {
    "exact_recovery": Property(exact_recovery, {"sigma": 0.0}),
    "consistent": Property(consistent, {"d": 5, "r": 2, "t": 32, "m": 30, "sigma": 0.3}, examples=1),
}
