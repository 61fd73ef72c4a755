"""The task-level operations as array expressions, on a batch of tasks padded to one length.

Each returns its sums over the tasks, then its results for each task. Every argument may have further leading
axes, which is how several trials go through at once.
"""

from types import ModuleType
from typing import NamedTuple

from linmeta.backends.linear import SINGULAR, WELL_CONDITIONED
from linmeta.core.arrays import Array

Results = tuple[tuple[Array, ...], tuple[Array, ...]]


class Batch(NamedTuple):
    xp: ModuleType
    X: Array  # (..., b, m, d); padding repeats a row, so products with it need masking
    y: Array  # (..., b, m), 0 for padding
    present: Array  # (..., b, m): 1 for a task's own rows, 0 for padding

    def swap(self, matrices: Array) -> Array:
        return self.xp.moveaxis(matrices, -1, -2)

    def as_float(self, array: Array) -> Array:
        return self.xp.asarray(array, dtype=self.xp.float64)

    def times(self, first: Array, second: Array) -> Array:
        """A product in X's precision, returned in float64."""
        return self.as_float(self.xp.asarray(first, dtype=self.X.dtype) @ self.xp.asarray(second, dtype=self.X.dtype))

    def rows(self, array: Array) -> Array:
        """(..., b, m, k) as (..., b * m, k)."""
        return self.xp.reshape(array, (*array.shape[:-3], -1, array.shape[-1]))

    def project(self, U: Array) -> Array:
        """``X_i U``."""
        flat = self.times(self.rows(self.X), U)
        return self.xp.reshape(flat, (*self.y.shape, U.shape[-1])) * self.present[..., None]

    def back(self, values: Array) -> Array:
        """``X_i' values_i``."""
        return self.times(values[..., None, :], self.X)[..., 0, :]

    def back_all(self, values: Array) -> Array:
        """The sum of ``X_i' values_i``, for matrices of values."""
        return self.times(self.swap(self.rows(self.X)), self.rows(values))

    def total(self, values: Array) -> Array:
        return self.xp.sum(values, axis=(-2, -1))


def _apply(matrices: Array, vectors: Array) -> Array:
    return (matrices @ vectors[..., None])[..., 0]


def _min_norm(b: Batch, Z: Array) -> tuple[Array, Array]:
    """Minimum-norm solutions, and the Gram eigenvalues. By eigh, since GPU solvers accept singular input."""
    values, vectors = b.xp.linalg.eigh(b.swap(Z) @ Z)
    regular = b.as_float(values > SINGULAR * values[..., -1:])
    along = _apply(b.swap(vectors), _apply(b.swap(Z), b.y)) * regular / (values * regular + (1 - regular))
    return _apply(vectors, along), values


def _pass_sums(b: Batch, errors: Array, used: Array, v: Array) -> tuple[Array, Array, Array]:
    counts = b.xp.sum(used, axis=-1, keepdims=True)
    return b.total(errors * errors) / 2, b.swap(b.back(errors)) @ v, b.swap(v * counts) @ v


def cross(b: Batch) -> Results:
    return (b.xp.sum(b.back(b.y), axis=-2),), ()


def _crosses(b: Batch, transform: Array | None) -> Array:
    return b.back(b.y) if transform is None else b.back(b.y) @ transform


def cross_squares(b: Batch, transform: Array | None, weights: Array) -> Results:
    crosses = _crosses(b, transform)
    return (b.xp.sum(crosses, axis=-2), b.xp.sum(crosses * crosses * weights[..., None], axis=-2)), ()


def task_moment(b: Batch, transform: Array | None, weights: Array) -> Results:
    crosses = _crosses(b, transform)
    return (b.swap(crosses * weights[..., None]) @ crosses,), ()


def moment_product(b: Batch, P: Array, task_weights: Array, row_weights: Array) -> Results:
    Z = b.project(P)
    along = (b.y * task_weights[..., None])[..., None, :] @ Z
    return (b.back_all(row_weights[..., None] * Z + b.y[..., None] * along),), ()


def solve(b: Batch, U: Array) -> Results:
    return (), (_min_norm(b, b.project(U))[0],)


