"""Each fused pass beside the literal reference, on tasks that are awkward for it."""

from typing import NamedTuple

import numpy as np
import reference

from linmeta.backends.choose import open_backend
from linmeta.backends.linear import Backend
from linmeta.core.arrays import to_host

# Tasks that share a tile, fill one, take several, and are cut into pieces.
SIZES = [1, 2, 9, 1, 1, 1, 17, 3, 400, 12, 31, 32, 33, 70, 5, 6, 7, 90, 2, 1, 4, 4, 4, 8, 310]


class Case(NamedTuple):
    backend: Backend
    X: list  # in float64, with the column of ones if there is an intercept
    y: list
    rng: np.random.Generator

    def basis(self, columns):
        return self.rng.standard_normal((self.backend.width, columns)) / np.sqrt(self.backend.width)

    def assert_close(self, found, expected):
        tolerance = 1e-9 if self.backend.tasks.dtype == np.float64 else 1e-3
        for own, other in zip(found, expected, strict=True):
            own, other = np.asarray(to_host(own), float), np.asarray(other, float)
            np.testing.assert_allclose(own, other, rtol=0, atol=tolerance * np.abs(other).max(), equal_nan=False)


def make_case(d, dtype="float64", sizes=SIZES, intercept=False, shuffled=False, seed=0):
    """Tasks of these sizes, of which some are singular whatever the rank: all zeros, or one row repeated."""
    rng = np.random.default_rng(seed)
    X = [rng.standard_normal((m, d)).astype(dtype) for m in sizes]
    y = [rng.standard_normal(m) for m in sizes]
    for task in X[2::11]:
        task[:] = task[0]
    for task in X[5::12]:
        task[:] = 0
    labels = np.repeat(np.arange(len(sizes)), sizes)
    places = np.arange(len(labels))
    if shuffled:  # the tasks interleave, and each keeps the order of its own rows
        places = np.argsort(np.argsort(rng.permutation(labels), kind="stable"))
    rows = np.concatenate(X)[places], np.concatenate(y)[places], labels[places]
    backend = open_backend(*rows, device="cuda", intercept=intercept)
    X = [np.column_stack([x, np.ones((len(x), int(intercept)))]) for x in X]
    return Case(backend, X, y, rng)


def least_squares(case, rank, split=False):
    U = reference.qr(case.basis(rank))
    for select in (False, True):
        found = case.backend.least_squares(U, split, select)
        *expected, kept = reference.least_squares_pass(case.X, case.y, U, split, select)
        case.assert_close(found[:4], expected)
        assert found.kept.tolist() == kept.tolist() if select else found.kept is None


def split_least_squares(case, rank):
    least_squares(case, rank, split=True)


def given_vectors(case, rank):
    U, V = case.basis(rank), case.rng.standard_normal((len(case.X), rank))
    on_device = case.backend.to_device(np.asfortranarray(V))
    V_descent = [U.T @ x.T @ (z - x @ U @ v) for x, z, v in zip(case.X, case.y, V, strict=True)]
    expected = V_descent, *reference.pass_sums(case.X, case.y, U, V)
    case.assert_close(case.backend.joint_descent(U, on_device)[:4], expected)
    product = sum(x.T @ x @ U @ np.outer(v, v) for x, v in zip(case.X, V, strict=True))
    case.assert_close([case.backend.normal_product(U, on_device)], [product])


def marginal(case, rank):
    model, variance = case.basis(rank + 1), 0.3
    by_task = [reference.marginal_terms(x, z, model, variance) for x, z in zip(case.X, case.y, strict=True)]
    means, covariances, *terms, deviances = map(np.array, zip(*by_task, strict=True))
    expected = means, covariances, *(term.sum(axis=0) for term in terms)
    case.assert_close(case.backend.marginal(model, variance, covariances=True), expected)
    case.assert_close([case.backend.deviances(model, variance)], [deviances])
    weights = case.rng.random(len(case.X)).round(1)
    expected = [np.tensordot(weights, term, 1) for term in terms]
    case.assert_close(case.backend.weighted_marginal(model, variance, weights)[2:], expected)


def moments(case, rank):
    P, task_weights = case.basis(rank), case.rng.standard_normal(len(case.X))
    row_weights = case.rng.standard_normal(case.backend.tasks.X.shape[0])
    product = np.zeros(P.shape)
    for x, z, start, weight in zip(case.X, case.y, case.backend.starts, task_weights, strict=True):
        product += x.T @ (np.diag(row_weights[start : start + len(z)]) + weight * np.outer(z, z)) @ x @ P
    case.assert_close([case.backend.moment_product(P, row_weights, task_weights)], [product])


PASSES = [least_squares, split_least_squares, given_vectors, marginal, moments]
