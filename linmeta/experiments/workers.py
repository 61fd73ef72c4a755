"""Decides where a sweep's trials run: in this process, on local workers, or on the dask cluster of joblib."""

import math
import os
import time
import warnings
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from itertools import islice
from queue import SimpleQueue
from typing import Any

import joblib

from linmeta.experiments.fingerprint import refresh_compiled
from linmeta.experiments.generators import keep_global_generators
from linmeta.experiments.isolation import Orders, Worker, borrow_worker, has_idle_workers
from linmeta.experiments.reach import Binding
from linmeta.experiments.runner import Finished, Runner, Work, failed_rows, rows_of
from linmeta.experiments.shipping import ShippingError, pack

Batches = Generator[list[Finished], None, None]

_BATCH_SECONDS = 0.1  # long beside a message to a worker, and short enough to keep the workers evenly loaded
_LAST_BATCH_SECONDS = 0.005  # batches shrink to this as the works run out, so that the workers end together
_GROWTH = 8  # from one batch to the next at most, since a few trials may not be typical
_WORTH_WORKERS = 3.0  # seconds of trials, of which two workers save about as much as their start takes

_seconds_without_workers = 0.0  # in all sweeps so far: many short ones repay workers as one long one does


def compute(
    runner: Runner,
    works: Sequence[Work],
    patches: list[Binding],
    *,
    n_jobs: int | None,
    room: float,
    timeout: float | None,
    trusted: bool,
    quick: bool = False,
) -> Batches:
    """The rows of the works, as they finish. At most ``room`` run at once on this machine.

    Trials that are not ``trusted`` get a worker even if they run one at a time, unless ``n_jobs`` is 1. Trusted
    ones that are each ``quick`` get workers by default only if they are enough to repay the start.
    """
    backend, default_jobs = joblib.parallel.get_active_backend()
    requested = joblib.effective_n_jobs(n_jobs)
    if not works:
        return
    on_gpu = runner.device == "cuda"
    columns = runner.columns
    if getattr(backend, "client", None) is not None and not on_gpu:
        yield from _on_cluster(backend.client, Orders(pack(runner, patches), columns, timeout, {}), works)
        return
    count = 1 if on_gpu else max(1, min(requested, int(room), len(works)))
    asked_for_none = (n_jobs or default_jobs or 1) == 1 or getattr(backend, "supports_sharedmem", False)
    needs_no_worker = timeout is None and (on_gpu or asked_for_none or (trusted and count == 1))
    if needs_no_worker and (trusted or refresh_compiled(runner)):
        yield from in_process(runner, works)
        return
    if trusted and quick and n_jobs == -1 and timeout is None and not has_idle_workers():
        works = works[(yield from _until_workers_pay(runner, works)) :]
        if not works:
            return
    # Shared out by the workers asked for, not by the works, so that the next sweep can use the same workers.
    limits = _thread_limits(backend, 1 if on_gpu else max(1, min(requested, int(room))))
    try:
        yield from _on_workers(Orders(pack(runner, patches), columns, timeout, limits), works, count)
    except ShippingError as error:
        if timeout is not None or not refresh_compiled(runner):
            raise
        warnings.warn(f"{error} The trials run in this process instead, one at a time.", stacklevel=3)
        yield from in_process(runner, works)


def in_process(runner: Runner, works: Sequence[Work]) -> Batches:
    """The rows of the works, computed here one after another."""
    with keep_global_generators(), runner.conditions():
        for work in works:
            steps = runner.steps(work)
            next(steps)  # the draw
            for cell, outcomes in zip(work.cells, steps, strict=True):
                yield rows_of(cell, work.trials, outcomes)


def _until_workers_pay(runner: Runner, works: Sequence[Work]) -> Generator[list[Finished], None, int]:
    """Compute here while that is quicker than starting workers. Returns the number of works done."""
    global _seconds_without_workers
    fastest = math.inf  # the best guess at the rest, since the largest go first
    with closing(in_process(runner, works)) as batches:
        for done, work in enumerate(works, start=1):
            start = time.perf_counter()
            yield from islice(batches, len(work.cells))
            seconds = time.perf_counter() - start
            if done > 1:  # the first also loads kernels
                fastest = min(fastest, seconds)
                _seconds_without_workers += seconds
                if _seconds_without_workers + fastest * (len(works) - done) > _WORTH_WORKERS:
                    break
    return done


def _thread_limits(backend: Any, workers: int) -> dict[str, str]:
    """Each worker's share of the cores, by joblib's rules."""
    share = str(max(joblib.cpu_count() // workers, 1))
    chosen = backend.inner_max_num_threads
    return {name: str(chosen or os.environ.get(name, share)) for name in backend.MAX_NUM_THREADS_VARS}


def _on_workers(orders: Orders, works: Sequence[Work], count: int) -> Batches:
    waiting = deque(works)
    finished: SimpleQueue[list[Finished] | Future[None]] = SimpleQueue()  # a future says that its thread has ended

    def keep_busy(worker: Worker) -> None:
        size = 1
        least = 1
        batch: list[Work] = []
        while batch := _take(waiting, min(size, len(waiting) // (2 * count) + least), after=batch):
            start = time.perf_counter()
            for rows in worker.run(orders, batch):
                finished.put(rows)
            works_a_second = len(batch) / (time.perf_counter() - start)
            size = max(1, min(_GROWTH * size, int(works_a_second * _BATCH_SECONDS)))
            least = 1 + int(works_a_second * _LAST_BATCH_SECONDS)

    with ExitStack() as stack:
        workers = [stack.enter_context(borrow_worker(orders)) for _ in range(count)]
        threads = stack.enter_context(ThreadPoolExecutor(count))
        try:
            for worker in workers:
                threads.submit(keep_busy, worker).add_done_callback(finished.put)
            for _ in workers:
                while isinstance(arrival := finished.get(), list):
                    yield arrival
                arrival.result()
        except BaseException:
            waiting.clear()
            for worker in workers:
                worker.cancelled = True
                worker.kill()
            raise


def _take(waiting: deque[Work], count: int, after: list[Work]) -> list[Work]:
    """Up to so many works of one grid point. Of a new point only one, since its trials may take far longer."""
    taken: list[Work] = []
    with suppress(IndexError):  # none is left
        taken.append(waiting.popleft())
        while len(taken) < count and after and waiting[0].cells == taken[0].cells == after[0].cells:
            taken.append(waiting.popleft())
    return taken


def _on_cluster(client: Any, orders: Orders, works: Sequence[Work]) -> Batches:
    """Straight through the client: joblib's own collector waits for ever on a task that dask gives up on."""
    from distributed import KilledWorker, as_completed

    # As the result of a task, the orders travel once to each worker, and are made again if one is lost.
    shared = client.submit(lambda: orders, pure=False)
    futures = dict(zip(client.map(_run_isolated, works, orders=shared, pure=False), works, strict=True))
    try:
        for future in as_completed(futures):
            try:
                yield future.result()
            except KilledWorker:
                message = "Crash: every dask worker that took this trial died."
                yield failed_rows(futures[future], orders.columns, message, 0.0)
    finally:
        client.cancel([shared, *futures])


def _run_isolated(work: Work, orders: Orders) -> list[Finished]:
    """On a dask worker, whose threads share modules and generators, and which must outlive a crash."""
    with borrow_worker(orders) as worker:
        return [row for rows in worker.run(orders, [work]) for row in rows]
