"""The memory of the limited-memory BFGS method."""

from collections.abc import Callable

import numpy as np

from linmeta.core.arrays import Array

_PAIRS = 8


class Memory:
    """The last steps, and the changes in the gradient over them."""

    def __init__(self) -> None:
        self.pairs: list[tuple[Array, Array, float]] = []

    def remember(self, step: Array, change: Array) -> None:
        """Add a pair, or forget all if the function curved downwards along the step."""
        bend = float(np.vdot(step, change))
        self.pairs = [*self.pairs[1 - _PAIRS :], (step, change, bend)] if bend > 0 else []

    def rewrite(self, step_to: Callable[[Array], Array], change_to: Callable[[Array], Array]) -> None:
        """Carry the pairs over to new variables, or a rescaled function."""
        pairs, self.pairs = self.pairs, []
        for step, change, _ in pairs:
            self.remember(step_to(step), change_to(change))

    def step(self, descent: Array, precondition: Callable[[Array], Array]) -> Array:
        """The quasi-Newton step, where ``precondition`` roughly inverts the Hessian."""
        weights = []
        for step, change, bend in reversed(self.pairs):
            weights.append(np.vdot(step, descent) / bend)
            descent = descent - weights[-1] * change
        result = precondition(descent)
        if self.pairs:
            _, change, bend = self.pairs[-1]
            result = result * (bend / np.vdot(change, precondition(change)))
        for (step, change, bend), weight in zip(self.pairs, reversed(weights), strict=True):
            result = result + (weight - np.vdot(change, result) / bend) * step
        return result
