import os
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError

import linmeta as lm
from linmeta import models

UNION = lm.SubspaceUnion(d=6, ranks=(1, 2), n_support=6, n_query=4)
SMALL = UNION.sample(60, seed=0)


def quick(model=None, **options):
    return lm.MUSML(model or models.Linear(), **{"n_steps": 300, "random_state": 0} | options)


def labelled(episodes, names=("no", "yes")):
    support, query = (np.array(names)[(y > 0).astype(int)] for y in (episodes.y_support, episodes.y_query))
    return replace(episodes, y_support=support, y_query=query)


def recovery(fit, problem):
    """The worst subspace error, and the share of new tasks that are assigned rightly."""
    errors = np.array([[lm.subspace_error(S, U) for U in problem.bases] for S in fit.bases_])
    (found, true), test = linear_sum_assignment(errors), problem.sample(500, seed=99)
    return errors[found, true].max(), np.mean(true[fit.evaluate(test)["assignment"]] == test.group)


@pytest.mark.parametrize("seed", range(2))
def test_the_defaults_come_near_the_bayes_floor_on_two_lines(seed):
    problem = lm.TwoLines()
    train, test = problem.sample(14_000, seed), problem.sample(500, seed=100)
    fit = lm.MUSML(models.ExpSine(), n_subspaces=2, rank=1, random_state=seed).fit(train)
    adapted = fit.adapt(test.X_support, test.y_support)
    predictions = adapted.predict(test.X_query), problem.posterior_means(test)[1]
    mse, floor = (np.mean((own - test.y_query) ** 2) for own in predictions)
    assert mse < 1.25 * floor < 0.015
    assert np.linalg.norm(adapted.coef_ - test.coef, axis=1).mean() < 0.11
    assert recovery(fit, problem)[0] < 0.05
    assert fit.evaluate(test)["query_loss"].mean() == pytest.approx(mse)
    assert fit.assignments_.shape == (14_000,)


def test_the_papers_maml_matches_its_published_figures():
    train, test = lm.TwoLines().sample(14_000, seed=0), lm.TwoLines().sample(3000, seed=1)
    maml, clusters = (
        method.set_params(base_learner="paper", random_state=0).fit(train).adapt(test.X_support, test.y_support)
        for method in (lm.MAML(models.ExpSine()), lm.TSAMAML(models.ExpSine(), 2))
    )
    assert np.mean((maml.predict(test.X_query) - test.y_query) ** 2) == pytest.approx(0.74, abs=0.09)
    assert np.linalg.norm(clusters.coef_ - test.coef, axis=1).mean() == pytest.approx(0.88, abs=0.12)


