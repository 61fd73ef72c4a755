"""Raw addresses in numba kernels, which cost less to pass and to offset than arrays."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from linmeta.backends.codegen.jit import helper, inlined
from linmeta.backends.codegen.simd import I64, LINE_BYTES

Pointer = Any  # it exists only in compiled code


@intrinsic
def pointer(typing_context: Any, array: Any) -> Any:
    """The address of an array's first element. It does not own the array: see `keep_alive`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def keep_alive(typing_context: Any, arrays: Any) -> Any:
    """End a kernel with this on the arrays that it made. numba frees each after its last mention, pointers or not."""
    return types.void(arrays), lambda *_: None


@intrinsic
def shift(typing_context: Any, address: Any, count: Any) -> Any:
    """The address ``count`` elements on."""
    return address(address, types.int64), lambda context, builder, _, args: builder.gep(args[0], [args[1]])


@intrinsic
def short_loops(typing_context: Any) -> Any:
    """Keep LLVM from unrolling and vectorising the calling function: on a few rounds, the set-up costs most."""
    return types.void(), lambda context, builder, *_: builder.function.attributes.add("optsize")


@intrinsic
def copy(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy ``count`` elements."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, *args, source.dtype.bitwidth // 8)

    return types.void(target, source, types.int64), emit


@intrinsic
def carve(typing_context: Any, address: Any, sizes: Any) -> Any:
    """Cut the memory at an address into adjacent buffers. A named tuple of sizes gives the same one of pointers."""
    buffers = types.NamedUniTuple(address, len(sizes), sizes.instance_class)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        starts = [args[0]]
        for size in cgutils.unpack_tuple(builder, args[1])[:-1]:
            starts.append(builder.gep(starts[-1], [size]))
        return context.make_tuple(builder, buffers, starts)

    return buffers(address, sizes), emit


@intrinsic
def four_words(typing_context: Any) -> Any:
    """Room for four uint64 on the stack, which LLVM then keeps in registers."""
    return types.CPointer(types.uint64)(), lambda _, builder, *__: cgutils.alloca_once(builder, ir.IntType(64), 4)


@intrinsic
def call_address(typing_context: Any, address: Any, arguments: Any) -> Any:
    """Call a C function on a tuple of arguments. The result means something only if it returns a float64."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        kind = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), values)

    return types.float64(address, arguments), emit


@inlined
def round_up(count: int, power_of_two: int) -> int:
    return (count + power_of_two - 1) & -power_of_two


@intrinsic
def aligned_zeros(typing_context: Any, count: Any, dtype: Any) -> Any:
    """Zeros that start on a cache line: a vector that straddles two takes twice as long to load.

    Each kind of call to NumPy's own constructors would take numba a fifth of a second to compile.
    """
    kind = types.Array(dtype.dtype, 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        itemsize = I64(kind.dtype.bitwidth // 8)
        size = builder.add(builder.mul(args[0], itemsize), I64(2 * LINE_BYTES))  # a last vector may overhang
        owner = context.nrt.meminfo_alloc_aligned(builder, size, LINE_BYTES)
        data = context.nrt.meminfo_data(builder, owner)
        cgutils.memset(builder, data, size, 0)
        array = context.make_array(kind)(context, builder)
        start = builder.bitcast(data, array.data.type)
        context.populate_array(array, data=start, shape=args[:1], strides=[itemsize], itemsize=itemsize, meminfo=owner)
        return array._getvalue()

    return kind(types.int64, dtype), emit


@inlined
def dot(a: Pointer, b: Pointer, n: int) -> float:
    total = 0.0
    for i in range(n):
        total += a[i] * b[i]
    return total


@inlined
def assign(out: Pointer, scale: float, a: Pointer, n: int) -> None:
    for i in range(n):
        out[i] = scale * a[i]


@inlined
def add(out: Pointer, scale: float, a: Pointer, n: int) -> None:
    for i in range(n):
        out[i] += scale * a[i]


@inlined
def fill(out: Pointer, value: float, n: int) -> None:
    for i in range(n):
        out[i] = value


@helper
def clear(out: Pointer, n: int) -> None:
    fill(out, 0.0, n)
