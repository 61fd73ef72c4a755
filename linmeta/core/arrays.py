"""Numbers as users hold them, turned into float arrays."""

import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Protocol, TypeVar

import narwhals as nw
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

Array = NDArray[Any]
T = TypeVar("T")


class Columnar(Protocol):
    """A table or a series of pandas, polars or Arrow, or an array of any library."""

    @property
    def shape(self) -> tuple[int, ...]: ...


Data = ArrayLike | Columnar | Sequence[ArrayLike | Columnar]  # X or y as users hold it
Labels = ArrayLike | Columnar | Sequence[Hashable]

_FETCHED_AT_ONCE = 2**22  # entries; parts are joined on the GPU, and this bounds that copy
_NUMBER_KINDS = {"integer", "floating", "mixed-integer-float", "decimal", "boolean", "empty"}


def on_gpu(array: Any) -> bool:
    """Whether this is a CuPy array, or a list of them. CuPy is not imported to find out."""
    if type(array) is np.ndarray or (cupy := sys.modules.get("cupy")) is None:
        return False
    return isinstance(array[0] if isinstance(array, list | tuple) and array else array, cupy.ndarray)


def to_host(array: Any) -> Array:
    """Any array as a NumPy array."""
    if not on_gpu(array):
        return np.asarray(array)
    if isinstance(array, list | tuple):
        return np.stack([to_host(part) for part in parts_to_host(array)])
    return np.asarray(sys.modules["cupy"].asnumpy(array))


