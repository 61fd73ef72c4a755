"""The emitter of matrix products: tiles of the result, whose sums stay in registers. `products` loops over them.

LLVM's own vectoriser spends most of a short row on its scalar remainder and on horizontal sums. These tiles mask the
remainder and share the sums. Each is one of two inner loops, `emit_dots` and `emit_combinations`, and a way to store
the result. Arguments are named as in `products`.
"""

from collections.abc import Callable
from functools import partial

from llvmlite import ir
from llvmlite.ir import Value
from numba.core import cgutils

from linmeta.backends.codegen.simd import I32, I64, LANES, LINE_BYTES, VECTOR_BYTES, Vectors, vector_code

# Tile sizes whose sums and factors fit in the 32 or 16 vector registers.
TILE_ROWS = 4
TILE_COLUMNS = 6 if VECTOR_BYTES == 64 else 3
ROW_VECTORS = 8  # of a tile that has one row
LAYER_ROWS = 5  # of a tile of a network's layer, which is two vectors or this many columns wide:
LAYER_COLUMNS = 4 if VECTOR_BYTES == 64 else 2
SQUARE_ROWS, SQUARE_VECTORS = LANES, 3  # of a tile of a moment matrix

Sums = list[list[Value]]


def emit_dots(
    v: Vectors, left: list[Value], right: list[Value], n: Value, each_step: Callable[[], None] = lambda: None
) -> Sums:
    """Variables whose lanes add up to ``left[i][:n] @ right[j][:n]``, for rows given by their addresses."""
    sums = [[v.variable() for _ in right] for _ in left]

    def step(offset: Value, mask: Value | None) -> None:
        factors = [v.load(v.builder.gep(row, [offset]), mask) for row in right]
        for row, row_sums in zip(left, sums, strict=True):
            value = v.load(v.builder.gep(row, [offset]), mask)
            for total, factor in zip(row_sums, factors, strict=True):
                v.add_product(total, value, factor)
        each_step()

    v.along(n, step)
    return sums


def emit_combinations(
    v: Vectors, sums: Sums, weights: list[Value], step: Value, parts: list[Value], lda: Value, m: Value,
    last_mask: Value | None = None, each_step: Callable[[], None] = lambda: None,
) -> None:  # fmt: skip
    """``sums[i] += sum(weights[i][j * step] * A[j] for j < m)``, for the vectors of A[0] at some addresses."""
    masks = [None] * (len(parts) - 1) + [last_mask]
    with cgutils.for_range(v.builder, m) as loop:
        row = [v.load(v.at(part, lda, loop.index), mask) for part, mask in zip(parts, masks, strict=True)]
        for address, row_sums in zip(weights, sums, strict=True):
            weight = v.rounded_splat(v.builder.load(v.at(address, step, loop.index)))
            for total, value in zip(row_sums, row, strict=True):
                v.add_product(total, weight, value)
        each_step()


