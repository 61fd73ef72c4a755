"""Fits several small trials on a device at once, since one alone does not fill it.

Each trial runs its estimator's ordinary code until it asks for an operation, and then the next has its turn. When all
are waiting, those that asked for the same one get it as a single stacked call.

The trials are greenlets on the caller's thread. CuPy's current device, stream and cuBLAS handle belong to a thread, so
new threads would start on device 0 and its default stream, and each would make a handle.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np
from greenlet import getcurrent, greenlet

from linmeta.backends.array.linear.backend import NamespaceBackend, Request
from linmeta.backends.array.linear.operations import Batch
from linmeta.backends.devices import Device
from linmeta.core.arrays import Array

T = TypeVar("T")
Q = TypeVar("Q")
Answer = tuple[list[Array], list[Any]]


class _Question(NamedTuple):
    lane: greenlet
    content: Any
    serve: Callable[[list[Any]], list[Any]]
    kind: Hashable
    most: int


@dataclass(frozen=True, eq=False)
class Lockstep(Device):
    """A device that the trials of one `map` share."""

    _lanes: list[greenlet] = field(default_factory=list, repr=False)
    _waiting: list[_Question] = field(default_factory=list, repr=False)
    _stacked: dict[tuple["LockstepBackend", ...], Batch] = field(default_factory=dict, repr=False)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Lockstep":
        return self

    def map(self, trial: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """``trial(item)`` for all items, side by side."""
        results: dict[int, T] = {}

        def run_trial(number: int) -> None:
            results[number] = trial(items[number])

        try:
            for number in range(len(items)):
                lane = greenlet(run_trial)
                lane.gr_context = copy_context()  # which holds NumPy's handling of floating-point errors
                self._lanes.append(lane)
                lane.switch(number)
            while self._waiting:
                for group in self._take_groups():
                    self._serve(group)
        finally:
            while self._lanes:
                self._lanes.pop().throw()  # after an interrupt, this unwinds the trials that still wait
            self._waiting.clear()
            self._stacked.clear()
        return [results[number] for number in range(len(items))]

    def is_in_trial(self) -> bool:
        """Whether the caller is a trial of a running `map`, and so may `ask`."""
        return getcurrent() in self._lanes

    def ask(self, question: Q, serve: Callable[[list[Q]], list[T]], kind: Hashable, most: int) -> T:
        """``serve([question])[0]``, once every other trial has asked or ended.

        Up to ``most`` questions of one ``kind`` share a call of ``serve``.
        """
        lane = getcurrent()
        self._waiting.append(_Question(lane, question, serve, kind, most))
        assert lane.parent is not None
        answer: T = lane.parent.switch()
        return answer

    def _take_groups(self) -> Iterator[list[_Question]]:
        """The waiting questions, in groups that can be served together."""
        alike = defaultdict(list)
        for question in sorted(self._waiting, key=lambda question: self._lanes.index(question.lane)):
            alike[question.kind].append(question)
        self._waiting.clear()
        for questions in alike.values():
            most = questions[0].most
            for start in range(0, len(questions), most):
                yield questions[start : start + most]

    def _serve(self, group: list[_Question]) -> None:
        lanes = [question.lane for question in group]
        try:
            answers = group[0].serve([question.content for question in group])
        except Exception as error:  # every trial of the group must see it, to record it
            for lane in lanes:
                lane.throw(error)
        else:
            for lane, answer in zip(lanes, answers, strict=True):
                lane.switch(answer)

    def run_stacked(self, questions: list[tuple["LockstepBackend", Request]]) -> list[Answer]:
        """What ``backend.run(request)`` gives for each, where all have one block of one shape."""
        backends, requests = zip(*questions, strict=True)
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

    def run(self, request: Request) -> Answer:
        has_all_shared = all(value is not None for value in request.shared)
        if self.device.is_in_trial() and len(self.plan()[0]) == 1 and has_all_shared and not request.by_row:
            shapes = self.plan()[0][0].numbers.shape, self.width, *(a.shape for a in request.shared)
            kind = request.operation, request.options, shapes
            most = max(1, self.entries // self.entries_of(self.sizes))  # together they keep to one block's budget
            return self.device.ask((self, request), self.device.run_stacked, kind, most)
        return super().run(request)
