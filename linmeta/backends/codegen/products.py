"""Matrix products for kernels, at sizes where BLAS would spend longer packing than multiplying.

They work on pointers, read float32 or float64, and write float64. As in BLAS, the rows of A are ``lda`` apart. Those
that take a ``front`` prefetch from that address on as they work, at an even pace: so many ``eighths`` of A's size in
all. They return how far they got.
"""

import numpy as np

from linmeta.backends.codegen import tiles
from linmeta.backends.codegen.jit import NO, helper, inlined
from linmeta.backends.codegen.pointers import Pointer, aligned_zeros, assign, pointer, round_up, shift, short_loops
from linmeta.backends.codegen.simd import LANES, LINE_BYTES, VECTOR_BYTES, lanes_of
from linmeta.backends.codegen.tiles import (
    LAYER_COLUMNS,
    LAYER_ROWS,
    ROW_VECTORS,
    SQUARE_ROWS,
    SQUARE_VECTORS,
    TILE_COLUMNS,
    TILE_ROWS,
)
from linmeta.core.arrays import Array

RUN = 32  # rows summed at a time: they stay in the first-level cache, and keep float32 sums short
NO_BASE = np.int64(-1)
_PIECE = 3072 // VECTOR_BYTES  # vectors of a long row that are multiplied at a time


@helper
def padded_width(X: Array) -> int:
    """The length of X's rows, rounded up to whole vectors."""
    return round_up(X.shape[1], lanes_of(pointer(X)))


@helper
def padded_rows(Ut: Array, X: Array) -> Array:
    """An aligned copy of a matrix in X's precision, its rows `padded_width` apart."""
    width = padded_width(X)
    out = aligned_zeros(len(Ut) * width, X.dtype)
    for c in range(len(Ut)):
        for k in range(X.shape[1]):
            out[c * width + k] = Ut[c, k]
    return out


@inlined
def _pace(A: Pointer, eighths: int) -> int:
    """The entries to move on by for each cache line of A that is read."""
    return lanes_of(A) * LINE_BYTES // VECTOR_BYTES * eighths // 8


@helper
def _dot_columns(
    out: Pointer, ldo: int, add: bool, A: Pointer, lda: int, m: int, B: Pointer, ldb: int, k: int, n: int,
    front: Pointer, pace: int,
) -> Pointer:  # fmt: skip
    short_loops()
    tiled = m - (m % TILE_ROWS == 1)
    front = tiles.dot_four_rows(out, ldo, add, A, lda, tiled, B, ldb, k, n, front, pace)
    if tiled < m:
        tiles.dot_one_row(shift(out, tiled), ldo, add, shift(A, tiled * lda), lda, 1, B, ldb, k, n, front, pace)
    return front


