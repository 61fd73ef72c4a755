"""The strict stand-in for CuPy, with a `RawModule` that g++ compiles and `emulator.cpp` runs.

Every buffer that a kernel can see starts out as NaN and lies between guard bytes, which are checked at each launch.
"""

import ctypes
import re
import subprocess
import weakref
from pathlib import Path
from types import SimpleNamespace

import array_api_strict as strict
import numpy as np
from stand_in import DEVICE, StandIn

HERE = Path(__file__).parent
GUARD_BYTES = 1024
POISON = 0xFF  # as a float or a double, NaN
FAULTS = [None, "a warp diverged at a shuffle", "some threads missed a barrier", "a block overran its shared memory"]
# Shared memory in bytes: of a multiprocessor, and the most that a block may ask for.
A100 = 167_936, 166_912
H100 = 233_472, 232_448
SMALL = 6_144, 6_144  # no real card. Its tiles hold a few dozen rows, so that small tests have long tasks


class KernelFault(AssertionError):
    pass


class Compiler:
    """Compiles each source once, into a folder."""

    def __init__(self, folder):
        self.folder = folder
        self.libraries = {}
        self.scheduler = self.build((HERE / "emulator.cpp").read_text(), "-O2")
        self.scheduler.launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 4 + [ctypes.c_bool]
        self.streamed_loads = ctypes.c_longlong.in_dll(self.scheduler, "streamed_loads")

    def build(self, source, *options):
        if source not in self.libraries:
            path = self.folder / f"{len(self.libraries)}.so"
            # Fortified builds forbid jumps between stacks, and fused products would spoil __dmul_rn.
            flags = ["-std=c++17", "-shared", "-fPIC", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-ffp-contract=off"]
            command = ["g++", *flags, f"-I{HERE}", "-o", path, "-xc++", "-", "-xnone", *options]
            done = subprocess.run(command, input=source, text=True, capture_output=True)
            assert done.returncode == 0, done.stderr
            self.libraries[source] = ctypes.CDLL(str(path))
        return self.libraries[source]

    def kernels(self, code):
        return self.build(f'#include "emulator.h"\n{code}', "-O1", "-Wl,-Bsymbolic", self.scheduler._name)


class Emulator(StandIn):
    """Runs blocks and threads in rising order, or `falling`, on the source as `mutate` leaves it.

    It lists its `launches`, and counts the `array_calls` that would be launches of CuPy's own.
    """

    def __init__(self, compiler):
        super().__init__()
        self.compiler = compiler
        self.card = SMALL
        self.falling = False
        self.mutate = lambda code: code
        self.launches = []
        self.array_calls = 0
        self.buffers = weakref.WeakValueDictionary()
        self.cuda.runtime.deviceGetAttribute = lambda name, card: dict(zip((81, 97), self.card, strict=True))[name]

    def __getattr__(self, name):
        value = super().__getattr__(name)
        self.array_calls += not re.fullmatch(r"(float|u?int)\d+", name)
        return value

    def guarded(self, shape, dtype):
        """A new array that is aligned as CuPy's are."""
        n_bytes = int(np.prod(shape)) * dtype.itemsize
        memory = np.full(n_bytes + 2 * GUARD_BYTES, POISON, np.uint8)
        assert memory.ctypes.data % 16 == 0
        self.buffers[id(memory)] = memory
        return strict.asarray(memory[GUARD_BYTES:-GUARD_BYTES].view(dtype).reshape(shape), device=DEVICE)

    def empty(self, shape, dtype):
        return self.guarded(shape, dtype._np_dtype)

    def asarray(self, array, dtype=None):
        on_device = super().asarray(array, dtype)
        if on_device is array or not on_device._array.flags.c_contiguous:
            return on_device  # CuPy keeps Fortran order too
        return self.ascontiguousarray(on_device)

    def ascontiguousarray(self, array):
        values = array._array
        if values.flags.c_contiguous and id(values.base) in self.buffers:
            return array
        copy = self.guarded(values.shape, values.dtype)
        copy._array[...] = values
        return copy

    def address(self, array):
        """`cupy.ndarray.data`, for an array that a kernel may be given."""
        assert array._array.flags.c_contiguous
        assert id(array._array.base) in self.buffers
        return SimpleNamespace(ptr=array._array.ctypes.data)

    def RawModule(self, *, code, options):
        return SimpleNamespace(get_function=lambda name: Kernel(self, code, name))


class Kernel:
    max_dynamic_shared_size_bytes = 48 * 1024

    def __init__(self, emulator, code, name):
        self.emulator = emulator
        self.code = code
        self.name = name

    def __call__(self, grid, block, args, *, shared_mem=0):
        emulator = self.emulator
        (trials,) = args
        assert 1 <= grid[0] < 2**31 and 1 <= grid[1] < 2**16 and block[0] <= 1024
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        assert shared_mem <= emulator.card[1]
        emulator.launches.append((self.name, grid))
        entry = getattr(emulator.compiler.kernels(emulator.mutate(self.code)), self.name)
        outcome = emulator.compiler.scheduler.launch(
            entry, trials.data.ptr, *grid, *block, shared_mem, emulator.falling
        )
        if FAULTS[outcome]:
            raise KernelFault(f"In {self.name}, {FAULTS[outcome]}.")
        for memory in list(emulator.buffers.values()):
            if min(memory[:GUARD_BYTES].min(), memory[-GUARD_BYTES:].min()) != POISON:
                raise KernelFault(f"{self.name} wrote outside a buffer.")
