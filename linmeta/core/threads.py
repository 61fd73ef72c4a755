"""Runs GIL-free kernels on Python threads, which is safe after a fork and from several callers at once."""

import os
import threading
from collections import deque
from collections.abc import Callable
from functools import cache
from queue import SimpleQueue

import joblib
import numba
from threadpoolctl import LibController, ThreadpoolController


@cache
def default_threads() -> int:
    """The usable cores, capped by ``NUMBA_NUM_THREADS``, which joblib sets in its workers."""
    return int(min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS))


class _Job:
    """Shares of work, which any thread may take. The standard executor's futures cost as much as a short pass."""

    def __init__(self, work: Callable[[int], object], shares: int) -> None:
        self.work = work
        self.left = deque(range(shares))
        self.results: SimpleQueue[BaseException | None] = SimpleQueue()

    def take_shares(self) -> None:
        while True:
            try:
                share = self.left.popleft()
            except IndexError:
                return
            try:
                self.work(share)
                self.results.put(None)
            except BaseException as error:
                self.results.put(error)
                if not isinstance(error, Exception):
                    self.left.clear()
                    raise


@cache
def _pool(process_id: int) -> tuple[SimpleQueue[Callable[[], None]], list[threading.Thread]]:
    # One pool a process: a forked child inherits the parent's pool without its threads.
    return SimpleQueue(), []


def _serve(jobs: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        jobs.get()()


def start_aside(work: Callable[[], None], helpers: int) -> None:
    """Give work that raises nothing to a pool of at least so many threads, and return at once."""
    jobs, workers = _pool(os.getpid())
    while len(workers) < helpers:
        workers.append(worker := threading.Thread(target=_serve, args=(jobs,), name="linmeta", daemon=True))
        worker.start()
    jobs.put(work)


def run_shares(work: Callable[[int], object], shares: int, threads: int | None = None) -> None:
    """Call ``work(0)``, ..., ``work(shares - 1)`` on so many threads, this among them. By default each gets one."""
    if shares == 1:
        work(0)
        return
    job = _Job(work, shares)
    helpers = (threads or shares) - 1
    for _ in range(helpers):
        start_aside(job.take_shares, helpers)
    job.take_shares()
    errors = [job.results.get() for _ in range(shares)]
    del job.work  # the job stays in the queue while the helpers are busy, and must not keep the work's arrays alive
    for error in errors:
        if error is not None:
            raise error


def share_out(work: Callable[[int, int], object], count: int, threads: int, pieces: int = 1) -> None:
    """Call ``work(first, last)`` on ranges that cover ``range(count)``: ``pieces`` of them for each thread."""
    shares = min(count, threads * pieces)
    if threads == 1:
        work(0, count)
    else:
        run_shares(lambda share: work(count * share // shares, count * (share + 1) // shares), shares, threads)


@cache
def _blas() -> list[LibController]:
    import scipy.linalg  # noqa: F401  (it loads a BLAS of its own)

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class serial_blas:
    """Keep BLAS to one thread, since its idle threads spin against the kernels'.

    Only the main thread does so: the limit is shared by all, and threads could not restore it in order. threadpoolctl's
    own limiter takes as long as a small fit.
    """

    def __enter__(self) -> None:
        libraries = _blas() if threading.current_thread() is threading.main_thread() else []
        self._limited = [(library, count) for library in libraries if (count := library.get_num_threads()) != 1]
        for library, _ in self._limited:
            library.set_num_threads(1)

    def __exit__(self, *error: object) -> None:
        for library, count in self._limited:
            library.set_num_threads(count)
