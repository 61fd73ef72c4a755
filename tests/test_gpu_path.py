"""device="cuda" on the strict stand-in, and what happens with no GPU. The estimator suite runs on it too."""

import ast
import importlib.util
import re
import subprocess
import sys
import threading
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from scipy import stats

import linmeta as lm
from linmeta.backends import devices
from linmeta.backends.array import variates
from linmeta.backends.array.linear.lockstep import Lockstep
from linmeta.backends.choose import open_backend
from linmeta.core.arrays import parts_to_host

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
needs_cupy = pytest.mark.skipif(importlib.util.find_spec("cupy") is None, reason="CuPy is not installed")

ROOT = Path(__file__).parents[1]
DATA = lm.LinearProblem(8, 2, 60, 30, 0.1, size_spread=0.5).sample(0)
ITERATIVE = [lm.AltMinGD, lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.VarPro, lm.EmpiricalBayes]


@pytest.mark.parametrize("kind", ITERATIVE)
def test_the_host_waits_once_a_pass(kind, gpu):
    counts = []
    for iterations in (2, 6):
        gpu.waits = 0
        fit = kind(2, max_iter=iterations, device="cuda").fit(DATA.X, DATA.y)
        counts.append((gpu.waits, fit.n_passes_))
    waits, passes = np.subtract(*counts[::-1])
    assert waits == passes
    assert waits == 4 or kind is lm.AltMin  # whose iteration is a run of conjugate gradients


@pytest.mark.parametrize("kind", [*ITERATIVE, lm.MoM, lm.MoM2])
@pytest.mark.parametrize(
    "fields", [{}, {"size_spread": 0.5, "feature_condition": 100, "feature_dof": 9}, {"dtype": "float32"}]
)
def test_results_stay_where_the_input_was(kind, fields, gpu):
    data = lm.LinearProblem(8, 2, 60, 30, 0.1, **fields).sample(0, device="cuda")
    fit = kind(2).fit(data.X, data.y)
    results = [
        data.X,
        fit.basis_,
        fit.coef_,
        fit.predict(data.X),
        fit.transform(data.X),
        fit.adapt(data.X, data.y).coef_,
    ]
    assert all(isinstance(own[0] if isinstance(own, list) else own, gpu.ndarray) for own in results)
    X, y = (
        [gpu.asnumpy(task) for task in own] if isinstance(own, list) else gpu.asnumpy(own) for own in (data.X, data.y)
    )
    on_cpu, tolerance = kind(2).fit(X, y), 1e-4 if "dtype" in fields else 1e-9
    assert lm.sin_theta(fit.basis_, on_cpu.basis_) < tolerance
    assert fit.score(data.X, data.y) == pytest.approx(fit.score(X, y), abs=tolerance)
    assert kind not in ITERATIVE or lm.subspace_error(fit.basis_, data.basis) < 0.1


def test_data_larger_than_the_card_goes_through_in_blocks(gpu):
    data = lm.LinearProblem(100, 2, 200, 20, 0.1).sample(0)
    gpu.free_bytes = data.X.nbytes // 2
    fit = lm.VarPro(2, device="cuda").fit(data.X, data.y)
    assert gpu.largest_upload < data.X.nbytes / 8
    np.testing.assert_allclose(fit.predict(data.X), lm.VarPro(2).fit(data.X, data.y).predict(data.X), atol=1e-9)
    gpu.free_bytes = 1000
    with pytest.raises(lm.DeviceError, match="too little free memory"):
        lm.VarPro(2, device="cuda").fit(data.X, data.y)


def test_the_limit_of_the_pool_counts_as_the_size_of_the_card(gpu):
    data = lm.LinearProblem(100, 2, 200, 20, 0.1).sample(0)
    gpu.pool_limit = 10 * data.X.nbytes
    gpu.pool_used = gpu.pool_limit - data.X.nbytes // 2
    fit = lm.MoM2(2, device="cuda").fit(data.X, data.y)
    assert lm.sin_theta(fit.basis_, lm.MoM2(2).fit(data.X, data.y).basis_) < 1e-9
    with pytest.raises(MemoryError, match="A trial of"):
        lm.sweep(lm.MoM2(), data.problem, device="cuda")


