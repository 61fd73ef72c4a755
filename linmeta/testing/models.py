"""Properties of a model's derivatives."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from linmeta.backends.meta.engine import Rows
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_count
from linmeta.meta.images import with_channels
from linmeta.models import Architecture, Batch, ImageModel, Model
from linmeta.models.differences import TOLERANCE, check_loss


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
        architecture, rows = random_tasks(model, X, n_classes, [(n, n), (n, n)], rng)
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


def random_tasks(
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
