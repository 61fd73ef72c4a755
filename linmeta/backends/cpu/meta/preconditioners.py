"""The preconditioners' compiled operations, and the convention by which the descent calls them.

Both operations take ``(spec, scale, P, g, a, n, out, dP, scratch)``, for the numbers P and a gradient g of length n.
The first writes ``out = scale P(g)``. The second writes the gradient of ``scale a'P(g)`` in g to ``out``, and adds
that in P to dP.
"""

from collections.abc import Callable
from typing import NamedTuple

from linmeta.backends.array.meta.preconditioners import Curvature, Diagonal, Preconditioner
from linmeta.backends.codegen.jit import ONE, inlined
from linmeta.backends.codegen.pointers import Pointer, add, assign, call_address, fill, shift
from linmeta.backends.codegen.products import NO_BASE, multiply, multiply_transposed
from linmeta.backends.cpu.meta.operations import FLOATS, address_of
from linmeta.backends.meta.model import Architecture

# A curvature's spec: the gradient's full length, the largest block, the blocks, and then each one's rows and columns.
_SIZE, _LARGEST, _BLOCKS, _SHAPES = range(4)
_SIGNATURE = f"float64(CPointer(int64), float64, {FLOATS}, {FLOATS}, {FLOATS}, int64, {', '.join([FLOATS] * 3)})"


class Compiled(NamedTuple):
    """A preconditioner as the loops take it. The addresses are 0 if there is none."""

    addresses: tuple[int, int] = (0, 0)
    spec: tuple[int, ...] = ()
    scale: float = 1.0
    scratch: int = 0  # its length


class Map(NamedTuple):
    """A preconditioner bound to one component's numbers P and their gradient dP."""

    addresses: tuple[int, int]
    spec: Pointer
    scale: float
    P: Pointer
    dP: Pointer
    out: Pointer
    scratch: Pointer


@inlined
def is_identity(own: Map) -> bool:
    return not own.addresses[0]


@inlined
def apply(own: Map, g: Pointer, n: int) -> Pointer:
    """The direction for the gradient g. It lasts until the next call."""
    call_address(own.addresses[0], (own.spec, own.scale, own.P, g, g, n, own.out, own.dP, own.scratch))
    return own.out


@inlined
def adjoint(own: Map, g: Pointer, a: Pointer, n: int, factor: float) -> Pointer:
    """The gradient of ``factor a'P(g)`` in g, which lasts until the next call. That in P is added to dP."""
    if is_identity(own):
        assign(own.out, factor, a, n)
    else:
        call_address(own.addresses[1], (own.spec, factor * own.scale, own.P, g, a, n, own.out, own.dP, own.scratch))
    return own.out


def _diagonal(
    spec: Pointer, scale: float, P: Pointer, g: Pointer, a: Pointer, n: int, out: Pointer, dP: Pointer,
    scratch: Pointer,
) -> float:  # fmt: skip
    for i in range(n):
        out[i] = scale * P[i] * g[i]
    return 0.0


def _diagonal_adjoint(
    spec: Pointer, scale: float, P: Pointer, g: Pointer, a: Pointer, n: int, out: Pointer, dP: Pointer,
    scratch: Pointer,
) -> float:  # fmt: skip
    for i in range(n):
        out[i] = scale * P[i] * a[i]
        dP[i] += scale * g[i] * a[i]
    return 0.0


@inlined
def _padded(out: Pointer, scale: float, values: Pointer, n: int, size: int) -> Pointer:
    """A multiple of the values, and then zeros: a subspace's coordinates may be fewer than the widest one's."""
    assign(out, scale, values, n)
    fill(shift(out, n), 0.0, size - n)
    return out


def _curvature(
    spec: Pointer, scale: float, P: Pointer, g: Pointer, a: Pointer, n: int, out: Pointer, dP: Pointer,
    scratch: Pointer,
) -> float:  # fmt: skip
    """Each block G becomes A'GB, or GB if it has one row. A curvature's own scale is 1, so that is not read."""
    G = g if n == spec[_SIZE] else _padded(scratch, 1.0, g, n, spec[_SIZE])
    half = shift(scratch, 2 * spec[_SIZE])
    for block in range(spec[_BLOCKS]):
        rows, columns = spec[_SHAPES + 2 * block], spec[_SHAPES + 2 * block + 1]
        left = G
        if rows > 1:
            multiply(half, half, NO_BASE, P, ONE, rows, G, rows, rows, columns)
            left = half
            P = shift(P, rows * rows)
        multiply(out, out, NO_BASE, left, columns, ONE, P, rows, columns, columns)
        P = shift(P, columns * columns)
        G = shift(G, rows * columns)
        out = shift(out, rows * columns)
    return 0.0


def _curvature_adjoint(
    spec: Pointer, scale: float, P: Pointer, g: Pointer, a: Pointer, n: int, out: Pointer, dP: Pointer,
    scratch: Pointer,
) -> float:  # fmt: skip
    """For a block U of a, the gradients of <U, A'GB> are A U B' in G, G (U B')' in A, and G' (A U) in B."""
    G = g if n == spec[_SIZE] else _padded(scratch, 1.0, g, n, spec[_SIZE])
    U = _padded(shift(scratch, spec[_SIZE]), scale, a, n, spec[_SIZE])
    half = shift(scratch, 2 * spec[_SIZE])
    square = shift(half, spec[_LARGEST])
    at = 0  # where the block's matrices lie
    for block in range(spec[_BLOCKS]):
        rows, columns = spec[_SHAPES + 2 * block], spec[_SHAPES + 2 * block + 1]
        A, dA = shift(P, at), shift(dP, at)
        at += rows * rows if rows > 1 else 0
        B, dB = shift(P, at), shift(dP, at)
        at += columns * columns
        if rows > 1:
            multiply_transposed(half, U, B, rows, columns, columns)
            multiply(out, out, NO_BASE, A, rows, ONE, half, rows, rows, columns)
            multiply_transposed(square, G, half, rows, columns, rows)
            add(dA, 1.0, square, rows * rows)
            multiply(half, half, NO_BASE, A, rows, ONE, U, rows, rows, columns)
        else:
            multiply_transposed(out, U, B, rows, columns, columns)
        multiply(dB, dB, columns, G, ONE, columns, half if rows > 1 else U, columns, rows, columns)
        G = shift(G, rows * columns)
        U = shift(U, rows * columns)
        out = shift(out, rows * columns)
    return 0.0


def compile_preconditioner(preconditioner: Preconditioner | None, layout: Architecture) -> Compiled:
    """For a `Diagonal`, or a `Curvature` of vectors and matrices."""
    if isinstance(preconditioner, Diagonal):
        return Compiled(_addresses(_diagonal, _diagonal_adjoint), scale=1 / preconditioner.unit)
    if isinstance(preconditioner, Curvature):
        blocks = [(1, *preconditioner.axes(shape))[-2:] for shape in layout.shapes]
        largest = max(rows * columns for rows, columns in blocks)
        spec = (layout.size, largest, len(blocks), *(side for block in blocks for side in block))
        scratch = 2 * layout.size + largest + max(rows for rows, _ in blocks) ** 2
        return Compiled(_addresses(_curvature, _curvature_adjoint), spec, scratch=scratch)
    return Compiled()


def _addresses(forward: Callable[..., float], backward: Callable[..., float]) -> tuple[int, int]:
    return address_of(forward, _SIGNATURE), address_of(backward, _SIGNATURE)
