"""Weighted sums of ``x x'`` over rows. A run of rows is staged in two padded buffers, whose product is the sum."""

from typing import NamedTuple

import numpy as np

from linmeta.backends.codegen.jit import ONE, helper, inlined, kernel
from linmeta.backends.codegen.pointers import Pointer, aligned_zeros, keep_alive, pointer, shift, short_loops
from linmeta.backends.codegen.products import RUN, add_lower_product, add_rows
from linmeta.backends.codegen.rows import copy_and_scale
from linmeta.backends.codegen.simd import VECTOR_BYTES
from linmeta.backends.codegen.team import Turn, bind, next_block, on_threads, run_together
from linmeta.backends.cpu.linear.passes import Rows, row_at, rows_of
from linmeta.core.arrays import Array, read_only

STAGED = 2 * RUN  # rows at a time
# What weighs a row beside its task's weight: its value, or the square. PAIRS is MoM2's sum over pairs of rows.
BY_VALUE, BY_SQUARE, PAIRS = 0, 1, 2

_STAGING_COST = 64  # of an entry, in products
_PART_WORK = 2**21  # products that are worth a thread
_PART_ROWS = 16  # for each feature; with fewer, clearing and adding up the parts' sums would count
_MOST_PARTS = 16
_WIDEST_IN_PARTS = 256  # beyond, a sum for each part of the rows would take too much memory
_IN_ORDER = read_only(np.empty(0, np.int64))
_NO_VALUES = read_only(np.empty(0))
_UNWEIGHTED = read_only(np.ones(_MOST_PARTS))


class Stage(NamedTuple):
    """Rows in X's precision, ``ld`` apart, as they are and times their weights. It has room for ``STAGED + 1``."""

    plain: Pointer
    weighted: Pointer
    ld: int


def padded_side(width: int, itemsize: int) -> int:
    """The length of a staged row: whole vectors, and an odd number if many, so that rows spread over the cache."""
    lanes = VECTOR_BYTES // itemsize
    vectors = -(-width // lanes)
    return lanes * (vectors | 1 if vectors > 6 else vectors)


@inlined
def new_stage(X: Array, ld: int) -> tuple[Stage, Array]:
    """An empty stage, and the array that owns it."""
    memory = aligned_zeros(2 * (STAGED + 1) * ld, X.dtype)
    return Stage(pointer(memory), shift(pointer(memory), (STAGED + 1) * ld), ld), memory


@inlined
def stage_row(stage: Stage, place: int, rows: Rows, j: int, weight: float, intercept: bool) -> None:
    """Put row j in task order on the stage, followed by a 1 for an intercept."""
    at = place * stage.ld
    copy_and_scale(shift(stage.plain, at), shift(stage.weighted, at), row_at(rows, j), rows.d, weight)
    if intercept:
        stage.plain[at + rows.d] = 1.0
        stage.weighted[at + rows.d] = weight


@helper
def _stage_cross(stage: Stage, place: int, cross: Pointer, width: int, weight: float) -> None:
    short_loops()
    for k in range(width):
        stage.plain[place * stage.ld + k] = cross[k]
        stage.weighted[place * stage.ld + k] = weight * cross[k]
        cross[k] = 0.0


@kernel
def _add_moment(board: Array, helpers: int, *arguments: object) -> None:
    """`_moment_blocks`, for `on_threads`."""
    run_together(board, helpers, bind(_moment_blocks, arguments))


@helper
def _moment_blocks(
    turn: Turn, X: Array, order: Array, values: Array, offsets: Array, weights: Array, mode: int, width: int,
    cuts: Array, shares: int, lower: Array,
) -> None:  # fmt: skip
    """Add the lower triangle of `moment` for the tasks ``cuts[part]:cuts[part + 1]`` to ``lower[part]``.

    Each part is shared out by rows of ``lower``. Each entry is then summed in one order, whatever ``shares`` is.
    """
    short_loops()
    rows = rows_of(X, order)
    ld = lower.shape[1]
    stage, memory = new_stage(X, ld)
    cross = aligned_zeros(ld, np.float64)
    while True:
        block = next_block(turn, len(lower) * shares)
        if block < 0:
            break
        part, share = block // shares, block % shares
        out = shift(pointer(lower), part * ld * ld)
        filled = 0
        task = cuts[part]
        j = offsets[task]
        while task < cuts[part + 1]:
            count = min(STAGED - filled, offsets[task + 1] - j)
            scale = -weights[task] if mode == PAIRS else weights[task]
            for k in range(count):
                value = values[j + k] if len(values) else 1.0
                weight = scale * (value if mode == BY_VALUE else value * value)
                stage_row(stage, filled + k, rows, j + k, weight, width > rows.d)
            if mode == PAIRS:
                add_rows(pointer(cross), shift(pointer(values), j), ONE, shift(stage.plain, filled * ld), count, ld, ld)
            filled += count
            j += count
            if j == offsets[task + 1]:
                if mode == PAIRS:  # X_i' y_i counts as one more row, of the other sign
                    _stage_cross(stage, filled, pointer(cross), width, weights[task])
                    filled += 1
                task += 1
            if filled >= STAGED or task == cuts[part + 1]:
                front = shift(rows.X, j * rows.d)
                add_lower_product(out, stage.weighted, stage.plain, ld, filled, width, share, shares, front)
                filled = 0
    keep_alive((memory, cross))


@kernel
def _symmetric_sum(lower: Array, total: Array) -> None:
    """The whole matrix, from a stack of lower triangles."""
    short_loops()
    for i in range(len(total)):
        for j in range(i + 1):
            entry = 0.0
            for part in range(len(lower)):
                entry += lower[part, i, j]
            total[i, j] = total[j, i] = entry


def moment(
    X: Array, order: Array, values: Array, offsets: Array, weights: Array, mode: int, width: int, n_threads: int
) -> Array:
    """The sum over tasks of their ``weights`` times a sum over their rows, as the mode says.

    ``values`` are in task order, and an empty array stands for ones. A ``width`` beyond X's adds a column of ones.
    All but ``offsets`` must be `read_only`.
    """
    parts = _count_parts(len(X), width)
    threads = max(1, min(n_threads, _work(len(X), width) // _PART_WORK))
    side = padded_side(width, X.itemsize)
    lower = np.zeros((parts, side, side))
    cuts = offsets.searchsorted([len(X) * part // parts for part in range(parts + 1)])
    shares = -(-threads // parts)
    on_threads(_add_moment, threads, X, order, values, offsets, weights, mode, width, cuts, shares, lower)
    total = np.empty((width, width))
    _symmetric_sum(lower, total)
    return total


def _work(rows: int, width: int) -> int:
    return rows * width * (width + _STAGING_COST)


def _count_parts(rows: int, width: int) -> int:
    """How many parts of the rows get a sum of their own. An even number suits two threads."""
    worth = min(_work(rows, width) // _PART_WORK, rows // (_PART_ROWS * width), _MOST_PARTS)
    return max(1, worth // 2 * 2) if width <= _WIDEST_IN_PARTS else 1


def gram(
    rows: Array, weights: Array | None = None, order: Array = _IN_ORDER, n_threads: int = 1, intercept: bool = False
) -> Array:
    """The sum of ``weight * x x'`` over the rows of an array."""
    n, d = rows.shape
    parts = _count_parts(n, d + intercept)
    offsets = np.array([n * part // parts for part in range(parts + 1)])
    values = _NO_VALUES if weights is None else read_only(weights)
    return moment(read_only(rows), order, values, offsets, _UNWEIGHTED, BY_VALUE, d + intercept, n_threads)
