"""The memory of the limited-memory BFGS method."""

from collections.abc import Callable

import numpy as np

from linmeta.backends.array.two_loops import two_loops
from linmeta.core.arrays import Array

_PAIRS = 8


class Memory:
    """The last steps, and the changes in the gradient over them."""

    def __init__(self) -> None:
        self.pairs: list[tuple[Array, Array, float]] = []

    def remember(self, step: Array, change: Array) -> None:
        """Add a pair, or forget all if the function curved downwards along the step."""
        curvature = float(np.vdot(step, change))
        self.pairs = [*self.pairs[1 - _PAIRS :], (step, change, curvature)] if curvature > 0 else []

    def rewrite(self, step_to: Callable[[Array], Array], change_to: Callable[[Array], Array]) -> None:
        """Carry the pairs over to new variables, or a rescaled function."""
        pairs, self.pairs = self.pairs, []
        for step, change, _ in pairs:
            self.remember(step_to(step), change_to(change))

    def step(self, descent: Array, precondition: Callable[[Array], Array]) -> Array:
        """The quasi-Newton step, where ``precondition`` roughly inverts the Hessian."""
        if not self.pairs:
            return precondition(descent)
        _, change, curvature = self.pairs[-1]
        scale = curvature / np.vdot(change, precondition(change))
        return two_loops(descent, self.pairs, np.vdot, lambda vector: precondition(vector) * scale)
