"""The defaults on data as people hold it: noisy, shifted, mixed, in tables, too large, or interrupted."""

import enum
import io
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline

import linmeta as lm
from linmeta import models
from linmeta.backends.cpu.meta import engine
from linmeta.backends.meta.engine import Rows
from linmeta.meta import estimator, subspaces
from linmeta.meta.splits import split_again
from linmeta.testing import episodes

LEARNERS = [lm.MUSML, lm.MAML, lm.TSAMAML]
UNION = lm.SubspaceUnion(d=5, ranks=(1, 1), n_support=8, n_query=8)
MAY_BE_UNUSED = pytest.mark.filterwarnings("ignore:Next to no training task")


def noisy_groups(sizes, seed):
    """One regression with small random intercepts, under much noise."""
    rng = np.random.default_rng(seed)
    tasks = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.normal(10, 2, (len(tasks), 4))
    y = 50 + X @ [0.5, -0.3, 0.2, 0] + rng.normal(0, 0.3, len(sizes))[tasks] + rng.normal(size=len(tasks))
    return X, y, tasks


def gain_over_pooling(learner, X, y, tasks, new, shots, seed):
    """The fall in squared error on the new tasks, as a share of y's variance."""
    rank = pd.Series(np.random.default_rng(seed).random(len(y))).groupby(tasks).rank().to_numpy()
    support, query = new & (rank <= shots), new & (rank > shots)
    fit = learner(models.Linear(intercept=True), random_state=seed).fit(X[~new], y[~new], tasks[~new])
    ours = fit.adapt(X[support], y[support], tasks[support]).predict(X[query], tasks[query])
    pooled = LinearRegression().fit(X[~new], y[~new]).predict(X[query])
    return np.mean((pooled - y[query]) ** 2 - (ours - y[query]) ** 2) / y.var()


@MAY_BE_UNUSED
@pytest.mark.parametrize("learner", LEARNERS)
def test_three_noisy_rows_do_no_harm_after_training_on_large_tasks(learner):
    X, y, tasks = noisy_groups([1, 2, *[60] * 40, *[20] * 400], seed=0)
    assert gain_over_pooling(learner, X, y, tasks, tasks >= 42, shots=3, seed=0) > -0.01


@MAY_BE_UNUSED
@pytest.mark.parametrize("learner", LEARNERS)
def test_adapting_to_a_new_subject_beats_pooling(learner, data_folder):
    frame = pd.read_csv(data_folder / "sleepstudy.csv")
    X, y, tasks = frame[["Days"]].to_numpy(), frame["Reaction"].to_numpy(), frame["Subject"].to_numpy()
    folds = np.unique(tasks, return_inverse=True)[1] % 3
    assert np.mean([gain_over_pooling(learner, X, y, tasks, folds == k, shots=3, seed=k) for k in range(3)]) > 0.1


@pytest.mark.parametrize("seed", range(4))
def test_the_cap_follows_the_noise(seed):
    fits = [
        lm.MUSML(models.Linear(), n_steps=6000, random_state=seed).fit(replace(UNION, sigma=sigma).sample(1000, seed=0))
        for sigma in (0.01, 3.0)
    ]
    assert fits[0].step_per_row_ is None and fits[1].step_per_row_ <= 0.03


def test_a_cap_that_holds_clean_tasks_back_is_dropped(monkeypatch):
    monkeypatch.setattr(estimator, "choose_cap", lambda *arguments: 0.03)
    clean = lm.SubspaceUnion(d=8, ranks=(3,), n_support=6, sigma=0.01).sample(1000, seed=0)
    assert lm.MUSML(models.Linear(), 1, 3, n_steps=6000, random_state=0).fit(clean).step_per_row_ is None


