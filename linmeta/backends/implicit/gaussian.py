"""A matrix of independent standard normals, drawn one direction at a time by conditioning.

Let the rows of R and L be orthonormal bases of the vectors that X and X' have multiplied so far. Those products fix
all of X but ``(I - L'L) X (I - R'R)``, which is still Gaussian and independent of them, however the vectors were
chosen. So for a unit q orthogonal to R, ``X q`` is its known part in the span of L plus ``(I - L'L) g``, with g
standard normal. The same holds for X', with the sides swapped.

The draws g are stored as they come: as the rows of G for the basis R, and of H for L. The part of X that is fixed is
then ``G'R + L'H - L'CR``, where the small matrix C holds what the projections take from each draw.
"""

import copy
import threading

import numpy as np

from linmeta.backends.cpu.variates import fill_normals
from linmeta.backends.implicit.vectors import PAGE, Span, Vectors, small_gram
from linmeta.core.arrays import Array
from linmeta.core.memory import check_memory
from linmeta.core.threads import run_shares

_BLOCK = 16  # vectors multiplied at a time, which bounds the workspace
_LARGEST_SQUARE = 1e100  # of a vector's length: within it and its inverse, no step overflows or underflows
_WORTH_THREADS = 2**15  # normals in a draw, which take about as long as waking a thread
_WORTH_CHECKING = 2**27  # bytes; below, asking the system for its free memory would take longer than the work


class _Side:
    """One side of X: the span of the vectors that it has multiplied there, and a draw for each basis vector."""

    def __init__(self, length: int, other_length: int) -> None:
        self.span = Span(length)
        self.draws = Vectors(other_length)


class LazyGaussian:
    """One fixed matrix: every product agrees with all earlier ones, to rounding."""

    def __init__(self, rows: int, columns: int, seed: tuple[int, ...]) -> None:
        self.shape = (rows, columns)
        self._right = _Side(columns, rows)
        self._left = _Side(rows, columns)
        self._overlaps = np.empty((0, 0))  # C
        self._seeds = np.random.PCG64(seed)
        self._affordable = 0  # directions that have been found to fit in memory
        self._lock = threading.Lock()

    @property
    def n_directions(self) -> int:
        """The basis vectors on both sides."""
        return len(self._right.span) + len(self._left.span)

    def product(self, vectors: Array, transposed: bool, n_threads: int) -> Array:
        """``X v``, or ``X' v``, for each row v. A row that is not finite gives NaN, and teaches nothing."""
        near, far = (self._left, self._right) if transposed else (self._right, self._left)
        with self._lock:
            self.check_room(len(vectors))
            products = np.zeros((len(vectors), far.span.length))
            for start in range(0, len(vectors), _BLOCK):
                out = products[start : start + _BLOCK]
                block, lengths, scales = _in_range(vectors[start : start + _BLOCK])
                coordinates = self._learn(near, far, block, lengths, n_threads)
                overlaps = self._overlaps if transposed else self._overlaps.T
                near.draws.add_to(out, coordinates, n_threads)
                far.span.add_to(out, far.draws.dots(block, n_threads) - coordinates @ overlaps, n_threads)
                if scales is not None:
                    out *= scales
        return products

    def _learn(self, near: _Side, far: _Side, vectors: Array, lengths: Array, n_threads: int) -> Array:
        """Fix X along some vectors. Returns their coordinates in the near span."""
        if far.span.is_whole_space:  # all of X is fixed
            return near.span.coordinates(vectors, n_threads)
        coordinates = near.span.extend(vectors, lengths, n_threads)
        if count := len(near.span) - len(near.draws):
            draws = near.draws.room(count)
            states = self._seeds.random_raw((count, 4))  # a generator for each draw, so that threads can share them
            threads = n_threads if far.span.length > _WORTH_THREADS else 1
            run_shares(lambda own: fill_normals(states[own], draws[own]), count, min(threads, count))
            overlaps = far.span.coordinates(draws, n_threads)
            if near is self._left:
                self._overlaps = np.concatenate((self._overlaps, overlaps))
            else:
                self._overlaps = np.concatenate((self._overlaps, overlaps.T), axis=1)
            near.draws.keep(count)
        return coordinates

    def check_room(self, count: int) -> None:
        """Refuse, before anything changes, a product whose directions would not fit in memory."""
        if self.n_directions + count <= self._affordable:
            return
        ahead = count + PAGE  # so that few products have to ask
        workspace = count + 4 * min(count, _BLOCK)  # the result, and the temporaries of a block
        needed = 8 * sum(self.shape) * (ahead + workspace)
        if needed > _WORTH_CHECKING:
            rows, columns = self.shape
            what = f"Going beyond {self.n_directions:,} directions of an implicit X of {rows:,} x {columns:,}"
            advice = "Each product with a new vector keeps one. Lower t or m, raise tol, or use VarPro: it takes few."
            check_memory(needed, what, advice=advice)
        self._affordable = self.n_directions + ahead

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _affordable=0)

    def copy(self) -> "LazyGaussian":
        """A matrix that agrees with this one on the products so far, and goes its own way from here."""
        with self._lock:
            return copy.deepcopy(self)


def _in_range(vectors: Array) -> tuple[Array, Array, Array | None]:
    """Vectors that can be squared, their lengths, and what each was divided by if any had to be: NaN if not finite."""
    vectors = np.require(vectors, requirements=["C", "W"])  # the one type that the kernels are compiled for
    with np.errstate(over="ignore", invalid="ignore"):
        squares = small_gram(vectors).diagonal()
    if squares.min() > 1 / _LARGEST_SQUARE and squares.max() < _LARGEST_SQUARE:
        return vectors, np.sqrt(squares), None
    largest = np.abs(vectors).max(axis=1, keepdims=True)
    finite = np.isfinite(largest)
    vectors = np.divide(vectors, largest, out=np.zeros_like(vectors), where=finite & (largest > 0))
    return vectors, np.sqrt(small_gram(vectors).diagonal()), np.where(finite, largest, np.nan)
