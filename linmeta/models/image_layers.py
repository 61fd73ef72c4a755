"""The layers of a convolutional network. Images are (groups, rows, height, width, channels)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from linmeta.backends.array.images import ImagePasses
from linmeta.backends.cpu.images.room import Room
from linmeta.backends.meta.model import Architecture, Batch, flip
from linmeta.core.arrays import Array
from linmeta.models.layers import Adjoint, Layer, Tangent

EPSILON = 1e-5  # added to a variance, as Ioffe and Szegedy's normalisation usually has it


@dataclass(frozen=True)
class ImageArchitecture(Architecture):
    """With the images' height, width and channels. It lasts as long as a fit does, and so holds the fit's `Room`."""

    image: tuple[int, ...] = ()
    room: Room = field(default_factory=Room, compare=False, repr=False)


def _passes(batch: Batch) -> ImagePasses:
    if batch.xp is not np:
        return ImagePasses(batch.xp)
    from linmeta.backends.cpu.images.passes import CompiledPasses  # numba is slow to import

    assert isinstance(batch.architecture, ImageArchitecture)
    return CompiledPasses(batch.architecture.room)


class Convolution(Layer):
    """3 x 3 filters of shape (9, channels, outputs), with zeros beyond the images' edges."""

    n_weights = 1

    def _convolve(self, A: Array, filters: Array) -> Array:
        xp = self.xp
        matrices = xp.reshape(xp.asarray(filters, dtype=A.dtype), (filters.shape[0], -1, filters.shape[-1]))
        return self.passes.convolve(A, matrices)

    def _to_input(self, D: Array, filters: Array) -> Array:
        """A convolution too: the filters take a half turn, and their inputs and outputs change places."""
        return self._convolve(D, flip(self.xp, filters[:, ::-1, ...]))

    def forward(self, A: Array, filters: Array) -> Array:
        self.passes = _passes(self.batch)
        self.A = A
        self.filters = filters
        return self._convolve(A, filters)

    def adjoint(self, D: Array) -> Adjoint:
        return Adjoint(lambda: self._to_input(D, self.filters), (self.passes.correlate(self.A, D),))

    def tangent(self, RA: Array | None, Rweights: Sequence[Array]) -> Tangent:
        (moved,) = Rweights
        output = self._convolve(self.A, moved)
        if RA is None:
            return Tangent(output, lambda D, RD: self.adjoint(RD))

        def adjoint(D: Array, RD: Array) -> Adjoint:
            of_filters = self.passes.correlate(self.A, RD) + self.passes.correlate(RA, D)
            return Adjoint(lambda: self._to_input(RD, self.filters) + self._to_input(D, moved), (of_filters,))

        return Tangent(output + self._convolve(RA, self.filters), adjoint)


