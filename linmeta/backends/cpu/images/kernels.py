"""Loops over images of shape (images, height, width, channels). Each works on the images ``first:last``.

The channels lie innermost, so that each pixel is a few whole vectors. Numbers for the channels come one row an image.
"""

import numpy as np

from linmeta.backends.codegen.jit import helper, kernel
from linmeta.backends.codegen.pointers import copy, pointer, shift
from linmeta.core.arrays import Array


@helper
def _gather_patches(patches: Array, A: Array, start: int) -> None:
    """The 3 x 3 neighbourhoods of the pixels from ``start`` on, counted through all images."""
    _, height, width, channels = A.shape
    source = pointer(A)
    y, x = divmod(start % (height * width), width)
    for pixel in range(len(patches)):
        for i in range(3):
            to = shift(pointer(patches), (3 * pixel + i) * 3 * channels)
            left = shift(source, (start + pixel + (i - 1) * width - 1) * channels)
            inside = 0 <= y + i - 1 < height
            if inside and 0 < x < width - 1:
                if channels == 1:  # a call would cost more than the copy
                    to[0], to[1], to[2] = left[0], left[1], left[2]
                else:
                    copy(to, left, 3 * channels)
                continue
            for j in range(3):
                if inside and 0 <= x + j - 1 < width:
                    copy(shift(to, j * channels), shift(left, j * channels), channels)
                else:
                    for c in range(channels):
                        to[j * channels + c] = 0
        x += 1
        if x == width:
            x = 0
            y = y + 1 if y + 1 < height else 0


@kernel
def convolve(out: Array, A: Array, filters: Array, patches: Array, first: int, last: int) -> None:
    """``out`` has a row for each pixel. ``patches`` is room for the pixels of one product."""
    pixels = A.shape[1] * A.shape[2]
    for start in range(first * pixels, last * pixels, len(patches)):
        count = min(len(patches), last * pixels - start)
        _gather_patches(patches[:count], A, start)
        np.dot(patches[:count], filters, out[start : start + count])


@kernel
def correlate(total: Array, A: Array, D: Array, patches: Array, product: Array, first: int, last: int) -> None:
    """Adds to ``total``. D has a row for each pixel, and ``product`` is room for one term."""
    pixels = A.shape[1] * A.shape[2]
    for start in range(first * pixels, last * pixels, len(patches)):
        count = min(len(patches), last * pixels - start)
        _gather_patches(patches[:count], A, start)
        np.dot(patches[:count].T, D[start : start + count], product)
        to, term = pointer(total), pointer(product)
        for k in range(total.size):
            to[k] += term[k]


@kernel
def sums(of_U: Array, of_UV: Array, U: Array, V: Array, share: Array, first: int, last: int) -> None:
    """Adds each image's sums to its rows of the first two, unless it has no share."""
    _, height, width, channels = U.shape
    for image in range(first, last):
        if share[image] == 0:
            continue
        plain, mixed = pointer(of_U[image]), pointer(of_UV[image])
        u, v = pointer(U[image]), pointer(V[image])
        for pixel in range(height * width):
            for c in range(channels):
                value = np.float64(u[pixel * channels + c])
                plain[c] += value
                mixed[c] += value * v[pixel * channels + c]


@kernel
def pool(out: Array, chosen: Array, places: Array, Z: Array, gain: Array, offset: Array, first: int, last: int) -> None:
    _, height, width, channels = out.shape
    below = Z.shape[2] * channels
    for image in range(first, last):
        a, b = pointer(gain[image]), pointer(offset[image])
        for y in range(height):
            for x in range(width):
                z = pointer(Z[image, 2 * y, 2 * x])
                value, where = pointer(chosen[image, y, x]), pointer(places[image, y, x])
                result = pointer(out[image, y, x])
                for c in range(channels):
                    best = z[c]
                    place = np.uint8(0)
                    other = z[channels + c]
                    if a[c] * other > a[c] * best:
                        best, place = other, np.uint8(1)
                    other = z[below + c]
                    if a[c] * other > a[c] * best:
                        best, place = other, np.uint8(2)
                    other = z[below + channels + c]
                    if a[c] * other > a[c] * best:
                        best, place = other, np.uint8(3)
                    result[c] = a[c] * best + b[c]
                    value[c] = best
                    where[c] = place


@kernel
def pool_tangent(
    out: Array, moved: Array, RZ: Array, places: Array, gain: Array, chosen: Array, Rgain: Array, Roffset: Array,
    first: int, last: int,
) -> None:  # fmt: skip
    _, height, width, channels = out.shape
    below = RZ.shape[2] * channels
    for image in range(first, last):
        a, Ra, Rb = pointer(gain[image]), pointer(Rgain[image]), pointer(Roffset[image])
        for y in range(height):
            for x in range(width):
                z = pointer(RZ[image, 2 * y, 2 * x])
                value, where = pointer(chosen[image, y, x]), pointer(places[image, y, x])
                result, Rvalue = pointer(out[image, y, x]), pointer(moved[image, y, x])
                for c in range(channels):
                    z0, z1, z2, z3 = z[c], z[channels + c], z[below + c], z[below + channels + c]
                    upper = z1 if where[c] == 1 else z0
                    lower = z3 if where[c] == 3 else z2
                    taken = lower if where[c] > 1 else upper
                    result[c] = a[c] * taken + Ra[c] * value[c] + Rb[c]
                    Rvalue[c] = taken


@kernel
def spread(
    out: Array, add: bool, D: Array, places: Array, gain: Array, Z: Array, level: Array, slope: Array,
    first: int, last: int,
) -> None:  # fmt: skip
    """Writes to ``out``, or adds to it. ``level`` and ``slope`` hold each image's share already."""
    _, height, width, channels = Z.shape
    zero = Z.dtype.type(0)
    for image in range(first, last):
        a, b, g = pointer(level[image]), pointer(slope[image]), pointer(gain[image])
        for y in range(height):
            for x in range(width):
                pooled = y // 2 < D.shape[1] and x // 2 < D.shape[2]
                window = (image, y // 2, x // 2) if pooled else (image, 0, 0)
                place = np.uint8(2 * (y % 2) + x % 2 if pooled else 4)  # no window has a place 4
                d, where = pointer(D[window]), pointer(places[window])
                z, result = pointer(Z[image, y, x]), pointer(out[image, y, x])
                for c in range(channels):
                    term = g[c] * d[c]
                    value = a[c] + b[c] * z[c] + (term if where[c] == place else zero)
                    result[c] = result[c] + value if add else value


@kernel
def gate(out: Array, D: Array, A: Array, first: int, last: int) -> None:
    result, d, a = pointer(out[first:]), pointer(D[first:]), pointer(A[first:])
    one, zero = A.dtype.type(1), A.dtype.type(0)
    for k in range((last - first) * A[0].size):
        result[k] = d[k] * (one if a[k] > 0 else zero)  # a product, so that NaN is not hidden
