import numpy as np
import pytest
from scipy import stats

import linmeta as lm


def test_sinusoids_have_the_usual_ranges():
    data = lm.Sinusoids().sample(4000, seed=0)
    x = data.X_query[..., 0]
    amplitude, phase = data.coef.T
    assert data.X_support.shape == (4000, 5, 1)
    np.testing.assert_allclose(data.y_query, amplitude[:, None] * np.sin(x + phase[:, None]))
    for values, low, high in ((amplitude, 0.1, 5), (phase, 0, np.pi), (x.ravel(), -5, 5)):
        assert low <= values.min() and values.max() <= high
        assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 1e-3


def test_each_curve_lies_in_its_own_family_and_in_no_other():
    data = lm.CurveFamilies(n_query=40, sigma=0).sample(60, seed=0)
    for X, y, family in zip(data.X_query, data.y_query, data.group, strict=True):
        designs = {"sine": [np.sin(X), np.cos(X)], "line": [X, X**0], "ripple": [np.sin(2 * X), np.cos(2 * X)]}
        for name, columns in designs.items():
            left = np.linalg.lstsq(np.hstack(columns), y)[1].item() / (y @ y)
            assert left < 1e-20 if name == family else left > 0.3
    assert set(data.group) == {"sine", "line", "ripple"}


@pytest.mark.parametrize("inner", [lm.Sinusoids(), lm.CurveFamilies(families=["line", "sine"])])
def test_a_sweep_varies_the_noise_of_curves(inner):
    def zero(episodes):
        return lambda X_support, y_support, X_query: np.zeros(X_query.shape[:2])

    problem = lm.FewShot(inner, n_train=1, n_test=3000)
    table = lm.sweep(zero, problem, vary={"sigma": [0.0, 2.0]}, trials=1, n_jobs=1, progress=False)
    np.testing.assert_allclose(table["error"] - table["excess_risk"], table["sigma"] ** 2, atol=0.2)


@pytest.mark.parametrize("families", [(), "sine", ("sine", "sine"), ("cubic",)])
def test_unknown_or_repeated_families_are_refused(families):
    with pytest.raises(ValueError, match="distinct names"):
        lm.CurveFamilies(families=families)
