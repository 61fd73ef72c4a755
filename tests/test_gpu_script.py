"""benchmarks/gpu.py, on the stand-in. It must be right before anyone with a GPU runs it."""

import importlib
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import linmeta as lm
from linmeta.backends.devices import find_device

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
FOLDER = Path(__file__).parents[1] / "benchmarks"


@pytest.fixture
def benchmark_module(gpu, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    return importlib.import_module


def test_every_estimator_and_model_has_a_check(benchmark_module):
    checked = set(re.findall(r"\w+", " ".join(check.name for check in benchmark_module("gpu_checks").all_checks())))
    public = {name: getattr(module, name) for module in (lm, lm.models) for name in module.__all__}
    kinds = {name for name, kind in public.items() if isinstance(kind, type)}
    kinds = {name for name in kinds if issubclass(public[name], BaseEstimator | lm.models.Model)}
    bases = {"ImageModel", "LeastSquaresEstimator", "MetaLearner", "Model"}
    assert kinds - checked - bases == {"Custom", "SimulatedAltMinGD"}  # which run on the CPU only


@pytest.mark.slow
def test_checks_pass_on_the_stand_in_and_fail_on_a_gap_a_nan_or_an_error(benchmark_module):
    script = benchmark_module("gpu_checks")
    some = "VarPro, float32, unequal|blocks from the host|draws|sweep, equal tasks, arrays|MUSML, ExpSine"
    checks = [check for check in script.all_checks() if re.search(some, check.name)]
    assert len(checks) == 8
    assert script.failures(checks) == []
    faults = {"gap": np.array([1, 1.001]), "nan": np.array([1, np.nan]), "error": None}
    checks = [
        script.Check(name, lambda device, fault=fault: [np.ones(2), np.ones(2) if device == "cpu" else fault], 1e-8)
        for name, fault in faults.items()
    ]
    assert script.failures(checks) == list(faults)


@pytest.mark.slow
def test_timings_run_and_count_only_peers_that_give_the_gradient(benchmark_module, gpu, monkeypatch, capsys):
    script, peers = benchmark_module("gpu_timings"), benchmark_module("gpu_peers")

    def forms(*arrays):
        X, y, U = map(gpu.asnumpy, arrays)
        yield "wrong", partial(peers.one_pass, np.linalg.solve, X, 2 * y, U, "tall")
        for products in ("tall", "wide", "sums"):
            yield products, partial(peers.one_pass, np.linalg.solve, X, y, U, products)

    monkeypatch.setattr(script, "peers_on_gpu", lambda: {"NumPy": forms})
    monkeypatch.setattr(script, "best_time", lambda function, least=1: (function(), 1.0)[1])
    monkeypatch.setattr(script, "SHAPES", [(8, 2, 10)])
    device = find_device("cuda")
    script.time_iteration(device, script.problem_of(30_000, 8, 2, 10))
    script.time_sizes(device, [30_000])
    script.time_workflows(task_counts=[40], trials=1, batch_sizes=[2], n_steps=1, width=4)
    printed = capsys.readouterr().out
    assert re.findall(r"skipped (\w+)", printed) == ["wrong"]
    assert all(line in printed for line in ("one read of X", "NumPy (", "EmpiricalBayes", "Sweep", "MUSML, MLP"))


def test_the_script_fails_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    output = subprocess.run([sys.executable, FOLDER / "gpu.py"], capture_output=True, text=True)
    assert output.returncode == 1
    assert "device='cpu'" in output.stderr
