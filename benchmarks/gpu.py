"""Checks that the GPU agrees with the CPU, and times it: ``python benchmarks/gpu.py``, with no install step.

It needs linmeta's dependencies and CuPy. PyTorch and JAX are timed too if they are installed with GPU support.
"""

import argparse
import os
import sys
import warnings
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the card
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
import gpu_checks
import gpu_timings
from sklearn.exceptions import ConvergenceWarning

import linmeta as lm
from linmeta.backends.devices import find_device


def describe(cupy):
    card = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)
    print(f"{card['name'].decode()}, {card['totalGlobalMem'] / 1e9:.0f} GB, beside {os.cpu_count()} CPU cores")
    print(f"linmeta {lm.__version__}, CuPy {cupy.__version__}, CUDA {cupy.cuda.runtime.runtimeGetVersion()}")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["checks", "timings"])
    parser.add_argument("--gigabytes", type=float, default=4.0, help="the largest X that is timed (default: 4)")
    options = parser.parse_args(arguments)
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    try:
        device = find_device("cuda")
    except lm.DeviceError as error:
        sys.exit(str(error))
    describe(device.xp)
    failed = [] if options.only == "timings" else gpu_checks.failures(gpu_checks.all_checks())
    if options.only != "checks":
        gpu_timings.time_all(device, 1e9 * options.gigabytes)
    sys.exit(f"The GPU and the CPU disagree in {len(failed)} checks: {'; '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
