"""The r x r algebra of several tasks at once, one task in each lane of a vector register.

One task's factorisation is a chain of dependent divisions, which leaves the processor idle. In memory, entry
``e`` of the task in lane ``l`` is at ``e * LANES + l``.
"""

import operator
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from linmeta.backends.codegen.jit import helper
from linmeta.backends.codegen.pointers import Pointer, short_loops
from linmeta.backends.codegen.simd import I32, I64, LANES, Vectors, vector_code
from linmeta.backends.codegen.tiles import TILE_COLUMNS, TILE_ROWS, emit_combinations, emit_dots

Lanes = Any  # a vector, which exists only in compiled code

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
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return getattr(builder, instruction)(*args, flags=("contract", "nsz"))

    def result_type(first: Any, second: Any) -> Any:
        return _lanes if first == second == _lanes else None

    for operation in operators:
        type_callable(operation)(lambda context: result_type)
        lower_builtin(operation, _LanesType, _LanesType)(emit)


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


@vector_code
def transpose(v: Vectors, out: Value, X: Value, begins: Value, sizes: Value, count: Value, d: Value) -> None:
    """Put ``count`` rows of d entries into each lane, as float64: rows ``begins[lane]`` on, of X.

    Those beyond ``sizes[lane]`` are taken as 0, and not read. ``out`` needs room for `LANES` entries more.
    """
    builder = v.builder
    v = Vectors(builder, v.bits, LANES)
    offsets, lengths = (
        [builder.mul(builder.load(builder.gep(rows, [I64(lane)])), d) for lane in range(LANES)]
        for rows in (begins, sizes)
    )
    sources = [builder.gep(X, [offset]) for offset in offsets]
    entries = builder.mul(count, d)
    whole = builder.and_(reduce(v.at_most, lengths), I64(-LANES))
    ahead = builder.sub(builder.add(offsets[-1], lengths[-1]), offsets[0])  # to the next group, if they are adjacent

    def step(offset: Value, masks: list[Value | None]) -> None:
        addresses = [builder.gep(source, [offset]) for source in sources]
        vectors = v.transposed([v.widen(v.load(*place)) for place in zip(addresses, masks, strict=True)])
        for entry, vector in enumerate(vectors):
            v.store(vector, v.at(out, builder.add(offset, I64(entry)), LANES))
        for address in addresses:
            v.prefetch(v.variable(builder.gep(address, [ahead])), I64(0), 1)

    with cgutils.for_range_slice(builder, I64(0), whole, I64(LANES)) as (offset, _):
        step(offset, [None] * LANES)
    with cgutils.for_range_slice(builder, whole, entries, I64(LANES)) as (offset, _):
        step(offset, [v.first_lanes(builder.sub(length, offset)) for length in lengths])


@vector_code
def project(v: Vectors, Z: Value, ld: Value, rows: Value, m: Value, d: Value, Ut: Value, columns: Value) -> None:
    """``Z[c, j] = rows[j] @ Ut[c]``, for rows in lanes in whole tiles, and one Ut of at most `TILE_COLUMNS` rows."""
    builder = v.builder

    def unrolled(count: int) -> None:
        with cgutils.for_range_slice(builder, I64(0), m, I64(TILE_ROWS)) as (first, _):
            tile = [builder.add(first, I64(j)) for j in range(TILE_ROWS)]
            sums = [[v.variable() for _ in tile] for _ in range(count)]
            starts = [v.at(rows, builder.mul(j, d), LANES) for j in tile]
            weights = [v.at(Ut, d, c) for c in range(count)]
            emit_combinations(v, sums, weights, I64(1), starts, I64(LANES), d)
            for c, row_sums in enumerate(sums):
                for j, total in zip(tile, row_sums, strict=True):
                    v.store(builder.load(total), v.at(Z, builder.add(builder.mul(ld, I64(c)), j), LANES))

    v.for_each_size(columns, TILE_COLUMNS, unrolled)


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
def factor(F: Pointer, A: Pointer, r: int, sign: float, offsets: Lanes) -> None:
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


@partial(vector_code, returns="float")
def all_definite(v: Vectors, F: Value, A: Value, r: Value, share: Value) -> Value:
    """1 if `is_definite` holds in all lanes, at the scale of a share of the trace of A, and otherwise 0."""
    builder = v.builder
    stride = builder.mul(builder.add(r, I64(1)), I64(LANES))
    scale = v.variable()
    with cgutils.for_range(builder, r) as loop:
        v.add_product(scale, v.load(v.at(A, stride, loop.index)), v.splat(share))
    definite = v.variable(v.first_lanes(I64(LANES)))
    with cgutils.for_range(builder, r) as loop:
        inverse = v.load(v.at(F, stride, loop.index))
        positive = builder.fcmp_ordered(">", inverse, v.type(None))
        large = builder.fcmp_ordered("<", builder.fmul(inverse, builder.load(scale)), v.splat(v.element(1)))
        builder.store(builder.and_(builder.load(definite), builder.and_(positive, large)), definite)
    bits = builder.bitcast(builder.load(definite), ir.IntType(LANES))
    return builder.uitofp(builder.icmp_signed("==", bits, bits.type(-1)), v.element)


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
def add_outer(sums: Pointer, x: Pointer, weights: Lanes, r: int) -> None:
    """Add ``weights * x x'`` to the lower triangle of r x r sums."""
    short_loops()
    for i in range(r):
        weighted = weights * load(x, i)
        for j in range(i + 1):
            store(sums, i * r + j, load(sums, i * r + j) + weighted * load(x, j))


@partial(vector_code, returns="float")
def take_total(v: Vectors, sums: Value, index: Value) -> Value:
    """The total of an entry over the lanes. The entry is cleared."""
    address = v.at(sums, index, LANES)
    total = v.totals([v.variable(v.load(address))])
    v.store(v.type(None), address)
    return v.builder.extract_element(total, I32(0))


@helper
def gather_sums(out: Pointer, sums: Pointer, r: int) -> None:
    """Move the lower triangle of r x r sums, added over the lanes, into a symmetric matrix."""
    short_loops()
    for i in range(r):
        for j in range(i + 1):
            out[i * r + j] = out[j * r + i] = take_total(sums, i * r + j)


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
