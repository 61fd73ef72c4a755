"""How a pass is shared out: the size of a tile, the tasks of each block, and the pieces of very long tasks."""

from typing import NamedTuple

import numpy as np

from linmeta.backends.cuda.variants import MOST_RANK, THREADS, Variant
from linmeta.backends.devices import Device
from linmeta.backends.linear import DeviceArray
from linmeta.core.arrays import Array

# Several rounds of the blocks that the largest cards hold at once, so that the last round wastes little.
_MOST_BLOCKS = 2048
# A block has sums of its own, of about 3 (rank + 1) rows of X. With this many rows a column, they are a tenth of X.
_ROWS_A_COLUMN = 32


class Plan(NamedTuple):
    """The fields of the kernels' ``Trial`` that say who does what. They fix the order of every sum."""

    tile_tasks: int
    tile_rows: int
    n_blocks: int
    n_pieces: int
    block_tasks: DeviceArray
    task_pieces: DeviceArray | None


def is_in_range(variant: Variant, width: int, shared_bytes: int) -> bool:
    """Whether a warp can solve a task, and a tile can hold one task and one row."""
    return 1 <= variant.rank <= MOST_RANK and variant.task_bytes + variant.row_bytes(width) <= shared_bytes


def make_plan(variant: Variant, sizes: Array, width: int, shared_bytes: int, device: Device) -> Plan:
    """The plan for tasks of these sizes, in a variant that is in range."""
    row_bytes = variant.row_bytes(width)
    # Room for as many tasks of the median size as fit, which a few huge tasks do not change.
    typical_rows = max(1, int(np.median(sizes)))
    tile_tasks = shared_bytes // (variant.task_bytes + typical_rows * row_bytes)
    tile_tasks = max(1, min(tile_tasks, THREADS // variant.team))
    tile_rows = (shared_bytes - tile_tasks * variant.task_bytes) // row_bytes

    work = np.maximum(sizes, typical_rows)  # in rows: a tiny task takes a place in a tile as any other does
    full_tile = min(tile_rows, tile_tasks * typical_rows)
    share = max(full_tile, _ROWS_A_COLUMN * (variant.rank + 1), -(-int(work.sum()) // _MOST_BLOCKS))
    pieces = np.where(sizes > max(share, tile_rows), -(-sizes // share), 0)
    # A block that meets a task in pieces only has to join them.
    work = np.where(pieces > 0, np.minimum(pieces * (variant.rank + 1), share), work)
    starts = np.flatnonzero(np.diff((work.cumsum() - work) // share, prepend=-1))

    block_tasks = device.put(np.append(starts, len(sizes)).astype(np.int64))
    task_pieces = device.put(np.append(0, pieces.cumsum()).astype(np.int64)) if pieces.any() else None
    return Plan(tile_tasks, tile_rows, len(starts), int(pieces.sum()), block_tasks, task_pieces)
