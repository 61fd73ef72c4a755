"""The compiled pass of the random-effects model. Tasks and blocks are as in `passes`, with no gaps."""

from typing import Any

import numpy as np

from linmeta.backends.codegen import lanes
from linmeta.backends.codegen.jit import helper, kernel
from linmeta.backends.codegen.lanes import load, splat, store
from linmeta.backends.codegen.pointers import (
    Pointer,
    aligned_zeros,
    clear,
    copy,
    keep_alive,
    pointer,
    shift,
    short_loops,
)
from linmeta.backends.codegen.products import RUN, add_rows, add_rows_to_four, dot_rows, padded_rows, padded_width
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.codegen.tiles import TILE_ROWS
from linmeta.backends.cpu.linear.passes import FAR, ahead, group_rows, group_size, longest, padded, task_rows
from linmeta.core.arrays import Array

_SMALLEST_VOLUME = 1e-100  # a product of pivots goes into its logarithm here, before it can underflow


@helper
def _posteriors(u: Any, P: Any, A: Any, F: Any, r: int, variance: float, work: Any) -> float:
    """Fill the lanes of the means u and covariances P from those of the Gram matrices. Returns -log det P."""
    short_loops()
    ridges, unit, definite = work, shift(work, LANES), False
    store(ridges, 0, splat(variance))
    while not definite:
        lanes.factor(F, A, r, 1.0, load(ridges, 0))
        definite = True
        for lane in range(LANES):  # rounding can make a singular Gram matrix indefinite
            if not lanes.is_definite(F, lane, r, 0.0) and ridges[lane] < np.inf:
                ridges[lane], definite = 4 * ridges[lane], False
    lanes.solve(u, F, shift(A, r * r * LANES), r)
    log_volume, volume = 0.0, 1.0
    for c in range(r):
        for j in range(r):
            store(unit, j, load(ridges, 0) if j == c else splat(0.0))
        lanes.solve(shift(P, c * r * LANES), F, unit, r)
        for lane in range(LANES):
            volume *= F[(c * r + c) * LANES + lane] * variance
        if volume < _SMALLEST_VOLUME:
            log_volume, volume = log_volume + np.log(volume), 1.0
    return float(-log_volume - np.log(volume))


@helper
def _log_gain(F: Pointer, lane: int, r: int, variance: float) -> float:
    """One lane's -log det P."""
    short_loops()
    log_volume, volume = 0.0, 1.0
    for c in range(r):
        volume *= F[(c * r + c) * LANES + lane] * variance
        if volume < _SMALLEST_VOLUME:
            log_volume, volume = log_volume + np.log(volume), 1.0
    return float(-log_volume - np.log(volume))


@helper
def _sum_of_squares(values: Pointer, count: int) -> float:
    short_loops()
    total = 0.0
    for j in range(count):
        total += values[j] * values[j]
    return total


@helper
def _weighted_run(task_weights: Array, first: int, most: int) -> int:
    """How many tasks from ``first`` on have weight, before one has none."""
    count = 0
    while count < most and task_weights[first + count] != 0:
        count += 1
    return count


@helper
def _add_moments(sums: Any, u: Any, P: Any, A: Any, r: int, ridges: Any, free: Any, shares: Pointer) -> None:
    """Add to the lanes of the four matrices of `Marginal`, with the weights ``shares``.

    ``free`` comes in as the counts, and leaves as the weighted f_i.
    """
    short_loops()
    k, share = r + 1, load(shares, 0)
    reliability, covariance = shift(sums, 2 * k * k * LANES), shift(sums, 3 * k * k * LANES)
    for c in range(r):
        learned = splat(0.0)  # 1 - P[c, c], without the cancellation
        for j in range(r):
            learned += load(A, max(c, j) * r + min(c, j)) * load(P, c * r + j) / load(ridges, 0)
        store(free, 0, load(free, 0) - learned)
        store(reliability, c * k + c, load(reliability, c * k + c) + share * learned)
        for j in range(c):
            store(reliability, c * k + j, load(reliability, c * k + j) - share * load(P, c * r + j))
    for lane in range(LANES):
        free[lane] = max(free[lane], 0.0) * shares[lane]
    lanes.add_outer(sums, u, share, k)
    lanes.add_outer(shift(sums, k * k * LANES), u, load(free, 0), k)
    for c in range(r):
        for j in range(c + 1):
            store(covariance, c * k + j, load(covariance, c * k + j) + load(free, 0) * load(P, c * r + j))


