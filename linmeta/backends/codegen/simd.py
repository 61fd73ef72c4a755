"""Explicit vector instructions for numba kernels, at the width of this processor."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from llvmlite.ir import Value
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_HAS_AVX512 = numba.config.CPU_NAME is None and "+avx512f" in binding.get_host_cpu_features().flatten()
VECTOR_BYTES = 64 if _HAS_AVX512 else 32
LANES = VECTOR_BYTES // 8  # float64 entries in a vector
LINE_BYTES = 64  # of the cache

I32, I64, _F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_FAST = ("contract", "reassoc", "nsz")
_FLOATS = types.float32, types.float64
_ALIGNMENT = 4  # bytes: a row may start at any float32
_READ_DATA_INTO_L2 = I32(0), I32(2), I32(1)  # llvm.prefetch's access, locality and cache


@intrinsic
def lanes_of(typing_context: Any, address: Any) -> Any:
    """The entries at this address that fill a vector."""
    return types.int64(address), lambda *_: I64(VECTOR_BYTES * 8 // address.dtype.bitwidth)


def vector_code(emit: Callable[..., Value | None], returns: str = "nothing") -> Any:
    """Make ``emit(vectors, *arguments)`` callable from kernels, on pointers, int64 and booleans.

    The vectors have the narrowest float type that an argument points to. The call ``returns`` "nothing", a "float", or
    a "pointer" to that type.
    """

    @intrinsic
    def call(typing_context: Any, *arguments: Any) -> Any:
        pointers = [kind for kind in arguments if isinstance(kind, types.CPointer) and kind.dtype in _FLOATS]
        narrowest = min(pointers, key=lambda kind: kind.dtype.bitwidth)

        def generate(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Value | None:
            return emit(Vectors(builder, narrowest.dtype.bitwidth), *cgutils.unpack_tuple(builder, args[0]))

        result = {"nothing": types.void, "float": types.float64, "pointer": narrowest}[returns]
        return result(types.StarArgTuple(arguments)), generate

    return call


class Vectors:
    """Emits vector instructions for one element type. A mask of None stands for all lanes."""

    def __init__(self, builder: ir.IRBuilder, bits: int, lanes: int | None = None) -> None:
        self.builder = builder
        self.bits = bits
        self.lanes = lanes or VECTOR_BYTES * 8 // bits
        self.element = _F64 if bits == 64 else ir.FloatType()
        self.type = ir.VectorType(self.element, self.lanes)

    def at(self, address: Value, stride: Value, count: Value | int, offset: Value | None = None) -> Value:
        """The address ``stride * count + offset`` entries on."""
        index = self.builder.mul(stride, I64(count) if isinstance(count, int) else count)
        return self.builder.gep(address, [index if offset is None else self.builder.add(index, offset)])

    def adjacent(self, address: Value, count: int) -> list[Value]:
        """The addresses of some vectors that follow each other."""
        return [self.at(address, I64(self.lanes), part) for part in range(count)]

    def shuffle(self, first: Value, second: Value, picks: list[int]) -> Value:
        return self.builder.shuffle_vector(first, second, ir.VectorType(I32, len(picks))(picks))

    def splat(self, value: Value) -> Value:
        one = self.builder.insert_element(ir.VectorType(value.type, self.lanes)(ir.Undefined), value, I32(0))
        return self.shuffle(one, one, [0] * self.lanes)

    def rounded_splat(self, value: Value) -> Value:
        """`splat` for a number that may be wider than the elements."""
        return self.splat(value if value.type == self.element else self.builder.fptrunc(value, self.element))

    def first_lanes(self, count: Value) -> Value:
        positions = ir.VectorType(I32, self.lanes)(list(range(self.lanes)))
        return self.builder.icmp_signed("<", positions, self.splat(self.builder.trunc(count, I32)))

    def call(self, name: str, result: ir.Type, *args: Value) -> Value:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

    def load(self, address: Value, mask: Value | None = None) -> Value:
        address = self.builder.bitcast(address, self.type.as_pointer())
        if mask is None:
            return self.builder.load(address, align=_ALIGNMENT)
        name = f"llvm.masked.load.v{self.lanes}f{self.bits}.p0"
        return self.call(name, self.type, address, I32(_ALIGNMENT), mask, self.type(None))

    def store(self, value: Value, address: Value, mask: Value | None = None) -> None:
        address = self.builder.bitcast(address, value.type.as_pointer())
        if mask is None:
            self.builder.store(value, address, align=_ALIGNMENT)
        else:
            name = f"llvm.masked.store.v{self.lanes}f{self.bits}.p0"
            self.call(name, ir.VoidType(), value, address, I32(_ALIGNMENT), mask)

    def widen(self, value: Value) -> Value:
        return value if self.bits == 64 else self.builder.fpext(value, ir.VectorType(_F64, value.type.count))

    def add_into(self, address: Value, value: Value, mask: Value | None = None) -> None:
        """Add a vector, of any length, to float64 in memory."""
        before = Vectors(self.builder, 64, value.type.count).load(address, mask)
        self.store(self.builder.fadd(before, self.widen(value)), address, mask)

    def variable(self, value: Value | None = None) -> Value:
        """A place for a value, by default a vector of zeros, which LLVM then keeps in a register."""
        return cgutils.alloca_once_value(self.builder, self.type(None) if value is None else value)

    def prefetch(self, front: Value, pace: Value, count: int) -> None:
        """Prefetch ``count`` times, each time moving the address in the variable ``front`` on by ``pace``."""
        for _ in range(count):
            address = self.builder.load(front)
            line = self.builder.bitcast(address, cgutils.voidptr_t)
            self.call("llvm.prefetch.p0", ir.VoidType(), line, *_READ_DATA_INTO_L2)
            self.builder.store(self.builder.gep(address, [pace]), front)

    def at_most(self, value: Value, last: Value) -> Value:
        return self.builder.select(self.builder.icmp_unsigned("<", value, last), value, last)

    def clamped(self, first: Value, count: int, last: Value) -> list[Value]:
        """The positions in a tile. Those past the last repeat it, so nothing beyond it is touched."""
        return [self.at_most(self.builder.add(first, I64(step)), last) for step in range(count)]

    def rows(self, first: Value, stride: Value, count: int, last: Value) -> list[Value]:
        """`clamped` for the addresses of rows."""
        return [first, *(self.at_most(self.at(first, stride, row), last) for row in range(1, count))]

    def along(self, n: Value, step: Callable[[Value, Value | None], None]) -> None:
        """Emit ``step(offset, mask)`` for the whole vectors in a row of n, with no mask, and for the rest."""
        builder = self.builder
        whole = builder.and_(n, I64(-self.lanes))
        with cgutils.for_range_slice(builder, I64(0), whole, I64(self.lanes)) as (offset, _):
            step(offset, None)
        with builder.if_then(builder.icmp_signed("<", whole, n)):
            step(whole, self.first_lanes(builder.sub(n, whole)))

    def for_each_size(self, size: Value, largest: int, emit: Callable[[int], None]) -> None:
        """Branch on a run-time size to code unrolled for it."""
        done = self.builder.append_basic_block()
        switch = self.builder.switch(size, done)
        for value in range(1, largest + 1):
            block = self.builder.append_basic_block()
            switch.add_case(I64(value), block)
            self.builder.position_at_end(block)
            emit(value)
            self.builder.branch(done)
        self.builder.position_at_end(done)

    def add_product(self, total: Value, first: Value, second: Value) -> None:
        product = self.builder.fmul(first, second, flags=_FAST)
        self.builder.store(self.builder.fadd(self.builder.load(total), product, flags=_FAST), total)

    def _interleaved(self, first: Value, second: Value, group: int) -> list[Value]:
        """The even groups of lanes of two vectors, in turn, and likewise the odd ones."""
        starts = range(0, self.lanes, 2 * group)
        picks = [start + side + lane for start in starts for side in (0, self.lanes) for lane in range(group)]
        return [self.shuffle(first, second, [pick + step for pick in picks]) for step in (0, group)]

    def _fold(self, first: Value, second: Value, group: int) -> Value:
        return self.builder.fadd(*self._interleaved(first, second, group), flags=_FAST)

    def transposed(self, rows: list[Value]) -> list[Value]:
        """The columns of a square matrix."""
        vectors = list(rows)
        for group in (1 << level for level in range(self.lanes.bit_length() - 1)):
            for i in (i for i in range(self.lanes) if not i & group):
                vectors[i], vectors[i + group] = self._interleaved(vectors[i], vectors[i + group], group)
        return vectors

    def totals(self, sums: list[Value]) -> Value:
        """The horizontal sums of one, two or four variables, as one short vector."""
        vectors = [self.builder.load(total) for total in sums]
        group = 1
        while len(vectors) > 1:
            vectors = [self._fold(*pair, group) for pair in zip(vectors[::2], vectors[1::2], strict=True)]
            group *= 2
        value = vectors[0]
        while (half := value.type.count // 2) >= group:
            halves = [self.shuffle(value, value, list(range(start, start + half))) for start in (0, half)]
            value = self.builder.fadd(*halves, flags=_FAST)
        return value
