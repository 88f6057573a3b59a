"""Buffers for the kernels."""

import ctypes
import math
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.arguments import PADDED
from fleetmeans_kernels.runtime.cpu import CACHE_LINE
from fleetmeans_kernels.runtime.jit import Array


def aligned_empty(shape: int | tuple[int, ...], dtype: Any, new: Any = np.empty) -> Array:
    """Return an array that starts on a cache line, and that can be read a vector past its end."""
    size = (shape if isinstance(shape, int) else math.prod(shape)) * np.dtype(dtype).itemsize
    buffer = new(size + 4 * CACHE_LINE, PADDED)
    return np.ndarray(shape, dtype, buffer, -address_of_array(buffer) % CACHE_LINE)


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Return such an array of zeros."""
    return aligned_empty(shape, dtype, np.zeros)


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


def address_of_array(array: Any) -> int:
    """Return where an array's values start, in a fraction of the time of `array.ctypes`."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))