@pytest.mark.parametrize("fits_whole", [True, False])
def test_large_uploads_pin_no_memory(fits_whole, gpu, monkeypatch):
    monkeypatch.setattr(devices, "_MOST_PINNED", 2**13)
    data = lm.LinearProblem(100, 2, 200, 20, 0.1).sample(0)
    gpu.free_bytes = data.X.nbytes * (10 if fits_whole else 1)
    fit = lm.MoM2(2, device="cuda").fit(data.X, data.y)
    assert gpu.largest_pinned <= 2**13 < gpu.largest_upload
    assert lm.sin_theta(fit.basis_, lm.MoM2(2).fit(data.X, data.y).basis_) < 1e-9


def test_batched_eigh_keeps_to_the_free_memory(gpu, monkeypatch):
    workspaces, eigh = [], gpu.linalg.eigh
    monkeypatch.setattr(gpu.linalg, "eigh", lambda a: workspaces.append(8 * 1030 * a.size) or eigh(a))
    gpu.free_bytes = 2**23
    problem = lm.LinearProblem(2, 1, 2000, 3, 0.1)
    data = problem.sample(0)
    lm.AltMinGD(1, max_iter=1, device="cuda").fit(data.X, data.y)
    table = lm.sweep(lm.AltMinGD(max_iter=1), problem, {"t": [100]}, trials=12, device="cuda")
    assert (table["status"] != "failed").all()
    assert gpu.free_bytes / 8 < max(workspaces) < gpu.free_bytes / 3


def test_no_block_has_more_tasks_than_batched_eigh_takes(gpu):
    gpu.free_bytes = 2**40
    backend = open_backend(np.ones((2_200_000, 1, 1), np.float32), device="cuda")
    assert max(len(block.numbers) for block in backend.plan()[0]) <= 2**20


def test_trials_in_lockstep_stay_on_the_thread_that_holds_the_device_and_stream(gpu):
    problem = lm.LinearProblem(8, 2, 40, 20, 0.1)
    table = lm.sweep([lm.MoM(), lm.VarPro()], problem, trials=3, device="cuda")
    assert (table["status"] == "ok").all()
    assert gpu.threads == {threading.get_ident()}


def test_lockstep_shares_errors_and_settings_and_unwinds_when_interrupted():
    device, ended = Lockstep("numpy"), []

    def trial(last_pass):
        backend = open_backend(np.ones((4, 3, 2)), np.ones((4, 3)), device=device)
        try:
            for _ in range(last_pass):
                backend.cross()
            if last_pass == 1:
                raise KeyboardInterrupt
            backend.solve(np.ones((5, 1)))
        except ValueError:
            return np.geterr()["under"]
        finally:
            ended.append(last_pass)

    with np.errstate(under="raise"):
        assert device.map(trial, [2, 2, 3]) == ["raise"] * 3
    with pytest.raises(KeyboardInterrupt):
        device.map(trial, [4, 1, 5])
    assert sorted(ended) == [1, 2, 2, 3, 4, 5]


