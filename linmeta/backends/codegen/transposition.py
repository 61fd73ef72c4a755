"""Transposes a square of a matrix in vector registers."""

from llvmlite.ir import Value

from linmeta.backends.codegen.simd import I64, Vectors, vector_code

SIDE = 8


@vector_code
def transpose_square(v: Vectors, out: Value, row_starts: Value, source: Value, column_starts: Value) -> None:
    """``out[row_starts[j] + k] = source[column_starts[k] + j]`` for all j and k below `SIDE`."""
    builder = v.builder
    v = Vectors(builder, v.bits, SIDE)

    def addresses(base: Value, starts: Value) -> list[Value]:
        return [builder.gep(base, [builder.load(builder.gep(starts, [I64(k)]))]) for k in range(SIDE)]

    vectors = [v.load(column) for column in addresses(source, column_starts)]
    half = SIDE // 2
    # A perfect shuffle turns the bits of an entry's position by one place, and three of them swap row and column.
    interleavings = [[start + lane + side for lane in range(half) for side in (0, SIDE)] for start in (0, half)]
    for _ in range(half.bit_length()):
        vectors = [v.shuffle(vectors[k], vectors[k + half], picks) for k in range(half) for picks in interleavings]
    for row, vector in zip(addresses(out, row_starts), vectors, strict=True):
        v.store(vector, row)
