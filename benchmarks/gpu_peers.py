"""One least-squares pass in PyTorch and JAX on a GPU, in each form that may be their fastest.

A form returns minus the gradient in U and the curvature, and only once the device has them. It leaves out the step in
U, which linmeta's iteration includes, so the comparison favours the peers.
"""

import importlib.util
from functools import partial
from itertools import product


def one_pass(solve, X, y, U, products):
    """``products`` is "tall" or "wide" for the layout of X U, or "sums" for small products that a compiler can fuse."""
    t, m, d = X.shape
    flat = X.reshape(t * m, d)
    Z = ((U.T @ flat.T).T if products == "wide" else flat @ U).reshape(t, m, -1)
    if products == "sums":
        v = solve((Z[..., None] * Z[..., None, :]).sum(1), (Z * y[..., None]).sum(1)[..., None])[..., 0]
        errors = y - (Z * v[:, None]).sum(-1)
        back = (errors[..., None] * X).sum(1)
    else:
        v = solve(Z.mT @ Z, Z.mT @ y[..., None])[..., 0]
        errors = y - (Z @ v[..., None])[..., 0]
        back = (errors[:, None, :] @ X)[:, 0]
    return back.T @ v, m * v.T @ v


def torch_forms(X, y, U):
    import torch

    arrays = [torch.from_dlpack(array) for array in (X, y, U)]
    solvers = {  # the _ex forms do not wait to report a singular matrix
        "LU": lambda gram, cross: torch.linalg.solve_ex(gram, cross)[0],
        "Cholesky": lambda gram, cross: torch.cholesky_solve(cross, torch.linalg.cholesky_ex(gram)[0]),
    }

    def finished(function):
        results = function(*arrays)
        results[1][0, 0].item()  # the last result on the stream, so this waits for both
        return results

    for solver, products in product(solvers, ("tall", "wide", "sums")):
        function = partial(one_pass, solvers[solver], products=products)
        if products == "sums":
            torch.compiler.reset()  # or, after a few shapes, it would run eagerly without a word
            function = torch.compile(function, dynamic=False)
        yield f"{'compiled' if products == 'sums' else products}, {solver}", partial(finished, function)


def jax_forms(X, y, U):
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")  # its default rounds float32 products to 10 bits
    arrays = [jax.numpy.from_dlpack(array) for array in (X, y, U)]
    solvers = {
        "LU": jax.numpy.linalg.solve,
        "Cholesky": lambda gram, cross: jax.scipy.linalg.cho_solve((jax.numpy.linalg.cholesky(gram), True), cross),
    }
    for solver, products in product(solvers, ("tall", "wide", "sums")):
        function = jax.jit(partial(one_pass, solvers[solver], products=products))
        yield f"{products}, {solver}", lambda function=function: jax.block_until_ready(function(*arrays))


def peers_on_gpu():
    """The forms of each library that is installed and sees a GPU, by its name."""
    peers = {}
    if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
        peers["PyTorch"] = torch_forms
    if importlib.util.find_spec("jax") and importlib.import_module("jax").default_backend() == "gpu":
        peers["JAX"] = jax_forms
    return peers
