"""Threads, forks, memory and the compile cache."""

import multiprocessing
import os
import platform
import shutil
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import threadpoolctl

import linmeta as lm

DATA = lm.LinearProblem(60, 3, 900, 30, 0.1).sample(0)


def blas_threads():
    return {library["filepath"]: library["num_threads"] for library in threadpoolctl.threadpool_info()}


def basis(kind=lm.AltMinGD, **options):
    return kind(3, **options).fit(DATA.X, DATA.y).basis_


@pytest.mark.parametrize("kind", [lm.AltMinGD, lm.AltMin, lm.MoM, lm.EmpiricalBayes])
def test_threads_do_not_change_results(kind):
    first, *others = (basis(kind, n_threads=count) for count in (1, 2, 5))
    np.testing.assert_array_equal(others, [first, first])
    before = blas_threads()
    with ThreadPoolExecutor(3) as pool:  # off the main thread BLAS keeps its threads, and may round differently
        np.testing.assert_allclose(list(pool.map(basis, [kind] * 3)), [first] * 3, rtol=0, atol=1e-12)
    assert blas_threads() == before


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
def test_fits_work_on_both_sides_of_a_fork():
    before = basis(n_threads=2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(basis, kwds={"n_threads": 2}).get(60), before)
    np.testing.assert_array_equal(basis(n_threads=2), before)


@pytest.mark.parametrize("kind", [lm.AltMin, lm.EmpiricalBayes])
@pytest.mark.parametrize("condition", [1, 1e8])
def test_a_memory_mapped_X_is_not_copied(kind, condition, tmp_path):
    data = lm.LinearProblem(100, 2, 2000, 25, 0.1, feature_condition=condition).sample(0)
    np.save(tmp_path / "X.npy", data.X)
    X = np.load(tmp_path / "X.npy", mmap_mode="r")
    kind(2).fit(X[:100], data.y[:100])
    tracemalloc.start()
    fit = kind(2).fit(X, data.y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fit.whitened_ == (condition > 1)
    assert peak < X.nbytes / 4


EVERY_KERNEL = """
import numpy as np, linmeta as lm
problem = lm.LinearProblem(9, 2, 40, 400, 0.1)
data, order = problem.sample(0), np.random.default_rng(0).permutation(16_000)
scattered = data.X.reshape(-1, 9)[order], data.y.ravel()[order], order // 400
for given in (data.X, data.y), (data.X[:, :12], data.y[:, :12]), scattered:
    for kind in lm.AltMinGDS, lm.AltMin, lm.BMGD, lm.EmpiricalBayes:
        fit = kind(2).fit(*given)
        print(fit.score(*given), *fit.basis_.ravel())
wide = lm.LinearProblem(900, 1, 30, 12).sample(0)
print(lm.MoM2(1).fit(wide.X, wide.y).basis_.sum(), *lm.SimulatedAltMinGD(select=True).simulate(problem).errors)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc's checks of malloc")
def test_kernels_read_no_freed_or_unset_memory():
    # The two bytes fill freed memory and new memory in turn with huge numbers.
    def run(byte):
        poison = {"MALLOC_PERTURB_": str(byte), "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
        command = [sys.executable, "-c", EVERY_KERNEL]
        return subprocess.run(command, env=os.environ | poison, capture_output=True, text=True, check=True).stdout

    assert run(0x7F) == run(0x80)


SCRIPT = """
import sys, linmeta as lm
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    data = lm.LinearProblem(8, 2, 30, 20).sample(0)
    for kind in sys.argv[1:]:
        getattr(lm, kind)(2).fit(data.X, data.y)
print(len(compiled.buffer), lm.__file__, *sys.modules.keys() & {"torch", "jax", "cupy", "autograd"})
"""


def test_a_second_process_compiles_nothing_and_imports_no_peer():
    kinds = ["AltMinGD", "AltMin", "EmpiricalBayes"]
    for kind in kinds:
        basis(getattr(lm, kind))
    output = subprocess.run([sys.executable, "-c", SCRIPT, *kinds], capture_output=True, text=True, check=True)
    assert output.stdout.split() == ["0", lm.__file__]


def test_an_install_with_no_writable_cache_works(tmp_path):
    package = shutil.copytree(
        Path(lm.__file__).parent, tmp_path / "linmeta", ignore=shutil.ignore_patterns("__pycache__")
    )
    # Files where the folders would go stop even a superuser, whom permissions do not.
    for folder in [package, *(path for path in package.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    homes = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(tmp_path / "home"))
    command = [sys.executable, "-c", SCRIPT]
    output = subprocess.run(command, cwd=tmp_path, env=os.environ | homes, capture_output=True, text=True, check=True)
    compiled, location = output.stdout.split()
    assert int(compiled) > 0
    assert Path(location).parent == package
