"""Storage type, units and offsets change no fit."""

import numpy as np
import pytest

import linmeta as lm

DATA = lm.LinearProblem(6, 2, 80, 20, 0.1).sample(0)
ONES = np.ones((80, 20, 1))


@pytest.mark.parametrize("kind", [lm.VarPro, lm.MoM2, lm.EmpiricalBayes])
@pytest.mark.parametrize("change", ["offsets", "shares", "a rounded sum"])
def test_float32_gives_what_float64_gives(kind, change):
    extra = {
        "offsets": 2000 + DATA.X[..., :1] ** 2,
        "shares": np.random.default_rng(0).dirichlet([2] * 3, (80, 20)).round(5),
        "a rounded sum": DATA.X[..., :3].sum(axis=2, keepdims=True),
    }[change]
    X = np.concatenate((DATA.X, extra, ONES), axis=2).astype("float32")
    single, double = (kind(2).fit(own, DATA.y) for own in (X, X.astype(float)))
    np.testing.assert_allclose(single.predict(X), double.predict(X), atol=1e-6)
    np.testing.assert_allclose(single.adapt(X, DATA.y).predict(X), double.predict(X), atol=1e-6)
    if change == "a rounded sum":  # its rounding error is no feature
        assert np.abs(single.coef_).max() < 10


@pytest.mark.parametrize("offset", [2e3, 1.7e9, 1.7e12])
def test_least_squares_keeps_a_column_that_is_large_beside_its_spread(offset):
    X = np.concatenate((DATA.X + offset * np.eye(6)[0], ONES), axis=2)
    assert lm.VarPro(2).fit(X, DATA.y).score(X, DATA.y) > 0.98
