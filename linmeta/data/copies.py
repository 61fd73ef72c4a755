"""The one copy of X that tables and lists need: C-ordered, with each task's rows together."""

from typing import NamedTuple

import numpy as np

from linmeta.core.arrays import Array, aligned, read_only
from linmeta.core.threads import share_out
from linmeta.data.kernels import sort_by_task, transpose_columns

_THREAD_BYTES = 2**20  # what is worth a thread
_PAGE_BYTES = 2**12
_CACHED_ENTRIES = 2**16
_LARGE_PART = 2**13  # entries
_IN_PLACE = np.empty(0, np.int64)


class Columns(NamedTuple):
    """A table's columns as they lie: contiguous, of one float type, and each an array of its own."""

    arrays: list[Array]

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.arrays[0]), len(self.arrays)

    @property
    def dtype(self) -> np.dtype:
        return self.arrays[0].dtype


def sorting(codes: Array, offsets: Array) -> tuple[Array, Array] | tuple[None, None]:
    """Each row's place in task order, and the row at each place. Both are None if the rows are sorted already."""
    if (codes[1:] >= codes[:-1]).all():
        return None, None
    places = np.empty(len(codes), np.int64)
    order = np.empty(len(codes), np.int64)
    sort_by_task(read_only(codes.astype(np.int64, copy=False)), offsets.copy(), places, order)
    return places, order


def copied_rows(X: Array | Columns, places: Array | None, n_threads: int) -> Array:
    """A copy with row j of X in row ``places[j]``, or with None in row j."""
    copy = _empty(X.shape, X.dtype)
    if isinstance(X, Columns):
        addresses = np.array([column.__array_interface__["data"][0] for column in X.arrays], np.int64)
        _transpose(X.arrays[0], addresses - addresses[0], places, copy, n_threads)
    elif X.strides[0] == X.itemsize and X.flags.aligned:
        _transpose(X[:, 0], np.arange(X.shape[1]) * X.strides[1], places, copy, n_threads)
    else:
        _move_rows(X, places, copy, n_threads)
    return copy


def joined(parts: list[Array], offsets: Array, n_threads: int) -> Array:
    """The tasks' arrays one below the other, in the widest of their types."""
    copy = _empty((offsets[-1], parts[0].shape[1]), np.result_type(*{part.dtype for part in parts}))

    def work(first: int, last: int) -> None:
        np.concatenate(parts[first:last], out=copy[offsets[first] : offsets[last]])

    # NumPy holds the interpreter's lock between two parts, so on small ones threads would only wait for each other.
    are_large = copy.size > _LARGE_PART * len(parts)
    share_out(work, len(parts), _threads(copy, n_threads) if are_large else 1)
    return copy


def _empty(shape: tuple[int, ...], dtype: np.dtype) -> Array:
    return aligned(shape[0] * shape[1], dtype, np.empty).reshape(shape)


def _threads(copy: Array, n_threads: int) -> int:
    return min(n_threads, 1 + copy.nbytes // _THREAD_BYTES)


def _transpose(anchor: Array, byte_offsets: Array, places: Array | None, copy: Array, n_threads: int) -> None:
    threads = _threads(copy, n_threads)
    if places is not None and threads > 1:  # threads that met in a fresh page would each have the system clear it
        pages = copy.reshape(-1)[:: _PAGE_BYTES // copy.itemsize]
        share_out(lambda first, last: pages[first:last].fill(0), len(pages), threads)
    given = read_only(anchor), byte_offsets // copy.itemsize, _IN_PLACE if places is None else places
    share_out(lambda first, last: transpose_columns(*given, first, last, copy), len(copy), threads)


def _move_rows(X: Array, places: Array | None, copy: Array, n_threads: int) -> None:
    row = np.dtype((np.void, copy.strides[0]))  # NumPy moves a row faster as one item
    step = 1 + _CACHED_ENTRIES // X.shape[1]

    def work(first: int, last: int) -> None:
        for start in range(first, last, step):
            run = slice(start, min(start + step, last))
            if places is None:
                copy[run] = X[run]
            else:
                copy.view(row)[:, 0][places[run]] = np.ascontiguousarray(X[run]).view(row)[:, 0]

    share_out(work, len(copy), _threads(copy, n_threads))
