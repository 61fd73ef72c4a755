"""The compiled passes that bring a table's rows into task order."""

import numpy as np

from linmeta.backends.codegen.jit import kernel
from linmeta.backends.codegen.pointers import keep_alive, pointer, shift, short_loops
from linmeta.backends.codegen.transposition import SIDE, transpose_square
from linmeta.core.arrays import Array

_TILE_ROWS = 1024  # a stream long enough to be prefetched, while the rows' half-written lines stay in cache


@kernel
def sort_by_task(codes: Array, next_places: Array, places: Array, order: Array) -> None:
    """A stable counting sort. Row j goes to ``places[j]``, and ``order`` is the inverse.

    ``next_places`` comes in as the tasks' offsets, and is used up.
    """
    for j in range(len(codes)):
        place = next_places[codes[j]]
        next_places[codes[j]] = place + 1
        places[j] = place
        order[place] = j


@kernel
def transpose_columns(anchor: Array, starts: Array, places: Array, first: int, last: int, out: Array) -> None:
    """Copy rows ``first:last`` of contiguous columns into ``out[places]``, or with no places into the same rows.

    Column k begins ``starts[k]`` entries from ``anchor``. So one signature serves any number of separate arrays.
    """
    short_loops()
    d = out.shape[1]
    row_starts = np.empty(_TILE_ROWS, np.int64)
    for top in range(first, last, _TILE_ROWS):
        height = min(_TILE_ROWS, last - top)
        source = shift(pointer(anchor), top)
        for j in range(height):
            row_starts[j] = (places[top + j] if len(places) else top + j) * d
        in_squares = height // SIDE * SIDE if d >= SIDE else 0
        for column in range(0, d, SIDE):
            left = min(column, d - SIDE)  # the last square overlaps the one before
            target = shift(pointer(out), left)
            for j in range(0, in_squares, SIDE):
                transpose_square(target, shift(pointer(row_starts), j), shift(source, j), shift(pointer(starts), left))
        for j in range(in_squares, height):
            for k in range(d):
                pointer(out)[row_starts[j] + k] = source[starts[k] + j]
    keep_alive(row_starts)
