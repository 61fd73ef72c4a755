"""Loops over tasks: meta-training, adaptation and scoring."""

import math

from linmeta.backends.codegen.jit import inlined, kernel
from linmeta.backends.codegen.pointers import Pointer, add, assign, dot, fill, pointer, shift
from linmeta.backends.cpu.meta.descent import Plan, descend, pull_back, slot
from linmeta.backends.cpu.meta.job import Job, Maps, body_tape, component_map, task_sets
from linmeta.backends.cpu.meta.operations import SIZE, Task, gradient, loss
from linmeta.backends.cpu.meta.quasi_newton import refine
from linmeta.backends.meta.constants import ADAM_DECAY, ADAM_EPSILON, ADAM_SQUARE_DECAY, NEGLIGIBLE
from linmeta.core.arrays import Array

# Decaying numbers stop at these floors, since subnormal ones are slow.
_LEAST_DECAY = 1e-30
_LEAST_MEAN = 1e-200


@inlined
def _candidates(support: Task, starts: Pointer, count: int, d: int, plan: Plan, tape: Pointer) -> tuple[int, int]:
    """The range of components to descend in: every subspace, or the start with the lowest support loss."""
    if not plan.from_start or count == 1:
        return 0, count
    best = 0
    lowest = math.inf
    for k in range(count):
        value = loss(support, shift(starts, k * d), tape)
        if value < lowest:
            best = k
            lowest = value
    return best, best + 1


@inlined
def _add_meta_gradient(
    support: Task, query: Task, theta: Pointer, ranks: Pointer, count: int, size: int, d: int, plan: Plan,
    temperature: float, traces: Pointer, stride: int, table: Pointer, out: Pointer,
    maps: Maps, numbers: Array, of_numbers: Pointer,
) -> float:  # fmt: skip
    """Return sum_k softmax(-o / temperature)_k q_k. Add its gradients to ``out`` and ``of_numbers``."""
    o = table  # the support losses
    p = shift(table, count)  # the softmax's weights, before they are normalised
    q = shift(table, 2 * count)  # the query losses
    length = (plan.steps + 2) * stride  # of a trace, whose slot after the last iterate's is the query's
    last = plan.steps * stride
    low, high = _candidates(support, theta, count, d, plan, traces)
    lowest = math.inf
    mass = 0.0
    total = 0.0
    for k in range(low, high):
        m = ranks[k] if support.direct is None else 1
        S = shift(theta, k * size)
        trace = shift(traces, (k - low) * length)
        o[k] = descend(support, S, component_map(maps, numbers, of_numbers, k), m, d, plan, trace, stride)
        lowest = min(lowest, o[k])
    for k in range(low, high):
        p[k] = math.exp((lowest - o[k]) / temperature)
        if p[k] > NEGLIGIBLE:
            w = shift(traces, (k - low) * length + last)
            q[k] = loss(query, w, slot(shift(w, stride), d, ranks[k] if support.direct is None else 1).tape)
            mass += p[k]
            total += p[k] * q[k]
    total /= mass
    for k in range(high - 1, low - 1, -1):  # the last trace is still in cache
        if p[k] > NEGLIGIBLE:
            trace = shift(traces, (k - low) * length)
            m = ranks[k] if support.direct is None else 1
            end = slot(shift(trace, last), d, m)
            spare = slot(shift(trace, last + stride), d, m)
            gradient(query, end.w, spare.tape, spare.g)
            if high - low > 1:
                weight = p[k] / mass
                pull = weight * (total - q[k]) / temperature  # the softmax's own share
                for i in range(d):
                    spare.g[i] = weight * spare.g[i] + pull * end.g[i]
            S = shift(theta, k * size)
            dS = shift(out, k * size)
            P = component_map(maps, numbers, of_numbers, k)
            pull_back(support, S, P, m, d, plan, trace, stride, spare.g, spare, dS)
    return total


@inlined
def _adam(x: Pointer, moments: Pointer, n: int, share: float, rate: float, epsilon: float) -> None:
    """``moments`` holds a sum of gradients, of which ``share`` makes the mean, and then its two averages."""
    g = moments
    mean = shift(moments, n)
    square = shift(moments, 2 * n)
    for i in range(n):
        g[i] *= share
        average = ADAM_DECAY * mean[i] + (1 - ADAM_DECAY) * g[i]
        mean[i] = average if abs(average) > _LEAST_MEAN else 0.0
        square[i] = ADAM_SQUARE_DECAY * square[i] + (1 - ADAM_SQUARE_DECAY) * g[i] * g[i]
        x[i] -= rate * mean[i] / (math.sqrt(square[i]) + epsilon)


