"""Buffers for the kernels, and the budget that they share."""

import contextlib
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from fleetmeans_kernels.runtime.jit import Array

CACHE_LINE = 64
#: Packed rows and bounds may take this much, or half the input if that is more.
LEAST_BUDGET = 256_000_000
#: Smaller requests are not worth asking the system about.
UNCHECKED = 32_000_000
CGROUP_LIMITS = (
    Path("/sys/fs/cgroup/memory.max"),
    Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"),
)


def available_bytes() -> int:
    """Return the memory that this process can take, within its container's and its own limit."""
    process = psutil.Process()
    used, room = process.memory_info(), [psutil.virtual_memory().available]
    if sys.platform == "linux":
        if (limit := process.rlimit(psutil.RLIMIT_DATA)[0]) != psutil.RLIM_INFINITY:
            room.append(limit - used.data)
        for path in CGROUP_LIMITS:
            with contextlib.suppress(OSError, ValueError):  # no such file, or the word "max"
                room.append(int(path.read_text()) - (used.rss - used.shared))
    return max(min(room), 0)


def check_fits(nbytes: float, what: str) -> None:
    """Refuse a request that is larger than the memory there is."""
    if nbytes > UNCHECKED and nbytes > (available := available_bytes()):
        raise MemoryError(
            f"{what} would take {nbytes / 1e6:,.0f} MB, but {available / 1e6:,.0f} MB are free."
        )


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Return zeros that start on a cache line, and that can be read a vector past their end."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 4 * CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % CACHE_LINE)


def read_only(array: Array) -> Array:
    """Return a contiguous read-only view, so that one compiled signature serves all."""
    view = np.ascontiguousarray(array if array.flags.aligned else array.copy()).view()
    view.setflags(write=False)
    return view


def round_up(count: int, multiple: int) -> int:
    """Return the least multiple that is at least `count`."""
    return -(-count // multiple) * multiple


def as_panels(rows: Array, lanes: int, padding: float, dtype: Any) -> Array:
    """Return rows as aligned, feature-major panels of shape (panels, d, lanes)."""
    n, d = rows.shape
    padded = np.full((round_up(n, lanes), d), padding, dtype)
    padded[:n] = rows
    panels = aligned_zeros((len(padded) // lanes, d, lanes), dtype)
    panels[:] = padded.reshape(-1, lanes, d).transpose(0, 2, 1)
    return panels
