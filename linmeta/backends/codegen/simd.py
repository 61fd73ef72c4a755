"""Explicit vector instructions for numba kernels, at the width of this processor."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_WIDE = numba.config.CPU_NAME is None and "+avx512f" in binding.get_host_cpu_features().flatten()
VECTOR_BYTES = 64 if _WIDE else 32
LANES, LINE_BYTES = VECTOR_BYTES // 8, 64

_I32, _I64, _F64 = ir.IntType(32), ir.IntType(64), ir.DoubleType()
_FAST = ("contract", "reassoc", "nsz")


@intrinsic
def lanes_of(typing_context: Any, address: Any) -> Any:
    """The entries at this address that fill a vector."""
    return types.int64(address), lambda *_: _I64(VECTOR_BYTES * 8 // address.dtype.bitwidth)


class Vectors:
    """Emits vector instructions for one element type."""

    def __init__(self, builder: Any, bits: int, lanes: int | None = None) -> None:
        self.builder, self.bits, self.lanes = builder, bits, lanes or VECTOR_BYTES * 8 // bits
        self.element = _F64 if bits == 64 else ir.FloatType()
        self.type = ir.VectorType(self.element, self.lanes)

    def at(self, address: Any, stride: Any, count: Any, offset: Any = None) -> Any:
        index = self.builder.mul(stride, _I64(count) if isinstance(count, int) else count)
        return self.builder.gep(address, [index if offset is None else self.builder.add(index, offset)])

    def shuffle(self, first: Any, second: Any, picks: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_I32, len(picks))(picks))

    def splat(self, value: Any) -> Any:
        one = self.builder.insert_element(ir.VectorType(value.type, self.lanes)(ir.Undefined), value, _I32(0))
        return self.shuffle(one, one, [0] * self.lanes)

    def first_lanes(self, count: Any) -> Any:
        positions = ir.VectorType(_I32, self.lanes)(list(range(self.lanes)))
        return self.builder.icmp_signed("<", positions, self.splat(self.builder.trunc(count, _I32)))

    def call(self, name: str, result: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

    def load(self, address: Any, mask: Any, as_double: bool = False) -> Any:
        kind, bits = (ir.VectorType(_F64, self.lanes), 64) if as_double else (self.type, self.bits)
        address = self.builder.bitcast(address, kind.as_pointer())
        if mask is None:
            return self.builder.load(address, align=4)
        return self.call(f"llvm.masked.load.v{self.lanes}f{bits}.p0", kind, address, _I32(4), mask, kind(None))

    def store(self, value: Any, address: Any, mask: Any) -> None:
        address = self.builder.bitcast(address, value.type.as_pointer())
        if mask is None:
            self.builder.store(value, address, align=4)
        else:
            self.call(f"llvm.masked.store.v{self.lanes}f64.p0", ir.VoidType(), value, address, _I32(4), mask)

    def widen(self, value: Any) -> Any:
        return value if self.bits == 64 else self.builder.fpext(value, ir.VectorType(_F64, value.type.count))

    def fetch(self, front: Any, pace: Any, count: int) -> None:
        """Prefetch ``count`` times, each time moving the address in ``front`` on by ``pace``."""
        for _ in range(count):
            address = self.builder.load(front)
            line = self.builder.bitcast(address, cgutils.voidptr_t)
            self.call("llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))
            self.builder.store(self.builder.gep(address, [pace]), front)

    def _at_most(self, value: Any, last: Any) -> Any:
        return self.builder.select(self.builder.icmp_unsigned("<", value, last), value, last)

    def clamped(self, first: Any, count: int, last: Any) -> list[Any]:
        """The positions in a tile. Those past the last repeat it, so nothing beyond it is touched."""
        return [self._at_most(self.builder.add(first, _I64(step)), last) for step in range(count)]

    def rows(self, first: Any, stride: Any, count: int, last: Any) -> list[Any]:
        """`clamped` for the addresses of rows."""
        return [first, *(self._at_most(self.at(first, stride, row), last) for row in range(1, count))]

    def along(self, n: Any, step: Callable[[Any, Any], None]) -> None:
        """Emit ``step(offset, mask)`` for the whole vectors in a row of n, with no mask, and for the rest."""
        builder = self.builder
        whole = builder.and_(n, _I64(-self.lanes))
        with cgutils.for_range_slice(builder, _I64(0), whole, _I64(self.lanes)) as (offset, _):
            step(offset, None)
        with builder.if_then(builder.icmp_signed("<", whole, n)):
            step(whole, self.first_lanes(builder.sub(n, whole)))

    def new_sum(self) -> Any:
        return cgutils.alloca_once_value(self.builder, self.type(None))

    def add_product(self, total: Any, first: Any, second: Any) -> None:
        product = self.builder.fmul(first, second, flags=_FAST)
        self.builder.store(self.builder.fadd(self.builder.load(total), product, flags=_FAST), total)

    def fold(self, first: Any, second: Any, group: int, length: int) -> Any:
        """Interleave two vectors in groups of lanes, adding neighbouring groups."""
        count = first.type.count
        picks = [
            start + side + lane for start in range(0, count, 2 * group) for side in (0, count) for lane in range(group)
        ][:length]
        halves = [self.shuffle(first, second, [pick + step for pick in picks]) for step in (0, group)]
        return self.builder.fadd(*halves, flags=_FAST)

    def totals(self, sums: list[Any]) -> Any:
        """The horizontal sums of one or four vectors, as one short vector."""
        vectors, group = [self.builder.load(total) for total in sums], 1
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors, group = [self.fold(*pair, group, self.lanes) for pair in pairs], 2 * group
        value = vectors[0]
        while (half := value.type.count // 2) >= group:
            halves = [self.shuffle(value, value, list(range(start, start + half))) for start in (0, half)]
            value = self.builder.fadd(*halves, flags=_FAST)
        return value
