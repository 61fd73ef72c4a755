"""The r x r algebra of several tasks at once, one task in each lane of a vector register.

One task's factorisation is a chain of dependent divisions, which leaves the processor idle. In memory, entry
``e`` of the task in lane ``l`` is at ``e * LANES + l``.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from linmeta.backends.codegen.jit import helper
from linmeta.backends.codegen.pointers import short_loops
from linmeta.backends.codegen.simd import LANES, Vectors

_VECTOR, _I32, _I64 = ir.VectorType(ir.DoubleType(), LANES), ir.IntType(32), ir.IntType(64)
_SIDE = 3  # of a tile of the Gram matrix: its sums and their factors fill 15 registers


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
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        one = builder.insert_element(_VECTOR(ir.Undefined), args[0], _I32(0))
        return builder.shuffle_vector(one, one, ir.VectorType(_I32, LANES)(None))

    return _lanes(types.float64), emit


def _define(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(typing: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args, flags=("contract", "nsz"))

        return _lanes(_lanes, _lanes), emit

    def choose(first: Any, second: Any) -> Any:
        return (lambda first, second: apply(first, second)) if first == second == _lanes else None

    for own in operators:
        overload(own, strict=False)(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul)
_define("fdiv", operator.truediv)


@helper
def scatter(A: Any, lane: int, gram: Any, ld: int, r: int) -> None:
    """Copy the lower triangle of an r x r matrix, and the row below it, into a lane."""
    short_loops()
    for i in range(r + 1):
        for j in range(min(i + 1, r)):
            A[(i * r + j) * LANES + lane] = gram[i * ld + j]


@helper
def interleave(out: Any, values: Any, m: int) -> None:
    """Put a run of m values into each lane."""
    short_loops()
    for j in range(m):
        for lane in range(LANES):
            out[j * LANES + lane] = values[lane * m + j]


@intrinsic
def _gram_tile(typing: Any, A: Any, Z: Any, ld: Any, r: Any, m: Any, top: Any, left: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        (A, Z, ld, r, m, top, left), v = args, Vectors(builder, 64)
        rows, columns = v.clamped(top, _SIDE, r), v.clamped(left, _SIDE, builder.sub(r, _I64(1)))
        sums = {(i, j): v.new_sum() for i in range(_SIDE) for j in range(_SIDE)}
        with cgutils.for_range_slice(builder, _I64(0), builder.mul(m, _I64(LANES)), _I64(LANES)) as (offset, _):
            first, second = ([v.load(v.at(Z, ld, own, offset), None) for own in side] for side in (rows, columns))
            for (i, j), total in sums.items():
                v.add_product(total, first[i], second[j])
        for (i, j), total in sums.items():
            entry = builder.add(builder.mul(rows[i], r), columns[j])
            v.store(builder.load(total), v.at(A, entry, LANES), None)

    return types.void(A, Z, *[types.int64] * 5), emit


@helper
def gram(A: Any, Z: Any, ld: int, r: int, m: int) -> None:
    """What `scatter` would leave, from r + 1 rows of Z, ``ld`` apart, that each hold m entries in lanes."""
    short_loops()
    for top in range(0, r + 1, _SIDE):
        for left in range(0, min(top + 1, r), _SIDE):
            _gram_tile(A, Z, ld, r, m, top, left)


@helper
def subtract_fit(squares: Any, Z: Any, ld: int, x: Any, r: int, m: int, weights: Any) -> None:
    """Take x times the first r rows of `gram`'s Z from its last, and add the weighted squares of what is left."""
    short_loops()
    total, last = splat(0.0), r * ld // LANES
    for j in range(m):
        error = load(Z, last + j)
        for c in range(r):
            error -= load(x, c) * load(Z, c * (ld // LANES) + j)
        store(Z, last + j, error)
        total += error * error
    store(squares, 0, load(squares, 0) + total * load(weights, 0))


@helper
def factor(F: Any, A: Any, r: int, sign: float, offsets: Any) -> None:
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
def is_definite(F: Any, lane: int, r: int, scale: float) -> bool:
    """Whether all pivots of a lane are positive, and exceed ``scale``."""
    short_loops()
    definite = True
    for i in range(r):
        inverse = F[(i * r + i) * LANES + lane]
        definite &= (inverse > 0.0) & (inverse * scale < 1.0)
    return definite


@helper
def solve(x: Any, F: Any, b: Any, r: int) -> None:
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
def add_outer(sums: Any, x: Any, weights: Any, r: int) -> None:
    """Add ``weights * x x'`` to the lower triangle of r x r sums."""
    short_loops()
    for i in range(r):
        weighted = weights * load(x, i)
        for j in range(i + 1):
            store(sums, i * r + j, load(sums, i * r + j) + weighted * load(x, j))


@helper
def gather_sums(out: Any, sums: Any, r: int) -> None:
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
def add_squares(sums: Any, values: Any, count: int) -> None:
    """Add the squares of some values to one vector of sums."""
    short_loops()
    total = load(sums, 0)
    for j in range(count // LANES):
        total += load(values, j) * load(values, j)
    tail = 0.0
    for j in range(count & -LANES, count):
        tail += values[j] * values[j]
    store(sums, 0, total + splat(tail / LANES))
