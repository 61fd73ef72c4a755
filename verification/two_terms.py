"""The moment estimator that pairs each task's two halves has a rate of two terms, and neither alone will do."""

import numpy as np

import linmeta as lm

FIRST = "a*sqrt(d*r/(m*t))"
SECOND = "b*r*sqrt(d/t)/m"


def paired_halves(X, y, rank):
    """After Niu, Su, Xu and Yang (2024)."""
    half = X.shape[1] // 2
    first = np.einsum("tmd,tm->td", X[:, :half], y[:, :half])
    second = np.einsum("tmd,tm->td", X[:, half:], y[:, half:])
    return np.linalg.eigh(first.T @ second + second.T @ first)[1][:, -rank:]


grid = [
    {"r": [2, 4, 8], "m": [m], "t": [samples // m]}
    for samples in (2**14, 2**15, 2**16)
    for m in (2, 4, 8, 16, 32, 64, 128)
    if samples // m >= 512
]
problem = lm.LinearProblem(d=30, r=2, t=512, m=2, sigma=1.0, task_vectors="unit")
table = lm.sweep(paired_halves, problem, grid, trials=20, n_jobs=1)
table = table[table.groupby(["r", "m", "t"])["error"].transform("mean") < 0.35]

law = lm.check_law(table, f"{FIRST} + {SECOND}", constants=["a", "b"])
print(law, law.drifts, law.crossover("m"), sep="\n")
print(lm.compare_laws(table, [f"{FIRST} + {SECOND}", FIRST, SECOND], constants=["a", "b"]).drop(columns="law"))
