"""Runs a pass for a batch of trials, with at most three launches and one wait."""

from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from linmeta.backends.cuda.plan import Plan
from linmeta.backends.cuda.variants import RESIDENT, THREADS, WARP, Variant
from linmeta.backends.devices import Device
from linmeta.backends.linear import DeviceArray
from linmeta.core.arrays import Array

COMPILER_OPTIONS = ("--std=c++17",)
MOST_TRIALS = 65_535  # the limit of a grid's second side

# Values of cudaDeviceAttr, and the shared memory that the system keeps for each block.
_SHARED_A_MULTIPROCESSOR, _MOST_SHARED_A_BLOCK = 81, 97
_RESERVED_BYTES = 1024
_SHARED_BY_DEFAULT = 48 * 1024  # what a block may have on any card
# Beyond this, the kernels' division by d would not be exact. No card has so much for each of two blocks.
_MOST_SHARED = 160 * 1024

_DOUBLE = np.dtype(np.float64)
_POINTERS = (
    "X", "order", "y", "offsets", "block_tasks", "task_pieces", "basis", "by_task", "by_row",
    "vectors", "matrices", "numbers", "sums", "block_sums", "piece_grams", "crosses",
)  # fmt: skip
# The kernels' ``Trial``, which says what each field is.
_TRIAL = np.dtype(
    [(name, np.uint64) for name in _POINTERS]
    + [(name, np.int64) for name in ("n_tasks", "n_blocks", "n_pieces")]
    + [(name, np.int32) for name in ("d", "width", "tile_tasks", "tile_rows")]
    + [("variance", np.float64)]
)


class Rows(NamedTuple):
    """Some tasks on the device, as C-ordered arrays. X is not copied for a subset: ``order`` points into it."""

    X: DeviceArray
    order: DeviceArray | None
    y: DeviceArray | None
    offsets: DeviceArray


class Call(NamedTuple):
    """One trial's arguments to a pass. The arrays on the device are C-ordered float64."""

    rows: Rows
    plan: Plan
    basis: Array  # (width, columns), on the host
    variance: float = 0.0
    by_task: DeviceArray | None = None
    by_row: DeviceArray | None = None
    vectors: DeviceArray | None = None  # to be filled
    matrices: DeviceArray | None = None  # to be filled
    wants_numbers: bool = False


class Sums(NamedTuple):
    """What comes back to the host for one trial."""

    descent: Array  # (width, columns)
    terms: Array
    numbers: Array  # one for each task, if they were wanted


def shared_bytes(xp: ModuleType) -> int:
    """The shared memory of a block on the current card."""
    card = xp.cuda.Device().id
    share = xp.cuda.runtime.deviceGetAttribute(_SHARED_A_MULTIPROCESSOR, card) // RESIDENT - _RESERVED_BYTES
    most = xp.cuda.runtime.deviceGetAttribute(_MOST_SHARED_A_BLOCK, card)
    return int(min(max(share, _SHARED_BY_DEFAULT), most, _MOST_SHARED))


class _Kernels(NamedTuple):
    sum_pieces: Any
    sum_tasks: Any
    sum_blocks: Any


@cache
def _compiled(xp: ModuleType, card: int, variant: Variant, shared: int) -> _Kernels:
    """The kernels for the current card, whose number only keys the cache. CuPy keeps their binaries on disk."""
    module = xp.RawModule(code=variant.source(), options=COMPILER_OPTIONS)
    kernels = _Kernels._make(module.get_function(name) for name in _Kernels._fields)
    kernels.sum_pieces.max_dynamic_shared_size_bytes = shared
    kernels.sum_tasks.max_dynamic_shared_size_bytes = shared
    return kernels


def address(array: DeviceArray | None) -> int:
    return 0 if array is None else int(array.data.ptr)


def _padded_bases(variant: Variant, calls: Sequence[Call]) -> Array:
    """The bases of all trials in X's precision, one below the other, with rows of whole vectors."""
    joined = np.concatenate([call.basis for call in calls])
    padded = np.zeros((len(joined), variant.pitch), variant.dtype)
    with np.errstate(over="ignore"):  # a run that diverges finds that out from its loss
        padded[:, : variant.columns] = joined
    return padded


