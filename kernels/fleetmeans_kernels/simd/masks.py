"""Masks: an int64 with a bit for each lane, or for each of 64 rows."""

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector

#: The values that one mask can stand for.
SPAN = 4 * LANES


@inlined
def first_lanes(count: int) -> int:
    """Return a mask of the first `count` lanes, or of all."""
    return first_bits(vector.minimum(count, LANES))


@inlined
def first_bits(count: int) -> int:
    """Return a mask of the first `count` bits, or of all 64."""
    return -1 if count >= 64 else (1 << count) - 1


@inlined
def append_bits(mask: int, first: int, out: Array, end: int) -> int:
    """Append `first` plus the index of each of a mask's bits to `out[:end]`; return its end."""
    while mask:
        vector.store(out, end, first + vector.lowest_bit(mask))
        end += 1
        mask = mask & (mask - 1)
    return end


LANE_NUMBERS = np.arange(LANES, dtype=np.int32)


@inlined
def write_range(out: Array, at: int, first: int, count: int) -> None:
    """Write `count` numbers from `first` on to `out[at:]`, and more up to a whole vector."""
    for done in range(0, count, LANES):
        vector.store(
            out, at + done, vector.convert(vector.load(LANE_NUMBERS, 0), np.int64) + (first + done)
        )
