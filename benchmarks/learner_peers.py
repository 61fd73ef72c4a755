"""The meta-losses of the other learners on a multilayer perceptron, in JAX and float64.

Each is a function of the learner's flat arrays that gives a tree of parameters, and a loss of that tree on one task.
"""

import jax
import jax.numpy as jnp
from musml_peers import STEP, TEMPERATURE, shapes, split

WAYS, SHARPNESS = 5, 10.0


def hidden(w, X):
    for W, b in zip(w[:-2:2], w[1:-2:2], strict=True):
        X = jax.nn.relu(X @ W + b)
    return X


def outputs(w, X):
    return hidden(w, X) @ w[-2] + w[-1]


def squared_error(w, X, y):
    return jnp.mean((outputs(w, X)[:, 0] - y) ** 2)


def descend(w, loss, precondition, steps):
    for _ in range(steps):
        w = jax.tree.map(jnp.subtract, w, precondition(jax.grad(loss)(w)))
    return w


def fixed_step(gradient):
    return jax.tree.map(lambda g: STEP * g, gradient)


def curvature_matrices(numbers, widths):
    """For each weight array, the matrices of its axes longer than 1."""
    matrices = []
    for shape in shapes(widths):
        matrices.append([])
        for side in [side for side in shape if side > 1] or [1]:
            matrices[-1].append(numbers[: side**2].reshape(side, side))
            numbers = numbers[side**2 :]
    return matrices


def curved(matrices, G):
    if len(matrices) == 2:
        return matrices[0].T @ G @ matrices[1]
    return (G.ravel() @ matrices[0]).reshape(G.shape)


def from_a_start(kind, arrays, widths, support, steps):
    """MAML, MetaSGD and MetaCurvature."""
    tree = {"starts": split(arrays["starts"][0], widths)}
    if kind != "MAML":
        tree["preconditioner"] = (split if kind == "MetaSGD" else curvature_matrices)(
            arrays["preconditioner"][0], widths
        )

    def loss(tree, X, y):
        def precondition(gradient):
            if kind == "MetaSGD":
                return jax.tree.map(jnp.multiply, tree["preconditioner"], gradient)
            return fixed_step(gradient if kind == "MAML" else list(map(curved, tree["preconditioner"], gradient)))

        w = descend(tree["starts"], lambda w: squared_error(w, X[:support], y[:support]), precondition, steps)
        return squared_error(w, X[support:], y[support:])

    return tree, loss


def last_layer(kind, arrays, widths, support, steps):
    """ANIL, with the features of all rows found once."""

    def loss(tree, X, y):
        F = hidden(tree["starts"], X)
        head = descend(tree["starts"][-2:], lambda w: squared_error(w, F[:support], y[:support]), fixed_step, steps)
        return squared_error(head, F[support:], y[support:])

    return {"starts": split(arrays["starts"][0], widths)}, loss


def prototypes(kind, arrays, widths, support, steps):
    """ProtoNet, and TSAProtoNet if there are several starts."""

    def cross_entropy(w, X, y, scored):
        Z = outputs(w, X)
        labels = jax.nn.one_hot(y.astype(int), WAYS)
        rows, means = (
            A / jnp.linalg.norm(A, axis=1, keepdims=True) for A in (Z[scored], labels[:support].T @ Z[:support])
        )
        return -jnp.mean(jnp.sum(labels[scored] * jax.nn.log_softmax(SHARPNESS * rows @ means.T), axis=1))

    def loss(tree, X, y):
        starts, best = tree["starts"], 0
        if len(starts[0]) > 1:
            best = jax.vmap(lambda w: cross_entropy(w, X[:support], y[:support], slice(None)))(starts).argmin()
        return cross_entropy([part[best] for part in starts], X, y, slice(support, None))

    return {"starts": split(arrays["starts"], widths)}, loss


def in_subspaces(kind, arrays, widths, support, steps):
    """MUSML-SGD and MUSML-Curvature, the subspaces in turn, which is JAX's faster form for MUSML."""
    rank = arrays["bases"].shape[1]

    def adapt(S, P, X, y):
        def at(v, rows):
            return squared_error([sum(v[j] * part[j] for j in range(rank)) for part in S], X[rows], y[rows])

        def precondition(g):
            return P * g if kind == "MUSML-SGD" else STEP * jnp.sum(g[:, None] * P.reshape(rank, rank), axis=0)

        v = descend(jnp.full(rank, 1 / rank), lambda v: at(v, slice(support)), precondition, steps)
        return at(v, slice(support)), at(v, slice(support, None))

    def loss(tree, X, y):
        pairs = zip(tree["bases"], tree["preconditioner"], strict=True)
        o, q = map(jnp.stack, zip(*[adapt(S, P, X, y) for S, P in pairs], strict=True))
        return jax.nn.softmax(-o / TEMPERATURE) @ q

    return {
        "bases": [split(S, widths) for S in arrays["bases"]],
        "preconditioner": list(arrays["preconditioner"]),
    }, loss


META_LOSSES = {
    "MAML": from_a_start,
    "MetaSGD": from_a_start,
    "MetaCurvature": from_a_start,
    "ANIL": last_layer,
    "ProtoNet": prototypes,
    "TSAProtoNet": prototypes,
    "MUSML-SGD": in_subspaces,
    "MUSML-Curvature": in_subspaces,
}
