"""Which tasks and rows train, and which validate."""

import numpy as np

from linmeta.backends.meta.engine import Rows
from linmeta.core.arrays import Array

_EPISODES = 2000  # with fewer, training fits the accidents of one split
_MOST_ENTRIES = 2**22  # of X in all further splits: large tasks have few accidents


def split_again(rows: Rows, stratify: bool, rng: np.random.Generator) -> Rows:
    """These episodes, and if they are few, more random splits of the same sizes after them.

    Split j of task i is episode ``j * len(rows) + i``. With ``stratify`` rows swap only within their class.
    """
    n = len(rows.y)
    further = min((_EPISODES - 1) // len(rows), _MOST_ENTRIES // rows.X.size)
    if not further:
        return rows
    task = np.repeat(np.arange(len(rows)), rows.cuts[:, 2] - rows.cuts[:, 0])
    cell = (rows.y, task) if stratify else (task,)
    places = np.lexsort(cell)
    orders = np.tile(np.arange(n), (1 + further, 1))
    for order in orders[1:]:
        order[places] = np.lexsort((rng.random(n), *cell))
    cuts = np.concatenate([rows.cuts + split * n for split in range(1 + further)])
    return Rows(rows.X[orders.ravel()], rows.y[orders.ravel()], cuts)


def scorable(rows: Rows) -> Array:
    """The tasks with a query set. A task of one row has none."""
    return np.flatnonzero(rows.cuts[:, 2] > rows.cuts[:, 1])


def training_episodes(rows: Rows, tasks: Array, splits: tuple[int, ...]) -> Array:
    """The splits of these tasks. One below the median size gives fewer in proportion, as its loss is noisier."""
    sizes = rows.cuts[tasks, 2] - rows.cuts[tasks, 1]
    taken = np.arange(len(splits))[:, None] < len(splits) * sizes / np.median(sizes)
    return np.add.outer(splits, tasks)[taken]


def hold_out(tasks: Array, fraction: float, rng: np.random.Generator) -> list[Array]:
    """The validation tasks and the training tasks, at least one of each."""
    if len(tasks) < 2:
        raise ValueError(
            f"Meta-training needs several tasks with both support and query rows, but there are {len(tasks)}. "
            "Label rows with tasks= or task_column=, or lower support."
        )
    return np.split(rng.permutation(tasks), [np.clip(round(fraction * len(tasks)), 1, len(tasks) - 1)])
