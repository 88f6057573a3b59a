"""One look at the input, to prove it safe for the unchecked kernels."""

import numpy as np

from fleetmeans_kernels.compiler import Array, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.rows import SparseRows, entries
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import (
    get,
    get_wide,
    largest,
    load_wide,
    magnitude,
    maximum,
    multiply_add,
    splat,
    store,
    total,
)

OUT_OF_RANGE, REPEATED = 1, 2


@kernel
def largest_magnitude(queue: Array, values: Array) -> float:
    """Return the largest absolute value, or infinity if one is not finite."""
    # Zero times a value is NaN exactly when the value is not finite, and sums keep a NaN.
    tops, poisons, top, poison = splat(0.0), splat(0.0), 0.0, 0.0
    while True:
        first, last = claim(queue)
        if first >= last:
            return maximum(largest(tops), top) if total(poisons) + poison == 0 else np.inf
        whole = last - (last - first) % LANES
        for at in range(first, whole, LANES):
            some = load_wide(values, at)
            tops, poisons = maximum(magnitude(some), tops), multiply_add(some, 0.0, poisons)
        for at in range(whole, last):
            one = get_wide(values, at)
            top, poison = maximum(magnitude(one), top), multiply_add(one, 0.0, poison)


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
