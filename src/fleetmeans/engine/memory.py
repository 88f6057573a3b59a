"""Buffers for the kernels, and the budget that they share."""

import math
from typing import Any

import numpy as np

from fleetmeans_kernels.compiler import Array

CACHE_LINE = 64
#: Packed rows and bounds may take this much, or half the input if that is more.
LEAST_BUDGET = 256_000_000


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Return zeros that start on a cache line, and that can be read a vector past their end."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 4 * CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % CACHE_LINE)


def read_only(array: Array) -> Array:
    """Return a contiguous view that cannot be written, so that one compiled signature serves all."""
    view = np.require(array, requirements="CAE").view()
    view.flags.writeable = False
    return view


def round_up(count: int, multiple: int) -> int:
    """Return the least multiple that is at least `count`."""
    return -(-count // multiple) * multiple
