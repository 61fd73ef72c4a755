"""What Python hands to the loops, and how they bind it to one task or one component."""

from typing import NamedTuple

from linmeta.backends.codegen.jit import ZERO, inlined
from linmeta.backends.codegen.pointers import Pointer, pointer, shift
from linmeta.backends.cpu.meta.network import features
from linmeta.backends.cpu.meta.operations import FEATURE_GRADIENT, SIZE, Task, loss, whole_lines
from linmeta.backends.cpu.meta.preconditioners import Map
from linmeta.core.arrays import Array


class Job(NamedTuple):
    """A model, its rows, and one thread's working space."""

    addresses: tuple[int, int, int]
    spec: Array
    body: Array  # for ANIL, the spec of the layers that are not adapted. Then ``spec`` is the last layer's
    sharpness: float
    X: Array
    y: Array
    cuts: Array
    scratch: Array
    body_space: Array  # the body's gradient and tape
    trace: Array
    stride: int


class Maps(NamedTuple):
    """The components' preconditioners, and one thread's working space for them. See `Map`."""

    addresses: tuple[int, int]
    spec: Array
    scale: float
    out: Array
    scratch: Array


@inlined
def component_map(maps: Maps, numbers: Array, gradients: Pointer, k: int) -> Map:
    """Component k's preconditioner, from numbers of shape (components, size)."""
    at = k * numbers.shape[1]
    P, dP = shift(pointer(numbers), at), shift(gradients, at)
    return Map(maps.addresses, pointer(maps.spec), maps.scale, P, dP, pointer(maps.out), pointer(maps.scratch))


@inlined
def _rows(job: Job, spec: Array, X: Pointer, i: int, start: int, stop: int, direct: bool | None) -> Task:
    """A model on rows ``start:stop`` of task i, whose features begin at X."""
    cut = shift(pointer(job.cuts), 3 * i)
    y = shift(pointer(job.y), cut[0])
    split = cut[1] - cut[0]
    return Task(job.addresses, direct, pointer(spec), job.sharpness, X, y, split, start, stop, pointer(job.scratch))


@inlined
def task_sets(job: Job, i: int, w: Pointer, direct: bool | None) -> tuple[Task, Task, Task]:
    """Task i's support set and query set, and the body on both. A body runs at w, and gives the sets their features."""
    cut = shift(pointer(job.cuts), 3 * i)
    X = shift(pointer(job.X), cut[0] * job.X.shape[1])
    split, stop = cut[1] - cut[0], cut[2] - cut[0]
    body = _rows(job, job.body, X, i, ZERO, stop, direct)
    if direct is None and body.spec[SIZE]:
        loss(body, w, body_tape(job))
        X, count = features(body.spec, stop, body_tape(job))
        pointer(job.spec)[FEATURE_GRADIENT] = count
    return _rows(job, job.spec, X, i, ZERO, split, direct), _rows(job, job.spec, X, i, split, stop, direct), body


@inlined
def body_tape(job: Job) -> Pointer:
    return shift(pointer(job.body_space), whole_lines(pointer(job.body)[SIZE]))