def test_further_splits_keep_each_tasks_rows_and_classes():
    y = np.array([0, 1, 0, 1, 1, 1, 0, 0, 1], dtype=float)
    rows = Rows(np.arange(9.0)[:, None], y, np.array([[0, 2, 5], [5, 7, 9]]))
    more = split_again(rows, True, np.random.default_rng(0))
    positions = more.X.reshape(-1, 9).astype(int)
    assert (np.sort(positions[:, :5]) == np.arange(5)).all()
    assert (y[positions] == y).all() and (more.y.reshape(-1, 9) == y).all()
    assert len(np.unique(positions, axis=0)) == 2 * 6 * 2 * 2  # every arrangement within the classes


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("constant", ["intercept", "column", "none"])
def test_a_linear_fit_is_the_same_in_any_coordinates(learner, constant):
    rng = np.random.default_rng(0)
    plain = UNION.sample(100, seed=0)
    X, y = np.concatenate([plain.X_support, plain.X_query], 1), np.concatenate([plain.y_support, plain.y_query], 1)
    ones = np.ones((100, 16, int(constant == "column")))
    X = np.concatenate([X, ones], axis=2)
    d = X.shape[2]
    mixture = rng.normal(size=(d, d)) * np.geomspace(1, 1e4, d) @ rng.normal(size=(d, d))
    moved_X = X @ mixture + (1e5 if constant == "intercept" else 0)
    offset = 0 if constant == "none" else 273.15
    model = models.Linear(intercept=constant == "intercept")
    base_learner = lm.BaseLearner(ridge=None)
    before, after = (
        learner(model, base_learner=base_learner, n_steps=150, random_state=0).fit(*data).adapt(*data)
        for data in ((X, y), (moved_X, y + offset))
    )
    np.testing.assert_allclose(after.predict(moved_X) - offset, before.predict(X), atol=1e-4)
    rows = np.concatenate([moved_X, np.ones((100, 16, int(model.intercept)))], axis=2)
    np.testing.assert_allclose(np.einsum("tnd,td->tn", rows, after.coef_), after.predict(moved_X), atol=1e-6)
    if learner is lm.MUSML:
        assert lm.sin_theta(after.bases_[after.assignments_[0]], (after.coef_[0] - after.origin_)[:, None]) < 1e-6


@pytest.mark.parametrize("offset", [0, 273.15])
def test_subspaces_that_do_not_meet_at_the_mean_of_y_need_no_further_dimension(offset):
    rng = np.random.default_rng(0)
    coef = np.array([[1, 1, 0, 0], [0, 1, -1, 1]])[rng.integers(2, size=600)] * rng.uniform(1, 5, (600, 1))
    X = rng.normal(2, 1, (600, 20, 4))
    y = offset + np.einsum("tnd,td->tn", X, coef) + rng.normal(0, 0.1, (600, 20))
    fit = lm.MUSML(models.Linear(intercept=True), n_steps=10_000, random_state=0).fit(X, y)
    assert fit.validation_losses_.mean() < 1.5 * 0.1**2
    np.testing.assert_allclose(fit.origin_, [0, 0, 0, 0, offset], atol=0.1)


@pytest.mark.parametrize("intercept", [False, True])
def test_features_far_from_zero_do_not_hide_the_slopes(intercept):
    union = lm.SubspaceUnion(d=6, ranks=(1, 2), n_support=10)

    def sample(n_tasks, seed):
        data = union.sample(n_tasks, seed=seed)
        level = 100 * data.coef.sum(axis=1, keepdims=True)
        moved = data.X_support + 100, data.y_support + level, data.X_query + 100, data.y_query + level
        return lm.Episodes(*moved, group=data.group)

    train = sample(600, seed=0)
    fit = lm.MUSML(models.Linear(intercept), rank=(1, 2), n_steps=15_000, random_state=0).fit(train)
    assert fit.evaluate(sample(200, seed=1))["query_loss"].mean() < 2 * union.sigma**2
    assert np.mean(fit.assignments_ == train.group) > 0.9


def test_repeated_and_empty_columns_change_no_prediction_much():
    train, test = UNION.sample(600, seed=0), UNION.sample(200, seed=1)
    pad = np.hstack([np.eye(5), np.eye(5)[:, :2], np.zeros((5, 1))])
    train, test = (replace(own, X_support=own.X_support @ pad, X_query=own.X_query @ pad) for own in (train, test))
    fit = lm.MUSML(models.Linear(), n_steps=5000, random_state=0).fit(train)
    assert fit.evaluate(test)["query_loss"].mean() < 2 * UNION.sigma**2


@MAY_BE_UNUSED
@pytest.mark.parametrize("learner", LEARNERS)
def test_a_rate_that_blows_up_is_lowered(learner):
    train = UNION.sample(400, seed=0)
    base_learner = lm.BaseLearner(0.01, ridge=None)
    wild = learner(models.MLP((8,)), base_learner=base_learner, learning_rate=10, n_steps=1500, random_state=0)
    assert wild.fit(train).n_restarts_ > 0
    assert wild.validation_losses_.mean() < 1.2 * train.y_query.var()
    with pytest.raises(lm.DivergenceError, match="blew up 5 times"):
        wild.set_params(learning_rate=1e7).fit(train)


def test_a_network_that_drifts_uphill_without_a_cap_gets_one():
    rng = np.random.default_rng(0)
    x = rng.uniform(-5, 5, (2000, 15, 1))
    y = rng.uniform(0.1, 5, (2000, 1)) * np.sin(x[..., 0] + rng.uniform(0, np.pi, (2000, 1)))
    fit = lm.MUSML(models.MLP(), base_learner=lm.BaseLearner(ridge=None), reseed=False, n_steps=8000, random_state=1)
    fit.fit(x, y, support=5)
    assert fit.step_per_row_ is not None
    assert fit.validation_losses_.mean() < 0.35 * np.mean(y**2)


