"""One look at the input, to prove it safe for the unchecked kernels."""

from typing import Any

from fleetmeans_kernels.data.rows import SparseRows, load_first
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector

BAD_STARTS = 1 << 32
#: Rows that are checked together, while they are in the cache.
CHECKED_ROWS = 256


@inlined
def _take_in(some: Any, lows: Any, tops: Any, poisons: Any) -> tuple[Any, Any, Any]:
    # Zero times a value is NaN exactly when the value is not finite, and sums keep a NaN.
    return (
        vector.minimum(some, lows),
        vector.maximum(some, tops),
        vector.multiply_add(some, 0.0, poisons),
    )


@inlined
def _add_extremes(values: Array, first: int, last: int, out: Array) -> bool:
    lows = tops = poisons = vector.splat(0.0)
    whole = last - (last - first) % LANES
    for at in range(first, whole, LANES):
        lows, tops, poisons = _take_in(vector.load_f64(values, at), lows, tops, poisons)
    lows, tops, poisons = _take_in(
        load_first(values, whole, last - whole, vector.splat(0.0)), lows, tops, poisons
    )
    out[0], out[1] = (
        vector.minimum(vector.smallest(lows), out[0]),
        vector.maximum(vector.largest(tops), out[1]),
    )
    return vector.total(poisons) != 0


@kernel
def extremes(queue: Array, values: Array, out: Array) -> bool:
    """Update the least and the greatest value in `out`. Tell whether a value is not finite."""
    poisoned = False
    while True:
        first, last = claim(queue)
        if first >= last:
            return poisoned
        poisoned |= _add_extremes(values, first, last, out)


@inlined
def _has_repeats(terms: Array, first: int, last: int, mark: int, seen: Array) -> bool:
    found = 0
    if last - first <= LANES and first + LANES <= terms.size:
        some = vector.load(terms, first)
        for lane in range(1, last - first):
            found |= ~vector.differs(some, vector.get(terms, first + lane)) & ((1 << lane) - 1)
    elif seen.size:
        for entry in range(first, last):
            found |= vector.get(seen, vector.get(terms, entry)) == mark
            vector.store(seen, vector.get(terms, entry), mark)
    else:
        for entry in range(first, last):
            for other in range(first, entry):
                found |= vector.get(terms, other) == vector.get(terms, entry)
    return found != 0


@kernel
def check_csr(
    queue: Array, rows: SparseRows, d: int, out: Array, seen: Array
) -> tuple[bool, bool, int]:
    """Tell whether a value is not finite, and whether a row has a column twice.

    The third count is BAD_STARTS or more if the rows' starts are wrong, and else not zero if a
    column is out of range. `out` is as for `extremes`, and then has the most entries in a row.
    `seen` is a thread's zeros, one for each column; a few rows need none.
    """
    poisoned = repeated = False
    stored = vector.minimum(rows.values.size, rows.terms.size)
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return poisoned, repeated, 0
        for block in range(begin, end, CHECKED_ROWS):
            stop = vector.minimum(block + CHECKED_ROWS, end)
            least = 0
            most = 0
            for i in range(block, stop):
                length = vector.get(rows.starts, i + 1) - vector.get(rows.starts, i)
                least = vector.minimum(length, least)
                most = vector.maximum(length, most)
            first = vector.get(rows.starts, block)
            last = vector.get(rows.starts, stop)
            low = 0
            high = 0
            if least < 0 or first < 0 or last > stored:
                return False, False, BAD_STARTS
            for entry in range(first, last):
                low = vector.minimum(vector.get(rows.terms, entry), low)
                high = vector.maximum(vector.get(rows.terms, entry), high)
            if low < 0 or high >= d:
                return False, False, 1
            out[2] = vector.maximum(out[2], most)
            poisoned |= _add_extremes(rows.values, first, last, out)
            for i in range(block, stop):
                repeated |= _has_repeats(
                    rows.terms,
                    vector.get(rows.starts, i),
                    vector.get(rows.starts, i + 1),
                    i + 1,
                    seen,
                )
