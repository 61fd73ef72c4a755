"""Properties of a model's derivatives, and of a meta-learner's adjoint."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from linmeta.backends.devices import find_device
from linmeta.backends.meta.adaptation import Arrays
from linmeta.backends.meta.choose import make_engine
from linmeta.backends.meta.engine import Rows, State
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count
from linmeta.meta.estimator import MetaLearner
from linmeta.meta.images import with_channels
from linmeta.meta.training import untrained
from linmeta.models import Architecture, Batch, ImageModel, Model
from linmeta.models.differences import TOLERANCE, check_loss, directions, require_derivative

_COLD = 1e-100  # a temperature at which the softmax picks the lowest support loss


def check_model(model: Model, X: ArrayLike, *, n_classes: int = 2, trials: int = 3, seed: int = 0) -> None:
    """Raise an AssertionError that names the first property that a model breaks, on random tasks and parameters.

    - The value, scores, gradient and Hessian product have their documented shapes, and are finite.
    - A task's results do not depend on the tasks beside it, or on rows of weight 0.
    - The gradient matches central differences of the value, and the Hessian product those of the gradient.

    Parameters
    ----------
    model : linmeta.models.Model
    X : array-like of shape (rows, features)
        Examples of the model's input, from which the tasks' rows are drawn. For an `ImageModel`, a row of images.
    n_classes : int
        For a classifier.
    trials, seed : int
    """
    if not isinstance(model, Model):
        raise TypeError(f"model must be an instance of linmeta.models.Model; got {model!r}.")
    rng = np.random.default_rng(seed)
    for _ in range(check_count("trials", trials)):
        n = 2 * n_classes + 1
        architecture, rows = _tasks(model, X, n_classes, [(n, n), (n, n)], rng)
        in_support = np.broadcast_to(np.arange(2 * n)[:, None] < n, (2, 1, 2 * n, 1)) * 1.0
        weight = rng.uniform(0.5, 1.5, in_support.shape) / (2 * n)
        batch = Batch(
            np, architecture, rows.X.reshape(2, 1, 2 * n, -1), rows.y.reshape(weight.shape), weight, in_support
        )
        W = model.initial(architecture, 3, rng)[None] + 0.1 * rng.standard_normal((2, 3, architecture.size))
        U = rng.standard_normal(W.shape)
        _check_batching(model, batch, W, U)
        check_loss(model, batch, W, rng)


def _check_batching(model: Model, batch: Batch, W: Array, U: Array) -> None:
    def results(batch: Batch, W: Array, U: Array) -> dict[str, Array]:
        local = model.objective(batch)(W)
        return {"value": local.value, "gradient": local.gradient(), "Hessian product": local.hessian_product(U)}

    def with_rows(change: Callable[[Array], Array]) -> Batch:
        return Batch(np, batch.architecture, *map(change, (batch.X, batch.y, batch.weight, batch.in_support)))

    def require_same(found: dict[str, Array], expected: dict[str, Array], fault: str) -> None:
        for name, array in expected.items():
            if np.shape(found[name]) != array.shape or abs(found[name] - array).max() > TOLERANCE * abs(array).max():
                raise AssertionError(f"The {name} {fault}.")

    together = results(batch, W, U)
    shapes = [W.shape[:-1], W.shape, W.shape, (*W.shape[:-1], batch.X.shape[-2], batch.architecture.n_scores)]
    for (name, array), shape in zip(
        [*together.items(), ("scores", model.objective(batch)(W).scores)], shapes, strict=True
    ):
        if np.shape(array) != shape:
            raise AssertionError(f"The {name} has shape {np.shape(array)}, not {shape}, for W of shape {W.shape}.")
        if not np.isfinite(array).all():
            raise AssertionError(f"The {name} is not finite near the model's initial parameters.")
    alone = results(with_rows(lambda rows: rows[1:]), W[1:, 2:], U[1:, 2:])
    require_same(alone, {name: array[1:, 2:] for name, array in together.items()}, "depends on the rest of the batch")
    repeated = results(batch, np.repeat(W[:1], 2, axis=0), U)
    require_same(results(batch, W[:1], U), repeated, "changes when tasks share their parameters by broadcasting")
    padded = with_rows(lambda rows: np.concatenate([rows, rows[..., -1:, :]], axis=-2))
    padded.weight[..., -1, :] = 0
    require_same(results(padded, W, U), together, "counts rows of weight 0")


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
    architecture, rows = _tasks(model, X, n_classes, rng.integers(2 * n_classes, 4 * n_classes, (3, 2)), rng)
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


def _tasks(
    model: Model, X: ArrayLike, n_classes: int, sizes: ArrayLike, rng: np.random.Generator
) -> tuple[Architecture, Rows]:
    """Tasks with these numbers of support and query rows, in which every set has every class."""
    X = np.asarray(X, dtype=np.float64)
    regression = model.targets == "values"
    if isinstance(model, ImageModel) and X.ndim in (3, 4) and X.size:
        architecture = model.image_architecture(with_channels(X.shape[1:]), 0 if regression else n_classes)
    elif X.ndim == 2 and X.size:
        architecture = model.architecture(X.shape[1], 0 if regression else n_classes)
    else:
        raise ValueError(f"X must have shape (rows, features), or be images for a model of them; got {X.shape}.")
    ends = np.cumsum(sizes).reshape(-1, 2)
    n = ends[-1, -1]
    y = rng.standard_normal(n) if regression else np.arange(n) % float(n_classes)
    cuts = np.column_stack([np.append(0, ends[:-1, 1]), ends])
    features = np.ascontiguousarray(model.features(rng.choice(X, n).reshape(n, -1)), dtype=np.float64)
    return architecture, Rows(features, y, cuts)
