"""The properties of meta-learners and problems pass sound ones, and each catches a broken one."""

import itertools
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest

import linmeta as lm
from linmeta.testing import LEARNER_PROPERTIES, PROBLEM_PROPERTIES, check_meta_learner, check_problem


def on_a_line(train):
    crosses = np.einsum("tnd,tn->td", train.X_query, train.y_query)
    line = np.linalg.svd(crosses, full_matrices=False)[2][0]

    def predict(X, y, queries):
        slope = np.einsum("tn,tn->t", X @ line, y) / (np.sum((X @ line) ** 2, axis=1) + 0.1)
        return slope[:, None] * (queries @ line)

    return predict


def spoilt(change):
    """A learner that predicts ``change(predict, X, y, queries)``."""
    return lambda train: lambda *data: change(on_a_line(train), *data)


def doubles_training_targets(train):
    train.y_query[:] *= 2
    return on_a_line(train)


def centres_queries_in_place(predict, X, y, queries):
    queries -= 1e-3
    return predict(X, y, queries)


def drifts(train):
    calls = itertools.count()
    return lambda *data: on_a_line(train)(*data) + 0.01 * next(calls)


BROKEN_LEARNERS = [
    ("valid_predictions", spoilt(lambda predict, X, y, queries: predict(X, y, queries).T)),
    ("inputs_untouched", doubles_training_targets),
    ("inputs_untouched", spoilt(centres_queries_in_place)),
    ("deterministic", spoilt(lambda predict, *data: predict(*data) + np.random.default_rng().random())),
    ("deterministic", spoilt(lambda predict, *data: predict(*data) + 0 * np.random.rand())),  # noqa: NPY002
    ("adapts_afresh", drifts),
    ("tasks_independent", spoilt(lambda predict, X, y, queries: predict(X, y - y.mean(), queries))),
    ("queries_independent", spoilt(lambda predict, X, y, Q: predict(X, y, Q - Q.mean(axis=1, keepdims=True)))),
    ("support_order_invariant", spoilt(lambda predict, X, y, queries: predict(X[:, 1:], y[:, 1:], queries))),
    ("uses_support", spoilt(lambda predict, X, y, queries: 0 * predict(X, y, queries))),
    ("learns_from_tasks", lambda train: lambda X, y, Q: np.einsum("tqd,tdn,tn->tq", Q, np.linalg.pinv(X), y)),
]


@pytest.mark.parametrize(
    "learner",
    [on_a_line, lm.VarPro(1), lm.MUSML(lm.models.Linear(), 1, 1, n_steps=3000)],
    ids=["function", "VarPro", "MUSML"],
)
def test_sound_meta_learners_pass(learner):
    check_meta_learner(learner, examples=2)


def nearest_mean_along_a_learnt_axis(train):
    def means(X, y):
        members = y[:, None] == np.arange(2)[:, None]  # (tasks, classes, rows)
        return members @ X / members.sum(axis=2, keepdims=True)

    shown, asked = means(train.X_support, train.y_support), means(train.X_query, train.y_query)
    agreement = np.diff(shown, axis=1)[:, 0].T @ np.diff(asked, axis=1)[:, 0]
    axis = np.linalg.eigh(agreement + agreement.T)[1][:, -1]
    return lambda X, y, queries: np.abs((queries[:, :, None] - means(X, y)[:, None]) @ axis).argmin(axis=2)


@dataclass(frozen=True)
class TwoBlobs:
    def sample(self, n_tasks, seed):
        labels = np.arange(400) % 2
        X = np.random.default_rng(seed).normal(size=(400, 30))
        X[:, 0] += 4 * labels
        return lm.Episodes.draw(X, labels, n_tasks, ways=2, shots=1, queries=2, seed=seed)


def test_training_on_noise_leaves_each_task_its_classes():
    problem = lm.FewShot(TwoBlobs(), n_train=100, n_test=100)
    check_meta_learner(nearest_mean_along_a_learnt_axis, problem, only="learns_from_tasks")


