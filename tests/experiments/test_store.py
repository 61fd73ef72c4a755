import os
import runpy
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import linmeta as lm

PROBLEM = lm.LinearProblem(6, 2, 20, 10, 0.1)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "runs.db"


def run(estimator, path, tasks=(20,), **options):
    return lm.sweep({"mine": estimator}, PROBLEM, {"t": tasks}, **{"trials": 2, "n_jobs": 1} | options, store=path)


def test_a_widened_grid_computes_only_what_is_new(path):
    first, wider = run(lm.MoM(), path), run(lm.MoM(), path, (20, 40), trials=3)
    pd.testing.assert_frame_equal(wider[:2], first, check_exact=True)  # even the seconds
    np.testing.assert_array_equal(wider["error"], run(lm.MoM(), None, (20, 40), trials=3)["error"])
    stored = lm.read_store(path).sort_values(["t", "trial"])
    assert (
        stored[["estimator", "t", "trial", "error"]].values.tolist()
        == wider[["estimator", "t", "trial", "error"]].values.tolist()
    )


SOURCE = """
import dataclasses, enum, functools, numba, numpy as np, pandas as pd
from sklearn.base import BaseEstimator
import linmeta as lm
POWER, TABLE, NAMES, FRAME = 2, np.arange(2000.0), {"a", "b", "c"}, pd.DataFrame({"a": [0.5]})

class Kind(enum.Enum):
    PLAIN = 10

@dataclasses.dataclass
class Settings:
    size: int = 11

@numba.njit
def unused_but_named(x): return x + 12

@functools.lru_cache
def cached(): return 13

def weights(y, depth=1):
    return weights(y, 0) if depth else np.abs(y) ** POWER + TABLE[1000] * 0 + len(NAMES) * 0 + 0 * FRAME.size

def make(shift):
    def estimate(X, y, rank, scale=3, others=(Kind.PLAIN, Settings(), unused_but_named, cached)):
        return np.linalg.eigh(np.einsum("tmd,tm,tme->de", X, weights(y) + shift, X) * scale)[1][:, -rank:]
    return estimate

class Mine(BaseEstimator):
    def __init__(self, rank=None, inner=make(4)):
        self.rank, self.inner = rank, inner
    @property
    def factor(self): return 5
    def fit(self, X, y):
        self.basis_ = self.inner(X, y * self.factor, self.rank)
        return self
"""
EDITS = [
    ("= 2,", "= 1,"),
    ("arange(2000.0)", "arange(2000.0) + (np.arange(2000) == 1000)"),
    ('"c"', '"d"'),
    ("0.5", "0.6"),
    ("= 10", "= 20"),
    ("= 11", "= 21"),
    ("+ 12", "+ 22"),
    ("13", "23"),
    ("np.abs(y)", "np.abs(y + 1)"),
    ("scale=3", "scale=4"),
    ("make(4)", "make(5)"),
    ("return 5", "return 6"),
    ("y * self", "y / self"),
]


def test_edits_never_get_stale_rows(path, tmp_path):
    def rows_after(source, **options):
        (tmp_path / "mine.py").write_text(source)
        assert (run(runpy.run_path(tmp_path / "mine.py")["Mine"](), path, trials=1, **options)["status"] == "ok").all()
        return len(lm.read_store(path))

    assert rows_after(SOURCE) == rows_after(f"# a comment\n{SOURCE}") == 1
    for count, (old, new) in enumerate(EDITS, start=2):
        assert rows_after(SOURCE.replace(old, new)) == count, old
    for count, options in enumerate([{"seed": 1}, {"version": 2}, {"metric": lm.sin_theta}], start=len(EDITS) + 2):
        assert rows_after(SOURCE, **options) == count


def test_parameters_and_versions_never_get_stale_rows(path, monkeypatch):
    for estimator in (lm.VarPro(), lm.VarPro(tol=0.1), lm.AltMin(), lm.VarPro()):
        run(estimator, path)
    monkeypatch.setattr(lm, "__version__", "99")
    run(lm.VarPro(), path)
    assert len(lm.read_store(path)) == 8


def test_what_cannot_be_hashed_needs_a_version(path):
    lock = threading.Lock()

    def guarded(X, y, rank):
        with lock:
            return np.eye(6, rank)

    with pytest.raises(ValueError, match=r"'lock' of .*version="):
        run(guarded, path)
    pd.testing.assert_frame_equal(run(guarded, path, version=1), run(guarded, path, version=1))


KILLED = f"""{SOURCE}
import os, signal, sys, time
inner = make(0)
def dying(X, y, rank):
    with open("calls", "a") as calls:
        calls.write(".")
    time.sleep(0.02)
    if os.path.getsize("calls") == 15:
        os.kill(os.getpid(), signal.SIGKILL)
    return inner(X, y, rank)
table = lm.sweep({{"dying": dying, "ours": lm.VarPro()}}, lm.{PROBLEM}, trials=20, n_jobs=1, store="runs.db")
np.save("errors", table["error"])
"""


def test_a_killed_run_resumes_in_another_process(path, tmp_path):
    (tmp_path / "job.py").write_text(KILLED)
    environments = (os.environ | {"PYTHONHASHSEED": seed} for seed in "12")
    codes = [subprocess.run([sys.executable, "job.py"], cwd=tmp_path, env=own).returncode for own in environments]
    assert codes == [-signal.SIGKILL, 0]
    assert 21 <= (tmp_path / "calls").stat().st_size < 35
    (tmp_path / "mine.py").write_text(SOURCE)
    unbroken = lm.sweep(
        {"mine": runpy.run_path(tmp_path / "mine.py")["make"](0), "ours": lm.VarPro()}, PROBLEM, trials=20, n_jobs=1
    )
    np.testing.assert_array_equal(np.load(tmp_path / "errors.npy"), unbroken["error"])


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


@pytest.mark.parametrize(
    ("prepare", "cause"),
    [
        (lambda path: path.write_text("my thesis"), "not a linmeta store"),
        (lambda path: execute(path, "PRAGMA journal_mode = WAL; CREATE TABLE trials (x)"), "not a linmeta store"),
        (lambda path: (run(lm.MoM(), path), execute(path, "PRAGMA user_version = 2")), "newer store format 2"),
        (lambda path: (run(lm.MoM(), path), path.write_bytes(path.read_bytes()[:200])), "cannot be read"),
    ],
)
def test_other_files_are_refused_untouched(path, prepare, cause):
    prepare(path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=cause):
        run(lm.MoM2(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_store_of_format_1_opens_whole(path):
    execute(path, (Path(__file__).parent / "store_format_1.sql").read_text())
    run(lm.MoM2(), path)
    stored = lm.read_store(path)
    assert stored["estimator"].tolist() == ["MoM'; --", "MoM'; --", "mine", "mine"]
    assert stored["error"][:2].between(0.01, 1).all()


def test_opening_a_store_drops_no_lock(path):
    run(lm.MoM(), path)
    writer = f"import sqlite3; sqlite3.connect({str(path)!r}, timeout=0).execute('BEGIN IMMEDIATE')"
    with closing(sqlite3.connect(path)) as holder:
        holder.execute("BEGIN IMMEDIATE")
        assert len(lm.read_store(path)) == 2
        assert (
            "database is locked"
            in subprocess.run([sys.executable, "-c", writer], capture_output=True, text=True).stderr
        )
