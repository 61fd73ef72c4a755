"""Models and meta-learners from outside the package, and the checks that must catch their mistakes."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from test_musml_gradients import MODELS

import linmeta as lm
from linmeta import models
from linmeta.backends.array.meta.adaptations import SubspaceDescent
from linmeta.testing import check_meta_gradient, check_model

X = np.random.default_rng(0).normal(size=(40, 3))
PLAIN = lm.BaseLearner(0.05, 3, 3, backtrack=False, ridge=None, step_per_row=None)


class Wave(models.Model):
    """f = sin(x'w), with a choice of mistakes."""

    def __init__(self, fault=None):
        self.fault = fault

    def architecture(self, n_features, n_classes):
        return models.Architecture(((n_features,),))

    def loss_at(self, W, batch):
        xp, fault = batch.xp, self.fault
        if fault == "weights":
            batch = batch._replace(weight=xp.ones_like(batch.weight))
        features = batch.X - xp.mean(batch.X) if fault == "batch" else batch.X
        Z = features @ W[..., None]
        head = models.squared_error(xp.sin(Z), batch)

        def gradient():
            result = xp.sum(head.slope * xp.cos(Z) * features, axis=-2)
            return result * [1, 1, 1.0001] if fault == "gradient" else result[..., :2] if fault == "shape" else result

        def hessian_product(U):
            RZ = features @ U[..., None]
            bend = 0.0 if fault == "Gauss-Newton" else head.slope * xp.sin(Z) * RZ
            return xp.sum((head.curvature(xp.cos(Z) * RZ) * xp.cos(Z) - bend) * features, axis=-2)

        return models.LocalLoss(head.value, gradient, hessian_product, head.scores)


class LearnedRates(lm.Adaptation):
    """Meta-SGD from one start or the best of several, with a choice of mistakes."""

    def __init__(self, n_components, chosen_by, fault):
        self.n_components = n_components
        self.chosen_by = chosen_by
        self.fault = fault

    def initial(self, architecture, draw):
        start = draw(self.n_components)
        return {"start": start[0] if self.fault == "axis" else start, "rates": np.full_like(start, 0.05)}

    def descend(self, arrays, problem):
        w, rates, trace = arrays["start"], arrays["rates"], []
        for _ in range(problem.steps + (self.fault == "new tasks" and not problem.training)):
            trace.append(problem.loss(w))
            w = w - rates * trace[-1].gradient()

        def pull_back(u):
            of_rates = 0.0
            for point in reversed(trace):
                of_rates = (0.0 if self.fault == "overwritten" else of_rates) - u * point.gradient()
                u = u if self.fault == "first order" else u - point.hessian_product(rates * u)
            return {"start": u} if self.fault == "missing" else {"start": u, "rates": of_rates}

        return lm.InnerSolution(w, problem.loss(w), pull_back)


def meta_sgd(model, n_components=1, chosen_by=None, fault=None, **options):
    class Learner(lm.MetaLearner):
        def adaptation(self):
            return LearnedRates(n_components, chosen_by, fault)

    return Learner(model, **options)


class MetaSGD(lm.MetaLearner):
    def adaptation(self):
        return LearnedRates(1, None, None)


class NoDescent(lm.Adaptation):
    def initial(self, architecture, draw):
        return {"weights": draw(1)}

    def descend(self, arrays, problem):
        return lm.InnerSolution(arrays["weights"], problem.loss(arrays["weights"]), lambda u: {"weights": u})


class ProtoNet(lm.MetaLearner):
    def adaptation(self):
        return NoDescent()


class ScaledSubspaces(SubspaceDescent):
    """Subspaces whose rows have learnt scales."""

    def initial(self, architecture, draw):
        arrays = super().initial(architecture, draw)
        return arrays | {"scales": np.ones((*arrays["coordinates"].shape, 1))}

    def descend(self, arrays, problem):
        bases, scales = arrays["bases"], arrays["scales"]
        solution = super().descend(arrays | {"bases": scales * bases}, problem)

        def pull_back(u):
            g = solution.pull_back(u)["bases"]
            return {"bases": scales * g, "scales": problem.xp.sum(bases * g, axis=-1, keepdims=True)}

        return solution._replace(pull_back=pull_back)


class ScaledMUSML(lm.MUSML):
    def adaptation(self):
        return ScaledSubspaces(super().adaptation().ranks)


@pytest.mark.parametrize("name", [*MODELS, "wave"])
def test_sound_models_pass(name):
    classes = 3 if "softmax" in name or "prototype" in name else 2
    check_model(MODELS.get(name, Wave()), X[:, :1] if name == "exp-sine" else X, n_classes=classes, trials=1)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("gradient", r"gradient at entry \[2\] is wrong"),
        ("Gauss-Newton", "Hessian product at entry .* is wrong"),
        ("weights", "counts rows of weight 0"),
        ("batch", "depends on the rest of the batch"),
        ("shape", "gradient has shape"),
    ],
)
def test_a_mistake_in_a_model_is_named(fault, message):
    with pytest.raises(AssertionError, match=message):
        check_model(Wave(fault), X)