def test_a_subspace_that_no_task_uses_is_reported():
    train = UNION.sample(1, seed=0)[[0] * 50]  # equal tasks make equal choices
    with pytest.warns(ConvergenceWarning, match="Next to no training task chose subspace . of 2"):
        lm.MUSML(models.Linear(), n_steps=300, random_state=0).fit(train)


def test_reseeding_that_ends_worse_is_undone(monkeypatch):
    def reverse(trainer, adaptation, arrays, *rest):
        return arrays | {"bases": arrays["bases"][..., ::-1].copy()}, 1

    monkeypatch.setattr(subspaces, "reseed", reverse)
    train = UNION.sample(400, seed=0)
    plain, spoiled = (
        lm.MUSML(models.Linear(), reseed=reseed, n_steps=2000, random_state=0).fit(train) for reseed in (False, True)
    )
    np.testing.assert_array_equal(spoiled.bases_, plain.bases_)
    assert spoiled.n_reseeded_ == 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("learner", LEARNERS)
@settings(max_examples=25)
@given(drawn=episodes())
def test_every_drawn_set_of_episodes_can_be_fitted(learner, drawn):
    fit = learner(models.Linear(), n_steps=600, random_state=0).fit(drawn)
    assert np.isfinite(fit.evaluate(drawn)["query_loss"]).all()


def table():
    X, y, tasks = noisy_groups([20] * 12, seed=1)
    return pd.DataFrame(X, columns=list("abcd")).assign(school=[f"s{task:02}" for task in tasks]), y


@MAY_BE_UNUSED
@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_any_table_may_hold_the_labels_in_a_column(learner, convert):
    frame, y = table()
    X, labels = frame[list("abcd")].to_numpy(), frame["school"].to_numpy()
    options = {"n_steps": 100, "random_state": 0}
    expected = learner(models.Linear(), **options).fit(X, y, labels).adapt(X, y, labels).predict(X, labels)
    fit = learner(models.Linear(), task_column="school", **options).fit(convert(frame), y)
    np.testing.assert_array_equal(fit.predict(convert(frame)), expected)
    both = lm.Episodes(convert(frame), y, convert(frame), y)
    assert fit.evaluate(both)["query_loss"].mean() == pytest.approx(np.mean((expected - y) ** 2))
    with pytest.raises(ValueError, match="columns differ"):
        fit.adapt(convert(frame.rename(columns={"a": "z"})), y)
    with pytest.raises((ValueError, TypeError), match="label"):
        fit.predict(convert(frame.assign(school=1)))


