"""Several fits of one data set share their preparation, and give what separate fits give."""

import numpy as np
import pytest
from sklearn.base import clone

import linmeta as lm
from linmeta.linear.base import fit_shared
from linmeta.linear.sharing import SharedData


@pytest.mark.parametrize("d", [8, 90])  # the start of the larger is rough, and MoM2 is not
@pytest.mark.parametrize("spread", [1, 100])
def test_shared_fits_equal_separate_fits(d, spread):
    data = lm.LinearProblem(d, 2, 60, 40, 0.1).sample(0)
    X = data.X * np.geomspace(1, spread, d)
    shared = SharedData(X, data.y)
    estimators = [lm.VarPro(2), lm.MoM2(2), lm.MoM(2), lm.AltMin(2), lm.MoM2(1), lm.MoM2(2, whiten=spread == 1)]
    saved = [fit_shared(estimator, shared) for estimator in estimators]
    assert saved[0] == 0 and min(saved[1:]) > 0
    for estimator in estimators:
        alone = clone(estimator).fit(X, data.y)
        np.testing.assert_array_equal(estimator.coef_, alone.coef_)
        assert vars(estimator).keys() == vars(alone).keys() and "_shared" not in vars(alone)


def test_each_fit_checks_its_own_settings():
    data = lm.LinearProblem(8, 2, 60, 15, 0.1).sample(0)
    shared = SharedData(data.X, data.y)
    fit_shared(lm.MoM(2, n_threads=1), shared)
    for wrong, name in (lm.MoM(2, n_threads=True), "n_threads"), (lm.MoM(9), "rank"), (lm.MoM(2, device=[]), "device"):
        with pytest.raises(ValueError, match=name):
            fit_shared(wrong, shared)
