"""Whether the features depart from isotropy by more than sampling explains."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import lapack

from linmeta.backends.cpu.linear.gram import gram
from linmeta.backends.cpu.linear.summaries import scatter_rows, to_unit_length
from linmeta.backends.implicit.features import ImplicitFeatures
from linmeta.core.arrays import Array, namespace, on_gpu, to_host
from linmeta.core.threads import share_out
from linmeta.data import Tasks
from linmeta.linear.algebra import orthonormalize, top_eigenpairs, top_of_spectrum

_FALSE_ALARMS = 1e-6
_ROWS_A_FEATURE = 4  # sampling then leaves no eigenvalue under 1/4, so a weak direction stands clear of the rest
_SUSPECT = 0.8  # of the lowest eigenvalue that sampling explains: below, a direction is measured on more rows
_WEAK = 0.5  # of the same on those rows, which leaves room for heavy tails
_NEARLY_NULL = 0.02  # of the same for independent rows: below, no dependence excuses a direction
_CACHED, _ON_GPU = 2**17, 2**26  # entries in a block of rows: what stays in a core's cache, and what keeps a GPU busy


def looks_isotropic(data: Tasks, mean_squares: Array, n_threads: int = 1) -> bool:
    """Test a subsample, sized to cost about one read of X. Rows are scaled to unit length, so tails do not matter."""
    if isinstance(data.X, ImplicitFeatures):  # its law is known
        return data.X.is_isotropic
    total, d = data.X.shape
    if d == 1:
        return True
    rising = sorted(mean_squares.tolist())
    if total >= 200 and rising[0] < 0.05 * rising[d // 2]:
        return False
    wanted = max(total // max(32, d // 8), min(_ROWS_A_FEATURE * d, 2000, 2**22 // d), 500)
    count = min(total, wanted, max(20_000, 2**21 // d))
    directions = _Directions.of(data, _scattered_rows(total, count))
    rows = directions.rows
    n = len(rows)
    if n < 3:
        return True
    moment = gram(rows, n_threads=n_threads) if n > d else rows @ rows.T  # both have the same norm
    if _spread_too_wide(data, directions, moment):
        return False
    if total < 1.1 * d:  # with so few rows, some directions are all but empty whatever the features' law
        return True
    if count >= min(total, _ROWS_A_FEATURE * d):
        suspect = _suspect_from_moment(moment, n) if n > d else None
    else:
        suspect = _suspect_by_lanczos(data, n_threads)
    return suspect is None or not _is_weak(data, suspect)


def _scattered_rows(total: int, count: int) -> Array:
    scatter_rows(total, index := np.empty(count, np.int64))
    return index


class _Directions(NamedTuple):
    """Some rows, scaled to unit length. Rows of zeros are left out."""

    rows: Array
    numbers: Array  # in task order
    fourth_powers: Array  # the sum in each column

    @classmethod
    def of(cls, data: Tasks, index: Array) -> "_Directions":
        rows = np.ascontiguousarray(data.rows(index))
        fourth_powers = np.empty(rows.shape[1])
        if to_unit_length(rows, fourth_powers) == len(rows):
            return cls(rows, index, fourth_powers)
        present = np.vecdot(rows, rows) > 0
        return cls(rows[present], index[present], fourth_powers)

    def tasks(self, data: Tasks) -> Array:
        return data.offsets.searchsorted(self.numbers, side="right")


def _spread_too_wide(data: Tasks, directions: _Directions, moment: Array) -> bool:
    """John's test on unit vectors u: n ||mean(u u') - I/d||^2 is a weighted sum of chi-squares.

    Rows that resemble others of their task inflate it. It is then compared with the scatter between tasks, as in an
    analysis of variance.
    """
    rows = directions.rows
    n, d = rows.shape
    squares = moment.diagonal() if n > d else np.vecdot(rows.T, rows.T)
    fourth = (directions.fourth_powers - squares * squares / n) / n
    # The sum of the squared weights: its value on the sphere, and what heavy-tailed coordinates add.
    variance = 3 / (d * (d + 2)) - 1 / d**2 + float(fourth.dot(fourth))
    mean = 1 - 1 / d
    freedom = mean**2 / variance
    statistic = max(float(np.vdot(moment, moment)) / n - n / d, 0.0)
    if special.chdtrc(freedom, freedom * statistic / mean) >= _FALSE_ALARMS:
        return False
    sizes = np.unique_counts(directions.tasks(data)).counts
    effective_tasks = n**2 / np.sum(sizes**2)
    if len(sizes) == 1:
        return True
    within = (_squared_task_moments(rows, sizes) - np.sum(sizes**2) / d) / n
    scatter = (within * effective_tasks - statistic) / (effective_tasks - 1)  # expected to be `mean` if independent
    scatter_freedom = freedom * (effective_tasks - 1)
    dependent = scatter > mean and special.chdtrc(scatter_freedom, scatter_freedom * scatter / mean) < 1e-3
    return not dependent or bool(special.fdtrc(freedom, scatter_freedom, statistic / scatter) < _FALSE_ALARMS)


def _squared_task_moments(directions: Array, sizes: Array) -> float:
    """The sum over tasks of ``||sum of u u'||^2``. Tasks of one size share a batched product."""
    starts = sizes.cumsum() - sizes
    total = 0.0
    for size in np.unique(sizes):
        stack = directions[starts[sizes == size, None] + np.arange(size)]
        products = stack @ stack.mT if size < directions.shape[1] else stack.mT @ stack
        total += float(np.square(products, dtype=np.float64).sum())
    return total