def test_sweeps_batch_their_trials_and_stores_record_the_device(gpu, tmp_path, monkeypatch):
    problem, estimators = lm.LinearProblem(8, 2, 40, 20, 0.1), [kind() for kind in (*ITERATIVE, lm.MoM2)]
    estimators += [lambda X, y, rank: np.linalg.svd(np.einsum("tmd,tm->td", X, y))[2][:rank].T]
    together = lm.sweep(estimators, problem, trials=6, device="cuda", store=tmp_path / "runs.db")
    waits, gpu.waits = gpu.waits, 0
    monkeypatch.setattr(sys.modules["linmeta.experiments.sweep"], "_MOST_IN_LOCKSTEP", 1)
    alone = lm.sweep(estimators, problem, trials=6, device="cuda")
    assert (together["status"] == "ok").all()
    np.testing.assert_allclose(together["error"], alone["error"], atol=1e-9)
    assert waits < gpu.waits / 2
    lm.sweep(lm.MoM2(), problem, trials=6, n_jobs=1, store=tmp_path / "runs.db")
    assert lm.read_store(tmp_path / "runs.db")["device"].value_counts().to_dict() == {"cuda": 48, "cpu": 6}


def test_trials_run_on_the_callers_card_wherever_they_are_sent(gpu, monkeypatch):
    sweeps = sys.modules[lm.sweep.__module__]
    compute = sweeps.compute

    def elsewhere(*arguments, **options):  # a thread starts on card 0, as a worker process does
        with ThreadPoolExecutor(1) as pool:
            yield from pool.submit(list, compute(*arguments, **options)).result()

    def card(*arguments):
        return sys.modules["cupy"].cuda.Device().id

    monkeypatch.setattr(sweeps, "compute", elsewhere)
    with gpu.cuda.Device(3):
        table = lm.sweep(lm.MoM(), DATA.problem, trials=1, device="cuda", metric=card)
    assert table["error"].tolist() == [3]


def linear_workflow(X, y, device):
    fit = lm.VarPro(2, max_iter=2, whiten=False, device=device).fit(X, y)
    return fit.predict(X), fit.score(X, y, sample_weight=[values * values for values in y])


def few_shot_workflow(X, y, device):
    labels = [values > 0 for values in y]
    learner = lm.MUSML.paper(lm.models.Logistic(), n_subspaces=1, rank=1, n_steps=1, random_state=0, device=device)
    adapted = learner.fit(lm.Episodes(X, labels, X, labels)).adapt(X, labels)
    return adapted.predict(X), adapted.score(X, labels)


@pytest.mark.parametrize("device", ["cuda", "numpy"])
@pytest.mark.parametrize("workflow", [linear_workflow, few_shot_workflow])
def test_a_list_of_tasks_is_not_copied_task_by_task(workflow, device, gpu):
    data = lm.LinearProblem(4, 2, 300, [19, 20] * 150, 0.1).sample(0, device="cuda")
    gpu.waits = gpu.uploads = 0
    predictions, score = workflow(data.X, data.y, device)
    assert gpu.waits < 100
    assert gpu.uploads < 200
    expected, expected_score = workflow(*([gpu.asnumpy(task) for task in own] for own in (data.X, data.y)), "numpy")
    np.testing.assert_allclose(np.concatenate(parts_to_host(predictions)), np.concatenate(expected), atol=1e-9)
    assert score == pytest.approx(expected_score)


def test_parts_keep_their_shapes_and_types_on_the_way_to_the_host(gpu, monkeypatch):
    monkeypatch.setattr("linmeta.core.arrays._FETCHED_AT_ONCE", 10)
    parts = [np.arange(6).reshape(2, 3), np.ones(0), np.arange(30.0), np.ones(7, "f4"), np.array(2**60 + 1), np.ones(9)]
    fetched = parts_to_host([*map(gpu.asarray, parts), np.ones(2)])
    for own, part in zip(fetched, [*parts, np.ones(2)], strict=True):
        np.testing.assert_array_equal(own, part, strict=True)


def test_the_gpu_draws_the_published_splitmix64_stream():
    first = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    assert variates.random_words(np, 1234567, 0, 4).tolist() == first