class Launch(NamedTuple):
    """A pass that is ready on the device. The kernels know its arrays by address alone, so hold it until the wait."""

    queue: Callable[[], None]  # launches it on the current stream, as often as it is called
    trials: DeviceArray
    bases: DeviceArray
    results: DeviceArray
    lengths: Array  # of each trial's results
    workspace: list[DeviceArray]

    def address_of(self, name: str) -> int:
        """Where a field of the first trial is."""
        assert _TRIAL.fields is not None
        return address(self.trials) + _TRIAL.fields[name][1]


def run_pass(device: Device, variant: Variant, shared: int, calls: Sequence[Call]) -> list[Sums]:
    """The pass of each call, all in the same launches on the current stream. ``shared`` is what they planned for."""
    launch = prepare_pass(device, variant, shared, calls)
    launch.queue()
    fetched = np.split(device.get(launch.results), launch.lengths.cumsum()[:-1])
    return [_unpacked(variant, flat, len(call.basis)) for flat, call in zip(fetched, calls, strict=True)]


def prepare_pass(device: Device, variant: Variant, shared: int, calls: Sequence[Call]) -> Launch:
    """All of `run_pass` that comes before its launches."""
    xp = device.xp
    trials = np.zeros(len(calls), _TRIAL)
    for name in ("X", "order", "y", "offsets"):
        trials[name] = [address(getattr(call.rows, name)) for call in calls]
    for name in ("block_tasks", "task_pieces"):
        trials[name] = [address(getattr(call.plan, name)) for call in calls]
    for name in ("by_task", "by_row", "vectors", "matrices"):
        trials[name] = [address(getattr(call, name)) for call in calls]
    for name in ("n_blocks", "n_pieces", "tile_tasks", "tile_rows"):
        trials[name] = [getattr(call.plan, name) for call in calls]
    trials["n_tasks"] = [call.rows.offsets.size - 1 for call in calls]
    trials["d"] = [call.rows.X.shape[1] for call in calls]
    trials["width"] = [len(call.basis) for call in calls]
    trials["variance"] = [call.variance for call in calls]

    def share_out(name: str, entries: Array, dtype: np.dtype) -> DeviceArray:
        """A new buffer, with so many entries for each trial, whose field points at them."""
        buffer = xp.empty(int(entries.sum()), dtype=getattr(xp, dtype.name))
        trials[name] = address(buffer) + (entries.cumsum() - entries) * dtype.itemsize
        return buffer

    widths = trials["width"].astype(np.int64)
    n_sums = variant.columns * widths + variant.n_terms
    n_numbers = trials["n_tasks"] * [call.wants_numbers for call in calls]
    results = share_out("sums", n_sums + n_numbers, _DOUBLE)
    trials["numbers"] = np.where(n_numbers > 0, trials["sums"].astype(np.int64) + _DOUBLE.itemsize * n_sums, 0)
    n_crosses = (trials["n_pieces"] + trials["n_blocks"]) * (variant.rank + 1) * widths
    bases = _padded_bases(variant, calls)
    workspace = [
        share_out("block_sums", trials["n_blocks"] * n_sums, _DOUBLE),
        share_out("piece_grams", trials["n_pieces"] * variant.gram_bytes, np.dtype(np.uint8)),
        share_out("crosses", n_crosses, variant.dtype),
    ]
    placed_bases = device.put(bases)
    trials["basis"] = address(placed_bases) + (widths.cumsum() - widths) * bases.strides[0]

    kernels = _compiled(xp, xp.cuda.Device().id, variant, shared)
    arguments = (device.put(trials.view(np.uint8)),)

    def queue() -> None:
        if most_pieces := int(trials["n_pieces"].max()):
            kernels.sum_pieces((most_pieces, len(calls)), (THREADS,), arguments, shared_mem=shared)
        kernels.sum_tasks((int(trials["n_blocks"].max()), len(calls)), (THREADS,), arguments, shared_mem=shared)
        kernels.sum_blocks((-(-int(n_sums.max()) // WARP), len(calls)), (THREADS,), arguments)

    return Launch(queue, *arguments, placed_bases, results, n_sums + n_numbers, workspace)


def _unpacked(variant: Variant, flat: Array, width: int) -> Sums:
    end = variant.columns * width
    descent = flat[:end].reshape(variant.columns, width).T
    return Sums(descent, flat[end : end + variant.n_terms], flat[end + variant.n_terms :])