@helper
def dot_rows(
    out: Pointer, ldo: int, A: Pointer, lda: int, m: int, B: Pointer, ldb: int, k: int, n: int,
    front: Pointer, eighths: int,
) -> Pointer:  # fmt: skip
    """``out[c, j] = A[j, :n] @ B[c, :n]`` for ``j < m`` and ``c < k``. Rows of ``out`` need room for whole tiles."""
    short_loops()
    n_tiles = (k + TILE_COLUMNS - 1) // TILE_COLUMNS
    if n_tiles == 1:
        return _dot_columns(out, ldo, NO, A, lda, m, B, ldb, k, n, front, _pace(A, eighths))
    pace = (_pace(A, eighths) + n_tiles - 1) // n_tiles
    # A is cut into runs of rows, and long rows into pieces, that stay in the first-level cache from tile to tile.
    usual_piece = _PIECE * lanes_of(A)
    piece = usual_piece if n > 3 * usual_piece // 2 else max(n, 1)
    run = LANES * max(TILE_ROWS * usual_piece // (LANES * piece), 1)
    narrowest, n_wider = divmod(k, n_tiles)
    j = 0
    while j < m:
        count = min(run, m - j)
        start = 0
        while start == 0 or start < n:
            rows = shift(A, j * lda + start)
            length = min(piece, n - start)
            c = 0
            for tile in range(n_tiles):
                to = shift(out, c * ldo + j)
                right = shift(B, c * ldb + start)
                wide = narrowest + (tile < n_wider)
                front = _dot_columns(to, ldo, start > 0, rows, lda, count, right, ldb, wide, length, front, pace)
                c += wide
            start += piece
        j += run
    return front


@helper
def add_rows(out: Pointer, weights: Pointer, step: int, A: Pointer, m: int, n: int, lda: int) -> None:
    """``out[:n] += sum(weights[j * step] * A[j, :n] for j < m)``."""
    short_loops()
    width = ROW_VECTORS * lanes_of(A)
    for j in range(0, m, RUN):
        W = shift(weights, j * step)
        for start in range(0, n, width):
            rows = shift(A, j * lda + start)
            tiles.add_to_one(shift(out, start), 0, W, step, rows, lda, min(RUN, m - j), min(width, n - start), A, 0)


@helper
def add_task_rows(
    out: Pointer, weights: Pointer, step: int, A: Pointer, m: int, n: int, front: Pointer, eighths: int
) -> Pointer:
    """`add_rows` for adjacent rows, with prefetching. ``out`` must be `padded_width`."""
    short_loops()
    width = ROW_VECTORS * lanes_of(A)
    pace = _pace(A, eighths)
    for j in range(0, m, RUN):
        W = shift(weights, j * step)
        run = min(RUN, m - j)
        for start in range(0, n, width):
            rows = shift(A, j * n + start)
            front = tiles.stream_to_one(shift(out, start), 0, W, step, rows, n, run, min(width, n - start), front, pace)
    return front


@helper
def add_rows_to_four(out: Pointer, W: Pointer, ldw: int, A: Pointer, m: int, n: int, stride: int) -> None:
    """``out[c, :n] += sum(W[j, c] * A[j, :n] for j < m)`` for ``c < 4``; rows of out and A are ``stride`` apart."""
    short_loops()
    width = TILE_COLUMNS * lanes_of(A)
    for start in range(0, n, width):
        tiles.add_to_four(shift(out, start), stride, W, ldw, shift(A, start), stride, m, min(width, n - start), A, 0)


@helper
def add_lower_product(
    out: Pointer, W: Pointer, A: Pointer, ld: int, m: int, n: int, share: int, shares: int, front: Pointer
) -> None:
    """Add the lower triangle of the n x n matrix ``W[:m]' A[:m]``, and some entries above it, to ``out``.

    All rows are ``ld`` apart, and padded to whole vectors. It takes one in ``shares`` of the rows of tiles, and
    prefetches as much as A holds.
    """
    short_loops()
    lanes = lanes_of(A)
    line = lanes * LINE_BYTES // VECTOR_BYTES
    left_to_fetch = n
    for top in range(share * SQUARE_ROWS, n, shares * SQUARE_ROWS):
        vectors = (min(top + SQUARE_ROWS, n) + lanes - 1) // lanes
        for part in range(0, vectors, SQUARE_VECTORS):
            pace = min(line, left_to_fetch)
            count = min(SQUARE_VECTORS, vectors - part)
            to = shift(out, top * ld + part * lanes)
            tiles.square_tile(to, shift(W, top), shift(A, part * lanes), ld, m, count, front, pace)
            front = shift(front, m * pace)
            left_to_fetch -= pace


@helper
def multiply(
    C: Pointer, base: Pointer, base_row: int, A: Pointer, a_row: int, a_column: int, B: Pointer,
    m: int, k: int, n: int,
) -> None:  # fmt: skip
    """``C = base + A B`` in float64, for contiguous C (m, n) and B (k, n), and A with the given strides.

    The rows of ``base`` are ``base_row`` apart: 0 repeats one row, and `NO_BASE` leaves it out.
    """
    if m == 1 or n == a_row == 1:  # one combination of rows, for which most of a tile would be idle
        step = 1 if m == 1 else base_row
        for i in range(m * n):
            C[i] = 0.0 if base_row == NO_BASE else base[i * step]
        if m == 1:
            add_rows(C, A, a_column, B, k, n, n)
        else:
            add_rows(C, B, a_row, A, k, m, a_column)
        return
    if n == a_column == 1 and a_row == k and base_row == 0:  # likewise for dot products
        multiply_transposed(C, A, B, m, k, n)
        for i in range(m):
            C[i] += base[0]
        return
    j = 0
    while j < n:
        left = n - j
        for i in range(0, m, LAYER_ROWS):
            result = (shift(C, i * n + j), shift(base, i * base_row + j), base_row)
            factors = (shift(A, i * a_row), a_row, a_column, shift(B, j), k, n, m - i - 1, left)
            if left >= 2 * LANES:
                tiles.layer_two_vectors(*result, *factors)
            elif left >= LANES:
                tiles.layer_one_vector(*result, *factors)
            else:
                tiles.layer_part_of_a_vector(*result, *factors)
        j += 2 * LANES if left >= 2 * LANES else LANES


@helper
def multiply_transposed(C: Pointer, A: Pointer, B: Pointer, m: int, k: int, n: int) -> None:
    """``C = A B'`` in float64, for contiguous C (m, n), A (m, k) and B (n, k)."""
    if k == 1:
        for i in range(m):
            assign(shift(C, i * n), A[i], B, n)
        return
    if m == 1:  # a row of results is also a column, which fills the tiles
        A, B, m, n = B, A, n, m
    j = 0
    while j < n:
        wide = n - j >= LAYER_COLUMNS
        for i in range(0, m, LAYER_ROWS):
            tile = (shift(C, i * n + j), shift(A, i * k), shift(B, j * k), k, n, m - i - 1)
            if wide:
                tiles.transposed_columns(*tile)
            else:
                tiles.transposed_column(*tile)
        j += LAYER_COLUMNS if wide else 1
