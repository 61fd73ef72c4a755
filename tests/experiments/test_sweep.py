import itertools
import os
import pickle
import random
import signal
import sys
from functools import partial

import joblib
import numba
import numpy as np
import pandas as pd
import pytest

import linmeta as lm
from linmeta.experiments import workers

PROBLEM = lm.LinearProblem(6, 2, 20, 10, 0.1)


def pooled(X, y, rank, rng, jitter=0.0):
    crosses = np.einsum("tmd,tm->td", X, y)
    return np.linalg.svd(crosses + jitter * rng.standard_normal(crosses.shape))[2][:rank].T


ESTIMATORS = {"random start": lm.AltMinGD(init="random", max_iter=5), "mine": partial(pooled, jitter=0.1)}


def run(estimators=ESTIMATORS, vary=None, **options):
    vary = {"t": [20, 40]} if vary is None else vary
    return lm.sweep(estimators, PROBLEM, vary, **{"trials": 4, "n_jobs": 1, "progress": False} | options)


def assert_same(first, second):
    pd.testing.assert_frame_equal(
        *(own.drop(columns="seconds").reset_index(drop=True) for own in (first, second)), check_exact=True
    )


def test_a_trial_depends_only_on_its_key():
    table = run()
    assert_same(
        run({"mine": ESTIMATORS["mine"]}, {"t": np.array([40])}, trials=2),
        table.query("estimator == 'mine' and t == 40 and trial < 2"),
    )
    assert_same(run(n_jobs=2), table)
    assert table["error"].nunique() == 16
    assert set(table["status"]) == {"ok", "unconverged"}
    assert not np.isin(run(seed=1)["error"], table["error"]).any()


def test_parameters_metrics_and_the_simulator():
    estimators = {"mine": pooled, "MoM": lm.MoM(), "simulated": lm.SimulatedAltMinGD(n_batches=2)}
    metric = {
        "sine": lm.sin_theta,
        "columns": lambda basis, truth: basis.shape[1],
        "tasks": lambda basis, truth, data: data.problem.t,
    }
    table = run(estimators, {"jitter": [0, 30], "r": [1, 2]}, metric=metric)
    assert (table["columns"] == table["r"]).all()
    assert (table["tasks"] == 20).all()
    errors = table.pivot(index=["estimator", "r", "trial"], columns="jitter", values="error")
    assert (errors[0] == errors[30]).groupby("estimator").mean().to_dict() == {"MoM": 1, "mine": 0, "simulated": 1}
    assert len(lm.compare(table, "mine", "MoM", metric="sine")) == 4
    assert run(lm.MoM(), {"rank": [1, 3]}, metric=metric)["columns"].tolist() == [1] * 4 + [3] * 4


def vandal(X, y, rank):
    X[:], y[:] = 0, 0
    return np.eye(6, rank)


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (lambda X, y, rank: 1 / 0, "ZeroDivisionError"),
        (lambda X, y, rank: np.full((6, 2), np.nan), "NaN"),
        (lambda X, y, rank: np.eye(2, 6), r"shape \(2, 6\)"),
        (lambda X, y, rank: None, "NoneType"),
        (lambda X, y, rank: sys.exit(3), "SystemExit"),
    ],
)
def test_bad_estimators_are_recorded_and_harm_no_other(broken, message):
    with pytest.warns(UserWarning, match=f"Every trial of 'broken' failed.*{message}"):
        table = run({"broken": broken, "vandal": vandal} | ESTIMATORS)
    assert table.query("estimator == 'broken'")["error"].isna().all()
    assert (table.query("estimator == 'vandal'")["status"] == "ok").all()
    assert_same(table[table["estimator"].isin(ESTIMATORS)], run())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"vary": {"tasks": [1]}}, "'tasks'"),
        ({"vary": {"t": []}}, "no values"),
        ({"vary": {"r": [9]}}, "r must"),
        ({"trials": 0}, "trials"),
        ({"trials": 10**9}, "trials must be an integer from 1 to 1000000"),
        ({"vary": {"t": itertools.count(20)}}, "at most 100,000 points"),
        ({"vary": [dict.fromkeys("tmd", range(10, 1010))]}, "at most 100,000 points"),
        ({"vary": {"t": range(20, 2000)}, "trials": 10**4}, "at most 10,000,000 rows"),
        ({"timeout": 0}, "timeout"),
        ({"estimators": lm.MoM}, "class"),
        ({"estimators": {"a": 3}}, "needs fit"),
        ({"metric": {"t": lm.sin_theta}}, "cannot be named"),
        ({"estimators": {}}, "no estimator"),
    ],
)
def test_bad_sweeps_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        run(**options)


