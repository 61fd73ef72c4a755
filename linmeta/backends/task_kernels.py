"""Compiled passes over tasks. Each reads a task's rows from memory once, and reuses them from cache.

Task ``i`` is the rows ``starts[i]:starts[i] + sizes[i]`` in task order. Block ``b`` is the tasks
``blocks[b]:blocks[b + 1]``, and has its own sums, so results do not depend on which thread takes it.
Bases come transposed, as (r, d).
"""

from typing import Any

import numpy as np

from linmeta.arrays import Array
from linmeta.backends import lanes
from linmeta.backends.base import SINGULAR, WELL_CONDITIONED
from linmeta.backends.jit import helper, inlined, kernel
from linmeta.backends.lanes import LANES
from linmeta.backends.simd import (
    RUN,
    TILE_ROWS,
    add_residual_rows,
    add_rows,
    add_task_rows,
    aligned_zeros,
    copy,
    dot_rows,
    keep_alive,
    padded_rows,
    padded_width,
    pointer,
    shift,
    short_loops,
)
from linmeta.backends.small_linalg import solve_min_norm

SOLVE, GRADIENT, SPLIT, SELECT = 0, 1, 2, 4
_LOWEST, _HIGHEST = WELL_CONDITIONED
_GROUP_BYTES = 2**17
NEAR, FAR = np.int64(3072), np.int64(16384)  # bytes to fetch ahead: `dot_rows` reads several tiles at a go
_PENDING = 8  # tasks whose terms of the gradient are added together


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
def clear(address: Any, count: int) -> None:
    for k in range(count):
        address[k] = 0.0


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
    return min(_GROUP_BYTES // (X.shape[1] * X.itemsize), 1024) & -8


@helper
def group_size(sizes: Array, first: int, stop: int, most_rows: int) -> int:
    short_loops()
    count, rows = 1, padded(sizes[first])
    while count < LANES and first + count < stop and rows + padded(sizes[first + count]) <= most_rows:
        count, rows = count + 1, rows + padded(sizes[first + count])
    return count


@helper
def _add_outer(total: Any, V: Any, B: Any, count: int, r: int, d: int) -> None:
    """``total += V' B`` for ``count`` tasks. Rows of both are d apart."""
    short_loops()
    for c in range(r):
        add_rows(shift(total, c * d), shift(V, c), r, B, count, d, d)


@helper
def _move_rows(out: Any, total: Any, r: int, d: int, width: int) -> None:
    """Copy r padded rows without their padding, and clear them."""
    for c in range(r):
        copy(shift(out, c * d), shift(total, c * width), d)
    clear(total, r * width)


@helper
def _solve_group(x: Any, A: Any, F: Any, count: int, r: int, work: Any) -> None:
    """Minimum-norm solutions of the normal equations in some lanes."""
    short_loops()
    lanes.factor(F, A, r, 1.0, lanes.splat(0.0))
    lanes.solve(x, F, shift(A, r * r * LANES), r)
    for lane in range(count):
        trace = 0.0
        for c in range(r):
            trace += A[(c * r + c) * LANES + lane]
        # Pivots only bound the smallest eigenvalue from above, hence the wide margin.
        if not lanes.is_definite(F, lane, r, 1e6 * SINGULAR * trace):
            solve_min_norm(shift(x, lane), shift(A, lane), np.int64(LANES), r, work)


@kernel
def fit_tasks(
    X: Array, y: Array, order: Array, starts: Array, sizes: Array, counts: Array, blocks: Array,
    Ut: Array, mode: int, V: Array, kept: Array, sums: Array,
) -> None:  # fmt: skip
    """Per-task least squares, fused with the gradient in U.

    A row of ``sums`` gets the descent (r, d), the curvature (r, r), and twice the loss.
    """
    short_loops()
    (r, d), one, most_rows = Ut.shape, np.int64(1), group_rows(X)
    ld, ldg, square = max(longest(sizes, blocks[0], blocks[-1]), most_rows) + 8, (r + 7) & -8, r * r * LANES
    width, basis = padded_width(X), padded_rows(Ut, X)
    wide = (_PENDING + LANES + r) * width
    scratch = aligned_zeros(wide + (r + 1) * (ld + ldg) + 4 * square + (2 * r + 3) * LANES + r, np.float64)
    spare = np.empty((ld if len(order) else 0, d), X.dtype)
    descent, B = pointer(scratch), shift(pointer(scratch), r * width)  # B: X_i' e_i of the pending tasks
    Z = shift(descent, wide)  # the columns of X_i U, then y_i, each as a row
    gram = shift(Z, (r + 1) * ld)
    A = shift(gram, (r + 1) * ldg)  # in lanes from here on: the Gram matrices, above Z'y
    F, curvature = shift(A, square + r * LANES), shift(A, 2 * square + r * LANES)
    work, x = shift(curvature, square), shift(curvature, 2 * square)
    rows_fitted, rows_used, minus_v = (shift(x, r * LANES), shift(x, (r + 1) * LANES), shift(x, (r + 2) * LANES))
    squares = shift(minus_v, r)
    for block in range(len(blocks) - 1):
        first, stop, pending = blocks[block], blocks[block + 1], 0
        while first < stop:
            count, at, front = group_size(sizes, first, stop, most_rows), 0, pointer(X)
            for lane in range(count):
                i, own = first + lane, shift(Z, at)
                m, fitted = sizes[i], sizes[i] // 2 if mode & SPLIT else sizes[i]
                rows = place_rows(X, order, starts[i], m, shift(pointer(spare), at * d), m > 0)
                copy(shift(own, r * ld), shift(pointer(y), starts[i]), m)
                if lane == 0:
                    group = starts[first + count - 1] + sizes[first + count - 1] - starts[i]
                    front = ahead(X, rows, FAR) if m > most_rows else shift(rows, group * d)
                # The next group is fetched all through this one's work: 6 eighths here, and 2 on the way back.
                eighths = 8 if m > most_rows or mode == SOLVE else 6
                front = dot_rows(own, ld, rows, d, m, pointer(basis), width, r, d, front, eighths)
                dot_rows(gram, ldg, own, ld, r, own, ld, r + 1, fitted, own, np.int64(0))
                lanes.scatter(A, lane, gram, ldg, r)
                rows_fitted[lane] = fitted if mode & SPLIT else counts[i]
                rows_used[lane] = counts[i] - fitted if mode & SPLIT else counts[i]
                at += padded(m)
            if mode & SELECT:
                for sign, edge in ((1.0, -_LOWEST), (-1.0, _HIGHEST)):
                    lanes.factor(F, A, r, sign, lanes.splat(edge) * lanes.load(rows_fitted, 0))
                    for lane in range(count):
                        kept[first + lane] = (sign > 0 or kept[first + lane]) and lanes.is_definite(F, lane, r, 0.0)
            _solve_group(x, A, F, count, r, work)
            at = 0
            for lane in range(count):
                i, own, v = first + lane, shift(Z, at), shift(pointer(V), (first + lane) * r)
                m, keep = sizes[i], not mode & SELECT or kept[i]
                for c in range(r):
                    v[c] = x[c * LANES + lane] if keep else 0.0
                    x[c * LANES + lane], minus_v[c] = v[c], -v[c]
                if mode != SOLVE and keep:
                    skip, errors = m // 2 if mode & SPLIT else 0, shift(own, r * ld)
                    rows = place_rows(X, order, starts[i], m, shift(pointer(spare), at * d), m < 0)
                    add_rows(errors, minus_v, one, own, r, padded(m), ld)
                    back, used = shift(B, (pending + lane) * width), shift(rows, skip * d)
                    eighths = 2 if m <= most_rows else 0
                    if m * d * X.itemsize > 4 * _GROUP_BYTES:  # its own rows have left the cache
                        front, eighths = shift(used, RUN * d), 8
                    front = add_task_rows(back, shift(errors, skip), used, m - skip, d, front, eighths)
                    lanes.add_squares(squares, shift(errors, skip), m - skip)
                at += padded(m)
            first += count
            if mode == SOLVE:
                continue
            for lane in range(count, LANES):
                for c in range(r):
                    x[c * LANES + lane] = 0.0
            lanes.add_outer(curvature, x, lanes.load(rows_used, 0), r)
            pending += count
            if pending >= _PENDING or first == stop:
                _add_outer(descent, shift(pointer(V), (first - pending) * r), B, pending, r, width)
                clear(B, pending * width)
                pending = 0
        out = shift(pointer(sums), block * sums.shape[1])
        _move_rows(out, descent, r, d, width)
        lanes.gather_sums(shift(out, r * d), curvature, r)
        lanes.gather_sums(shift(out, r * (d + r)), squares, one)
    keep_alive((scratch, spare, basis))


@helper
def _convert(out: Any, values: Any, count: int) -> None:
    for k in range(count):
        out[k] = values[k]


@helper
def _move_sums(total: Any, values: Any, count: int) -> None:
    for k in range(count):
        total[k], values[k] = total[k] + values[k], 0.0


@helper
def _transpose(out: Any, values: Any, count: int, r: int) -> None:
    short_loops()
    for own in range(count):
        for c in range(r):
            out[own * r + c] = values[c * _PENDING + own]


@helper
def _add_curvature(sums: Any, V: Any, counts: Any, count: int, r: int, x: Any) -> None:
    """Add some tasks' ``m_i v_i v_i'`` to sums in lanes. x is room for r + 1 entries of them."""
    short_loops()
    for first in range(0, count, LANES):
        for lane in range(LANES):
            own = min(first + lane, count - 1)
            x[r * LANES + lane] = counts[own] if own == first + lane else 0.0
            for c in range(r):
                x[c * LANES + lane] = V[own * r + c]
        lanes.add_outer(sums, x, lanes.load(x, r), r)


@kernel
def residual_pass(
    X: Array, y: Array, order: Array, starts: Array, sizes: Array, counts: Array, blocks: Array,
    Ut: Array, V: Array, V_descent: Array, sums: Array,
) -> None:  # fmt: skip
    """The sums of `fit_tasks` at given ``v_i``. With ``e_i = y_i - X_i U v_i``, ``V_descent[i]`` gets ``U' X_i' e_i``.

    An empty y stands for zeros, and then only the descent is taken.
    """
    (r, d), one, width, basis = Ut.shape, np.int64(1), padded_width(X), padded_rows(Ut, X)
    run, area = max(TILE_ROWS, min(4 * RUN, group_rows(X)) & -TILE_ROWS), _PENDING * width
    scratch = aligned_zeros(area + r * (width + r * LANES + _PENDING) + LANES + run, np.float64)
    narrow, spare = aligned_zeros(2 * area, X.dtype), np.empty((run if len(order) else 0, d), X.dtype)
    B, total = pointer(scratch), shift(pointer(scratch), area)  # B: U v_i, and later X_i' e_i, of some tasks
    curvature, along = shift(total, r * width), shift(total, r * (width + r * LANES))
    zeros = shift(along, r * _PENDING + LANES)
    coefs, backs = pointer(narrow), shift(pointer(narrow), area)  # the same two, in X's precision
    for block in range(len(blocks) - 1):
        squares = 0.0
        # Each stage takes several tasks, so that none waits for what the last has just stored.
        for first in range(blocks[block], blocks[block + 1], _PENDING):
            count, v = min(_PENDING, blocks[block + 1] - first), shift(pointer(V), first * r)
            clear(B, count * width)
            for own in range(count):
                add_rows(shift(B, own * width), shift(v, own * r), one, pointer(basis), r, width, width)
            _convert(coefs, B, count * width)
            clear(B, count * width)
            for own in range(count):
                start, stop = starts[first + own], starts[first + own] + sizes[first + own]
                back, w = shift(backs, own * width), shift(coefs, own * width)
                while start < stop:
                    m = min(run, stop - start)
                    rows, targets = task_rows(X, order, start, m, spare), shift(pointer(y), start) if len(y) else zeros
                    squares += add_residual_rows(back, rows, m, d, w, targets, ahead(X, rows, NEAR))
                    start += m
                    if start < stop:  # float32 sums stay short
                        _move_sums(shift(B, own * width), back, width)
            _move_sums(B, backs, count * width)
            _add_outer(total, v, B, count, r, width)
            if len(y):
                _convert(coefs, B, count * width)
                dot_rows(along, _PENDING * one, coefs, width, count, pointer(basis), width, r, width, coefs, 0 * one)
                _transpose(shift(pointer(V_descent), first * r), along, count, r)
                _add_curvature(curvature, v, shift(pointer(counts), first), count, r, along)
        out = shift(pointer(sums), block * sums.shape[1])
        _move_rows(out, total, r, d, width)
        lanes.gather_sums(shift(out, r * d), curvature, r)
        sums[block, -1] = squares
    keep_alive((scratch, narrow, spare, basis))


@kernel
def predict_tasks(X: Array, order: Array, offsets: Array, Ut: Array, V: Array, positions: Array, out: Array) -> None:
    """``out[rows of task i] = X_i U v``, where ``v = V[positions[i]]``. Sums are in float64."""
    r, d = Ut.shape
    coef = np.empty(d)
    for i in range(len(positions)):
        clear(pointer(coef), d)
        add_rows(pointer(coef), shift(pointer(V), positions[i] * r), np.int64(1), pointer(Ut), r, d, d)
        for j in range(offsets[i], offsets[i + 1]):
            row, total = shift(pointer(X), (order[j] if len(order) else j) * d), 0.0
            for k in range(d):
                total += row[k] * coef[k]
            out[j] = total