@pytest.mark.parametrize(
    ("check", "given"), [(check_model, Wave), (check_meta_gradient, NoDescent()), (models.check_derivatives, Wave())]
)
def test_a_check_says_what_it_takes(check, given):
    with pytest.raises(TypeError, match="must be"):
        check(given, X)


def test_fit_refuses_a_wrong_derivative_and_takes_a_right_one_at_any_scale():
    rows = X.reshape(5, 8, 3)
    y = np.sin(rows.sum(axis=2))
    with pytest.raises(ValueError, match=r"Wave: The Hessian product at entry .* is wrong"):
        lm.MAML(Wave("Gauss-Newton"), n_steps=1, random_state=0).fit(rows, y)
    for scale in (1e-9, 1e4):
        fit = lm.MAML(Wave(), base_learner=PLAIN, n_steps=1, random_state=0).fit(rows * scale, y)
        assert np.isfinite(fit.validation_losses_).all()


@pytest.mark.parametrize(
    "learner",
    [
        MetaSGD(models.MLP((4,))),
        meta_sgd(Wave(), 3),
        meta_sgd(models.Softmax(), 3, "start"),
        ProtoNet(models.Prototype((4,), embedding=3)),
        ScaledMUSML(Wave(), rank=(1, 2), base_learner=PLAIN),
        lm.MUSML(models.MLP((4,), "tanh"), rank=(1, 2)),
        lm.TSAMAML(Wave()),
    ],
    ids=lambda learner: f"{type(learner).__name__}-{type(learner.model).__name__}",
)
def test_sound_adjoints_pass(learner):
    check_meta_gradient(learner, X, trials=1)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("first order", AssertionError, "meta-gradient in 'start'"),
        ("overwritten", AssertionError, "meta-gradient in 'rates'"),
        ("new tasks", AssertionError, "in training, but"),
        ("missing", ValueError, "pull_back gave"),
        ("axis", ValueError, "initial gave"),
    ],
)
def test_a_mistake_in_an_adaptation_is_named(fault, error, message):
    with pytest.raises(error, match=message):
        check_meta_gradient(meta_sgd(Wave(), fault=fault), X)


def sparse_tasks(n_tasks, seed):
    """Linear tasks that differ only in their first coefficient."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_tasks, 12, 6))
    y = rows[..., 0] * rng.normal(size=(n_tasks, 1)) + rows[..., 1] + 0.05 * rng.normal(size=(n_tasks, 12))
    return lm.Episodes(rows[:, :4], y[:, :4], rows[:, 4:], y[:, 4:])


def test_meta_sgd_learns_which_coefficient_varies():
    options = {"n_steps": 300, "batch_size": 8, "learning_rate": 0.02, "standardize": False, "random_state": 0}
    learner = clone(MetaSGD(models.Linear(), **options)).fit(sparse_tasks(300, 0))
    rates = learner.arrays_["rates"][0]
    assert rates[0] > 5 * abs(rates[2:]).max()  # the second rate helps while the start is still far from 1
    new = sparse_tasks(200, 1)
    predictions = pickle.loads(pickle.dumps(learner)).adapt(new.X_support, new.y_support).predict(new.X_query)
    loss = np.mean((predictions - new.y_query) ** 2)
    assert loss == pytest.approx(learner.evaluate(new)["query_loss"].mean())
    maml = lm.MAML(models.Linear(), base_learner=PLAIN, **options).fit(sparse_tasks(300, 0))
    assert loss < 0.5 * maml.evaluate(new)["query_loss"].mean()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "learner",
    [meta_sgd(Wave(), 2, "start"), ScaledMUSML(models.Linear(), base_learner=PLAIN), ProtoNet(models.Linear())],
    ids=["Meta-SGD", "subspaces", "no descent"],
)
def test_outside_parts_fit_alike_on_the_host_and_a_gpu(learner, gpu):
    episodes = sparse_tasks(16, 0)
    fits = [
        clone(learner).set_params(n_steps=2, device=device, random_state=0).fit(episodes) for device in (None, "cuda")
    ]
    for name, array in fits[0].arrays_.items():
        np.testing.assert_allclose(fits[1].arrays_[name], array, atol=1e-12)
    np.testing.assert_allclose(fits[1].evaluate(episodes), fits[0].evaluate(episodes), atol=1e-12)


def test_a_subclass_with_another_loss_does_not_inherit_the_kernels():
    class Tripling:
        def loss_at(self, W, batch):
            return super().loss_at(W, batch._replace(weight=3 * batch.weight))

    class Tripled(Tripling, models.Linear):
        pass

    episodes = sparse_tasks(16, 0)
    fits = [lm.MAML(model, n_steps=1, random_state=0) for model in (models.Linear(), Tripled())]
    for fit, step in zip(fits, (0.03, 0.01), strict=True):
        fit.set_params(base_learner=lm.BaseLearner(step, backtrack=False, ridge=None)).fit(episodes)
    np.testing.assert_allclose(fits[1].validation_losses_, 3 * fits[0].validation_losses_, rtol=1e-6)
