"""Matrix products for layers so small that BLAS would spend longer packing them than multiplying."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from linmeta.backends.codegen.jit import helper
from linmeta.backends.codegen.simd import LANES, Vectors
from linmeta.backends.cpu.meta.vectors import Pointer, assign, intrinsic, shift

_ROWS = 5  # by two vectors: the sums and their factors fill 16 registers
_I64 = ir.IntType(64)


def _tile(vectors: int, masked: bool) -> Any:
    @intrinsic
    def tile(typing_context: Any, arguments: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
            C, base, base_row, A, a_row, a_column, B, k, n, last, left = cgutils.unpack_tuple(builder, args[0])
            v = Vectors(builder, 64)
            mask = v.first_lanes(left) if masked else None
            rows = v.clamped(_I64(0), _ROWS, last)
            offsets = [_I64(j * LANES) for j in range(vectors)]
            sums = {(i, j): v.new_sum() for i in range(_ROWS) for j in range(vectors)}
            with builder.if_then(builder.icmp_signed(">=", base_row, _I64(0))):
                for (i, j), total in sums.items():
                    builder.store(v.load(v.at(base, base_row, rows[i], offsets[j]), mask), total)
            starts = [v.at(A, a_row, row) for row in rows]
            with cgutils.for_range(builder, k) as loop:
                right = [v.load(v.at(B, n, loop.index, offset), mask) for offset in offsets]
                for i, start in enumerate(starts):
                    factor = v.splat(builder.load(v.at(start, a_column, loop.index)))
                    for j, value in enumerate(right):
                        v.add_product(sums[i, j], factor, value)
            for (i, j), total in sums.items():
                v.store(builder.load(total), v.at(C, n, rows[i], offsets[j]), mask)

        return types.void(arguments), emit

    return tile


_two_vectors, _one_vector, _part_of_a_vector = _tile(2, False), _tile(1, False), _tile(1, True)


@helper
def multiply(
    C: Pointer, base: Pointer, base_row: int, A: Pointer, a_row: int, a_column: int, B: Pointer,
    m: int, k: int, n: int,
) -> None:  # fmt: skip
    """``C = base + A B`` for contiguous C (m, n) and B (k, n), and A with the given strides.

    The rows of ``base`` are ``base_row`` apart: 0 repeats one row, and -1 stands for no base.
    """
    j = 0
    while j < n:
        left = n - j
        for i in range(0, m, _ROWS):
            c, start, a = shift(C, i * n + j), shift(base, i * base_row + j), shift(A, i * a_row)
            arguments = (c, start, base_row, a, a_row, a_column, shift(B, j), k, n, m - i - 1, left)
            if left >= 2 * LANES:
                _two_vectors(arguments)
            elif left >= LANES:
                _one_vector(arguments)
            else:
                _part_of_a_vector(arguments)
        j += 2 * LANES if left >= 2 * LANES else LANES


@intrinsic
def _dots(typing_context: Any, arguments: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        C, A, B, k, n, last_row, last_column = cgutils.unpack_tuple(builder, args[0])
        v = Vectors(builder, 64)
        rows, columns = v.clamped(_I64(0), _ROWS, last_row), v.clamped(_I64(0), 2, last_column)
        left, right = [v.at(A, k, row) for row in rows], [v.at(B, k, column) for column in columns]
        sums = [[v.new_sum() for _ in columns] for _ in rows]

        def step(offset: Any, mask: Any) -> None:
            factors = [v.load(builder.gep(start, [offset]), mask) for start in right]
            for start, own in zip(left, sums, strict=True):
                value = v.load(builder.gep(start, [offset]), mask)
                for total, factor in zip(own, factors, strict=True):
                    v.add_product(total, value, factor)

        v.along(k, step)
        for row, own in zip(rows, sums, strict=True):
            pair = v.totals(own)
            for lane, column in enumerate(columns):
                builder.store(builder.extract_element(pair, _I64(lane)), v.at(C, n, row, column))

    return types.void(arguments), emit


@helper
def multiply_transposed(C: Pointer, A: Pointer, B: Pointer, m: int, k: int, n: int) -> None:
    """``C = A B'`` for contiguous C (m, n), A (m, k) and B (n, k)."""
    if k == 1:
        for i in range(m):
            assign(shift(C, i * n), A[i], B, n)
        return
    for j in range(0, n, 2):
        for i in range(0, m, _ROWS):
            _dots((shift(C, i * n + j), shift(A, i * k), shift(B, j * k), k, n, m - i - 1, n - j - 1))
