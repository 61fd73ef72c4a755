"""Whole fits as a careful user would write them in batched NumPy. With ``xp=torch`` most run on PyTorch too."""

import numpy as np
from scipy import linalg, optimize


def gradient(xp, X, y, U, wide=False, select=False):
    """The per-task solutions, the loss, minus the gradient in U, and the sum of m v v'."""
    t, m, d = X.shape
    flat = X.reshape(t * m, d)
    Z = ((U.T @ flat.T).T if wide else flat @ U).reshape(t, m, -1)
    gram = Z.mT @ Z
    v = xp.linalg.solve(gram, Z.mT @ y[..., None])
    if select:
        values = xp.linalg.eigvalsh(gram) / m
        v = v * ((values[:, 0] > 0.5) & (values[:, -1] < 2))[:, None, None]
    errors = y - (Z @ v)[..., 0]
    v = v[..., 0]
    return v, (errors * errors).sum() / 2, (errors[:, None, :] @ X)[:, 0].T @ v, m * v.T @ v


def stepped(xp, U, descent, curvature):
    return xp.linalg.qr(U + descent / (2 * xp.linalg.eigvalsh(curvature)[-1]))[0]


def coefficients(X, y, U):
    Z = (X.reshape(-1, X.shape[2]) @ U).reshape(*y.shape, -1)
    return np.linalg.solve(Z.mT @ Z, Z.mT @ y[..., None])[..., 0]


def moments(X, y, rank, pairs):
    d, matrix = X.shape[2], 0
    rows, step = X.reshape(-1, d), max(2**18 // d, 2 * d)
    for at in range(0, len(rows), step):
        weighted = rows[at : at + step] * y.reshape(-1, 1)[at : at + step]
        matrix = matrix + weighted.T @ weighted
    if pairs:
        crosses = (y[:, None, :] @ X)[:, 0]
        matrix = crosses.T @ crosses - matrix
    return linalg.eigh(matrix, subset_by_index=(d - rank, d - 1))[1]


def altmingd(X, y, U, tol, most):
    for _ in range(most):
        _, _, descent, curvature = gradient(np, X, y, U)
        if np.linalg.norm(descent @ np.linalg.inv(curvature), axis=0).max() < tol:
            break
        U = stepped(np, U, descent, curvature)
    return U


def normal_product(X, P, v):
    return ((X @ (v @ P.T)[..., None]).mT @ X)[:, 0].T @ v


def altmin(xp, X, y, U, tol, most):
    """The step in U is by preconditioned conjugate gradients, which beat the dense system at every size tried.

    As in linmeta, they start from a combination of the last steps.
    """
    sides, steps = [], []
    for _ in range(most):
        v, _, descent, curvature = gradient(xp, X, y, U)
        inverse, step, residual = xp.linalg.inv(curvature), 0 * U, descent
        if ((descent @ inverse) ** 2).sum(0).max() < tol**2:
            break
        if len(sides) > 1:
            weights = xp.linalg.lstsq(xp.stack(sides[-8:]).T, descent.reshape(-1, 1))[0]
            step = (xp.stack(steps[-8:]).T @ weights).reshape(U.shape)
            residual = descent - normal_product(X, step, v)
        direction = scaled = residual @ inverse
        while (scaled**2).sum() > (tol / 10) ** 2:
            image = normal_product(X, direction, v)
            size = (residual * scaled).sum()
            length = size / (direction * image).sum()
            step, residual = step + length * direction, residual - length * image
            scaled = residual @ inverse
            direction = scaled + (residual * scaled).sum() / size * direction
        length = (descent**2).sum() ** 0.5
        sides.append((descent - residual).reshape(-1) / length)
        steps.append(step.reshape(-1) / length)
        Q, R = xp.linalg.qr(U + step)
        U = Q * xp.sign(R.diagonal())
    return U


def bmgd(xp, X, y, U, iterations):
    V, m = gradient(xp, X, y, U)[0], X.shape[1]
    norm = xp.linalg.eigvalsh(V.T @ V)[-1] ** 0.5
    U, V, step = U * norm**0.5, V / norm**0.5, 1 / (2 * m * norm)
    for _ in range(iterations):
        pulls = ((y[..., None] - X @ (V @ U.T)[..., None]).mT @ X)[:, 0]
        U, V = U + step * pulls.T @ V, V + step * pulls @ U
    return U


def lbfgs(X, y, U, done):
    """SciPy's L-BFGS on the loss with V eliminated, until ``done(U)``."""

    def loss(flat):
        _, value, descent, _ = gradient(np, X, y, flat.reshape(U.shape).astype(X.dtype))
        return value / y.size, -descent.ravel().astype(float) / y.size

    def stop(flat):
        if done(flat.reshape(U.shape)):
            raise StopIteration

    options = {"ftol": 0, "gtol": 0, "maxiter": 500}
    return optimize.minimize(loss, U.ravel(), jac=True, method="L-BFGS-B", callback=stop, options=options).x.reshape(
        U.shape
    )


def draw(d, r, t, m, sigma, seed, dtype="float64"):
    rng = np.random.Generator(np.random.SFC64(seed))
    basis = np.linalg.qr(rng.standard_normal((d, r)))[0]
    X, coef = rng.standard_normal((t, m, d), dtype=dtype), rng.standard_normal((t, r)) @ basis.T / r**0.5
    return X, (X @ coef.astype(dtype)[..., None])[..., 0] + sigma * rng.standard_normal((t, m)), basis


def sweep_trial(d, r, t, m, seed):
    """One trial of the error-against-t sweep, to linmeta's default tolerance."""
    X, y, truth = draw(d, r, t, m, 0.1, [seed, t])
    start = moments(X, y, r, pairs=True)
    bases = (
        moments(X, y, r, pairs=False),
        start,
        altmingd(X, y, start, 1e-10, 10_000),
        altmin(np, X, y, start, 1e-10, 1000),
    )
    return [np.linalg.norm(U - truth @ (truth.T @ U)) / r**0.5 for U in bases]