class NormalisedPooling(Layer):
    """Batch normalisation, and then the largest value of each 2 x 2 window.

    Its weights are the convolution's bias, which the centring cancels, a scale and a shift. The normalisation is
    ``gain Z + offset``, with the mean and variance of the support rows. As one layer the two never write out the
    normalised images, three quarters of which the pooling would drop.
    """

    n_weights = 3

    def counted(self) -> Array:
        """1 for the rows that give the statistics, else 0."""
        return self.batch.in_support

    def forward(self, Z: Array, bias: Array, scale: Array, shift: Array) -> Array:
        xp = self.xp
        self.passes = _passes(self.batch)
        self.Z = Z
        counted = flip(xp, self.counted())
        self.share = counted / (xp.sum(counted, axis=-1, keepdims=True) * (Z.shape[2] * Z.shape[3]))
        self.scale = scale
        self.mean, square = self.passes.sums(Z, Z, self.share)
        self.precision = 1 / xp.sqrt(xp.abs(square - self.mean * self.mean) + EPSILON)
        self.gain = scale * self.precision
        output, self.chosen, self.places = self.passes.pool(Z, self.gain, shift - self.mean * self.gain)
        return output

    def _totals(self, D: Array, chosen: Array) -> tuple[Array, Array]:
        return self.passes.sums(D, chosen, self.xp.ones_like(self.share))

    def adjoint(self, D: Array) -> Adjoint:
        # The gradients in the shift and in the gain, at a fixed mean. The tangent needs them too.
        self.d_shift, mixed = self._totals(D, self.chosen)
        self.d_gain = mixed - self.mean * self.d_shift
        # Through the mean and the variance, a counted pixel gets its share of level + slope Z.
        self.slope = -self.gain * self.precision**2 * self.d_gain
        level = -self.gain * self.d_shift - self.slope * self.mean
        return Adjoint(
            lambda: self.passes.spread(D, self.places, self.gain, self.Z, self.share, level, self.slope),
            (self.xp.zeros_like(level), self.precision * self.d_gain, self.d_shift),
        )

    def tangent(self, RZ: Array, Rweights: Sequence[Array]) -> Tangent:
        _, Rscale, Rshift = Rweights
        passes, mean, precision, gain = self.passes, self.mean, self.precision, self.gain
        Rmean, mixed = passes.sums(RZ, self.Z, self.share)
        Rprecision = -(precision**3) * (mixed - mean * Rmean)
        Rgain = Rscale * precision + self.scale * Rprecision
        Roffset = Rshift - Rmean * gain - mean * Rgain
        output, Rchosen = passes.pool_tangent(RZ, self.places, gain, self.chosen, Rgain, Roffset)

        def adjoint(D: Array, RD: Array) -> Adjoint:
            Rd_shift, Rmixed = self._totals(RD, self.chosen)
            Rd_gain = Rmixed + self._totals(D, Rchosen)[1] - Rmean * self.d_shift - mean * Rd_shift
            Rslope = -precision * (
                (Rgain * precision + 2 * gain * Rprecision) * self.d_gain + gain * precision * Rd_gain
            )
            Rlevel = -Rgain * self.d_shift - gain * Rd_shift - Rslope * mean - self.slope * Rmean
            zero = self.xp.zeros_like(Rlevel)

            def of_input() -> Array:
                part = passes.spread(RD, self.places, gain, self.Z, self.share, Rlevel, Rslope)
                return passes.spread(D, self.places, Rgain, RZ, self.share, zero, self.slope, onto=part)

            return Adjoint(of_input, (zero, Rprecision * self.d_gain + precision * Rd_gain, Rd_shift))

        return Tangent(output, adjoint)


class TransductivePooling(NormalisedPooling):
    """With the mean and variance of the support and query rows together."""

    def counted(self) -> Array:
        batch = self.batch
        return self.xp.asarray((batch.in_support > 0) | (batch.weight > 0), dtype=self.xp.float64)


class Rectifier(Layer):
    """ReLU, in one pass over the images."""

    def forward(self, A: Array) -> Array:
        self.output = _passes(self.batch).gate(A, A)
        return self.output

    def adjoint(self, D: Array) -> Adjoint:
        return Adjoint(lambda: _passes(self.batch).gate(D, self.output))

    def tangent(self, RA: Array, Rweights: Sequence[Array]) -> Tangent:
        return Tangent(_passes(self.batch).gate(RA, self.output), lambda D, RD: self.adjoint(RD))


class Flatten(Layer):
    """From images to rows in float64, which the heads work in."""

    def forward(self, A: Array) -> Array:
        self.A = A
        return self._rows(A)

    def _rows(self, A: Array) -> Array:
        return self.xp.reshape(self.xp.asarray(A, dtype=self.xp.float64), (*A.shape[:-3], math.prod(A.shape[-3:])))

    def adjoint(self, D: Array) -> Adjoint:
        return Adjoint(lambda: self.xp.reshape(self.xp.asarray(D, dtype=self.A.dtype), self.A.shape))

    def tangent(self, RA: Array, Rweights: Sequence[Array]) -> Tangent:
        return Tangent(self._rows(RA), lambda D, RD: self.adjoint(RD))
