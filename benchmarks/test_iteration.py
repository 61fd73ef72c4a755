"""One AltMinGD iteration beside batched NumPy, PyTorch, JAX and one read of X. conftest.py prints the ratios."""

import time
from functools import lru_cache, partial
from itertools import chain, count, islice

import numpy as np
import peers
import pytest
from timing import SETTLE, best_time, read

import linmeta as lm
from linmeta.backends.choose import checked_for_range, open_backend
from linmeta.core.threads import serial_blas
from linmeta.linear.objective import Objective
from linmeta.linear.whitening import choose_coordinates

SHAPES = [(20, 2, 1000, 10), (100, 5, 200, 25), (100, 5, 6400, 25), (1000, 10, 1000, 50), (100, 5, 20, 6400)]


@lru_cache(1)
def case(shape):
    data = lm.LinearProblem(*shape, sigma=0.1).sample(0)
    start = lm.MoM2(shape[1]).fit(data.X, data.y).basis_
    return data.X, data.y, start, peers.eager_iteration(np, data.X, data.y, start)


@pytest.mark.parametrize("library", ["linmeta", "NumPy", "PyTorch", "JAX", "read"])
@pytest.mark.parametrize("shape", SHAPES, ids=str, scope="module")
def test_iteration(benchmark, shape, library):
    X, y, start, expected = case(shape)
    benchmark.group, benchmark.extra_info["library"] = f"iteration {shape}", library
    time.sleep(SETTLE)
    if library == "read":
        read(X)
        benchmark(read, X)
        return
    if library == "linmeta":
        # The estimator's own loop, on all rows: a whole fit would first compress tasks with m >> d.
        backend, squares = checked_for_range(open_backend(X, y))
        objective = Objective(*choose_coordinates(backend, squares, whiten=False))
        # It starts afresh now and then, since a fit does not iterate on at its optimum.
        runs = (islice(lm.AltMinGD(shape[1])._iterate(objective, start, None), 20) for _ in count())
        iterates = chain.from_iterable(runs)
        with serial_blas():
            result = next(iterates).point
            benchmark(next, iterates)
    else:
        forms, convert = peers.iterations(library, X, y)
        fastest = min((partial(form, convert(start)) for form in forms), key=partial(best_time, budget=0.05, least=3))
        result = np.asarray(benchmark(fastest))
    assert lm.subspace_error(result, expected) < 1e-9
