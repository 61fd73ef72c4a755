"""Memory that is used again from step to step.

The allocator gives large arrays back to the system as soon as they are freed. Having their pages cleared and mapped
anew took a third of a step's time.
"""

import math
import weakref
from collections import defaultdict

import numpy as np

from linmeta.core.arrays import Array, aligned

_WORTH_KEEPING = 2**17  # bytes: the allocator keeps smaller blocks itself


class Room:
    """Hands out arrays, and takes the memory of each back when it and all of its views are gone."""

    def __init__(self) -> None:
        self._spare: defaultdict[int, list[Array]] = defaultdict(list)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size < _WORTH_KEEPING:
            return np.empty(shape, dtype)
        capacity = 1 << (size - 1).bit_length()  # so that tasks of unequal sizes share. Untouched pages cost nothing.
        spare = self._spare[capacity]
        try:
            block = spare.pop()
        except IndexError:
            block = aligned(capacity // 8, np.float64, np.empty)
        # Through a memoryview, so that views keep this array alive, and not only the block.
        array = np.frombuffer(block.data, dtype, count)
        weakref.finalize(array, spare.append, block)
        return array.reshape(shape)
