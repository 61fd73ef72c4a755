import numpy as np
import pytest

import linmeta as lm


def test_two_lines_follows_the_paper():
    data = lm.TwoLines().sample(20_000, seed=0)
    (w1, w2), x = data.coef.T[..., None], data.X_query[..., 0]
    assert np.std(data.y_query - np.exp(0.1 * w1 * x) - w2 * np.abs(np.sin(x))) == pytest.approx(0.05, rel=0.01)
    assert data.coef[data.group == 0].mean(axis=0) == pytest.approx([3, 3], abs=0.04)
    assert data.coef[data.group == 1].mean(axis=0) == pytest.approx([-1, 1], abs=0.02)
    assert np.std(data.coef[data.group == 0] @ [1, -1]) == pytest.approx(0.1 * 2**0.5, rel=0.03)


def test_the_posterior_mean_matches_importance_sampling_from_the_prior():
    problem = lm.TwoLines(n_support=2, sigma=0.3)
    data, prior = problem.sample(6, seed=0), lm.TwoLines(1, 1).sample(300_000, seed=1).coef
    for task, (coef, predictions) in enumerate(zip(*problem.posterior_means(data), strict=True)):
        x = np.concatenate([data.X_support[task, :, 0], data.X_query[task, :2, 0]])
        f = np.exp(0.1 * prior[:, :1] * x) + prior[:, 1:] * np.abs(np.sin(x))
        weights = np.exp(-np.sum((f[:, :2] - data.y_support[task]) ** 2, axis=1) / (2 * 0.3**2))
        assert coef == pytest.approx(np.average(prior, 0, weights), abs=0.02)
        assert predictions[:2] == pytest.approx(np.average(f[:, 2:], 0, weights), abs=0.02)


def test_a_unions_tasks_lie_on_their_subspaces():
    problem = lm.SubspaceUnion(ranks=(1, 3), shares=(3, 1), sigma=0)
    data = problem.sample(2000, seed=0)
    assert data.group.mean() == pytest.approx(0.25, abs=0.03)
    np.testing.assert_allclose(data.y_support, np.einsum("tnd,td->tn", data.X_support, data.coef), atol=1e-12)
    for k, basis in enumerate(problem.bases):
        np.testing.assert_allclose(np.linalg.norm(data.coef[data.group == k] @ basis, axis=1), 1)


def test_few_shot_sets_share_classes_but_no_examples():
    pools = [np.column_stack([np.full(size, size), np.arange(size)]) for size in range(5, 11)]
    data = lm.few_shot(pools, 50, ways=3, shots=2, queries=3, seed=0)
    rows, labels = np.hstack([data.X_support, data.X_query]), np.hstack([data.y_support, data.y_query])
    for X, y in zip(rows, labels, strict=True):
        assert len(np.unique(X, axis=0)) == 15
        assert len(set(zip(X[:, 0], y, strict=True))) == len(set(X[:, 0])) == 3
    with pytest.raises(ValueError, match="smallest of which has 5"):
        lm.few_shot(pools, 1, ways=3, shots=3, queries=3)


def test_a_stratified_split_puts_every_class_in_the_support_set():
    X, y = np.arange(14.0)[:, None], np.array(list("aaaabbc" * 2))
    data = lm.Episodes.split(X, y, np.repeat(["t", "s"], 7), support=0.5, stratify=True, seed=0)
    assert [own.tolist() for own in data.y_support] == [list("aabc")] * 2
    assert sorted(np.concatenate([data.X_support[0], data.X_query[0]]).ravel()) == list(range(7, 14))
    assert data[1:].tasks_support.tolist() == ["t"]
