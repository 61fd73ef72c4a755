"""Images as users hold them. Each is stored once, in its own dtype, and a task's rows are positions among them."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from linmeta.core.arrays import Array, as_floats, is_table, to_host
from linmeta.data.rows import Tasks

_SHAPES = "(height, width) or (height, width, channels)"
_BLOCK = 2**20  # pixels that are checked at a time


@dataclass(frozen=True, eq=False, repr=False)
class PooledImages(NDArrayOperatorsMixin):
    """Stands for the array ``pool[index]`` without making it, so that many episodes can share a few images.

    It has that array's ``shape``, ``ndim`` and ``dtype``, and can be indexed. Arithmetic, or ``numpy.asarray``,
    makes the array.

    Parameters
    ----------
    pool : ndarray of shape (images, height, width) or (images, height, width, channels)
    index : ndarray of int, of shape (tasks, rows) or (rows,)
    """

    pool: Array
    index: Array

    def __post_init__(self) -> None:
        pool, index = _pixels(self.pool), np.asarray(self.index)
        if pool.ndim not in (3, 4):
            raise ValueError(f"pool has shape {pool.shape}, but must be a row of images, each {_SHAPES}.")
        if index.dtype.kind not in "iu" or index.ndim not in (1, 2) or ((index < 0) | (index >= len(pool))).any():
            raise ValueError(f"index must be a 1-D or 2-D array of integers from 0 to {len(pool) - 1}.")
        vars(self).update(pool=pool, index=index)

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.index.shape, *self.pool.shape[1:])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.pool.dtype

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"PooledImages(shape {self.shape}, from {len(self.pool)} images)"

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("PooledImages cannot become an array without a copy.")
        return np.asarray(self.pool[self.index], dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(target, PooledImages) for target in options.get("out", ())):
            raise TypeError("PooledImages cannot be changed in place: change their pool instead.")
        arrays = (np.asarray(one) if isinstance(one, PooledImages) else one for one in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def __getitem__(self, which: Any) -> "PooledImages | Array":
        """Tasks or rows stay pooled. One image, or a choice of pixels, is an array."""
        parts = which if isinstance(which, tuple) else (which,)
        if len(parts) > self.index.ndim or any(part is None or part is Ellipsis for part in parts):
            return np.asarray(self)[which]
        index = self.index[which]
        return PooledImages(self.pool, index) if index.ndim else self.pool[index]


class Indexed(NamedTuple):
    """Images, and task data of one feature in their place: each image's position in the pool."""

    pool: Array
    X: Array | list[Array]


def holds_images(X: Any, y: Any) -> bool:
    """Whether X has two or three axes for each entry of y."""
    return y is not None and len(_shape(X)) - label_axes(X, y) in (2, 3)


def index_images(X: Any, y: Any, image: tuple[int, ...] | None = None) -> Indexed:
    """Read images in any of the three input forms. The axes of y, or else an image's shape, tell which are pixels."""
    shape = _shape(X)
    if y is None and image is None:
        raise ValueError("y is missing: give one target for each image of X.")
    axes = label_axes(X, y) if image is None else len(shape) - len(image)
    if image is not None and (axes not in (1, 2) or shape[axes:] != image):
        raise ValueError(
            f"X has shape {shape}, but must be rows, or tasks of rows, of images of shape {image} as in fit."
            + " For one image, pass [image]." * (shape == image)
        )
    if len(shape) - axes not in (2, 3):
        raise ValueError(
            f"X has shape {shape}, which gives each entry of y the shape {shape[axes:]}. "
            f"The model takes images: {_SHAPES}."
        )
    if not math.prod(shape[axes:]):
        raise ValueError(f"X has shape {shape}: its images are empty.")
    if isinstance(X, PooledImages):
        return Indexed(X.pool, X.index[..., None])
    if not _is_sequence(X):
        pool = _pixels(X).reshape(-1, *shape[axes:])
        return Indexed(pool, np.arange(len(pool)).reshape(*shape[:axes], 1))
    if axes == 1:
        return index_images(_stacked(X, shape[1:], "X"), y, image)
    if all(isinstance(task, PooledImages) and task.pool is next(iter(X)).pool for task in X):
        return Indexed(next(iter(X)).pool, [task.index[:, None] for task in X])
    tasks = [_stacked(task, shape[2:], f"Task {position} of X") for position, task in enumerate(X)]
    ends = np.cumsum([len(task) for task in tasks])
    return Indexed(np.concatenate(tasks), np.split(np.arange(ends[-1])[:, None], ends[:-1]))


def positions(data: Tasks) -> Array:
    """Where the rows of indexed tasks, in task order, are in their pool."""
    return data.rows(np.arange(len(data.X)))[:, 0].astype(np.int64)


def check_finite(pool: Array, data: Tasks) -> None:
    """Raise a ValueError that names a row whose image has NaN or infinity, if there is one."""
    if pool.dtype.kind != "f":
        return
    used, first_rows = np.unique(positions(data), return_index=True)
    step = 1 + _BLOCK // pool[0].size
    for start in range(0, len(used), step):
        block = pool[used[start : start + step]]
        finite = np.isfinite(block).reshape(len(block), -1).all(axis=1)
        if not finite.all():
            row = first_rows[start + finite.argmin()]
            raise ValueError(f"X has NaN or infinity in an image of {data.locate(row)}.")


def _is_sequence(values: Any) -> bool:
    objects = isinstance(values, np.ndarray) and values.dtype == object and values.ndim == 1
    return objects or isinstance(values, list | tuple | pd.Series)


def _shape(values: Any) -> tuple[int, ...]:
    """The shape of an array, or of nested sequences as their first item that is not empty has it."""
    if not _is_sequence(values):
        return tuple(values.shape) if hasattr(values, "shape") else np.shape(values)
    first = next((item for item in values if not _is_sequence(item) or len(item)), None)
    return (len(values), *_shape(first))


def label_axes(X: Any, y: Any) -> int:
    """2 if y holds labels for each of several tasks, or 1 if it is one row or column of them."""
    shape = _shape(y)
    column = shape[1:] == (1,) and (is_table(y) or _shape(X)[1:2] != (1,))
    return 1 if len(shape) < 2 or column else 2


def _pixels(values: Any) -> Array:
    """Booleans and integers stay as they are, since floats would take up to eight times the room."""
    array = values if np.ma.is_masked(values) else to_host(values)
    whole = array.dtype.kind in "biu" and array.dtype.isnative and not np.ma.is_masked(array)
    return array if whole else as_floats(array, "An image of X")


def _stacked(images: Any, image: tuple[int, ...], name: str) -> Array:
    """A row of images as one array."""
    shapes = map(_shape, images) if _is_sequence(images) else [_shape(images)[1:]]
    if (other := next((shape for shape in shapes if shape != image), None)) is not None:
        raise ValueError(f"{name} has an image of shape {other}, but the first has {image}. Bring them to one shape.")
    if not _is_sequence(images):
        return _pixels(images)
    return np.stack([_pixels(one) for one in images]) if len(images) else np.empty((0, *image), bool)
