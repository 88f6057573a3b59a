"""Masks: an int64 with a bit for each lane, or for each of 64 rows."""

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector

#: The values that one mask can stand for: 64, since `LANES` is 16.
SPAN = 4 * LANES
#: Each lane's own index.
LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


@inlined
def first_lanes(count: int) -> int:
    """Return a mask of the first `count` lanes, or of all `LANES` if `count` is more."""
    return first_bits(vector.minimum(count, LANES))


@inlined
def first_bits(count: int) -> int:
    """Return a mask of the first `count` bits, or of all 64 if `count` is more."""
    return -1 if count >= SPAN else (1 << count) - 1


@inlined
def append_bits(mask: int, first: int, out: Array, end: int) -> int:
    """Write `first + b` for each set bit b of a mask, from `out[end]` on. Return the new end."""
    while mask:
        vector.store(out, end, first + vector.lowest_bit(mask))
        end += 1
        mask = mask & (mask - 1)  # clears the lowest set bit
    return end


@inlined
def write_range(out: Array, at: int, first: int, count: int) -> None:
    """Write `first`, `first + 1` and so on from `out[at]` on.

    Whole vectors are written, so `out` needs room for `count` rounded up to a multiple of `LANES`.
    """
    for done in range(0, count, LANES):
        lane_numbers = vector.convert(vector.load(LANE_NUMBERS, 0), np.int64)
        vector.store(out, at + done, lane_numbers + (first + done))
