"""Compiled random numbers, on the state of NumPy's SFC64 generator.

numba's own normals call the generator through a pointer, and branch on a random sign. These take a quarter as long.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from linmeta.backends.codegen.jit import helper, inlined, kernel
from linmeta.backends.codegen.pointers import Pointer, copy, four_words, pointer
from linmeta.core.arrays import Array

_LAYERS, _TAIL = 256, 3.6541528853610088  # where the tail starts if that many layers fill the density exactly
_U = np.uint64


def _ziggurat() -> tuple[Array, Array, Array]:
    """Marsaglia and Tsang's layers of equal area: their widths, the shares under the density, and its heights."""
    height = math.exp(-(_TAIL**2) / 2)
    area, edges = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2)), [_TAIL]
    while len(edges) < _LAYERS - 1:
        edges.insert(0, math.sqrt(-2 * math.log(area / edges[0] + math.exp(-(edges[0] ** 2) / 2))))
    # Layer 0 is the base, widened to hold the tail's area. The others run down from the peak.
    widths, inner = np.array([area / height, *edges]), np.array([_TAIL, 0.0, *edges[:-1]])
    signed = np.concatenate((widths, -widths)) / 2**52
    return signed, (inner / widths * 2**52).astype(np.int64), np.exp(-np.square([0.0, *edges]) / 2)


_WIDTHS, _INSIDE, _HEIGHTS = _ziggurat()


@contextmanager
def borrowed_state(rng: np.random.Generator) -> Iterator[Array]:
    """An SFC64 generator's four words, for a kernel to draw on. The generator then goes on from there."""
    state = rng.bit_generator.state
    yield state["state"]["state"]
    rng.bit_generator.state = state


@inlined
def _bits(state: Pointer) -> np.uint64:
    a, b, c, counter = state[0], state[1], state[2], state[3]
    bits = a + b + counter
    state[0] = b ^ (b >> _U(11))
    state[1] = c + (c << _U(3))
    state[2] = ((c << _U(24)) | (c >> _U(40))) + bits
    state[3] = counter + _U(1)
    return bits


@inlined
def _uniform(state: Pointer) -> float:
    return float(np.int64(_bits(state) >> _U(11)) * 2.0**-53)


@inlined
def normal(state: Pointer) -> float:
    """A standard normal draw. The bits are used as NumPy uses them, so the two streams agree."""
    while True:
        bits = _bits(state)
        layer, place = bits & _U(_LAYERS - 1), np.int64(bits >> _U(9) & _U(2**52 - 1))
        x = float(place * _WIDTHS[bits & _U(2 * _LAYERS - 1)])
        if place < _INSIDE[layer]:
            return x
        while layer == 0:
            beyond = -math.log1p(-_uniform(state)) / _TAIL
            if -2 * math.log1p(-_uniform(state)) > beyond * beyond:
                return -_TAIL - beyond if place & 256 else _TAIL + beyond
        low, high = _HEIGHTS[layer], _HEIGHTS[layer - _U(1)]
        if low + (high - low) * _uniform(state) < math.exp(-x * x / 2):
            return x


@helper
def chi_square(state: Pointer, dof: int) -> float:
    """A chi-square draw, by Marsaglia and Tsang's method for the gamma law."""
    if dof == 1:
        return float(normal(state) ** 2)
    centre = dof / 2 - 1 / 3
    spread = 1 / math.sqrt(9 * centre)
    while True:
        x = normal(state)
        root = 1 + spread * x
        cube, square = root * root * root, x * x
        if cube > 0:
            chance = _uniform(state)
            if chance < 1 - 0.0331 * square**2 or math.log(chance) < square / 2 + centre * (1 - cube + math.log(cube)):
                return float(2 * centre * cube)


@kernel
def fill_normals(state: Array, out: Array) -> None:
    words = four_words()
    copy(words, pointer(state), 4)
    for i in range(len(out)):
        out[i] = normal(words)
    copy(pointer(state), words, 4)
