"""What the compiled passes over tasks share. Each reads a task's rows from memory once, and reuses them from cache.

Bases come transposed, as (r, d).
"""

from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen.jit import YES, helper, inlined
from linmeta.backends.codegen.pointers import Pointer, clear, copy, pointer, round_up, shift, short_loops
from linmeta.backends.codegen.products import add_rows
from linmeta.backends.codegen.simd import LANES, LINE_BYTES
from linmeta.backends.codegen.tiles import TILE_ROWS
from linmeta.core.arrays import Array

LINE = LINE_BYTES // 8  # float64 entries in a cache line
GROUP_BYTES = 2**17  # of X: what stays in the second-level cache from the projection to the gradient
_MOST_GROUP_ROWS = 1024  # so that their projections stay in cache too
NEAR, FAR = np.int64(3072), np.int64(16384)  # bytes to fetch ahead: `dot_rows` reads several tiles at a go
PENDING = 8  # tasks whose terms of the gradient are added together

# Where the tasks lie. It is a plain tuple, since numba takes a microsecond to recognise a named one.
#   order: the rows of X in task order, or empty if they are stored so
#   starts, sizes: task i is the rows starts[i] : starts[i] + sizes[i] in task order
#   counts: the m_i, which exceed the sizes if the tasks were compressed
#   blocks: block b is the tasks blocks[b] : blocks[b + 1], and has its own sums, whichever thread takes it
Spans = tuple[Array, Array, Array, Array, Array]


class Rows(NamedTuple):
    """X and the order of its rows, as pointers: passing an array would count references to it, which is slow."""

    X: Pointer
    d: int
    order: Pointer
    in_order: bool


@inlined
def rows_of(X: Array, order: Array) -> Rows:
    return Rows(pointer(X), X.shape[1], pointer(order), len(order) == 0)


@inlined
def row_at(rows: Rows, j: int) -> Pointer:
    """The address of row j in task order."""
    return shift(rows.X, (j if rows.in_order else rows.order[j]) * rows.d)


@inlined
def place_rows(rows: Rows, start: int, m: int, spare: Pointer, fill: bool) -> Pointer:
    """The address of rows ``start:start + m`` in task order. Scattered ones go in ``spare``, if ``fill``."""
    X, d, order, in_order = rows
    if in_order or m == 0:
        return shift(X, start * d)
    for j in range(1, m):
        if order[start + j] != order[start] + j:
            break
    else:
        return shift(X, order[start] * d)
    for j in range(m if fill else 0):
        copy(shift(spare, j * d), shift(X, order[start + j] * d), d)
    return spare


@inlined
def task_rows(X: Array, order: Array, start: int, m: int, spare: Array) -> Pointer:
    return place_rows(rows_of(X, order), start, m, pointer(spare), YES)


@inlined
def lead(X: Array, least_bytes: int) -> int:
    """The entries that prefetching runs ahead by: at least a tile of rows."""
    return max(TILE_ROWS * X.shape[1], least_bytes // X.itemsize)


@helper
def ahead(X: Array, rows: Pointer, least_bytes: int) -> Pointer:
    """Where to prefetch from while reading ``rows``."""
    return shift(rows, lead(X, least_bytes))


@helper
def longest(sizes: Array, first: int, last: int) -> int:
    """The largest size among some tasks, rounded up to whole cache lines."""
    most = 1
    for i in range(first, last):
        most = max(most, sizes[i])
    return round_up(most, LINE)


@helper
def padded(m: int) -> int:
    return round_up(m, TILE_ROWS)


@helper
def group_rows(X: Array) -> int:
    """The most rows that several tasks may have between them to share the lanes, and still be in cache after."""
    return min(GROUP_BYTES // (X.shape[1] * X.itemsize), _MOST_GROUP_ROWS) // LINE * LINE


@helper
def group_size(sizes: Array | Pointer, first: int, stop: int, most_rows: int) -> int:
    short_loops()
    count = 1
    rows = padded(sizes[first])
    while count < LANES and first + count < stop and rows + padded(sizes[first + count]) <= most_rows:
        rows += padded(sizes[first + count])
        count += 1
    return count


@helper
def add_outer(total: Pointer, V: Pointer, B: Pointer, count: int, r: int, d: int) -> None:
    """``total += V' B`` for ``count`` tasks. Rows of both are d apart."""
    short_loops()
    for c in range(r):
        add_rows(shift(total, c * d), shift(V, c), r, B, count, d, d)


@helper
def move_to_columns(out: Pointer, total: Pointer, r: int, d: int, width: int) -> None:
    """Copy r padded rows to the columns of a d x r matrix, and clear them."""
    short_loops()
    for k in range(d):
        for c in range(r):
            out[k * r + c] = total[c * width + k]
    clear(total, r * width)