def parts_to_host(parts: T) -> T | list[Array]:
    """A list of CuPy arrays as one of NumPy arrays, and anything else as it is. Each wait brings many of them."""
    if not (isinstance(parts, list | tuple) and on_gpu(parts)):
        return parts
    xp = namespace(parts)
    fetched = list(parts)
    runs = defaultdict(list)
    entries = 0
    for position, part in enumerate(parts):
        if isinstance(part, xp.ndarray) and part.size < _FETCHED_AT_ONCE:
            entries += part.size
            runs[part.dtype, entries // _FETCHED_AT_ONCE].append(position)
        elif on_gpu(part):
            fetched[position] = to_host(part)
    for run in runs.values():
        flat = to_host(xp.concatenate([xp.reshape(parts[position], (-1,)) for position in run]))
        ends = np.cumsum([parts[position].size for position in run])
        for position, values in zip(run, np.split(flat, ends[:-1]), strict=True):
            fetched[position] = values.reshape(parts[position].shape)
    return fetched


def namespace(array: Any) -> Any:
    """The module that an array belongs to: CuPy or NumPy."""
    return sys.modules["cupy"] if on_gpu(array) else np


def as_gpu_floats(values: Any) -> Any:
    """`as_floats` for a CuPy array, which stays where it is."""
    xp = namespace(values)
    if "complex" in str(values.dtype):
        raise ValueError("X holds complex values, not real numbers.")
    return values if values.dtype == xp.float32 else xp.asarray(values, dtype=xp.float64)


def aligned(size: int, dtype: Any = np.float64, make: Callable[..., Array] = np.zeros) -> Array:
    """A new array that starts on a cache line, which vector loads then straddle less often."""
    room = make(size + 16, dtype)
    return room[-room.__array_interface__["data"][0] % 64 // room.itemsize :][:size]


def scattered(values: Array, places: Array) -> Array:
    """A copy with ``copy[places] = values``."""
    copy = np.empty_like(values)
    copy[places] = values
    return copy


def read_only(array: Array) -> Array:
    """A C-ordered view (a copy if need be) that cannot be written to."""
    view = np.asarray(array, order="C")
    view = view.view() if view.flags.aligned else view.copy()
    view.setflags(write=False)
    return view


def as_floats(values: Any, name: str) -> Array:
    """Native float32 stays as it is; every other kind of real number becomes float64."""
    if type(values) is np.ndarray and values.dtype in (np.float32, np.float64):
        return values
    if on_gpu(values):
        return as_floats(to_host(values), name)
    check_dense(values, name)
    if isinstance(values, pd.DataFrame):
        return values.to_numpy(dtype=_pandas_precision(values, name), na_value=np.nan)
    if is_table(values):
        return np.array(float_columns(values, name)).reshape(values.shape[::-1]).T
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} has rows of different lengths.") from error
    if array.dtype.kind not in "biuf":
        by_column = array.ndim > 1 and name.startswith("X")
        for column, part in enumerate(np.moveaxis(array, -1, 0) if by_column else [array]):
            _check_numbers(part.ravel(), f"Column {column} of {name}" if by_column else name)
        array = np.where(pd.isna(array), np.nan, array)
    array = array.astype(np.float32 if array.dtype.type is np.float32 else np.float64, copy=False)
    return np.where(values.mask, np.nan, array) if np.ma.is_masked(values) else array


def check_dense(values: object, name: str) -> None:
    """Raise a ValueError for a SciPy sparse matrix."""
    if sparse.issparse(values):
        raise ValueError(f"{name} is sparse; linmeta needs dense data (use .toarray()).")


def is_table(values: object) -> bool:
    """Whether this is a data frame of pandas, polars, Arrow or another library that narwhals knows."""
    if isinstance(values, np.ndarray | list):
        return False
    if nw.dependencies.is_polars_lazyframe(values):
        raise ValueError("A polars LazyFrame holds no data yet: call .collect() first.")
    return nw.dependencies.is_into_dataframe(values) or _is_record_batch(values)


def _is_record_batch(values: object) -> bool:
    return (arrow := nw.dependencies.get_pyarrow()) is not None and isinstance(values, arrow.RecordBatch)


def as_table(values: Any) -> nw.DataFrame[Any]:
    """What `is_table` accepts, behind narwhals."""
    if _is_record_batch(values):
        return nw.from_arrow(values, backend="pyarrow")
    return nw.from_native(values, eager_only=True)


def column_names(values: object) -> pd.Index | None:
    """A table's column names, or None for anything else."""
    if isinstance(values, pd.DataFrame):
        return values.columns
    return pd.Index(as_table(values).columns) if is_table(values) else None


def is_float32(values: Any) -> bool:
    """Whether an array, or every column of a table, is float32."""
    if isinstance(values, pd.DataFrame):
        return all(dtype == np.float32 for dtype in values.dtypes.tolist())
    if is_table(values):
        return all(dtype == nw.Float32 for dtype in as_table(values).schema.dtypes())
    return bool(getattr(values, "dtype", None) == np.float32)


def float_columns(table: Any, name: str) -> list[Array]:
    """`as_floats` for each column of a table, in one precision. Those that have it already are not copied."""
    if isinstance(table, pd.DataFrame):  # its names may repeat, and its columns of objects may hold numbers
        precision = _pandas_precision(table, name)
        return [series.to_numpy(dtype=precision, na_value=np.nan) for _, series in table.items()]
    frame = as_table(table)
    schema = frame.schema
    for column, dtype in schema.items():
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            words = {nw.String: "text", nw.Categorical: "categories", nw.Enum: "categories"}
            raise _not_numbers(f"Column {column!r} of {name}", words.get(type(dtype), f"{dtype} values"))
    precision = np.float32 if all(dtype == nw.Float32 for dtype in schema.dtypes()) else np.float64
    return [series.to_numpy().astype(precision, copy=False) for series in frame.iter_columns()]  # a null becomes NaN


def _pandas_precision(frame: pd.DataFrame, name: str) -> type[np.floating]:
    """The float type for a frame, whose columns must all hold numbers."""
    dtypes = frame.dtypes.tolist()
    for position, dtype in enumerate(dtypes):
        if dtype.kind not in "biuf":
            column = f"Column {frame.columns[position]!r} of {name}"
            if isinstance(dtype, pd.CategoricalDtype) or str(dtype).startswith("dictionary"):
                raise _not_numbers(column, "categories")
            _check_numbers(frame.iloc[:, position], column)
    return np.float32 if all(dtype == np.float32 for dtype in dtypes) else np.float64


def _check_numbers(values: Any, name: str) -> None:
    kind = pd.api.types.infer_dtype(np.asarray(values), skipna=True)
    if kind == "complex":
        raise ValueError(f"Complex data not supported: {name} holds complex values, not real numbers.")
    if kind not in _NUMBER_KINDS:
        raise _not_numbers(name, "text" if kind in ("string", "bytes") else f"{kind} values")


def _not_numbers(name: str, held: str) -> ValueError:
    return ValueError(f"{name} holds {held}, not real numbers. Encode it (as pandas.get_dummies does) or drop it.")
