"""How much memory the machine and its containers have left."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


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
    """Return the bytes that new processes or mapped files can take, within the cgroups' limits."""
    import psutil  # slow to import, and small jobs never ask

    return min([psutil.virtual_memory().available, *cgroup_room()])
