"""The array-namespace back end: the operations of `operations`, block by block, on NumPy or CuPy."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from linmeta.backends.array.linear import operations
from linmeta.backends.devices import HOST, Device
from linmeta.backends.linear import Backend, DeviceArray, Marginal, Pass
from linmeta.core.arrays import Array, on_gpu, scattered
from linmeta.data import Tasks

# Blocks fit the cache on the host, and fill a GPU.
_HOST_ENTRIES, _GPU_ENTRIES = 2**18, 2**28
# An entry of a block is allowed this much of a GPU's free memory, since temporaries come to several times its size.
_BYTES_AN_ENTRY = 128
# On a GPU each task counts as this many more entries. cuSOLVER's batched eigh takes about 1,030 numbers of workspace a
# matrix, so it stays within a quarter of the allowance. It fails past 2**21 matrices, and a block has at most 2**20.
_ENTRIES_A_TASK = 256


class Block(NamedTuple):
    """Tasks of similar size, padded to one length."""

    members: DeviceArray  # (b,) positions among the chosen tasks
    numbers: Array  # (b, m) rows in task order
    rows: Any  # a slice of X if the tasks fill one, else (b * m,) indices into X
    present: DeviceArray
    y: DeviceArray


class Request(NamedTuple):
    """An operation of `operations`, with its arguments."""

    operation: Callable[..., operations.Results]
    shared: tuple[Any, ...] = ()  # on the host
    by_task: tuple[Any, ...] = ()  # on the device
    by_row: tuple[Array, ...] = ()  # on the host, in task order
    options: tuple[tuple[str, bool], ...] = ()
    fetched: int = 0  # how many of the last per-task results come to the host with the sums


class NamespaceBackend(Backend):
    """Operations on a `Device`. Each waits for it at most once. An X too large for it goes through in blocks."""

    def __init__(self, tasks: Tasks, intercept: bool = False, device: Device = HOST) -> None:
        self.device = device
        free = device.free_bytes()
        self.entries = _HOST_ENTRIES if device.xp is np else int(max(1, min(_GPU_ENTRIES, free / _BYTES_AN_ENTRY)))
        self.resident = on_gpu(tasks.X) or tasks.X.nbytes < free / 2
        self.X = device.put(tasks.X) if self.resident else tasks.X
        super().__init__(tasks, intercept)

    def on(self, tasks: Tasks) -> Backend:
        return type(self)(tasks, self.intercept, self.device)

    def to_device(self, array: Array) -> DeviceArray:
        return self.device.put(array)

    def _choose(self, chosen: Array) -> None:
        super()._choose(chosen)
        self._plan: tuple[list[Block], Any] | None = None

    def entries_of(self, sizes: Array) -> int:
        """What a block of tasks of these sizes counts against the budget of ``entries``."""
        workspace = 0 if self.device.xp is np else _ENTRIES_A_TASK
        return len(sizes) * (max(1, int(sizes.max())) * self.width + workspace)

    def plan(self) -> tuple[list[Block], Any]:
        """The blocks, and the indices that put their joined results back in the chosen order."""
        if self._plan is None:
            # Sizes in a class differ by under a factor of sqrt(2), which bounds the padding.
            classes = np.ceil(2 * np.log2(np.maximum(self.sizes, 1)))
            groups: list[Array] = []
            for size_class in np.unique(classes):
                members = np.flatnonzero(classes == size_class)
                entries = self.entries_of(self.sizes[members])
                groups += np.array_split(members, min(len(members), 1 + entries // self.entries))
            self._plan = [self._block(g) for g in groups], self.to_device(np.argsort(np.concatenate(groups)))
        return self._plan

    def _block(self, members: Array) -> Block:
        sizes = self.sizes[members, None]
        order = self.tasks.order
        present = np.arange(max(sizes.max(), 1)) < sizes
        index = np.where(present, self.starts[members, None] + np.arange(present.shape[1]), 0)
        y = np.zeros(index.shape) if self.tasks.y is None else np.where(present, self.tasks.y[index], 0.0)
        rows: Any = index.ravel() if order is None else order[index.ravel()]
        if (np.diff(rows) == 1).all():
            rows = slice(int(rows[0]), int(rows[-1]) + 1)
        elif self.resident:
            rows = self.to_device(rows)
        return Block(self.to_device(members), index, rows, self.to_device(present * 1.0), self.to_device(y))

    def _features(self, rows: Any) -> Any:
        xp = self.device.xp
        gather = self.resident and not isinstance(rows, slice)
        X = xp.take(self.X, rows, axis=0) if gather else self.to_device(self.X[rows, :])
        return xp.concatenate([X, xp.ones_like(X[:, :1])], axis=1) if self.intercept else X

    def batch(self, block: Block) -> operations.Batch:
        X = self.device.xp.reshape(self._features(block.rows), (*block.numbers.shape, self.width))
        return operations.Batch(self.device.xp, X, block.y, block.present)

    def run(self, request: Request) -> tuple[list[Array], list[Any]]:
        """An operation's sums over all blocks, on the host, and its results for each task."""
        xp = self.device.xp
        blocks, back = self.plan()
        shared = [None if value is None else self.to_device(value) for value in request.shared]
        sums: tuple[Any, ...] = ()
        parts = []
        for block in blocks:
            given = [xp.take(values, block.members, axis=0) for values in request.by_task]
            given += [self.to_device(values[block.numbers]) for values in request.by_row]
            terms, results = request.operation(self.batch(block), *shared, *given, **dict(request.options))
            sums = tuple(a + b for a, b in zip(sums, terms, strict=True)) if sums else terms
            parts.append(results)
        joined = [xp.take(xp.concatenate(list(part)), back, axis=0) for part in zip(*parts, strict=True)]
        staying = len(joined) - request.fetched
        return self.device.get_all(*sums, *joined[staying:]) if sums else [], joined[:staying]

    def _chunks(self) -> Iterator[tuple[slice, Any]]:
        """Runs of X's rows, in float64."""
        xp = self.device.xp
        count = self.X.shape[0]
        step = max(256, self.entries // (2 * self.width))
        for start in range(0, count, step):
            run = slice(start, min(count, start + step))
            yield run, xp.asarray(self._features(run), dtype=xp.float64)

    def _in_stored_order(self, values: Array) -> Array:
        return values if self.tasks.order is None else scattered(values, self.tasks.order)

    def column_squares(self) -> Array:
        with np.errstate(over="ignore"):
            total = sum(self.device.xp.sum(rows * rows, axis=0) for _, rows in self._chunks())
        return self.to_host(total)[: self.tasks.n_features]

    def cross(self) -> Array:
        return self.run(Request(operations.cross))[0][0]

    def cross_squares(self, weights: Array, transform: Array | None = None) -> tuple[Array, Array]:
        total, squares = self.run(Request(operations.cross_squares, (transform,), (self.to_device(weights),)))[0]
        return total, squares

    def row_moment(self, weights: Array | None = None, transform: Array | None = None) -> Array:
        roots = None if weights is None else self.to_device(np.sqrt(self._in_stored_order(weights))[:, None])
        mapping = None if transform is None else self.to_device(transform)
        total: Any = 0.0
        for run, rows in self._chunks():
            rows = rows if mapping is None else rows @ mapping
            rows = rows if roots is None else rows * roots[run, :]
            total = total + rows.T @ rows
        return self.to_host(total)

    def task_moment(self, weights: Array, transform: Array | None = None) -> Array:
        return self.run(Request(operations.task_moment, (transform,), (self.to_device(weights),)))[0][0]

    def moment_product(self, P: Array, row_weights: Array, task_weights: Array) -> Array:
        request = Request(operations.moment_product, (P,), (self.to_device(task_weights),), (row_weights,))
        return self.run(request)[0][0]

    def solve(self, U: Array) -> DeviceArray:
        return self.run(Request(operations.solve, (U,)))[1][0]

    def least_squares(self, U: Array, split: bool = False, select: bool = False) -> Pass:
        options = ("split", split), ("select", select)
        request = Request(operations.least_squares, (U,), options=options, fetched=int(select))
        (loss, descent, curvature, *kept), (V,) = self.run(request)
        return Pass(V, float(loss), descent, curvature, kept[0] > 0 if select else None)

    def joint_descent(self, U: Array, V: DeviceArray) -> Pass:
        (loss, descent, curvature), (V_descent,) = self.run(Request(operations.joint_descent, (U,), (V,)))
        return Pass(V_descent, float(loss), descent, curvature)

    def normal_product(self, P: Array, V: DeviceArray) -> Array:
        return self.run(Request(operations.normal_product, (P,), (V,)))[0][0]

    def marginal(self, model: Array, variance: float, covariances: bool = False) -> Marginal:
        request = Request(operations.marginal, (model, np.asarray(variance)), options=(("covariances", covariances),))
        sums, posterior = self.run(request)
        return Marginal._make([posterior[0], posterior[-1] if covariances else None, *sums[:5], *map(float, sums[5:])])

    def weighted_marginal(self, model: Array, variance: float, weights: Array) -> Marginal:
        request = Request(operations.weighted_marginal, (model, np.asarray(variance)), (self.to_device(weights),))
        sums = self.run(request)[0]
        return Marginal._make([None, None, *sums[:5], *map(float, sums[5:])])

    def deviances(self, model: Array, variance: float) -> Array:
        return self.to_host(self.run(Request(operations.deviances, (model, np.asarray(variance))))[1][0])

    def predict(self, U: Array, V: Array, positions: Array) -> Array:
        xp = self.device.xp
        basis = self.to_device(U)
        table = self.to_device(V)
        owners = self.to_device(self._in_stored_order(np.repeat(positions, self.tasks.sizes)))
        with np.errstate(invalid="ignore", over="ignore"):
            parts = [xp.sum((X @ basis) * xp.take(table, owners[run], axis=0), axis=1) for run, X in self._chunks()]
        values = self.to_host(xp.concatenate(parts))
        return values if self.tasks.order is None else values[self.tasks.order]