def test_routed_labels_of_any_type_reach_a_pipeline():
    data = UNION.sample(30, seed=0)
    X, y = data.X_support.reshape(-1, 5), data.y_support.ravel()
    numbers = np.arange(30).repeat(len(y) // 30)
    members = list(enum.Enum("School", [f"school{i}" for i in range(30)]))  # they cannot be sorted
    tasks = [members[i] for i in numbers]
    maml = lm.MAML(models.Linear(), n_steps=30, random_state=0)
    expected = maml.fit(X, y, numbers).adapt(X, y, numbers).score(X, y, numbers)
    with config_context(enable_metadata_routing=True):
        assert make_pipeline(maml).fit(X, y, tasks=tasks).score(X, y, tasks=tasks) == expected


def test_cross_validation_over_whole_tasks_adapts_on_other_rows_than_it_scores():
    data = lm.SubspaceUnion(d=5, ranks=(1,), n_support=10).sample(120, seed=0)
    X, y = data.X_support, data.y_support
    musml = lm.MUSML(models.Linear(), 1, n_steps=3000, random_state=0)
    assert cross_val_score(musml, X, y, cv=2).min() > 0.9
    assert musml.fit(X, y).score_new_tasks(X, np.random.default_rng(0).normal(size=y.shape)) < 0
    groups = np.arange(120).repeat(10)
    groups[-1] = 120  # a task of one row has nothing to score
    table = pd.DataFrame(X.reshape(-1, 5)).add_prefix("x").assign(school=groups)
    options = {"groups": groups, "cv": GroupKFold(2), "scoring": lm.MUSML.score_new_tasks}
    assert cross_val_score(musml.set_params(task_column="school"), table, y.ravel(), **options).min() > 0.9


def test_scikit_learn_needs_no_routing():
    frame, y = table()
    folds = KFold(3, shuffle=True, random_state=0)
    maml = lm.MAML(models.Linear(intercept=True), task_column="school", n_steps=3000, random_state=0)
    predicted = cross_val_predict(make_pipeline(maml), frame, y, cv=folds)
    assert np.mean((predicted - y) ** 2) < 1.3  # the noise has variance 1
    search = GridSearchCV(maml, {"n_steps": [1, 3000]}, cv=folds).fit(frame, y)
    assert search.best_params_ == {"n_steps": 3000}


@pytest.mark.parametrize(
    "options", [{"model": models.MLP((10**6, 10**6))}, {"n_init": 10**12}, {"batch_size": 10**12}], ids=str
)
def test_a_fit_too_large_is_refused_with_its_memory(options):
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB"):
        lm.MUSML(**{"model": models.Linear()} | options).fit(UNION.sample(10, seed=0))


def test_data_too_large_is_refused_before_it_is_read():
    X, y = np.broadcast_to(1.0, (10**6, 10**4, 10**3)), np.broadcast_to(1.0, (10**6, 10**4))
    with pytest.raises(MemoryError, match=r"10,000,000,000,000 entries needs 320,000\.00 GB"):
        lm.MAML(models.Linear()).fit(X, y)


def test_short_calls_of_the_kernels_give_the_same_fit(monkeypatch):
    train = UNION.sample(60, seed=0)
    fit = lm.MUSML(models.Linear(), base_learner=lm.BaseLearner(0.1), n_steps=300, n_init=2, random_state=0)
    whole = fit.fit(train).adapt(train.X_support, train.y_support).predict(train.X_query)
    monkeypatch.setattr(engine, "_WORK_A_CALL", 20_000)
    pieces = fit.fit(train).adapt(train.X_support, train.y_support).predict(train.X_query)
    np.testing.assert_allclose(pieces, whole, atol=1e-6)


def test_an_error_in_choose_subspaces_stops_the_other_fits(monkeypatch):
    training, stopped = threading.Event(), threading.Event()
    learn = lm.MUSML._learn

    def fail_or_learn(self, *arguments):
        if self.rank == 1:
            training.wait(60)
            raise RuntimeError("one fit failed")
        training.set()
        try:
            return learn(self, *arguments)
        except InterruptedError:
            stopped.set()
            raise

    monkeypatch.setattr(lm.MUSML, "_learn", fail_or_learn)
    long = lm.MUSML(models.MLP(), base_learner=lm.BaseLearner(0.01), n_steps=10**6, patience=None)
    with pytest.raises(RuntimeError, match="one fit failed"):
        lm.choose_subspaces(long, UNION.sample(20, seed=0), n_subspaces=[1], rank=[1, 2], n_jobs=2)
    assert stopped.wait(60)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("stream", "delay", "progress", "shown"),
    [
        (Terminal, 0, True, True),
        (Terminal, 1e6, True, False),
        (Terminal, 0, False, False),
        (io.StringIO, 0, True, False),
    ],
)
def test_only_a_long_fit_in_a_terminal_shows_progress(stream, delay, progress, shown, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream())
    monkeypatch.setattr(estimator, "_PATIENT_SECONDS", delay)
    lm.MAML(models.Linear(), n_steps=30, progress=progress, random_state=0).fit(UNION.sample(20, seed=0))
    assert ("steps" in sys.stderr.getvalue()) == shown


# Uninterrupted, each job would take from minutes to hours.
INTERRUPTED = """
import signal, warnings
import linmeta as lm
signal.signal(signal.SIGINT, signal.default_int_handler)
warnings.simplefilter("ignore")
data = lm.SubspaceUnion(d=3, ranks=(1,), n_support=100).sample(400, seed=0)
learner = lm.BaseLearner(1e-3, test_steps=1000, ridge=None)
meta = lm.MAML(lm.models.MLP((100, 100)), base_learner=learner, n_steps=1).fit(data[:2])
for job in (
    lambda: meta.adapt(data.X_support, data.y_support),
    lambda: meta.evaluate(data),
    lambda: lm.MUSML(lm.models.MLP((100, 100)), n_steps=10**7, n_init=2).fit(data[:8]),
):
    try:
        print("started", flush=True)
        job()
    except KeyboardInterrupt:
        print("stopped", flush=True)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process")
def test_ctrl_c_stops_adapt_evaluate_and_fit():
    with subprocess.Popen([sys.executable, "-c", INTERRUPTED], stdout=subprocess.PIPE, text=True) as child:
        try:
            for _ in range(3):
                assert child.stdout.readline() == "started\n"
                time.sleep(0.5)
                sent = time.monotonic()
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "stopped\n"
                assert time.monotonic() - sent < 15  # loose, for a busy machine
        finally:
            child.kill()
