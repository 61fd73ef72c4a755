"""The estimators inside scikit-learn's tools, and under its own checks."""

import inspect
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import linmeta as lm
from linmeta.backends import choose
from linmeta.data import as_tasks

ALL = [lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.MoM, lm.MoM2, lm.VarPro, lm.EmpiricalBayes]
DATA = lm.LinearProblem(5, 2, 30, 24, 0.1).sample(0)
ROWS, Y = DATA.X.reshape(-1, 5), DATA.y.ravel()
LABELS = np.array([f"school {task:02}" for task in range(30)]).repeat(24)
COLUMNS = {"school": LABELS} | dict(zip("abcde", ROWS.T, strict=True))
FRAME = pd.DataFrame(COLUMNS)
FOLDS = KFold(3, shuffle=True, random_state=0)


def by_hand(estimator):
    """Out-of-fold predictions with explicit labels, and each fold's R^2."""
    predicted, scores = np.empty(len(Y)), []
    for train, test in FOLDS.split(ROWS):
        predicted[test] = clone(estimator).fit(ROWS[train], Y[train], LABELS[train]).predict(ROWS[test], LABELS[test])
        scores.append(r2_score(Y[test], predicted[test]))
    return predicted, scores


@pytest.mark.parametrize("kind", ALL)
def test_every_estimator_takes_a_task_column_and_documents_its_parameters(kind):
    estimator = kind(2, task_column="school")
    np.testing.assert_allclose(cross_val_predict(estimator, FRAME, Y, cv=FOLDS), by_hand(kind(2))[0], atol=1e-7)
    assert all(f"\n{name} : " in inspect.getdoc(kind) for name in estimator.get_params())


@pytest.mark.parametrize(
    ("X", "column"),
    [
        (FRAME, 0),
        (pl.DataFrame(COLUMNS), "school"),
        (pa.table(COLUMNS), "school"),
        (FRAME.to_numpy(), 0),
        (np.column_stack((ROWS, np.arange(30).repeat(24))), -1),
    ],
)
def test_any_table_and_any_scorer(X, column):
    estimator = lm.VarPro(2, task_column=column)
    for scoring in (None, "r2"):
        scores = cross_val_score(estimator, X, Y, cv=FOLDS, scoring=scoring, error_score="raise")
        np.testing.assert_allclose(scores, by_hand(lm.VarPro(2))[1])
    fit = pickle.loads(pickle.dumps(estimator.fit(X, Y)))
    np.testing.assert_allclose(fit.transform(X), ROWS @ fit.basis_)
    np.testing.assert_allclose(fit.adapt(X, Y).coef_, fit.coef_)
    assert (fit.n_features_in_, fit.coef_.shape) == (6, (30, 5))


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_search_over_a_pipeline(library):
    scaling = make_column_transformer(
        (StandardScaler(with_mean=False), list("abcde")), remainder="passthrough", verbose_feature_names_out=False
    )
    pipeline = make_pipeline(scaling, lm.VarPro(task_column="school")).set_output(transform=library)
    search = GridSearchCV(pipeline, {"varpro__rank": [1, 2]}, cv=FOLDS, scoring="neg_mean_absolute_error")
    best = search.fit(FRAME, Y).best_estimator_
    assert best.score(FRAME, Y) > 0.95
    assert list(best.transform(FRAME).columns) == best.get_feature_names_out().tolist() == ["varpro0", "varpro1"]


def test_as_a_step_that_feeds_another():
    shuffled = FRAME.sample(frac=1, random_state=0)
    pipeline = make_pipeline(lm.MoM2(2, task_column="school"), Ridge()).set_output(transform="pandas")
    pipeline.fit(shuffled, Y[shuffled.index])
    features = pipeline[0].transform(shuffled)
    np.testing.assert_allclose(features.sort_index(), ROWS @ pipeline[0].basis_)
    assert pipeline[0].feature_names_in_.tolist() == list(COLUMNS)


