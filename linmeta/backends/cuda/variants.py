"""The forms in which the kernels are compiled: their source, and what they need of shared memory."""

from functools import cache
from importlib.resources import files
from typing import Literal, NamedTuple

import numpy as np

from linmeta.backends.linear import SINGULAR, WELL_CONDITIONED

WARP = 32
THREADS = 256  # in a block
RESIDENT = 2  # blocks on a multiprocessor: one loads while the other computes, with 128 registers a thread
MOST_RANK = WARP  # a task is solved by a thread for each row of its equations, within one warp
VECTOR_BYTES = 16  # the widest load

Operation = Literal["least_squares", "given_vectors", "marginal", "moments"]


def whole_vectors(n_bytes: int) -> int:
    """A size in bytes, rounded up to whole vector loads."""
    return -(-n_bytes // VECTOR_BYTES) * VECTOR_BYTES


class Variant(NamedTuple):
    """What is fixed when the kernels are compiled. The number of features and the task sizes are not."""

    operation: Operation
    dtype: np.dtype
    rank: int
    split: bool = False

    @property
    def columns(self) -> int:
        """The columns of the basis. That of the random-effects model ends in its mean."""
        return self.rank + (self.operation == "marginal")

    @property
    def pitch(self) -> int:
        """The entries of a row of the basis on the device, which is padded to whole vectors."""
        return whole_vectors(self.columns * self.dtype.itemsize) // self.dtype.itemsize

    @property
    def n_terms(self) -> int:
        """How many sums over the tasks follow the sum over the rows."""
        if self.operation == "marginal":
            return 4 * self.columns**2 + 2
        return 0 if self.operation == "moments" else self.rank**2 + 1

    @property
    def team(self) -> int:
        """The threads that solve one task: the least power of two that covers the rank."""
        return 1 << (self.rank - 1).bit_length()

    @property
    def gram_bytes(self) -> int:
        """The size of a ``Gram``: two doubles for each entry of a triangle, for each half of a task."""
        return 8 * (self.rank + 1) * (self.rank + 2) * (1 + self.split)

    @property
    def task_bytes(self) -> int:
        """The shared memory that a tile needs for each task: a ``Gram`` and a ``Fit``."""
        fit = self.rank**2 + 2 * self.rank + 5 if self.operation == "marginal" else self.rank + 2
        return whole_vectors(self.gram_bytes + 8 * fit)

    def row_bytes(self, width: int) -> int:
        """The shared memory that a tile needs for each row: its weights, and its rows of A and X at odd pitches."""
        weights = whole_vectors((self.rank + 1) * self.dtype.itemsize)
        return weights + 8 * ((self.rank + 1) | 1) + self.dtype.itemsize * (width | 1)

    def source(self) -> str:
        """The CUDA C of this variant, which includes no header."""
        lowest, highest = WELL_CONDITIONED
        header = f"""
typedef {"float" if self.dtype == np.float32 else "double"} real;
constexpr int R = {self.rank}, TEAM = {self.team}, TASK_BYTES = {self.task_bytes};
constexpr int WARP = {WARP}, THREADS = {THREADS}, RESIDENT = {RESIDENT};
constexpr bool CENTRED = {self.columns - self.rank}, SPLIT = {int(self.split)};
[[maybe_unused]] constexpr double SINGULAR = {SINGULAR}, LOWEST_KEPT = {lowest}, HIGHEST_KEPT = {highest};
"""
        descent = ["descent"] if self.operation in ("least_squares", "given_vectors") else []
        return "\n".join([header, *map(read_source, ["teams", "task", *descent, self.operation, "tiles", "walk"])])


@cache
def read_source(name: str) -> str:
    return (files(__package__) / "kernels" / f"{name}.cu").read_text()
