"""Timing that is fair to libraries with busy-waiting threads, and the floor of one read of X."""

import time

import numba
import numpy as np

from linmeta.backends.threads import default_threads, share_out

SETTLE = 0.15  # seconds for the last library's threads to stop spinning


def best_time(function, budget=0.25, least=2):
    """The shortest of at least ``least`` calls, and of as many more as fit the budget."""
    time.sleep(SETTLE)
    times = []
    while len(times) < least or sum(times) < budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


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
