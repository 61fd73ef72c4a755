"""The methods of `linmeta.backends.array.images.ImagePasses` for NumPy arrays, shared out among the cores."""

from collections.abc import Callable
from functools import partial

import numpy as np

from linmeta.backends.array.images import ImagePasses
from linmeta.backends.cpu.images import kernels
from linmeta.backends.cpu.images.room import Room
from linmeta.core.arrays import Array
from linmeta.core.threads import default_threads, serial_blas, share_out

_PRODUCT = 10**6  # multiplications: up to here OpenBLAS multiplies without first copying the factors
_FEWEST_PIXELS = 24  # in a product, or reading the filters would take most of its time
_MOST_PIXELS = 512  # in a product, whose result should stay in the cache
_PIECE = 16  # images whose terms one thread sums. It is fixed, so that the sum does not depend on the threads.
# Waking a thread takes about as long as this much work.
_ENTRIES_A_THREAD = 2**19
_MULTIPLICATIONS_A_THREAD = 10**7


class CompiledPasses(ImagePasses):
    """Each pass reads its images once. Convolutions are BLAS products of patches that stay in the cache."""

    def __init__(self, room: Room) -> None:
        super().__init__(np)
        self.room = room

    def convolve(self, A: Array, filters: Array) -> Array:
        out = self.room.empty((*A.shape[:-1], filters.shape[-1]), A.dtype)
        images, pixels, filters = _flat(A), out.reshape(-1, out.shape[-1]), _plain(filters)

        def work(piece: int, group: int, patches: Array, first: int, last: int) -> None:
            kernels.convolve(pixels, images, filters[group], patches, first, last)

        self._on_pieces(work, A, out)
        return out

    def correlate(self, A: Array, D: Array) -> Array:
        shape = (9 * A.shape[-1], D.shape[-1])
        totals = self.room.empty((len(A), _pieces(A), *shape), A.dtype)
        images, pixels = _flat(A), _flat(D).reshape(-1, D.shape[-1])

        def work(piece: int, group: int, patches: Array, first: int, last: int) -> None:
            totals[group, piece] = 0
            product = self.room.empty(shape, A.dtype)
            kernels.correlate(totals[group, piece], images, pixels, patches, product, first, last)

        self._on_pieces(work, A, D)
        return totals.sum(axis=1).astype(np.float64)

    def sums(self, U: Array, V: Array, share: Array) -> tuple[Array, Array]:
        both = np.zeros((2, share.size, U.shape[-1]))
        _on_images(partial(kernels.sums, *both, _flat(U), _flat(V), _plain(share).ravel()), U)
        of_U, of_UV = share @ both.reshape(2, *U.shape[:2], -1)
        return of_U, of_UV

    def pool(self, Z: Array, gain: Array, offset: Array) -> tuple[Array, Array, Array]:
        groups, rows, height, width, channels = Z.shape
        shape = (groups, rows, height // 2, width // 2, channels)
        results = (
            self.room.empty(shape, Z.dtype),
            self.room.empty(shape, Z.dtype),
            self.room.empty(shape, np.dtype(np.uint8)),
        )
        _on_images(partial(kernels.pool, *map(_flat, results), _flat(Z), _each(gain, Z), _each(offset, Z)), Z)
        return results

    def pool_tangent(
        self, RZ: Array, places: Array, gain: Array, chosen: Array, Rgain: Array, Roffset: Array
    ) -> tuple[Array, Array]:
        results = self.room.empty(chosen.shape, RZ.dtype), self.room.empty(chosen.shape, RZ.dtype)
        given = _flat(RZ), _flat(places), _each(gain, RZ), _flat(chosen), _each(Rgain, RZ), _each(Roffset, RZ)
        _on_images(partial(kernels.pool_tangent, *map(_flat, results), *given), RZ)
        return results

    def spread(
        self, D: Array, places: Array, gain: Array, Z: Array, share: Array, level: Array, slope: Array,
        onto: Array | None = None,
    ) -> Array:  # fmt: skip
        out = self.room.empty(Z.shape, Z.dtype) if onto is None else onto
        pooled = _flat(D), _flat(places), _each(gain, Z)
        line = _each(share.mT * level, Z), _each(share.mT * slope, Z)
        _on_images(partial(kernels.spread, _flat(out), onto is not None, *pooled, _flat(Z), *line), Z)
        return out

    def gate(self, D: Array, A: Array) -> Array:
        out = self.room.empty(A.shape, A.dtype)
        _on_images(partial(kernels.gate, _flat(out), _flat(D), _flat(A)), A)
        return out

    def _on_pieces(self, work: Callable[[int, int, Array, int, int], None], A: Array, out: Array) -> None:
        """Call ``work(piece, group, patches, first, last)`` on ranges of images that each lie in one group."""
        groups, rows = A.shape[:2]
        pieces, depth = _pieces(A), 9 * A.shape[-1]
        pixels = min(max(_PRODUCT // (depth * out.shape[-1]), _FEWEST_PIXELS), _MOST_PIXELS)

        def share(start: int, stop: int) -> None:
            patches = self.room.empty((pixels, depth), A.dtype)
            for group, piece in (divmod(number, pieces) for number in range(start, stop)):
                first, last = (group * rows + rows * edge // pieces for edge in (piece, piece + 1))
                work(piece, group, patches, first, last)

        with serial_blas():
            share_out(share, groups * pieces, _threads(out.size * depth / _MULTIPLICATIONS_A_THREAD))


def _plain(array: Array) -> Array:
    """C-ordered and writable: any other kind of array would compile the kernels again."""
    return array if array.flags.c_contiguous and array.flags.writeable else array.copy()


def _flat(images: Array) -> Array:
    """With one axis for the groups and their rows."""
    return _plain(images).reshape(-1, *images.shape[2:])


def _each(of_channels: Array, images: Array) -> Array:
    """Numbers for the channels, with a row for each image, in the images' precision."""
    rows = np.empty((*images.shape[:2], images.shape[-1]), images.dtype)
    rows[:] = of_channels
    return rows.reshape(-1, images.shape[-1])


def _threads(worthwhile: float) -> int:
    return min(default_threads(), 1 + int(worthwhile))


def _on_images(work: Callable[[int, int], None], images: Array) -> None:
    share_out(work, images.shape[0] * images.shape[1], _threads(images.size / _ENTRIES_A_THREAD))


def _pieces(images: Array) -> int:
    """Into how many pieces a group's rows are cut. An even number is shared fairly by two cores."""
    return 2 * -(-images.shape[1] // (2 * _PIECE))