def least_squares(b: Batch, U: Array, *, split: bool, select: bool) -> Results:
    xp = b.xp
    Z = b.project(U)
    fitted = used = b.present
    if split:
        ranks = xp.arange(1, Z.shape[-2] + 1, dtype=xp.float64)
        fitted = b.as_float(2 * ranks <= xp.sum(used, axis=-1, keepdims=True))
        used = used - fitted
    v, values = _min_norm(b, Z * fitted[..., None] if split else Z)
    kept: tuple[Array, ...] = ()
    if select:
        count = xp.sum(fitted, axis=-1)
        lowest, highest = WELL_CONDITIONED
        keep = b.as_float((values[..., 0] > lowest * count) & (values[..., -1] < highest * count))
        v = v * keep[..., None]
        used = used * keep[..., None]
        kept = (keep,)
    return _pass_sums(b, (b.y - _apply(Z, v)) * used, used, v), (v, *kept)


def joint_descent(b: Batch, U: Array, v: Array) -> Results:
    Z = b.project(U)
    errors = b.y - _apply(Z, v)
    return _pass_sums(b, errors, b.present, v), (_apply(b.swap(Z), errors),)


def normal_product(b: Batch, P: Array, v: Array) -> Results:
    return (b.swap(b.back(_outputs(b, P, v))) @ v,), ()


def _outputs(b: Batch, U: Array, v: Array) -> Array:
    return b.times(b.X, (v @ b.swap(U))[..., None])[..., 0] * b.present


class Posterior(NamedTuple):
    """Each task's posterior in the random-effects model, in the notation of `Marginal`."""

    Z: Array
    z: Array
    P: Array
    errors: Array
    learned: Array  # the diagonal of I - P, without the cancellation
    free: Array  # f


def posterior(b: Batch, model: Array, variance: Array, counts: Array) -> Posterior:
    xp = b.xp
    projected = b.project(model)
    r = model.shape[-1] - 1
    Z = projected[..., :r]
    centred = b.y - projected[..., r]
    noise = variance[..., None, None, None]
    gram = b.swap(Z) @ Z
    inverse = xp.linalg.inv(gram + noise * xp.eye(r, dtype=xp.float64))
    z = _apply(inverse, _apply(b.swap(Z), centred))
    learned = xp.sum(gram * inverse, axis=-1)
    free = counts - xp.sum(learned, axis=-1)
    return Posterior(Z, z, noise * inverse, centred - _apply(Z, z), learned, (free + xp.abs(free)) / 2)


def marginal_sums(b: Batch, tasks: Posterior, shares: Array | None = None) -> tuple[Array, ...]:
    """The sums of `Marginal`, in its order. ``shares`` is a weight for each task."""

    def weighed(values: Array) -> Array:
        if shares is None:
            return values
        return values * b.xp.reshape(shares, shares.shape + (1,) * (values.ndim - shares.ndim))

    xp = b.xp
    Z, z, P, errors, learned, free = tasks
    free = weighed(free)[..., None]
    identity = xp.eye(z.shape[-1], dtype=xp.float64)
    u = xp.concatenate([z, xp.ones_like(free)], axis=-1)
    weights = errors[..., None] * u[..., None, :] - xp.concatenate([Z @ P, xp.zeros_like(b.y)[..., None]], axis=-1)
    return (
        b.back_all(weighed(weights)),
        b.swap(weighed(u)) @ u,
        b.swap(u * free) @ u,
        xp.sum(weighed(learned[..., None] * identity - P * (1 - identity)), axis=-3),
        xp.sum(P * free[..., None], axis=-3),
        b.total(weighed(errors) * errors),
        b.total(free),
        -xp.sum(weighed(xp.linalg.slogdet(P)[1]), axis=-1),
    )


def weighted_marginal(b: Batch, model: Array, variance: Array, shares: Array) -> Results:
    return marginal_sums(b, posterior(b, model, variance, b.xp.sum(b.present, axis=-1)), shares), ()


def deviances(b: Batch, model: Array, variance: Array) -> Results:
    xp = b.xp
    tasks = posterior(b, model, variance, b.xp.sum(b.present, axis=-1))
    misfit = xp.sum(tasks.errors * tasks.errors, axis=-1) / variance[..., None] + xp.sum(tasks.z * tasks.z, axis=-1)
    return (), (misfit - xp.linalg.slogdet(tasks.P)[1],)


def marginal(b: Batch, model: Array, variance: Array, *, covariances: bool) -> Results:
    tasks = posterior(b, model, variance, b.xp.sum(b.present, axis=-1))
    return marginal_sums(b, tasks), (tasks.z, tasks.P) if covariances else (tasks.z,)
