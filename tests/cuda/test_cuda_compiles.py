"""NVIDIA's compiler on every kernel, for the A100 (sm_80) and the H100 (sm_90). It needs no GPU and no driver."""

import re
from itertools import product

import numpy as np
import pytest

from linmeta.backends.cuda import conjugate
from linmeta.backends.cuda.launch import COMPILER_OPTIONS
from linmeta.backends.cuda.variants import MOST_RANK, Variant

KINDS = [
    ("least_squares", False),
    ("least_squares", True),
    ("given_vectors", False),
    ("marginal", False),
    ("moments", False),
]


@pytest.fixture(scope="module")
def nvrtc():
    cupy = pytest.importorskip("cupy", reason="compiling the kernels needs cupy-cuda12x")
    try:
        cupy.cuda.nvrtc.getVersion()
    except (ImportError, OSError, RuntimeError) as error:
        pytest.skip(f"compiling the kernels needs nvidia-cuda-nvrtc-cu12: {error}")
    return cupy.cuda.nvrtc


def spilled_bytes(nvrtc, kind, dtype, rank, architecture, source=Variant.source):
    """For each kernel, its bytes of stack and of spills."""
    operation, split = kind
    program = nvrtc.createProgram(source(Variant(operation, np.dtype(dtype), rank, split)), "pass.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*COMPILER_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    log = nvrtc.getProgramLog(program)
    nvrtc.destroyProgram(program)
    assert "warning" not in log
    found = re.findall(r"properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores", log)
    return {name: int(stack) + int(spills) for name, stack, spills in found}


def cases():
    """All variants up to rank 8. `make test` takes each pass once for each card, and CI adds a spread of the others."""
    for (number, kind), rank, single, newer in product(enumerate(KINDS), range(1, 9), (0, 1), (0, 1)):
        if rank == 8:
            marks = [] if (number + single + newer) % 2 else [pytest.mark.slow]
        else:
            in_turn = (number + rank) % 4 == 2 * single + newer and (rank > 4 or number % 2 == rank % 2)
            marks = [pytest.mark.slow if in_turn else pytest.mark.exhaustive]
        target = "float32" if single else "float64", "sm_90" if newer else "sm_80"
        name = "-".join([kind[0] + "_split" * kind[1], str(rank), *target])
        yield pytest.param(kind, rank, *target, marks=marks, id=name)


@pytest.mark.parametrize(("kind", "rank", "dtype", "architecture"), list(cases()))
def test_no_register_spills_up_to_rank_8(kind, rank, dtype, architecture, nvrtc):
    assert spilled_bytes(nvrtc, kind, dtype, rank, architecture) == {"sum_pieces": 0, "sum_tasks": 0, "sum_blocks": 0}


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "rank"), [(KINDS[1], 16), (KINDS[-1], MOST_RANK)])
def test_high_ranks_compile(kind, rank, nvrtc):
    assert len(spilled_bytes(nvrtc, kind, "float32", rank, "sm_90")) == 3


@pytest.mark.parametrize(("dtype", "architecture"), [("float32", "sm_80"), ("float64", "sm_90")])
def test_the_steps_of_conjugate_gradients_do_not_spill(dtype, architecture, nvrtc):
    spilled = spilled_bytes(nvrtc, ("given_vectors", False), dtype, 8, architecture, conjugate.source)
    assert spilled == {"write_direction": 0, "read_image": 0, "take_step": 0}