@kernel
def train(
    job: Job, theta: Array, ranks: Array, plan: Plan, order: Array, temperatures: Array, rates: Array,
    moments: Array, updates: float, table: Array, losses: Array, direct: bool | None,
    maps: Maps, numbers: Array, numbers_moments: Array,
) -> None:  # fmt: skip
    """One run's Adam steps. ``direct=True`` compiles a version for `exp_sine` at rank 1, with constant sizes."""
    count = len(theta)
    batch = order.shape[1]
    d, size = (theta.shape[2], theta[0].size) if direct is None else (2, 2)
    n = count * size
    frozen = pointer(job.body)[SIZE] if direct is None else 0  # parameters that no task adapts
    x = pointer(theta)
    g = pointer(moments)
    of_numbers = pointer(numbers_moments)
    decay, square_decay = ADAM_DECAY**updates, ADAM_SQUARE_DECAY**updates
    for step in range(len(order)):
        fill(g, 0.0, n)
        fill(of_numbers, 0.0, numbers.size)
        value = 0.0
        for member in range(batch):
            support, query, body = task_sets(job, order[step, member], x, direct)
            value += _add_meta_gradient(
                support, query, shift(x, frozen), pointer(ranks), count, size, d - frozen, plan, temperatures[step],
                pointer(job.trace), job.stride, pointer(table), shift(g, frozen), maps, numbers, of_numbers,
            )  # fmt: skip
            if frozen:
                gradient(body, x, body_tape(job), pointer(job.body_space))
                add(g, 1.0, pointer(job.body_space), frozen)
        squares = dot(g, g, n) + dot(of_numbers, of_numbers, numbers.size)
        if not value + squares < math.inf:  # under reassociation, isfinite of a sum is always true
            losses[step] = math.nan
            continue
        decay = max(ADAM_DECAY * decay, _LEAST_DECAY)
        square_decay = max(ADAM_SQUARE_DECAY * square_decay, _LEAST_DECAY)
        correction = math.sqrt(1 - square_decay)
        rate = rates[step] * correction / (1 - decay)
        epsilon = ADAM_EPSILON * correction
        _adam(x, g, n, 1 / batch, rate, epsilon)
        _adam(pointer(numbers), of_numbers, numbers.size, 1 / batch, rate, epsilon)
        losses[step] = value / batch


@kernel
def adapt(
    job: Job, theta: Array, spans: Array, ranks: Array, plan: Plan, ridge: float, tasks: Array, work: Array,
    maps: Maps, numbers: Array, coef: Array, choice: Array, objective: Array,
) -> None:  # fmt: skip
    """Keep each task's best component, if it beats ``objective``. A negative ridge means no refinement."""
    count, widest, size = theta.shape
    frozen = pointer(job.body)[SIZE]
    d = size - frozen
    components = shift(pointer(theta), frozen)
    trace = pointer(job.trace)
    for i in range(len(tasks)):
        support, _, _ = task_sets(job, tasks[i], pointer(theta), None)
        low, high = _candidates(support, components, count, d, plan, trace)
        for k in range(low, high):
            P = component_map(maps, numbers, pointer(numbers), k)  # its gradient is never written
            value = descend(support, shift(components, k * widest * d), P, ranks[k], d, plan, trace, job.stride)
            end = slot(shift(trace, plan.steps * job.stride), d, ranks[k])
            if ridge >= 0 and value < math.inf:
                Q = shift(pointer(spans), k * widest * d)
                m = 0 if plan.from_start else ranks[k]
                value = refine(support, Q, m, d, ridge, end.w, end.tape, pointer(work))
            if value < objective[i]:
                objective[i] = value
                choice[i] = k
                assign(shift(pointer(coef), i * size), 1.0, pointer(theta), frozen)
                assign(shift(pointer(coef), i * size + frozen), 1.0, end.w, d)


@kernel
def score(job: Job, coef: Array, tasks: Array, losses: Array, scores: Array) -> None:
    target = pointer(scores)
    tape = pointer(job.trace)
    for i in range(len(tasks)):
        w = shift(pointer(coef), i * coef.shape[1])
        _, query, body = task_sets(job, tasks[i], w, None)
        size = (query.stop - query.start) * scores.shape[1]
        losses[i] = loss(query, shift(w, body.spec[SIZE]), tape) if size else 0.0
        assign(target, 1.0, tape, size)
        target = shift(target, size)
