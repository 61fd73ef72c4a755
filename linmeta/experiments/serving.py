"""The worker's end of `linmeta.experiments.isolation`: it runs the works that it is sent, and reports each step."""

import math
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple

from numba.core import event

from linmeta.experiments.journal import Journal
from linmeta.experiments.runner import Outcome, Runner, Work
from linmeta.experiments.shipping import Shipment, ShippingError, unpack

WATCH_SECONDS = 1.0  # between looks at whether the process at the other end lives
REPORT_SECONDS = 0.1  # long beside a message, and short enough for a progress bar and a store to keep up
_IDLE_SECONDS = 300  # a worker waits so long for the next sweep, as joblib's do


class Setup(NamedTuple):
    """A packed `Runner`, and the watcher's surroundings as they are now, not as they were when the worker started."""

    shipment: Shipment
    folder: str
    path: list[str]
    environment: dict[str, str]


def serve(connection: Connection, journal: Journal) -> None:
    """Answer each list of works with messages of "steps", or an "error". The first is empty, and means ready."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the watcher decides what Ctrl-C stops
    multiprocessing.current_process().daemon = False  # so that an estimator may start processes
    threading.Thread(target=_end_with_parent, args=(os.getppid(),), daemon=True).start()
    with suppress(EOFError, ConnectionError):
        while connection.poll(_IDLE_SECONDS):
            setup, works, timeout = connection.recv()
            reporter = _Reporter(connection, journal, timeout or math.inf)
            try:
                if setup is not None:
                    runner = _move_in(setup)
                with event.install_listener("numba:compiler_lock", reporter):
                    reporter.follow(runner, works)
            except Exception as error:
                reporter.send_error(error)


class _Reporter(event.Listener):
    """Keeps the journal. A step's clock stands still while numba compiles, which each process does only once."""

    def __init__(self, connection: Connection, journal: Journal, timeout: float) -> None:
        self.connection = connection
        self.journal = journal
        journal.page.step = 0
        journal.clear()
        self.timeout = timeout
        self.next_report = time.monotonic() + REPORT_SECONDS
        self.compilations = 0  # that are under way
        self.compiling_since = 0.0  # when the first of them began
        self.seconds_left = timeout  # at that time
        self.lock = threading.Lock()

    def follow(self, runner: Runner, works: Sequence[Work]) -> None:
        with runner.conditions():
            self._send_steps()
            self._start_clock()
            for work in works:
                for outcomes in runner.steps(work):
                    sys.stdout.flush()
                    self._finish_step(outcomes)
        if self.journal.read():
            self._send_steps()

    def _start_clock(self) -> None:
        now = time.monotonic()
        self.journal.page.start = now
        self.journal.page.deadline = now + self.timeout

    def _finish_step(self, outcomes: list[Outcome]) -> None:
        page = self.journal.page
        entry = pickle.dumps((page.step, outcomes))
        if not self.journal.append(entry):
            self._send_steps(entry)
        elif time.monotonic() >= self.next_report:
            self._send_steps()
        self._start_clock()
        page.step += 1

    def _send_steps(self, unwritten: bytes = b"") -> None:
        self.journal.page.deadline = math.inf  # a wait for the watcher is no step's fault
        self.connection.send(("steps", self.journal.read() + unwritten))
        self.journal.clear()
        self.next_report = time.monotonic() + REPORT_SECONDS

    def send_error(self, error: Exception) -> None:
        """Send an error that stops the sweep, after the steps that came before it."""
        pickled = b""
        with suppress(Exception):
            # Bare, since the caller must recognise it even if a library makes errors pickle their causes.
            pickled = pickle.dumps(ShippingError(*error.args) if isinstance(error, ShippingError) else error)
        self._send_steps()
        self.connection.send(("error", (pickled, traceback.format_exc())))

    def on_start(self, _: event.Event) -> None:
        with self.lock:
            self.compilations += 1
            if self.compilations == 1:
                self.compiling_since = time.monotonic()
                self.seconds_left = self.journal.page.deadline - self.compiling_since
                self.journal.page.deadline = math.inf

    def on_end(self, _: event.Event) -> None:
        with self.lock:
            self.compilations -= 1
            if self.compilations == 0:
                now = time.monotonic()
                self.journal.page.compiling += now - self.compiling_since
                self.journal.page.deadline = now + self.seconds_left


def _move_in(setup: Setup) -> Runner:
    os.chdir(setup.folder)
    sys.path[:] = setup.path
    if setup.environment != dict(os.environ):
        os.environ.clear()
        os.environ.update(setup.environment)
    runner: Runner = unpack(setup.shipment)
    return runner


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(WATCH_SECONDS)
    os._exit(1)