def _dots(
    height: int, v: Vectors, out: Value, ldo: Value, add: Value, A: Value, lda: Value, m: Value,
    B: Value, ldb: Value, k: Value, n: Value, front: Value, pace: Value,
) -> Value:  # fmt: skip
    """`dot_rows` for at most `TILE_COLUMNS` rows of B, in tiles of ``height`` rows of A."""
    builder = v.builder
    front = v.variable(front)
    prefetch = partial(v.prefetch, front, pace, height * VECTOR_BYTES // LINE_BYTES)

    def unrolled(columns: int) -> None:
        with cgutils.for_range_slice(builder, I64(0), m, I64(height)) as (first, _):
            right = [v.at(B, ldb, c) for c in range(columns)]
            sums = emit_dots(v, v.rows(v.at(A, lda, first), lda, height, last), right, n, prefetch)
            results = [(v.at(out, ldo, c, first), v.totals([row[c] for row in sums])) for c in range(columns)]
            with builder.if_else(add) as (adding, replacing):
                with adding:
                    for target, total in results:
                        v.add_into(target, total)
                with replacing:
                    for target, total in results:
                        v.store(v.widen(total), target)

    last = v.at(A, lda, builder.sub(m, I64(1)))
    v.for_each_size(k, TILE_COLUMNS, unrolled)
    return builder.load(front)


def _combinations(
    outputs: int, most_vectors: int, streams: bool, v: Vectors, out: Value, ldo: Value, W: Value, ldw: Value,
    A: Value, lda: Value, m: Value, n: Value, front: Value, pace: Value,
) -> Value:  # fmt: skip
    """``out[c, :n] += W[:m, c] @ A[:m, :n]`` for ``c < outputs``. One that ``streams`` prefetches, and pads out."""
    builder = v.builder
    front = v.variable(front)

    def unrolled(vectors: int) -> None:
        last_mask = v.first_lanes(builder.sub(n, I64((vectors - 1) * v.lanes)))
        sums = [[v.variable() for _ in range(vectors)] for _ in range(outputs)]
        weights = [builder.gep(W, [I64(c)]) for c in range(outputs)]
        prefetch = partial(v.prefetch, front, pace, -(-vectors * VECTOR_BYTES // LINE_BYTES) if streams else 0)
        emit_combinations(v, sums, weights, ldw, v.adjacent(A, vectors), lda, m, last_mask, prefetch)

        def add_out(part: int, mask: Value | None = None) -> None:
            for c, row_sums in enumerate(sums):
                v.add_into(v.at(out, ldo, c, I64(part * v.lanes)), builder.load(row_sums[part]), mask)

        for part in range(vectors if streams else vectors - 1):
            add_out(part)
        if not streams:  # masked stores are slow on some processors, so a whole vector avoids them
            with builder.if_else(builder.icmp_signed("==", n, I64(vectors * v.lanes))) as (whole, cut_short):
                with whole:
                    add_out(vectors - 1)
                with cut_short:
                    add_out(vectors - 1, last_mask)

    v.for_each_size(builder.sdiv(builder.add(n, I64(v.lanes - 1)), I64(v.lanes)), most_vectors, unrolled)
    return builder.load(front)


@vector_code
def square_tile(
    v: Vectors, out: Value, W: Value, A: Value, ld: Value, m: Value, vectors: Value, front: Value, pace: Value
) -> None:
    """``out[c] += W[:m, c] @ A[:m]`` for `SQUARE_ROWS` of c, over some whole vectors. All rows are ``ld`` apart."""
    prefetch = partial(v.prefetch, v.variable(front), pace, 1)
    weights = [v.builder.gep(W, [I64(c)]) for c in range(SQUARE_ROWS)]

    def unrolled(count: int) -> None:
        sums = [[v.variable() for _ in range(count)] for _ in weights]
        emit_combinations(v, sums, weights, ld, v.adjacent(A, count), ld, m, None, prefetch)
        for c, row_sums in enumerate(sums):
            for part, total in enumerate(row_sums):
                v.add_into(v.at(out, ld, c, I64(part * v.lanes)), v.builder.load(total))

    v.for_each_size(vectors, SQUARE_VECTORS, unrolled)


def _residual_rows(v: Vectors, back: Value, A: Value, m: Value, n: Value, w: Value, y: Value, front: Value) -> Value:
    """``back += A' e`` for the residuals ``e = y - A w`` of m adjacent rows. Returns ``e' e``.

    ``back`` and w are in A's precision, and `padded_width`. As much as A is prefetched from ``front`` on.
    """
    builder = v.builder
    by_row = Vectors(builder, 64, TILE_ROWS)
    squares = by_row.variable()
    last = v.at(A, n, builder.sub(m, I64(1)))
    lines = TILE_ROWS * VECTOR_BYTES // LINE_BYTES // 2  # each of the two products prefetches half
    prefetch = partial(v.prefetch, v.variable(front), I64(8 * LINE_BYTES // v.bits), lines)
    with cgutils.for_range_slice(builder, I64(0), m, I64(TILE_ROWS)) as (first, _):
        rows = v.rows(v.at(A, n, first), n, TILE_ROWS, last)
        fitted = v.totals([total for (total,) in emit_dots(v, rows, [w], n, prefetch)])
        present = by_row.first_lanes(builder.sub(m, first))
        errors = builder.fsub(by_row.load(builder.gep(y, [first]), present), v.widen(fitted))
        errors = builder.select(present, errors, by_row.type(None))
        by_row.add_product(squares, errors, errors)
        narrow = errors if v.bits == 64 else builder.fptrunc(errors, ir.VectorType(v.element, TILE_ROWS))
        weights = [v.shuffle(narrow, narrow, [row] * v.lanes) for row in range(TILE_ROWS)]

        def pull_back(offset: Value, mask: Value | None) -> None:
            total = v.variable(v.load(builder.gep(back, [offset])))
            for weight, row in zip(weights, rows, strict=True):
                v.add_product(total, v.load(builder.gep(row, [offset]), mask), weight)
            v.store(builder.load(total), builder.gep(back, [offset]))
            prefetch()

        v.along(n, pull_back)
    return builder.extract_element(by_row.totals([squares]), I32(0))


def _layer(
    vectors: int, masked: bool, v: Vectors, C: Value, base: Value, base_row: Value, A: Value, a_row: Value,
    a_column: Value, B: Value, k: Value, n: Value, last_row: Value, columns_left: Value,
) -> None:  # fmt: skip
    """A tile of `multiply`."""
    mask = v.first_lanes(columns_left) if masked else None
    rows = v.clamped(I64(0), LAYER_ROWS, last_row)
    sums = [[v.variable() for _ in range(vectors)] for _ in rows]
    places = [(row, I64(j * LANES), sums[i][j]) for i, row in enumerate(rows) for j in range(vectors)]
    with v.builder.if_then(v.builder.icmp_signed(">=", base_row, I64(0))):
        for row, offset, total in places:
            v.builder.store(v.load(v.at(base, base_row, row, offset), mask), total)
    emit_combinations(v, sums, [v.at(A, a_row, row) for row in rows], a_column, v.adjacent(B, vectors), n, k, mask)
    for row, offset, total in places:
        v.store(v.builder.load(total), v.at(C, n, row, offset), mask)


def _transposed_layer(
    width: int, v: Vectors, C: Value, A: Value, B: Value, k: Value, n: Value, last_row: Value
) -> None:
    """A tile of `multiply_transposed`."""
    rows = v.clamped(I64(0), LAYER_ROWS, last_row)
    sums = emit_dots(v, [v.at(A, k, row) for row in rows], [v.at(B, k, column) for column in range(width)], k)
    for row, row_sums in zip(rows, sums, strict=True):
        v.store(v.totals(row_sums), v.at(C, n, row))


dot_four_rows = vector_code(partial(_dots, TILE_ROWS), returns="pointer")
dot_one_row = vector_code(partial(_dots, 1), returns="pointer")
add_to_one = vector_code(partial(_combinations, 1, ROW_VECTORS, False), returns="pointer")
add_to_four = vector_code(partial(_combinations, TILE_ROWS, TILE_COLUMNS, False), returns="pointer")
stream_to_one = vector_code(partial(_combinations, 1, ROW_VECTORS, True), returns="pointer")
add_residual_rows = vector_code(_residual_rows, returns="float")
layer_two_vectors = vector_code(partial(_layer, 2, False))
layer_one_vector = vector_code(partial(_layer, 1, False))
layer_part_of_a_vector = vector_code(partial(_layer, 1, True))
transposed_columns = vector_code(partial(_transposed_layer, LAYER_COLUMNS))
transposed_column = vector_code(partial(_transposed_layer, 1))