@kernel
def marginal_pass(
    X: Array, y: Array, order: Array, starts: Array, sizes: Array, counts: Array, blocks: Array,
    Wt: Array, intercepts: Array, variance: float, task_weights: Array,
    means: Array, covariances: Array, deviances: Array, descents: Array, moments: Array, scalars: Array,
) -> None:  # fmt: skip
    """The sums of `Marginal`. ``Wt`` is ``[W mean]'``, and ``intercepts`` its column for a feature that is 1.

    For each block, ``descents`` gets the transposed descent, its rows padded to whole tiles, and then its column
    for the intercepts; ``moments`` gets the four matrices; and ``scalars`` the squares and the log gain.

    ``task_weights``, ``covariances`` and ``deviances`` may be empty. Tasks of weight 0 are passed over. If
    ``deviances`` is not empty, it gets each task's ``||e||^2 / s + ||z||^2 - log det P``, and no sum is taken.
    """
    short_loops()
    (k, d), zero, one, most_rows = Wt.shape, np.int64(0), np.int64(1), group_rows(X)
    r, wide, square = k - 1, descents.shape[1] // (d + 1), k * k * LANES
    ld, ldg = max(longest(sizes, blocks[0], blocks[-1]), most_rows) + 8, k + TILE_ROWS
    scratch = aligned_zeros((k + 1 + wide) * ld + k * (ldg + wide + 1) + 7 * square + (2 * k + 4) * LANES, np.float64)
    spare, width, basis = np.empty((ld if len(order) else 0, d), X.dtype), padded_width(X), padded_rows(Wt, X)
    errors = pointer(scratch)  # as rows: the residuals, the columns of X W, and y - X mean
    Z, centred, weights = shift(errors, ld), shift(errors, k * ld), shift(errors, (k + 1) * ld)
    gram = shift(weights, wide * ld)
    mix = shift(gram, k * ldg)  # (z, 1), above minus the posterior covariance
    minus_z = shift(mix, k * wide)
    A = shift(minus_z, k)  # in lanes from here on
    F, P, sums, u = shift(A, square), shift(A, 2 * square), shift(A, 3 * square), shift(A, 7 * square)
    work, free, squares = shift(u, k * LANES), shift(u, 2 * k * LANES), shift(u, (2 * k + 1) * LANES)
    shares, unit = shift(squares, LANES), shift(squares, 2 * LANES)
    unit[0] = 1.0
    weighted = len(task_weights) > 0
    for block in range(len(blocks) - 1):
        descent, first, stop = (shift(pointer(descents), block * descents.shape[1]), blocks[block], blocks[block + 1])
        while first < stop:
            if weighted and task_weights[first] == 0:
                first += 1
                continue
            count = group_size(sizes, first, stop, most_rows)
            if weighted:
                count = _weighted_run(task_weights, first, count)
            start, total = starts[first], starts[first + count - 1] + sizes[first + count - 1] - starts[first]
            rows = task_rows(X, order, start, total, spare)
            dot_rows(Z, ld, rows, d, total, pointer(basis), width, k, d, ahead(X, rows, FAR), np.int64(8))
            for c in range(k):
                column = shift(Z, c * ld)
                for j in range((total + LANES - 1) // LANES if intercepts[c] else 0):
                    store(column, j, load(column, j) + splat(intercepts[c]))
            for j in range(total):
                centred[j] = y[start + j] - centred[j]
            clear(A, square)
            for lane in range(LANES):
                u[r * LANES + lane], free[lane] = lane < count, counts[first + lane] if lane < count else 0
                shares[lane] = task_weights[first + lane] if weighted and lane < count else lane < count
            for lane in range(count):
                Z_i = shift(Z, starts[first + lane] - start)
                dot_rows(gram, ldg, Z_i, ld, r, Z_i, ld, k, sizes[first + lane], Z_i, np.int64(0))
                lanes.scatter(A, lane, gram, ldg, r)
            log_gain = _posteriors(u, P, A, F, r, variance, work)
            for lane in range(count):
                i, at, m = first + lane, starts[first + lane] - start, sizes[first + lane]
                mix[r] = share = shares[lane]
                for c in range(r):
                    means[i, c] = z = u[c * LANES + lane]
                    mix[c] = share * z
                    minus_z[c] = -z
                    for j in range(r):
                        mix[(c + 1) * wide + j] = -share * P[(c * r + j) * LANES + lane]
                    for j in range(r if len(covariances) else 0):
                        covariances[i, c, j] = P[(c * r + j) * LANES + lane]
                # Whole tiles run on into the next task's place, which it then overwrites.
                copy(shift(errors, at), shift(centred, at), padded(m))
                add_rows(shift(errors, at), minus_z, one, shift(Z, at), r, padded(m), ld)
                if len(deviances):
                    misfit = _sum_of_squares(shift(errors, at), m) / variance + _sum_of_squares(minus_z, r)
                    deviances[i] = misfit + _log_gain(F, lane, r, variance)
                    continue
                if weighted:
                    squares[0] += share * _sum_of_squares(shift(errors, at), m)
                    scalars[block, 1] += share * _log_gain(F, lane, r, variance)
                clear(shift(weights, at * wide), padded(m) * wide)
                for j in range(at, at + m, TILE_ROWS):
                    add_rows_to_four(shift(weights, j * wide), shift(errors, j), ld, mix, k, wide, wide)
            first += count
            if len(deviances):
                continue
            if not weighted:
                lanes.add_squares(squares, errors, total)
                scalars[block, 1] += log_gain
            _add_moments(sums, u, P, A, r, work, free, shares)
            add_rows(shift(descent, wide * d), unit, zero, weights, total, wide, wide)
            for j in range(0, total, RUN):
                for c in range(0, k, TILE_ROWS):
                    tile = shift(weights, j * wide + c)
                    add_rows_to_four(shift(descent, c * d), tile, wide, shift(rows, j * d), min(RUN, total - j), d, d)
        for which in range(4):
            lanes.gather_sums(shift(pointer(moments), (4 * block + which) * k * k), shift(sums, which * square), k)
        lanes.gather_sums(shift(pointer(scalars), 2 * block), squares, one)
    keep_alive((scratch, spare, basis))
