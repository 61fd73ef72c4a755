"""Hand-written derivatives against central differences."""

from collections.abc import Callable
from functools import partial

import numpy as np

from linmeta.backends.meta.engine import Rows
from linmeta.backends.meta.model import Architecture, Batch
from linmeta.core.arrays import Array
from linmeta.models.base import Model
from linmeta.models.custom import Custom, check_derivatives

_WIDTHS = (1e-5, 1e-3, 1e-7, 1e-4, 1e-6)  # of central differences. One must agree, so a kink raises no false alarm.
TOLERANCE = 1e-6  # relative. The best difference of a smooth function is good to about 1e-9.
_ROUNDING = 1e-9  # of a function's size: a smaller derivative is lost in its differences
_COORDINATES = 16  # tried one by one, so that a small entry's error is not hidden by large ones
_HARMLESS = 1e-3  # a relative error that training does not feel, and that real data's scales do not cause
_CHECKED_ROWS = 23  # about so many test a Custom model
_ATTEMPTS = 3  # a derivative must be wrong at all these points, since one may lie on a kink


def check_before_training(
    model: Model, architecture: Architecture, rows: Rows, fetch: Callable[[Batch], Batch] | None = None
) -> None:
    """Raise a ValueError if a user's model has a wrong derivative on these rows. ``fetch`` gives their images."""
    if isinstance(model, Custom):
        check_derivatives(model, rows.X[:: 1 + len(rows.X) // _CHECKED_ROWS], architecture.n_scores)
        return
    if type(model).compiled is not Model.compiled or _is_built_in(model):
        return
    rng = np.random.default_rng(0)
    for first, split, _ in rng.choice(rows.cuts, _ATTEMPTS):
        y = rows.y[None, None, first:split, None]
        ones = np.ones_like(y)
        batch = Batch(np, architecture, rows.X[None, None, first:split], y, ones / y.size, ones)
        batch = batch if fetch is None else fetch(batch)
        try:
            with np.errstate(all="ignore"):
                check_loss(model, batch, model.initial(architecture, 1, rng)[None], rng, _HARMLESS)
        except AssertionError as error:
            fault = str(error)
        else:
            return
    raise ValueError(f"{type(model).__name__}: {fault} See linmeta.testing.check_model.")


def _is_built_in(model: Model) -> bool:
    """Whether the loss is one of the package's own, which its tests check."""
    return all(method.__module__.startswith("linmeta.models.") for method in (model.loss_at, model.objective))


def check_loss(model: Model, batch: Batch, W: Array, rng: np.random.Generator, tolerance: float = TOLERANCE) -> None:
    """The gradient comes first, since a wrong one makes a right Hessian product look wrong."""

    def value(direction: Array, width: float) -> Array:
        return model.objective(batch)(W + width * direction).value

    def gradient(direction: Array, width: float) -> Array:
        return model.objective(batch)(W + width * direction).gradient()

    tried = directions(W, rng, axes=1)
    local = model.objective(batch)(W)
    for where, direction in tried:
        slope = np.sum(local.gradient() * direction, axis=-1)
        require_derivative(f"The gradient {where}", slope, partial(value, direction), tolerance)
    for where, direction in tried:
        require_derivative(
            f"The Hessian product {where}", local.hessian_product(direction), partial(gradient, direction), tolerance
        )


def directions(point: Array, rng: np.random.Generator, axes: int) -> list[tuple[str, Array]]:
    """Some coordinates of the last axes, and then a direction through all of them, each with words for a message."""
    shape = point.shape[-axes:]
    directions = []
    for position in np.sort(rng.permutation(np.prod(shape))[:_COORDINATES]):
        entry = [int(i) for i in np.unravel_index(position, shape)]
        unit = np.arange(np.prod(shape)).reshape(shape) == position
        directions.append((f"at entry {entry}", unit * np.ones(point.shape)))
    return [*directions, ("along a random direction", rng.standard_normal(point.shape) / np.sqrt(np.prod(shape)))]


def require_derivative(
    what: str, claimed: Array, moved: Callable[[float], Array], tolerance: float = TOLERANCE
) -> None:
    """``moved(width)`` is the function at that distance along the direction."""
    errors = []
    for width in _WIDTHS:
        above, below = moved(width), moved(-width)
        found = (above - below) / (2 * width)
        error = abs(found - claimed).max()
        size = max(abs(found).max(), abs(claimed).max())
        if error <= tolerance * size + _ROUNDING * abs(above).max():
            return
        errors.append(error / size)
    raise AssertionError(f"{what} is wrong: it differs from finite differences by {min(errors):.2g} of its size.")
