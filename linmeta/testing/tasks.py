"""Changes to tasks that keep their form: one array if they came as one, and else a list."""

from collections.abc import Callable, Iterable

import numpy as np

from linmeta.core.arrays import Array
from linmeta.problems.few_shot import Tasks


def in_form_of(tasks: Tasks, changed: Iterable[Array]) -> Tasks:
    return list(changed) if isinstance(tasks, list) else np.array(list(changed))


def map_tasks(change: Callable[[Array], Array], tasks: Tasks) -> Tasks:
    return in_form_of(tasks, map(change, tasks))


def shuffle_rows(X: Tasks, y: Tasks, rng: np.random.Generator) -> tuple[Tasks, Tasks]:
    """Each task's rows in another order, the same for X and y."""
    orders = [rng.permutation(len(task)) for task in y]

    def reorder(tasks: Tasks) -> Tasks:
        return in_form_of(tasks, (task[order] for task, order in zip(tasks, orders, strict=True)))

    return reorder(X), reorder(y)
