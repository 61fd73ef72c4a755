"""Linear regression tasks that share a subspace, with their ground truth."""

import math
from dataclasses import MISSING, dataclass, fields
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from linmeta.backends.choose import backend_on
from linmeta.backends.codegen.team import on_threads
from linmeta.backends.cpu.linear.passes import Spans
from linmeta.backends.cpu.linear.prediction import predict_tasks
from linmeta.backends.devices import HOST, Device, explain_memory_errors, find_device
from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.core.arrays import Array, as_floats, namespace, read_only
from linmeta.core.memory import check_memory
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.data import Tasks
from linmeta.metrics import span
from linmeta.problems.draws import draw, fill_normal, random_basis, random_roots, stream, whole_number

VectorLaw = Literal["gaussian", "unit", "clustered", "heavy"]
Seed = int | np.random.Generator | None

# Each part of a sample has a random stream of its own, so that changing one field leaves the other draws alone.
_BASIS, _SIZES, _VECTORS, _FEATURES, _NOISE, _ROTATION = range(1, 7)
_CLUSTER_SPREAD = 0.2  # of v about its centre, relative to v's own standard deviation
_HEAVY_DOF = 3  # the fewest whole degrees of freedom that leave v a variance
_BYTES_A_ROW = 24  # beside X: the signal, the noise and their sum
_USUAL_DIRECTIONS = 80  # of an implicit X for each of r: what VarPro takes, counting both sides
_WORTH_CHECKING = 2**28  # bytes; a smaller sample is drawn without asking how much memory is free
_WORTH_A_BACKEND = 2**18  # entries of X, from which threads may share the product with the coefficients
_MIXED_AT_ONCE = 2**21  # entries of X, which bounds the copy that a product makes
_FEWEST_MIXED_ROWS = 256  # keeps that product efficient when d is large
_LONGEST_SHOWN = 60  # characters of a field in a repr
SMALLER_SAMPLES = (
    "Lower t, m or d, or use SimulatedAltMinGD. For a dense X, dtype='float32' or implicit=True saves memory."
)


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
    implicit : bool
        Never draw X. A sample's X is then a SciPy ``LinearOperator`` of shape (rows, d), which has exactly the law of
        a Gaussian X and is drawn only along the vectors that it multiplies. So d can be 100,000.
    """

    d: int
    r: int
    t: int
    m: int | Any  # or a sequence of ints; a plain union would make arithmetic on m need a cast
    sigma: float = 0.0
    kappa: float = 1.0
    task_vectors: VectorLaw = "gaussian"
    duplicates: float = 0.0
    size_spread: float = 0.0
    feature_condition: float = 1.0
    covariance: ArrayLike | None = None
    feature_dof: float = math.inf
    noise_dof: float = math.inf
    dtype: DTypeLike = "float64"
    implicit: bool = False

    limit_name: ClassVar[str] = "Cram\u00e9r\u2013Rao limit"

    def __post_init__(self) -> None:
        # Values are stored in one form, so that equal problems compare, hash and print as equal.
        vars(self).update(
            d=whole_number("d", self.d),
            r=whole_number("r", self.r),
            t=whole_number("t", self.t),
            sigma=check_number("sigma", self.sigma),
            kappa=check_number("kappa", self.kappa, low=1),
            duplicates=check_number("duplicates", self.duplicates, high=1),
            size_spread=check_number("size_spread", self.size_spread, high=1),
            feature_condition=check_number("feature_condition", self.feature_condition, low=1),
            feature_dof=_checked_dof("feature_dof", self.feature_dof),
            noise_dof=_checked_dof("noise_dof", self.noise_dof),
            dtype=np.dtype(self.dtype).name,
        )
        check_count("r", self.r, 1, self.d)
        check_choice("task_vectors", self.task_vectors, get_args(VectorLaw))
        check_choice("dtype", self.dtype, ("float64", "float32"))
        check_choice("implicit", self.implicit, (False, True))
        if self.implicit and (self.feature_dof < math.inf or self.dtype != "float64"):
            raise ValueError("implicit=True needs Gaussian features in float64: leave feature_dof and dtype unset.")
        vars(self).update(m=self._checked_m(), covariance=self._checked_covariance())

    def _checked_m(self) -> int | tuple[int, ...]:
        if isinstance(self.m, int) or not np.ndim(self.m):
            return whole_number("m", self.m)
        sizes = tuple(whole_number("m", size) for size in self.m)
        if len(sizes) != self.t or self.size_spread:
            raise ValueError(f"A list for m needs t = {self.t} sizes and no size_spread; it has {len(sizes)}.")
        return sizes

    def _checked_covariance(self) -> tuple[tuple[float, ...], ...] | None:
        if self.covariance is None:
            return None
        if self.feature_condition != 1:
            raise ValueError("Give covariance or feature_condition, not both.")
        matrix = as_floats(self.covariance, "covariance").astype(np.float64)
        if matrix.shape != (self.d, self.d) or not np.isfinite(matrix).all():
            raise ValueError(f"covariance must be a finite {self.d} x {self.d} matrix; it has shape {matrix.shape}.")
        rounding = 1e-6 * np.abs(matrix).max()  # of a matrix that was computed in float32
        if np.abs(matrix - matrix.T).max() > rounding or np.linalg.eigvalsh(matrix)[0] < -rounding:
            raise ValueError("covariance must be symmetric and positive semidefinite.")
        return tuple(map(tuple, matrix.tolist()))

    def __repr__(self) -> str:
        shown = []
        for field in fields(self):
            value = getattr(self, field.name)
            if field.default is MISSING or value != field.default:
                is_long_array = field.name in ("m", "covariance") and len(repr(value)) >= _LONGEST_SHOWN
                shown.append(f"{field.name}=\u2026" if is_long_array else f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    def nbytes(self) -> int:
        """The memory that a sample takes. For an implicit X, that includes the directions of a usual fit."""
        return self._bytes_for(self.t * self.m if isinstance(self.m, int) else sum(self.m))

    def _bytes_for(self, rows: int) -> int:
        return self._feature_bytes(rows) + rows * _BYTES_A_ROW + 8 * self.t * self.r

    def _feature_bytes(self, rows: int) -> int:
        if not self.implicit:
            return rows * self.d * np.dtype(self.dtype).itemsize
        directions = min(2 * self.d, _USUAL_DIRECTIONS * self.r)
        covariance_matrices = 4 * (self.feature_condition > 1)  # the root, and what its QR factorisation takes
        return 8 * (directions * (rows + self.d) + covariance_matrices * self.d**2)

    @property
    def strengths(self) -> Array:
        """The eigenvalues of :math:`E[v v^T]` without the duplicates."""
        return _strengths(self.kappa, self.r).copy()

    @property
    def limit(self) -> float:
        r"""The Cramer-Rao limit of the error (see `LinearSample.limit`) at the expected :math:`V^T V`.

        It is NaN where a sample's is, and for ``task_vectors="heavy"``, whose :math:`V^T V` is usually well below
        its expectation.
        """
        if self.task_vectors == "heavy":
            return math.nan
        of_drawn, of_duplicates = self._spare_rows()
        first_axis = np.arange(self.r) == 0
        return self._limit_at(of_drawn * self.strengths + of_duplicates * first_axis)

    def _spare_rows(self) -> tuple[float, float]:
        """The expected rows beyond the r that each task's v uses up: of the drawn tasks, and of the duplicates."""
        if not isinstance(self.m, int):
            return self._spare_rows_of(np.array(self.m))
        sizes = np.arange(self.m - self._size_reach, self.m + self._size_reach + 1)
        spare = np.maximum(sizes - self.r, 0).mean()
        n_duplicates = self._n_duplicates(self.t)
        return (self.t - n_duplicates) * spare, n_duplicates * spare

    def _spare_rows_of(self, sizes: Array) -> tuple[float, float]:
        spare = np.maximum(sizes - self.r, 0)
        n_drawn = self.t - self._n_duplicates(self.t)
        return spare[:n_drawn].sum(), spare[n_drawn:].sum()

    def _limit_at(self, information: Array) -> float:
        r"""The limit, given the eigenvalues of :math:`\sum_i (m_i - r)_+ v_i v_i^T`."""
        is_isotropic = self.covariance is None and self.feature_condition == 1
        is_gaussian = self.feature_dof == self.noise_dof == math.inf
        if not (is_isotropic and is_gaussian and information.min() > 0):
            return math.nan
        return self.sigma * math.sqrt((self.d - self.r) / self.r * np.sum(1 / information))

    def _n_duplicates(self, count: int) -> int:
        return round(self.duplicates * count)

    @property
    def _size_reach(self) -> int:
        """How far a task's size can be from m."""
        return int(self.m * self.size_spread) if isinstance(self.m, int) else 0

    def true_basis(self, seed: int) -> Array:
        """The U of ``sample(seed)``."""
        return random_basis(stream(seed, _BASIS), self.d, self.r)

    def draw_vectors(self, rng: np.random.Generator, count: int) -> Array:
        """``count`` task vectors, the duplicates last."""
        r = self.r
        V = np.empty((count, r))
        fill_normal(rng, V.reshape(-1))
        if self.task_vectors == "unit":  # Dirichlet squares give norm 1 and the moments at once
            squares = V**2 if self.kappa == 1 else rng.dirichlet(r * self.strengths / 2, count)
            V = np.copysign(np.sqrt(squares / squares.sum(axis=1, keepdims=True)), V)
        else:
            if self.task_vectors == "heavy":  # E[1 / chi^2] = 1 / (dof - 2) = 1, which keeps the variance
                V /= np.sqrt(rng.chisquare(_HEAVY_DOF, (count, 1)))
            elif self.task_vectors == "clustered":
                centres = math.sqrt(r * (1 - _CLUSTER_SPREAD**2)) * np.vstack((np.eye(r), -np.eye(r)))
                V = centres[rng.integers(2 * r, size=count)] + _CLUSTER_SPREAD * V
            V *= np.sqrt(self.strengths)
        if n_duplicates := self._n_duplicates(count):
            V[count - n_duplicates :] = np.arange(r) == 0  # the first axis
        return V

    def sample(
        self, seed: Seed = None, *, basis: ArrayLike | None = None, device: str | Device | None = None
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
        seed = check_count("seed", seed, 0)
        where = find_device(device)
        if self.nbytes > _WORTH_CHECKING and (where is None or where.name != "cuda"):
            check_memory(self.nbytes, f"A sample of {self}", advice=SMALLER_SAMPLES)
        U = self.true_basis(seed) if basis is None else span(basis, "basis")
        if U.shape != (self.d, self.r):
            raise ValueError(f"basis must span {self.r} of {self.d} dimensions; its span has shape {U.shape}.")
        V = self.draw_vectors(stream(seed, _VECTORS, self.t), self.t)
        with explain_memory_errors():
            return self._draw_rows(seed, U, V, self._draw_sizes(seed), where)

    def _draw_rows(self, seed: int, U: Array, V: Array, sizes: Array, where: Device | None) -> "LinearSample":
        if self.implicit:
            return self._draw_implicitly(seed, U, V, sizes, where)
        if where is None and not self.ragged and self.t * self.m * self.d < _WORTH_A_BACKEND:
            return self._draw_small_stack(seed, U, V, sizes)
        rows = int(sizes.sum())
        X = self._draw_features(seed, rows, where)
        xp = namespace(X)
        tasks = self._as_tasks(read_only(X) if xp is np else X, sizes)
        y = backend_on(tasks, None if xp is np else where).predict(U, V, np.arange(self.t))
        y += self._draw_noise(seed, rows)
        return LinearSample(self, tasks.like_input(X), tasks.like_input((where or HOST).put(y)), U, V, sizes)

    def _draw_small_stack(self, seed: int, U: Array, V: Array, sizes: Array) -> "LinearSample":
        """The same sample from the back end's kernel alone. Opening a back end takes as long as these draws."""
        t, m = self.t, self.m
        X = self._draw_features(seed, t * m, None)
        y = np.empty(t * m)
        spans, positions = _stack_layout(t, m)
        on_threads(predict_tasks, 1, read_only(X), spans, read_only(U.T), read_only(V), positions, y)
        y += self._draw_noise(seed, t * m)
        return LinearSample(self, X.reshape(t, m, self.d), y.reshape(t, m), U, V, sizes)

    def _draw_implicitly(self, seed: int, U: Array, V: Array, sizes: Array, where: Device | None) -> "LinearSample":
        rows = int(sizes.sum())
        key = (seed, _FEATURES, self.t, rows)  # without d, so that a seed gives the same y in every dimension
        X = ImplicitFeatures(sizes, self.d, self.ragged, key, self._covariance_root(seed))
        tasks = self._as_tasks(X, sizes)
        y = backend_on(tasks, where).predict(U, V, np.arange(self.t)) + self._draw_noise(seed, rows)
        return LinearSample(self, X, tasks.like_input(y), U, V, sizes)

    def _as_tasks(self, X: Array | ImplicitFeatures, sizes: Array) -> Tasks:
        offsets = np.zeros(len(sizes) + 1, sizes.dtype)
        np.add.accumulate(sizes, out=offsets[1:])
        return Tasks(X, None, offsets, order=None, labels=None, columns=None, form="list" if self.ragged else "stack")

    @property
    def ragged(self) -> bool:
        """Whether the tasks' sizes can differ, so that a sample's X and y are lists."""
        return bool(self.size_spread) or not isinstance(self.m, int)

    def _draw_sizes(self, seed: int) -> Array:
        sizes = np.full(self.t, self.m, np.int64)
        if reach := self._size_reach:
            sizes = np.maximum(sizes + stream(seed, _SIZES).integers(-reach, reach + 1, self.t), 1)
        return sizes

    def _draw_noise(self, seed: int, rows: int) -> Array:
        return self.sigma * draw((seed, _NOISE, self.t, rows), (rows,), self.noise_dof, "float64")

    def _draw_features(self, seed: int, rows: int, where: Device | None) -> Array:
        X = draw((seed, _FEATURES, self.t, rows, self.d), (rows, self.d), self.feature_dof, str(self.dtype), where)
        if (root := self._covariance_root(seed)) is not None:
            root = namespace(X).asarray(root.astype(self.dtype))
            step = max(_FEWEST_MIXED_ROWS, _MIXED_AT_ONCE // self.d)
            for start in range(0, rows, step):
                block = slice(start, min(rows, start + step))
                X[block, :] = X[block, :] @ root
        return X

    def _covariance_root(self, seed: int) -> Array | None:
        """The symmetric square root of the features' covariance, or None for the identity."""
        if self.covariance is not None:
            values, axes = np.linalg.eigh(np.asarray(self.covariance))
            rounding = self.d * 1e-16 * values[-1]
            return axes * np.sqrt(np.where(values > rounding, values, 0)) @ axes.T
        if self.feature_condition > 1:
            return random_roots(stream(seed, _ROTATION), 1, self.d, self.feature_condition)[0]
        return None


@dataclass(frozen=True, eq=False)
class LinearSample:
    r"""One draw of a `LinearProblem`.

    Attributes
    ----------
    problem : LinearProblem
    X, y : arrays of shape (t, m, d) and (t, m)
        Lists of arrays if the sizes can differ. An implicit X is a ``LinearOperator`` of shape (rows, d).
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
    X: Any  # an array or a list of arrays, of NumPy or CuPy: a union would make every use need a cast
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
        rounding = 1e-15 * len(values) * values[-1]
        return np.where(values > rounding, values, 0.0)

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

        For equal sizes its square is :math:`\sigma^2 (d - r) \, tr((V^T V)^{-1}) / (r (m - r))`. It is NaN unless
        m > r, the features are isotropic and Gaussian, and the noise is Gaussian.
        """
        spare = np.maximum(self.sizes - self.problem.r, 0)
        return self.problem._limit_at(np.linalg.eigvalsh(self.V.T * spare @ self.V))


@lru_cache
def _stack_layout(t: int, m: int) -> tuple[Spans, Array]:
    """Where the tasks of a stack lie, as one block, and their rows of V."""
    sizes = np.full(t, m)
    spans = read_only(np.empty(0, np.int64)), m * np.arange(t), sizes, sizes, np.array([0, t])
    return spans, read_only(np.arange(t))


@lru_cache
def _strengths(kappa: float, r: int) -> Array:
    values = kappa ** (-np.arange(r) / max(r - 1, 1))
    return values / values.sum()


def _checked_dof(name: str, dof: float) -> float:
    """Student's t has a variance only above 2 degrees of freedom."""
    return math.inf if dof == math.inf else check_number(name, dof, low=2, above=True)
