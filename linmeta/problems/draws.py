"""Large arrays of random numbers: compiled and threaded on the CPU, or drawn on the GPU."""

import math
from functools import cached_property

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence
from scipy.linalg import lapack

from linmeta.backends.array.variates import variates
from linmeta.backends.cpu.seeding import hash_key
from linmeta.backends.cpu.variates import borrowed_state, fill_normals
from linmeta.backends.devices import Device
from linmeta.core.arrays import Array, aligned
from linmeta.core.parameters import check_count
from linmeta.core.threads import default_threads, share_out

_Word = type[np.uint32] | type[np.uint64]

_STREAM = 2**18  # numbers from one generator; fixed, so that results do not depend on the threads
_LAPACK_BLOCK = 64  # columns; with less workspace than this for each, LAPACK takes narrower blocks
_WORTH_COMPILED = 2000  # numbers; fewer do not repay the call of a kernel


def seed_words(key: tuple[int, ...], count: int, dtype: _Word = np.uint32) -> Array:
    """``SeedSequence(key).generate_state(count, dtype)``, for a key of integers that are not negative."""
    if max(key) >= 2**32:  # such a number takes several words
        return np.random.SeedSequence(key).generate_state(count, dtype)
    words = np.empty(count, dtype)
    hash_key(np.array(key, np.uint32), words.view(np.uint32))
    return words


class _KeySequence(ISpawnableSeedSequence):
    """``SeedSequence(key)``, at a fifth of the cost."""

    def __init__(self, key: tuple[int, ...]) -> None:
        self.key = key

    def generate_state(self, n_words: int, dtype: _Word = np.uint32) -> Array:  # type: ignore[override]
        return seed_words(self.key, n_words, dtype)

    @cached_property
    def _parent(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.key)

    def spawn(self, n_children: int) -> list[np.random.SeedSequence]:  # type: ignore[override]
        return self._parent.spawn(n_children)


def stream(*key: int) -> np.random.Generator:
    """The generator that belongs to a key."""
    return np.random.Generator(np.random.SFC64(_KeySequence(key)))  # type: ignore[arg-type]


def fill_normal(rng: np.random.Generator, out: Array) -> None:
    """Standard normal draws, compiled if they are many and the generator is a `stream`."""
    if len(out) < _WORTH_COMPILED or not isinstance(rng.bit_generator, np.random.SFC64):
        out[:] = rng.standard_normal(len(out))
    else:
        with borrowed_state(rng) as state:
            fill_normals(state, out)


def draw(key: tuple[int, ...], shape: tuple[int, ...], dof: float, dtype: str, device: Device | None = None) -> Array:
    """Independent entries of variance 1: normal, or Student's t if ``dof`` is finite."""
    size = math.prod(shape)
    if device is not None and device.name == "cuda":
        start = int(stream(*key).integers(2**64, dtype=np.uint64))
        return device.xp.reshape(variates(device.xp, start, size, dof, dtype), shape)
    if size < _WORTH_COMPILED and dof == math.inf:  # the same numbers, with less ado
        return stream(*key, 0).standard_normal(shape).astype(dtype, copy=False)
    out = aligned(size, dtype, np.empty)
    count = math.ceil(size / _STREAM)

    def work(first: int, last: int) -> None:
        for index in range(first, last):
            rng = stream(*key, index)
            part = out[index * _STREAM : (index + 1) * _STREAM]
            fill_normal(rng, part)
            if dof < math.inf:
                part *= np.sqrt((dof - 2) / rng.chisquare(dof, len(part)))

    share_out(work, count, min(default_threads(), count) if count > 1 else 1)
    return out.reshape(shape)


def random_basis(rng: np.random.Generator, d: int, r: int) -> Array:
    """The Q of a Gaussian d x r matrix. ``numpy.linalg.qr`` gives the same, at seven times the cost if it is small."""
    workspace = _LAPACK_BLOCK * r
    packed, reflectors, _, _ = lapack.dgeqrf(rng.standard_normal((d, r)), workspace)
    return np.ascontiguousarray(lapack.dorgqr(packed, reflectors, workspace)[0])


def random_roots(rng: np.random.Generator, count: int, d: int, condition: float) -> Array:
    """Symmetric square roots of covariances with random axes, and eigenvalues that fall geometrically and average 1."""
    values = np.geomspace(1, 1 / condition, d)
    values /= values.mean()
    axes = np.linalg.qr(rng.standard_normal((count, d, d)))[0]
    return axes * np.sqrt(values) @ axes.transpose(0, 2, 1)


def whole_number(name: str, value: object, low: int = 1) -> int:
    """A count, which often comes as a float: from 1e6, or with rounding error from a geometric grid."""
    number = float(value) if isinstance(value, float | np.floating) else math.nan
    is_nearly_whole = math.isfinite(number) and abs(number - round(number)) < 1e-6
    return check_count(name, round(number) if is_nearly_whole else value, low)
