"""One trial of VarPro, from the draw to the fit, on an implicit X and on a dense one.

Usage: python benchmarks/implicit.py [D ...]. The default sizes need about 6 GB of memory.
"""

import resource
import sys
import time
from dataclasses import replace

import joblib
import pandas as pd

import linmeta as lm

LARGEST_DENSE = 4000  # its X takes 5 GB


def trial(problem, seed):
    wall, cpu = time.perf_counter(), time.process_time()
    sample = problem.sample(seed)
    fit = lm.VarPro(problem.r).fit(sample.X, sample.y)
    return {
        "seconds": time.perf_counter() - wall,
        "CPU seconds": time.process_time() - cpu,
        "error / limit": lm.subspace_error(fit.basis_, sample.basis) / sample.limit,
        "directions": sample.X.n_directions if problem.implicit else 0,
    }


def measure(d, implicit):
    """The median of a few trials, after one that loads the kernels."""
    problem = lm.LinearProblem(d=d, r=2, t=2 * d, m=20, sigma=0.1, implicit=implicit)
    trial(replace(problem, d=300, t=600), 0)
    medians = pd.DataFrame([trial(problem, seed) for seed in range(max(1, 9000 // d))]).median()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"d": d, "X": "implicit" if implicit else "dense", **medians, "peak GB": peak / 1e9}


def in_a_new_process(d, implicit):
    """So that the peak of memory is this size's own."""
    with joblib.externals.loky.ProcessPoolExecutor(1) as pool:
        return pool.submit(measure, d, implicit).result()


if __name__ == "__main__":
    sizes = [int(d) for d in sys.argv[1:]] or [1000, 4000, 100_000]
    cases = [(d, implicit) for d in sizes for implicit in (True, False) if implicit or d <= LARGEST_DENSE]
    table = pd.DataFrame([in_a_new_process(*case) for case in cases])
    table["dense / this"] = table["d"].map(table[table["X"] == "dense"].set_index("d")["seconds"]) / table["seconds"]
    print(table.round(3).to_string(index=False))