def test_the_papers_schedules():
    fit = lm.MUSML.paper(models.ExpSine(), patience=None, random_state=0).fit(lm.TwoLines().sample(200, seed=0))
    last = fit.history_["step"][1:] - 1
    assert last.tolist() == list(range(1999, 30_000, 2000))
    np.testing.assert_allclose(fit.history_["learning_rate"][1:], 1e-3 / 2.0 ** (last // 5000))
    np.testing.assert_allclose(fit.history_["temperature"][1:], np.maximum(1e-5, 0.5 - last / 30_000))
    assert (fit.test_steps_, fit.ridge_) == (20, None)


def test_training_stops_early_and_goes_back_to_before_it_overfitted():
    problem = lm.SubspaceUnion(ranks=(1,), n_support=4, n_query=4, sigma=1)
    learner = lm.BaseLearner(1e-3, test_steps=5, ridge=None)
    fit = lm.MAML(models.MLP(), base_learner=learner, n_steps=3000, patience=4, random_state=0)
    history = fit.fit(problem.sample(30, seed=0), validation=problem.sample(300, seed=1)).history_
    assert history["step"].max() == 1000
    assert fit.validation_losses_.mean() < 0.9 * history["validation_loss"].iloc[-1]


@pytest.mark.parametrize(
    "problem",
    [lm.SubspaceUnion(ranks=(2, 2, 2, 2), shares=(10, 3, 1, 1)), lm.SubspaceUnion(30, (1, 2, 3, 4), 15)],
    ids=["rare clusters", "unequal ranks"],
)
def test_reseeding_recovers_what_plain_training_misses(problem):
    train = problem.sample(4000, seed=0)
    plain, default = (quick(rank=problem.ranks, n_steps=20_000, reseed=own).fit(train) for own in (False, True))
    assert recovery(plain, problem)[0] > 0.5
    error, share = recovery(default, problem)
    assert error < 0.1 and share >= 0.95 and default.n_reseeded_ > 0


def test_the_number_and_dimension_of_the_subspaces_are_chosen():
    train = lm.SubspaceUnion(d=8, ranks=(2, 2)).sample(1500, seed=0)
    fit = lm.choose_subspaces(quick(n_steps=4000), train, n_subspaces=[1, 2, 3], rank=[1, 2, 3])
    assert (fit.n_subspaces, fit.rank) == (2, 2)
    assert len(fit.selection_) == 9 and fit.selection_["chosen"].sum() == 1


def test_the_ridge_follows_the_tasks_scatter():
    problems = (replace(UNION, sigma=0.3, spread=spread) for spread in (0.0, 0.3))
    tight, loose = (quick(rank=(1, 2), n_steps=3000).fit(own.sample(2000, seed=0)).ridge_ for own in problems)
    assert 0.3 < loose < 4 and (tight is None or tight > 10)  # sigma^2 / spread^2 is 1 and infinite


@pytest.mark.parametrize("model", [models.Linear(), models.Prototype((4,), embedding=3)])
@pytest.mark.filterwarnings("ignore:MUSML overfits")
def test_the_three_input_forms_give_one_fit(model):
    X = np.concatenate([SMALL.X_support, SMALL.X_query], axis=1)
    y = np.concatenate([SMALL.y_support, SMALL.y_query], axis=1)
    y = y if model.targets == "values" else np.where(y > 0, "yes", "no")
    frame = pd.DataFrame(X.swapaxes(0, 1).reshape(-1, 6), columns=list("abcdef"))
    forms = [(X, y, None), (list(X), y.tolist(), None), (frame, pd.Series(y.T.ravel()), np.tile(np.arange(60), 10))]
    results = []
    for X_form, y_form, tasks in forms:
        adapted = quick(model).fit(X_form, y_form, tasks).adapt(X_form, y_form, tasks)
        results.append((adapted.coef_, np.asarray(adapted.predict(X_form, tasks))))
    for coef, predictions in results[1:]:
        np.testing.assert_array_equal(coef, results[0][0])
        np.testing.assert_array_equal(
            predictions if predictions.ndim == 2 else predictions.reshape(10, 60).T, results[0][1]
        )
    with pytest.raises(ValueError, match="columns differ"):
        adapted.predict(frame[list("bacdef")], tasks)


def test_some_tasks_can_be_predicted_by_label():
    adapted = quick().fit(SMALL).adapt(SMALL.X_support[:3], SMALL.y_support[:3], tasks=["c", "a", "b"])
    rows = SMALL.X_query[0]
    expected = np.einsum("nd,nd->n", rows, adapted.coef_[[2, 0, 2, 0]])
    np.testing.assert_allclose(adapted.predict(rows, tasks=["b", "c", "b", "c"]), expected)
    with pytest.raises(ValueError, match="Task 'z' has an empty support set"):
        adapted.predict(rows, tasks=["z"] * 4)


@pytest.mark.parametrize("model", [models.Linear(), models.Linear(intercept=True), models.MLP((4,), "tanh")])
def test_units_do_not_matter(model):
    scale, shift = 10.0 ** np.arange(-90, 90, 30), 0 if model == models.Linear() else 100
    support, query = ((X + shift) * scale for X in (SMALL.X_support, SMALL.X_query))
    other = lm.Episodes(support, SMALL.y_support * 1e40, query, SMALL.y_query * 1e40)
    learner = lm.BaseLearner(steps=2, test_steps=2, ridge=None)
    clean, scaled = (
        quick(model, n_steps=100, base_learner=learner).fit(own).adapt(own.X_support, own.y_support)
        for own in (SMALL, other)
    )
    np.testing.assert_allclose(scaled.predict(query) / 1e40, clean.predict(SMALL.X_query), atol=1e-6)
    if isinstance(model, models.Linear):
        rows = np.concatenate([query, np.ones((60, 4, int(model.intercept)))], axis=2)
        np.testing.assert_allclose(np.einsum("tnd,td->tn", rows, scaled.coef_), scaled.predict(query), rtol=1e-7)


@pytest.mark.parametrize("model", [models.Logistic(), models.Softmax()])
def test_linear_classifiers_learn_and_report_their_log_odds(model):
    problem = replace(UNION, n_support=15)
    train, test = (labelled(problem.sample(n, seed=n)) for n in (1000, 200))
    train, test = (replace(own, X_support=3 * own.X_support + 1, X_query=3 * own.X_query + 1) for own in (train, test))
    fit = quick(model, rank=2, n_steps=2000).fit(train)
    adapted = fit.adapt(test.X_support, test.y_support)
    assert np.mean(adapted.predict(test.X_query) == test.y_query) == fit.evaluate(test)["accuracy"].mean() > 0.87
    weights = adapted.coef_ if model == models.Logistic() else np.diff(adapted.coef_.reshape(200, 7, 2))[..., 0]
    odds = np.einsum("tnd,td->tn", test.X_query, weights[:, :6]) + weights[:, 6:]
    np.testing.assert_allclose(adapted.predict_proba(test.X_query)[..., 1], (1 + np.tanh(odds / 2)) / 2, atol=1e-9)


def test_prototypes_beat_raw_centroids_on_unseen_striped_digits():
    seen = lm.DigitDomains(domains=("striped",), shots=3, queries=3, turned=True)
    test = replace(seen, digits=(5, 6, 7, 8), ways=4, turned=False).sample(60, seed=1)
    fit = quick(models.Prototype((32,)), n_subspaces=1, n_steps=1500, standardize=False)
    fit.fit(seen.sample(600, seed=0), validation=seen.sample(10, seed=2))
    names = np.array([[f"{task}{way}" for way in "dcba"] for task in range(60)])
    support, query = (np.take_along_axis(names, y, axis=1) for y in (test.y_support, test.y_query))
    centroids = test.X_support.reshape(60, 4, 3, 64).mean(axis=2)
    nearest = np.linalg.norm(test.X_query[:, :, None] - centroids[:, None], axis=-1).argmin(axis=-1)
    accuracy = np.mean(fit.adapt(test.X_support, support).predict(test.X_query) == query)
    assert accuracy > np.mean(nearest == test.y_query) + 0.2


def test_a_custom_model_trains_as_the_built_in_one_does():
    line = models.Custom(lambda w, X: X @ w, lambda w, X: X, 6)
    own, built_in = (quick(model, n_steps=45, standardize=False).fit(SMALL) for model in (line, models.Linear()))
    np.testing.assert_allclose(own.bases_, built_in.bases_, atol=1e-9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"gradient": lambda w, X: np.exp(X @ w)[:, None] * X * [1, 1, 1.001, 1, 1, 1]},
            "gradient is wrong in parameter 2",
        ),
        ({"gradient": lambda w, X: X}, "gradient is wrong"),
        ({"gradient": lambda w, X: X.T}, "gradient returned shape"),
        ({"output": lambda w, X: X * w}, "output returned shape"),
        ({"output": lambda w, X: X @ w * np.nan}, "not finite near start"),
        ({"hessian_product": lambda w, X, u: 0 * X}, "hessian_product is wrong"),
    ],
)
def test_a_wrong_derivative_is_caught(changes, message):
    right = models.Custom(lambda w, X: np.exp(X @ w), lambda w, X: np.exp(X @ w)[:, None] * X, 6)
    models.check_derivatives(right, SMALL.X_support[0])
    with pytest.raises(ValueError, match=message):
        quick(replace(right, **changes)).fit(SMALL)


