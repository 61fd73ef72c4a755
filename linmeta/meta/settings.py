"""How a task is adapted, and how the temperature falls."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from linmeta.backends.meta.adaptation import Rule
from linmeta.core.arrays import Array
from linmeta.core.parameters import check_choice, check_count, check_number
from linmeta.models import Model


@dataclass(frozen=True)
class BaseLearner:
    r"""Gradient descent on a task's support loss :math:`L`, the mean over its :math:`N` rows.

    In a subspace it is :math:`v \leftarrow v - \alpha S^T \nabla L(S v)` from :math:`v = 1/m`.

    Parameters
    ----------
    step_size : float, optional
        :math:`\alpha`. With backtracking it is only an upper limit: by default 0.01 for `Prototype`, else
        none but ``step_per_row``.
    steps : int
        The number of steps in meta-training.
    test_steps : int or "auto"
        The number for new tasks. "auto" takes the best of 1, 2 and 4 times ``steps`` on the validation tasks.
    backtrack : bool
        Start from the longest step :math:`2^j / \|S\|_F^2` below :math:`2 L / \|\nabla_v L\|^2`, and halve it
        until the loss falls by :math:`\alpha \|\nabla_v L\|^2 / 3`. The loss then never rises, and the scale
        of :math:`S` does not set the step. The integer j is piecewise constant, so the meta-gradient stays
        exact.
    ridge : "auto", float or None
        For new tasks, go on from the result :math:`w` to minimise :math:`N L(w + S v + z) + \lambda \|z\|^2`
        by L-BFGS, and choose the subspace by that minimum. ``math.inf`` stays in the subspace, and None
        leaves this out. "auto" takes the best of those two and a grid of :math:`\lambda` on the validation
        tasks.
    step_per_row : "auto", float or None
        A cap c on the step, :math:`\alpha \le c N`, so that fewer rows move a task less, as under a prior. The
        ridge then keeps :math:`v = 0`. "auto" trains briefly with no cap and with 0.03, 0.003 and 0.0003, and
        chooses on the validation tasks. It drops 0.03 in training if that holds them back, and sets none if
        ``step_size`` or the model gives a limit.
    """

    step_size: float | None = None
    steps: int = 5
    test_steps: int | Literal["auto"] = "auto"
    backtrack: bool = True
    ridge: float | Literal["auto"] | None = "auto"
    step_per_row: float | Literal["auto"] | None = "auto"

    def __post_init__(self) -> None:
        check_count("steps", self.steps)
        if self.test_steps != "auto":
            check_count("test_steps", self.test_steps)
        if self.step_size is not None or not self.backtrack:
            check_number("step_size", self.step_size, above=True)
        if self.ridge not in ("auto", None, math.inf):
            check_number("ridge", self.ridge, above=True)
        if self.step_per_row not in ("auto", None):
            check_number("step_per_row", self.step_per_row, above=True)

    def chooses_cap(self, model: Model) -> bool:
        return self.step_per_row == "auto" and (self.step_size or model.step_limit) == math.inf

    def rule(self, model: Model, *, training: bool) -> Rule:
        steps = self.steps if training or self.test_steps == "auto" else self.test_steps
        cap = math.inf if self.step_per_row is None or self.step_per_row == "auto" else float(self.step_per_row)
        return Rule(float(self.step_size or model.step_limit), int(steps), bool(self.backtrack), cap)


_PRESETS = {
    "paper": BaseLearner(0.05, 5, 20, backtrack=False, ridge=None),
    "paper-classification": BaseLearner(0.01, 5, 15, backtrack=False, ridge=None),
}


def find_base_learner(choice: str | BaseLearner, default: BaseLearner) -> BaseLearner:
    if isinstance(choice, BaseLearner):
        return choice
    check_choice("base_learner, if not a BaseLearner,", choice, ["default", *_PRESETS])
    return _PRESETS.get(choice, default)


@dataclass(frozen=True)
class Annealing:
    r"""The temperature :math:`\gamma_t = \max(\text{floor}, \text{start} - t / T)`.

    Parameters
    ----------
    start, floor : float
    relative : bool
        Multiply by the latest validation loss, so that the temperature does not depend on the loss's units.
    scale : float
        A further factor.
    """

    start: float = 0.5
    floor: float = 1e-5
    relative: bool = False
    scale: float = 1.0

    def __post_init__(self) -> None:
        check_number("start", self.start, above=True)
        check_number("floor", self.floor, above=True)
        check_number("scale", self.scale, above=True)

    def __call__(self, progress: Array, losses: Array) -> Array:
        """The temperatures at these shares of training, with a row for each run's validation loss."""
        units = np.clip(np.nan_to_num(losses), 1e-100, 1e100) if self.relative else np.ones_like(losses)
        return self.scale * units[:, None] * np.maximum(self.floor, self.start - progress)

    def coldest(self, loss: float) -> float:
        """The temperature at the floor, for this validation loss."""
        return self(np.array([math.inf]), np.array([loss])).item()
