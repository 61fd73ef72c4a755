"""The two-loop recursion of L-BFGS, for one problem or a stack of them."""

from collections.abc import Callable, Sequence

from linmeta.core.arrays import Array


def two_loops(
    descent: Array,
    pairs: Sequence[tuple[Array, Array, float | Array]],
    inner: Callable[[Array, Array], float | Array],
    initial: Callable[[Array], Array],
) -> Array:
    """The inverse Hessian times ``descent``, from an ``initial`` inverse and the pairs, the oldest first.

    A pair is a move, the gradient's change over it, and their inner product. An infinite product leaves it out.
    """
    weights = []
    for move, change, curvature in reversed(pairs):
        weights.append(inner(move, descent) / curvature)
        descent = descent - weights[-1] * change
    result = initial(descent)
    for (move, change, curvature), weight in zip(pairs, reversed(weights), strict=True):
        result = result + (weight - inner(change, result) / curvature) * move
    return result
