"""The passes that a mixture needs, against SciPy and against the plain pass on single tasks."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from linmeta.backends.choose import open_backend

VARIANCE = 0.3


@pytest.mark.parametrize("device", ["cpu", "numpy"])
@pytest.mark.parametrize("rank", [0, 1, 5])
def test_deviances_and_weighted_sums(device, rank):
    rng = np.random.default_rng(rank)
    X = [rng.standard_normal((m, 6)) for m in rng.integers(1, 12, 23)]
    y = [rng.standard_normal(len(rows)) for rows in X]
    model = rng.standard_normal((7, rank + 1))
    weights = rng.random(23) * (rng.random(23) < 0.7)
    backend = open_backend(X, y, device=device, intercept=True)

    expected = []
    for rows, targets in zip(X, y, strict=True):
        projected = rows @ model[:-1] + model[-1]
        covariance = projected[:, :-1] @ projected[:, :-1].T + VARIANCE * np.eye(len(rows))
        density = multivariate_normal(projected[:, -1], covariance).logpdf(targets)
        expected.append(-2 * density - len(rows) * np.log(2 * np.pi * VARIANCE))
    np.testing.assert_allclose(backend.deviances(model, VARIANCE), expected, rtol=1e-9)

    alone = [open_backend([X[i]], [y[i]], device=device, intercept=True).marginal(model, VARIANCE) for i in range(23)]
    sums = backend.weighted_marginal(model, VARIANCE, weights)
    for name in sums._fields[2:]:
        total = sum(weight * getattr(task, name) for weight, task in zip(weights, alone, strict=True))
        np.testing.assert_allclose(getattr(sums, name), total, rtol=1e-9, atol=1e-12, err_msg=name)