@pytest.mark.parametrize("problem", [lm.TwoLines(), lm.SubspaceUnion(), lm.LinearProblem, PROBLEM.sample(0), None])
def test_a_problem_of_another_kind_is_refused(problem):
    with pytest.raises(ValueError, match=r"a method sample\(seed\); got"):
        lm.sweep(lm.MoM(), problem)


def test_a_sweep_too_large_for_memory_is_refused_before_it_starts(tmp_path):
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB"):
        run(vary={"t": [20, 10**12]}, store=tmp_path / "runs.db")
    assert not list(tmp_path.iterdir())


def test_dask_gives_the_same_errors_though_a_worker_is_killed(tmp_path):
    from distributed import Client, LocalCluster

    def fatal_once(X, y, rank, rng):
        if len(X) == 20 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").write_text(str(os.getpid()))
            os.kill(os.getpid(), signal.SIGKILL)
        return np.linalg.svd(np.einsum("tmd,tm->td", X, y) + rng.random())[2][:rank].T

    estimators = {"ours": ESTIMATORS["random start"], "fatal": fatal_once}
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"}) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        table = run(estimators, trials=12, n_jobs=-1)
    assert int((tmp_path / "killed").read_text()) != os.getpid()
    assert_same(table, run(estimators, trials=12))


def test_the_table_names_its_metric_and_gives_only_the_problems_own_limit(tmp_path):
    class Noisier(lm.LinearProblem):
        def sample(self, seed):
            return lm.LinearProblem(self.d, self.r, self.t, self.m, 10 * self.sigma).sample(seed)

    table = run(lm.MoM(), trials=1, store=tmp_path / "runs.db")
    for own in table, lm.read_store(tmp_path / "runs.db").sort_values("t"):
        assert own.columns[-3:].tolist() == ["message", "error_metric", "error_limit"]
        assert set(own["error_metric"]) == {"subspace_error"}
        assert own["error_limit"].tolist() == [lm.LinearProblem(6, 2, t, 10, 0.1).limit for t in (20, 40)]
    sines = run(lm.MoM(), trials=1, metric=lm.sin_theta)
    assert set(sines["error_metric"]) == {"sin_theta"}
    assert "error_limit" not in sines
    assert "error_limit" not in lm.sweep(lm.MoM(), Noisier(6, 2, 20, 10, 0.1), trials=1, n_jobs=1)


@numba.njit
def compiled_draw():
    return np.random.random() + random.random()  # noqa: NPY002


def test_the_seed_covers_the_global_generators_and_leaves_the_callers_alone():
    def peek():
        return pickle.dumps((np.random.get_state(), random.getstate()))  # noqa: NPY002

    draws = {"numpy": np.random.rand, "python": random.random, "numba": compiled_draw}
    estimators = {name: lambda X, y, rank, draw=draw: np.eye(6, 2) + draw() for name, draw in draws.items()}
    before = peek()
    table = run(estimators, {})
    assert peek() == before
    assert table["error"].nunique() == 12
    assert_same(run(estimators, {}, n_jobs=2), table)
    assert_same(run({"numba": estimators["numba"]}, {}), table[8:])


@pytest.mark.parametrize("options", [{}, {"size_spread": 0.5}, {"feature_condition": 30}])
def test_estimators_that_share_a_start_end_as_they_do_alone(options):
    problem = lm.LinearProblem(8, 2, 40, 12, 0.1, **options)
    estimators = {"a": lm.MoM2(), "b": lm.VarPro(), "c": lm.VarPro(rank=3), "d": lm.VarPro(init="random")}
    together = lm.sweep(estimators, problem, trials=2, n_jobs=1)
    alone = [lm.sweep(estimator, problem, trials=2, n_jobs=1) for estimator in estimators.values()]
    assert together["error"].tolist() == [error for table in alone for error in table["error"]]
    assert together["error"].notna().all()


def test_shared_work_counts_in_a_methods_seconds():
    method = lm.Method(lm.MoM()).for_trial(0, 0, None, shared_fit=lambda estimator: 100.0)
    method(None, None)
    assert method.seconds >= 100


def test_a_sweep_that_moves_to_workers_midway_has_every_row(monkeypatch):
    monkeypatch.setattr(workers, "has_idle_workers", bool)
    monkeypatch.setattr(workers, "_WORTH_WORKERS", 0.0)
    problem = lm.LinearProblem(8, 2, 40, 12, 0.1)
    moved, stayed = (lm.sweep([lm.MoM(), lm.MoM2()], problem, trials=5, n_jobs=n_jobs) for n_jobs in (-1, 1))
    assert moved["error"].tolist() == stayed["error"].tolist()
