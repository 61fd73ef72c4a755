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
    wanted = max(total // max(32, d // 8), min(4 * d, 2000, 2**22 // d), 500)
    count = min(total, wanted, max(20_000, 2**21 // d))
    # One row from each stretch, at a scattered place: a fixed stride could fall in step with the tasks.
    edges = np.arange(count + 1) * total // count
    rows = data.rows(edges[:-1] + np.arange(count) * 2654435761 % 2**32 * (edges[1:] - edges[:-1]) // 2**32)
    lengths = np.sqrt(np.vecdot(rows, rows))
    rows *= 1 / np.where(lengths > 0, lengths, 1)[:, None]
    n = int(np.count_nonzero(lengths))
    if n < 3:
        return True
    moment = gram(rows, n_threads=n_threads) if len(rows) > d else rows @ rows.T  # both have the same norm
    too_wide = _spread_too_wide(rows[:: 1 + len(rows) // 2000], moment, n)
    return not (too_wide or (n >= 3 * d and _has_flat_direction(moment, n)))


def _spread_too_wide(directions: Array, moment: Array, n: int) -> bool:
    """John's test on unit vectors u: n ||mean(u u') - I/d||^2 is a weighted sum of chi-squares. Spoils them."""
    d, mean_of = directions.shape[1], np.full(len(directions), 1 / len(directions), directions.dtype).__matmul__
    second = mean_of(np.square(directions, out=directions))
    fourth = mean_of(np.square(directions, out=directions)) - second**2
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
