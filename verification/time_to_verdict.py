"""`check` against a sweep of 30 trials, on AltMinGD's rate in t.

``python verification/time_to_verdict.py [SIDE] [JOBS] [SEED]``. The theorem is an upper bound. "both" also asks
whether it is tight, which is a close call here: at t = 100 the error is a fifth above its asymptote.
"""

import sys
import time

import linmeta as lm

PROBLEM = lm.LinearProblem(d=100, r=5, t=100, m=25, sigma=0.1)
GRID = [100, 200, 400, 800, 1600, 3200, 6400]


def by_search(side, **options):
    result = lm.check(lm.AltMinGD(), PROBLEM, "1/sqrt(t)", over={"t": (100, 6400)}, side=side, **options)
    return result.verdict, result.table


def by_sweep(side, **options):
    table = lm.sweep(lm.AltMinGD(), PROBLEM, {"t": GRID}, trials=30, **options)
    return lm.check_rate(table, "t", -0.5, side=side).verdict, table


def main(side="upper", jobs=-1, seed=0):
    # So that neither pays for starting workers, which a timeout always does.
    lm.sweep(lm.AltMinGD(), PROBLEM, trials=8, n_jobs=int(jobs), timeout=None if int(jobs) == 1 else 600)
    for method in (by_search, by_sweep):
        start = time.perf_counter()
        own_start = time.process_time()
        verdict, table = method(side, n_jobs=int(jobs), seed=int(seed))
        seconds = f"{time.perf_counter() - start:.1f} s ({time.process_time() - own_start:.1f} s of this process's CPU)"
        print(f"{method.__name__}: {verdict} in {seconds}, from {len(table)} fits of {table['t'].sum():,} tasks")


if __name__ == "__main__":
    main(*sys.argv[1:])
