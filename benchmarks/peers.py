"""One AltMinGD iteration in batched NumPy, PyTorch and JAX, each in the forms that were fastest somewhere."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from numpy_fits import gradient, stepped

jax.config.update("jax_enable_x64", True)


def block_count(X):
    """Blocks of about 4 MB, which stay in cache between the two products, and divide the tasks evenly."""
    wanted = X.shape[0] * X.shape[1] * X.shape[2] * X.dtype.itemsize // 2**22
    return max(count for count in range(1, max(min(wanted, len(X)), 1) + 1) if len(X) % count == 0)


def eager_iteration(xp, X, y, U, wide=False, blocks=1, select=False):
    size = len(X) // blocks
    parts = [gradient(xp, X[at : at + size], y[at : at + size], U, wide, select)[2:] for at in range(0, len(X), size)]
    return stepped(xp, U, *(sum(terms) for terms in zip(*parts, strict=True)))


@partial(jax.jit, static_argnames=("blocks", "fused"))
def jax_iteration(X, y, U, blocks=1, fused=False):
    def terms(X, y):
        Z = jnp.einsum("tmd,dr->tmr", X, U)
        if fused:  # XLA fuses products written as sums, which can beat its batched matmul
            gram, cross = (Z[..., None] * Z[..., None, :]).sum(1), (Z * y[..., None]).sum(1)
        else:
            gram, cross = Z.mT @ Z, jnp.einsum("tmr,tm->tr", Z, y)
        v = jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(gram), True), cross[..., None])[..., 0]
        errors = y - (Z * v[:, None]).sum(-1)
        back = (errors[..., None] * X).sum(1) if fused else jnp.einsum("tm,tmd->td", errors, X)
        return back.T @ v, X.shape[1] * v.T @ v

    if blocks == 1:
        return stepped(jnp, U, *terms(X, y))
    parts = jax.lax.map(
        lambda own: terms(*own), (X.reshape(blocks, -1, *X.shape[1:]), y.reshape(blocks, -1, y.shape[1]))
    )
    return stepped(jnp, U, *(part.sum(0) for part in parts))


def iterations(library, X, y):
    """Each form of the iteration in a library, as a function of U, with the converter to its arrays."""
    y, counts = y.astype(X.dtype), sorted({1, block_count(X)})
    if library == "JAX":
        data = jnp.asarray(X), jnp.asarray(y)
        forms = [
            partial(jax_iteration, *data, blocks=blocks, fused=fused) for blocks in counts for fused in (False, True)
        ]
        return [lambda U, form=form: form(U).block_until_ready() for form in forms], jnp.asarray
    xp, convert = (np, np.asarray) if library == "NumPy" else (torch, torch.from_numpy)
    forms = [
        partial(eager_iteration, xp, convert(X), convert(y), wide=wide, blocks=blocks)
        for blocks in counts
        for wide in (False, True)
    ]
    return forms, convert
