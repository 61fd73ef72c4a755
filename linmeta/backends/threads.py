"""Runs GIL-free kernels on Python threads, which is safe after a fork and from several callers at once."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache

import joblib
import numba
from threadpoolctl import ThreadpoolController


@cache
def default_threads() -> int:
    """The usable cores, capped by ``NUMBA_NUM_THREADS``, which joblib sets in its workers."""
    return int(min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS))


@cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    # One pool a process: a forked child inherits the parent's pool without its threads.
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="linmeta")


def run_shares(work: Callable[[int], object], shares: int) -> None:
    """Call ``work(0)``, ..., ``work(shares - 1)`` at once, the first on this thread."""
    others = [_pool(os.getpid()).submit(work, share) for share in range(1, shares)]
    work(0)
    for share, future in enumerate(others, start=1):
        if future.cancel():  # no thread was free
            work(share)
        else:
            future.result()


def share_out(work: Callable[[int, int], object], count: int, shares: int) -> None:
    """Call ``work(first, last)`` at once on ``shares`` ranges that cover ``range(count)``."""
    if shares == 1:
        work(0, count)
    else:
        run_shares(lambda share: work(count * share // shares, count * (share + 1) // shares), shares)


class _SerialBlas:
    """Counts the callers that want BLAS on one thread, so that the last to leave restores it."""

    def __init__(self) -> None:
        self.callers, self.restore = 0, ExitStack()
        self.libraries = ThreadpoolController().select(user_api="blas")


@cache
def _serial_blas(process_id: int) -> _SerialBlas:
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)

    return _SerialBlas()


_blas_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS to one thread: its idle threads spin against the kernels', and their number changes rounding."""
    with _blas_lock:
        state = _serial_blas(os.getpid())
        if state.callers == 0:
            state.restore.enter_context(state.libraries.limit(limits=1))
        state.callers += 1
    try:
        yield
    finally:
        with _blas_lock:
            state.callers -= 1
            if state.callers == 0:
                state.restore.close()