def test_a_classifier_is_asked_for_a_problem():
    with pytest.raises(ValueError, match="is a classifier"):
        check_meta_learner(lm.ProtoNet(lm.models.Prototype()))


@pytest.mark.parametrize(("name", "learner"), BROKEN_LEARNERS)
def test_broken_meta_learners_are_caught_by_default(name, learner):
    with pytest.raises(AssertionError, match=f"Property '{name}' fails"):
        check_meta_learner(learner)


@dataclass(frozen=True)
class Location:
    n: int = 5000

    @property
    def limit(self):
        return self.n**-0.5

    @property
    def nbytes(self):
        return 8 * self.n

    def sample(self, seed):
        return {"values": np.random.default_rng(seed).normal(size=self.n)}

    def fit(self, method, sample):
        return method(sample["values"])

    def score(self, fit, sample):
        return {"error": abs(fit)}


def sorts_the_sample(self, fit, sample):
    sample["values"].sort()
    return {"error": abs(fit)}


BROKEN_PROBLEMS = [
    ("reproducible", {"sample": lambda self, seed: Location.sample(self, None)}),
    ("seeds_differ", {"sample": lambda self, seed: Location.sample(self, 0)}),
    ("valid_scores", {"score": lambda self, fit, sample: {"error": -abs(fit)}}),
    ("valid_scores", {"score": lambda self, fit, sample: {"loss": abs(fit)}}),
    ("valid_scores", {"ceiling": 1e-9}),
    ("sample_untouched", {"score": sorts_the_sample}),
    ("scores_repeat", {"score": lambda self, fit, sample: {"error": np.random.default_rng().random()}}),
    ("size_stated", {"nbytes": 5000}),
    ("limit_respected", {"limit": 2 * 5000**-0.5}),
]


def test_sound_problems_pass():
    check_problem(Location(), np.mean, {"n": [2, 100, 5000]})
    check_problem(lm.LinearProblem(6, 2, 60, 20, 0.1), lm.VarPro(), {"size_spread": [0, 0.5]}, examples=2)
    check_problem(lm.FewShot(lm.SubspaceUnion(), 50, 20), on_a_line, {"n_support": [1, 4]})


@pytest.mark.parametrize(("name", "changes"), BROKEN_PROBLEMS)
def test_broken_problems_are_caught_by_default(name, changes):
    with pytest.raises(AssertionError, match=f"Property '{name}' fails"):
        check_problem(type("Broken", (Location,), changes)(), np.mean)


def test_every_property_has_a_broken_example():
    assert {name for name, _ in BROKEN_LEARNERS} == set(LEARNER_PROPERTIES)
    assert {name for name, _ in BROKEN_PROBLEMS} == set(PROBLEM_PROPERTIES)


EXAMPLES = """
import importlib, sys
from hypothesis import given, seed, settings, strategies as st
from linmeta.testing import bases, episodes, subspace_pairs, task_sets

def examples(strategy):
    drawn = []
    seed(0)(settings(max_examples=30, database=None, deadline=None)(given(strategy)(lambda x: drawn.append(repr(x)))))()
    return drawn

last_rows = bases(max_d=150).map(lambda own: own[-1])
ours = st.tuples(task_sets(degenerate=True), last_rows, subspace_pairs(), episodes().map(lambda own: own.coef))
before = examples(ours), examples(st.tuples(*[st.integers(0, 2**16)] * 5))
import constants
print(examples(ours) == before[0], examples(st.tuples(*[st.integers(0, 2**16)] * 5)) == before[1])
"""


def test_a_seed_gives_the_same_examples_whatever_is_loaded(tmp_path):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "constants.py").write_text(f"NUMBERS = {[*range(2, 5000, 7), 0.123, 0.77]}")
    (folder / "script.py").write_text(EXAMPLES)
    output = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, check=True)
    assert output.stdout.split() == ["True", "False"]  # Hypothesis's own integers are the control
