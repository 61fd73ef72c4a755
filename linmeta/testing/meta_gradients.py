"""The check of a meta-learner's adjoint against differences of its meta-loss."""

from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from linmeta.backends.devices import find_device
from linmeta.backends.meta.adaptation import Arrays
from linmeta.backends.meta.choose import make_engine
from linmeta.backends.meta.engine import State
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count
from linmeta.meta.estimator import MetaLearner
from linmeta.meta.training import untrained
from linmeta.models.differences import TOLERANCE, directions, require_derivative
from linmeta.testing.models import random_tasks

_COLD = 1e-100  # a temperature at which the softmax picks the lowest support loss


def check_meta_gradient(
    learner: MetaLearner, X: ArrayLike, *, n_classes: int = 2, trials: int = 3, seed: int = 0
) -> None:
    """Raise an AssertionError that names the array, if a meta-learner's adjoint is wrong.

    On random tasks of unequal sizes, near the initial arrays, each trained array's meta-gradient must match
    central differences of the meta-loss. New tasks must also be adapted as training tasks are.

    Parameters
    ----------
    learner : MetaLearner
        It need not be fitted. Its model, base learner and device are used.
    X, n_classes, trials, seed
        As in `check_model`, which tells a fault of the model from one of the adaptation.
    """
    if not isinstance(learner, MetaLearner):
        raise TypeError(f"learner must be a MetaLearner, whose adaptation() is checked; got {learner!r}.")
    rng = np.random.default_rng(seed)
    for _ in range(check_count("trials", trials)):
        _check_adjoint(learner, X, n_classes, rng)


def _check_adjoint(learner: MetaLearner, X: ArrayLike, n_classes: int, rng: np.random.Generator) -> None:
    model, adaptation = learner.model, learner.adaptation()
    rule = learner._base_learner().rule(model, training=True)
    tasks = np.arange(3)
    architecture, rows = random_tasks(model, X, n_classes, rng.integers(2 * n_classes, 4 * n_classes, (3, 2)), rng)
    learner._check_architecture(architecture)
    engine = make_engine(model, architecture, adaptation, rows, find_device(learner.device))
    arrays = untrained(adaptation, model, architecture, rng)
    trained = [name for name in arrays if name not in adaptation.fixed]
    for name in trained:  # zeros and identities would hide terms of the adjoint
        arrays[name] += 0.3 * (abs(arrays[name]).mean() or 0.01) * rng.standard_normal(arrays[name].shape)

    def step(arrays: Arrays, temperature: float) -> tuple[Array, State]:
        state = State.start([arrays])
        return engine.train(state, rule, tasks[None, None], np.array([[temperature]]), np.zeros(1)), state

    def moved(name: str, direction: Array, width: float) -> Array:
        return step(arrays | {name: arrays[name] + width * direction}, loss)[0]

    loss = step(arrays, _COLD)[0].item()  # as a temperature, it gives every component some weight
    if not np.isfinite(loss):
        hint = " problem.step is infinite: backtrack, or give the base learner a step_size." * (rule.step == np.inf)
        raise AssertionError(f"The meta-loss or its gradient is not finite near the initial arrays.{hint}")
    as_new = engine.score(engine.adapt(arrays, rule, None, tasks).coef, tasks)[0].mean()
    if not abs(as_new - loss) <= TOLERANCE * loss:
        raise AssertionError(f"The query loss is {loss:.8g} in training, but {as_new:.8g} for the same new tasks.")
    moments = step(arrays, loss)[1].moments
    for name in trained:
        for where, direction in directions(arrays[name], rng, axes=arrays[name].ndim):
            claimed = np.vdot(moments[name][0, 0], direction)
            require_derivative(f"The meta-gradient in {name!r} {where}", claimed, partial(moved, name, direction))
