"""One look at the input, to prove it safe for the unchecked kernels."""

from typing import Any

from fleetmeans_kernels.data.rows import SparseRows, load_first
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.flexible import Numbers
from fleetmeans_kernels.runtime.jit import Array, inlined, inlined_per_dtype
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

#: The fault of a column that is out of range.
BAD_COLUMN = 1
#: The fault of wrong row starts. It is more than the sum of all threads' BAD_COLUMN.
BAD_STARTS = 1 << 32
#: Rows that are checked together, while they are in the cache.
CHECKED_ROWS = 256

# The fields of a thread's `found`, a float64 array that starts as zeros.
#: The least value, or zero if that is less.
LEAST = 0
#: The greatest value, or zero if that is more.
GREATEST = 1
#: The most entries in a sparse row.
LONGEST_ROW = 2
#: The number of fields.
FOUND_FIELDS = 3


@inlined
def _include(some: Any, lows: Any, highs: Any, probes: Any) -> tuple[Any, Any, Any]:
    """Return the running minima, maxima and `probes` with one more vector of values in them.

    A probe is a sum of zero times each value. It is NaN if a value is not finite, and else zero.
    """
    return (
        vector.minimum(some, lows),
        vector.maximum(some, highs),
        vector.multiply_add(some, 0.0, probes),
    )


@inlined_per_dtype
def _add_extremes(values: Array, first: int, last: int, found: Array) -> bool:
    """Update LEAST and GREATEST with `values[first:last]`. Tell whether one is not finite."""
    zeros = vector.splat(0.0)
    lows = zeros
    highs = zeros
    probes = zeros
    whole = last - (last - first) % LANES
    for at in range(first, whole, LANES):
        lows, highs, probes = _include(vector.load_f64(values, at), lows, highs, probes)
    rest = load_first(values, whole, last - whole, zeros)  # padded with zeros
    lows, highs, probes = _include(rest, lows, highs, probes)
    found[LEAST] = vector.minimum(vector.smallest(lows), found[LEAST])
    found[GREATEST] = vector.maximum(vector.largest(highs), found[GREATEST])
    return vector.total(probes) != 0


@kernel
def extremes(queue: Array, values: Numbers, found: Array) -> bool:
    """Update LEAST and GREATEST in a thread's `found`. Tell whether a value is not finite.

    The queue counts the `values`.
    """
    has_non_finite = False
    for first, last in claims(queue):
        has_non_finite |= _add_extremes(values, first, last, found)
    return has_non_finite


@inlined
def _has_repeats(terms: Array, first: int, last: int, mark: int, seen: Array) -> bool:
    """Tell whether a term occurs twice in `terms[first:last]`, the entries of one row.

    A short row is compared within one vector. A longer one writes `mark`, which no other row uses,
    to `seen[term]`; or it compares all pairs if `seen` is empty.
    """
    repeats = 0
    if last - first <= LANES and first + LANES <= terms.size:
        some = vector.load(terms, first)
        for lane in range(1, last - first):
            earlier = (1 << lane) - 1
            repeats |= ~vector.differs(some, vector.get(terms, first + lane)) & earlier
    elif seen.size:
        for entry in range(first, last):
            term = vector.get(terms, entry)
            repeats |= vector.get(seen, term) == mark
            vector.store(seen, term, mark)
    else:
        for entry in range(first, last):
            for other in range(first, entry):
                repeats |= vector.get(terms, other) == vector.get(terms, entry)
    return repeats != 0


@inlined
def _length_range(starts: Array, first: int, last: int) -> tuple[int, int]:
    """Return the least and the greatest among zero and the lengths of a range of rows."""
    least = 0
    most = 0
    for i in range(first, last):
        length = vector.get(starts, i + 1) - vector.get(starts, i)
        least = vector.minimum(length, least)
        most = vector.maximum(length, most)
    return least, most


@inlined
def _are_columns(terms: Array, first: int, last: int, d: int) -> bool:
    """Tell whether 0 <= term < d for all of `terms[first:last]`."""
    low = 0
    high = 0
    for entry in range(first, last):
        low = vector.minimum(vector.get(terms, entry), low)
        high = vector.maximum(vector.get(terms, entry), high)
    return low >= 0 and high < d


@kernel
def check_csr(
    queue: Array, rows: SparseRows, d: int, found: Array, seen: Array
) -> tuple[bool, bool, int]:
    """Return whether a value is not finite, whether a row has a column twice, and any fault.

    The fault is BAD_STARTS, BAD_COLUMN or zero. The queue counts rows, and each thread fills its
    own `found`. `seen` is a thread's (d,) zeros, and may be empty for a matrix of few entries.
    After a fault the other results mean nothing. `rows.starts`, `terms` and `values` are SciPy's
    `indptr`, `indices` and `data`.
    """
    has_non_finite = False
    has_repeats = False
    stored = vector.minimum(rows.values.size, rows.terms.size)
    for begin, end in claims(queue):
        for block in range(begin, end, CHECKED_ROWS):
            stop = vector.minimum(block + CHECKED_ROWS, end)
            shortest, longest = _length_range(rows.starts, block, stop)
            first = vector.get(rows.starts, block)
            last = vector.get(rows.starts, stop)
            if shortest < 0 or first < 0 or last > stored:
                return False, False, BAD_STARTS
            if not _are_columns(rows.terms, first, last, d):
                return False, False, BAD_COLUMN
            found[LONGEST_ROW] = vector.maximum(found[LONGEST_ROW], longest)
            has_non_finite |= _add_extremes(rows.values, first, last, found)
            for i in range(block, stop):
                row_first = vector.get(rows.starts, i)
                row_last = vector.get(rows.starts, i + 1)
                has_repeats |= _has_repeats(rows.terms, row_first, row_last, i + 1, seen)
    return has_non_finite, has_repeats, 0
