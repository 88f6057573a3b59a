"""One look at the input, to prove it safe for the unchecked kernels."""

from typing import Any

from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import (
    get,
    get_f64,
    largest,
    load_f64,
    maximum,
    minimum,
    multiply_add,
    smallest,
    splat,
    store,
    total,
)


@inlined
def _take_in(some: Any, lows: Any, tops: Any, poisons: Any) -> tuple[Any, Any, Any]:
    # Zero times a value is NaN exactly when the value is not finite, and sums keep a NaN.
    return minimum(some, lows), maximum(some, tops), multiply_add(some, 0.0, poisons)


@kernel
def extremes(queue: Array, values: Array, out: Array) -> bool:
    """Write the least and the greatest of the values and zero. Tell whether one is not finite."""
    lows = tops = poisons = splat(0.0)
    while True:
        first, last = claim(queue)
        if first >= last:
            out[0], out[1] = smallest(lows), largest(tops)
            return total(poisons) != 0
        whole = last - (last - first) % LANES
        for at in range(first, whole, LANES):
            lows, tops, poisons = _take_in(load_f64(values, at), lows, tops, poisons)
        for at in range(whole, last):
            lows, tops, poisons = _take_in(splat(get_f64(values, at)), lows, tops, poisons)


@kernel
def index_faults(queue: Array, rows: SparseRows, seen: Array) -> tuple[bool, bool]:
    """Tell whether a column index is out of range, and whether a row has one twice.

    `seen` is a thread's own array of zeros, one for each column. The row starts must be valid.
    """
    repeated = False
    while True:
        first, last = claim(queue)
        if first >= last:
            return False, repeated
        for i in range(first, last):
            start, end = entries(rows, i)
            for entry in range(start, end):
                term = get(rows.terms, entry)
                if term < 0 or term >= seen.size:
                    return True, repeated
                repeated |= get(seen, term) == i + 1
                store(seen, term, i + 1)
