"""The hash of NumPy's ``SeedSequence``, compiled. NumPy's own takes as long as drawing five thousand normals."""

import numpy as np

from linmeta.backends.codegen.jit import kernel
from linmeta.core.arrays import Array

# O'Neill's constants, which NumPy uses. All arithmetic is modulo 2**32.
_START_IN, _STEP_IN = 0x43B0D7E5, 0x931E8875
_START_OUT, _STEP_OUT = 0x8B51F9DD, 0x58F38DED
_MIX_OLD, _MIX_NEW = 0xCA01F9DD, 0x4973F715
_POOL = 4  # words
_WORD = 2**32 - 1


@kernel
def hash_key(key: Array, out: Array) -> None:
    """Fill ``out`` as ``SeedSequence(key).generate_state`` would. Both hold 32-bit words."""
    pool = np.empty(_POOL, np.int64)
    factor = _START_IN
    # Round -1 fills the pool. The next mix each of its words into the others, and then each further word of the key.
    for source in range(-1, max(len(key), _POOL)):
        for target in range(_POOL):
            if source == target:
                continue
            if source < 0:
                word = key[target] if target < len(key) else 0
            else:
                word = pool[source] if source < _POOL else key[source]
            word ^= factor
            factor = factor * _STEP_IN & _WORD
            word = word * factor & _WORD
            word ^= word >> 16
            if source >= 0:
                word = (_MIX_OLD * pool[target] - _MIX_NEW * word) & _WORD
                word ^= word >> 16
            pool[target] = word
    factor = _START_OUT
    for at in range(len(out)):
        word = pool[at % _POOL] ^ factor
        factor = factor * _STEP_OUT & _WORD
        word = word * factor & _WORD
        out[at] = word ^ word >> 16
