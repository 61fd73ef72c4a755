"""Whatever happens to the compile cache costs a compilation, and nothing else."""

import errno
import shutil
from pathlib import Path

import numba
import pytest

from linmeta.backends.codegen import jit
from linmeta.backends.codegen.jit import c_function, kernel


def half(x):
    return x / 2


def as_kernel():
    """What a new process would get for half of 3, and whether it came from the cache."""
    compiled = kernel(half)
    return compiled(3.0), bool(compiled.stats.cache_hits)


def as_c_function():
    compiled = c_function(half, "float64(float64)")
    return compiled.ctypes(3.0), bool(compiled.cache_hits)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def files(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def flip_machine_code(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("run", [as_kernel, as_c_function])
@pytest.mark.parametrize("damage", [lambda content: b"", lambda content: content[:-100], flip_machine_code])
def test_a_damaged_file_is_replaced(run, damage, folder):
    assert run() == (1.5, False)
    (file,) = files(folder)
    file.write_bytes(damage(file.read_bytes()))
    assert [run(), run()] == [(1.5, False), (1.5, True)]


def test_one_signature_never_gets_the_code_of_another(folder):
    kernel(half)(3.0)
    kernel(half)(3j)
    first, second = files(folder)
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0])
    first.write_bytes(contents[1])
    compiled = kernel(half)
    assert (compiled(3.0), compiled(3j), len(compiled.stats.cache_hits)) == (1.5, 1.5j, 0)


def test_a_save_in_the_middle_of_another_loses_neither(monkeypatch):
    write = Path.write_bytes

    def interrupted(path, content):
        monkeypatch.setattr(Path, "write_bytes", write)
        write(path, content)
        kernel(half)(3j)

    monkeypatch.setattr(Path, "write_bytes", interrupted)
    kernel(half)(3.0)
    compiled = kernel(half)
    assert (compiled(3.0), compiled(3j), len(compiled.stats.cache_hits)) == (1.5, 1.5j, 2)


@pytest.mark.parametrize("run", [as_kernel, as_c_function])
def test_a_full_disk_leaves_no_file(run, folder, monkeypatch):
    def full(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    assert (run(), files(folder)) == ((1.5, False), [])


def test_a_folder_that_stops_being_one(folder):
    compiled = kernel(half)
    shutil.rmtree(folder)
    folder.touch()
    assert compiled(3.0) == 1.5


KERNELS = {
    "cpu/linear/least_squares.py",
    "cpu/linear/moments.py",
    "cpu/meta/loops.py",
    "cpu/meta/network.py",
    "cpu/variates.py",
}


@pytest.mark.parametrize(
    ("edited", "recompiled"),
    [
        ("cpu/linear/moments.py", {"cpu/linear/moments.py"}),
        ("cpu/linear/small_linalg.py", {"cpu/linear/least_squares.py"}),
        ("cpu/linear/passes.py", {"cpu/linear/least_squares.py", "cpu/linear/moments.py"}),
        ("cpu/meta/heads.py", {"cpu/meta/network.py", "cpu/meta/loops.py"}),
        (
            "codegen/tiles.py",
            {"cpu/linear/least_squares.py", "cpu/linear/moments.py", "cpu/meta/network.py", "cpu/meta/loops.py"},
        ),
        ("codegen/simd.py", KERNELS),
        ("cpu/linear/backend.py", set()),
        ("array/linear/operations.py", set()),
    ],
)
def test_an_edit_recompiles_only_the_kernels_that_reach_it(edited, recompiled, tmp_path, monkeypatch):
    def stamps(name, addition):
        copy = tmp_path / name / "linmeta" / "backends"
        shutil.copytree(Path(jit.__file__).parents[1], copy, ignore=shutil.ignore_patterns("__pycache__"))
        (copy / edited).write_bytes((copy / edited).read_bytes() + addition)
        monkeypatch.setattr(jit, "_BACKENDS", copy)
        return {file: jit._stamp(copy / file) for file in KERNELS}

    before, after = stamps("before", b""), stamps("after", b"# an edit")
    assert {file for file in KERNELS if before[file] != after[file]} == recompiled