def _lowest_explained(d: int, n: float, margin: float = 3.0) -> float:
    """The Marchenko-Pastur edge for n rows, lowered by ``margin`` standard errors. The mean eigenvalue is 1."""
    if n <= d:
        return 0.0
    edge = 1 - math.sqrt(d / n)  # of the singular values
    # Near 0 standard errors overstate the risk: a share s of the edge is reached with a chance of about s^(n - d + 1).
    safe_share = 0.7 * _FALSE_ALARMS ** (1 / (n - d + 1))
    return float(max(edge - margin / math.sqrt(n), safe_share * edge) ** 2)


def _suspect_from_moment(moment: Array, n: int) -> Array | None:
    """The weakest direction, if it lies below the edge. One alone hardly moves John's statistic."""
    d = len(moment)
    level = _SUSPECT * _lowest_explained(d, n, margin=1.0) * n / d
    lowered = moment.copy()
    lowered.ravel()[:: d + 1] -= level
    is_definite = lapack.dpotrf(lowered.T, clean=0, overwrite_a=1)[1] == 0
    return None if is_definite else top_of_spectrum(-moment, 1)[1][:, 0]


def _suspect_by_lanczos(data: Tasks, n_threads: int) -> Array | None:
    """`_suspect_from_moment` for a d so large that the moment would cost more than the fit."""
    total, d = data.X.shape
    n = min(total, _ROWS_A_FEATURE * d)
    product = _moment_product(data.X[:: total // n, :][:n, :], n_threads)
    # Each step raises a null direction by sqrt(n / d) against the rest, and it may start at 1e-3 of its usual size.
    steps = min(math.ceil(math.log(1e3 * math.sqrt(d)) / math.log(math.sqrt(n / d))), 200)
    values, vectors, _ = top_eigenpairs(lambda vector: -product(vector), d, 1, 1, 1e-3, steps)
    return vectors[:, 0] if -values[0] < _SUSPECT * _lowest_explained(d, n, margin=1.0) else None


def _moment_product(rows: Array, n_threads: int) -> Callable[[Array], Array]:
    """The product with d times the mean of u u' over the rows' directions u. The rows are not copied."""
    xp = namespace(rows)
    n, d = rows.shape
    step = 1 + (_ON_GPU if on_gpu(rows) else _CACHED) // d
    blocks = [rows[start : min(start + step, n), :] for start in range(0, n, step)]
    squares = [xp.sum(block * block, axis=1, keepdims=True) for block in blocks]
    weights = [1 / xp.where(square > 0, square, xp.ones_like(square)) for square in squares]

    def product(vector: Array) -> Array:
        factor = xp.asarray(vector, dtype=rows.dtype)
        parts = np.empty((len(blocks), 1, d))

        def work(first: int, last: int) -> None:
            for index in range(first, last):
                parts[index] = to_host((blocks[index] @ factor * weights[index]).T @ blocks[index])

        share_out(work, len(blocks), 1 if on_gpu(rows) else n_threads)
        return np.asarray(parts.sum(axis=0).T * (d / n))

    return product


def _is_weak(data: Tasks, direction: Array) -> bool:
    """Whether the variance along a direction is too low to have been picked out of isotropic rows."""
    total, d = data.X.shape
    index = _scattered_rows(total, min(total, max(32 * d, 4000)))
    # A few arbitrary directions show how many rows are worth one independent row: the design effect.
    probes = orthonormalize(np.column_stack((direction, np.random.default_rng(0).standard_normal((d, min(d - 1, 4))))))
    projections, tasks = [], []
    for part in np.array_split(index, 1 + len(index) * d // _CACHED):
        directions = _Directions.of(data, part)
        projections.append(directions.rows @ probes)
        tasks.append(directions.tasks(data))
    squares = d * np.concatenate(projections) ** 2
    deviations = squares - squares.mean(axis=0)
    task_sums = np.array([np.bincount(np.concatenate(tasks), column) for column in deviations.T])
    design_effect = max(np.sum(task_sums**2) / max(np.sum(deviations**2), 1e-300), 1.0)
    n = len(squares)
    level = max(_WEAK * _lowest_explained(d, n / design_effect), _NEARLY_NULL * _lowest_explained(d, n))
    return bool(squares[:, 0].mean() < level)


def overall_scale(mean_squares: Array, rows: int) -> float:
    """The root mean square of X, or exactly 1 if sampling explains the difference."""
    d = len(mean_squares)
    mean = sum(mean_squares.tolist()) / d
    spread = mean_squares - mean
    standard_error = math.sqrt(max(2 / rows, spread.dot(spread) / d) / d)
    return 1.0 if abs(mean - 1) < min(6 * standard_error, 0.4) else math.sqrt(mean)
