"""Compiled passes over tasks. Each reads a task's rows from memory once, and reuses them from cache.

Task ``i`` is the rows ``starts[i]:starts[i] + sizes[i]`` in task order. Block ``b`` is the tasks
``blocks[b]:blocks[b + 1]``, and has its own sums, so results do not depend on which thread takes it.
Bases come transposed, as (r, d), in X's precision.
"""

from typing import Any

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.base import WELL_CONDITIONED
from linmeta.backends.jit import helper, kernel
from linmeta.backends.simd import RUN, TILE_ROWS, add_rows, dot_rows, pointer, shift
from linmeta.backends.small_linalg import factor, solve_min_norm

SOLVE, GRADIENT, SPLIT, SELECT, GIVEN = 0, 1, 2, 4, 8
_LOWEST, _HIGHEST = WELL_CONDITIONED
_PENDING = 8  # tasks whose terms of the gradient are added together


@helper
def task_rows(X: Array, order: Array, start: int, m: int, spare: Array) -> Any:
    """The address of rows ``start:start + m`` in task order, gathered into ``spare`` if they are scattered."""
    d = X.shape[1]
    if len(order) == 0 or m == 0:
        return shift(pointer(X), start * d)
    for j in range(1, m):
        if order[start + j] != order[start] + j:
            break
    else:
        return shift(pointer(X), order[start] * d)
    for j in range(m):
        source, target = shift(pointer(X), order[start + j] * d), shift(pointer(spare), j * d)
        for k in range(d):
            target[k] = source[k]
    return pointer(spare)


@helper
def ahead(X: Array, rows: Any) -> Any:
    """Where to prefetch from while reading ``rows``: a tile of rows or a page on, whichever is further."""
    return shift(rows, max(TILE_ROWS * X.shape[1], 4096 // X.itemsize))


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
def _add_outer(total: Any, V: Any, B: Any, count: int, r: int, d: int) -> None:
    """``total += V' B`` for ``count`` tasks; then B is cleared."""
    for c in range(r):
        add_rows(shift(total, c * d), shift(V, c), r, B, count, d, d)
    clear(B, count * d)


@kernel
def fit_tasks(
    X: Array, y: Array, order: Array, starts: Array, sizes: Array, counts: Array, blocks: Array,
    Ut: Array, mode: int, V: Array, V_descent: Array, kept: Array, sums: Array,
) -> None:  # fmt: skip
    """Per-task least squares (or, with GIVEN, the gradient in V) fused with the gradient in U.

    A row of ``sums`` gets the descent (r, d), the curvature (r, r), and the loss.
    """
    r, d = Ut.shape
    ld, ldg = longest(sizes, blocks[0], blocks[-1]), r + TILE_ROWS
    scratch = np.zeros((r + 1) * (ld + ldg) + (2 * r + 1) * r + _PENDING * d)
    spare = np.empty((ld if len(order) else 0, d), X.dtype)
    B = pointer(scratch)  # X_i' e_i of the pending tasks
    Z = shift(B, _PENDING * d)  # the columns of X_i U, then y_i, each as a row
    gram, residual = shift(Z, (r + 1) * ld), shift(Z, r * ld)
    cross, work = shift(gram, r * ldg), shift(gram, (r + 1) * ldg)
    minus_v = shift(work, 2 * r * r)
    for block in range(len(blocks) - 1):
        descent = shift(pointer(sums), block * sums.shape[1])
        curvature = shift(descent, r * d)
        loss, pending = 0.0, 0
        for i in range(blocks[block], blocks[block + 1]):
            m, v = sizes[i], shift(pointer(V), i * r)
            rows = task_rows(X, order, starts[i], m, spare)
            dot_rows(Z, ld, rows, m, pointer(Ut), r, d, d, ahead(X, rows))
            targets = shift(pointer(y), starts[i])
            for j in range(m):
                residual[j] = targets[j]
            fitted = m // 2 if mode & SPLIT else m
            dot_rows(gram, ldg, Z, r, Z, r + 1, fitted, ld, Z)
            keep, count = True, fitted if mode & SPLIT else counts[i]
            if mode & SELECT:
                keep = factor(work, gram, ldg, r, 1.0, -_LOWEST * count)
                kept[i] = keep = keep and factor(work, gram, ldg, r, -1.0, _HIGHEST * count)
            if mode & GIVEN:
                for c in range(r):
                    total = cross[c]
                    for k in range(r):
                        total -= gram[c * ldg + k] * v[k]
                    V_descent[i, c] = total
            elif keep:
                solve_min_norm(v, gram, ldg, cross, r, work)
            else:
                clear(v, r)
            if mode == SOLVE:
                continue
            if keep:
                skip = fitted if mode & SPLIT else 0
                used, errors = m - skip, shift(residual, skip)
                for c in range(r):
                    minus_v[c] = -v[c]
                    for k in range(c + 1):
                        curvature[c * r + k] += (counts[i] - skip) * v[c] * v[k]
                add_rows(errors, minus_v, np.int64(1), shift(Z, skip), r, used, ld)
                for j in range(used):
                    loss += errors[j] * errors[j]
                add_rows(shift(B, pending * d), errors, np.int64(1), shift(rows, skip * d), used, d, d)
            pending += 1
            if pending == _PENDING or i + 1 == blocks[block + 1]:
                _add_outer(descent, shift(v, (1 - pending) * r), B, pending, r, d)
                pending = 0
        for c in range(r):
            for k in range(c):
                curvature[k * r + c] = curvature[c * r + k]
        curvature[r * r] = loss / 2


@kernel
def normal_product(
    X: Array, order: Array, starts: Array, sizes: Array, blocks: Array, Pt: Array, V: Array, sums: Array
) -> None:
    """A row of ``sums`` gets the transpose of the sum of ``X_i' X_i P v_i v_i'``."""
    r, d = Pt.shape
    ld, one = longest(sizes, blocks[0], blocks[-1]), np.int64(1)
    scratch, narrow = np.zeros((_PENDING + 1) * d + RUN), np.empty(d, X.dtype)
    spare = np.empty((ld if len(order) else 0, d), X.dtype)
    B = pointer(scratch)
    coef = shift(B, _PENDING * d)
    outputs = shift(coef, d)
    for block in range(len(blocks) - 1):
        pending = 0
        for i in range(blocks[block], blocks[block + 1]):
            v = shift(pointer(V), i * r)
            add_rows(coef, v, one, pointer(Pt), r, d, d)
            for k in range(d):
                narrow[k], coef[k] = coef[k], 0.0
            task = task_rows(X, order, starts[i], sizes[i], spare)
            for j in range(0, sizes[i], RUN):
                rows, m = shift(task, j * d), min(RUN, sizes[i] - j)
                dot_rows(outputs, ld, rows, m, pointer(narrow), one, d, d, ahead(X, rows))
                add_rows(shift(B, pending * d), outputs, one, rows, m, d, d)
            pending += 1
            if pending == _PENDING or i + 1 == blocks[block + 1]:
                total = shift(pointer(sums), block * sums.shape[1])
                _add_outer(total, shift(v, (1 - pending) * r), B, pending, r, d)
                pending = 0


@kernel
def predict_tasks(
    X: Array, order: Array, offsets: Array, Ut: Array, V: Array, positions: Array, out: Array
) -> None:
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
