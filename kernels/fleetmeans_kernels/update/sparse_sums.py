"""The sums of sparse rows, kept by difference and laid out like the `TermTable`.

Threads own terms, and each entry takes its moves in row order, so no thread count changes
a bit. An entry counts its rows, and vanishes without residue when the last one leaves. A term is
then in no more clusters than rows, which is all the room that its posting list needs.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable, find_or_add, find_posting, list_end
from fleetmeans_kernels.data.rows import SparseRows, source, unit, weight
from fleetmeans_kernels.runtime.cpu import ENTRIES_AHEAD, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import (
    get,
    minimum,
    prefetch,
    reinterpret,
    squared,
    store,
)
from fleetmeans_kernels.update.entries import (
    Listing,
    Round,
    add_to_round,
    finish_round,
    list_entries,
    listed_entry,
    move_of,
)
from fleetmeans_kernels.update.ledger import book_move, list_moves


class SparseSums(NamedTuple):
    """Each cluster's sum, in the places that `TermTable.start` gives."""

    owner: Array  # like the table's
    totals: Array  # float64
    counts: Array  # int32: the rows in each total; before a list, whether its owners have changed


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
def _move_in_lines(sums: SparseSums, own: Listing, order: Array, count: int) -> None:
    for at in range(count):
        start, _, leaves, joins = listed_entry(
            own, get(order, minimum(at + ENTRIES_AHEAD, count - 1))
        )
        prefetch(sums.totals, start + joins)
        prefetch(sums.counts, start + joins)
        if leaves >= 0:
            prefetch(sums.totals, start + leaves)
            prefetch(sums.counts, start + leaves)
        start, value, leaves, joins = listed_entry(own, get(order, at))
        _join(sums, start + joins, value)
        if leaves >= 0:
            _leave(sums, start + leaves, value)


@inlined
def _move_in_lists(
    table: TermTable, sums: SparseSums, own: Listing, order: Array, count: int
) -> None:
    for at in range(count):
        start = listed_entry(own, get(order, minimum(at + ENTRIES_AHEAD, count - 1)))[0]
        prefetch(sums.owner, start - table.postings)
        prefetch(sums.totals, start)
        prefetch(sums.counts, start)
        start, value, leaves, joins = listed_entry(own, get(order, at))
        if leaves >= 0:
            place = find_posting(table, sums.owner, start, leaves)[0]
            if not _leave(sums, place, value):
                _drop_posting(sums, table, start, place)
        place, added = find_or_add(table, sums.owner, start, joins)
        store(sums.counts, start - 1, get(sums.counts, start - 1) | added)
        _join(sums, place, value)


@kernel
def apply_sparse_moves(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    work: Round,
    sums: SparseSums,
    touched: Array,
    own: Listing,
) -> None:
    """Move a round's entries between the sums, and flag their terms, if there are flags.

    The queue counts parts.
    """
    while True:
        parts, r = claim(queue), 0
        if parts[0] >= parts[1]:
            return
        while r < get(work.size, 0):
            r, (lines, lists) = list_entries(rows, table, work, r, parts, own)
            for at in range(lines + lists if touched.size else 0):
                store(touched, get(own.term, at), 1)
            _move_in_lines(sums, own, own.order[0], lines)
            _move_in_lists(table, sums, own, own.order[1], lists)


@kernel
def move_sparse(
    queue: Array,
    rows: SparseRows,
    ledger: Array,
    labels: Array,
    counted: Array,
    squares: Array,
    work: Round,
    apply: Array,
    moved: Array,
) -> int:
    """Move each row from the cluster it is counted in (-1: none) to its label's. Return how many.

    `apply` is the job of a round. `squares` holds |x|^2 for each row of the matrix, and `moved`
    is int64 scratch.
    """
    first = moves = filled = 0
    while first < labels.size:
        first, count = list_moves(labels, counted, first, labels.size, moved)
        moves += count
        for at in range(count):
            i, coming = (
                get(moved, at),
                source(rows, get(moved, minimum(at + ROWS_AHEAD, count - 1))),
            )
            prefetch(rows.starts, coming)
            prefetch(squares, coming)
            leaves, joins, w, factor = (
                get(counted, i),
                get(labels, i),
                weight(rows, i),
                unit(rows, i),
            )
            store(counted, i, joins)
            if w != 0:
                book_move(ledger, leaves, joins, w, get(squares, source(rows, i)) * squared(factor))
                filled = add_to_round(work, rows, i, w * factor, move_of(leaves, joins), filled)
            if filled < 0:
                if not finish_round(queue, work, apply):
                    return moves
                filled = 0
    finish_round(queue, work, apply)
    return moves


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
