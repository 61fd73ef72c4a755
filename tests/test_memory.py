import io
import resource
import sys

import psutil
import pytest

from linmeta.core import memory
from linmeta.core.progress import progress_bar

MB = 10**6
VERSION_2 = "memory.max", "memory.current", "inactive_file"
VERSION_1 = "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"


@pytest.mark.parametrize(
    ("membership", "root", "source", "limited", "names"),
    [
        ("0::/", "/", "cgroup2 cgroup2 rw", ".", VERSION_2),
        ("0::/slurm/job_7/step_0/task_0", "/", "cgroup2 cgroup2 rw", "slurm/job_7", VERSION_2),
        ("4:memory:/docker/abc\n3:cpu:/other", "/docker/abc", "cgroup cgroup rw,memory", ".", VERSION_1),
        ("4:memory:/slurm/job_7/step_0\n0::/", "/", "cgroup cgroup rw,memory", "slurm/job_7", VERSION_1),
    ],
    ids=["container", "job", "container, version 1", "job, version 1"],
)
def test_a_control_group_limits_the_memory(membership, root, source, limited, names, tmp_path, monkeypatch):
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "mountinfo").write_text(f"30 25 0:26 {root} {tmp_path / 'groups'} rw shared:9 - {source}\n")
    folder = tmp_path / "groups" / limited
    folder.mkdir(parents=True)
    limit, usage, page_cache = names
    (folder / limit).write_text(f"{50 * MB}\n")
    (folder / usage).write_text(f"{40 * MB}\n")
    (folder / "memory.stat").write_text(f"anon {30 * MB}\n{page_cache} {10 * MB}\n")
    monkeypatch.setattr(memory, "_PROCESS", tmp_path)
    assert memory.check_memory(5 * MB, "A fit") == 4
    with pytest.raises(MemoryError, match=r"A fit needs 0.03 GB of memory, and 0.02 GB are available. Use less."):
        memory.check_memory(30 * MB, "A fit", advice="Use less.")


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit that the system enforces")
def test_the_address_space_limits_the_memory():
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 200 * MB, before[1]))
    try:
        available = memory.available_memory()
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)
    assert 100 * MB < available < 300 * MB


@pytest.mark.parametrize(("terminal", "enabled"), [(True, True), (True, False), (False, True)])
def test_progress_shows_only_on_a_terminal(terminal, enabled, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    assert list(progress_bar(range(3), enabled=enabled)) == [0, 1, 2]
    assert bool(stream.getvalue()) == (terminal and enabled)
