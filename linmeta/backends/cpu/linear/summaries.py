"""Compiled summaries of X and y for the checks before and after a fit. Each reads once, and copies nothing."""

from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen.jit import helper, kernel
from linmeta.backends.codegen.pointers import add, aligned_zeros, clear, keep_alive, pointer, shift, short_loops
from linmeta.backends.codegen.rows import dot_of_rows, scale_row
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.codegen.team import Turn, bind, next_block, run_together
from linmeta.core.arrays import Array

_JOINED = 32  # short rows are taken so many at a time, which fills a whole number of LLVM's unrolled vectors
_LONG_ROW = 128  # entries; the sums of so many longer rows would not stay in the first-level cache
_GOLDEN = 2654435761  # about 2^32 over the golden ratio, whose multiples spread evenly


class Summary(NamedTuple):
    """Of a finite vector."""

    size: float  # the largest absolute value
    sum_of_squares: float
    variance: float


def summarise(values: Array) -> Summary:
    """The `Summary` of a read-only float64 vector."""
    return Summary(*_summarise(values))


@kernel
def _summarise(values: Array) -> tuple[float, float, float]:
    origin = values[0]  # sums about one of the values do not cancel, however large the mean
    size = 0
    total = 0.0
    shifted_squares = 0.0
    squares = 0.0
    for j in range(len(values)):
        # The bits of numbers of one sign rise with them. A maximum of floats would not be vectorised.
        size = max(size, int(np.float64(abs(values[j])).view(np.int64)))
        total += values[j] - origin
        shifted_squares += (values[j] - origin) * (values[j] - origin)
        squares += values[j] * values[j]
    mean = total / len(values)
    return np.int64(size).view(np.float64), squares, max(shifted_squares / len(values) - mean * mean, 0.0)


@kernel
def add_column_squares(board: Array, helpers: int, *arguments: object) -> None:
    """`_square_blocks`, for `on_threads`."""
    run_together(board, helpers, bind(_square_blocks, arguments))


@helper
def _square_blocks(turn: Turn, X: Array, out: Array) -> None:
    """Add the squares in each column to a row of ``out`` for each equal block of X's rows."""
    n, d = X.shape
    joined = _JOINED if d < _LONG_ROW else 1
    memory = aligned_zeros(joined * d, np.float64)
    sums = pointer(memory)
    while True:
        block = next_block(turn, len(out))
        if block < 0:
            break
        stop = n * (block + 1) // len(out)
        for first in range(n * block // len(out), stop, joined):
            entries = shift(pointer(X), first * d)
            for k in range(min(joined, stop - first) * d):
                sums[k] += np.float64(entries[k]) * np.float64(entries[k])
        for j in range(joined):
            add(shift(pointer(out), block * d), 1.0, shift(sums, j * d), d)
        clear(sums, joined * d)
    keep_alive(memory)


@kernel
def scatter_rows(total: int, out: Array) -> None:
    """One row from each equal stretch, at a scattered place: a fixed stride could fall in step with the tasks."""
    start = 0
    for j in range(len(out)):
        stop = (j + 1) * total // len(out)
        out[j] = start + ((j * _GOLDEN & 0xFFFFFFFF) * (stop - start) >> 32)
        start = stop


@kernel
def to_unit_length(rows: Array, fourth_powers: Array) -> int:
    """Scale each row to length 1, and add up each column's fourth powers. Returns how many rows are not zero."""
    short_loops()
    n, d = rows.shape
    memory = aligned_zeros(n + d + 2 * LANES, np.float64)
    sums = pointer(memory)
    squares = shift(sums, d + 2 * LANES)
    for j in range(n):
        row = shift(pointer(rows), j * d)
        squares[j] = dot_of_rows(row, row, d)
    count = 0
    for j in range(n):
        if squares[j] > 0:
            scale_row(shift(pointer(rows), j * d), d, 1 / np.sqrt(squares[j]), sums)
            count += 1
    for k in range(d):
        fourth_powers[k] = sums[k]
    keep_alive(memory)
    return count
