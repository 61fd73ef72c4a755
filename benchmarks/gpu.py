"""Checks that the GPU agrees with the CPU, and times it: ``python benchmarks/gpu.py``, with no install step.

It needs linmeta's dependencies and CuPy. PyTorch and JAX are timed too if they are installed with GPU support.
"""

import importlib.util
import os
import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the card
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from numpy_fits import gradient, stepped
from timing import best_time

import linmeta as lm
from linmeta.backends.devices import find_device

KINDS = [lm.MoM, lm.MoM2, lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.VarPro, lm.EmpiricalBayes]
TOLERANCES = {"float64": 1e-9, "float32": 1e-4}


def agreement():
    """Print each estimator's distance from its CPU result. Returns whether all are within tolerance."""
    passed = True
    for dtype, tolerance in TOLERANCES.items():
        for fields in ({}, {"size_spread": 1.0, "feature_condition": 10}):
            data = lm.LinearProblem(12, 2, 100, 30, 0.1, dtype=dtype, **fields).sample(0)
            for kind in KINDS:
                cpu, gpu = (kind(2, device=device).fit(data.X, data.y) for device in ("cpu", "cuda"))
                gap = max(
                    lm.sin_theta(cpu.basis_, gpu.basis_), abs(cpu.score(data.X, data.y) - gpu.score(data.X, data.y))
                )
                passed &= gap < tolerance
                print(
                    f"{kind.__name__:15} {dtype} {'awkward' if fields else 'plain':8} {gap:.1e}",
                    "FAILS" * (gap >= tolerance),
                )
    episodes = lm.TwoLines().sample(200, seed=0)
    meta = partial(lm.MUSML.paper, lm.models.ExpSine(), n_subspaces=2, rank=1, n_steps=20, random_state=0)
    cpu, gpu = (np.hstack(meta(device=device).fit(episodes).bases_) for device in ("cpu", "cuda"))
    print(f"MUSML           float64 plain    {np.abs(cpu - gpu).max():.1e}")
    return bool(passed and np.abs(cpu - gpu).max() < TOLERANCES["float64"])


def peer_iterations(device, data):
    """One iteration in each library that can use the GPU, on the same memory, and waiting for its result."""
    arrays = data.X, data.y, device.put(data.basis)
    for name in ("torch", "jax"):
        if importlib.util.find_spec(name) is None:
            continue
        module = importlib.import_module(name)
        xp = module if name == "torch" else module.numpy
        if not (module.cuda.is_available() if name == "torch" else module.default_backend() == "gpu"):
            continue

        def iteration(X, y, U, xp=xp):
            return stepped(xp, U, *gradient(xp, X, y, U)[2:])[0, 0]

        if name == "jax":
            module.config.update("jax_enable_x64", True)
            iteration = module.jit(iteration)
        call = partial(iteration, *map(xp.from_dlpack, arrays))
        yield name, lambda call=call: float(call())


def time_iteration(device, d=1000, r=10, t=50_000, m=50):
    problem = lm.LinearProblem(d, r, int(min(t, device.free_bytes() / (3 * 8 * d * m))), m, 0.1)
    data = problem.sample(0, device="cuda")
    fit = lm.AltMinGD(r, init="random", random_state=0, max_iter=10, whiten=False).fit(data.X, data.y)
    times = {"linmeta": np.median(np.diff(fit.history_["seconds"]))}
    times["one read of X"] = best_time(lambda: device.get(device.xp.sum(data.X)))
    times |= {name: best_time(iteration, least=3) for name, iteration in peer_iterations(device, data)}
    print(
        f"\nOne AltMinGD iteration on {problem}",
        *(f"{name:15} {1e3 * own:9.2f} ms" for name, own in times.items()),
        sep="\n",
    )


def time_sweep(counts=(100, 400, 1600, 6400), trials=30):
    print(f"\nError against t = {counts}, {trials} trials")
    for where in ("cuda", "cpu"):
        start, estimators = time.perf_counter(), [lm.MoM(), lm.MoM2(), lm.AltMinGD(), lm.AltMin()]
        lm.sweep(
            estimators, lm.LinearProblem(100, 5, 100, 25, 0.1), {"t": counts}, trials=trials, n_jobs=2, device=where
        )
        print(f"{where:15} {time.perf_counter() - start:9.1f} s")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "(?s).*did not converge")
    try:
        card = find_device("cuda")
    except lm.DeviceError as error:
        sys.exit(str(error))
    agrees = agreement()
    time_iteration(card)
    time_sweep()
    sys.exit(0 if agrees else "The GPU and the CPU disagree.")
