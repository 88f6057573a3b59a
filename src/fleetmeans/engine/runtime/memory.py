"""How much memory is left, and how much of it a fit may take."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from fleetmeans.engine import tuning

#: For each version of cgroups: the controller, the folder, and the names of the limit, the usage
#: and the statistics of cached files, which the system gives up under pressure.
_CGROUPS = (
    ("", "", "memory.max", "memory.current", ("active_file", "inactive_file")),
    (
        "memory",
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
)


def cgroup_room(root: Path = Path("/")) -> Iterator[int]:
    """Yield the bytes left under each limit of this process's cgroup and of those above it.

    Other processes in a group, such as a job's other workers, count against its limit.
    """
    with contextlib.suppress(OSError):
        lines = [
            line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()
        ]
        groups = {name: Path(path) for _, names, path in lines for name in names.split(",")}
        for controller, mount, limit, usage, cached in _CGROUPS:
            for group in (
                [groups[controller], *groups[controller].parents] if controller in groups else []
            ):
                folder = root / "sys/fs/cgroup" / mount / group.relative_to("/")
                with contextlib.suppress(OSError, ValueError):  # no such file, or the word "max"
                    room = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    lines = [
                        line.split() for line in (folder / "memory.stat").read_text().splitlines()
                    ]
                    yield room + sum(int(size) for name, size in lines if name in cached)


def available_bytes() -> int:
    """Return the memory that this process can take, within its own limits and its cgroups'."""
    import psutil  # slow to import, and small jobs never ask

    process = psutil.Process()
    room = [psutil.virtual_memory().available]
    if sys.platform == "linux":
        used = process.memory_info()
        for resource, taken in (psutil.RLIMIT_DATA, used.data), (psutil.RLIMIT_AS, used.vms):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                room.append(limit - taken)
        room += cgroup_room()
    return max(min(room), 0)


def check_fits(nbytes: float, what: str) -> None:
    """Refuse a request that is larger than the memory there is."""
    if nbytes > tuning.UNCHECKED_BYTES and nbytes > (available := available_bytes()):
        raise MemoryError(
            f"{what} would take {nbytes / 1e6:,.0f} MB, but {available / 1e6:,.0f} MB are free."
        )


def default_budget(input_bytes: int) -> int:
    """Return the bytes that packed rows and bounds may take, for an input of this size."""
    budget = max(tuning.LEAST_BUDGET, input_bytes // 2)
    return min(budget, available_bytes() // 2) if input_bytes > tuning.UNCHECKED_BYTES else budget
