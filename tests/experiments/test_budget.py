"""A search's time leaves out compilation, wherever that takes place."""

import time

import pytest
from numba.core.compiler_lock import global_compiler_lock

import linmeta as lm
from linmeta.experiments.budget import Budget

PAUSE = 0.2


def compiling(X, y, rank, data):
    with global_compiler_lock:
        time.sleep(PAUSE)
    return data.basis


@pytest.mark.parametrize("where", [{"n_jobs": 1}, {"n_jobs": 2}])
def test_compilation_is_excused(where):
    budget = Budget(60)
    with budget.spend(cost=1):
        lm.sweep(compiling, lm.LinearProblem(d=4, r=1, t=5, m=3), {"t": [5]}, trials=2, **where)
    assert budget.excused >= PAUSE


def test_other_waits_count():
    budget = Budget(PAUSE / 2)
    assert budget.allows(cost=1)
    with budget.spend(cost=1):
        time.sleep(PAUSE)
    assert not budget.allows(cost=1)
