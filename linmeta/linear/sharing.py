"""One data set, and the work that several fits of it have in common."""

import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar, cast

from linmeta.backends.choose import open_backend
from linmeta.backends.devices import Device
from linmeta.backends.linear import Backend
from linmeta.core.arrays import Data, Labels
from linmeta.data import TaskColumn, split_task_column

T = TypeVar("T")


class SharedData:
    """The arguments of ``fit``, with what earlier fits found out about them. They must not change meanwhile."""

    def __init__(self, X: Data, y: Data, tasks: Labels | None = None) -> None:
        self.X = X
        self.y = y
        self.tasks = tasks
        self.seconds_saved = 0.0
        self._known: dict[Hashable, tuple[Any, float]] = {}

    def backend(
        self, task_column: TaskColumn, device: str | Device | None, n_threads: int | None, intercept: bool
    ) -> Backend:
        """The data behind a back end."""

        def opened() -> Backend:
            features, tasks = split_task_column(self.X, self.tasks, task_column)
            return open_backend(features, self.y, tasks, device, n_threads, intercept)

        # The settings are not yet checked, so they may be unhashable, or equal to valid ones as True is to 1.
        settings = repr((task_column, device, n_threads, intercept))
        return self._remembered((settings, device if isinstance(device, Device) else None), opened)

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """``function(*arguments)``, computed only the first time. The result is shared, so it must not be changed."""
        return self._remembered((function, arguments), lambda: function(*arguments))

    def _remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        if key in self._known:
            self.seconds_saved += self._known[key][1]
        else:
            start = time.perf_counter()
            self._known[key] = compute(), time.perf_counter() - start
        return cast(T, self._known[key][0])
