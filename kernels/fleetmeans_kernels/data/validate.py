"""One look at the input, to prove it safe for the unchecked kernels."""

from typing import Any

from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined, kernel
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

OUT_OF_RANGE, REPEATED = 1, 2


@inlined
def _take_in(some: Any, lows: Any, tops: Any, poisons: Any) -> tuple[Any, Any, Any]:
    # Zero times a value is NaN exactly when the value is not finite, and sums keep a NaN.
    return minimum(some, lows), maximum(some, tops), multiply_add(some, 0.0, poisons)


@kernel
def extremes(queue: Array, values: Array) -> tuple[float, float]:
    """Return the least and the greatest of the values and zero. If one is not finite, NaN twice."""
    lows = tops = poisons = splat(0.0)
    while True:
        first, last = claim(queue)
        if first >= last:
            return smallest(lows) + total(poisons), largest(tops) + total(poisons)
        whole = last - (last - first) % LANES
        for at in range(first, whole, LANES):
            lows, tops, poisons = _take_in(load_f64(values, at), lows, tops, poisons)
        for at in range(whole, last):
            lows, tops, poisons = _take_in(splat(get_f64(values, at)), lows, tops, poisons)


@kernel
def index_faults(queue: Array, rows: SparseRows, seen: Array) -> int:
    """Return the flags OUT_OF_RANGE and REPEATED for the column indices.

    `seen` is a thread's own array of zeros, one for each column. The row starts must be valid.
    """
    faults = 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return faults
        for i in range(first, last):
            start, end = entries(rows, i)
            for entry in range(start, end):
                term = get(rows.terms, entry)
                if term < 0 or term >= seen.size:
                    return OUT_OF_RANGE
                faults |= REPEATED if get(seen, term) == i + 1 else 0
                store(seen, term, i + 1)
