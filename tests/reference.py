"""The papers' algorithms, written slowly and literally: a loop over tasks, lstsq, and dense matrices."""

import numpy as np
from scipy import linalg, stats


def qr(U):
    Q, R = np.linalg.qr(U)
    return Q * np.sign(np.diag(R))


def top(matrix, rank):
    return np.linalg.eigh(matrix)[1][:, ::-1][:, :rank]


def mom(X, y, rank):
    return top(sum(b**2 * np.outer(a, a) for x, z in zip(X, y, strict=True) for a, b in zip(x, z, strict=True)), rank)


def mom2(X, y, rank):
    """With the weights of the first pass. Equal tasks get equal weights."""
    total = 0
    for x, z in zip(X, y, strict=True):
        pairs = [(j, k) for j in range(len(z)) for k in range(len(z)) if j != k]
        weight = 1 / (len(z) - 1 + 2 * rank)
        total = total + weight * sum(z[j] * z[k] * np.outer(x[j], x[k]) for j, k in pairs)
    return top(total, rank)


def solve(x, z, U):
    return np.linalg.lstsq(x @ U, z, rcond=None)[0]


def altmingd_step(X, y, U, split=False, select=False, step=None):
    descent, curvature = np.zeros(U.shape), np.zeros((U.shape[1],) * 2)
    for x, z in zip(X, y, strict=True):
        first, second = (slice(len(z) // 2), slice(len(z) // 2, None)) if split else (slice(None),) * 2
        if select:
            values = np.linalg.eigvalsh(U.T @ x[first].T @ x[first] @ U / len(z[first]))
            if values[0] < 0.5 or values[-1] > 2:
                continue
        v = solve(x[first], z[first], U)
        for a, b in zip(x[second], z[second], strict=True):
            descent += (b - a @ U @ v) * np.outer(a, v)
            curvature += np.outer(v, v)
    return qr(U + (step or 1 / (2 * np.linalg.eigvalsh(curvature)[-1])) * descent)


def altmin_step(X, y, U):
    design = np.vstack([np.kron(x, solve(x, z, U)) for x, z in zip(X, y, strict=True)])
    return qr(np.linalg.lstsq(design, np.concatenate(y), rcond=None)[0].reshape(U.shape))


def bmgd(X, y, U, iterations, balance):
    """For tasks of one size."""
    V, m = np.array([solve(x, z, U) for x, z in zip(X, y, strict=True)]), len(y[0])
    norm = np.linalg.norm(V, 2)
    U, V, step = U * norm**0.5, V / norm**0.5, 1 / (2 * m * norm)
    for _ in range(iterations):
        pulls = np.array([x.T @ (z - x @ U @ v) for x, z, v in zip(X, y, V, strict=True)])
        gap = balance * m / 2 * (U.T @ U - V.T @ V)
        U, V = U + step * (pulls.T @ V - U @ gap), V + step * (pulls @ U + V @ gap)
        yield qr(U)


def log_likelihood(X, y, mean, W, sigma):
    covariances = [x @ W @ W.T @ x.T + sigma**2 * np.eye(len(x)) for x in X]
    return sum(stats.multivariate_normal.logpdf(z, x @ mean, own) for x, z, own in zip(X, y, covariances, strict=True))


def posterior_mean(x, z, mean, W, sigma):
    return mean + W @ W.T @ x.T @ linalg.solve(x @ W @ W.T @ x.T + sigma**2 * np.eye(len(x)), z - x @ mean)


def pass_sums(X, y, U, V):
    """The loss, the descent and the curvature at given task vectors."""
    errors = [z - x @ U @ v for x, z, v in zip(X, y, V, strict=True)]
    descent = sum(np.outer(x.T @ e, v) for x, e, v in zip(X, errors, V, strict=True))
    return sum(e @ e for e in errors) / 2, descent, sum(len(z) * np.outer(v, v) for z, v in zip(y, V, strict=True))


def least_squares_pass(X, y, U, split=False, select=False):
    """The task vectors, `pass_sums`, and which tasks Algorithm 2 keeps."""
    V, kept, used_X, used_y = [], [], [], []
    for x, z in zip(X, y, strict=True):
        first, second = (slice(len(z) // 2), slice(len(z) // 2, None)) if split else (slice(None),) * 2
        values = np.linalg.eigvalsh(U.T @ x[first].T @ x[first] @ U)
        kept.append(not select or (values[0] > len(z[first]) / 2 and values[-1] < 2 * len(z[first])))
        # The package calls a Gram matrix singular below 1e-12 of its largest eigenvalue.
        V.append(kept[-1] * np.linalg.lstsq(x[first] @ U, z[first], rcond=1e-6)[0])
        used_X.append(x[second if kept[-1] else slice(0)])
        used_y.append(z[second if kept[-1] else slice(0)])
    return np.array(V), *pass_sums(used_X, used_y, U, V), np.array(kept)


def marginal_terms(x, z, model, variance):
    """One task's part of `Marginal`, in its order, and then its deviance."""
    Z, centred, identity = x @ model[:, :-1], z - x @ model[:, -1], np.eye(model.shape[1] - 1)
    P = variance * np.linalg.inv(Z.T @ Z + variance * identity)
    mean = P @ Z.T @ centred / variance
    u, e, freedom = np.append(mean, 1), centred - Z @ mean, len(z) - len(P) + np.trace(P)
    descent = x.T @ (np.outer(e, u) - np.column_stack([Z @ P, np.zeros(len(z))]))
    sums = descent, np.outer(u, u), freedom * np.outer(u, u), identity - P, freedom * P, e @ e, freedom
    covariance = np.eye(len(z)) + Z @ Z.T / variance
    log_gain = np.linalg.slogdet(covariance)[1]
    return mean, P, *sums, log_gain, centred @ np.linalg.solve(covariance, centred) / variance + log_gain
