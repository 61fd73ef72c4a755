"""The compiled passes at given task vectors. Tasks and blocks are as in `passes`."""

from typing import Any

import numpy as np

from linmeta.backends.codegen import lanes
from linmeta.backends.codegen.jit import helper, kernel
from linmeta.backends.codegen.pointers import aligned_zeros, clear, keep_alive, pointer, shift, short_loops
from linmeta.backends.codegen.products import RUN, add_rows, dot_rows, padded_rows, padded_width
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.codegen.tiles import TILE_ROWS, add_residual_rows
from linmeta.backends.cpu.linear.passes import NEAR, PENDING, add_outer, ahead, group_rows, move_rows, task_rows
from linmeta.core.arrays import Array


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
            out[own * r + c] = values[c * PENDING + own]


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
    run, area = max(TILE_ROWS, min(4 * RUN, group_rows(X)) & -TILE_ROWS), PENDING * width
    scratch = aligned_zeros(area + r * (width + r * LANES + PENDING) + LANES + run, np.float64)
    narrow, spare = aligned_zeros(2 * area, X.dtype), np.empty((run if len(order) else 0, d), X.dtype)
    B, total = pointer(scratch), shift(pointer(scratch), area)  # B: U v_i, and later X_i' e_i, of some tasks
    curvature, along = shift(total, r * width), shift(total, r * (width + r * LANES))
    zeros = shift(along, r * PENDING + LANES)
    coefs, backs = pointer(narrow), shift(pointer(narrow), area)  # the same two, in X's precision
    for block in range(len(blocks) - 1):
        squares = 0.0
        # Each stage takes several tasks, so that none waits for what the last has just stored.
        for first in range(blocks[block], blocks[block + 1], PENDING):
            count, v = min(PENDING, blocks[block + 1] - first), shift(pointer(V), first * r)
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
            add_outer(total, v, B, count, r, width)
            if len(y):
                _convert(coefs, B, count * width)
                dot_rows(along, PENDING * one, coefs, width, count, pointer(basis), width, r, width, coefs, 0 * one)
                _transpose(shift(pointer(V_descent), first * r), along, count, r)
                _add_curvature(curvature, v, shift(pointer(counts), first), count, r, along)
        out = shift(pointer(sums), block * sums.shape[1])
        move_rows(out, total, r, d, width)
        lanes.gather_sums(shift(out, r * d), curvature, r)
        sums[block, -1] = squares
    keep_alive((scratch, narrow, spare, basis))


@kernel
def predict_tasks(X: Array, order: Array, offsets: Array, Ut: Array, V: Array, positions: Array, out: Array) -> None:
    """``out[rows of task i] = X_i U v``, where ``v = V[positions[i]]``. Sums are in float64.

    If U has one more row than X has columns, that is the intercept's.
    """
    (r, width), d = Ut.shape, X.shape[1]
    coef = np.empty(d + 1)
    for i in range(len(positions)):
        clear(pointer(coef), d + 1)
        add_rows(pointer(coef), shift(pointer(V), positions[i] * r), np.int64(1), pointer(Ut), r, width, width)
        for j in range(offsets[i], offsets[i + 1]):
            row, total = shift(pointer(X), (order[j] if len(order) else j) * d), coef[d]
            for k in range(d):
                total += row[k] * coef[k]
            out[j] = total
