"""The global random generators of NumPy, Python and numba, which a sweep seeds for code that takes no generator."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba import _helperlib as numba_runtime  # type: ignore[attr-defined]


def global_generator(name: str) -> Any:
    """The object behind the functions of ``numpy.random`` or of ``random``."""
    return (np.random if name == "numpy" else random).random.__self__  # type: ignore[union-attr]


# These stand for whatever the seed makes them, so their state is neither hashed nor sent to a worker.
GLOBAL_GENERATORS = {id(global_generator(name)): name for name in ("numpy", "random")}


def _numba_generators() -> tuple[int, int]:
    """Compiled code has its own copy of each, for each thread."""
    return numba_runtime.rnd_get_np_state_ptr(), numba_runtime.rnd_get_py_state_ptr()


def seed_global_generators(seed: int) -> None:
    """Seed all four, each with its own stream."""
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)
    for offset, generator in enumerate(_numba_generators(), start=1):
        numba_runtime.rnd_seed(generator, (seed + offset) % 2**32)


@contextmanager
def keep_global_generators() -> Iterator[None]:
    """Leave the caller's generators as they were."""
    numpy_state = np.random.get_state(legacy=False)  # noqa: NPY002
    python_state = random.getstate()
    numba_states = {generator: numba_runtime.rnd_get_state(generator) for generator in _numba_generators()}
    try:
        yield
    finally:
        np.random.set_state(numpy_state)  # noqa: NPY002
        random.setstate(python_state)
        for generator, state in numba_states.items():
            numba_runtime.rnd_set_state(generator, state)
