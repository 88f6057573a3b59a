"""Giving the terms of a `TermTable` more places, out of room that it has to spare."""

from typing import NamedTuple

from fleetmeans_kernels.data.centers import TermTable, find_or_add, find_posting
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_row
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: The fields of `Spare.free`.
NEXT_LINE, NEXT_LIST = range(2)
#: The places of a new list.
LEAST_LIST = 3


class Spare(NamedTuple):
    """The room of a table that no term has yet. It is all zeros."""

    capacity: Array  # (d,) int32: the places of each term's posting list
    free: Array  # (2,) int64: where the next line and the next list go
    longest_list: int  # a term in more centers gets a line


@inlined
def _move_to_line(table: TermTable, spare: Spare, term: int, start: int, end: int) -> bool:
    """Give a term a line with the postings from `start` to `end`. Tell whether there was room."""
    line = vector.get(spare.free, NEXT_LINE)
    if line + table.stride > table.postings:
        return False
    for posting in range(start, end):
        place = line + vector.get(table.owner, posting - table.postings)
        vector.store(table.values, place, vector.get(table.values, posting))
        vector.store(table.screen, place, vector.get(table.screen, posting))
    vector.store(spare.free, NEXT_LINE, line + table.stride)
    vector.store(table.start, term, line)
    return True


@inlined
def _move_to_list(table: TermTable, spare: Spare, term: int, start: int, end: int) -> bool:
    """Give a term a longer list with those postings. Tell whether there was room."""
    capacity = vector.minimum(vector.maximum(2 * (end - start) + 1, LEAST_LIST), spare.longest_list)
    first = vector.get(spare.free, NEXT_LIST) + 1  # the list's length comes before it
    if first + capacity > table.values.size:
        return False
    for posting in range(start, end):
        place = first + posting - start
        vector.store(
            table.owner, place - table.postings, vector.get(table.owner, posting - table.postings)
        )
        vector.store(table.values, place, vector.get(table.values, posting))
        vector.store(table.screen, place, vector.get(table.screen, posting))
    vector.store(table.owner, first - 1 - table.postings, end - start)
    vector.store(spare.free, NEXT_LIST, first + capacity)
    vector.store(spare.capacity, term, capacity)
    vector.store(table.start, term, first)
    return True


@inlined
def _reserve(table: TermTable, spare: Spare, term: int, j: int) -> bool:
    """Give center j a place for a term that has no line. Tell whether there was room."""
    start = vector.get(table.start, term)
    end = start
    if start:
        place, end = find_posting(table, table.owner, start, j)
        if place < end:
            return True
    if end - start == vector.get(spare.capacity, term):
        if end - start >= spare.longest_list:
            return _move_to_line(table, spare, term, start, end)
        if not _move_to_list(table, spare, term, start, end):
            return False
    find_or_add(table, table.owner, vector.get(table.start, term), j)
    return True


@kernel
def reserve_places(
    rows: SparseRows, labels: Array, table: TermTable, spare: Spare, listed: Array
) -> bool:
    """Give each row's center a place for each of the row's terms. No center's value changes.

    Returns whether the spare room was enough. `listed` is int64 scratch for the terms of a row.
    """
    for i in range(labels.size):
        prefetch_row(rows, vector.minimum(i + 4, labels.size - 1))
        first, last = entries(rows, i)
        count = 0
        for entry in range(first, last):
            term = vector.get(rows.terms, entry)
            start = vector.get(table.start, term)
            vector.store(listed, count, term)
            count += (start == 0) | (start >= table.postings)  # a branch would be hard to foresee
        for at in range(count):
            vector.prefetch(
                table.owner, vector.get(table.start, vector.get(listed, at)) - table.postings
            )
        for at in range(count):
            if not _reserve(table, spare, vector.get(listed, at), vector.get(labels, i)):
                return False
    return True
