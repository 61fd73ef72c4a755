"""Compiled sums of products of the rows of X. Tasks are laid out as in `passes`."""

import numpy as np

from linmeta.backends.codegen.jit import ONE, ZERO, helper, kernel
from linmeta.backends.codegen.pointers import Pointer, clear, pointer, shift
from linmeta.backends.codegen.products import RUN, add_rows, add_rows_to_four, dot_rows, padded_rows, padded_width
from linmeta.backends.codegen.tiles import TILE_ROWS
from linmeta.backends.cpu.linear.passes import FAR, ahead, longest, task_rows
from linmeta.core.arrays import Array

_MOMENT_RUN = 2 * RUN


@kernel
def cross_products(X: Array, y: Array, order: Array, starts: Array, sizes: Array, out: Array) -> None:
    """``out[i] += X_i' y_i``. If ``out`` is wider than X, its last column gets the sum of ``y_i``."""
    d, width = X.shape[1], out.shape[1]
    spare = np.empty((RUN, d), X.dtype)
    for i in range(len(starts)):
        for j in range(starts[i], starts[i] + sizes[i], RUN):
            m = min(RUN, starts[i] + sizes[i] - j)
            rows = task_rows(X, order, j, m, spare)
            add_rows(shift(pointer(out), i * width), shift(pointer(y), j), ONE, rows, m, d, d)
        if width > d:
            out[i, d] += y[starts[i] : starts[i] + sizes[i]].sum()


@helper
def _add_run(
    out: Pointer, rows: Pointer, weights: Pointer, step: int, m: int, d: int, share: int, shares: int, scaled: Pointer
) -> None:
    for j in range(m):
        row = shift(rows, j * d)
        scaled_row = shift(scaled, j * d)
        scaled_row[0] = weights[j * step]
        weight = scaled_row[0]  # rounded to X's precision
        for k in range(d):
            scaled_row[k] = weight * row[k]
    for top in range(share * TILE_ROWS, d, shares * TILE_ROWS):
        add_rows_to_four(shift(out, top * d), shift(scaled, top), d, rows, m, min(top + TILE_ROWS, d), d)


@kernel
def add_moment(
    X: Array, order: Array, weights: Array, start: int, stop: int, share: int, shares: int, out: Array
) -> None:
    """Add the lower triangle of the sum of ``weight * x x'`` to ``out``, whose rows are padded to whole tiles.

    One weight stands for all rows. The work can be shared out by rows of ``out``: each entry is then summed in
    one order, whatever ``shares`` is.
    """
    d = X.shape[1]
    step = np.int64(len(weights) > 1)
    spare = np.empty((_MOMENT_RUN, d), X.dtype)
    scaled = np.zeros(_MOMENT_RUN * d + TILE_ROWS, X.dtype)
    for j in range(start, stop, _MOMENT_RUN):
        m = min(_MOMENT_RUN, stop - j)
        rows = task_rows(X, order, j, m, spare)
        _add_run(pointer(out), rows, shift(pointer(weights), j * step), step, m, d, share, shares, pointer(scaled))


@kernel
def symmetric_sum(lower: Array) -> Array:
    """The whole matrix, from a stack of the lower triangles of `add_moment`."""
    d = lower.shape[2]
    total = np.empty((d, d))
    for i in range(d):
        for j in range(i + 1):
            entry = 0.0
            for block in range(len(lower)):
                entry += lower[block, i, j]
            total[i, j] = total[j, i] = entry
    return total


