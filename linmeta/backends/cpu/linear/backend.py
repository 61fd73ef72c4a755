"""The numba back end: fused kernels over fixed blocks of tasks, on threads."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from linmeta.backends.array.linear.backend import NamespaceBackend
from linmeta.backends.codegen.tiles import TILE_ROWS
from linmeta.backends.cpu.linear import moments
from linmeta.backends.cpu.linear.least_squares import GRADIENT, SELECT, SOLVE, SPLIT, fit_tasks
from linmeta.backends.cpu.linear.likelihood import marginal_pass
from linmeta.backends.cpu.linear.passes import LINE, Spans
from linmeta.backends.cpu.linear.residuals import predict_tasks, residual_pass
from linmeta.backends.linear import Backend, Marginal, Pass
from linmeta.core.arrays import Array, read_only
from linmeta.core.threads import default_threads, run_shares, share_out
from linmeta.data import Tasks

_BLOCK_WORK = 2**17  # about 30 microseconds, in entries of X
_MOST_BLOCKS = 64
_BLOCKS_A_THREAD = 2
_ROW_COST, _TASK_COST = 16, 512  # beside the entries of X, and in their units
_MOMENT_WORK = 2**23  # products that are worth a thread
_CROSS_ENTRIES = 2**19  # of the tasks' X_i' y_i that are held at a time
_IN_ORDER = read_only(np.empty(0, np.int64))
_UNWEIGHTED = read_only(np.ones(1))
_NO_WEIGHTS = read_only(np.empty(0))
_NO_DEVIANCES = np.empty(0)
_NO_TARGETS, _NO_FLAGS = read_only(np.empty(0)), np.empty(0, bool)


class CompiledBackend(Backend):
    """Operations as numba kernels. Results are the same, bit for bit, on any number of threads."""

    def __init__(self, tasks: Tasks, intercept: bool = False, n_threads: int | None = None) -> None:
        self.n_threads = n_threads or default_threads()
        self.order = _IN_ORDER if tasks.order is None else read_only(tasks.order.astype(np.int64, copy=False))
        super().__init__(tasks, intercept)

    def on(self, tasks: Tasks) -> Backend:
        return CompiledBackend(tasks, self.intercept, self.n_threads)

    def _choose(self, chosen: Array) -> None:
        super()._choose(chosen)
        d = self.tasks.n_features
        work = (self.sizes * (d + _ROW_COST) + _TASK_COST).cumsum()
        total = int(work[-1])
        # A block has its own d x r sums, so it must hold many more than r rows. An even count suits two threads.
        count = max(1, min(total // max(_BLOCK_WORK, 512 * d), _MOST_BLOCKS, len(chosen)) // 2 * 2)
        inner = work.searchsorted(np.arange(1, count) * (total / count), side="right").tolist() if count > 1 else []
        self.blocks = np.array([0, *inner, len(chosen)])
        self.n_blocks = count
        self.shares = max(1, min(self.n_threads, count, total // (_BLOCKS_A_THREAD * _BLOCK_WORK)))
        # Long passes go in several pieces a thread, so that a delayed thread holds up less.
        self.pieces = max(1, min(8, total // (16 * _BLOCK_WORK * self.shares)))

    def _over_blocks(self, work: Callable[[int, int], object]) -> None:
        if self.shares == 1:  # the smallest passes take a few microseconds, so even a call counts
            work(0, self.n_blocks)
        else:
            share_out(work, self.n_blocks, self.shares, self.pieces)

    def _over_tasks(self, work: Callable[[slice], object]) -> None:
        self._over_blocks(lambda first, last: work(slice(self.blocks[first], self.blocks[last])))

    def _spans(self, first: int, last: int) -> Spans:
        return self.order, self.starts, self.sizes, self.counts, self.blocks[first : last + 1]

    def _transposed(self, U: Array) -> Array:
        return U[: self.tasks.n_features].T.astype(np.float64, "C")

    def compressed(self) -> Backend:
        tasks = self.tasks
        sizes = np.minimum(self.sizes, self.width + 1)
        # The copy must be small beside X, and cost less than the passes that it saves.
        if 6 * sizes.sum() > self.sizes.sum() or self.width > 600 or tasks.X.size < _BLOCK_WORK:
            return self
        offsets = np.concatenate(([0], np.cumsum(sizes)))
        X = np.empty((offsets[-1], self.width), tasks.X.dtype)
        y = np.empty(offsets[-1])
        noise = 16 * float(np.finfo(X.dtype).eps)

        def work(run: slice) -> None:
            spans = self.order, self.starts[run], self.sizes[run], offsets[run]
            moments.compress_tasks(tasks.X, tasks.targets, *spans, noise, X, y)

        self._over_tasks(work)
        short = replace(tasks, X=read_only(X), y=read_only(y), offsets=offsets, order=None)
        other = CompiledBackend(short, n_threads=self.n_threads)
        other.all_counts = other.counts = self.counts
        return other

    def column_squares(self) -> Array:
        n, d = self.tasks.X.shape
        count = self.n_blocks
        joined = -(-256 // d)  # short rows are joined, to fill the vectors
        long = self.tasks.X[: n - n % joined].reshape(-1, joined * d)
        rest = self.tasks.X[n - n % joined :]
        sums = np.zeros((count, joined * d + 2 * LINE))[:, : joined * d]  # apart, so that threads share no line

        def work(first: int, last: int) -> None:
            for b in range(first, last):
                moments.add_column_squares(long[len(long) * b // count : len(long) * (b + 1) // count], sums[b])

        self._over_blocks(work)
        moments.add_column_squares(rest, sums[0, :d])
        return sums.reshape(count, joined, d).sum(axis=(0, 1))

    def _crosses(self, starts: Array, sizes: Array) -> Array:
        """``X_i' y_i`` for some runs of rows."""
        tasks = self.tasks
        out = np.zeros((len(starts), self.width))

        def work(first: int, last: int) -> None:
            spans = self.order, starts[first:last], sizes[first:last]
            moments.cross_products(tasks.X, tasks.targets, *spans, out[first:last])

        share_out(work, len(starts), min(self.shares, len(starts)))
        return out

    def cross(self) -> Array:
        cuts = np.linspace(0, len(self.tasks.X), self.n_blocks + 1).astype(np.int64)
        return self._crosses(cuts[:-1], np.diff(cuts)).sum(axis=0)

    def cross_squares(self, weights: Array, transform: Array | None = None) -> tuple[Array, Array]:
        step = max(256, _CROSS_ENTRIES // self.width)
        size = self.width if transform is None else transform.shape[1]
        total, squares = np.zeros((2, size))
        for start in range(0, len(weights), step):
            run = slice(start, start + step)
            cross = self._crosses(self.starts[run], self.sizes[run])
            cross = cross if transform is None else cross @ transform
            total += np.ones(len(cross)) @ cross
            squares += weights[run] @ np.square(cross, out=cross)
        return total, squares

    def row_moment(self, weights: Array | None = None, transform: Array | None = None) -> Array:
        if transform is not None:  # two dense products: a job for BLAS
            return NamespaceBackend(self.tasks, self.intercept).row_moment(weights, transform)
        moment = gram(self.tasks.X, weights, _IN_ORDER if weights is None else self.order, self.n_threads)
        if not self.intercept:
            return moment
        border = self.with_targets(np.ones(len(self.tasks.X)) if weights is None else weights).cross()
        return np.block([[moment, border[:-1, None]], [border]])

    def task_moment(self, weights: Array, transform: Array | None = None) -> Array:
        step = max(256, _CROSS_ENTRIES // self.width)

        def part(run: slice) -> Array:
            cross = self._crosses(self.starts[run], self.sizes[run])
            return gram(cross if transform is None else cross @ transform, weights[run], n_threads=self.n_threads)

        return sum((part(slice(at, at + step)) for at in range(step, len(weights), step)), part(slice(step)))

    def moment_product(self, P: Array, row_weights: Array, task_weights: Array) -> Array:
        width, k = P.shape
        tasks = self.tasks
        Pt = self._transposed(P)
        intercepts = P[-1].copy() if self.intercept else np.zeros(k)
        sums = self._padded_sums(k)
        weights = read_only(row_weights), read_only(task_weights)

        def work(first: int, last: int) -> None:
            spans = self.order, self.starts, self.sizes, self.blocks[first : last + 1]
            moments.moment_product(tasks.X, tasks.targets, *spans, Pt, intercepts, *weights, sums[first:last])

        self._over_blocks(work)
        return self._unpadded(sums)[:width, :k]

    def _padded_sums(self, k: int) -> Array:
        return np.zeros((self.n_blocks, -(-k // TILE_ROWS) * TILE_ROWS * (self.tasks.n_features + 1)))

    def _unpadded(self, sums: Array) -> Array:
        total = _total(sums)
        d = self.tasks.n_features
        padded = len(total) // (d + 1)
        return np.concatenate((total[:-padded].reshape(padded, d).T, total[None, -padded:]))

    def _fit(self, U: Array, mode: int) -> Pass:
        d, r = U.shape
        t = len(self.chosen)
        Ut = self._transposed(U)
        V = np.empty((t, r))
        kept = np.empty(t, bool) if mode & SELECT else _NO_FLAGS
        sums = np.zeros((self.n_blocks, r * (d + r) + 1))

        def work(first: int, last: int) -> None:
            fit_tasks(self.tasks.X, self.tasks.targets, self._spans(first, last), Ut, mode, V, kept, sums[first:last])

        self._over_blocks(work)
        return _unpacked(V, sums, d, kept if len(kept) else None)

    def solve(self, U: Array) -> Array:
        return np.asarray(self._fit(U, SOLVE).V)

    def least_squares(self, U: Array, split: bool = False, select: bool = False) -> Pass:
        return self._fit(U, GRADIENT + split * SPLIT + select * SELECT)

    def _residuals(self, y: Array, U: Array, V: Array) -> Pass:
        d, r = U.shape
        Ut = self._transposed(U)
        V = np.ascontiguousarray(V, np.float64)
        V_descent = np.empty(V.shape if len(y) else (0, r))
        sums = np.zeros((self.n_blocks, r * (d + r) + 1))

        def work(first: int, last: int) -> None:
            residual_pass(self.tasks.X, y, self._spans(first, last), Ut, V, V_descent, sums[first:last])

        self._over_blocks(work)
        return _unpacked(V_descent, sums, d)

    def joint_descent(self, U: Array, V: Array) -> Pass:
        return self._residuals(self.tasks.targets, U, V)

    def normal_product(self, P: Array, V: Array) -> Array:
        return -self._residuals(_NO_TARGETS, P, V).descent

    def _marginal(self, model: Array, variance: float, covariances: bool, weights: Array, deviances: Array) -> Marginal:
        (width, k), tasks, t = model.shape, self.tasks, len(self.chosen)
        intercepts = model[-1].copy() if self.intercept else np.zeros(k)
        given = self._transposed(model), intercepts, float(variance), weights
        posterior = np.empty((t, k - 1)), np.empty((t * covariances, k - 1, k - 1))
        sums = self._padded_sums(k), np.zeros((self.n_blocks, 4, k, k)), np.zeros((self.n_blocks, 2))

        def work(first: int, last: int) -> None:
            these = (part[first:last] for part in sums)
            marginal_pass(tasks.X, tasks.targets, *self._spans(first, last), *given, *posterior, deviances, *these)

        self._over_blocks(work)
        second, weighted, reliability, covariance = _total(sums[1])
        squares, log_gain = _total(sums[2]).tolist()
        matrices = (self._unpadded(sums[0])[:width, :k], second, weighted, reliability[:-1, :-1], covariance[:-1, :-1])
        return Marginal(*posterior, *matrices, squares, float(weighted[-1, -1]), log_gain)

    def marginal(self, model: Array, variance: float, covariances: bool = False) -> Marginal:
        return self._marginal(model, variance, covariances, _NO_WEIGHTS, _NO_DEVIANCES)

    def weighted_marginal(self, model: Array, variance: float, weights: Array) -> Marginal:
        sums = self._marginal(model, variance, False, read_only(weights), _NO_DEVIANCES)
        return sums._replace(means=None, covariances=None)

    def deviances(self, model: Array, variance: float) -> Array:
        deviances = np.empty(len(self.chosen))
        self._marginal(model, variance, False, _NO_WEIGHTS, deviances)
        return deviances

    def predict(self, U: Array, V: Array, positions: Array) -> Array:
        tasks = self.tasks
        out = np.empty(len(self.tasks.X))
        Ut, V, positions = read_only(U.T), read_only(V), read_only(positions.astype(np.int64, copy=False))
        self._over_tasks(
            lambda run: predict_tasks(tasks.X, self.order, tasks.offsets[run.start :], Ut, V, positions[run], out)
        )
        return out


def _total(sums: Array) -> Array:
    return sums[0] if len(sums) == 1 else sums.sum(axis=0)


def _unpacked(V: Array, sums: Array, d: int, kept: Array | None = None) -> Pass:
    """A pass, from its blocks' rows of the transposed descent, the curvature and twice the loss."""
    total = _total(sums)
    r = V.shape[1]
    return Pass(V, total.item(-1) / 2, total[: r * d].reshape(r, d).T, total[r * d : -1].reshape(r, r), kept)


def gram(rows: Array, weights: Array | None = None, order: Array = _IN_ORDER, n_threads: int = 1) -> Array:
    """The sum of ``weight * x x'`` over the rows of an array."""
    n, d = rows.shape
    rows = read_only(rows)
    weights = _UNWEIGHTED if weights is None else read_only(weights)
    worth = n * d * (d + 64) // _MOMENT_WORK
    shares = max(1, min(n_threads, worth))
    # Small matrices get a sum for each block of rows, and large ones are shared out by their own rows.
    count = min(16, 1 + worth) if d <= 256 else 1
    count += count % 2 if count > 1 else 0
    lower = np.zeros((count, d + TILE_ROWS, d))

    def work(first: int, last: int) -> None:
        for b in range(first, last):
            moments.add_moment(rows, order, weights, n * b // count, n * (b + 1) // count, 0, 1, lower[b])

    if count > 1:
        share_out(work, count, min(shares, count))
    else:
        run_shares(lambda share: moments.add_moment(rows, order, weights, 0, n, share, shares, lower[0]), shares)
    return np.asarray(moments.symmetric_sum(lower))
