"""A search or a sweep reaches the fields of a learner's model and base learner."""

import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import linmeta as lm


def test_nested_names_set_copies():
    model = lm.models.ConvNet(width=8)
    learner = lm.MAML(model, base_learner=lm.BaseLearner(0.1))
    make_pipeline(learner).set_params(maml__model__width=4, maml__base_learner__steps=2, maml__n_steps=7)
    assert learner.model == lm.models.ConvNet(width=4)
    assert learner.base_learner == lm.BaseLearner(0.1, steps=2)
    assert learner.n_steps == 7
    assert model.width == 8
    assert clone(learner).get_params()["model__width"] == 4


def test_a_field_applies_to_the_model_that_is_set_with_it():
    learner = lm.MAML(lm.models.Linear()).set_params(model__hidden=(3,), model=lm.models.MLP())
    assert learner.model == lm.models.MLP((3,))


@pytest.mark.parametrize(
    ("name", "cause"), [("model__depth", "field of model"), ("base_learner__steps", "no fields"), ("a__b", "parameter")]
)
def test_unknown_names_are_refused(name, cause):
    with pytest.raises(ValueError, match=cause):
        lm.MAML(lm.models.MLP()).set_params(**{name: 2})


def test_a_sweep_varies_a_field_of_the_model():
    def errors(model, vary):
        learner = lm.MAML(model, base_learner="paper", n_steps=3, device="numpy")
        problem = lm.FewShot(lm.SubspaceUnion(d=3, ranks=(1,)), n_train=16, n_test=4)
        return lm.sweep(learner, problem, vary, trials=1, n_jobs=1)["error"].tolist()

    without, with_intercept = errors(lm.models.Linear(), {"model__intercept": [False, True]})
    assert without != with_intercept
    assert errors(lm.models.Linear(intercept=True), {"n_train": [16]}) == [with_intercept]
