"""Vector code for one row of n entries. LLVM's own would spend most of a short row on its scalar remainder."""

from functools import partial

from llvmlite.ir import Value

from linmeta.backends.codegen.simd import I32, LANES, Vectors, vector_code
from linmeta.backends.codegen.tiles import emit_dots


@vector_code
def copy_and_scale(v: Vectors, copy: Value, scaled: Value, row: Value, n: Value, scale: Value) -> None:
    """Write a row and its multiple. Both are padded with zeros to whole vectors."""
    builder = v.builder
    scales = v.rounded_splat(scale)

    def step(offset: Value, mask: Value | None) -> None:
        values = v.load(builder.gep(row, [offset]), mask)
        v.store(builder.fmul(values, scales), builder.gep(scaled, [offset]))
        v.store(values, builder.gep(copy, [offset]))

    v.along(n, step)


@partial(vector_code, returns="float")
def dot_of_rows(v: Vectors, first: Value, second: Value, n: Value) -> Value:
    """Their inner product, in their own precision."""
    (sums,) = emit_dots(v, [first], [second], n)
    return v.builder.extract_element(v.widen(v.totals(sums)), I32(0))


@partial(vector_code, returns="float")
def dot_in_float64(v: Vectors, row: Value, coef: Value, n: Value) -> Value:
    """The inner product of a row of either precision with one of float64."""
    builder = v.builder
    given, wide = Vectors(builder, v.bits, LANES), Vectors(builder, 64)
    total = wide.variable()

    def step(offset: Value, mask: Value | None) -> None:
        values = given.widen(given.load(builder.gep(row, [offset]), mask))
        wide.add_product(total, values, wide.load(builder.gep(coef, [offset]), mask))

    wide.along(n, step)
    return builder.extract_element(wide.totals([total]), I32(0))


@vector_code
def scale_row(v: Vectors, row: Value, n: Value, scale: Value, fourth_powers: Value) -> None:
    """Scale a row, and add its fourth powers to float64 sums that are padded to whole vectors."""
    builder = v.builder
    scales = v.rounded_splat(scale)

    def step(offset: Value, mask: Value | None) -> None:
        values = builder.fmul(v.load(builder.gep(row, [offset]), mask), scales)
        v.store(values, builder.gep(row, [offset]), mask)
        squares = builder.fmul(values, values)
        v.add_into(builder.gep(fourth_powers, [offset]), builder.fmul(squares, squares))

    v.along(n, step)
