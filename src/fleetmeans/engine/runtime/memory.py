"""How much memory is left, and how much of it a fit may take."""

import sys

from fleetmeans.engine import tuning
from fleetmeans_kernels.runtime.free_memory import resident_room


def available_bytes() -> int:
    """Return the bytes that this process can still take, within its own limits and its cgroups'."""
    import psutil  # slow to import, and small jobs never ask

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
