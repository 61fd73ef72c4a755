"""The memory that a fit or an adaptation needs, so that one too large is refused before it starts."""

import math

import numpy as np

from linmeta.backends.meta.adaptation import Adaptation
from linmeta.backends.meta.engine import Rows
from linmeta.backends.meta.model import Architecture
from linmeta.core.arrays import Array
from linmeta.core.memory import check_memory
from linmeta.data.images import PooledImages
from linmeta.models import ImageModel, Model

_FLOAT = 8
_WORTH_ASKING = 2**26  # bytes. Asking the system costs more than a small adaptation.
_DATA_COPIES = 4  # split, joined, standardised, and with an intercept
_IMAGE_COPIES = 3  # in their own dtype: stacked, split and joined
_MOST_ADAPTED = 2**23  # parameters held at once
_STATE_COPIES = 8  # of the components: start, present, kept, gradient, Adam's two averages and temporaries
_SCHEDULES = 6  # numbers for each task that is drawn between two checks
_REFINEMENT = 20  # parameter vectors that L-BFGS holds


def _check(numbers: float, what: str, advice: str) -> None:
    if _FLOAT * numbers > _WORTH_ASKING:
        check_memory(_FLOAT * numbers, what, advice=advice)


def _descent(model: Architecture, rows: Array, steps: int) -> int:
    """The numbers in a trace on the longest of tasks of so many rows: parameters, gradient and activations."""
    return (steps + 2) * (2 * model.size + int(rows.max()) * (model.n_scores + 2 + model.activations))


def blocks_of_tasks(tasks: Array, model: Architecture) -> list[Array]:
    """Runs of tasks that are few enough for their adapted parameters to be held together."""
    return np.array_split(tasks, min(len(tasks), 1 + len(tasks) * model.size // _MOST_ADAPTED))


def check_data(model: Model, *features: object) -> None:
    """For arrays or tables, or lists of them. Only their shapes are read."""
    parts = [part for X in features for part in (X if isinstance(X, list | tuple) else [X])]
    entries = sum(math.prod(getattr(part, "shape", ())) for part in parts)
    numbers: float = _DATA_COPIES * entries
    if isinstance(model, ImageModel):
        held = sum(getattr(part.index if isinstance(part, PooledImages) else part, "nbytes", 0) for part in parts)
        numbers = _IMAGE_COPIES * held / _FLOAT
    _check(numbers, f"A fit to an X of {entries:,} entries", "Use fewer tasks, rows or features.")


def check_training(
    model: Architecture, adaptation: Adaptation, rows: Rows, *, runs: int, steps: int, draws: int
) -> None:
    """For so many runs, inner steps, and draws of a task between two checks."""
    vectors = adaptation.n_components * adaptation.n_vectors
    descents = 1 if adaptation.chosen_by else adaptation.n_components
    first, split, last = rows.cuts.T
    trace = _descent(model, split - first, steps) + _descent(model, last - first, 0)
    run = _STATE_COPIES * vectors * model.size + descents * trace + _SCHEDULES * draws
    what = f"Training a model of {model.size:,} parameters"
    advice = "Use a smaller model or smaller tasks, or lower n_init, batch_size, n_steps or the number of components."
    _check(runs * run + _REFINEMENT * model.size, what, advice)


def check_adaptation(model: Architecture, cuts: Array, steps: int) -> None:
    """For the tasks with these cuts of the rows."""
    coefficients = 2 * len(cuts) * model.size  # as the model holds them, and as they are reported
    what = f"Adapting {len(cuts):,} tasks of {model.size:,} parameters"
    _check(coefficients + _descent(model, cuts[:, 1] - cuts[:, 0], steps), what, "Give fewer tasks at a time.")