@pytest.mark.parametrize("method", [lm.MUSML, lm.TSAMAML])
def test_a_whole_fit_on_a_gpu_is_the_cpus(method, gpu):
    learner = lm.BaseLearner(0.1, 2, 2, backtrack=False, ridge=None)
    estimator = method(models.Linear(), base_learner=learner, n_steps=6, batch_size=3, n_init=2, random_state=0)
    cpu, cuda = (clone(estimator).set_params(device=device).fit(SMALL) for device in ("cpu", "cuda"))
    pd.testing.assert_frame_equal(cuda.history_, cpu.history_, rtol=1e-9)
    predictions = cuda.adapt(gpu.asarray(SMALL.X_support), SMALL.y_support).predict(gpu.asarray(SMALL.X_query))
    expected = cpu.adapt(SMALL.X_support, SMALL.y_support).predict(SMALL.X_query)
    np.testing.assert_allclose(gpu.asnumpy(predictions), expected, atol=1e-9)
    gpu.free_bytes, before = 60_000, gpu.waits
    pd.testing.assert_frame_equal(cuda.evaluate(SMALL), cpu.evaluate(SMALL), rtol=1e-9)
    assert gpu.waits - before > 3  # the tasks went through in blocks


def changed(field, task, value):
    parts = list(getattr(SMALL, field))
    parts[task] = value
    return {field: parts}


