"""The compiled pass of the random-effects model. Tasks and blocks are laid out as in `task_kernels`."""

import numpy as np

from linmeta.arrays import Array
from linmeta.backends.jit import kernel
from linmeta.backends.simd import RUN, TILE_ROWS, add_rows, add_rows_to_four, dot_rows, pointer, shift
from linmeta.backends.small_linalg import factor, solve_factored
from linmeta.backends.task_kernels import ahead, clear, longest, task_rows


@kernel
def marginal_pass(
    X: Array, y: Array, order: Array, starts: Array, sizes: Array, counts: Array, blocks: Array,
    Wt: Array, intercepts: Array, variance: float, means: Array, covariances: Array,
    descents: Array, moments: Array, scalars: Array,
) -> None:  # fmt: skip
    """The sums of `Marginal`. ``Wt`` is ``[W mean]'``, and ``intercepts`` its column for a feature that is 1.

    For each block, ``descents`` gets the transposed descent, its rows padded to whole tiles, and then its column
    for the intercepts; ``moments`` gets the four matrices; and ``scalars`` the three numbers.
    """
    (k, d), one = Wt.shape, np.int64(1)
    r, padded = k - 1, descents.shape[1] // (d + 1)
    ld, ldg = longest(sizes, blocks[0], blocks[-1]), k + TILE_ROWS
    scratch = np.zeros(k * (ld + ldg + r + 1) + (k + RUN) * padded)
    spare = np.empty((ld if len(order) else 0, d), X.dtype)
    Z = pointer(scratch)  # the columns of X_i W, then the residual, each as a row
    residual, gram = shift(Z, r * ld), shift(Z, k * ld)
    F = shift(gram, k * ldg)
    vector = shift(F, k * r)
    mix = shift(vector, k)  # minus the posterior covariance, above (z, 1)
    z, weights = shift(mix, r * padded), shift(mix, k * padded)
    z[r] = 1.0
    for block in range(len(blocks) - 1):
        descent = shift(pointer(descents), block * descents.shape[1])
        intercept_descent = shift(descent, padded * d)
        second = shift(pointer(moments), block * 4 * k * k)
        weighted, reliability, doubt = (
            shift(second, k * k),
            shift(second, 2 * k * k),
            shift(second, 3 * k * k),
        )
        squares, all_free, log_volume, volume = 0.0, 0.0, 0.0, 1.0
        for i in range(blocks[block], blocks[block + 1]):
            m = sizes[i]
            rows, targets = task_rows(X, order, starts[i], m, spare), shift(pointer(y), starts[i])
            dot_rows(Z, ld, rows, m, pointer(Wt), k, d, d, ahead(X, rows))
            for j in range(m):
                for c in range(r):
                    Z[c * ld + j] += intercepts[c]
                residual[j] = targets[j] - residual[j] - intercepts[r]
            dot_rows(gram, ldg, Z, r, Z, k, m, ld, Z)
            ridge = variance
            while not factor(F, gram, ldg, r, 1.0, ridge) and ridge < np.inf:
                ridge *= 4.0  # rounding made a singular Gram matrix indefinite
            solve_factored(z, F, shift(gram, r * ldg), r)
            free = float(counts[i])
            for c in range(r):
                volume *= F[c * r + c] * variance
                if volume < 1e-200:
                    log_volume, volume = log_volume + np.log(volume), 1.0
                clear(vector, r)
                vector[c] = -ridge
                row = shift(mix, c * padded)
                solve_factored(row, F, vector, r)
                learned = 0.0  # 1 + row[c], without the cancellation
                for j in range(r):
                    learned -= gram[c * ldg + j] * row[j]
                free -= learned / ridge
                for j in range(r):
                    reliability[c * k + j] += learned / ridge if j == c else row[j]
                means[i, c] = z[c]
            free = max(free, 0.0)
            all_free += free
            for c in range(k):
                vector[c] = -z[c]
                for j in range(k):
                    second[c * k + j] += z[c] * z[j]
                    weighted[c * k + j] += free * z[c] * z[j]
            for c in range(r):
                for j in range(r):
                    doubt[c * k + j] -= free * mix[c * padded + j]
                    if len(covariances):
                        covariances[i, c, j] = -mix[c * padded + j]
            add_rows(residual, vector, one, Z, r, m, ld)
            for first in range(0, m, RUN):
                run = min(RUN, m - first)
                clear(weights, run * padded)
                for j in range(run):
                    own = shift(weights, j * padded)
                    add_rows(own, shift(Z, first + j), ld, mix, k, padded, padded)
                    squares += residual[first + j] ** 2
                    for c in range(k):
                        intercept_descent[c] += own[c]
                for c in range(0, k, TILE_ROWS):
                    add_rows_to_four(
                        shift(descent, c * d), shift(weights, c), padded, shift(rows, first * d), run, d, d
                    )
        scalars[block, 0], scalars[block, 1] = squares, all_free
        scalars[block, 2] = -log_volume - np.log(volume)
