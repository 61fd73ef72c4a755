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
from typing import Any

import numpy as np

from linmeta.backends.cpu.variates import borrowed_state, fill_normals
from linmeta.backends.implicit.vectors import PAGE, Span, Vectors
from linmeta.core.arrays import Array
from linmeta.core.memory import check_memory

_BLOCK = 16  # vectors multiplied at a time, which bounds the workspace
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
        self._rng = np.random.Generator(np.random.SFC64(seed))
        self._affordable = 0  # directions that have been found to fit in memory
        self._lock = threading.Lock()

    @property
    def n_directions(self) -> int:
        """The basis vectors on both sides."""
        return len(self._right.span) + len(self._left.span)

    def product(self, vectors: Array, transposed: bool, n_threads: int) -> Array:
        """``X v``, or ``X' v``, for each row v. A row that is not finite gives NaN, and teaches nothing."""
        near, far = (self._left, self._right) if transposed else (self._right, self._left)
        largest = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
        finite = np.isfinite(largest)
        if not finite.all():
            vectors = np.where(finite[:, None], vectors, 0.0)
        with self._lock:
            self.check_room(len(vectors))
            products = np.zeros((len(vectors), far.span.length))
            for start in range(0, len(vectors), _BLOCK):
                block = slice(start, start + _BLOCK)
                units, lengths = _normalised(vectors[block], largest[block])
                coordinates = self._learn(near, far, units, n_threads)
                overlaps = self._overlaps if transposed else self._overlaps.T
                in_far_span = far.draws.dots(units, n_threads) - coordinates @ overlaps
                near.draws.add_to(products[block], coordinates * lengths, n_threads)
                far.span.add_to(products[block], in_far_span * lengths, n_threads)
        products[~finite] = np.nan
        return products

    def _learn(self, near: _Side, far: _Side, units: Array, n_threads: int) -> Array:
        """Fix X along some vectors. Returns their coordinates in the near span."""
        if far.span.is_whole_space:  # all of X is fixed
            return near.span.coordinates(units, n_threads)
        coordinates = near.span.extend(units, n_threads)
        if count := len(near.span) - len(near.draws):
            draws = np.empty((count, far.span.length))
            with borrowed_state(self._rng) as state:
                fill_normals(state, draws.reshape(-1))
            overlaps = far.span.coordinates(draws, n_threads)
            is_left = near is self._left
            self._overlaps = (
                np.vstack((self._overlaps, overlaps)) if is_left else np.hstack((self._overlaps, overlaps.T))
            )
            near.draws.append(draws)
        return coordinates

    def check_room(self, count: int) -> None:
        """Refuse, before anything changes, a product whose directions would not fit in memory."""
        if self.n_directions + count <= self._affordable:
            return
        ahead = count + PAGE  # so that few products have to ask
        workspace = 2 * count + 4 * min(count, _BLOCK)  # the result, its copy, and the temporaries of a block
        needed = 8 * sum(self.shape) * (ahead + workspace)
        if needed > _WORTH_CHECKING:
            rows, columns = self.shape
            what = f"Going beyond {self.n_directions:,} directions of an implicit X of {rows:,} x {columns:,}"
            advice = "Each product with a new vector keeps one. Lower t or m, raise tol, or use VarPro: it takes few."
            check_memory(needed, what, advice=advice)
        self._affordable = self.n_directions + ahead

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_lock"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock(), _affordable=0)

    def copy(self) -> "LazyGaussian":
        """A matrix that agrees with this one on the products so far, and goes its own way from here."""
        with self._lock:
            return copy.deepcopy(self)


def _normalised(vectors: Array, largest: Array) -> tuple[Array, Array]:
    """C-ordered unit vectors, and their lengths as a column. Dividing by the largest entry first avoids overflow."""
    scales = np.where((largest > 1e-300) & (largest < np.inf), largest, 1.0)[:, None]
    units = np.multiply(vectors, 1 / scales, order="C")
    lengths = np.sqrt(np.einsum("ij,ij->i", units, units))[:, None]
    units *= 1 / np.where(lengths > 0, lengths, 1.0)
    return units, scales * lengths
