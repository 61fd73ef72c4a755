"""What the properties of estimators, meta-learners and problems share."""

import dataclasses
import pickle
import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Number
from typing import Any

import numpy as np


def expect(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@contextmanager
def no_global_generator() -> Iterator[None]:
    """Fails if the block draws from the global generator of NumPy or Python, or seeds it."""

    def state() -> object:
        return random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002

    np.random.random(), random.random()  # noqa: NPY002  (so that reseeding shows as a change)
    before = state()
    yield
    expect(state() == before, "A global random generator was used. Take rng=, random_state or the seed instead.")


def contents(value: Any) -> list[bytes]:
    """The bytes of every array and number in a sample, however they are nested."""
    if isinstance(value, Number | str) or hasattr(value, "__array__"):
        array = np.asarray(value)
        return [pickle.dumps(array.tolist()) if array.dtype.hasobject else array.tobytes()]
    if dataclasses.is_dataclass(value):  # its fields alone, since what it caches may come and go
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif isinstance(value, Mapping | list | tuple):
        parts = list(value.values() if isinstance(value, Mapping) else value)
    else:
        parts = [] if callable(value) else list(getattr(value, "__dict__", {}).values())
    return [content for part in parts for content in contents(part)]
