"""`check` against a sweep of 30 trials, on AltMinGD's rate in t: ``python verification/time_to_verdict.py [JOBS]``."""

import sys
import time

import linmeta as lm

PROBLEM = lm.LinearProblem(d=100, r=5, t=100, m=25, sigma=0.1)
GRID = [100, 200, 400, 800, 1600, 3200, 6400]


def by_search(jobs):
    result = lm.check(lm.AltMinGD(), PROBLEM, "1/sqrt(t)", over={"t": (100, 6400)}, n_jobs=jobs)
    return result.verdict, result.table


def by_sweep(jobs):
    table = lm.sweep(lm.AltMinGD(), PROBLEM, {"t": GRID}, trials=30, n_jobs=jobs)
    return lm.check_rate(table, "t", -0.5).verdict, table


def main(jobs=-1):
    lm.sweep(lm.AltMinGD(), PROBLEM, trials=8, n_jobs=jobs)  # so that neither pays for starting workers
    for method in (by_search, by_sweep):
        start = time.perf_counter()
        verdict, table = method(jobs)
        seconds = time.perf_counter() - start
        print(f"{method.__name__}: {verdict} in {seconds:.1f} s, from {len(table)} fits of {table['t'].sum():,} tasks")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
