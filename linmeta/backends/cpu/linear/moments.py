"""Compiled products of the rows of X with y, and with a moment matrix that is never formed."""

import numpy as np

from linmeta.backends.codegen.jit import ONE, helper, kernel
from linmeta.backends.codegen.pointers import aligned_zeros, keep_alive, pointer, shift
from linmeta.backends.codegen.products import RUN, add_rows, add_rows_to_four, dot_rows, padded_rows, padded_width
from linmeta.backends.codegen.team import Turn, bind, next_block, run_together
from linmeta.backends.codegen.tiles import TILE_ROWS
from linmeta.backends.cpu.linear.passes import FAR, Spans, ahead, longest, task_rows
from linmeta.core.arrays import Array


@kernel
def cross_products(X: Array, y: Array, order: Array, starts: Array, sizes: Array, out: Array) -> None:
    """``out[i] += X_i' y_i``. If ``out`` is wider than X, its last column gets the sum of ``y_i``."""
    d, width = X.shape[1], out.shape[1]
    spare = aligned_zeros(RUN * d, X.dtype)
    for i in range(len(starts)):
        for j in range(starts[i], starts[i] + sizes[i], RUN):
            m = min(RUN, starts[i] + sizes[i] - j)
            rows = task_rows(X, order, j, m, spare)
            add_rows(shift(pointer(out), i * width), shift(pointer(y), j), ONE, rows, m, d, d)
        if width > d:
            total = 0.0
            for j in range(starts[i], starts[i] + sizes[i]):
                total += y[j]
            out[i, d] += total
    keep_alive(spare)


@kernel
def moment_product(board: Array, helpers: int, *arguments: object) -> None:
    """`_product_blocks`, for `on_threads`."""
    run_together(board, helpers, bind(_product_blocks, arguments))


@helper
def _product_blocks(
    turn: Turn, X: Array, y: Array, spans: Spans,
    Pt: Array, intercepts: Array, row_weights: Array, task_weights: Array, sums: Array,
) -> None:  # fmt: skip
    """A row of ``sums`` gets the transposed product, its rows padded to whole tiles, then its intercept column."""
    order, starts, sizes, _, blocks = spans
    k, d = Pt.shape
    width = padded_width(X)
    basis = padded_rows(Pt, X)
    ld = longest(sizes, blocks[0], blocks[-1])
    padded = sums.shape[1] // (d + 1)
    Z = aligned_zeros(k * ld, np.float64)
    along = aligned_zeros(k, np.float64)
    weights = aligned_zeros(RUN * padded, np.float64)
    spare = aligned_zeros(ld * d if len(order) else 0, X.dtype)
    while True:
        block = next_block(turn, len(blocks) - 1)
        if block < 0:
            break
        total = shift(pointer(sums), block * sums.shape[1])
        for i in range(blocks[block], blocks[block + 1]):
            start, m = starts[i], sizes[i]
            rows = task_rows(X, order, start, m, spare)
            dot_rows(pointer(Z), ld, rows, d, m, pointer(basis), width, k, d, ahead(X, rows, FAR), 8 * ONE)
            for c in range(k):
                cross = 0.0
                for j in range(m):
                    Z[c * ld + j] += intercepts[c]
                    cross += y[start + j] * Z[c * ld + j]
                along[c] = task_weights[i] * cross
            for first in range(0, m, RUN):
                run = min(RUN, m - first)
                for j in range(first, first + run):
                    for c in range(k):
                        weight = row_weights[start + j] * Z[c * ld + j] + y[start + j] * along[c]
                        weights[(j - first) * padded + c] = weight
                        total[padded * d + c] += weight
                for c in range(0, k, TILE_ROWS):
                    W = shift(pointer(weights), c)
                    add_rows_to_four(shift(total, c * d), W, padded, shift(rows, first * d), run, d, d)
    keep_alive((basis, Z, weights, spare))
