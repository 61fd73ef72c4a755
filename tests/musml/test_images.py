"""Images in every form and dtype, from Episodes to predictions."""

import pickle
import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits

import linmeta as lm
from linmeta.meta import images
from linmeta.models import ConvNet

DIGITS = load_digits()
X, Y = DIGITS.images.astype(np.uint8)[:, :, 1:], DIGITS.target  # 8 x 7
MODEL = ConvNet(6, 2)
TRAIN = lm.Episodes.draw(X[Y < 6], Y[Y < 6], 60, ways=3, shots=2, queries=2, seed=0)
TEST = lm.Episodes.draw(X[Y >= 6], Y[Y >= 6], 12, ways=3, shots=2, queries=3, seed=1)


def brief(model=MODEL, **options):
    return lm.ProtoNet(model, n_steps=3, random_state=0, **options)


def changed(episodes, change):
    return replace(episodes, X_support=change(episodes.X_support), X_query=change(episodes.X_query))


def probabilities(fit, episodes):
    return np.asarray(fit.adapt(episodes.X_support, episodes.y_support).predict_proba(episodes.X_query))


@pytest.fixture(scope="module")
def fit():
    return brief().fit(TRAIN)


def test_training_helps_on_new_classes(fit):
    trained = lm.ProtoNet(ConvNet(16, 2), n_steps=150, learning_rate=0.01, halvings=1, random_state=0).fit(TRAIN)
    test = lm.Episodes.draw(X[Y >= 6], Y[Y >= 6], 50, ways=3, shots=2, seed=2)
    after, before = trained.evaluate(test).mean(), brief(ConvNet(16, 2)).fit(TRAIN).evaluate(test).mean()
    assert after["accuracy"] > 0.7
    assert after["query_loss"] < 0.9 * before["query_loss"]


@pytest.mark.parametrize(
    "change",
    [
        np.asarray,
        lambda X: X / 255,
        lambda X: np.asarray(X).astype(np.float16)[..., None],
        lambda X: np.asfortranarray(np.asarray(X).astype(">i4")),
        lambda X: np.asarray(X).tolist(),
        list,
        lambda X: [list(task) for task in np.asarray(X)],
    ],
)
def test_every_form_and_dtype_gives_the_same_result(fit, change):
    other = brief().fit(changed(TRAIN, change))
    np.testing.assert_allclose(probabilities(other, changed(TEST, change)), probabilities(fit, TEST), atol=1e-8)


def test_booleans_are_zeros_and_ones():
    forms = (lambda X: np.asarray(X) > 8), (lambda X: (np.asarray(X) > 8) * 1.0)
    np.testing.assert_array_equal(*(probabilities(brief().fit(changed(TRAIN, f)), changed(TEST, f)) for f in forms))


def test_labelled_rows_in_any_order_with_text_labels(fit):
    rng, names = np.random.default_rng(0), np.array(["ant", "bee", "cat"])

    def rows(X, y):
        order = rng.permutation(y.size)
        tasks = np.repeat([f"task {i:02}" for i in range(len(y))], y.shape[1])
        return np.asarray(X).reshape(-1, 8, 7)[order], pd.Series(names[y.ravel()][order]), tasks[order], order

    *support, _ = rows(TEST.X_support, TEST.y_support)
    X_query, y_query, tasks, order = rows(TEST.X_query, TEST.y_query)
    expected = probabilities(fit, TEST).reshape(-1, 3)[order]
    adapted = pickle.loads(pickle.dumps(fit.adapt(*support)))
    np.testing.assert_allclose(adapted.predict_proba(X_query, tasks), expected, atol=1e-10)
    assert adapted.score(X_query, y_query, tasks) == np.mean(names[expected.argmax(axis=1)] == y_query)
    in_rows = lm.Episodes(*support[:2], X_query, y_query, tasks_support=support[2], tasks_query=tasks)
    assert len(in_rows) == len(replace(in_rows, X_support=list(support[0]))) == 12
    np.testing.assert_allclose(fit.evaluate(in_rows), fit.evaluate(TEST), atol=1e-10)


