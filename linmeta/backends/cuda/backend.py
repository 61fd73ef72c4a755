"""The GPU back end: fused kernels for the passes that dominate a fit, and array operations for the rest."""

from functools import partial

import numpy as np

from linmeta.backends.array.linear.backend import NamespaceBackend
from linmeta.backends.array.linear.lockstep import LockstepBackend
from linmeta.backends.cuda import conjugate
from linmeta.backends.cuda.launch import MOST_TRIALS, Call, Rows, Sums, prepare_pass, run_pass, shared_bytes
from linmeta.backends.cuda.plan import Plan, is_in_range, make_plan
from linmeta.backends.cuda.variants import Operation, Variant
from linmeta.backends.devices import Device
from linmeta.backends.linear import DeviceArray, Marginal, NormalEquations, Pass, Solution
from linmeta.core.arrays import Array
from linmeta.data import Tasks


class FusedBackend(NamespaceBackend):
    """Passes that read X once, in at most three launches, and give the same bits on every run on one card.

    The array operations take over above rank 32, if a row of X does not fit in a block's shared memory, and if X is
    too large to stay on the card.
    """

    def __init__(self, tasks: Tasks, intercept: bool, device: Device) -> None:
        super().__init__(tasks, intercept, device)
        self.shared_bytes = shared_bytes(device.xp)
        self._map: tuple[Array | None, DeviceArray] | None = None  # the last equations' map, and its copy here
        if self.resident:
            self.X = device.xp.ascontiguousarray(self.X)

    def _choose(self, chosen: Array) -> None:
        super()._choose(chosen)
        self._rows: Rows | None = None
        self._plans: dict[Variant, Plan] = {}

    def _variant(self, operation: Operation, rank: int, split: bool = False) -> Variant | None:
        """The kernels for a pass, or None if it is out of their range."""
        variant = Variant(operation, self.tasks.dtype, rank, bool(split))
        usable = self.resident and len(self.chosen) > 0 and is_in_range(variant, self.width, self.shared_bytes)
        return variant if usable else None

    def _has_all_tasks(self) -> bool:
        return self.chosen is self._every_task

    def _row_numbers(self) -> Array:
        """The chosen tasks' rows, numbered in the order of all tasks."""
        ends = self.sizes.cumsum()
        return np.arange(ends[-1]) + np.repeat(self.starts - (ends - self.sizes), self.sizes)

    def _chosen_rows(self) -> Rows:
        if self._rows is None:
            order, y = self.tasks.order, self.tasks.y
            if not self._has_all_tasks():
                numbers = self._row_numbers()
                order = numbers if order is None else order[numbers]
                y = None if y is None else y[numbers]
            self._rows = Rows(
                self.X,
                order=None if order is None else self.to_device(np.ascontiguousarray(order, np.int64)),
                y=None if y is None else self._floats(y, (int(self.sizes.sum()),)),
                offsets=self.to_device(np.append(0, self.sizes.cumsum()).astype(np.int64)),
            )
        return self._rows

    def _floats(self, values: DeviceArray, shape: tuple[int, ...]) -> DeviceArray:
        """An argument as the kernels read it. They see only its address, so its shape is checked here."""
        if values.shape != shape:
            raise ValueError(f"A pass needs an array of shape {shape}; got {values.shape}.")
        xp = self.device.xp
        return xp.ascontiguousarray(xp.asarray(self.to_device(values), dtype=xp.float64))

    def _for_each_task(self, *shape: int) -> DeviceArray:
        return self.device.xp.empty((len(self.chosen), *shape), dtype=self.device.xp.float64)

    def _call(self, variant: Variant, basis: Array) -> Call:
        """A call on the chosen tasks, with no other argument yet."""
        if len(basis) != self.width:
            raise ValueError(f"A pass needs a basis of {self.width} rows; got {len(basis)}.")
        if variant not in self._plans:
            self._plans[variant] = make_plan(variant, self.sizes, self.width, self.shared_bytes, self.device)
        return Call(self._chosen_rows(), self._plans[variant], basis)

    def _run_fused(self, variant: Variant, call: Call) -> Sums:
        return run_pass(self.device, variant, self.shared_bytes, [call])[0]

    def solve(self, U: Array) -> DeviceArray:
        return super().solve(U) if self._variant("least_squares", U.shape[1]) is None else self.least_squares(U).V

    def least_squares(self, U: Array, split: bool = False, select: bool = False) -> Pass:
        if (variant := self._variant("least_squares", U.shape[1], split)) is None:
            return super().least_squares(U, split, select)
        V = self._for_each_task(variant.rank)
        sums = self._run_fused(variant, self._call(variant, U)._replace(vectors=V, wants_numbers=bool(select)))
        return _as_pass(V, sums)._replace(kept=sums.numbers > 0 if select else None)

    def joint_descent(self, U: Array, V: DeviceArray) -> Pass:
        if (variant := self._variant("given_vectors", U.shape[1])) is None:
            return super().joint_descent(U, V)
        V_descent = self._for_each_task(variant.rank)
        call = self._call(variant, U)._replace(by_task=self._floats(V, V_descent.shape), vectors=V_descent)
        return _as_pass(V_descent, self._run_fused(variant, call))

    def normal_product(self, P: Array, V: DeviceArray) -> Array:
        if (variant := self._variant("given_vectors", P.shape[1])) is None:
            return super().normal_product(P, V)
        return -self._run_fused(variant, self._product_call(variant, P, V)).descent

    def _product_call(self, variant: Variant, P: Array, V: DeviceArray) -> Call:
        call = self._call(variant, P)
        return call._replace(rows=call.rows._replace(y=None), by_task=self._floats(V, (len(self.chosen), variant.rank)))

    def conjugate_gradients(self, equations: NormalEquations, start: Solution) -> Solution | None:
        rank, size = start.step.shape
        if (variant := self._variant("given_vectors", rank)) is None:
            return None
        if self._map is None or self._map[0] is not equations.forward:
            forward = np.ones((self.width, 1)) if equations.forward is None else equations.forward
            self._map = equations.forward, self._floats(forward, (self.width, size if equations.is_matrix else 1))
        call = self._product_call(variant, np.zeros((self.width, rank)), equations.V)
        product = prepare_pass(self.device, variant, self.shared_bytes, [call])
        return conjugate.solve(self.device, variant, product, self._map[1], equations, start)

    def moment_product(self, P: Array, row_weights: Array, task_weights: Array) -> Array:
        if (variant := self._variant("moments", P.shape[1])) is None:
            return super().moment_product(P, row_weights, task_weights)
        row_weights = row_weights if self._has_all_tasks() else row_weights[self._row_numbers()]
        call = self._call(variant, P)._replace(
            by_task=self._floats(task_weights, self.sizes.shape),
            by_row=self._floats(row_weights, (int(self.sizes.sum()),)),
        )
        return self._run_fused(variant, call).descent

    def marginal(self, model: Array, variance: float, covariances: bool = False) -> Marginal:
        if (variant := self._variant("marginal", model.shape[1] - 1)) is None:
            return super().marginal(model, variance, covariances)
        z = self._for_each_task(variant.rank)
        P = self._for_each_task(variant.rank, variant.rank) if covariances else None
        call = self._call(variant, model)._replace(variance=variance, vectors=z, matrices=P)
        return _as_marginal(z, P, self._run_fused(variant, call))

    def weighted_marginal(self, model: Array, variance: float, weights: Array) -> Marginal:
        if (variant := self._variant("marginal", model.shape[1] - 1)) is None:
            return super().weighted_marginal(model, variance, weights)
        call = self._call(variant, model)._replace(variance=variance, by_task=self._floats(weights, self.sizes.shape))
        return _as_marginal(None, None, self._run_fused(variant, call))

    def deviances(self, model: Array, variance: float) -> Array:
        if (variant := self._variant("marginal", model.shape[1] - 1)) is None:
            return super().deviances(model, variance)
        call = self._call(variant, model)._replace(variance=variance, wants_numbers=True)
        return self._run_fused(variant, call).numbers


