"""Growing lists of long vectors, and orthonormal bases of what they span. Vectors are rows throughout."""

import math
from collections.abc import Callable

import numpy as np
from scipy.linalg import lapack

from linmeta.backends.implicit.kernels import PIECE, add_pieces, dot_pieces
from linmeta.core.arrays import Array, aligned
from linmeta.core.threads import share_out

PAGE = 32  # vectors that are allocated together. Growing one array instead would copy it, and double the memory
# The part of a vector outside a span counts as rounding below this share of its length. Leaving it out changes a
# product by no more than a dense product's own rounding does.
_ROUNDING = 16 * float(np.finfo(np.float64).eps)
_MOST_MAGNIFIED = 30.0  # the largest factor by which making some vectors orthonormal may magnify their rounding
_WORTH_A_THREAD = 2**18  # entries read, which take about as long as waking a thread


class Vectors:
    """A list of vectors of one length. Results are the same, bit for bit, on any number of threads."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._count = 0
        self._filled: list[tuple[slice, Array]] = []  # for each page, its places in the list and its vectors
        self._page = np.empty((0, length))  # the last one
        self._used = 0  # of that page
        self._n_pieces = _count_pieces(length)

    def __len__(self) -> int:
        return self._count

    def room(self, count: int) -> Array:
        """Where the next vectors are written, up to a page of them. `keep` then adds them to the list."""
        if self._used + count > len(self._page):
            self._page = aligned(PAGE * self.length, make=np.empty).reshape(PAGE, self.length)
            self._used = 0
        return self._page[self._used : self._used + count]

    def keep(self, count: int) -> None:
        start = self._filled.pop()[0].start if self._used else self._count
        self._used += count
        self._count += count
        self._filled.append((slice(start, self._count), self._page[: self._used]))

    def _over_pieces(self, work: Callable[[int, int], None], n_threads: int) -> None:
        threads = min(n_threads, self._n_pieces, self._count * self.length // _WORTH_A_THREAD)
        share_out(work, self._n_pieces, max(threads, 1))

    def dots(self, others: Array, n_threads: int) -> Array:
        """``others @ self.T``."""
        sums = np.empty((self._n_pieces, len(others), self._count))

        def work(first: int, last: int) -> None:
            for places, page in self._filled:
                dot_pieces(page, others, first, last, sums, places.start)

        self._over_pieces(work, n_threads)
        return np.asarray(np.add.reduce(sums))

    def add_to(self, out: Array, weights: Array, n_threads: int) -> None:
        """``out += weights @ self``."""
        weights = np.ascontiguousarray(weights)

        def work(first: int, last: int) -> None:
            for places, page in self._filled:
                add_pieces(page, weights, places.start, first, last, out)

        self._over_pieces(work, n_threads)

    def __getstate__(self) -> tuple[int, list[Array]]:
        """Copies and pickles leave out the unused room."""
        return self.length, [page for _, page in self._filled]

    def __setstate__(self, state: tuple[int, list[Array]]) -> None:
        length, pages = state
        Vectors.__init__(self, length)
        for page in pages:
            self.room(len(page))[:] = page
            self.keep(len(page))


class Span:
    """An orthonormal basis Q of the span of some vectors.

    Q is kept as ``T @ S``, where the stored vectors S are roughly orthogonal and T is a small triangular matrix. A
    second round of Gram-Schmidt then changes only T, which saves a pass over S.
    """

    def __init__(self, length: int) -> None:
        self.length = length
        self._stored = Vectors(length)
        self._mixing = np.empty((0, 0))

    def __len__(self) -> int:
        return len(self._stored)

    @property
    def is_whole_space(self) -> bool:
        return len(self) == self.length

    def coordinates(self, vectors: Array, n_threads: int) -> Array:
        """``vectors @ Q.T``."""
        return self._stored.dots(vectors, n_threads) @ self._mixing.T

    def add_to(self, out: Array, coordinates: Array, n_threads: int) -> None:
        """``out += coordinates @ Q``."""
        self._stored.add_to(out, coordinates @ self._mixing, n_threads)

    def extend(self, vectors: Array, lengths: Array, n_threads: int) -> Array:
        """Grow until the span holds some vectors of known lengths, and return their coordinates."""
        coordinates = inside = self.coordinates(vectors, n_threads)
        if self.is_whole_space:
            return coordinates
        # Throughout, vectors = coordinates @ Q + shares @ rest, apart from rounding.
        rest = self._stored.room(len(vectors))
        rest[:] = vectors
        shares = np.eye(len(vectors))
        while True:
            self.add_to(rest, -inside, n_threads)
            gram = small_gram(rest)
            sizes = np.sqrt(gram.diagonal())
            matters = (np.abs(shares) * sizes > _ROUNDING * lengths[:, None]).any(axis=0)
            if not matters.any():
                return coordinates
            if matters.all():
                inside = self.coordinates(rest, n_threads)
                coordinates = coordinates + shares @ inside
                outside = gram - inside @ inside.T
                if (factor := self._keep_if_independent(inside, outside, sizes)) is not None:
                    return np.concatenate((coordinates, shares @ factor), axis=1)
                # The Gram matrix hides what little some combination adds. Form that combination, and look again.
                axes = np.linalg.eigh(outside / np.outer(sizes, sizes))[1]
                turn = axes.T / sizes
                rest[:] = np.einsum("ij,jk->ik", turn, rest)
                inside = turn @ inside
                shares = shares * sizes @ axes
            else:
                rest[: matters.sum()] = rest[matters]
                rest = rest[: matters.sum()]
                inside = np.zeros((len(rest), len(self)))
                shares = shares[:, matters]

    def _keep_if_independent(self, inside: Array, outside: Array, sizes: Array) -> Array | None:
        """Take in the vectors that wait in the room, and return the F that makes them ``inside @ Q + F @ new``.

        ``outside`` is the Gram matrix of their parts outside the span.
        """
        factor, is_singular = lapack.dpotrf(outside, lower=True)
        if is_singular:
            return None
        inverse = lapack.dtrtri(factor, lower=True)[0]
        if np.abs(inverse * sizes).max() > _MOST_MAGNIFIED:
            return None
        known = len(self)
        mixing = np.zeros((known + len(sizes), known + len(sizes)))
        mixing[:known, :known] = self._mixing
        mixing[known:, :known] = -inverse @ inside @ self._mixing
        mixing[known:, known:] = inverse
        self._stored.keep(len(sizes))
        self._mixing = mixing
        return np.asarray(factor)


def _count_pieces(length: int) -> int:
    return math.ceil(length / PIECE)


def small_gram(vectors: Array) -> Array:
    """``vectors @ vectors.T``, without BLAS, whose rounding depends on its threads."""
    n_pieces = _count_pieces(vectors.shape[1])
    sums = np.empty((n_pieces, len(vectors), len(vectors)))
    dot_pieces(vectors, vectors, 0, n_pieces, sums, 0)
    return np.asarray(np.add.reduce(sums))
