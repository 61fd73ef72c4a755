"""A worker process under watch, so that a crash or a hang costs one fit.

A pool such as joblib's loses every running task when one worker dies, and cannot stop a single task. Here the worker
reports each step, so the watcher knows which fit to blame and goes on from the next.
"""

import atexit
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import psutil
from joblib.externals.loky.backend import get_context
from numba.core import event

from linmeta.experiments import origins
from linmeta.experiments.runner import Finished, Work, failed_result
from linmeta.experiments.shipping import Shipment, ShippingError, unpack

_IDLE_SECONDS = 300  # a worker waits so long for the next sweep, as joblib's do
_WATCH_SECONDS = 1.0  # between looks at whether the process at the other end lives
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP")  # sent by a scheduler, or by the kernel when memory runs out


@dataclass(frozen=True)
class Orders:
    """What a worker needs for a sweep: the packed `Runner`, and what its watcher must know without unpacking it."""

    shipment: Shipment
    columns: Sequence[str]
    timeout: float | None
    thread_limits: dict[str, str]  # environment variables


class _Lost(Exception):
    """The worker died, or was stopped for taking too long."""


class Worker:
    """One process, which is started when needed and again after each crash."""

    def __init__(self, thread_limits: dict[str, str]) -> None:
        self.thread_limits = thread_limits
        self.process: Any = None
        self.loaded: str | None = None  # the name of the shipment that it holds
        self.cancelled = False

    def run(self, orders: Orders, works: Sequence[Work]) -> Iterator[list[Finished]]:
        """The rows of these works as they come. A step that crashes or passes the timeout gives failed rows."""
        left = deque(works)
        second_try = None
        while left and not self.cancelled:
            self._begin(orders, list(left))
            try:
                while left:
                    start = time.perf_counter()
                    blamed = left[0]  # all its cells, while the data is drawn
                    self._receive(orders.timeout)
                    for cell in blamed.cells:
                        start = time.perf_counter()
                        blamed = left[0]._replace(cells=(cell,))
                        yield self._receive(orders.timeout)
                        _drop(left, blamed)
            except _Lost as lost:
                if any(name in str(lost) for name in _FROM_OUTSIDE) and not _overlap(second_try, blamed):
                    second_try = blamed
                    continue
                result = failed_result(orders.columns, str(lost), time.perf_counter() - start)
                yield [Finished(cell, trial, result, False) for cell in blamed.cells for trial in blamed.trials]
                _drop(left, blamed)

    def _begin(self, orders: Orders, works: list[Work]) -> None:
        """Hand over the works, and wait until the process is ready for the first."""
        for is_last_try in False, True:  # it may have ended while it was idle
            if self.process is None:
                self._start()
            setup = None
            if self.loaded != orders.shipment.name:
                setup = orders.shipment, os.getcwd(), sys.path, dict(os.environ) | self.thread_limits
            try:
                with suppress(OSError):  # the wait that follows finds out why
                    self.connection.send((setup, works, orders.timeout is not None))
                self._receive(None)
                self.loaded = orders.shipment.name
                return
            except _Lost as lost:
                if is_last_try or self.cancelled:
                    raise RuntimeError(f"A worker could not start. {lost}") from None

    def _start(self) -> None:
        self.connection, their_end = multiprocessing.Pipe()
        process = get_context("loky").Process(target=_serve, args=(their_end,), env=self.thread_limits, daemon=True)
        with _starting, their_end:
            host = multiprocessing.current_process()
            was_daemon = host.daemon
            host.daemon = False  # a dask worker is a daemon, and those may not start processes
            try:
                process.start()
            finally:
                host.daemon = was_daemon
        self.process = process

    def _receive(self, timeout: float | None) -> Any:
        """The next step's rows. The clock stands still while numba compiles, which each process does only once."""
        spent = 0.0
        is_compiling = False
        content: Any
        while True:
            is_timed = timeout is not None and not is_compiling
            start = time.perf_counter()
            wait = min(_WATCH_SECONDS, max(timeout - spent, 0)) if timeout and is_timed else _WATCH_SECONDS
            try:
                kind, content = self.connection.recv() if self.connection.poll(wait) else ("silent", None)
            except (EOFError, OSError):
                kind, content = "closed", None
            spent += time.perf_counter() - start if is_timed else 0
            if kind == "rows":
                return content
            if kind == "compiling":
                is_compiling = content
            elif kind == "error":
                raise _rebuild_error(*content)
            elif kind == "closed" or self.cancelled or not (self.process.is_alive() or self.connection.poll()):
                self.process.join(_WATCH_SECONDS)
                code = self.process.exitcode
                self.stop()
                raise _Lost(f"Crash: the worker {_describe_exit(code)}.")
            elif timeout is not None and spent >= timeout:
                self.stop()
                raise _Lost(f"Timeout: stopped after {timeout:g} s.")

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


