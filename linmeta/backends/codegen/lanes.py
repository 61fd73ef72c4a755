"""The r x r algebra of several tasks at once, one task in each lane of a vector register.

One task's factorisation is a chain of dependent divisions, which leaves the processor idle. In memory, entry
``e`` of the task in lane ``l`` is at ``e * LANES + l``.
"""

import operator
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.extending import intrinsic, models, overload, register_model

from linmeta.backends.codegen.jit import helper
from linmeta.backends.codegen.pointers import Pointer, short_loops
from linmeta.backends.codegen.simd import I64, LANES, Vectors, vector_code
from linmeta.backends.codegen.tiles import emit_dots

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_SIDE = 3  # of a tile of the Gram matrix: its sums and their factors fit in 16 registers


class _LanesType(types.Type):
    pass


_lanes = _LanesType("linmeta.lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _entry(builder: Any, address: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(address, _VECTOR.as_pointer()), [index], source_etype=_VECTOR)


@intrinsic
def load(typing: Any, address: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_entry(builder, *args), align=8, typ=_VECTOR)

    return _lanes(address, types.int64), emit


@intrinsic
def store(typing: Any, address: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _entry(builder, *args[:2]), align=8)

    return types.void(address, types.int64, _lanes), emit


@intrinsic
def splat(typing: Any, value: Any) -> Any:
    return _lanes(types.float64), lambda _, builder, __, args: Vectors(builder, 64).splat(args[0])


def _define(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(typing: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract", "nsz"))

        return _lanes(_lanes, _lanes), emit

    def choose(first: Any, second: Any) -> Any:
        return (lambda first, second: apply(first, second)) if first == second == _lanes else None

    for operation in operators:
        overload(operation, strict=False)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)


@helper
def scatter(A: Pointer, lane: int, gram: Pointer, ld: int, r: int) -> None:
    """Copy the lower triangle of an r x r matrix, and the row below it, into a lane."""
    short_loops()
    for i in range(r + 1):
        for j in range(min(i + 1, r)):
            A[(i * r + j) * LANES + lane] = gram[i * ld + j]


@helper
def interleave(out: Pointer, values: Pointer, m: int) -> None:
    """Put a run of m values into each lane."""
    short_loops()
    for j in range(m):
        for lane in range(LANES):
            out[j * LANES + lane] = values[lane * m + j]


@vector_code
def _gram_tile(v: Vectors, A: Value, Z: Value, ld: Value, r: Value, m: Value, top: Value, left: Value) -> None:
    builder = v.builder
    rows = v.clamped(top, _SIDE, r)
    columns = v.clamped(left, _SIDE, builder.sub(r, I64(1)))
    length = builder.mul(m, I64(LANES))
    sums = emit_dots(v, [v.at(Z, ld, row) for row in rows], [v.at(Z, ld, column) for column in columns], length)
    for row, row_sums in zip(rows, sums, strict=True):
        for column, total in zip(columns, row_sums, strict=True):  # each lane is a task, so they are not added up
            v.store(builder.load(total), v.at(A, builder.add(builder.mul(row, r), column), LANES))


@helper
def gram(A: Pointer, Z: Pointer, ld: int, r: int, m: int) -> None:
    """What `scatter` would leave, from r + 1 rows of Z, ``ld`` apart, that each hold m entries in lanes."""
    short_loops()
    for top in range(0, r + 1, _SIDE):
        for left in range(0, min(top + 1, r), _SIDE):
            _gram_tile(A, Z, ld, r, m, top, left)


@helper
def subtract_fit(squares: Pointer, Z: Pointer, ld: int, x: Pointer, r: int, m: int, weights: Pointer) -> None:
    """Take x times the first r rows of `gram`'s Z from its last, and add the weighted squares of what is left."""
    short_loops()
    total = splat(0.0)
    last = r * ld // LANES
    for j in range(m):
        error = load(Z, last + j)
        for c in range(r):
            error -= load(x, c) * load(Z, c * (ld // LANES) + j)
        store(Z, last + j, error)
        total += error * error
    store(squares, 0, load(squares, 0) + total * load(weights, 0))


@helper
def factor(F: Pointer, A: Pointer, r: int, sign: float, offsets: Any) -> None:
    """Factor ``sign * A + offsets * I`` as L D L': L goes below the diagonal of F, 1/D on it, and (L D)' above."""
    short_loops()
    for i in range(r):
        for j in range(i + 1):
            total = splat(sign) * load(A, i * r + j)
            for k in range(j):
                total -= load(F, i * r + k) * load(F, k * r + j)
            if j < i:
                store(F, j * r + i, total)
                store(F, i * r + j, total * load(F, j * r + j))
            else:
                store(F, i * r + i, splat(1.0) / (total + offsets))


@helper
def is_definite(F: Pointer, lane: int, r: int, scale: float) -> bool:
    """Whether all pivots of a lane are positive, and exceed ``scale``."""
    short_loops()
    definite = True
    for i in range(r):
        inverse = F[(i * r + i) * LANES + lane]
        definite &= (inverse > 0.0) & (inverse * scale < 1.0)
    return definite


@helper
def solve(x: Pointer, F: Pointer, b: Pointer, r: int) -> None:
    """Solve ``L D L' x = b`` with the output of `factor`."""
    short_loops()
    for i in range(r):
        total = load(b, i)
        for k in range(i):
            total -= load(F, i * r + k) * load(x, k)
        store(x, i, total)
    for i in range(r - 1, -1, -1):
        total = load(x, i) * load(F, i * r + i)
        for k in range(i + 1, r):
            total -= load(F, k * r + i) * load(x, k)
        store(x, i, total)


@helper
def add_outer(sums: Pointer, x: Pointer, weights: Any, r: int) -> None:
    """Add ``weights * x x'`` to the lower triangle of r x r sums."""
    short_loops()
    for i in range(r):
        weighted = weights * load(x, i)
        for j in range(i + 1):
            store(sums, i * r + j, load(sums, i * r + j) + weighted * load(x, j))


@helper
def gather_sums(out: Pointer, sums: Pointer, r: int) -> None:
    """Move the lower triangle of r x r sums, added over the lanes, into a symmetric matrix."""
    short_loops()
    for i in range(r):
        for j in range(i + 1):
            total = 0.0
            for lane in range(LANES):
                total += sums[(i * r + j) * LANES + lane]
            out[i * r + j] = out[j * r + i] = total
            store(sums, i * r + j, splat(0.0))


@helper
def add_squares(sums: Pointer, values: Pointer, count: int) -> None:
    """Add the squares of some values to one vector of sums."""
    short_loops()
    total = load(sums, 0)
    for j in range(count // LANES):
        total += load(values, j) * load(values, j)
    tail = 0.0
    for j in range(count & -LANES, count):
        tail += values[j] * values[j]
    store(sums, 0, total + splat(tail / LANES))
