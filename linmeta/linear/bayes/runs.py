"""The rows of a random-effects fit, a run of tasks at a time.

With few features, a handful of vectors as long as y would outweigh X. So a long table's centred targets and residuals
exist for one run at a time. A short or wide table is a single run.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from linmeta.backends.cpu.linear.backend import CompiledBackend
from linmeta.backends.linear import Backend, Marginal
from linmeta.core.arrays import Array
from linmeta.linear.algebra import long_dot

_LONG = 2**19  # rows; the vectors of fewer take little memory, and runs would cost time
_WIDE = 640  # bytes of a row of X, beside which the vectors are small
_RUNS = 24  # with more, their overhead would show; with fewer, their vectors
_COPY_GAIN = 10  # how many times fewer rows a compressed copy of all runs must have
_FAR = 1e3  # standard deviations: a level beyond would take digits from the residuals


class Run(NamedTuple):
    """Consecutive tasks, and a back end on them alone."""

    tasks: slice
    backend: Backend


def task_ranges(backend: Backend) -> list[slice]:
    """The tasks of each run. Only rows that lie in order in the host's memory can be cut without a copy."""
    tasks = backend.tasks
    rows, d = tasks.X.shape
    can_be_cut = isinstance(backend, CompiledBackend) and tasks.order is None
    if not can_be_cut or rows < _LONG or d * tasks.dtype.itemsize > _WIDE:
        return [slice(0, len(tasks))]
    cuts = np.unique(tasks.offsets.searchsorted(np.arange(1, _RUNS) * rows // _RUNS))
    return _slices(cuts[tasks.offsets[cuts] < rows].tolist(), len(tasks))


def _slices(cuts: list[int], count: int) -> list[slice]:
    return [slice(first, last) for first, last in pairwise([0, *cuts, count])]


def on_tasks(backend: Backend, tasks: slice) -> Backend:
    """A back end on one of `task_ranges`, which shares the data."""
    return backend if tasks.stop - tasks.start == len(backend.tasks) else backend.on(backend.tasks.between(tasks))


class Runs:
    """A back end's tasks with a level taken from y.

    Parameters
    ----------
    backend : Backend
    level : float
        It must be 0 without an intercept.
    compress : bool
        Whether the passes of the likelihood may run on compressed tasks.
    dropped : ndarray of int, optional
        Rows to leave out, numbered in task order and rising. Their tasks stay, though they may become empty.
    hold : bool
        Whether to make each run once and keep it. That is the rule for a single run.
    """

    def __init__(
        self, backend: Backend, level: float, compress: bool, dropped: Array | None = None, hold: bool = False
    ) -> None:
        self.backend = backend
        self.level = level
        self.compress = compress
        self._dropped = dropped
        self._ranges = task_ranges(backend)
        self.sizes = backend.sizes
        if dropped is not None:
            self.sizes = backend.sizes - np.diff(dropped.searchsorted(backend.tasks.offsets))
            starts = [tasks.start for tasks in self._ranges if self.sizes[tasks].any()]  # an empty run joins another
            self._ranges = _slices(starts[1:], len(self.sizes))
        self.is_split = len(self._ranges) > 1
        self.rows = int(self.sizes.sum())
        self.mean_square = sum(long_dot(y, y) for y in map(self._targets, self._ranges)) / self.rows
        hold = hold or not self.is_split or level**2 > _FAR**2 * self.mean_square
        self._held = [self._run(tasks) for tasks in self._ranges] if hold else None

    def without(self, dropped: Array) -> "Runs":
        """The other rows. A run is copied for each pass, unless they are `held`."""
        return Runs(self.backend, self.level, self.compress, dropped)

    def held(self) -> "Runs":
        return self if self._held else Runs(self.backend, self.level, self.compress, self._dropped, hold=True)

    def uncompressed(self) -> "Runs":
        return Runs(self.backend, self.level, False, self._dropped, hold=bool(self._held))

    def _kept(self, tasks: slice) -> Array | None:
        """A mask of the rows of some tasks that are not dropped, or None for all."""
        if self._dropped is None:
            return None
        start, stop = self.backend.tasks.offsets[[tasks.start, tasks.stop]]
        kept = np.ones(stop - start, bool)
        kept[self._dropped[slice(*self._dropped.searchsorted([start, stop]))] - start] = False
        return None if kept.all() else kept

    def _targets(self, tasks: slice) -> Array:
        offsets = self.backend.tasks.offsets
        y = self.backend.tasks.targets[offsets[tasks.start] : offsets[tasks.stop]]
        kept = self._kept(tasks)
        return (y if kept is None else y[kept]) - self.level

    def _run(self, tasks: slice) -> Run:
        backend = on_tasks(self.backend, tasks)
        if (kept := self._kept(tasks)) is not None:
            backend = backend.on_rows(np.flatnonzero(kept))
        return Run(tasks, backend.with_targets(self._targets(tasks)))

    def __iter__(self) -> Iterator[Run]:
        return iter(self._held or map(self._run, self._ranges))

    @cached_property
    def _compressed(self) -> dict[int, Run]:
        """The runs that compression shortens, by their positions."""
        for_few_passes = self._dropped is not None and not self._held
        too_large = self.is_split and _COPY_GAIN * np.minimum(self.sizes, self.backend.width + 1).sum() > self.rows
        if not self.compress or for_few_passes or too_large:
            return {}
        shortened = {}
        for position, (tasks, backend) in enumerate(self):
            if (short := backend.compressed()) is not backend:
                detached = short.on(short.tasks)  # so that it does not keep the run's targets alive
                detached.all_counts = detached.counts = short.counts
                shortened[position] = Run(tasks, detached)
        return shortened

    @property
    def is_compressed(self) -> bool:
        return bool(self._compressed)

    def short(self) -> Iterator[Run]:
        """The runs, compressed where that pays."""
        for position, tasks in enumerate(self._ranges):
            yield self._compressed.get(position) or (self._held[position] if self._held else self._run(tasks))

    def marginal(self, model: Array, variance: float) -> Marginal:
        """`Backend.marginal` on all runs."""
        if not self.is_split:
            return next(self.short()).backend.marginal(model, variance)
        if not (self._held or self._compressed) and self._dropped is None:  # one pass, with the level in the mean
            raised = model.copy()
            raised[-1, -1] += self.level
            return self.backend.marginal(raised, variance)
        means = np.zeros((len(self.sizes), model.shape[1] - 1))
        sums = []
        for tasks, backend in self.short():
            means[tasks], _, *own_sums = backend.marginal(model, variance)
            sums.append(own_sums)
        return Marginal._make([means, None, *map(sum, zip(*sums, strict=True))])


def shared_prediction(backend: Backend, coefficients: Array) -> Array:
    """``X @ coefficients`` in task order, for coefficients of shape (width, 1)."""
    return backend.predict(coefficients, np.ones((1, 1)), np.zeros(len(backend.sizes), int))


class Residuals:
    """Each run with its residuals, as often as they are asked for. Those of a single run are computed only once."""

    def __init__(self, runs: Runs, predict: Callable[[Run], Array]) -> None:
        self.runs = runs
        self._predict = predict
        self._held = None if runs.is_split else list(map(self._with_residuals, runs))

    def _with_residuals(self, run: Run) -> tuple[Run, Array]:
        fitted = self._predict(run)
        return run, np.subtract(run.backend.tasks.targets, fitted, out=fitted)

    def __iter__(self) -> Iterator[tuple[Run, Array]]:
        return iter(self._held or map(self._with_residuals, self.runs))

    def by_task(self, power: int) -> Array:
        """Each task's sum of a power of its residuals."""
        sums = np.zeros(len(self.runs.sizes))
        for run, residuals in self:
            sums[run.tasks] = task_sums(run.backend, residuals**power)
        return sums


def task_sums(backend: Backend, values: Array) -> Array:
    """Each task's sum of values that are given for all rows, in task order."""
    present = backend.sizes > 0
    sums = np.zeros(len(present))
    sums[present] = np.add.reduceat(values, backend.starts[present])
    return sums
