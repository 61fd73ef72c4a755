"""Linear regression tasks that share a subspace, with their ground truth."""

import math
from dataclasses import MISSING, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from linmeta.backends.choose import backend_on
from linmeta.backends.devices import Device, explain_memory_errors, find_device
from linmeta.core.arrays import Array, as_floats, namespace, read_only
from linmeta.core.memory import check_memory
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import Tasks
from linmeta.metrics import span
from linmeta.problems.draws import draw, fill_normal, stream

_BASIS, _SIZES, _VECTORS, _FEATURES, _NOISE, _ROTATION = range(1, 7)
_CLUSTER_SPREAD = 0.2
SMALLER_SAMPLES = "Lower t, m or d, use dtype='float32', or use SimulatedAltMinGD, which draws no X."


@dataclass(frozen=True, repr=False)
class LinearProblem:
    r"""Tasks :math:`y = x^T U v_i + \sigma \varepsilon`, with U a uniformly random orthonormal d x r matrix.

    Parameters
    ----------
    d, r, t : int
        Features, rank and tasks.
    m : int or sequence of t ints
        Samples in each task.
    sigma : float
    kappa : float
        The condition number of :math:`E[v v^T]`, whose eigenvalues fall geometrically and sum to 1.
    task_vectors : {"gaussian", "unit", "clustered", "heavy"}
        The law of v: Gaussian; of norm 1; around the 2 r points on the axes; or Student's t with 3 degrees of
        freedom. "gaussian" with ``kappa=1`` is :math:`N(0, I/r)`.
    duplicates : float
        The share of tasks that all have the same :math:`v = e_1`, which lowers the diversity.
    size_spread : float
        Sizes are uniform on the integers in ``m * (1 +- size_spread)``, and at least 1.
    feature_condition : float
        The condition number of the features' covariance, whose axes are random and whose mean eigenvalue is 1.
    covariance : array of shape (d, d), optional
        That covariance itself.
    feature_dof, noise_dof : float
        If finite (and above 2), draws are Student's t with so many degrees of freedom, scaled to variance 1.
    dtype : {"float64", "float32"}
        Of X.
    """

    d: int
    r: int
    t: int
    m: Any
    sigma: float = 0.0
    kappa: float = 1.0
    task_vectors: Literal["gaussian", "unit", "clustered", "heavy"] = "gaussian"
    duplicates: float = 0.0
    size_spread: float = 0.0
    feature_condition: float = 1.0
    covariance: Any = None
    feature_dof: float = math.inf
    noise_dof: float = math.inf
    dtype: Any = "float64"

    limit_name: ClassVar[str] = "Cram\u00e9r\u2013Rao limit"

    def __post_init__(self) -> None:
        # Values are stored in one form, so that equal problems compare, hash and print as equal.
        clean: dict[str, Any] = {name: _whole(name, getattr(self, name)) for name in "drt"}
        check_count("r", clean["r"], 1, clean["d"])
        clean["m"] = tuple(_whole("m", size) for size in self.m) if np.ndim(self.m) else _whole("m", self.m)
        if np.ndim(self.m) and (len(self.m) != self.t or self.size_spread):
            raise ValueError(f"A list for m needs t = {self.t} sizes and no size_spread; it has {len(self.m)}.")
        ranges = {"sigma": (0,), "kappa": (1,), "duplicates": (0, 1), "size_spread": (0, 1), "feature_condition": (1,)}
        clean |= {name: check_number(name, getattr(self, name), *ends) for name, ends in ranges.items()}
        for name in ("feature_dof", "noise_dof"):
            if getattr(self, name) != math.inf:
                clean[name] = check_number(name, getattr(self, name), 2, above=True)
        check_choice("task_vectors", self.task_vectors, ("gaussian", "unit", "clustered", "heavy"))
        clean["dtype"] = np.dtype(self.dtype).name
        check_choice("dtype", clean["dtype"], ("float64", "float32"))
        if self.covariance is not None:
            clean["covariance"] = tuple(map(tuple, self._checked_covariance().tolist()))
        vars(self).update(clean)

    def _checked_covariance(self) -> Array:
        matrix = as_floats(self.covariance, "covariance").astype(np.float64)
        if self.feature_condition != 1:
            raise ValueError("Give covariance or feature_condition, not both.")
        if matrix.shape != (self.d, self.d) or not np.isfinite(matrix).all():
            raise ValueError(f"covariance must be a finite {self.d} x {self.d} matrix; it has shape {matrix.shape}.")
        noise = 1e-6 * np.abs(matrix).max()
        if np.abs(matrix - matrix.T).max() > noise or np.linalg.eigvalsh(matrix)[0] < -noise:
            raise ValueError("covariance must be symmetric and positive semidefinite.")
        return matrix

    def __repr__(self) -> str:
        changed = [own.name for own in fields(self) if own.default is MISSING or getattr(self, own.name) != own.default]
        shown = {name: repr(getattr(self, name)) for name in changed}
        return f"LinearProblem({', '.join(f'{k}={v if len(v) < 60 else chr(8230)}' for k, v in shown.items())})"

    @property
    def nbytes(self) -> int:
        """The memory that a sample takes."""
        rows = sum(self.m) if isinstance(self.m, tuple) else self.t * self.m
        return int(rows * (self.d * np.dtype(self.dtype).itemsize + 24) + 8 * self.t * self.r)

    @property
    def strengths(self) -> Array:
        """The eigenvalues of :math:`E[v v^T]` without the duplicates."""
        values = self.kappa ** (-np.arange(self.r) / max(self.r - 1, 1))
        return values / values.sum()

    @property
    def limit(self) -> float:
        r"""The Cramer-Rao limit of the error (see `LinearSample.limit`) at the expected :math:`V^T V`.

        It is NaN unless m > r and the features are isotropic.
        """
        moments = (1 - self.duplicates) * self.strengths + self.duplicates * (np.arange(self.r) == 0)
        return _limit(self, self.t * np.maximum(np.subtract(self.m, self.r), 0).mean() * moments)

    def true_basis(self, seed: int) -> Array:
        """The U of ``sample(seed)``."""
        return np.linalg.qr(stream(seed, _BASIS).standard_normal((self.d, self.r)))[0]

    def draw_vectors(self, rng: np.random.Generator, count: int) -> Array:
        """``count`` task vectors, the duplicates last."""
        V, r = np.empty((count, self.r)), self.r
        fill_normal(rng, V.reshape(-1))
        if self.task_vectors == "unit":  # Dirichlet squares give norm 1 and the moments at once
            squares = V**2 if self.kappa == 1 else rng.dirichlet(r * self.strengths / 2, count)
            V = np.copysign(np.sqrt(squares / squares.sum(axis=1, keepdims=True)), V)
        else:
            if self.task_vectors == "heavy":
                V /= np.sqrt(rng.chisquare(3, (count, 1)))
            elif self.task_vectors == "clustered":
                centres = math.sqrt(r * (1 - _CLUSTER_SPREAD**2)) * np.vstack((np.eye(r), -np.eye(r)))
                V = centres[rng.integers(2 * r, size=count)] + _CLUSTER_SPREAD * V
            V *= np.sqrt(self.strengths)
        V[count - round(self.duplicates * count) :] = np.arange(r) == 0
        return V

    def _mixing(self, seed: int) -> Array | None:
        """A matrix A such that the rows of ``Z A`` have the features' covariance."""
        if self.covariance is not None:
            values, axes = np.linalg.eigh(self.covariance)
            values = np.where(values > self.d * 1e-16 * values[-1], values, 0)
        elif self.feature_condition > 1:
            values = np.geomspace(1, 1 / self.feature_condition, self.d)
            values /= values.mean()
            axes = np.linalg.qr(stream(seed, _ROTATION).standard_normal((self.d, self.d)))[0]
        else:
            return None
        return np.asarray(axes * np.sqrt(values) @ axes.T, dtype=self.dtype)

    def sample(
        self, seed: int | np.random.Generator | None = None, *, basis: Any = None, device: str | Device | None = None
    ) -> "LinearSample":
        """Draw the tasks.

        Parameters
        ----------
        seed : int or numpy.random.Generator, optional
            Problems of the same d, t and m share their draws under one seed. Those of the same d and r share U.
        basis : array of shape (d, r), optional
            Draw the tasks on this subspace.
        device : {None, "cpu", "cuda"}
            With "cuda", X is drawn on the GPU, from another random stream, and X and y are CuPy arrays.
        """
        if seed is None or isinstance(seed, np.random.Generator):
            seed = int(np.random.default_rng(seed).integers(2**63))
        seed, where = check_count("seed", seed, 0), find_device(device)
        if self.nbytes > 2**28 and (where is None or where.name != "cuda"):
            check_memory(self.nbytes, f"A sample of {self}", advice=SMALLER_SAMPLES)
        U = self.true_basis(seed) if basis is None else span(basis, "basis")
        if U.shape != (self.d, self.r):
            raise ValueError(f"basis must span {self.r} of {self.d} dimensions; its span has shape {U.shape}.")
        sizes = np.full(self.t, self.m)
        if self.size_spread:
            reach = int(self.m * self.size_spread)
            sizes = np.maximum(sizes + stream(seed, _SIZES).integers(-reach, reach + 1, self.t), 1)
        offsets, rows = np.concatenate(([0], np.cumsum(sizes))), int(sizes.sum())
        V = self.draw_vectors(stream(seed, _VECTORS, self.t), self.t)
        with explain_memory_errors():
            X = draw((seed, _FEATURES, self.t, rows, self.d), (rows, self.d), self.feature_dof, self.dtype, where)
            xp, step = namespace(X), max(256, 2**21 // self.d)
            if (mixing := self._mixing(seed)) is not None:
                mixing = xp.asarray(mixing)
                for start in range(0, rows, step):
                    own = slice(start, min(rows, start + step))
                    X[own, :] = X[own, :] @ mixing
            form: Any = "list" if self.size_spread or isinstance(self.m, tuple) else "stack"
            tasks = Tasks(read_only(X) if xp is np else X, None, offsets, None, None, None, form)
            y = backend_on(tasks, None if xp is np else where).predict(U, V, np.arange(self.t))
            y += self.sigma * draw((seed, _NOISE, self.t, rows), (rows,), self.noise_dof, "float64")
            return LinearSample(self, tasks.like_input(X), tasks.like_input(xp.asarray(y)), U, V, sizes)


@dataclass(frozen=True, eq=False)
class LinearSample:
    r"""One draw of a `LinearProblem`.

    Attributes
    ----------
    problem : LinearProblem
    X, y : arrays of shape (t, m, d) and (t, m)
        Lists of arrays if the sizes can differ.
    basis : ndarray of shape (d, r)
    V : ndarray of shape (t, r)
    sizes : ndarray of shape (t,)
    coef : ndarray of shape (t, d)
    lambda_1, lambda_r, kappa : float
        The extreme eigenvalues of :math:`(r/t) V^T V`, and their ratio.
    mu : float
        The incoherence :math:`\max_i \|v_i\|^2 / \lambda_r`.
    """

    problem: LinearProblem
    X: Any
    y: Any
    basis: Array
    V: Array
    sizes: Array

    def __repr__(self) -> str:
        return f"<sample of {self.problem}: kappa {self.kappa:.3g}, mu {self.mu:.3g}>"

    @cached_property
    def coef(self) -> Array:
        return self.V @ self.basis.T

    @cached_property
    def _diversity(self) -> Array:
        values = np.linalg.eigvalsh(self.V.T @ self.V * (self.problem.r / self.problem.t))
        return np.where(values > 1e-15 * len(values) * values[-1], values, 0.0)

    @property
    def lambda_1(self) -> float:
        return float(self._diversity[-1])

    @property
    def lambda_r(self) -> float:
        return float(self._diversity[0])

    @property
    def kappa(self) -> float:
        return self.lambda_1 / self.lambda_r if self.lambda_r else math.inf

    @property
    def mu(self) -> float:
        return float((self.V**2).sum(axis=1).max()) / self.lambda_r if self.lambda_r else math.inf

    @property
    def limit(self) -> float:
        r"""The Cramer-Rao limit of the root mean square error, with V unknown.

        For equal sizes its square is :math:`\sigma^2 (d - r) \, tr((V^T V)^{-1}) / (r (m - r))`.
        """
        spare = np.maximum(self.sizes - self.problem.r, 0)
        return _limit(self.problem, np.linalg.eigvalsh(self.V.T * spare @ self.V))


def _limit(problem: LinearProblem, information: Array) -> float:
    if information.min() <= 0 or problem.covariance is not None or problem.feature_condition > 1:
        return math.nan
    return problem.sigma * math.sqrt((problem.d - problem.r) / problem.r * np.sum(1 / information))


def _whole(name: str, value: Any) -> int:
    """Counts often come as floats, from 1e6 or a geometric grid."""
    number = float(value) if isinstance(value, float | np.floating) else math.nan
    return check_count(name, round(number) if math.isfinite(number) and abs(number - round(number)) < 1e-6 else value)
