"""Timing that is fair to libraries with busy-waiting threads, and the floor of one read of X."""

import time
import tracemalloc

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from linmeta.core.threads import default_threads, share_out

SETTLE = 0.1  # seconds for the last library's threads to stop spinning


def best_time(function, budget=0.25, least=2):
    """The shortest of at least ``least`` calls, and of as many more as fit the budget."""
    time.sleep(SETTLE)
    times = []
    while len(times) < least or sum(times) < budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def on_best_threads(function, *options):
    """`best_time` with BLAS on one thread or on all. NumPy's and SciPy's idle threads spin against each other."""
    with threadpool_limits(1):
        serial = best_time(function, *options)
    return min(serial, best_time(function, *options))


@numba.njit(nogil=True, fastmath=True)
def _total(values):
    total = values.dtype.type(0)
    for value in range(len(values)):
        total += values[value]
    return total


def read(X, threads=None):
    """Sum all of X, on as many threads as pay."""
    flat = np.reshape(X, -1)
    shares = (threads or default_threads()) if X.nbytes > 2**23 else 1
    share_out(lambda first, last: _total(flat[first:last]), len(flat), shares)


def peak_megabytes(function):
    """The most memory that a call allocates through Python and NumPy, beyond its input."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def row(feature, case, ours, peers, memory=True, least=2):
    """A line of the table. ``peers`` maps names to functions, or to times that were taken already."""
    peak = peak_megabytes(ours) if memory else float("nan")
    seconds = best_time(ours, 0.1, least)
    times = {name: best_time(own, 0.1, 1) if callable(own) else own for name, own in peers.items()}
    best = min(times, key=times.get)
    timed = {"ours, ms": 1e3 * seconds, "peer": best, "peer, ms": 1e3 * times[best]}
    return {"feature": feature, "case": case} | timed | {"peer / ours": times[best] / seconds, "peak MB": peak}
