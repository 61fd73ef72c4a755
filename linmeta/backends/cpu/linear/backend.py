"""The numba back end: fused kernels over fixed blocks of tasks, on threads."""

from dataclasses import replace

import numpy as np

from linmeta.backends.array.linear.backend import NamespaceBackend
from linmeta.backends.codegen.simd import LANES
from linmeta.backends.codegen.team import on_threads
from linmeta.backends.codegen.tiles import TILE_ROWS
from linmeta.backends.cpu.linear import moments
from linmeta.backends.cpu.linear.compression import compress_tasks
from linmeta.backends.cpu.linear.equations import GIVEN, GRADIENT, SELECT, SOLVE, SPLIT
from linmeta.backends.cpu.linear.gram import BY_SQUARE, PAIRS, gram, moment, padded_side
from linmeta.backends.cpu.linear.least_squares import fit_tasks
from linmeta.backends.cpu.linear.likelihood import marginal_pass
from linmeta.backends.cpu.linear.narrow import narrow_pass
from linmeta.backends.cpu.linear.passes import Spans
from linmeta.backends.cpu.linear.prediction import predict_tasks
from linmeta.backends.cpu.linear.residuals import residual_pass
from linmeta.backends.cpu.linear.summaries import add_column_squares
from linmeta.backends.linear import Backend, Marginal, Pass
from linmeta.core.arrays import Array, read_only
from linmeta.core.threads import default_threads, share_out
from linmeta.data import Tasks

_BLOCK_WORK = 2**16  # about 15 microseconds, in entries of X
_MOST_BLOCKS = 64
_WAKING_WORK = 2**18  # what is worth waking a Python thread for
_ROW_COST, _TASK_COST = 16, 512  # beside the entries of X, and in their units
_LEAST_COMPRESSED = 2**15  # entries of X; fewer take less time a pass than the call does
_WIDEST_COMPRESSED = 600  # features; beyond, the Gram matrices cost more than the passes of a fit
_SMALL_COPY = 2**18  # entries
_COPY_GAIN, _SMALL_COPY_GAIN = 6, 2.5  # how many times fewer rows a compressed copy must have
_WIDEST_NARROW = {8: 32, 4: 24}  # features, by the bytes of an entry
_LARGEST_NARROW = 768  # entries of a task: a group then about fills the first-level cache
_MOST_PADDED = 2  # times the rows
_ONES = 2**16  # rows that are summed at a time
_CROSS_ENTRIES = 2**19  # of the tasks' X_i' y_i that are held at a time
_IN_ORDER = read_only(np.empty(0, np.int64))
_NO_WEIGHTS = read_only(np.empty(0))
_NO_DEVIANCES = np.empty(0)
_NO_DESCENT = np.empty((0, 0))
_NO_TARGETS, _NO_FLAGS = read_only(np.empty(0)), np.empty(0, np.int8)


