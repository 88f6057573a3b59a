"""Buffers for the kernels."""

import ctypes
import math
from typing import Any

import numpy as np

from fleetmeans_kernels.runtime.arguments import PADDED
from fleetmeans_kernels.runtime.cpu import CACHE_LINE
from fleetmeans_kernels.runtime.jit import Array

#: Spare bytes in a buffer: a cache line for aligning its start, and three for reads past its end.
_SPARE_BYTES = 4 * CACHE_LINE
#: Unused values between what two threads write. They fill a cache line if each has four bytes.
GAP_VALUES = CACHE_LINE // 4


def aligned_empty(shape: int | tuple[int, ...], dtype: Any, new: Any = np.empty) -> Array:
    """Return an array that starts on a cache line, and that can be read a vector past its end.

    It shares no cache line with another array, so it also suits a thread's scratch. NumPy may put
    two small arrays on one line, which moves between the cores whenever two threads write to them.

    `new` allocates the buffer beneath it, and is `np.empty` or `np.zeros`. That buffer's dtype,
    PADDED, has one byte, and tells kernels that test their bounds to allow such reads.
    """
    count = shape if isinstance(shape, int) else math.prod(shape)
    buffer = new(count * np.dtype(dtype).itemsize + _SPARE_BYTES, PADDED)
    to_next_line = -address_of_array(buffer) % CACHE_LINE
    return np.ndarray(shape, dtype, buffer, to_next_line)


def aligned_zeros(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Return zeros that start on a cache line, and that can be read a vector past their end."""
    return aligned_empty(shape, dtype, np.zeros)


def c_ordered(array: Array) -> Array:
    """Return the array itself if it is C-ordered and aligned, as kernels need, or else a copy."""
    flags = array.flags
    return array if flags.c_contiguous and flags.aligned else array.copy()


def round_up(count: int, multiple: int) -> int:
    """Return the least multiple of `multiple` that is at least `count`."""
    return -(-count // multiple) * multiple


def as_panels(rows: Array, lanes: int, padding: float, dtype: Any) -> Array:
    """Return (n, d) rows in panels of `lanes` rows, as an aligned array (panels, d, lanes).

    `result[p, f, lane]` is `rows[p * lanes + lane, f]`, or `padding` beyond the last row.
    """
    n, d = rows.shape
    padded = np.full((round_up(n, lanes), d), padding, dtype)
    padded[:n] = rows
    panels = aligned_zeros((len(padded) // lanes, d, lanes), dtype)
    panels[:] = padded.reshape(-1, lanes, d).transpose(0, 2, 1)
    return panels


def address_of_array(array: Any) -> int:
    """Return the address of a writable array's first value, far faster than `array.ctypes` does."""
    return ctypes.addressof(ctypes.c_char.from_buffer(array))
