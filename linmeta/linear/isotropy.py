"""Whether the features depart from isotropy by more than sampling explains."""

import math

import numpy as np
from scipy import special
from scipy.linalg import lapack

from linmeta.arrays import Array
from linmeta.backends.compiled import gram
from linmeta.tasks import Tasks

_FALSE_ALARMS = 1e-6


def looks_isotropic(data: Tasks, mean_squares: Array, n_threads: int = 1) -> bool:
    """Test a subsample, sized to cost about one read of X. Rows are scaled to unit length, so tails do not matter."""
    total, d = data.X.shape
    if d == 1:
        return True
    if total >= 200 and mean_squares.min() < 0.05 * np.partition(mean_squares, d // 2)[d // 2]:
        return False
    count = min(total, max(total // max(32, d // 8), min(4 * d, 2000), 500), max(20_000, 2**21 // d))
    # One row from each stretch, at a scattered place: a fixed stride could fall in step with the tasks.
    edges = np.arange(count + 1) * total // count
    rows = data.rows(edges[:-1] + np.arange(count) * 2654435761 % 2**32 * (edges[1:] - edges[:-1]) // 2**32)
    lengths = np.sqrt(np.vecdot(rows, rows))
    rows *= 1 / np.where(lengths > 0, lengths, 1)[:, None]
    n = int(np.count_nonzero(lengths))
    if n < 3:
        return True
    moment = gram(rows if len(rows) >= d else rows.T, n_threads=n_threads)  # either side has the same norm
    return not (_spread_too_wide(rows, moment, n) or (n >= 3 * d and _has_flat_direction(moment, n)))


def _spread_too_wide(directions: Array, moment: Array, n: int) -> bool:
    """John's test on unit vectors u: n ||mean(u u') - I/d||^2 is a weighted sum of chi-squares."""
    d, squares = directions.shape[1], np.square(directions[:: 1 + len(directions) // 2000])
    mean_of = np.full(len(squares), 1 / len(squares), squares.dtype).__matmul__
    fourth = mean_of(squares * squares) - mean_of(squares) ** 2
    # The sum of the squared weights: its value on the sphere, and what heavy-tailed coordinates add.
    variance = 3 / (d * (d + 2)) - 1 / d**2 + float(fourth @ fourth)
    mean, statistic = 1 - 1 / d, np.vdot(moment, moment) / n - n / d
    return bool(special.chdtrc(mean**2 / variance, max(statistic, 0) * mean / variance) < _FALSE_ALARMS)


def _has_flat_direction(moment: Array, n: int) -> bool:
    """Whether an eigenvalue lies far below the Marchenko-Pastur edge. One alone hardly moves John's statistic."""
    d = len(moment)
    edge = max(1 - (math.sqrt(d) + 3) / math.sqrt(n), 0.0) ** 2
    return bool(lapack.dpotrf(moment - 0.3 * edge * n / d * np.eye(d))[1])


def overall_scale(mean_squares: Array, rows: int) -> float:
    """The root mean square of X, or exactly 1 if sampling explains the difference."""
    d = len(mean_squares)
    mean = float(mean_squares.sum()) / d
    standard_error = math.sqrt(max(2 / rows, np.vdot(spread := mean_squares - mean, spread) / d) / d)
    return 1.0 if abs(mean - 1) < min(6 * standard_error, 0.4) else math.sqrt(mean)
