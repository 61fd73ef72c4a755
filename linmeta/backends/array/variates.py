"""Random numbers that depend only on a seed and their position, so that every GPU draws the same.

CuPy's own generator keeps 32 bits of a seed, and its stream depends on the card's number of multiprocessors.
"""

import math
from types import ModuleType

from linmeta.core.arrays import Array

_AT_ONCE = 2**21  # numbers; their temporary arrays take about 150 MB
# SplitMix64 (Steele, Lea and Flood 2014): the counter's stride, then each round's shift and multiplier.
_STRIDE = 0x9E3779B97F4A7C15
_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)
_LAST_SHIFT = 31
_MANTISSA = 53


def random_words(xp: ModuleType, seed: int, start: int, stop: int) -> Array:
    """The outputs of SplitMix64 from number ``start`` up to ``stop``. Each is a hash of its position."""
    words: Array = xp.arange(start + 1, stop + 1, dtype=xp.uint64) * _STRIDE + seed
    for shift, multiplier in _ROUNDS:
        words = (words ^ (words >> shift)) * multiplier
    return words ^ (words >> _LAST_SHIFT)


def variates(xp: ModuleType, seed: int, size: int, dof: float, dtype: str) -> Array:
    """Independent numbers of variance 1: normal, or Student's t if ``dof`` is finite.

    Each is a radius times the cosine of a uniform angle: the transform of Box and Muller, or Bailey's (1994) for t.
    """
    out: Array = xp.empty((size,), dtype=getattr(xp, dtype))
    for start in range(0, size, _AT_ONCE):
        stop = min(size, start + _AT_ONCE)
        bits = random_words(xp, seed, 2 * start, 2 * stop) >> (64 - _MANTISSA)
        uniform = (xp.asarray(bits, dtype=xp.float64) + 1) * 2.0**-_MANTISSA  # never 0
        square = -2 * xp.log(uniform[0::2])
        if dof < math.inf:
            square = (dof - 2) * xp.expm1(square / dof)
        out[start:stop] = xp.asarray(xp.sqrt(square) * xp.cos(2 * math.pi * uniform[1::2]), dtype=out.dtype)
    return out
