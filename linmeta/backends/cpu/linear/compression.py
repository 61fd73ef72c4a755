"""Replaces a tall task by a few rows that give every fit the same loss."""

import numpy as np

from linmeta.backends.codegen.jit import ONE, ZERO, helper, kernel
from linmeta.backends.codegen.pointers import Pointer, aligned_zeros, clear, keep_alive, pointer, shift, short_loops
from linmeta.backends.codegen.products import add_lower_product, add_rows
from linmeta.backends.codegen.team import Turn, bind, next_block, run_together
from linmeta.backends.cpu.linear.gram import STAGED, Stage, new_stage, stage_row
from linmeta.backends.cpu.linear.passes import Spans, row_at, rows_of
from linmeta.core.arrays import Array


@kernel
def compress_tasks(board: Array, helpers: int, *arguments: object) -> None:
    """`_compress_blocks`, for `on_threads`."""
    run_together(board, helpers, bind(_compress_blocks, arguments))


@helper
def _compress_blocks(
    turn: Turn, X: Array, y: Array, spans: Spans, places: Array, ld: int, noise: float,
    X_out: Array, y_out: Array,
) -> None:  # fmt: skip
    """Replace each task's ``[X y]`` by a triangular R with the same Gram matrix, in rows ``places[i]`` on.

    If ``X_out`` is wider than X, a column of ones comes before y. ``ld`` is the `padded_side` of R. Pivots below
    ``noise`` times their diagonal entry count as zero. A task with no more rows than R has is copied.
    """
    short_loops()
    order, starts, sizes, _, blocks = spans
    rows = rows_of(X, order)
    width = X_out.shape[1]
    n = width + 1
    stage, memory = new_stage(X, ld)
    stage = Stage(stage.plain, stage.plain, ld)  # every weight is 1
    matrices = aligned_zeros((2 * ld + 1) * ld, np.float64)
    lower = pointer(matrices)
    R = shift(lower, ld * ld)
    while True:
        block = next_block(turn, len(blocks) - 1)
        if block < 0:
            break
        for i in range(blocks[block], blocks[block + 1]):
            start = starts[i]
            stop = start + sizes[i]
            place = places[i]
            if sizes[i] <= n:
                for j in range(sizes[i]):
                    row = row_at(rows, start + j)
                    for k in range(width):
                        X_out[place + j, k] = row[k] if k < rows.d else 1.0
                    y_out[place + j] = y[start + j]
                continue
            clear(lower, n * ld)
            while start < stop:
                count = min(STAGED, stop - start)
                for j in range(count):
                    stage_row(stage, j, rows, start + j, 1.0, width > rows.d)
                    stage.plain[j * ld + width] = y[start + j]
                start += count
                front = shift(rows.X, start * rows.d)
                add_lower_product(lower, stage.plain, stage.plain, ld, count, n, ZERO, ONE, front)
            _cholesky(R, lower, n, ld, noise, shift(R, ld * ld))
            for j in range(n):
                for k in range(width):
                    X_out[place + j, k] = R[j * ld + k]
                y_out[place + j] = R[j * ld + width]
    keep_alive((memory, matrices))


@helper
def _cholesky(R: Pointer, lower: Pointer, n: int, ld: int, noise: float, minus: Pointer) -> None:
    """The upper triangle of R, a row at a time. ``minus`` is room for n numbers."""
    short_loops()
    for k in range(n):
        row = shift(R, k * ld)
        for j in range(k, n):
            row[j] = lower[j * ld + k]
        floor = noise * row[k]
        for j in range(k):
            minus[j] = -R[j * ld + k]
        add_rows(shift(row, k), minus, ONE, shift(R, k), k, n - k, ld)
        scale = 1.0 / np.sqrt(row[k]) if row[k] > floor else 0.0
        for j in range(k, n):
            row[j] *= scale
