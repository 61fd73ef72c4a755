"""The passes over images that a convolutional network needs, on an array namespace.

Images are (groups, rows, height, width, channels), and each group has its own weights. A number for each channel is
(groups, 1, channels), in float64 whatever the images' precision. `linmeta.backends.cpu.images` has the same passes.
"""

from collections.abc import Iterator
from types import ModuleType

from linmeta.backends.meta.model import flip
from linmeta.core.arrays import Array

_WINDOW = ((0, 0), (0, 1), (1, 0), (1, 1))  # the places in a pooling window, as (down, across)


class ImagePasses:
    """Convolutions are one batched matrix product each."""

    def __init__(self, xp: ModuleType) -> None:
        self.xp = xp

    def _patches(self, A: Array) -> Array:
        """Each pixel's 3 x 3 neighbourhood, with zeros beyond the edge: (groups, pixels, 9 channels)."""
        xp = self.xp
        groups, rows, height, width, channels = A.shape
        padded = xp.zeros((groups, rows, height + 2, width + 2, channels), dtype=A.dtype)
        padded[:, :, 1:-1, 1:-1, :] = A
        shifted = [padded[:, :, i : i + height, j : j + width, :] for i in range(3) for j in range(3)]
        return xp.reshape(xp.concatenate(shifted, axis=-1), (groups, -1, 9 * channels))

    def convolve(self, A: Array, filters: Array) -> Array:
        """The images under 3 x 3 filters of shape (groups, 9 channels, outputs), at their own size."""
        return self.xp.reshape(self._patches(A) @ filters, (*A.shape[:-1], -1))

    def correlate(self, A: Array, D: Array) -> Array:
        """The adjoint of `convolve` in the filters, in float64."""
        xp = self.xp
        product = flip(xp, self._patches(A)) @ xp.reshape(D, (D.shape[0], -1, D.shape[-1]))
        return xp.asarray(product, dtype=xp.float64)

    def sums(self, U: Array, V: Array, share: Array) -> tuple[Array, Array]:
        """Each channel's sums of U and of U V, with the rows weighted by a share of shape (groups, 1, rows)."""
        xp = self.xp
        U, V = (xp.asarray(images, dtype=xp.float64) for images in (U, V))  # a variance is a difference of such sums
        return share @ xp.sum(U, axis=(2, 3)), share @ xp.sum(U * V, axis=(2, 3))

    def _like(self, images: Array, of_channels: Array) -> Array:
        return self.xp.asarray(of_channels, dtype=images.dtype)[:, :, None, None, :]

    def _places(self, Z: Array) -> Iterator[tuple[slice, ...]]:
        """For each place in a window, its pixels in all windows. An odd last row or column is in none."""
        height, width = (size - size % 2 for size in Z.shape[2:4])
        whole = slice(None)
        return ((whole, whole, slice(i, height, 2), slice(j, width, 2), whole) for i, j in _WINDOW)

    def pool(self, Z: Array, gain: Array, offset: Array) -> tuple[Array, Array, Array]:
        """The largest ``gain Z + offset`` in each 2 x 2 window, with its Z and its place."""
        xp = self.xp
        gain = self._like(Z, gain)
        first, *others = (Z[place] for place in self._places(Z))
        chosen = first
        places = xp.zeros(first.shape, dtype=xp.uint8)
        for place, other in enumerate(others, 1):
            larger = gain * other > gain * chosen
            chosen = xp.where(larger, other, chosen)
            places = xp.where(larger, xp.full((), place, dtype=xp.uint8), places)
        return gain * chosen + self._like(Z, offset), chosen, places

    def pool_tangent(
        self, RZ: Array, places: Array, gain: Array, chosen: Array, Rgain: Array, Roffset: Array
    ) -> tuple[Array, Array]:
        """The tangents of the first two results of `pool`."""
        moved, *others = (RZ[place] for place in self._places(RZ))
        for place, other in enumerate(others, 1):
            moved = self.xp.where(places == place, other, moved)
        return self._like(RZ, gain) * moved + self._like(RZ, Rgain) * chosen + self._like(RZ, Roffset), moved

    def spread(
        self, D: Array, places: Array, gain: Array, Z: Array, share: Array, level: Array, slope: Array,
        onto: Array | None = None,
    ) -> Array:  # fmt: skip
        """``share (level + slope Z)``, plus ``gain D`` at the places that `pool` chose. It may overwrite ``onto``."""
        xp = self.xp
        of_rows = flip(xp, share)
        result = self._like(Z, of_rows * level) + self._like(Z, of_rows * slope) * Z
        D = self._like(Z, gain) * D
        for number, place in enumerate(self._places(Z)):
            result[place] += xp.where(places == number, D, 0.0)
        return result if onto is None else onto + result

    def gate(self, D: Array, A: Array) -> Array:
        """D where A is positive, and 0 elsewhere."""
        return D * self.xp.asarray(A > 0, dtype=D.dtype)