@kernel
def moment_product(
    X: Array, y: Array, order: Array, starts: Array, sizes: Array, blocks: Array,
    Pt: Array, intercepts: Array, row_weights: Array, task_weights: Array, sums: Array,
) -> None:  # fmt: skip
    """A row of ``sums`` gets the transposed product, its rows padded to whole tiles, then its intercept column."""
    k, d = Pt.shape
    width = padded_width(X)
    basis = padded_rows(Pt, X)
    ld = longest(sizes, blocks[0], blocks[-1])
    padded = sums.shape[1] // (d + 1)
    Z = np.empty((k, ld))
    along = np.empty(k)
    weights = np.zeros((RUN, padded))
    spare = np.empty((ld if len(order) else 0, d), X.dtype)
    for block in range(len(blocks) - 1):
        total = shift(pointer(sums), block * sums.shape[1])
        for i in range(blocks[block], blocks[block + 1]):
            start, m = starts[i], sizes[i]
            rows = task_rows(X, order, start, m, spare)
            dot_rows(pointer(Z), ld, rows, d, m, pointer(basis), width, k, d, ahead(X, rows, FAR), 8 * ONE)
            for c in range(k):
                cross = 0.0
                for j in range(m):
                    Z[c, j] += intercepts[c]
                    cross += y[start + j] * Z[c, j]
                along[c] = task_weights[i] * cross
            for first in range(0, m, RUN):
                run = min(RUN, m - first)
                for j in range(first, first + run):
                    for c in range(k):
                        weights[j - first, c] = row_weights[start + j] * Z[c, j] + y[start + j] * along[c]
                        total[padded * d + c] += weights[j - first, c]
                for c in range(0, k, TILE_ROWS):
                    W = shift(pointer(weights), c)
                    add_rows_to_four(shift(total, c * d), W, padded, shift(rows, first * d), run, d, d)


@kernel
def add_column_squares(X: Array, out: Array) -> None:
    for j in range(X.shape[0]):
        for k in range(X.shape[1]):
            out[k] += np.float64(X[j, k]) ** 2


@kernel
def compress_tasks(
    X: Array, y: Array, order: Array, starts: Array, sizes: Array, places: Array, noise: float,
    X_out: Array, y_out: Array,
) -> None:  # fmt: skip
    """Replace each task's ``[X y]`` by a triangular R with the same Gram matrix, in rows ``places[i]`` on.

    If ``X_out`` is wider than X, a column of ones comes before y. Pivots below ``noise`` times their diagonal
    entry count as zero. A task with no more rows than R has is copied.
    """
    d, width = X.shape[1], X_out.shape[1]
    n = width + 1
    spare = np.empty((_MOMENT_RUN, d), X.dtype)
    scaled = np.zeros(_MOMENT_RUN * d + TILE_ROWS, X.dtype)
    R = np.empty((n, n))
    minus = np.empty(n)
    unit = np.ones(1)
    lower = np.empty((d + TILE_ROWS + 2, d))  # X'X, padded to whole tiles, above X'1 and X'y
    ones = shift(pointer(lower), (d + TILE_ROWS) * d)
    cross = shift(ones, d)
    for i in range(len(starts)):
        start = starts[i]
        stop = start + sizes[i]
        place = places[i]
        if sizes[i] <= n:
            for j in range(sizes[i]):
                row = task_rows(X, order, start + j, ONE, spare)
                for k in range(width):
                    X_out[place + j, k] = row[k] if k < d else 1.0
                y_out[place + j] = y[start + j]
            continue
        clear(pointer(lower), lower.size)
        total = square = 0.0
        for j in range(start, stop, _MOMENT_RUN):
            m = min(_MOMENT_RUN, stop - j)
            rows = task_rows(X, order, j, m, spare)
            _add_run(pointer(lower), rows, pointer(unit), ZERO, m, d, ZERO, ONE, pointer(scaled))
            add_rows(cross, shift(pointer(y), j), ONE, rows, m, d, d)
            if width > d:
                add_rows(ones, pointer(unit), ZERO, rows, m, d, d)
            for k in range(j, j + m):
                total += y[k]
                square += y[k] * y[k]
        for k in range(d):
            for j in range(k, d):
                R[k, j] = lower[j, k]
            R[k, d] = ones[k]
            R[k, width] = cross[k]
        R[d, d] = sizes[i]
        R[d, width] = total
        R[width, width] = square
        for k in range(n):  # Cholesky's method, a row at a time
            floor = noise * R[k, k]
            for j in range(k):
                minus[j] = -R[j, k]
            add_rows(shift(pointer(R), k * n + k), pointer(minus), ONE, shift(pointer(R), k), k, n - k, n)
            scale = 1.0 / np.sqrt(R[k, k]) if R[k, k] > floor else 0.0
            for j in range(n):
                R[k, j] = R[k, j] * scale if j >= k else 0.0
            for j in range(width):
                X_out[place + k, j] = R[k, j]
            y_out[place + k] = R[k, width]
