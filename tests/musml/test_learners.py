"""What Meta-SGD, Meta-Curvature, ANIL, the ProtoNets and preconditioned MUSML learn, and what they refuse."""

import pickle

import numpy as np
import pytest
from musml_reference import forward
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import linmeta as lm
from linmeta import models
from linmeta.testing import check_meta_gradient

ONE_STEP = lm.BaseLearner(0.1, 1, 1, backtrack=False, ridge=None)
FAST = {"n_steps": 3000, "batch_size": 4, "learning_rate": 0.01, "standardize": False, "random_state": 0}
NETWORK = models.MLP((6, 5), "tanh")
EMBEDDING = models.Prototype((6,), embedding=4)
RIDGE = lm.BaseLearner(0.1, 2, 2, ridge=3.0)
LEARNERS = [
    lm.MetaSGD(NETWORK, base_learner=RIDGE),
    lm.MetaCurvature(NETWORK, base_learner=RIDGE),
    lm.ANIL(NETWORK, base_learner=RIDGE),
    lm.ANIL(EMBEDDING, base_learner=ONE_STEP),
    lm.ProtoNet(EMBEDDING),
    lm.TSAProtoNet(EMBEDDING),
    lm.MUSML(NETWORK, rank=(1, 2), base_learner=RIDGE, preconditioner="diagonal", reseed=False),
    lm.MUSML(NETWORK, rank=(2, 1), base_learner=RIDGE, preconditioner="curvature", reseed=False),
]


