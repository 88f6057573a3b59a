"""The sums of sparse rows, kept by difference and laid out like the `TermTable`.

Threads own ranges of terms, and each entry takes its moves in row order, so no thread count changes
a bit. An entry counts its rows, and vanishes without residue when the last one leaves. A term is
then in no more clusters than rows, which is all the room that its posting list needs.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable, find_or_add, find_posting, list_end
from fleetmeans_kernels.data.rows import SparseRows, source, unit, weight
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd.vector import get, minimum, prefetch, reinterpret, squared, store
from fleetmeans_kernels.update.entries import Entries, list_row, rare_first
from fleetmeans_kernels.update.ledger import book_move, list_moves


class SparseSums(NamedTuple):
    """Each cluster's sum, in the places that `TermTable.start` gives."""

    owner: Array  # like the table's
    totals: Array  # float64
    counts: Array  # int32: the rows in each total; before a list, whether its owners have changed
    ledger: Array  # (k, LEDGER) float64, about the origin


@inlined
def _join(sums: SparseSums, place: int, value: float) -> None:
    store(sums.counts, place, get(sums.counts, place) + 1)
    store(sums.totals, place, get(sums.totals, place) + value)


@inlined
def _leave(sums: SparseSums, place: int, value: float) -> int:
    """Take a value out of a total, and return how many rows are left in it."""
    count = get(sums.counts, place) - 1
    left = reinterpret(get(sums.totals, place) - value, np.int64)
    store(sums.counts, place, count)
    store(sums.totals, place, reinterpret(left & -count >> 63, np.float64))
    return count


@inlined
def _drop_posting(sums: SparseSums, table: TermTable, start: int, place: int) -> None:
    """Close the gap with the list's last posting, and leave zeros behind that."""
    last = list_end(table, sums.owner, start) - 1
    store(sums.owner, start - 1 - table.postings, last - start)
    store(sums.counts, start - 1, 1)
    store(sums.owner, place - table.postings, get(sums.owner, last - table.postings))
    store(sums.totals, place, get(sums.totals, last))
    store(sums.counts, place, get(sums.counts, last))
    store(sums.totals, last, 0.0)
    store(sums.counts, last, 0)


@inlined
def _prefetch_move(
    table: TermTable, sums: SparseSums, listed: Entries, r: int, counted: Array, labels: Array
) -> None:
    """Ask for the sums that a listed row leaves and joins."""
    leaves, joins = get(counted, get(listed.row, r)), get(labels, get(listed.row, r))
    leaves = joins if leaves < 0 else leaves
    for at in range(get(listed.end, r), get(listed.end, r + 1)):
        start = get(listed.start, at)
        is_line = start < table.postings
        prefetch(sums.totals, start + leaves * is_line)
        prefetch(sums.counts, start + leaves * is_line)
        prefetch(sums.totals, start + joins * is_line)
        prefetch(sums.counts, start + joins * is_line)


@inlined
def _apply(
    table: TermTable, sums: SparseSums, listed: Entries, r: int, leaves: int, joins: int
) -> None:
    """Move a listed row from one cluster (-1: none) to another."""
    first, middle, last = rare_first(table, listed, r)
    for at in range(first, middle):
        start = get(listed.start, at)
        prefetch(sums.owner, start - table.postings)
    for at in range(middle, last):
        _join(sums, get(listed.start, at) + joins, get(listed.value, at))
    for at in range(middle, last if leaves >= 0 else middle):
        _leave(sums, get(listed.start, at) + leaves, get(listed.value, at))
    for at in range(first, middle):
        start, value = get(listed.start, at), get(listed.value, at)
        if leaves >= 0:
            place = find_posting(table, sums.owner, start, leaves)[0]
            if not _leave(sums, place, value):
                _drop_posting(sums, table, start, place)
        place, added = find_or_add(table, sums.owner, start, joins)
        store(sums.counts, start - 1, get(sums.counts, start - 1) | added)
        _join(sums, place, value)


@kernel
def move_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    sums: SparseSums,
    labels: Array,
    counted: Array,
    squares: Array,
    parts: Array,
    touched: Array,
    moved: Array,
    listed: Entries,
) -> int:
    """Move each row from the cluster it is counted in (-1: none) to its label's. Return how many.

    A task is the range of terms from `parts[t]` to `parts[t + 1]`. `squares` holds |x|^2 for each
    row of the matrix. `touched` is as in `list_row`. `moved` is a thread's int64 scratch.
    """
    moves = 0
    while True:
        part, end = claim(queue)
        if part >= end:
            return moves
        terms, first = (get(parts, part), get(parts, part + 1)), 0
        while first < labels.size and not stopped(queue):
            first, count = list_moves(labels, counted, first, labels.size, moved)
            moves, size = moves + (count if part == 0 else 0), 0
            for at in range(count):
                i, coming = get(moved, at), get(moved, minimum(at + 2, count - 1))
                w, full = weight(rows, i), False
                if w != 0:
                    full = list_row(
                        rows,
                        i,
                        coming,
                        w * unit(rows, i),
                        table,
                        terms,
                        touched,
                        listed,
                        size,
                    )
                    size += 1
                if w != 0 and part == 0:
                    square = get(squares, source(rows, i)) * squared(unit(rows, i))
                    book_move(sums.ledger, get(counted, i), get(labels, i), w, square)
                if full or at + 1 == count:
                    for r in range(size):
                        if r + 1 < size:
                            _prefetch_move(table, sums, listed, r + 1, counted, labels)
                        row = get(listed.row, r)
                        _apply(table, sums, listed, r, get(counted, row), get(labels, row))
                    size = 0


@kernel
def clear_sparse(table: TermTable, sums: SparseSums, terms: Array, cleared: Array) -> None:
    """Empty the sums of the clusters that are flagged in `cleared`."""
    for term in terms:
        start = get(table.start, term)
        if start < table.postings:
            for j in range(cleared.size):
                if get(cleared, j):
                    store(sums.totals, start + j, 0.0)
                    store(sums.counts, start + j, 0)
        else:
            for place in range(list_end(table, sums.owner, start) - 1, start - 1, -1):
                if get(cleared, get(sums.owner, place - table.postings)):
                    _drop_posting(sums, table, start, place)
