"""Vector arithmetic on pointers, which cost less to pass than a small model's arithmetic, unlike arrays."""

from typing import Any, cast

import numba
from numba import extending

from linmeta.backends.codegen import pointers
from linmeta.backends.codegen.jit import inlined

Pointer = Any
# numba's own annotations leave out some options, and count an intrinsic's typing context as an argument.
cfunc, intrinsic, pointer, shift = cast(Any, (numba.cfunc, extending.intrinsic, pointers.pointer, pointers.shift))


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
