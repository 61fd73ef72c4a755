"""Passes that threads share give the same bits as one thread does, whoever calls them."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import linmeta as lm


@pytest.mark.parametrize("shape", [(8, 2, 1500, 8), (40, 3, 100, 50), (6, 2, 30, 900)], ids=["narrow", "wide", "tall"])
def test_several_callers_with_several_threads_each(shape):
    data = lm.LinearProblem(*shape, 0.1).sample(0)

    def predictions(n_threads):
        return lm.AltMin(shape[1], n_threads=n_threads).fit(data.X, data.y).predict(data.X)

    alone = predictions(1)
    with ThreadPoolExecutor(3) as pool:
        for together in pool.map(predictions, [2, 3, 5, 2]):
            np.testing.assert_array_equal(together, alone)