def test_plain_tasks_of_colour_images_are_split():
    colour, y, tasks = np.stack([X, 16 - X, X // 2], axis=-1)[:200], Y[:200] % 2, np.arange(200) // 25
    as_rows = brief().fit(colour, y, tasks)
    as_stack = brief().fit(colour.reshape(8, 25, 8, 7, 3), y.reshape(8, 25))
    np.testing.assert_array_equal(as_rows.starts_, as_stack.starts_)
    assert as_rows.score_new_tasks(colour, y, tasks) == as_rows.score(colour.reshape(8, 25, 8, 7, 3), y.reshape(8, 25))
    episodes = lm.Episodes.split(colour, y, tasks, support=2, stratify=True)
    assert (episodes.X_support[0].shape, episodes.X_query[0].dtype) == ((4, 8, 7, 3), np.uint8)


def test_a_prediction_ignores_the_other_queries_unless_asked(fit):
    one = TEST[0]

    def alone_and_together(fit):
        adapted = fit.adapt(one.X_support[0], one.y_support[0])
        return adapted.predict_proba(one.X_query[0, :1])[0], adapted.predict_proba(one.X_query[0])[0]

    np.testing.assert_allclose(*alone_and_together(fit), atol=1e-12)
    assert abs(np.subtract(*alone_and_together(brief(replace(MODEL, statistics="episode")).fit(TRAIN)))).max() > 1e-3


@pytest.mark.parametrize("statistics", ["support", "episode"])
def test_long_query_sets_give_the_same_in_pieces(statistics, monkeypatch):
    fit = brief(replace(MODEL, statistics=statistics)).fit(TRAIN)
    whole = probabilities(fit, TEST), fit.evaluate(TEST)
    monkeypatch.setattr(images, "_PIECE", 1)  # the nine queries then go as six and three
    np.testing.assert_allclose(probabilities(fit, TEST), whole[0], atol=1e-12)
    np.testing.assert_allclose(fit.evaluate(TEST), whole[1], atol=1e-12)


def test_drawn_episodes_keep_classes_together_and_examples_apart():
    numbered = np.arange(60).reshape(60, 1, 1) * np.ones((2, 2), dtype=int)
    labels = np.array(list("abcdef"))[np.arange(60) % 6]
    episodes = lm.Episodes.draw(numbered, labels, 30, ways=4, shots=2, queries=3, seed=0)
    assert episodes[3:5].X_query.shape == (2, 12, 2, 2)
    drawn = np.concatenate([episodes.X_support[..., 0, 0], episodes.X_query[..., 0, 0]], axis=1)
    for numbers, y in zip(drawn, np.hstack([episodes.y_support, episodes.y_query]), strict=True):
        assert len(set(numbers)) == 20
        assert len(set(zip(labels[numbers], y, strict=True))) == len(set(labels[numbers])) == 4


def test_memory_follows_the_pool_and_not_the_episodes(fit):
    large = np.kron(X[:300], np.ones((4, 4), np.uint8))
    episodes = lm.Episodes.draw(large, Y[:300], 2000, ways=2, shots=2, queries=28 - 2, seed=0)
    tracemalloc.start()
    brief(ConvNet(1, 2)).fit(episodes, validation=episodes[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < np.prod(episodes.X_query.shape) / 3  # bytes, of which the episodes as uint8 would take 3 times more


@dataclass(frozen=True)
class Digits:
    ways: int = 2

    def sample(self, n_tasks, seed):
        return lm.Episodes.draw(X, Y, n_tasks, ways=self.ways, shots=3, queries=2, seed=seed)


def test_few_shot_problems_take_images():
    table = lm.sweep(brief(), lm.FewShot(Digits(), 10, 30, 3), trials=1, n_jobs=1, progress=False)
    assert table["status"].tolist() == ["ok"]
    assert table["error"].item() < 0.4


def test_subspaces_can_start_from_clusters_of_image_tasks():
    one_step = lm.BaseLearner(0.01, 1, 1, backtrack=False, ridge=None)
    musml = lm.MUSML(MODEL, 2, 1, base_learner=one_step, init="clusters", reseed=False, n_steps=2, random_state=0)
    assert set(musml.fit(TRAIN[:20]).assignments_) == {0, 1}


def with_nan(X):
    X = np.asarray(X).astype(float)
    X[2, 1, 3, 3] = np.nan
    return X


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        (lambda fit: brief(ConvNet()).fit(TRAIN), "at least 16 x 16 pixels, but these are 8 x 7.*blocks=2"),
        (lambda fit: brief().fit(changed(TRAIN, lambda X: np.asarray(X)[:, :, None])), "channels on the last axis"),
        (lambda fit: brief().fit(changed(TRAIN, lambda X: np.reshape(X, (60, 6, -1)))), r"\(56,\).*takes images"),
        (lambda fit: brief().fit(changed(TRAIN, with_nan)), r"NaN or infinity in an image of task 2 \(its row 1\)"),
        (lambda fit: brief().fit(replace(TRAIN, X_query=TRAIN.X_query[..., 1:])), r"\(8, 6\), but .* \(8, 7\)"),
        (lambda fit: brief().fit(X[:20]), "y is missing"),
        (lambda fit: brief(ConvNet(2, 1, "softmax")).fit(TRAIN), "prototype head"),
        (lambda fit: fit.adapt(X[:4].mT, Y[:4]), r"images of shape \(7, 8\)"),
        (lambda fit: fit.adapt([X[0], X[1, 1:]], Y[:2]), r"an image of shape \(7, 7\), but the first has \(8, 7\)"),
        (lambda fit: fit.adapt(X[:4] * 1j, Y[:4]), "Complex"),
        (lambda fit: fit.adapt(X[:4], Y[:4]).predict(X[0]), r"For one image, pass \[image\]"),
        (lambda fit: fit.adapt(X[:4], Y[:4]).predict(X[:4].mT), r"images of shape \(8, 7\) as in fit"),
        (lambda fit: lm.Episodes.draw(X[:25], Y[:25], 1, shots=2, queries=1), r"smallest of which has 2 \(class 5\)"),
        (lambda fit: lm.PooledImages(X[:3], [0, 3]), "integers from 0 to 2"),
        (lambda fit: ConvNet(dtype="float16"), "dtype"),
    ],
)
def test_bad_input_names_its_cause(fit, request_, message):
    with pytest.raises(ValueError, match=message):
        request_(fit)
