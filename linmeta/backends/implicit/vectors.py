"""Growing lists of long vectors, and orthonormal bases of what they span. Vectors are rows throughout."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack

from linmeta.backends.implicit.kernels import PIECE, add_pieces, dot_pieces
from linmeta.core.arrays import Array, aligned
from linmeta.core.threads import share_out

PAGE = 32  # vectors that are allocated together. Growing one array instead would copy it, and double the memory
# The part of a vector outside a span counts as rounding below this share of its length. Leaving it out changes a
# product by no more than a dense product's own rounding does.
ROUNDING = 16 * float(np.finfo(np.float64).eps)
_INDEPENDENT = 1e-3  # a basis takes unit vectors whose Gram matrix, outside the span, has no eigenvalue below this
_WORTH_A_THREAD = 2**18  # entries read, which take about as long as waking a thread


class Vectors:
    """A list of vectors of one length. Results are the same, bit for bit, on any number of threads."""

    def __init__(self, length: int) -> None:
        self.length = length
        self._count = 0
        self._pages: list[Array] = []
        self._n_pieces = -(-length // PIECE)

    def __len__(self) -> int:
        return self._count

    def append(self, vectors: Array) -> None:
        for vector in vectors:
            page, place = divmod(self._count, PAGE)
            if page == len(self._pages):
                self._pages.append(aligned(PAGE * self.length, make=np.empty).reshape(PAGE, self.length))
            self._pages[page][place] = vector
            self._count += 1

    def _filled_pages(self) -> Iterator[tuple[slice, Array]]:
        for start in range(0, self._count, PAGE):
            stop = min(start + PAGE, self._count)
            yield slice(start, stop), self._pages[start // PAGE][: stop - start]

    def _over_pieces(self, work: Callable[[int, int], None], n_threads: int) -> None:
        threads = min(n_threads, self._n_pieces, self._count * self.length // _WORTH_A_THREAD)
        share_out(work, self._n_pieces, max(threads, 1))

    def dots(self, others: Array, n_threads: int) -> Array:
        """``others @ self.T``."""
        parts = [(own, page, np.empty((self._n_pieces, len(others), len(page)))) for own, page in self._filled_pages()]

        def work(first: int, last: int) -> None:
            for _, page, sums in parts:
                dot_pieces(page, others, first, last, sums)

        self._over_pieces(work, n_threads)
        products = np.empty((len(others), self._count))
        for own, _, sums in parts:
            products[:, own] = sums.sum(axis=0)
        return products

    def add_to(self, out: Array, weights: Array, n_threads: int) -> None:
        """``out += weights @ self``."""
        parts = [(page, np.ascontiguousarray(weights[:, own])) for own, page in self._filled_pages()]

        def work(first: int, last: int) -> None:
            for page, page_weights in parts:
                add_pieces(page, page_weights, first, last, out)

        self._over_pieces(work, n_threads)

    def __getstate__(self) -> tuple[int, list[Array]]:
        """Copies and pickles leave out the unused part of the last page."""
        return self.length, [page for _, page in self._filled_pages()]

    def __setstate__(self, state: tuple[int, list[Array]]) -> None:
        length, pages = state
        Vectors.__init__(self, length)
        for page in pages:
            self.append(page)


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

    def extend(self, vectors: Array, n_threads: int) -> Array:
        """Grow until the span holds some vectors, of length about 1, and return their coordinates."""
        coordinates = inside = self.coordinates(vectors, n_threads)
        # Throughout, vectors = coordinates @ Q + shares @ rest, apart from rounding.
        rest = vectors.copy()
        shares = np.eye(len(vectors))
        while not self.is_whole_space:
            self.add_to(rest, -inside, n_threads)
            gram = small_gram(rest)
            lengths = np.sqrt(gram.diagonal())
            matters = lengths * np.abs(shares).max(axis=0) > ROUNDING
            if not matters.any():
                break
            if not matters.all():
                rest, shares, lengths = rest[matters], shares[:, matters], lengths[matters]
                gram = gram[np.ix_(matters, matters)]
            inside = self.coordinates(rest, n_threads)
            outside = gram - inside @ inside.T
            values, axes = np.linalg.eigh(outside / np.outer(lengths, lengths))
            coordinates = coordinates + shares @ inside
            if values[0] > _INDEPENDENT:
                factor = np.linalg.cholesky(outside)
                self._append(rest, inside, factor)
                return np.hstack((coordinates, shares @ factor))
            # The Gram matrix hides what little some combination adds. Form that combination, and look again.
            turn = axes.T / lengths
            rest, inside, shares = turn @ rest, turn @ inside, shares * lengths @ axes
        return coordinates

    def _append(self, vectors: Array, inside: Array, factor: Array) -> None:
        """Add the new basis vectors in ``vectors = inside @ Q + factor @ new``."""
        known = len(self)
        inverse = lapack.dtrtri(factor, lower=True)[0]
        mixing = np.zeros((known + len(vectors), known + len(vectors)))
        mixing[:known, :known] = self._mixing
        mixing[known:, :known] = -inverse @ inside @ self._mixing
        mixing[known:, known:] = inverse
        self._stored.append(vectors)
        self._mixing = mixing


def small_gram(vectors: Array) -> Array:
    """``vectors @ vectors.T``, without BLAS, whose rounding depends on its threads."""
    n_pieces = -(-vectors.shape[1] // PIECE)
    sums = np.empty((n_pieces, len(vectors), len(vectors)))
    dot_pieces(vectors, vectors, 0, n_pieces, sums)
    return np.asarray(sums.sum(axis=0))