def along(direction, n_tasks, seed, shots=4):
    """Noiseless linear tasks whose coefficients are a standard normal multiple of one direction."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_tasks, shots + 10, len(direction)))
    y = X @ direction * rng.normal(size=(n_tasks, 1))
    return lm.Episodes(X[:, :shots], y[:, :shots], X[:, shots:], y[:, shots:])


def blobs(n_tasks, seed, informative=slice(0, 2)):
    """Three classes whose centres differ in two of six features. The others are loud noise."""
    rng = np.random.default_rng(seed)
    y = np.tile(np.arange(18) % 3, (n_tasks, 1))
    X = 3 * rng.normal(size=(n_tasks, 18, 6))
    angles = rng.uniform(0, 7, (n_tasks, 1)) + 2.1 * y
    X[..., informative] = np.stack([np.cos(angles), np.sin(angles)], axis=-1) + 0.2 * rng.normal(size=(n_tasks, 18, 2))
    return lm.Episodes(X[:, :9], y[:, :9], X[:, 9:], y[:, 9:])


def episodes_for(learner):
    return along(np.ones(6), 16, 0) if learner.model.targets == "values" else blobs(16, 0)


def test_meta_sgd_finds_the_best_step_for_each_coefficient():
    # From 0, one step leaves the error E(1 - 2 a s)^2, where 4 s is chi-squared on 4 degrees. Its minimum is a = 1/3.
    fit = lm.MetaSGD(models.Linear(), base_learner=ONE_STEP, **FAST).fit(along(np.eye(3)[0], 4000, 0))
    np.testing.assert_allclose(fit.arrays_["preconditioner"][0], [1 / 3, 0, 0], atol=0.04)


def test_meta_curvature_finds_the_projection_on_a_slanted_direction():
    direction = np.array([2, -1, 2]) / 3
    longer = FAST | {"n_steps": 10_000, "batch_size": 16}  # Adam moves the matrix, which is a tenth as much in the step
    fit = lm.MetaCurvature(models.Linear(), base_learner=ONE_STEP, **longer).fit(along(direction, 20_000, 0))
    steps = ONE_STEP.step_size * fit.arrays_["preconditioner"].reshape(3, 3)
    np.testing.assert_allclose(steps, np.outer(direction, direction) / 3, atol=0.04)


def test_anil_moves_only_the_last_layer(device):
    episodes = along(np.ones(6), 16, 0)
    fit = lm.ANIL(NETWORK, base_learner=RIDGE, n_steps=3, device=device, random_state=0).fit(episodes)
    moved = fit.adapt(episodes.X_support, episodes.y_support).coef_ != fit.starts_
    assert moved[:, -6:].all()
    assert not moved[:, :-6].any()


def test_protonet_is_the_nearest_mean_in_an_embedding_that_drops_the_noise():
    fit = lm.ProtoNet(EMBEDDING, **FAST).fit(blobs(500, 0))
    new = blobs(50, 1)
    predictions = fit.adapt(new.X_support, new.y_support).predict(new.X_query)
    for support, labels, query, predicted in zip(new.X_support, new.y_support, new.X_query, predictions, strict=True):
        seen, asked = (forward(EMBEDDING, fit.starts_[0], X, 3)[0] for X in (support, query))
        means = np.array([seen[labels == label].mean(axis=0) for label in range(3)])
        assert predicted.tolist() == (asked @ means.T / np.linalg.norm(means, axis=1)).argmax(axis=1).tolist()
    assert np.mean(predictions == new.y_query) > 0.95


def test_tsa_protonet_gives_each_domain_its_embedding():
    def two_domains(n_tasks, seed):
        first, second = blobs(n_tasks, seed), blobs(n_tasks, seed + 1, slice(2, 4))
        names = ("X_support", "y_support", "X_query", "y_query")
        return lm.Episodes(*(np.concatenate([getattr(first, name), getattr(second, name)]) for name in names))

    train, new = two_domains(500, 0), two_domains(100, 2)
    table = lm.TSAProtoNet(EMBEDDING, **FAST).fit(train).evaluate(new)
    assert adjusted_rand_score(np.arange(200) // 100, table["assignment"]) > 0.8
    assert table["accuracy"].mean() > lm.ProtoNet(EMBEDDING, **FAST).fit(train).evaluate(new)["accuracy"].mean() + 0.1


@pytest.mark.parametrize("preconditioner", ["diagonal", "curvature"])
def test_preconditioned_musml_finds_subspaces_of_unequal_ranks(preconditioner):
    rng = np.random.default_rng(0)
    coef = rng.normal(size=(600, 6)) * np.repeat([[1, 0, 0, 0, 0, 0], [0, 1, 1, 0, 0, 0]], 300, axis=0)
    X = rng.normal(size=(600, 20, 6))
    y = np.einsum("tmd,td->tm", X, coef) + 0.1 * rng.normal(size=(600, 20))
    fit = lm.MUSML(models.Linear(), rank=(1, 2), preconditioner=preconditioner, random_state=0).fit(X, y)
    assert fit.validation_losses_.mean() < 0.02
    assert np.ptp(fit.arrays_["preconditioner"][1]) > 0


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_the_engines_agree_on_a_whole_fit_and_it_survives_a_pickle(learner, gpu):
    episodes = episodes_for(learner)
    fits = [clone(learner).set_params(n_steps=2, device=own, random_state=0).fit(episodes) for own in ("cpu", "cuda")]
    for name, array in fits[0].arrays_.items():
        np.testing.assert_allclose(fits[1].arrays_[name], array, atol=1e-7)
    compiled = pickle.loads(pickle.dumps(fits[0])).evaluate(episodes)
    np.testing.assert_allclose(fits[1].evaluate(episodes), compiled, rtol=1e-3)


@pytest.mark.parametrize("learner", LEARNERS, ids=lambda learner: type(learner).__name__)
def test_the_public_check_of_the_adjoint_passes(learner):
    learner = clone(learner).set_params(rank=2) if isinstance(learner, lm.MUSML) else learner
    check_meta_gradient(learner, np.random.default_rng(0).normal(size=(40, 2)), trials=1)


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (lm.ANIL(models.Linear()), "ANIL shares the layers below the last, and Linear"),
        (lm.ANIL(models.MLP(())), "has none"),
        (lm.ProtoNet(models.MLP()), "ProtoNet takes no inner step"),
        (lm.TSAProtoNet(models.Linear()), "TSAProtoNet takes no inner step"),
        (lm.MUSML(models.Linear(), preconditioner="full"), "preconditioner must be one of"),
    ],
)
def test_a_pairing_that_makes_no_sense_is_refused(learner, message):
    with pytest.raises(ValueError, match=message):
        learner.fit(along(np.ones(3), 16, 0))


def test_a_curvature_too_large_for_memory_is_refused():
    with pytest.raises(MemoryError, match="curvature matrix of side 200,000"):
        lm.MetaCurvature(models.Linear(), standardize=False).fit(along(np.ones(200_000), 3, 0, shots=1))
