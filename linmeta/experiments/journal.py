"""What a worker has done and not yet sent, kept in memory that outlives it.

A message for each step would cost as much as a small fit. So a worker sends many steps at once, and meanwhile writes
each here, where its watcher finds them after a crash.
"""

import ctypes
import pickle
from multiprocessing.reduction import ForkingPickler
from multiprocessing.sharedctypes import RawValue

_CAPACITY = 2**18  # bytes, which hold some thousands of steps


class _Page(ctypes.Structure):
    _fields_ = (
        ("start", ctypes.c_double),
        ("deadline", ctypes.c_double),
        ("compiling", ctypes.c_double),
        ("step", ctypes.c_int64),
        ("length", ctypes.c_int64),
        ("entries", ctypes.c_char * _CAPACITY),
    )


class Journal:
    """Shared by a watcher and its worker, which gets it as an argument when it starts.

    Attributes
    ----------
    page.step : int
        The number of the step that is running.
    page.start, page.deadline : float
        The ``time.monotonic()`` at which that step began, and by which it must end.
    page.compiling : float
        The seconds that the worker has spent in numba's compiler so far.
    """

    def __init__(self, page: _Page | None = None) -> None:
        self.page = RawValue(_Page) if page is None else page
        self._entries = memoryview(self.page).cast("B")[_Page.entries.offset :]

    def __reduce__(self) -> tuple[object, ...]:
        # joblib's pickler, which starts the worker, does not know shared memory.
        return _attach, (bytes(ForkingPickler.dumps(self.page)),)

    def append(self, entry: bytes) -> bool:
        """Add an entry if there is room. The length grows last, so a crash leaves no part of one."""
        start = self.page.length
        end = start + len(entry)
        if end > _CAPACITY:
            return False
        self._entries[start:end] = entry
        self.page.length = end
        return True

    def read(self) -> bytes:
        """The entries, joined."""
        return bytes(self._entries[: self.page.length])

    def clear(self) -> None:
        self.page.length = 0


def _attach(pickled_page: bytes) -> Journal:
    return Journal(pickle.loads(pickled_page))
