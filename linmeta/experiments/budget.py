"""The time that a search may take. It leaves out the wait for numba, so that a first run gets a later run's verdict."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from numba.core import event

from linmeta.experiments.isolation import seconds_compiling

_MOST_EXCUSED = 180.0  # seconds of compilation, or an estimator that compiles at every fit would never run out of time
_RECENT = 3  # batches, the quickest of which predicts the next


class Budget:
    """Seconds that run from now, and that are spent on batches of trials."""

    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.excused = 0.0
        self.paces: list[float] = []  # each batch's seconds for a unit of cost

    def allows(self, cost: float) -> bool:
        """Whether a batch is expected to end in time. The first is always allowed."""
        # The first batch also starts the workers, so its pace says little.
        pace = min(self.paces[1:][-_RECENT:], default=0)
        return not self.paces or time.monotonic() + cost * pace <= self.deadline + self.excused

    @contextmanager
    def spend(self, cost: float) -> Iterator[None]:
        """Time one batch, in this process and on its workers."""
        start = time.monotonic()
        before = seconds_compiling()
        here: list[float] = []
        with event.install_timer("numba:compiler_lock", here.append):
            yield
        on_workers = [total - before.get(worker, 0.0) for worker, total in seconds_compiling().items()]
        waited = sum(here) + max(on_workers, default=0.0)  # workers compile side by side
        waited = min(waited, _MOST_EXCUSED - self.excused)
        self.excused += waited
        self.paces.append((time.monotonic() - start - waited) / cost)
