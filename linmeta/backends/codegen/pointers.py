"""Raw addresses in numba kernels, which cost less to pass and to offset than arrays."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from linmeta.backends.codegen.jit import helper
from linmeta.backends.codegen.simd import LINE_BYTES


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


@helper
def aligned_zeros(count: int, dtype: Any) -> Any:
    """Zeros that start on a cache line: a vector that straddles two takes twice as long to load."""
    room = np.zeros(count + LINE_BYTES // 4, dtype)
    return room[-np.int64(room.ctypes.data) % LINE_BYTES // room.itemsize :]


@helper
def clear(address: Any, count: int) -> None:
    for k in range(count):
        address[k] = 0.0
