"""A worker process under watch, so that a crash or a hang costs one fit.

A pool such as joblib's loses every running task when one worker dies, and cannot stop a single task. Here the worker
records each step, so the watcher knows which fit to blame and goes on from the next.
"""

import atexit
import io
import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil
from joblib.externals.loky.backend import get_context

from linmeta.experiments import origins
from linmeta.experiments.journal import Journal
from linmeta.experiments.launch import launch
from linmeta.experiments.runner import Finished, Work, failed_rows, rows_of
from linmeta.experiments.serving import WATCH_SECONDS, Setup
from linmeta.experiments.shipping import Shipment

_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP")  # sent by a scheduler, or by the kernel when memory runs out


@dataclass(frozen=True)
class Orders:
    """What a worker needs for a sweep: the packed `Runner`, and what its watcher must know without unpacking it."""

    shipment: Shipment
    columns: Sequence[str]
    timeout: float | None
    thread_limits: dict[str, str]  # environment variables


class _Lost(Exception):
    """The worker died, of a signal or not, or was stopped because the step ``late`` took too long."""

    def __init__(self, message: str, signal_name: str | None = None, late: int | None = None) -> None:
        super().__init__(message)
        self.signal_name = signal_name
        self.late = late


class _Progress:
    """How far a worker has come. The steps of a work are the draw of its data, and then the fit of each cell."""

    def __init__(self, works: Sequence[Work]) -> None:
        self.works = deque(works)
        self.step = 0  # the number of the next
        self.cells_done: int | None = None  # of the first work, or None while its data is drawn

    def advance(self, entries: bytes) -> list[Finished]:
        """The rows in a journal's entries. A worker that dies as it sends them leaves them in the journal as well."""
        rows = []
        stream = io.BytesIO(entries)
        while stream.tell() < len(entries):
            step, outcomes = pickle.load(stream)
            if step == self.step:
                if self.cells_done is not None:
                    work = self.works[0]
                    rows += rows_of(work.cells[self.cells_done], work.trials, outcomes)
                self._pass_step()
        return rows

    def _pass_step(self) -> None:
        self.step += 1
        self.cells_done = 0 if self.cells_done is None else self.cells_done + 1
        if self.cells_done == len(self.works[0].cells):
            self.works.popleft()
            self.cells_done = None

    def running(self) -> Work:
        """The cells that fail if the next step does: all that wait for a draw, or the one that is fitted."""
        work = self.works[0]
        return work if self.cells_done is None else Work((work.cells[self.cells_done],), work.trials)

    def left(self, skipping: int = 0) -> list[Work]:
        """The works that remain, without so many of the next cells."""
        first, *others = self.works
        cells = first.cells[(self.cells_done or 0) + skipping :]
        return [Work(cells, first.trials), *others] if cells else others


