"""What the compiled passes over tasks share. Each reads a task's rows from memory once, and reuses them from cache.

Task ``i`` is the rows ``starts[i]:starts[i] + sizes[i]`` in task order. Block ``b`` is the tasks
``blocks[b]:blocks[b + 1]``, and has its own sums, so results do not depend on which thread takes it.
Bases come transposed, as (r, d).
"""

from typing import Any

import numpy as np

from linmeta.backends.codegen.jit import helper, inlined
from linmeta.backends.codegen.pointers import clear, copy, pointer, shift, short_loops
from linmeta.backends.codegen.products import add_rows
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.codegen.tiles import TILE_ROWS
from linmeta.core.arrays import Array

GROUP_BYTES = 2**17
NEAR, FAR = np.int64(3072), np.int64(16384)  # bytes to fetch ahead: `dot_rows` reads several tiles at a go
PENDING = 8  # tasks whose terms of the gradient are added together


@inlined
def place_rows(X: Array, order: Array, start: int, m: int, spare: Any, fill: bool) -> Any:
    """The address of rows ``start:start + m`` in task order. Scattered ones go in ``spare``, if ``fill``."""
    d = X.shape[1]
    if len(order) == 0 or m == 0:
        return shift(pointer(X), start * d)
    for j in range(1, m):
        if order[start + j] != order[start] + j:
            break
    else:
        return shift(pointer(X), order[start] * d)
    for j in range(m if fill else 0):
        copy(shift(spare, j * d), shift(pointer(X), order[start + j] * d), d)
    return spare


@inlined
def task_rows(X: Array, order: Array, start: int, m: int, spare: Array) -> Any:
    return place_rows(X, order, start, m, pointer(spare), m > 0)


@helper
def ahead(X: Array, rows: Any, least_bytes: int) -> Any:
    """Where to prefetch from while reading ``rows``: at least a tile of rows on."""
    return shift(rows, max(TILE_ROWS * X.shape[1], least_bytes // X.itemsize))


@helper
def longest(sizes: Array, first: int, last: int) -> int:
    """The largest size among some tasks, rounded up to whole cache lines."""
    most = 1
    for i in range(first, last):
        most = max(most, sizes[i])
    return (most + 7) // 8 * 8


@helper
def padded(m: int) -> int:
    return (m + TILE_ROWS - 1) & -TILE_ROWS


@helper
def group_rows(X: Array) -> int:
    """The most rows that several tasks may have between them to share the lanes, and still be in cache after."""
    return min(GROUP_BYTES // (X.shape[1] * X.itemsize), 1024) & -8


@helper
def group_size(sizes: Array, first: int, stop: int, most_rows: int) -> int:
    short_loops()
    count, rows = 1, padded(sizes[first])
    while count < LANES and first + count < stop and rows + padded(sizes[first + count]) <= most_rows:
        count, rows = count + 1, rows + padded(sizes[first + count])
    return count


@helper
def add_outer(total: Any, V: Any, B: Any, count: int, r: int, d: int) -> None:
    """``total += V' B`` for ``count`` tasks. Rows of both are d apart."""
    short_loops()
    for c in range(r):
        add_rows(shift(total, c * d), shift(V, c), r, B, count, d, d)


@helper
def move_rows(out: Any, total: Any, r: int, d: int, width: int) -> None:
    """Copy r padded rows without their padding, and clear them."""
    for c in range(r):
        copy(shift(out, c * d), shift(total, c * width), d)
    clear(total, r * width)