@pytest.mark.parametrize("dof", [np.inf, 5])
def test_draws_on_the_gpu_follow_their_law_and_depend_on_the_seed_alone(dof, gpu, monkeypatch):
    problem = lm.LinearProblem(10, 2, 100, 50, feature_dof=dof)
    X = gpu.asnumpy(problem.sample(0, device="cuda").X).ravel()
    law = stats.norm() if dof == np.inf else stats.t(dof, scale=np.sqrt(1 - 2 / dof))
    assert stats.kstest(X, law.cdf).pvalue > 1e-3
    assert stats.spearmanr(X[1:] ** 2, X[:-1] ** 2).pvalue > 1e-3
    monkeypatch.setattr(variates, "_AT_ONCE", 7001)
    np.testing.assert_allclose(gpu.asnumpy(problem.sample(0, device="cuda").X).ravel(), X, rtol=1e-14)
    assert not np.isin(gpu.asnumpy(problem.sample(2**32, device="cuda").X), X).any()


def test_claims_run_on_the_device(gpu):
    report = lm.verify(["moments-floor", "theorem1-step"], device="cuda", progress=False)
    assert [own.verdict for own in report.outcomes.values()] == ["holds", "violated"]
    assert gpu.waits > 0


@pytest.mark.parametrize(
    "request_",
    [
        lambda: lm.MoM(2, device="cuda").fit(DATA.X, DATA.y),
        lambda: lm.sweep(lm.MoM(), DATA.problem, device="cuda"),
        lambda: lm.verify(device="cuda"),
    ],
)
def test_no_cupy_is_a_clear_error(request_, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(lm.DeviceError, match=r"linmeta\[cuda12\]"):
        request_()


@pytest.mark.parametrize(
    ("name", "error"),
    [("ones", RuntimeError("failed to load libnvrtc.so.12")), ("eigh", ImportError("libcusolver.so.11: no such file"))],
)
def test_no_toolkit_is_a_clear_error(name, error, gpu, monkeypatch):
    monkeypatch.setattr(gpu if name == "ones" else gpu.linalg, name, Mock(side_effect=error))
    with pytest.raises(lm.DeviceError, match=rf"no CUDA toolkit.*{error}.*linmeta\[cuda12\]"):
        lm.MoM(2, device="cuda").fit(DATA.X, DATA.y)


def test_the_extras_bring_a_toolkit():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert all(f"cupy-{name}x[ctk]" in extras[name][0] for name in ("cuda12", "cuda13"))


NO_DRIVER = """
import cupy, linmeta as lm
data = lm.LinearProblem(6, 2, 30, 20).sample(0)
print(lm.subspace_error(lm.VarPro(2).fit(data.X, data.y).basis_, data.basis) < 1e-8)
lm.VarPro(2, device="cuda").fit(data.X, data.y)
"""


@needs_cupy
def test_real_cupy_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    output = subprocess.run([sys.executable, "-c", NO_DRIVER], capture_output=True, text=True)
    assert output.stdout.strip() == "True"
    assert re.search("DeviceError: CuPy found no usable GPU.*NVIDIA driver", output.stderr)


@needs_cupy
def test_every_cupy_name_exists():
    names = {"float32"}
    for path in Path(lm.__file__).parent.rglob("*.py"):
        chains = (
            ast.unparse(node) for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Attribute)
        )
        pattern = r"(?:(?:[\w.]+\.)?xp|cupy|namespace\([\w.]+\)|sys.modules\['cupy'\])\.([\w.]+)"
        names |= {match[1] for chain in chains if (match := re.fullmatch(pattern, chain))}
    assert {"linalg.eigh", "cuda.runtime.memGetInfo", "asnumpy"} <= names
    names |= {"cuda.Device.id", "ndarray.set"}
    names |= {f"cuda.MemoryPool.{name}" for name in ("free_bytes", "used_bytes", "get_limit")}
    check = "import cupy, operator, sys; operator.attrgetter(*sys.argv[1:])(cupy)"
    output = subprocess.run([sys.executable, "-c", check, *names], capture_output=True, text=True)
    assert output.returncode == 0, output.stderr
