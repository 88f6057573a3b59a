"""Giving the terms of a `TermTable` more cells, out of room that it has to spare.

A term's cells begin at the offset `table.start[term]`: a line if that is below `table.postings`,
and else a posting list. `owner[offset - postings]` is a posting's center or, for the cell before a
list, its length. A start of zero, the shared line of zeros, means that no center has the term. The
table's scaled copy of its `values` must be the float32 `screen`.
"""

from typing import NamedTuple

from fleetmeans_kernels.data.centers import TermTable, find_or_add, find_posting
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_row
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

# The fields of `Spare.free`.
#: The offset of the next new line.
NEXT_LINE = 0
#: The offset of the next new list, with the cell for its length.
NEXT_LIST = 1

#: The fewest postings that a new list has room for.
LEAST_LIST = 3
#: How many rows ahead their entries are prefetched.
_ROWS_AHEAD = 4


class Spare(NamedTuple):
    """The room of a table that no term has yet. It is all zeros."""

    capacity: Array  # (d,) int32: how many postings each term's list has room for
    free: Array  # (2,) int64: where the next line and the next list go
    longest_list: int  # a term in more centers gets a line


@inlined
def _move_to_line(table: TermTable, spare: Spare, term: int, start: int, end: int) -> bool:
    """Give a term a line with the postings from `start` to `end`. Tell whether there was room."""
    line = vector.get(spare.free, NEXT_LINE)
    if line + table.stride > table.postings:
        return False
    for posting in range(start, end):
        offset = line + vector.get(table.owner, posting - table.postings)
        vector.store(table.values, offset, vector.get(table.values, posting))
        vector.store(table.screen, offset, vector.get(table.screen, posting))
    vector.store(spare.free, NEXT_LINE, line + table.stride)
    vector.store(table.start, term, line)
    return True


@inlined
def _move_to_list(table: TermTable, spare: Spare, term: int, start: int, end: int) -> bool:
    """Move a term's postings, from `start` to `end`, to a list with about twice the room.

    Returns whether the table had such room to spare.
    """
    capacity = vector.minimum(vector.maximum(2 * (end - start) + 1, LEAST_LIST), spare.longest_list)
    first = vector.get(spare.free, NEXT_LIST) + 1  # the list's length comes before it
    if first + capacity > table.values.size:
        return False
    for posting in range(start, end):
        offset = first + posting - start
        vector.store(
            table.owner, offset - table.postings, vector.get(table.owner, posting - table.postings)
        )
        vector.store(table.values, offset, vector.get(table.values, posting))
        vector.store(table.screen, offset, vector.get(table.screen, posting))
    vector.store(table.owner, first - 1 - table.postings, end - start)
    vector.store(spare.free, NEXT_LIST, first + capacity)
    vector.store(spare.capacity, term, capacity)
    vector.store(table.start, term, first)
    return True


@inlined
def _reserve(table: TermTable, spare: Spare, term: int, j: int) -> bool:
    """Give center j a cell for a term that has no line of its own. Tell whether there was room."""
    start = vector.get(table.start, term)
    end = start
    if start:  # zero is the line of zeros: no center has the term yet
        # `offset` equals the list's `end` if center j is not in the list.
        offset, end = find_posting(table, table.owner, start, j)
        if offset < end:
            return True
    if end - start == vector.get(spare.capacity, term):
        if end - start >= spare.longest_list:
            return _move_to_line(table, spare, term, start, end)
        if not _move_to_list(table, spare, term, start, end):
            return False
    find_or_add(table, table.owner, vector.get(table.start, term), j)  # appends j to a list
    return True


@kernel
def reserve_cells(
    rows: SparseRows, labels: Array, table: TermTable, spare: Spare, listed: Array
) -> bool:
    """Give each row's center a cell for each of the row's terms. No center's value changes.

    Returns whether the spare room was enough. `listed` is int64 scratch for the terms of a row.
    """
    for i in range(labels.size):
        prefetch_row(rows, vector.minimum(i + _ROWS_AHEAD, labels.size - 1))
        first, last = entries(rows, i)
        count = 0
        for entry in range(first, last):
            term = vector.get(rows.terms, entry)
            start = vector.get(table.start, term)
            vector.store(listed, count, term)
            # Keep the terms without a line of their own. A branch would be hard to predict.
            count += (start == 0) | (start >= table.postings)
        for at in range(count):
            start = vector.get(table.start, vector.get(listed, at))
            vector.prefetch(table.owner, start - table.postings)
        for at in range(count):
            if not _reserve(table, spare, vector.get(listed, at), vector.get(labels, i)):
                return False
    return True
