"""Register-tiled matrix products for numba kernels, written as explicit vector code.

LLVM's own vectoriser spends most of a short row on its scalar remainder and on horizontal sums. These tiles
mask the remainder and share the sums. They work on pointers, read float32 or float64, and write float64.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from linmeta.backends.codegen.jit import helper, inlined
from linmeta.backends.codegen.pointers import aligned_zeros, pointer, shift, short_loops
from linmeta.backends.codegen.simd import LANES, LINE_BYTES, VECTOR_BYTES, Vectors, lanes_of

# Tile sizes whose sums fit in the 32 or 16 vector registers.
TILE_ROWS = 4
_TILE_COLUMNS = 6 if VECTOR_BYTES == 64 else 3
_ROW_VECTORS = 8
_PIECE = 3072 // VECTOR_BYTES  # vectors of a long row that are multiplied at a time
# Rows summed at a time: they stay in the first-level cache, and keep float32 sums short.
RUN = 32

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _for_each_size(builder: Any, size: Any, largest: int, emit: Any) -> None:
    """Branch on a run-time size to code unrolled for it."""
    done = builder.append_basic_block()
    switch = builder.switch(size, done)
    for value in range(1, largest + 1):
        block = builder.append_basic_block()
        switch.add_case(_I64(value), block)
        builder.position_at_end(block)
        emit(value)
        builder.branch(done)
    builder.position_at_end(done)


def _dot_tiles(rows: int) -> Any:
    @intrinsic
    def tiles(
        typing: Any, out: Any, ldo: Any, add: Any, A: Any, lda: Any, outer: Any, m: Any, B: Any, ldb: Any, k: Any,
        n: Any, ahead: Any, pace: Any,
    ) -> Any:  # fmt: skip
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            out, ldo, add, A, lda, outer, m, B, ldb, k, n, ahead, pace = args
            v = Vectors(builder, signature.args[3].dtype.bitwidth)

            def row(j: Any) -> Any:
                return v.at(v.at(A, outer, builder.udiv(j, _I64(LANES))), lda, builder.urem(j, _I64(LANES)))

            front, last = cgutils.alloca_once_value(builder, ahead), row(builder.sub(m, _I64(1)))

            def tile(columns: int, first: Any) -> None:
                starts = v.rows(row(first), lda, rows, last)
                sums = [[v.new_sum() for _ in starts] for _ in range(columns)]

                def step(offset: Any, mask: Any) -> None:
                    right = [v.load(v.at(B, ldb, column, offset), mask) for column in range(columns)]
                    for j, start in enumerate(starts):
                        left = v.load(builder.gep(start, [offset]), mask)
                        for own, value in zip(sums, right, strict=True):
                            v.add_product(own[j], left, value)
                    v.fetch(front, pace, rows * VECTOR_BYTES // LINE_BYTES)

                v.along(n, step)
                totals = [(v.widen(v.totals(own)), v.at(out, ldo, c, first)) for c, own in enumerate(sums)]
                with builder.if_else(add) as (adding, replacing):
                    with adding:
                        for total, target in totals:
                            before = builder.load(builder.bitcast(target, total.type.as_pointer()), align=4)
                            v.store(builder.fadd(before, total), target, None)
                    with replacing:
                        for total, target in totals:
                            v.store(total, target, None)

            def unrolled(columns: int) -> None:
                with cgutils.for_range_slice(builder, _I64(0), m, _I64(rows)) as (first, _):
                    tile(columns, first)

            _for_each_size(builder, k, _TILE_COLUMNS, unrolled)
            return builder.load(front)

        size = types.int64
        return A(out, size, types.boolean, A, size, size, size, B, size, size, size, A, size), emit

    return tiles


_dot_four_rows, _dot_one_row = _dot_tiles(TILE_ROWS), _dot_tiles(1)


@helper
def padded_width(X: Any) -> int:
    """The length of X's rows, rounded up to whole vectors."""
    return int((X.shape[1] + lanes_of(pointer(X)) - 1) & -lanes_of(pointer(X)))


@helper
def padded_rows(Ut: Any, X: Any) -> Any:
    """An aligned copy of a matrix in X's precision, its rows `padded_width` apart."""
    width = padded_width(X)
    out = aligned_zeros(len(Ut) * width, X.dtype)
    for c in range(len(Ut)):
        for k in range(X.shape[1]):
            out[c * width + k] = Ut[c, k]
    return out


