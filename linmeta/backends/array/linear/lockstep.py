"""Fits several small trials on a device at once, since one alone does not fill it.

Each trial runs its estimator's ordinary code on its own thread. When all are waiting for an operation, those that
asked for the same one get it as a single stacked call.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from linmeta.backends.array.linear.backend import NamespaceBackend, Request
from linmeta.backends.array.linear.operations import Batch
from linmeta.backends.devices import Device
from linmeta.core.arrays import Array

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Lockstep(Device):
    """A device that the trials of one `map` share."""

    _lock: threading.Lock = field(default_factory=threading.Lock, repr=False)
    _running: set[int] = field(default_factory=set, repr=False)
    _waiting: list[tuple["LockstepBackend", Request, Future]] = field(default_factory=list, repr=False)
    _stacked: dict[tuple["LockstepBackend", ...], Batch] = field(default_factory=dict, repr=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Lockstep":
        return self

    def map(self, trial: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """``trial(item)`` for all items, side by side."""
        self._running.update(range(len(items)))

        def lane(number: int) -> T:
            try:
                return trial(items[number])
            finally:
                with self._lock:
                    self._running.remove(number)
                    self._serve_if_all_wait()

        with ThreadPoolExecutor(len(items)) as pool:
            results = list(pool.map(lane, range(len(items))))
        self._stacked.clear()
        return results

    def ask(self, backend: "LockstepBackend", request: Request) -> tuple[list[Array], list[Any]]:
        answer: Future = Future()
        with self._lock:
            self._waiting.append((backend, request, answer))
            self._serve_if_all_wait()
        return answer.result()

    def _serve_if_all_wait(self) -> None:
        if len(self._waiting) < len(self._running):
            return
        groups = defaultdict(list)
        for backend, request, answer in sorted(self._waiting, key=lambda entry: id(entry[0])):
            shapes = backend.plan()[0][0].numbers.shape, backend.width, *(a.shape for a in request.shared)
            groups[request.operation, request.options, shapes].append((backend, request, answer))
        self._waiting.clear()
        for group in groups.values():
            backends, requests, answers = zip(*group, strict=True)
            try:
                for answer, result in zip(answers, self._run_stacked(backends, requests), strict=True):
                    answer.set_result(result)
            except Exception as error:  # every trial of the group must wake, to record it
                for answer in answers:
                    answer.set_exception(error)

    def _run_stacked(self, backends: tuple["LockstepBackend", ...], requests: tuple[Request, ...]) -> list[Any]:
        xp = self.xp
        first = requests[0]
        if backends not in self._stacked:
            self._stacked.clear()
            batches = [backend.batch(backend.plan()[0][0])[1:] for backend in backends]
            self._stacked[backends] = Batch(xp, *(xp.stack(list(part)) for part in zip(*batches, strict=True)))
        shared = [self.put(np.stack(part)) for part in zip(*(request.shared for request in requests), strict=True)]
        by_task = [xp.stack(list(part)) for part in zip(*(request.by_task for request in requests), strict=True)]
        sums, results = first.operation(self._stacked[backends], *shared, *by_task, **dict(first.options))
        staying = len(results) - first.fetched
        fetched = self.get_all(*sums, *results[staying:]) if sums else []
        return [([a[i] for a in fetched], [a[i, ...] for a in results[:staying]]) for i in range(len(requests))]


class LockstepBackend(NamespaceBackend):
    """The array-namespace back end, which hands its passes to a `Lockstep` if they take a single block."""

    device: Lockstep

    def run(self, request: Request) -> tuple[list[Array], list[Any]]:
        if len(self.plan()[0]) > 1 or request.by_row or any(value is None for value in request.shared):
            return super().run(request)
        return self.device.ask(self, request)
