"""Listing the entries of sparse rows that belong to one thread's range of terms.

With a list in hand, an update is loops of a few instructions, so many of their misses of the cache
overlap. Entries are picked by masks: a store whose place depends on a slow load would hold up the
loads behind it.
"""

from typing import NamedTuple

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_row
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.masks import SPAN, first_bits
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    get_f64,
    load,
    lowest_bit,
    maximum,
    minimum,
    store,
)

#: A list is worked off once it is this long.
LISTED = 1024


class Entries(NamedTuple):
    """One thread's list: of up to LISTED rows, and of LISTED entries and one more row's."""

    start: Array  # like the table's: of the term. It can be read SPAN further
    value: Array  # float64: times the row's factor
    row: Array  # (LISTED,) int64
    end: Array  # (LISTED + 1,) int64: zero, and then where each row's entries end


@inlined
def _below(values: Array, first: int, limit: int) -> int:
    """Return a bit for each of SPAN values that is below the limit."""
    mask = 0
    for at in range(0, SPAN, LANES):
        mask |= at_most(load(values, first + at), limit - 1) << at
    return mask


@inlined
def _within(terms: Array, first: int, last: int, low: int, high: int) -> int:
    """Return a bit for each of up to SPAN terms that is from `low` to below `high`."""
    if first + SPAN <= terms.size:
        return _below(terms, first, high) & ~_below(terms, first, low) & first_bits(last - first)
    mask = 0
    for at in range(minimum(last - first, SPAN)):
        mask |= (low <= get(terms, first + at) < high) << at
    return mask


@inlined
def list_row(
    rows: SparseRows,
    i: int,
    coming: int,
    factor: float,
    table: TermTable,
    terms: tuple[int, int],
    touched: Array,
    listed: Entries,
    count: int,
) -> bool:
    """Add row i's entries for a range of terms to a list of `count` rows. Tell if that is full.

    Flags the terms in `touched`, unless it is empty. Asks for the `coming` row.
    """
    (first, last), end = entries(rows, i), get(listed.end, count)
    prefetch_row(rows, coming)
    for span in range(first, last, SPAN):
        mask = _within(rows.terms, span, last, terms[0], terms[1])
        while mask:
            entry, mask = span + lowest_bit(mask), mask & (mask - 1)
            term = get(rows.terms, entry)
            store(listed.start, end, get(table.start, term))
            store(listed.value, end, get_f64(rows.values, entry) * factor)
            if touched.size:
                store(touched, term, 1)
            end += 1
    store(listed.row, count, i)
    store(listed.end, count + 1, end)
    return maximum(end, count + 1) >= LISTED


@inlined
def _swap(array: Array, a: int, b: int) -> None:
    first, second = get(array, a), get(array, b)
    store(array, a, second)
    store(array, b, first)


@inlined
def rare_first(table: TermTable, listed: Entries, r: int) -> tuple[int, int, int]:
    """Put a listed row's rare terms first. Return where its entries start, turn common and end."""
    first, last = get(listed.end, r), get(listed.end, r + 1)
    middle = first
    for span in range(first, last, SPAN):
        mask = ~_below(listed.start, span, table.postings) & first_bits(last - span)
        while mask:
            at, mask = span + lowest_bit(mask), mask & (mask - 1)
            _swap(listed.start, at, middle)
            _swap(listed.value, at, middle)
            middle += 1
    return first, middle, last
