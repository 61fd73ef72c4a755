"""The compiled pass that solves for the task vectors. Tasks and blocks are as in `passes`."""

from typing import Any

import numpy as np

from linmeta.backends.codegen import lanes
from linmeta.backends.codegen.jit import helper, inlined, kernel
from linmeta.backends.codegen.pointers import aligned_zeros, clear, copy, keep_alive, pointer, shift, short_loops
from linmeta.backends.codegen.products import (
    RUN,
    add_rows,
    add_task_rows,
    dot_interleaved,
    dot_rows,
    padded_rows,
    padded_width,
)
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.cpu.linear.passes import (
    FAR,
    GROUP_BYTES,
    PENDING,
    add_outer,
    ahead,
    group_rows,
    group_size,
    longest,
    move_rows,
    padded,
    place_rows,
)
from linmeta.backends.cpu.linear.small_linalg import solve_min_norm
from linmeta.backends.linear import SINGULAR, WELL_CONDITIONED
from linmeta.core.arrays import Array

SOLVE, GRADIENT, SPLIT, SELECT = 0, 1, 2, 4
_LOWEST, _HIGHEST = WELL_CONDITIONED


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


@inlined
def _alike(order: Array, starts: Array, sizes: Array, first: int, count: int) -> bool:
    """Whether a group fills the lanes with adjacent tasks of one size, so that their rows can be interleaved."""
    alike = count == LANES and len(order) == 0 and sizes[first] > 0
    for lane in range(1, count):
        alike &= (sizes[first + lane] == sizes[first]) & (starts[first + lane] == starts[first] + lane * sizes[first])
    return bool(alike)


@helper
def _select(flags: Any, A: Any, F: Any, rows: Any, count: int, r: int) -> None:
    """Clear the flags of the lanes that Algorithm 2 drops."""
    short_loops()
    for sign, edge in ((1.0, -_LOWEST), (-1.0, _HIGHEST)):
        lanes.factor(F, A, r, sign, lanes.splat(edge) * lanes.load(rows, 0))
        for lane in range(count):
            flags[lane] *= lanes.is_definite(F, lane, r, 0.0)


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
    wide = (PENDING + LANES + r) * width
    scratch = aligned_zeros(wide + (r + 1) * (ld + ldg) + 4 * square + (2 * r + 4) * LANES + r, np.float64)
    spare = np.empty((ld if len(order) else 0, d), X.dtype)
    descent, B = pointer(scratch), shift(pointer(scratch), r * width)  # B: X_i' e_i of the pending tasks
    Z = shift(descent, wide)  # the columns of X_i U, then y_i, each as a row; or in lanes, if the tasks are alike
    gram = shift(Z, (r + 1) * ld)
    A = shift(gram, (r + 1) * ldg)  # in lanes from here on: the Gram matrices, above Z'y
    F, curvature = shift(A, square + r * LANES), shift(A, 2 * square + r * LANES)
    work, x = shift(curvature, square), shift(curvature, 2 * square)
    rows_fitted, rows_used, flags = shift(x, r * LANES), shift(x, (r + 1) * LANES), shift(x, (r + 2) * LANES)
    squares, minus_v = shift(flags, LANES), shift(flags, 2 * LANES)
    for block in range(len(blocks) - 1):
        first, stop, pending = blocks[block], blocks[block + 1], 0
        while first < stop:
            count, front = group_size(sizes, first, stop, most_rows), pointer(X)
            alike, m, at = _alike(order, starts, sizes, first, count), sizes[first], 0
            # The next group is fetched all through this one's work: 6 eighths here, and 2 on the way back.
            eighths = 8 if m > most_rows or mode == SOLVE else 6
            for lane in range(count):
                i = first + lane
                rows_fitted[lane] = sizes[i] // 2 if mode & SPLIT else counts[i]
                rows_used[lane] = counts[i] - rows_fitted[lane] if mode & SPLIT else counts[i]
            if alike:
                rows, total = shift(pointer(X), starts[first] * d), LANES * m
                front = shift(rows, total * d)
                front = dot_interleaved(Z, ld, rows, m * d, d, total, pointer(basis), width, r, d, front, eighths)
                lanes.interleave(shift(Z, r * ld), shift(pointer(y), starts[first]), m)
                lanes.gram(A, Z, ld, r, m // 2 if mode & SPLIT else m)
            for lane in range(0 if alike else count):
                i, own, m = first + lane, shift(Z, at), sizes[first + lane]
                rows = place_rows(X, order, starts[i], m, shift(pointer(spare), at * d), m > 0)
                copy(shift(own, r * ld), shift(pointer(y), starts[i]), m)
                if lane == 0:
                    group = starts[first + count - 1] + sizes[first + count - 1] - starts[i]
                    front = ahead(X, rows, FAR) if m > most_rows else shift(rows, group * d)
                front = dot_rows(own, ld, rows, d, m, pointer(basis), width, r, d, front, eighths)
                dot_rows(gram, ldg, own, ld, r, own, ld, r + 1, m // 2 if mode & SPLIT else m, own, 0 * one)
                lanes.scatter(A, lane, gram, ldg, r)
                at += padded(m)
            for lane in range(LANES):
                flags[lane] = lane < count
            if mode & SELECT:
                _select(flags, A, F, rows_fitted, count, r)
                for lane in range(count):
                    kept[first + lane] = flags[lane] > 0
            _solve_group(x, A, F, count, r, work)
            for lane in range(LANES):
                for c in range(r):
                    x[c * LANES + lane] = x[c * LANES + lane] if flags[lane] else 0.0
                    if lane < count:
                        V[first + lane, c] = x[c * LANES + lane]
            if alike and mode != SOLVE:
                skip = m // 2 if mode & SPLIT else 0
                lanes.subtract_fit(squares, shift(Z, skip * LANES), ld, x, r, m - skip, flags)
            at = 0
            for lane in range(0 if mode == SOLVE else count):
                i, own, m = first + lane, shift(Z, at), sizes[first + lane]
                skip, step = m // 2 if mode & SPLIT else 0, LANES if alike else 1
                if flags[lane]:
                    errors = shift(own, r * ld + skip * step)
                    if not alike:
                        for c in range(r):
                            minus_v[c] = -V[i, c]
                        add_rows(shift(own, r * ld), minus_v, one, own, r, padded(m), ld)
                        lanes.add_squares(squares, errors, m - skip)
                    rows = place_rows(X, order, starts[i], m, shift(pointer(spare), at * d), m < 0)
                    back, used = shift(B, (pending + lane) * width), shift(rows, skip * d)
                    eighths = 2 if m <= most_rows else 0
                    if m * d * X.itemsize > 4 * GROUP_BYTES:  # its own rows have left the cache
                        front, eighths = shift(used, RUN * d), 8
                    front = add_task_rows(back, errors, step, used, m - skip, d, front, eighths)
                at += 1 if alike else padded(m)
            first += count
            if mode == SOLVE:
                continue
            lanes.add_outer(curvature, x, lanes.load(rows_used, 0), r)
            pending += count
            if pending >= PENDING or first == stop:
                add_outer(descent, shift(pointer(V), (first - pending) * r), B, pending, r, width)
                clear(B, pending * width)
                pending = 0
        out = shift(pointer(sums), block * sums.shape[1])
        move_rows(out, descent, r, d, width)
        lanes.gather_sums(shift(out, r * d), curvature, r)
        lanes.gather_sums(shift(out, r * (d + r)), squares, one)
    keep_alive((scratch, spare, basis))