def test_labels_by_metadata_routing():
    pipeline = make_pipeline(StandardScaler(with_mean=False, with_std=False), lm.VarPro(2))
    with sklearn.config_context(enable_metadata_routing=True):
        scores = cross_val_score(pipeline, ROWS, Y, cv=FOLDS, params={"tasks": LABELS}, error_score="raise")
        predicted = pipeline.fit(ROWS, Y, tasks=LABELS).predict(ROWS, tasks=LABELS)
        assert pipeline.score(ROWS, Y, tasks=LABELS) == pytest.approx(r2_score(Y, predicted))
        assert make_pipeline(lm.VarPro(2, task_column="school")).fit(FRAME, Y).score(FRAME, Y) > 0.95
        make_pipeline(lm.VarPro(2), Ridge()).fit(ROWS, Y, tasks=LABELS)
    np.testing.assert_allclose(scores, by_hand(lm.VarPro(2))[1])


def test_weighted_scores():
    rng = np.random.default_rng(0)
    weights, order, fit = rng.random(720), rng.permutation(720), lm.MoM(2).fit(ROWS, Y, LABELS)
    expected = pytest.approx(r2_score(Y, fit.predict(ROWS, LABELS), sample_weight=weights))
    assert fit.score(ROWS[order], Y[order], LABELS[order], weights[order]) == expected
    assert fit.score(list(DATA.X), list(DATA.y), sample_weight=list(weights.reshape(30, 24))) == expected
    with pytest.raises(ValueError, match="sample_weight"):
        fit.score(ROWS, Y, LABELS, -weights)


@pytest.mark.parametrize("hold", [np.asarray, list])
@pytest.mark.parametrize("folds", [2, 3])
@pytest.mark.parametrize("estimator", [lm.VarPro(2), lm.EmpiricalBayes(2), make_pipeline(lm.VarPro(2))])
def test_held_out_tasks_never_get_the_coefficients_of_others(estimator, folds, hold):
    X, y = hold(DATA.X), hold(DATA.y)
    assert cross_val_score(estimator, X, y, cv=folds, error_score="raise").min() > 0.95
    with pytest.raises(ValueError, match="Cross-validation gave no labels"):
        cross_val_predict(estimator, X, y, cv=folds)
    with pytest.raises(ValueError, match="Cross-validation gave no labels"):
        cross_val_score(estimator, X, y, cv=folds, scoring="r2", error_score="raise")
    assert clone(estimator).fit(DATA.X[:, :12], DATA.y[:, :12]).score(DATA.X[:, 12:], DATA.y[:, 12:]) > 0.95


def test_scoring_a_subspace_on_new_tasks():
    def by_adapting(fit, X, y):
        return fit.adapt(X[:, :12], y[:, :12]).score(X[:, 12:], y[:, 12:])

    expected = cross_val_score(lm.VarPro(2), DATA.X, DATA.y, cv=3, scoring=by_adapting, error_score="raise")
    estimator, scoring = lm.VarPro(2, task_column="school"), lm.VarPro.score_new_tasks
    np.testing.assert_allclose(cross_val_score(estimator, FRAME, Y, cv=3, scoring=scoring), expected)
    assert cross_val_score(estimator, FRAME, Y, cv=GroupKFold(3), groups=LABELS, scoring=scoring).min() > 0.95
    with pytest.raises(ValueError, match=r"unknown to this fit.*score_new_tasks"):
        cross_val_score(estimator, FRAME, Y, cv=GroupKFold(3), groups=LABELS, error_score="raise")


INAPPLICABLE = {
    "check_dtype_object": "It wants NumPy's TypeError for a dict in X, and gets a ValueError with the column."
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [lm.VarPro, lm.MoM2, lm.EmpiricalBayes])
def test_scikit_learns_own_checks(kind, monkeypatch):
    # The checks know no tasks, so each of their data sets is taken for one.
    def one_task(*arguments, **options):
        data = as_tasks(*arguments, **options)
        return replace(data, form="rows", labels=pd.Index([0])) if data.form == "single" else data

    monkeypatch.setattr(choose, "as_tasks", one_task)
    results = check_estimator(kind(1), on_fail=None, on_skip=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    assert failed.keys() == INAPPLICABLE.keys(), failed
