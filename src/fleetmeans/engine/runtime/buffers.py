"""Buffers for the kernels."""

import math
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.arguments import PADDED
from fleetmeans_kernels.runtime.cpu import CACHE_LINE
from fleetmeans_kernels.runtime.jit import Array


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Return zeros that start on a cache line, and that can be read a vector past their end."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + 4 * CACHE_LINE, PADDED)
    return np.ndarray(shape, dtype, buffer, -buffer.__array_interface__["data"][0] % CACHE_LINE)


def c_ordered(array: Array) -> Array:
    """Return an array as the kernels can read it: itself, unless it is strided or unaligned."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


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
