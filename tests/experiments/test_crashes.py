"""Crashes, hangs and the machine's own failures each cost one row, and no store keeps them."""

import ctypes
import faulthandler
import os
import signal
import time
import urllib.error
from dataclasses import dataclass

import joblib
import numpy as np
import pytest

import linmeta as lm

PROBLEM = lm.LinearProblem(6, 2, 20, 10, 0.1)
LOCAL_ONLY = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
FATAL_LABEL = lm.sweep(lm.MoM(), PROBLEM, trials=2, n_jobs=1, metric=lambda basis, truth, data: data.y[0, 0])["error"][
    1
]


def segfault():
    faulthandler.disable()
    ctypes.string_at(0)


def fatal_in_trial_1(act):
    def fatal(X, y, rank):
        if y[0, 0] == FATAL_LABEL:
            act()
        return np.eye(6, rank)

    return fatal


def steady(X, y, rank):
    return np.random.randn(6, rank)  # noqa: NPY002


def assert_one_failure(table, message):
    failed = table[table["status"] == "failed"]
    assert failed[["estimator", "trial"]].values.tolist() == [["fatal", 1]]
    assert message in failed["message"].item()
    alone = lm.sweep(steady, PROBLEM, trials=3, n_jobs=1)["error"].tolist()
    assert table.query("estimator != 'fatal'")["error"].tolist() == 2 * alone


@pytest.mark.parametrize(
    ("act", "options", "message"),
    [
        (lambda: os._exit(0), {"n_jobs": 2}, "exited with status 0"),
        (segfault, {"n_jobs": 2}, "SIGSEGV"),
        (lambda: time.sleep(600), {"n_jobs": 1, "timeout": 1}, "Timeout: stopped after 1 s"),
    ],
    ids=["exit", "segfault", "hang"],
)
def test_a_fatal_fit_is_one_failure(act, options, message, tmp_path):
    estimators = {"before": steady, "fatal": fatal_in_trial_1(act), "after": lambda X, y, r: steady(X, y, r)}
    assert_one_failure(lm.sweep(estimators, PROBLEM, trials=3, store=tmp_path / "runs.db", **options), message)
    assert lm.read_store(tmp_path / "runs.db")["status"].tolist() == ["ok"] * 8


def test_a_crash_among_many_quick_fits_loses_and_repeats_none(tmp_path):
    problem = lm.LinearProblem(3, 1, 2, 2)
    calls = tmp_path / "calls"

    def counted(X, y, rank):
        with calls.open("a") as file:
            file.write(".")
        return X[0, :1].T

    expected = lm.sweep(lambda X, y, rank: X[0, :1].T, problem, trials=400, n_jobs=1)["error"]
    fatal_error = expected[250]

    def error(basis, truth):
        return os._exit(3) if (value := lm.subspace_error(basis, truth)) == fatal_error else value

    table = lm.sweep(counted, problem, trials=400, metric=error, n_jobs=2)
    np.testing.assert_array_equal(table["error"], expected.mask(expected.index == 250))
    assert len(calls.read_text()) == 400


@pytest.mark.filterwarnings("ignore:Every trial")
def test_a_message_longer_than_the_journal_arrives_whole():
    def wordy(X, y, rank):
        raise ValueError(f"{y[0, 0]}" * 30_000)

    here, there = (lm.sweep([wordy, steady], PROBLEM, trials=6, n_jobs=n_jobs) for n_jobs in (1, 2))
    assert there["message"].tolist() == here["message"].tolist()


def test_a_fit_that_is_killed_twice_is_one_failure_on_dask():
    from distributed import Client

    fatal = fatal_in_trial_1(lambda: os.kill(os.getpid(), signal.SIGKILL))
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with (
        Client(**options, protocol="tcp", host="127.0.0.1", scheduler_kwargs=LOCAL_ONLY),
        joblib.parallel_config(backend="dask"),
    ):
        table = lm.sweep({"before": steady, "fatal": fatal, "after": steady}, PROBLEM, trials=3)
    assert_one_failure(table, "SIGKILL")


@dataclass(frozen=True)
class Broken(lm.LinearProblem):
    def sample(self, seed):
        raise KeyError("no such data")


def test_an_error_in_the_problem_stops_the_sweep():
    with pytest.raises(KeyError, match="no such data"):
        lm.sweep(steady, Broken(6, 2, 20, 10), trials=4, n_jobs=2)


class OSErrorByNameOnly(ValueError):
    pass


def chained():
    error = RuntimeError("no model")
    error.__cause__ = ConnectionResetError()
    return error


@pytest.mark.parametrize(
    ("make", "is_kept"),
    [
        (lambda: urllib.error.URLError("down"), False),
        (lambda: type("OutOfSpace", (MemoryError,), {})(), False),
        (lambda: lm.DeviceError("busy"), False),
        (chained, False),
        (lambda: ExceptionGroup("both", [ValueError(), chained()]), False),
        (OSErrorByNameOnly, True),
        (np.linalg.LinAlgError, True),
    ],
)
def test_only_the_estimators_own_failures_are_stored(make, is_kept, tmp_path):
    def failing(X, y, rank):
        raise make()

    with pytest.warns(UserWarning, match="Every trial"):
        lm.sweep([failing, steady], PROBLEM, trials=1, n_jobs=1, store=tmp_path / "runs.db")
    assert (lm.read_store(tmp_path / "runs.db")["status"] == "failed").any() == is_kept
