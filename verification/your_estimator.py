"""A claim about your own estimator. Copy this file, replace `mine`, and run it."""

import sys

import numpy as np

import linmeta as lm


def mine(X, y, rank):
    crosses = np.einsum("tmd,tm->td", X, y)
    return np.linalg.svd(crosses, full_matrices=False)[2][:rank].T


def wasteful(X, y, rank):
    count = round(4 * len(X) ** 0.5)
    return mine(X[:count], y[:count], rank)


@lm.claim("my-rate", source="my notes", statement="The error of my estimator falls as t^(-1/2).")
def my_rate(run):
    problem = lm.LinearProblem(d=20, r=2, t=200, m=25, sigma=0.1)
    grid = {"t": [200, 400, 800, 1600, 3200]}
    table = run.sweep([mine, wasteful], problem, grid, trials=run.size(60, 300))
    rate = lm.check_rate(table, "t", -0.5, "mine")
    return lm.Evidence(
        checks={"exponent in t": rate},
        controls={"uses sqrt(t) tasks": lm.check_rate(table, "t", -0.5, "wasteful")},
        tables={"t": table},
        draw=lambda figure: lm.plot_error(table, "t", rate=rate, ax=figure.add_subplot()),
    )


if __name__ == "__main__":
    report = lm.verify(my_rate, out="report")
    print(report.outcomes["my-rate"])
    sys.exit(not report.passed)
