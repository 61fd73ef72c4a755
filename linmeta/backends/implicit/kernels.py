"""Products of a few vectors with many long ones. BLAS would copy the long ones before it multiplied them."""

import numpy as np

from linmeta.backends.codegen.jit import ZERO, helper, kernel
from linmeta.backends.codegen.pointers import Pointer, add, keep_alive, pointer, shift
from linmeta.backends.codegen.products import dot_rows
from linmeta.backends.codegen.tiles import TILE_ROWS
from linmeta.core.arrays import Array

PIECE = 4096  # entries of each vector at a time, so that the few stay in cache while the many stream past


@kernel
def dot_pieces(many: Array, few: Array, first: int, last: int, out: Array, offset: int) -> None:
    """``out[p, :, offset:] = few @ many.T`` within piece p, for the pieces from ``first`` up to ``last``."""
    count, length = many.shape
    tiles = np.empty((len(few), count + TILE_ROWS))
    for piece in range(first, last):
        start = piece * PIECE
        rows = shift(pointer(many), start)
        vectors = shift(pointer(few), start)
        size = min(PIECE, length - start)
        dot_rows(pointer(tiles), count + TILE_ROWS, rows, length, count, vectors, length, len(few), size, rows, ZERO)
        for i in range(len(few)):
            for j in range(count):
                out[piece, i, offset + j] = tiles[i, j]
    keep_alive((tiles,))


@helper
def _add_four(out: Pointer, weights: Pointer, rows: Pointer, stride: int, size: int) -> None:
    """Four rows share one load and store of ``out``."""
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    for k in range(size):
        out[k] += w0 * rows[k] + w1 * rows[stride + k] + w2 * rows[2 * stride + k] + w3 * rows[3 * stride + k]


@kernel
def add_pieces(many: Array, weights: Array, offset: int, first: int, last: int, out: Array) -> None:
    """``out += weights[:, offset:] @ many``, in the pieces from ``first`` up to ``last``."""
    count, length = many.shape
    for piece in range(first, last):
        start = piece * PIECE
        size = min(PIECE, length - start)
        j = 0
        while j < count:
            has_four = j + 4 <= count
            rows = shift(pointer(many), j * length + start)
            for i in range(len(out)):
                target = shift(pointer(out), i * length + start)
                if has_four:
                    _add_four(target, shift(pointer(weights), i * weights.shape[1] + offset + j), rows, length, size)
                else:
                    add(target, weights[i, offset + j], rows, size)
            j += 4 if has_four else 1