@helper
def _line(address: Any) -> int:
    return int(lanes_of(address) * LINE_BYTES // VECTOR_BYTES)


@helper
def _dot_columns(
    out: Any, ldo: int, add: bool, A: Any, lda: int, outer: int, m: int, B: Any, ldb: int, k: int, n: int,
    front: Any, pace: int,
) -> Any:  # fmt: skip
    short_loops()
    tiled = m - (m % TILE_ROWS == 1)
    front = _dot_four_rows(out, ldo, add, A, lda, outer, tiled, B, ldb, k, n, front, pace)
    if tiled < m:  # never so with interleaved rows
        _dot_one_row(shift(out, tiled), ldo, add, shift(A, tiled * lda), lda, outer, 1, B, ldb, k, n, front, pace)
    return front


@helper
def dot_interleaved(
    out: Any, ldo: int, A: Any, lda: int, outer: int, m: int, B: Any, ldb: int, k: int, n: int,
    front: Any, eighths: int,
) -> Any:  # fmt: skip
    """`dot_rows`, where row j of A starts at ``j // LANES * outer + j % LANES * lda``."""
    short_loops()
    pace, tiles = _line(A) * eighths // 8, (k + _TILE_COLUMNS - 1) // _TILE_COLUMNS
    if tiles == 1:
        return _dot_columns(out, ldo, k < 0, A, lda, outer, m, B, ldb, k, n, front, pace)
    # Each piece of A stays in the first-level cache from one tile of columns to the next.
    piece = _PIECE * lanes_of(A) if n > 3 * _PIECE * lanes_of(A) // 2 else max(n, 1)
    run, pace = LANES * max(TILE_ROWS * _PIECE * lanes_of(A) // (LANES * piece), 1), (pace + tiles - 1) // tiles
    width, wider, j = k // tiles, k % tiles, 0
    while j < m:
        start = 0
        while start == 0 or start < n:
            rows, count, length, c = shift(A, j // LANES * outer + start), min(run, m - j), min(piece, n - start), 0
            for tile in range(tiles):
                to, right, own = shift(out, c * ldo + j), shift(B, c * ldb + start), width + (tile < wider)
                front = _dot_columns(to, ldo, start > 0, rows, lda, outer, count, right, ldb, own, length, front, pace)
                c += own
            start += piece
        j += run
    return front


@inlined
def dot_rows(
    out: Any, ldo: int, A: Any, lda: int, m: int, B: Any, ldb: int, k: int, n: int, front: Any, eighths: int
) -> Any:
    """``out[c, j] = A[j, :n] @ B[c, :n]`` for ``j < m`` and ``c < k``, with rows ``ldo``, ``lda`` and ``ldb`` apart.

    Rows of ``out`` need room for ``m`` rounded up to `TILE_ROWS`. Meanwhile memory is fetched into cache from
    ``front`` on, at an even pace: so many ``eighths`` of A's size. Returns its end.
    """
    return dot_interleaved(out, ldo, A, lda, LANES * lda, m, B, ldb, k, n, front, eighths)


def _add_tile(outputs: int, most_vectors: int, fetches: bool = False) -> Any:
    @intrinsic
    def tile(
        typing: Any, out: Any, ldo: Any, W: Any, ldw: Any, A: Any, lda: Any, m: Any, n: Any, ahead: Any, pace: Any
    ) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            out, ldo, W, ldw, A, lda, m, n, ahead, pace = args
            front = cgutils.alloca_once_value(builder, ahead)
            v = Vectors(builder, signature.args[4].dtype.bitwidth)

            def unrolled(vectors: int) -> None:
                offsets = [_I64(position * v.lanes) for position in range(vectors)]
                masks = [None] * (vectors - 1) + [v.first_lanes(builder.sub(n, offsets[-1]))]
                parts = list(zip(offsets, masks, strict=True))
                sums = [[v.new_sum() for _ in parts] for _ in range(outputs)]
                with cgutils.for_range(builder, m) as loop:
                    row = [v.load(v.at(A, lda, loop.index, offset), mask) for offset, mask in parts]
                    for output, own in enumerate(sums):
                        weight = builder.load(v.at(W, ldw, loop.index, _I64(output)))
                        narrowed = weight if weight.type == v.element else builder.fptrunc(weight, v.element)
                        weight = v.splat(narrowed)
                        for total, value in zip(own, row, strict=True):
                            v.add_product(total, weight, value)
                    v.fetch(front, pace, -(-vectors * VECTOR_BYTES // LINE_BYTES) if fetches else 0)

                def add_out(position: int, mask: Any) -> None:
                    for output, own in enumerate(sums):
                        target = v.at(out, ldo, output, offsets[position])
                        before = v.load(target, mask, as_double=True)
                        v.store(builder.fadd(before, v.widen(builder.load(own[position]))), target, mask)

                for position in range(vectors - 1):
                    add_out(position, None)
                if fetches:  # its output is padded
                    return add_out(vectors - 1, None)
                # Masked stores are slow on some processors, so a whole vector avoids them.
                with builder.if_else(builder.icmp_signed("==", n, _I64(vectors * v.lanes))) as branches:
                    for branch, mask in zip(branches, (None, masks[-1]), strict=True):
                        with branch:
                            add_out(vectors - 1, mask)

            vectors = builder.sdiv(builder.add(n, _I64(v.lanes - 1)), _I64(v.lanes))
            _for_each_size(builder, vectors, most_vectors, unrolled)
            return builder.load(front)

        size = types.int64
        return A(out, size, W, size, A, size, size, size, A, size), emit

    return tile


_add_to_one, _add_to_four = _add_tile(1, _ROW_VECTORS), _add_tile(TILE_ROWS, _TILE_COLUMNS)


@helper
def add_rows(out: Any, weights: Any, step: int, A: Any, m: int, n: int, stride: int) -> None:
    """``out[:n] += sum(weights[j * step] * A[j, :n] for j < m)``; rows of A are ``stride`` apart."""
    short_loops()
    width = _ROW_VECTORS * lanes_of(A)
    for j in range(0, m, RUN):
        for start in range(0, n, width):
            rows, own = shift(A, j * stride + start), shift(weights, j * step)
            _add_to_one(shift(out, start), 0, own, step, rows, stride, min(RUN, m - j), min(width, n - start), A, 0)


_add_fetching = _add_tile(1, _ROW_VECTORS, fetches=True)


@helper
def add_task_rows(out: Any, weights: Any, step: int, A: Any, m: int, n: int, front: Any, eighths: int) -> Any:
    """`add_rows` for adjacent rows, which fetches as `dot_rows` does. ``out`` must be `padded_width`."""
    short_loops()
    width, pace = _ROW_VECTORS * lanes_of(A), _line(A) * eighths // 8
    for j in range(0, m, RUN):
        for start in range(0, n, width):
            rows, own, run = shift(A, j * n + start), shift(weights, j * step), min(RUN, m - j)
            front = _add_fetching(shift(out, start), 0, own, step, rows, n, run, min(width, n - start), front, pace)
    return front


@intrinsic
def add_residual_rows(typing: Any, back: Any, A: Any, m: Any, n: Any, w: Any, y: Any, ahead: Any) -> Any:
    """``back += A' e`` for the residuals ``e = y - A w`` of m adjacent rows. Returns ``e' e``.

    ``back`` and w are in A's precision, and `padded_width`. As much as A is fetched from ``ahead`` on.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        back, A, m, n, w, y, ahead = args
        v, four = Vectors(builder, signature.args[1].dtype.bitwidth), Vectors(builder, 64, TILE_ROWS)
        front, last = cgutils.alloca_once_value(builder, ahead), v.at(A, n, builder.sub(m, _I64(1)))
        squares, line = four.new_sum(), _I64(8 * LINE_BYTES // v.bits)
        with cgutils.for_range_slice(builder, _I64(0), m, _I64(TILE_ROWS)) as (first, _):
            starts, sums = v.rows(v.at(A, n, first), n, TILE_ROWS, last), [v.new_sum() for _ in range(TILE_ROWS)]

            def project(offset: Any, mask: Any) -> None:
                right = v.load(builder.gep(w, [offset]), None)
                for total, start in zip(sums, starts, strict=True):
                    v.add_product(total, v.load(builder.gep(start, [offset]), mask), right)
                v.fetch(front, line, VECTOR_BYTES // 32)

            v.along(n, project)
            present = four.first_lanes(builder.sub(m, first))
            errors = builder.fsub(four.load(builder.gep(y, [first]), present), v.widen(v.totals(sums)))
            errors = builder.select(present, errors, four.type(None))
            four.add_product(squares, errors, errors)
            narrow = errors if v.bits == 64 else builder.fptrunc(errors, ir.VectorType(v.element, TILE_ROWS))
            weights = [v.shuffle(narrow, narrow, [row] * v.lanes) for row in range(TILE_ROWS)]

            def pull(offset: Any, mask: Any) -> None:
                total = cgutils.alloca_once_value(builder, v.load(builder.gep(back, [offset]), None))
                for weight, start in zip(weights, starts, strict=True):
                    v.add_product(total, v.load(builder.gep(start, [offset]), mask), weight)
                v.store(builder.load(total), builder.gep(back, [offset]), None)
                v.fetch(front, line, VECTOR_BYTES // 32)

            v.along(n, pull)
        return builder.extract_element(four.totals([squares]), _I32(0))

    return types.float64(back, A, types.int64, types.int64, w, y, A), emit


@helper
def add_rows_to_four(out: Any, W: Any, ldw: int, A: Any, m: int, n: int, stride: int) -> None:
    """``out[c, :n] += sum(W[j, c] * A[j, :n] for j < m)`` for ``c < 4``; rows of out and A are ``stride`` apart."""
    short_loops()
    width = _TILE_COLUMNS * lanes_of(A)
    for start in range(0, n, width):
        _add_to_four(shift(out, start), stride, W, ldw, shift(A, start), stride, m, min(width, n - start), A, 0)
