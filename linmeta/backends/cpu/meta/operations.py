"""The calling convention between the loops and a model's operations: loss, gradient and Hessian product.

All three take ``(spec, sharpness, X, y, split, start, stop, w, u, tape, out, scratch)``. X and y point at a
task's first row, its support set ends at ``split``, and the loss is the mean over the rows ``start:stop``.
The loss records what the other two need on the tape, the scores first. ``spec`` is laid out as below.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from linmeta.backends.codegen.jit import c_function, inlined
from linmeta.backends.codegen.pointers import Pointer, call_address
from linmeta.backends.codegen.simd import LINE_BYTES
from linmeta.backends.cpu.meta import exp_sine

# The parameters' number and the head. For a network there follow the scores of a row, whether it uses tanh, the offset
# that `network` describes for ANIL, the number of layers, and the widths from the inputs' on.
SIZE, HEAD, N_SCORES, TANH, FEATURE_GRADIENT, DEPTH, WIDTHS = range(7)

LINE = LINE_BYTES // 8  # float64 numbers in a cache line
FLOATS = "CPointer(float64)"
_SIGNATURE = f"float64(CPointer(int64), float64, {FLOATS}, {FLOATS}, int64, int64, int64, {', '.join([FLOATS] * 5)})"


_compiled = cache(c_function)  # which also keeps the code at an address alive


def address_of(function: Callable[..., float], signature: str = _SIGNATURE) -> int:
    """Compile an operation, cached on disk if any cache folder is writable."""
    return _compiled(function, signature).address


@inlined
def whole_lines(count: int) -> int:
    """So many numbers, rounded up to whole cache lines. Python calls it as ``whole_lines.py_func``."""
    return (count + LINE - 1) & -LINE


class Task(NamedTuple):
    """A model bound to some rows of one task."""

    addresses: tuple[int, int, int]
    direct: bool | None  # unless None, inline `exp_sine`, whose operations cost less than a call
    spec: Pointer
    sharpness: float
    X: Pointer
    y: Pointer
    split: int
    start: int
    stop: int
    scratch: Pointer


def _operation(position: int) -> Callable[..., float]:
    direct_call = inlined(exp_sine.KERNELS.operations[position])

    @inlined
    def operate(direct: bool | None, task: Task, w: Pointer, u: Pointer, tape: Pointer, out: Pointer) -> float:
        arguments = (
            task.spec, task.sharpness, task.X, task.y, task.split, task.start, task.stop, w, u, tape, out, task.scratch,
        )  # fmt: skip
        if direct is None:  # numba drops the other branch before it compiles
            return call_address(task.addresses[position], arguments)
        return direct_call(*arguments)

    return operate


_loss, _gradient, _hessian_product = map(_operation, range(3))


@inlined
def loss(task: Task, w: Pointer, tape: Pointer) -> float:
    return _loss(task.direct, task, w, w, tape, tape)


@inlined
def gradient(task: Task, w: Pointer, tape: Pointer, out: Pointer) -> None:
    _gradient(task.direct, task, w, w, tape, out)


@inlined
def hessian_product(task: Task, w: Pointer, u: Pointer, tape: Pointer, out: Pointer) -> None:
    _hessian_product(task.direct, task, w, u, tape, out)
