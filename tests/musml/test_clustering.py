from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import linmeta as lm
from linmeta import models
from linmeta.meta.clustering import cluster_axes, reliable_axes

PLAIN = lm.BaseLearner(test_steps=5, ridge=None, step_per_row=0.003)
MAY_BE_UNUSED = pytest.mark.filterwarnings("ignore:Next to no training task")


def musml(model, *sizes, **options):
    return lm.MUSML(model, *sizes, **{"base_learner": PLAIN, "reseed": False, "random_state": 0} | options)


def test_axes_are_grouped_whatever_their_signs_and_numbered_by_width():
    rng = np.random.default_rng(0)
    ranks, sizes = (1, 2, 4), (300, 60, 200)
    parts = [
        rng.normal(size=(size, rank)) @ rng.normal(size=(rank, 9)) for rank, size in zip(ranks, sizes, strict=True)
    ]
    vectors = np.vstack(parts)
    vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True) + rng.normal(0, 0.01, vectors.shape)
    assert np.mean(cluster_axes(vectors, 3, rng) == np.repeat([0, 1, 2], sizes)) > 0.99


def test_directions_in_which_the_halves_disagree_are_dropped_however_long():
    rng = np.random.default_rng(0)
    shared = rng.normal(size=(2000, 2))
    first, second = (np.hstack([shared, 10 * rng.normal(size=(2000, 2))]) for _ in range(2))
    axes = reliable_axes(first + second, first, 2, rng)
    directions = shared / np.linalg.norm(shared, axis=1, keepdims=True)
    assert np.linalg.lstsq(directions, axes)[1].sum() < 0.02 * len(axes)


def test_a_regression_network_gives_each_family_a_subspace_by_default():
    train = lm.CurveFamilies().sample(1500, seed=0)
    hidden = replace(train, coef=None, group=None)
    default, plain = (musml(models.MLP(), 3, 2, n_steps=5000, init=init).fit(hidden) for init in ("auto", "random"))
    assert adjusted_rand_score(train.group, default.assignments_) > 0.8
    assert default.validation_losses_.mean() < 0.7 * plain.validation_losses_.mean()


def test_digit_domains_get_a_subspace_each():
    train = lm.DigitDomains(ways=3, shots=3, queries=2, domains=("plain", "shaded", "scrambled")).sample(300, seed=0)
    fit = musml(models.Prototype((32,), embedding=16), 3, 2, init="clusters", n_steps=1000, standardize=False)
    assert adjusted_rand_score(train.group, fit.fit(train).assignments_) > 0.8


@pytest.mark.parametrize("options", [{"preconditioner": "curvature"}, {"n_init": 2}, {"rank": (3, 1)}], ids=str)
def test_clusters_start_any_arrays_alike_on_both_engines(options):
    train = lm.SubspaceUnion(d=6, ranks=(1, 3)).sample(200, seed=0)
    fit = musml(models.Linear(), init="clusters", n_steps=15, **options)
    compiled, batched = (fit.set_params(device=device).fit(train).arrays_ for device in ("cpu", "numpy"))
    assert "specialists" in set(fit.history_["phase"])
    for name, array in compiled.items():
        np.testing.assert_allclose(batched[name], array, atol=1e-7)


@MAY_BE_UNUSED
@pytest.mark.parametrize(("tasks", "scale"), [([0, 1], 1), ([0] * 30, 1), (range(30), 0)], ids=["few", "equal", "zero"])
def test_tasks_that_cannot_be_clustered_still_train(tasks, scale):
    data = lm.SubspaceUnion(d=3, ranks=(1,)).sample(30, seed=0)[list(tasks)]
    data = replace(data, X_support=scale * data.X_support, X_query=scale * data.X_query)
    fit = musml(models.Linear(), 3, init="clusters", n_steps=300, standardize=False).fit(data)
    assert fit.evaluate(data)["query_loss"].mean() <= np.mean(data.y_query**2) * (1 + 1e-9)


@MAY_BE_UNUSED
def test_the_papers_algorithm_starts_at_random_and_a_wrong_init_is_refused():
    train = lm.Sinusoids().sample(20, seed=0)
    assert set(lm.MUSML.paper(models.MLP((4,)), n_steps=15, random_state=0).fit(train).history_["phase"]) == {"train"}
    with pytest.raises(ValueError, match="init must be"):
        musml(models.Linear(), init="k-means").fit(train)