class Worker:
    """One process, which is started when needed and again after each crash."""

    def __init__(self, thread_limits: dict[str, str]) -> None:
        self.thread_limits = thread_limits
        self.journal = Journal()
        self.process: Any = None
        self.loaded: str | None = None  # the name of the shipment that it holds
        self.cancelled = False

    def run(self, orders: Orders, works: Sequence[Work]) -> Iterator[list[Finished]]:
        """The rows of these works as they come. A step that crashes or passes the timeout gives failed rows."""
        second_try = None
        while works and not self.cancelled:
            self._begin(orders, works)
            progress = _Progress(works)
            try:
                while progress.works:
                    yield progress.advance(self._receive(orders.timeout))
                return
            except _Lost as error:
                lost = error
            seconds = time.monotonic() - self.journal.page.start
            yield progress.advance(self._stop_and_salvage())
            if not progress.works:
                return
            blamed = progress.running()
            if lost.late not in (None, progress.step):  # the late step ended just before the worker did
                works = progress.left()
            elif lost.signal_name in _FROM_OUTSIDE and not _overlap(second_try, blamed):
                second_try = blamed
                works = progress.left()
            else:
                yield failed_rows(blamed, orders.columns, str(lost), seconds)
                works = progress.left(skipping=len(blamed.cells))

    def _begin(self, orders: Orders, works: Sequence[Work]) -> None:
        """Hand over the works, and wait until the process is ready for the first."""
        for is_last_try in False, True:  # it may have ended while it was idle
            if self.process is None:
                self._start()
            setup = None
            if self.loaded != orders.shipment.name:
                setup = Setup(orders.shipment, os.getcwd(), sys.path, dict(os.environ) | self.thread_limits)
            try:
                with suppress(OSError):  # the wait that follows finds out why
                    self.connection.send((setup, works, orders.timeout))
                self._receive(None)
                self.loaded = orders.shipment.name
                return
            except _Lost as lost:
                self.stop()
                if is_last_try or self.cancelled:
                    raise RuntimeError(f"A worker could not start. {lost}") from None

    def _start(self) -> None:
        self.connection, their_end = multiprocessing.Pipe()
        arguments = their_end, self.journal
        process = get_context("loky").Process(target=launch, args=arguments, env=self.thread_limits, daemon=True)
        with _starting, their_end:
            host = multiprocessing.current_process()
            was_daemon = host.daemon
            host.daemon = False  # a dask worker is a daemon, and those may not start processes
            try:
                process.start()
            finally:
                host.daemon = was_daemon
        self.process = process

    def _receive(self, timeout: float | None) -> bytes:
        """The journal's entries in the worker's next message."""
        page = self.journal.page
        while True:
            step = page.step  # read before the deadline, which is therefore no earlier step's
            seconds_left = page.deadline - time.monotonic() if timeout else math.inf
            # While numba compiles there is no deadline, and the one that follows is at most a timeout away.
            wait = max(0.0, min(seconds_left, timeout or math.inf, WATCH_SECONDS))
            kind, content = self._next_message(wait)
            if kind == "steps":
                entries: bytes = content
                return entries
            if kind == "error":
                raise _rebuild_error(*content)
            if kind == "closed" or self.cancelled or not (self.process.is_alive() or self.connection.poll()):
                self.process.join(WATCH_SECONDS)
                raise _crash(self.process.exitcode)
            if seconds_left <= 0:
                raise _Lost(f"Timeout: stopped after {timeout:g} s.", late=step)

    def _next_message(self, wait: float) -> tuple[str, Any]:
        try:
            return self.connection.recv() if self.connection.poll(wait) else ("silent", None)
        except (EOFError, OSError):
            return "closed", None

    def _stop_and_salvage(self) -> bytes:
        """The entries that a lost worker left on their way, or in its journal."""
        self.kill()
        self.process.join()
        entries = b""
        while (message := self._next_message(0))[0] == "steps":
            entries += message[1]
        self.stop()
        return entries + self.journal.read()

    def kill(self) -> None:
        """End the process and any that it started. Any thread may call this."""
        process = self.process
        if process is not None and process.is_alive():
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                for member in parent, *parent.children(recursive=True):
                    with suppress(psutil.Error):
                        member.kill()

    def stop(self) -> None:
        self.kill()
        if self.process is not None:
            self.process.join()
            self.connection.close()
        self.process = None
        self.loaded = None


def _overlap(first: Work | None, second: Work) -> bool:
    return first is not None and first.trials == second.trials and first.cells[0] == second.cells[0]


def _crash(exit_code: int | None) -> _Lost:
    if exit_code is None:
        return _Lost("Crash: the worker closed its connection.")
    if exit_code >= 0:
        return _Lost(f"Crash: the worker exited with status {exit_code}.")
    name = {known.value: known.name for known in signal.Signals}.get(-exit_code, f"signal {-exit_code}")
    hint = ", perhaps for lack of memory" if name == "SIGKILL" else ""
    return _Lost(f"Crash: the worker was ended by {name}{hint}.", signal_name=name)


def _rebuild_error(pickled: bytes, report: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:  # its class exists only on the worker, or takes other arguments than it keeps
        error = RuntimeError(report.splitlines()[-1])
    error.add_note(f"On a worker:\n{report}")
    return error


_starting = threading.Lock()
_idle: dict[int, list[tuple[object, Worker]]] = {}  # by process, since a forked child must not use its parent's


def has_idle_workers() -> bool:
    return any(worker.process is not None and worker.process.is_alive() for _, worker in _idle.get(os.getpid(), []))


def seconds_compiling() -> dict[Worker, float]:
    """How long each idle worker has spent in numba's compiler so far."""
    return {worker: worker.journal.page.compiling for _, worker in _idle.get(os.getpid(), [])}


@contextmanager
def borrow_worker(orders: Orders) -> Iterator[Worker]:
    """A worker from an earlier sweep, with its libraries imported and its kernels loaded, or else a new one."""
    idle = _idle.setdefault(os.getpid(), [])
    setting = orders.thread_limits, origins.reloads()
    worker = None
    with suppress(IndexError):
        while worker is None:
            its_setting, candidate = idle.pop()
            if its_setting == setting:
                worker = candidate
            else:
                candidate.stop()
    worker = worker or Worker(orders.thread_limits)
    try:
        yield worker
    except BaseException:
        worker.stop()
        raise
    if worker.cancelled:
        worker.stop()
    else:
        idle.append((setting, worker))


@atexit.register
def _dismiss_workers() -> None:
    """Let them end by themselves and release what they hold, before multiprocessing terminates them."""
    workers = [worker for _, worker in _idle.pop(os.getpid(), []) if worker.process is not None]
    for worker in workers:
        worker.connection.close()
    for worker in workers:
        worker.process.join(WATCH_SECONDS)
