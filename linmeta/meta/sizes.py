"""The memory that a fit or an adaptation needs, so that one too large is refused before it starts."""

import math

from linmeta.backends.meta.adaptation import Adaptation
from linmeta.backends.meta.engine import Rows
from linmeta.backends.meta.model import Architecture
from linmeta.core.memory import check_memory

_FLOAT = 8
_WORTH_ASKING = 2**26  # bytes. Asking the system costs more than a small adaptation.
_DATA_COPIES = 4  # split, joined, standardised, and with an intercept
_STATE_COPIES = 8  # of the components: start, present, kept, gradient, Adam's two averages and temporaries
_SCHEDULES = 6  # numbers for each task that is drawn between two checks
_REFINEMENT = 20  # parameter vectors that L-BFGS holds


def _check(numbers: float, what: str, advice: str) -> None:
    if _FLOAT * numbers > _WORTH_ASKING:
        check_memory(_FLOAT * numbers, what, advice=advice)


def _descent(model: Architecture, rows: Rows, steps: int) -> int:
    """The numbers in one descent's trace: parameters, gradient and activations at each step."""
    longest = int((rows.cuts[:, 2] - rows.cuts[:, 0]).max())
    return (steps + 2) * (2 * model.size + longest * (model.n_scores + 2 + model.activations))


def check_data(*features: object) -> None:
    """For arrays or tables, or lists of them. Only their shapes are read."""
    parts = [part for X in features for part in (X if isinstance(X, list | tuple) else [X])]
    entries = sum(math.prod(getattr(part, "shape", ())) for part in parts)
    _check(_DATA_COPIES * entries, f"A fit to an X of {entries:,} entries", "Use fewer tasks, rows or features.")


def check_training(
    model: Architecture, adaptation: Adaptation, rows: Rows, *, runs: int, steps: int, draws: int
) -> None:
    """For so many runs, inner steps, and draws of a task between two checks."""
    vectors = adaptation.n_components * adaptation.n_vectors
    descents = 1 if adaptation.chosen_by else adaptation.n_components
    run = _STATE_COPIES * vectors * model.size + descents * _descent(model, rows, steps) + _SCHEDULES * draws
    what = f"Training a model of {model.size:,} parameters"
    advice = "Use a smaller model or smaller tasks, or lower n_init, batch_size, n_steps or the number of components."
    _check(runs * run + _REFINEMENT * model.size, what, advice)


def check_adaptation(model: Architecture, rows: Rows, steps: int) -> None:
    coefficients = 2 * len(rows) * model.size  # as the model holds them, and as they are reported
    what = f"Adapting {len(rows):,} tasks of {model.size:,} parameters"
    _check(coefficients + _descent(model, rows, steps), what, "Give fewer tasks at a time.")