class FusedLockstepBackend(FusedBackend, LockstepBackend):
    """The GPU back end for a trial of a `Lockstep`. Trials share launches whatever their shapes, and copy no data."""

    def _run_fused(self, variant: Variant, call: Call) -> Sums:
        if not self.device.is_in_trial():
            return super()._run_fused(variant, call)
        return self.device.ask(call, partial(run_pass, self.device, variant, self.shared_bytes), variant, MOST_TRIALS)

    def conjugate_gradients(self, equations: NormalEquations, start: Solution) -> Solution | None:
        # Trials gain more by sharing each pass, with its launches and its wait.
        return None if self.device.is_in_trial() else super().conjugate_gradients(equations, start)


def _as_pass(V: DeviceArray, sums: Sums) -> Pass:
    rank = sums.descent.shape[1]
    return Pass(V, float(sums.terms[-1]) / 2, sums.descent, sums.terms[:-1].reshape(rank, rank))


def _as_marginal(means: DeviceArray, covariances: DeviceArray, sums: Sums) -> Marginal:
    columns = sums.descent.shape[1]
    second, weighted, reliability, weighted_covariance = sums.terms[:-2].reshape(4, columns, columns)
    squares, log_gain = sums.terms[-2:].tolist()
    matrices = sums.descent, second, weighted, reliability[:-1, :-1], weighted_covariance[:-1, :-1]
    return Marginal(means, covariances, *matrices, squares, float(weighted[-1, -1]), log_gain)