LISTS = lm.Episodes(*map(list, (SMALL.X_support, SMALL.y_support, SMALL.X_query, SMALL.y_query)))


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        ({}, changed("X_query", 3, np.full((4, 6), np.inf)), "query sets: X has NaN or infinity in column 0 of task 3"),
        ({}, changed("y_support", 2, np.full(6, np.nan)), "support sets: y has NaN or infinity in task 2"),
        ({}, changed("X_support", 5, np.empty((0, 6))) | changed("y_support", 5, []), "Task 5 has an empty support"),
        ({}, changed("X_query", 5, np.empty((0, 6))) | changed("y_query", 5, []), "Task 5 has an empty query"),
        ({}, {"X_query": SMALL.X_query[1:], "y_query": SMALL.y_query[1:]}, "60 support sets but 59 query sets"),
        ({}, {"X_query": SMALL.X_query[..., 1:]}, "X has 5 features"),
        ({"rank": 7}, {}, "rank 7 is above the 6 parameters"),
        ({"rank": (1, 2), "n_subspaces": 3}, {}, "rank gives 2 dimensions"),
        ({"rank": 1.5}, {}, "rank must be an integer"),
        ({"temperature": 0}, {}, "temperature must be"),
        ({"base_learner": "newton"}, {}, "base_learner"),
        ({"model": models.ExpSine()}, {}, "takes one feature"),
        ({"model": models.Softmax()}, {}, "continuous values"),
        ({"model": models.Softmax()}, {"y_support": np.full((60, 6), None)}, "missing class label"),
        ({"model": models.Softmax()}, {"y_support": np.ones((60, 6)), "y_query": np.ones((60, 4))}, "only the class"),
        ({"model": models.Logistic()}, {"y_support": np.eye(60, 6), "y_query": np.full((60, 4), 2)}, "two classes"),
        (
            {"model": models.Prototype()},
            {"y_support": np.eye(60, 6), "y_query": np.ones((60, 4))},
            "Task 6 has the label 1",
        ),
    ],
)
def test_bad_input_is_named(options, changes, message):
    with pytest.raises(ValueError, match=message):
        quick(**options).fit(replace(LISTS, **changes))


def test_misuse_after_a_fit_is_named():
    with pytest.raises(NotFittedError):
        quick().adapt(SMALL.X_support, SMALL.y_support)
    fit = quick(models.Logistic()).fit(labelled(SMALL))
    with pytest.raises(NotFittedError, match="adapt"):
        fit.predict(SMALL.X_query)
    with pytest.raises(ValueError, match="'maybe', which is not in the classes seen in fit"):
        fit.adapt(SMALL.X_support, labelled(SMALL, ("no", "maybe")).y_support)


@pytest.mark.parametrize("method", [lm.MUSML, lm.MAML, lm.TSAMAML])
def test_a_diverged_fit_raises(method):
    learner = lm.BaseLearner(1e12, backtrack=False, ridge=None)
    with pytest.raises(lm.DivergenceError, match="diverged"):
        method(models.Linear(), base_learner=learner, n_steps=300, random_state=0).fit(SMALL)
    patient = method(models.Linear(), base_learner=replace(learner, backtrack=True), n_steps=300, random_state=0)
    assert patient.fit(SMALL).n_skipped_ == 0


def test_skipped_steps_are_counted_and_a_diverged_task_raises():
    train = lm.TwoLines().sample(20, seed=0)
    train.y_query[0] = 1e200
    with pytest.warns(ConvergenceWarning, match=r"skipped \d+ of 300 meta-steps"):
        fit = quick(models.ExpSine(), reseed=False, patience=None).fit(train, validation=train[1:])
    assert 5 < fit.n_skipped_ == fit.history_["skipped"].sum() < 30
    with pytest.raises(lm.DivergenceError, match="first in task 0"):
        fit.adapt(train.X_query, train.y_query)


def test_a_fit_is_reproducible_and_picklable_and_leaves_its_input():
    before = pickle.dumps(SMALL)
    fit = quick(n_init=3).fit(SMALL)
    again = pickle.loads(pickle.dumps(clone(fit).fit(SMALL)))
    pd.testing.assert_frame_equal(again.evaluate(SMALL), fit.evaluate(SMALL), check_exact=True)
    assert pickle.dumps(SMALL) == before


SECOND_PROCESS = """
import linmeta as lm
from numba.core import event
with event.install_recorder("numba:compile") as builds, event.install_recorder("numba:run_pass") as passes:
    for model in (lm.models.ExpSine(), lm.models.Linear(), lm.models.MLP((3,))):
        lm.MUSML(model, n_steps=30, random_state=0).fit(lm.TwoLines().sample(20, seed=0))
print(len(builds.buffer) + len(passes.buffer))
"""


def test_a_second_process_compiles_nothing():
    exec(SECOND_PROCESS, {})
    output = subprocess.run([sys.executable, "-c", SECOND_PROCESS], env=os.environ, capture_output=True, text=True)
    assert output.stdout.strip() == "0", output.stderr
