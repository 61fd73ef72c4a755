"""Conjugate gradients that stay on the device. The host queues runs of steps, and waits once for each run."""

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from linmeta.backends.cuda.launch import COMPILER_OPTIONS, Launch, address
from linmeta.backends.cuda.variants import THREADS, WARP, Variant, read_source
from linmeta.backends.devices import Device
from linmeta.backends.linear import DeviceArray, NormalEquations, Solution

# A step queued after the end costs its empty launches, so runs start short and double up to a limit.
_FIRST_RUN, _LONGEST_RUN = 8, 64
_SHARED_BYTES = 8 * 4 * (THREADS // WARP)  # two sums of two doubles, for each warp

_ARRAYS = "curvature", "inverse", "direction", "image", "step", "residual", "progress"
# The kernels' ``Solver``, which says what each field is.
_SOLVER = np.dtype(
    [(name, np.uint64) for name in ("forward", "basis", "sums", "n_blocks", "n_pieces", *_ARRAYS)]
    + [(name, np.int64) for name in ("width", "size", "is_matrix")]
    + [(name, np.float64) for name in ("tol", "flat")]
)


def source(variant: Variant) -> str:
    """The CUDA C of the steps that go with a variant's pass."""
    return f"""
typedef {"float" if variant.dtype == np.float32 else "double"} real;
constexpr int R = {variant.rank}, PITCH = {variant.pitch}, WARP = {WARP}, THREADS = {THREADS};
{read_source("conjugate")}"""


@cache
def _compiled(xp: ModuleType, card: int, variant: Variant) -> list[Any]:
    """The kernels for the current card, whose number only keys the cache."""
    module = xp.RawModule(code=source(variant), options=COMPILER_OPTIONS)
    return [module.get_function(name) for name in ("write_direction", "read_image", "take_step")]


def solve(
    device: Device, variant: Variant, product: Launch, forward: DeviceArray, equations: NormalEquations, start: Solution
) -> Solution:
    """`Backend.conjugate_gradients`, given the pass of the normal product and the equations' map on the device."""
    xp = device.xp
    rank, size = start.step.shape
    width = forward.shape[0]
    direction = equations.inverse @ start.residual
    progress = np.array([start.passes, False, np.vdot(start.residual, direction)])
    arrays = equations.curvature, equations.inverse, direction, direction, start.step, start.residual, progress
    state = device.put(np.concatenate([array.ravel() for array in arrays]))
    offsets = dict(zip(_ARRAYS, np.cumsum([0, *(array.size for array in arrays)]).tolist(), strict=False))
    pointers = [address(forward), address(product.bases), address(product.results)]
    pointers += [product.address_of("n_blocks"), product.address_of("n_pieces")]
    pointers += [address(state) + progress.itemsize * offsets[name] for name in _ARRAYS]
    solver = np.array([(*pointers, width, size, equations.is_matrix, equations.tol, equations.flat)], _SOLVER)
    arguments = (device.put(solver.view(np.uint8)),)

    write_direction, read_image, take_step = _compiled(xp, xp.cuda.Device().id, variant)
    grid = -(-rank * max(width, size) // THREADS), 1
    run = _FIRST_RUN
    left = equations.most_steps
    while True:
        for _ in range(min(run, left)):
            write_direction(grid, (THREADS,), arguments)
            product.queue()
            read_image(grid, (THREADS,), arguments)
            take_step((1, 1), (THREADS,), arguments, shared_mem=_SHARED_BYTES)
        step, residual, (passes, ended, _) = np.split(
            device.get(state[offsets["step"] :]), [rank * size, 2 * rank * size]
        )
        left -= run
        if ended or left <= 0:
            return Solution(step.reshape(rank, size), residual.reshape(rank, size), int(passes))
        run = min(2 * run, _LONGEST_RUN)
