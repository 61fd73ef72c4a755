"""The back end on an implicit X. A pass forms Z = X U, runs the compiled operation on Z, and multiplies by X' once."""

from dataclasses import replace

import numpy as np

from linmeta.backends.cpu.linear.backend import CompiledBackend
from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.backends.implicit.vectors import PAGE
from linmeta.backends.linear import Backend, Marginal, Pass
from linmeta.core.arrays import Array, read_only
from linmeta.core.threads import default_threads
from linmeta.data import Tasks


class ImplicitBackend(Backend):
    """Every operation is exact but the two sums of squared entries, which give their means under the law.

    Those two serve only the tests for scaled, correlated or grouped features, whose answers the law gives. Arrays with
    a value for each row are held transposed, as (k, rows).
    """

    def __init__(self, tasks: Tasks, intercept: bool = False, n_threads: int | None = None) -> None:
        self.n_threads = n_threads or default_threads()
        self.X: ImplicitFeatures = tasks.X
        super().__init__(tasks, intercept)

    def on(self, tasks: Tasks) -> Backend:
        return ImplicitBackend(tasks, self.intercept, self.n_threads)

    def features_of(self, rows: Array, offsets: Array) -> ImplicitFeatures:
        return self.X.part(rows, np.diff(offsets))

    def _choose(self, chosen: Array) -> None:
        super()._choose(chosen)
        self._offsets = np.concatenate(([0], self.sizes.cumsum()))
        self._rows: slice | Array = slice(None)  # those of the chosen tasks
        self._features = self.X
        if not np.array_equal(chosen, np.arange(len(self.tasks))):
            self._rows = np.arange(self._offsets[-1]) + self._each_row(self.starts - self._offsets[:-1])
            self._features = self.X.part(self._rows, self.sizes)

    @property
    def _y(self) -> Array:
        return self.tasks.targets[self._rows]

    def _each_row(self, by_task: Array) -> Array:
        return np.repeat(by_task.T, self.sizes, axis=-1)

    def _project(self, U: Array) -> Array:
        """``X U``."""
        Z = self._features.times(U[: self.tasks.n_features].T, self.n_threads)
        return Z + U[-1][:, None] if self.intercept else Z

    def _back(self, values: Array) -> Array:
        """``X' values``."""
        products = self._features.transposed_times(values, self.n_threads).T
        return np.vstack((products, values.sum(axis=1))) if self.intercept else products

    def _compiled(self, Z: Array) -> Backend:
        """The chosen tasks with the features Z. There, the identity is the basis that U is here."""
        X = Z.T if Z.flags.f_contiguous else np.stack(list(Z), axis=1)  # faster than NumPy's transposing copy
        tasks = replace(self.tasks, X=read_only(X), y=read_only(self._y), offsets=self._offsets)
        return CompiledBackend(tasks, n_threads=self.n_threads)

    def _task_products(self, Z: Array) -> Array:
        """``Z_i' y_i`` for each task, which is the descent in V at V = 0."""
        return np.asarray(self._compiled(Z).joint_descent(np.eye(len(Z)), np.zeros((len(self.sizes), len(Z)))).V)

    def column_squares(self) -> Array:
        return self.X.shape[0] * self.X.variances()

    def cross(self) -> Array:
        return self._back(self._y[None])[:, 0]

    def cross_squares(self, weights: Array, transform: Array | None = None) -> tuple[Array, Array]:
        d = self.tasks.n_features
        energy = np.sum(self._each_row(weights) * self._y**2)
        squares = energy * self.X.variances(None if transform is None else transform[:d])
        if self.intercept:
            of_constant = np.sum(weights * self._task_products(np.ones((1, self._offsets[-1])))[:, 0] ** 2)
            if transform is None:
                squares = np.append(squares, of_constant)
            else:
                squares = squares + of_constant * transform[d] ** 2
        cross = self.cross()
        return (cross if transform is None else cross @ transform), squares

    def _in_full(self) -> Backend:
        """A matrix of moments takes all d directions, so X may as well be formed."""
        self.X.check_room(self.width)
        X = np.empty((self._offsets[-1], self.width))
        for start in range(0, self.width, PAGE):
            count = min(PAGE, self.width - start)
            X[:, start : start + count] = self._project(np.eye(self.width, count, -start)).T
        return self._compiled(X.T)

    def row_moment(self, weights: Array | None = None, transform: Array | None = None) -> Array:
        return self._in_full().row_moment(None if weights is None else weights[self._rows], transform)

    def task_moment(self, weights: Array, transform: Array | None = None) -> Array:
        return self._in_full().task_moment(weights, transform)

    def moment_product(self, P: Array, row_weights: Array, task_weights: Array) -> Array:
        Z = self._project(P)
        values = self._each_row(self._task_products(Z) * task_weights[:, None])
        values *= self._y
        Z *= row_weights[self._rows]
        values += Z
        return self._back(values)

    def solve(self, U: Array) -> Array:
        return np.asarray(self._compiled(self._project(U)).solve(np.eye(U.shape[1])))

    def _descent(self, Z: Array, V: Array, split: bool = False) -> Array:
        """The sum of ``X_i' e_i v_i'``."""
        values = self._each_row(V)
        errors = self._y - np.einsum("kn,kn->n", Z, values)
        if split:
            errors *= np.arange(len(errors)) >= self._each_row(self._offsets[:-1] + self.sizes // 2)
        values *= errors
        return self._back(values)

    def least_squares(self, U: Array, split: bool = False, select: bool = False) -> Pass:
        Z = self._project(U)
        state = self._compiled(Z).least_squares(np.eye(len(Z)), split, select)
        return state._replace(descent=self._descent(Z, state.V, split))

    def joint_descent(self, U: Array, V: Array) -> Pass:
        Z = self._project(U)
        state = self._compiled(Z).joint_descent(np.eye(len(Z)), V)
        return state._replace(descent=self._descent(Z, V))

    def normal_product(self, P: Array, V: Array) -> Array:
        values = self._each_row(V)
        values *= np.einsum("kn,kn->n", self._project(P), values)
        return self._back(values)

    def _marginal_terms(self, Z: Array, variance: float) -> tuple[Marginal, Array]:
        """The pass on Z, and the values ``e_i u_i' - [Z_i P_i, 0]`` that X' turns into its descent."""
        sums = self._compiled(Z).marginal(np.eye(len(Z)), variance, covariances=True)
        values = self._each_row(np.column_stack((sums.means, np.ones(len(self.sizes)))))
        values *= self._y - np.einsum("kn,kn->n", Z, values)
        for column in range(len(Z) - 1):
            values[column] -= np.einsum("kn,kn->n", Z[:-1], self._each_row(sums.covariances[:, column]))
        return sums, values

    def marginal(self, model: Array, variance: float, covariances: bool = False) -> Marginal:
        sums, values = self._marginal_terms(self._project(model), variance)
        return sums._replace(descent=self._back(values))

    def weighted_marginal(self, model: Array, variance: float, weights: Array) -> Marginal:
        Z = self._project(model)
        values = self._marginal_terms(Z, variance)[1] * self._each_row(weights)
        sums = self._compiled(Z).weighted_marginal(np.eye(len(Z)), variance, weights)
        return sums._replace(descent=self._back(values))

    def deviances(self, model: Array, variance: float) -> Array:
        return self._compiled(self._project(model)).deviances(np.eye(model.shape[1]), variance)

    def predict(self, U: Array, V: Array, positions: Array) -> Array:
        return np.asarray(np.einsum("kn,kn->n", self._project(U), self._each_row(V[positions])))