def _drop(left: deque[Work], done: Work) -> None:
    """Take finished cells off the first work."""
    work = left.popleft()
    if rest := work.cells[len(done.cells) :]:
        left.appendleft(work._replace(cells=rest))


def _overlap(first: Work | None, second: Work) -> bool:
    return first is not None and first.trials == second.trials and first.cells[0] == second.cells[0]


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "closed its connection"
    if code >= 0:
        return f"exited with status {code}"
    name = {own.value: own.name for own in signal.Signals}.get(-code, f"signal {-code}")
    return f"was ended by {name}" + (", perhaps for lack of memory" if name == "SIGKILL" else "")


def _rebuild_error(pickled: bytes, report: str) -> BaseException:
    try:
        error: BaseException = pickle.loads(pickled)
    except Exception:  # its class exists only on the worker, or takes other arguments than it keeps
        error = RuntimeError(report.splitlines()[-1])
    error.add_note(f"On a worker:\n{report}")
    return error


_starting = threading.Lock()
_idle: dict[int, list[tuple[object, Worker]]] = {}  # by process, since a forked child must not use its parent's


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
        worker.process.join(_WATCH_SECONDS)


# The rest runs on the worker.


class _CompilerWatch(event.Listener):
    """Tells the watcher when numba starts and stops compiling, or loading from its cache."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.depth = 0
        self.lock = threading.Lock()

    def on_start(self, _: event.Event) -> None:
        with self.lock:
            self.depth += 1
            if self.depth == 1:
                self.connection.send(("compiling", True))

    def on_end(self, _: event.Event) -> None:
        with self.lock:
            self.depth -= 1
            if self.depth == 0:
                self.connection.send(("compiling", False))


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the watcher decides what Ctrl-C stops
    multiprocessing.current_process().daemon = False  # so that an estimator may start processes
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while connection.poll(_IDLE_SECONDS):
            setup, works, is_timed = connection.recv()
            try:
                if setup is not None:
                    runner = _move_in(*setup)
                watch = event.install_listener("numba:compiler_lock", _CompilerWatch(connection))
                with runner.conditions(), watch if is_timed else nullcontext():
                    connection.send(("rows", []))
                    for work in works:
                        for rows in runner.steps(work):
                            sys.stdout.flush()
                            connection.send(("rows", rows))
            except Exception as error:
                pickled = b""
                with suppress(Exception):
                    # Bare, since the caller must recognise it even if a library makes errors pickle their causes.
                    pickled = pickle.dumps(ShippingError(*error.args) if isinstance(error, ShippingError) else error)
                connection.send(("error", (pickled, traceback.format_exc())))


def _move_in(shipment: Shipment, folder: str, path: list[str], environment: dict[str, str]) -> Any:
    """Take on the watcher's surroundings as they are now, and not as they were when this process started."""
    os.chdir(folder)
    sys.path[:] = path
    if environment != dict(os.environ):
        os.environ.clear()
        os.environ.update(environment)
    return unpack(shipment)


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(_WATCH_SECONDS)
    os._exit(1)
