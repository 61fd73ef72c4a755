import numpy as np
import pandas as pd
import pytest
import real_data
from sklearn.linear_model import LinearRegression
from statsmodels.formula.api import mixedlm

import linmeta as lm


@pytest.fixture(scope="module")
def sets(data_folder):
    return real_data.load(data_folder)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", [lm.AltMin, lm.AltMinGD, lm.VarPro, lm.MoM2])
def test_school_as_it_comes(sets, kind):
    X, y, tasks = sets["School"]
    assert X.dtype == np.uint8
    train = tasks < 120
    fit = kind(1).fit(X[train], y[train], tasks=tasks[train])
    assert fit.whitened_
    assert np.isfinite(
        fit.adapt(X[~train], y[~train], tasks=tasks[~train]).predict(X[~train], tasks=tasks[~train])
    ).all()
    if kind is not lm.MoM2:  # rank 1 contains the pooled regression
        assert fit.score(X[train], y[train], tasks[train]) > LinearRegression().fit(X[train], y[train]).score(
            X[train], y[train]
        )


@pytest.mark.filterwarnings("ignore")
def test_sleepstudy_matches_statsmodels(data_folder):
    frame = pd.read_csv(data_folder / "sleepstudy.csv")
    theirs = mixedlm("Reaction ~ Days", frame, groups="Subject", re_formula="~Days").fit(reml=False, gtol=1e-9)
    fit = lm.EmpiricalBayes(2).fit(frame[["Days"]], frame["Reaction"], tasks=frame["Subject"])
    W = np.vstack((fit.intercept_components_, fit.components_))
    assert fit.log_likelihood_ == pytest.approx(theirs.llf, abs=1e-6)
    assert fit.noise_std_**2 == pytest.approx(theirs.scale, rel=1e-4)
    np.testing.assert_allclose([fit.mean_intercept_, *fit.mean_], theirs.fe_params, rtol=1e-5)
    np.testing.assert_allclose(W @ W.T, theirs.cov_re, rtol=1e-3)
    np.testing.assert_allclose(fit.predict(frame[["Days"]], tasks=frame["Subject"]), theirs.fittedvalues, atol=1e-2)


@pytest.mark.parametrize(("share", "least"), [(0.2, 0.345), (0.75, 0.37)])
def test_school_accuracy(sets, share, least, monkeypatch):
    monkeypatch.setattr(
        real_data, "per_task", lambda model, X, y, tasks, train, test: 0.0 * y[test]
    )  # slow, and unused
    assert real_data.within_tasks({"ours": lm.EmpiricalBayes()}, *sets["School"], share)["ours"].mean() >= least


@pytest.mark.parametrize("name", ["Exam", "Lenk", "sleepstudy"])
def test_no_worse_than_either_baseline(sets, name):
    ours = {"ours": lm.EmpiricalBayes()}
    for scores in (
        real_data.within_tasks(ours, *sets[name], 0.5, splits=4),
        real_data.new_tasks(ours, *sets[name], splits=4),
    ):
        gains = scores.drop(columns="ours").rsub(scores["ours"], axis=0)
        assert (gains.mean() > -3 * gains.sem()).all()


@pytest.mark.parametrize("name", ["egsingle", "bdf"])
def test_no_rank_ends_below_a_model_that_it_contains(sets, name):
    X, y, tasks = (part[sets[name][2] <= np.quantile(sets[name][2], 0.3)] for part in sets[name])
    values = [lm.EmpiricalBayes(rank, diagonal=False).fit(X, y, tasks=tasks).log_likelihood_ for rank in (1, 2, 3)]
    assert np.all(np.diff([real_data.RandomIntercept().fit(X, y, tasks).result.llf, *values]) > -1e-3)