class CompiledBackend(Backend):
    """Operations as numba kernels. Results are the same, bit for bit, on any number of threads."""

    _uncompressed: Backend | None = None

    def __init__(self, tasks: Tasks, intercept: bool = False, n_threads: int | None = None) -> None:
        self.n_threads = n_threads or default_threads()
        self.order = _IN_ORDER if tasks.order is None else read_only(tasks.order.astype(np.int64, copy=False))
        super().__init__(tasks, intercept)

    def on(self, tasks: Tasks) -> Backend:
        return CompiledBackend(tasks, self.intercept, self.n_threads)

    def _choose(self, chosen: Array) -> None:
        super()._choose(chosen)
        d = self.tasks.n_features
        t = len(chosen)
        rows = len(self.tasks.X) if chosen is self._every_task else int(self.sizes.sum())
        total = rows * (d + _ROW_COST) + t * _TASK_COST
        # A block has its own d x r sums, so it must hold many more than r rows. An even count suits two threads.
        count = max(1, min(total // max(_BLOCK_WORK, 512 * d), _MOST_BLOCKS, t) // 2 * 2)
        inner = []
        if count > 1:
            work = self.sizes * (d + _ROW_COST) + _TASK_COST
            cuts = work.cumsum(out=work).searchsorted(np.arange(1, count) * total // count, side="right")
            inner = (cuts & -LANES if t >= 4 * LANES * count else cuts).tolist()  # whole groups, if they are small
        self.blocks = np.array([0, *inner, t])
        self.n_blocks = count
        self.team = min(self.n_threads, count)  # the threads of `on_threads`
        self.shares = max(1, min(self.team, total // _WAKING_WORK))  # those of `share_out`, which are slower to start
        # Long passes go in several pieces a thread, so that a delayed thread holds up less.
        self.pieces = max(1, min(8, total // (8 * _WAKING_WORK * self.shares)))
        self._is_narrow = self._suits_narrow_pass(rows)

    def _pass(self, y: Array, U: Array, mode: int, V: Array, V_descent: Array, kept: Array) -> Array:
        """The sums of a least-squares pass, as `fit_tasks` lays out those of a block."""
        d, r = U.shape
        X = self.tasks.X
        Ut = U.T.astype(np.float64, "C")
        sums = np.zeros((self.n_blocks, d + r + 1, r))
        if self._is_narrow:
            on_threads(narrow_pass, self.team, X, y, self._spans, Ut, mode, V, V_descent, kept, sums)
        elif mode & GIVEN:
            on_threads(residual_pass, self.team, X, y, self._spans, Ut, V, V_descent, sums)
        else:
            on_threads(fit_tasks, self.team, X, y, self._spans, Ut, mode, V, kept, sums)
        return _total(sums)

    def _suits_narrow_pass(self, rows: int) -> bool:
        """Whether `narrow_pass` is the faster. It pads each group of tasks to one length."""
        if len(self.order) or self.width > _WIDEST_NARROW[self.tasks.X.itemsize]:
            return False
        longest = int(self.sizes.max(initial=0))
        return longest * self.width <= _LARGEST_NARROW and longest * len(self.sizes) <= _MOST_PADDED * rows

    @property
    def _spans(self) -> Spans:
        return self.order, self.starts, self.sizes, self.counts, self.blocks

    def _transposed(self, U: Array) -> Array:
        return U[: self.tasks.n_features].T.astype(np.float64, "C")

    def compressed(self) -> Backend:
        tasks = self.tasks
        side = self.width + 1
        if self.width > _WIDEST_COMPRESSED or tasks.X.size < _LEAST_COMPRESSED:
            return self
        sizes = np.minimum(self.sizes, side)
        rows = int(sizes.sum())
        # The copy must cost less than the passes that it saves, and be small: beside X, or outright.
        if rows * (_SMALL_COPY_GAIN if rows * side <= _SMALL_COPY else _COPY_GAIN) > self.sizes.sum():
            return self
        offsets = np.concatenate(([0], sizes.cumsum()))
        X = np.empty((rows, self.width), tasks.X.dtype)
        y = np.empty(rows)
        ld = padded_side(side, X.itemsize)
        noise = 16 * float(np.finfo(X.dtype).eps)
        on_threads(compress_tasks, self.team, tasks.X, tasks.targets, self._spans, offsets, ld, noise, X, y)
        short = replace(tasks, X=read_only(X), y=read_only(y), offsets=offsets, order=None)
        other = CompiledBackend(short, n_threads=self.n_threads)
        other.all_counts = other.counts = self.counts
        other._uncompressed = self
        return other

    def column_squares(self) -> Array:
        X = self.tasks.X
        sums = np.zeros((self.n_blocks, X.shape[1]))
        on_threads(add_column_squares, self.team, X, sums)
        return _total(sums)

    def _crosses(self, starts: Array, sizes: Array) -> Array:
        """``X_i' y_i`` for some runs of rows."""
        tasks = self.tasks
        out = np.zeros((len(starts), self.width))

        def work(first: int, last: int) -> None:
            spans = self.order, starts[first:last], sizes[first:last]
            moments.cross_products(tasks.X, tasks.targets, *spans, out[first:last])

        share_out(work, len(starts), min(self.shares, len(starts)))
        return out

    def column_means(self) -> Array:
        X = self.tasks.X
        ones = read_only(np.ones(min(len(X), _ONES)))  # not as long as y, which may outweigh a narrow X
        sums = np.zeros((-(-len(X) // len(ones)), self.width))

        def work(first: int, last: int) -> None:
            for piece in range(first, last):
                rows = X[piece * len(ones) :][: len(ones)]
                spans = _IN_ORDER, np.zeros(1, np.int64), np.array([len(rows)])
                moments.cross_products(rows, ones, *spans, sums[piece : piece + 1])

        share_out(work, len(sums), min(self.shares, len(sums)))
        return sums.sum(axis=0)[: X.shape[1]] / len(X)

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
        return gram(self.tasks.X, weights, _IN_ORDER if weights is None else self.order, self.n_threads, self.intercept)

    def task_moment(self, weights: Array, transform: Array | None = None) -> Array:
        step = max(256, _CROSS_ENTRIES // self.width)

        def part(run: slice) -> Array:
            cross = self._crosses(self.starts[run], self.sizes[run])
            return gram(cross if transform is None else cross @ transform, weights[run], n_threads=self.n_threads)

        return sum((part(slice(at, at + step)) for at in range(step, len(weights), step)), part(slice(step)))

    def target_moment(self, weights: Array, pairs: bool, transform: Array | None = None) -> Array:
        if transform is not None:
            return super().target_moment(weights, pairs, transform)
        tasks = self.tasks
        mode = PAIRS if pairs else BY_SQUARE
        given = tasks.X, self.order, tasks.targets, tasks.offsets, read_only(weights)
        return moment(*given, mode, self.width, self.n_threads)

    def moment_product(self, P: Array, row_weights: Array, task_weights: Array) -> Array:
        width, k = P.shape
        tasks = self.tasks
        Pt = self._transposed(P)
        intercepts = P[-1].copy() if self.intercept else np.zeros(k)
        sums = self._padded_sums(k)
        given = Pt, intercepts, read_only(row_weights), read_only(task_weights)
        on_threads(moments.moment_product, self.team, tasks.X, tasks.targets, self._spans, *given, sums)
        return self._unpadded(sums)[:width, :k]

    def _padded_sums(self, k: int) -> Array:
        return np.zeros((self.n_blocks, -(-k // TILE_ROWS) * TILE_ROWS * (self.tasks.n_features + 1)))

    def _unpadded(self, sums: Array) -> Array:
        total = _total(sums)
        d = self.tasks.n_features
        padded = len(total) // (d + 1)
        return np.concatenate((total[:-padded].reshape(padded, d).T, total[None, -padded:]))

    def _fit(self, U: Array, mode: int) -> Pass:
        t = len(self.chosen)
        V = np.empty((t, U.shape[1]))
        kept = np.empty(t, np.int8) if mode & SELECT else _NO_FLAGS
        sums = self._pass(self.tasks.targets, U, mode, V, _NO_DESCENT, kept)
        return _unpacked(V, sums, kept.view(bool) if len(kept) else None)

    def solve(self, U: Array) -> Array:
        return self.solve_with_loss(U)[0]

    def solve_with_loss(self, U: Array) -> tuple[Array, float]:
        return self._fit(U, SOLVE)[:2]

    def least_squares(self, U: Array, split: bool = False, select: bool = False) -> Pass:
        if split and self._uncompressed is not None:  # each compressed row mixes both halves
            return self._uncompressed.subset(self.chosen).least_squares(U, split, select)
        return self._fit(U, GRADIENT + split * SPLIT + select * SELECT)

    def joint_descent(self, U: Array, V: Array) -> Pass:
        V_descent = np.empty(V.shape)
        V = np.ascontiguousarray(V, np.float64)
        return _unpacked(V_descent, self._pass(self.tasks.targets, U, GRADIENT + GIVEN, V, V_descent, _NO_FLAGS))

    def normal_product(self, P: Array, V: Array) -> Array:
        V = np.ascontiguousarray(V, np.float64)
        return -self._pass(_NO_TARGETS, P, GRADIENT + GIVEN, V, _NO_DESCENT, _NO_FLAGS)[: len(P)]

    def _marginal(self, model: Array, variance: float, covariances: bool, weights: Array, deviances: Array) -> Marginal:
        (width, k), tasks, t = model.shape, self.tasks, len(self.chosen)
        intercepts = model[-1].copy() if self.intercept else np.zeros(k)
        given = self._transposed(model), intercepts, float(variance), weights
        posterior = np.empty((t, k - 1)), np.empty((t * covariances, k - 1, k - 1))
        sums = self._padded_sums(k), np.zeros((self.n_blocks, 4, k, k)), np.zeros((self.n_blocks, 2))

        def work(first: int, last: int) -> None:
            spans = *self._spans[:-1], self.blocks[first : last + 1]
            these = (part[first:last] for part in sums)
            marginal_pass(tasks.X, tasks.targets, *spans, *given, *posterior, deviances, *these)

        share_out(work, self.n_blocks, self.shares, self.pieces)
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
        on_threads(predict_tasks, self.team, tasks.X, self._spans, Ut, V, positions, out)
        return out


def _total(sums: Array) -> Array:
    return sums[0] if len(sums) == 1 else np.add.reduce(sums)


def _unpacked(V: Array, total: Array, kept: Array | None = None) -> Pass:
    r = V.shape[1]
    return Pass(V, total.item(-r) / 2, total[: -1 - r], total[-1 - r : -1], kept)
