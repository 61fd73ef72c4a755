"""How much memory this process may still take, so that a job too large is refused before it starts."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil

_PROCESS = Path("/proc/self")


class _Controller(NamedTuple):
    """What one version of Linux's control groups calls its files, and the page cache in ``memory.stat``."""

    limit: str
    usage: str
    page_cache: tuple[str, str]


_CONTROLLERS = {
    "cgroup": _Controller(
        "memory.limit_in_bytes", "memory.usage_in_bytes", ("total_active_file", "total_inactive_file")
    ),
    "cgroup2": _Controller("memory.max", "memory.current", ("active_file", "inactive_file")),
}


def check_memory(needed: float, what: str, available: float | None = None, advice: str = "") -> float:
    """Raise a MemoryError if so many bytes are not to be had. Otherwise return how many times they are.

    The message starts with ``what``, such as "A fit of 10 tasks", and ends with ``advice``. A check reads several
    small files, so a hot path should ask only about large arrays.
    """
    available = available_memory() if available is None else available
    if needed > available:
        shortage = f"{what} needs {needed / 1e9:,.2f} GB of memory, and {available / 1e9:,.2f} GB are available."
        raise MemoryError(f"{shortage} {advice}".strip())
    return available / max(needed, 1)


def available_memory() -> float:
    """The bytes left under the tightest limit: the machine's, a container's or batch job's, or ``ulimit``'s."""
    left = [psutil.virtual_memory().available, *_left_in_groups(), *_left_in_process()]
    return float(max(0, min(left)))


def _left_in_process() -> Iterator[int]:
    if not hasattr(psutil, "RLIMIT_AS"):  # only Linux and FreeBSD enforce these
        return
    process = psutil.Process()
    for resource, measure in (psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data"):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield limit - getattr(process.memory_info(), measure)


def _left_in_groups() -> Iterator[int]:
    for folder, controller in _control_groups():
        limit = _read(folder / controller.limit).strip()
        if limit.isdigit():  # otherwise "max", or the group does not control memory
            counts = dict(line.split() for line in _read(folder / "memory.stat").splitlines())
            reclaimable = sum(int(counts.get(name, 0)) for name in controller.page_cache)
            yield int(limit) - int(_read(folder / controller.usage) or 0) + reclaimable


def _control_groups() -> Iterator[tuple[Path, _Controller]]:
    """The folder of this process's group and of each group above it: SLURM limits the job, not the task."""
    groups = {}
    for line in _read(_PROCESS / "cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _read(_PROCESS / "mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        version = source.partition(" ")[0]
        if version in groups and (version == "cgroup2" or "memory" in source.split()[-1].split(",")):
            root, mount_point = mount.split()[3:5]  # a container mounts only its own part of the tree
            inside = groups[version].relative_to(root) if groups[version].is_relative_to(root) else PurePosixPath()
            for level in inside, *inside.parents:
                yield Path(mount_point, level), _CONTROLLERS[version]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:  # not Linux, or no such limit
        return ""
