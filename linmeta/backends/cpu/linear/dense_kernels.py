"""The compiled passes of `DenseTasks`. X is float64, and task i is its rows ``offsets[i] : offsets[i + 1]``."""

import numpy as np

from linmeta.backends.codegen.jit import kernel
from linmeta.backends.codegen.pointers import add, assign, dot, fill, keep_alive, pointer, shift
from linmeta.core.arrays import Array

_DEPENDENT = 1e-15  # of a column's length: what rounding leaves of one that the earlier columns span


@kernel
def shorten_tasks(X: Array, y: Array, offsets: Array) -> None:
    """Replace each task that has more rows than X has columns by R of ``[X y] = Q R``, and close the gaps.

    Modified Gram-Schmidt squares nothing, so R keeps the digits of the rows. A dependent column gives no row.
    """
    width = X.shape[1]
    start = 0
    for i in range(len(offsets) - 1):
        stop, place = offsets[i + 1], offsets[i]
        m = stop - start
        columns = np.empty((width + 1, m))
        for j in range(m):
            for k in range(width):
                columns[k, j] = X[start + j, k]
            columns[width, j] = y[start + j]
        start = stop
        if m <= width:
            for j in range(m):
                for k in range(width):
                    X[place + j, k] = columns[k, j]
                y[place + j] = columns[width, j]
            offsets[i + 1] = place + m
            continue
        floors = np.empty(width + 1)
        for k in range(width + 1):
            column = shift(pointer(columns), k * m)
            floors[k] = _DEPENDENT * np.sqrt(dot(column, column, m))
        for k in range(width + 1):
            column = shift(pointer(columns), k * m)
            length = np.sqrt(dot(column, column, m))
            if length <= floors[k]:
                continue
            for later in range(width + 1):
                entry = length if later == k else 0.0
                if later > k:
                    other = shift(pointer(columns), later * m)
                    entry = dot(column, other, m) / length
                    add(other, -entry / length, column, m)
                if later < width:
                    X[place, later] = entry
                else:
                    y[place] = entry
            place += 1
        offsets[i + 1] = place
        keep_alive(columns)


@kernel
def decorrelate_rows(
    X: Array, y: Array, offsets: Array, ratios: Array, X_out: Array, y_out: Array, log_determinants: Array
) -> None:
    """Divide each task's rows by the Cholesky factor L of ``K = I + X diag(ratios) X'``, and take log det K."""
    width = X.shape[1]
    most = 0
    for i in range(len(offsets) - 1):
        most = max(most, offsets[i + 1] - offsets[i])
    L = np.empty(most * most)  # with the inverses of its diagonal entries
    scaled = np.empty(width)
    for i in range(len(offsets) - 1):
        start = offsets[i]
        m = offsets[i + 1] - start
        rows = shift(pointer(X), start * width)
        divided = shift(pointer(X_out), start * width)
        log_determinant = 0.0
        for j in range(m):
            row = shift(rows, j * width)
            out = shift(divided, j * width)
            factors = shift(pointer(L), j * m)
            for k in range(width):
                scaled[k] = ratios[k] * row[k]
                out[k] = row[k]
            target = y[start + j]
            for k in range(j):
                earlier = shift(pointer(L), k * m)
                entry = dot(pointer(scaled), shift(rows, k * width), width) - dot(factors, earlier, k)
                factors[k] = entry * earlier[k]
                add(out, -factors[k], shift(divided, k * width), width)
                target -= factors[k] * y_out[start + k]
            # K - I is positive semidefinite, so only rounding could bring a pivot below 1.
            pivot = 1.0 + max(dot(pointer(scaled), row, width) - dot(factors, factors, j), 0.0)
            factors[j] = inverse = 1.0 / np.sqrt(pivot)
            for k in range(width):
                out[k] *= inverse
            y_out[start + j] = target * inverse
            log_determinant += np.log(pivot)
        log_determinants[i] = log_determinant
    keep_alive((L, scaled))


@kernel
def score_tasks(
    X: Array, y: Array, offsets: Array, Wt: Array, variance: float, means: Array, covariances: Array,
    crosses: Array, information: Array, squares: Array, overlaps: Array,
) -> None:  # fmt: skip
    """The first three arrays of `Scores`, from the tasks' posteriors. ``Wt`` is ``[W mean]'``.

    ``overlaps`` gets each task's ``W' X' X``. If it has room for only one, they all go there in turn.
    """
    width = X.shape[1]
    r = len(Wt) - 1
    shrunk = np.empty(width)
    for i in range(len(offsets) - 1):
        cross = shift(pointer(crosses), i * width)
        overlap = shift(pointer(overlaps), min(i, len(overlaps) - 1) * r * width)
        fill(cross, 0.0, width)
        fill(overlap, 0.0, r * width)
        fill(shift(pointer(information), i * width), 0.0, width)
        square = 0.0
        for j in range(offsets[i], offsets[i + 1]):
            row = shift(pointer(X), j * width)
            error = y[j] - dot(row, shift(pointer(Wt), r * width), width)
            for c in range(r):
                projection = dot(row, shift(pointer(Wt), c * width), width)
                error -= projection * means[i, c]
                add(shift(overlap, c * width), projection, row, width)
            for k in range(width):
                cross[k] += error * row[k]
                information[i, k] += row[k] * row[k]
            square += error * error
        squares[i] = square
        for c in range(r):
            assign(pointer(shrunk), covariances[i, c, c] / variance, shift(overlap, c * width), width)
            for other in range(c):
                add(pointer(shrunk), 2 * covariances[i, c, other] / variance, shift(overlap, other * width), width)
            for k in range(width):
                information[i, k] -= shrunk[k] * overlap[c * width + k]
    keep_alive(shrunk)
