"""How much memory is left, and how much of it a fit may take."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fleetmeans.engine import tuning


class _CgroupFiles(NamedTuple):
    """Where one version of Linux's control groups tells of a group's memory."""

    controller: str  # its name in /proc/self/cgroup, and its folder in /sys/fs/cgroup
    limit: str  # the file with the most bytes that the group may use
    usage: str  # the file with the bytes that it uses
    cached: tuple[str, ...]  # the lines of memory.stat for cached files, which can be given up


_CGROUP_V2 = _CgroupFiles("", "memory.max", "memory.current", ("active_file", "inactive_file"))
_CGROUP_V1 = _CgroupFiles(
    "memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)


def _own_groups(root: Path) -> dict[str, Path]:
    """Return the path of this process's cgroup for each controller."""
    groups = {}
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        for controller in controllers.split(","):
            groups[controller] = Path(path)
    return groups


def _room_in(folder: Path, files: _CgroupFiles) -> int:
    """Return the bytes left under the limit of the cgroup at `folder`. Cached files are free."""
    limit = int((folder / files.limit).read_text())
    usage = int((folder / files.usage).read_text())
    statistics = [line.split() for line in (folder / "memory.stat").read_text().splitlines()]
    cached = sum(int(size) for name, size in statistics if name in files.cached)
    return limit - usage + cached


def cgroup_room(root: Path = Path("/")) -> Iterator[int]:
    """Yield the bytes left under each limit of this process's cgroup and of those above it.

    Other processes in a group, such as a job's other workers, count against its limit. `root` is
    the root of the file system, which tests replace.
    """
    with contextlib.suppress(OSError):
        groups = _own_groups(root)
        for files in _CGROUP_V2, _CGROUP_V1:
            own = groups.get(files.controller)
            if own is None:
                continue
            for group in own, *own.parents:
                folder = root / "sys/fs/cgroup" / files.controller / group.relative_to("/")
                with contextlib.suppress(OSError, ValueError):  # no such file, or the word "max"
                    yield _room_in(folder, files)


def resident_room() -> int:
    """Return the bytes of a mapped file that can stay in memory, within the cgroups' limits."""
    import psutil  # slow to import, and small jobs never ask

    return min([psutil.virtual_memory().available, *cgroup_room()])


def available_bytes() -> int:
    """Return the bytes that this process can still take, within its own limits and its cgroups'."""
    import psutil

    process = psutil.Process()
    room = [resident_room()]
    if sys.platform == "linux":
        used = process.memory_info()
        for resource, taken in (psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms):
            soft_limit, _ = process.rlimit(resource)
            if soft_limit != psutil.RLIM_INFINITY:
                room.append(soft_limit - taken)
    return max(min(room), 0)


def check_fits(nbytes: float, what: str) -> None:
    """Raise MemoryError if `nbytes` are not available. `what` names their use in the message.

    Small sizes pass without asking the system.
    """
    if nbytes <= tuning.UNCHECKED_BYTES:
        return
    available = available_bytes()
    if nbytes > available:
        raise MemoryError(
            f"{what} would take {nbytes / 1e6:,.0f} MB, but {available / 1e6:,.0f} MB are free."
        )


def default_budget(input_bytes: int) -> int:
    """Return the bytes that packed rows and bounds may take, for an input of this size.

    That is half the input or `LEAST_BUDGET`, but for a large input at most half of what is free.
    """
    budget = max(tuning.LEAST_BUDGET, input_bytes // 2)
    if input_bytes <= tuning.UNCHECKED_BYTES:
        return budget
    return min(budget, available_bytes() // 2)
