"""`check` on ten estimators that go wrong in a twentieth of the ranges, and on sound ones.

``python verification/planted_faults.py [SEED] [JOBS]``
"""

import sys
from dataclasses import dataclass

import numpy as np

import linmeta as lm

PROBLEM = lm.LinearProblem(d=10, r=2, t=100, m=20, sigma=0.1)
BOUND = "sigma*sqrt(d*r/(m*t))"
OVER = {"t": (100, 3000), "m": (20, 200), "sigma": (0.01, 0.3)}
SIDE = 0.05 ** (1 / 3)  # of a cube that fills a twentieth


def triples_its_error(basis, truth, rng):
    return basis + 2 * (basis - truth @ (truth.T @ basis))


def returns_junk(basis, truth, rng):
    return rng.standard_normal(basis.shape)


def is_biased(basis, truth, rng):
    return basis + 0.02 * rng.standard_normal(basis.shape)


def crashes(basis, truth, rng):
    raise FloatingPointError("overflow")


@dataclass(frozen=True)
class Faulty:
    """VarPro, but for a fault inside a box. The box lies in the unit cube of t, m and sigma, on log axes."""

    fault: object
    start: tuple
    sides: tuple = (SIDE, SIDE, SIDE)

    def covers(self, problem):
        place = np.array([np.log(getattr(problem, name) / lo) / np.log(hi / lo) for name, (lo, hi) in OVER.items()])
        return bool(((place > np.subtract(self.start, 1e-9)) & (place < np.add(self.start, self.sides) + 1e-9)).all())

    def __call__(self, X, y, rank, data, rng):
        basis = lm.VarPro(rank=rank).fit(X, y).basis_
        return self.fault(basis, data.basis, rng) if self.covers(data.problem) else basis


def faults(rng):
    """Two corners, three thin slabs, and five cubes at random places."""
    yield Faulty(triples_its_error, (0, 0, 0))
    yield Faulty(triples_its_error, (1 - SIDE,) * 3)
    for axis, fault in zip(np.eye(3), (triples_its_error, returns_junk, triples_its_error), strict=True):
        yield Faulty(fault, tuple(axis * rng.uniform(0, 0.95)), tuple(1 - 0.95 * axis))
    for fault in (triples_its_error, triples_its_error, returns_junk, is_biased, crashes):
        yield Faulty(fault, tuple(rng.uniform(0, 1 - SIDE, 3)))


def main(seed=0, jobs=-1):
    options = {"over": OVER, "side": "upper", "seconds": 60, "seed": seed, "n_jobs": jobs}
    for estimator in faults(np.random.default_rng(seed)):
        result = lm.check(estimator, PROBLEM, BOUND, **options)
        inside = result.counterexample is not None and estimator.covers(result.counterexample)
        name = estimator.fault.__name__
        print(f"{name}: {result.verdict} in {result.seconds:.1f} s; counterexample in the fault: {inside}", flush=True)
    for estimator in (lm.VarPro(), lm.AltMinGD(), lm.AltMin(), lm.EmpiricalBayes(rank=2)):
        result = lm.check(estimator, PROBLEM, BOUND, **options)
        print(f"{type(estimator).__name__}: {result.verdict} in {result.seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
