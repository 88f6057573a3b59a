"""Listing the entries of sparse rows that belong to one thread's range of terms.

With a list in hand, an update can ask for each entry's place in the table well before it is needed.
"""

from typing import NamedTuple

from fleetmeans_kernels.centers import TermTable
from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.rows import SparseRows, entries, prefetch_entry
from fleetmeans_kernels.vector import get, store

#: A list is worked off once it is this long, while looking this far ahead.
LISTED, ENTRIES_AHEAD = 1024, 16


class Entries(NamedTuple):
    """One thread's list. Each array is int64, with room for the above and the longest row."""

    entry: Array
    row: Array
    start: Array  # of the entry's term
    sides: Array  # the clusters that the row concerns


@inlined
def list_entries(
    rows: SparseRows,
    i: int,
    coming: int,
    table: TermTable,
    terms: tuple[int, int],
    sides: int,
    listed: Entries,
    count: int,
) -> int:
    """Append row i's entries for a range of terms to a list of `count`, and return the new count.

    Asks for the `coming` row along the way.
    """
    (first, last), (low, high), end = entries(rows, i), terms, count
    ahead = entries(rows, coming)[0] - first
    for entry in range(first, last):
        prefetch_entry(rows, entry + ahead)
        store(listed.entry, end, entry)
        end += (low <= get(rows.terms, entry)) & (get(rows.terms, entry) < high)
    for at in range(count, end):
        store(listed.start, at, get(table.start, get(rows.terms, get(listed.entry, at))))
        store(listed.row, at, i)
        store(listed.sides, at, sides)
    return end
