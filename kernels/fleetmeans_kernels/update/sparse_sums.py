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
from fleetmeans_kernels.simd import vector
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
    vector.store(sums.counts, place, vector.get(sums.counts, place) + 1)
    vector.store(sums.totals, place, vector.get(sums.totals, place) + value)


@inlined
def _leave(sums: SparseSums, place: int, value: float) -> int:
    """Take a value out of a total, and return how many rows are left in it."""
    count = vector.get(sums.counts, place) - 1
    left = vector.reinterpret(vector.get(sums.totals, place) - value, np.int64)
    vector.store(sums.counts, place, count)
    vector.store(sums.totals, place, vector.reinterpret(left & -count >> 63, np.float64))
    return count


@inlined
def _drop_posting(sums: SparseSums, table: TermTable, start: int, place: int) -> None:
    """Close the gap with the list's last posting, and leave zeros behind that."""
    last = list_end(table, sums.owner, start) - 1
    vector.store(sums.owner, start - 1 - table.postings, last - start)
    vector.store(sums.counts, start - 1, 1)
    vector.store(sums.owner, place - table.postings, vector.get(sums.owner, last - table.postings))
    vector.store(sums.totals, place, vector.get(sums.totals, last))
    vector.store(sums.counts, place, vector.get(sums.counts, last))
    vector.store(sums.totals, last, 0.0)
    vector.store(sums.counts, last, 0)


@inlined
def _move_in_lines(sums: SparseSums, own: Listing, order: Array, count: int) -> None:
    for at in range(count):
        start, _, leaves, joins = listed_entry(
            own, vector.get(order, vector.minimum(at + ENTRIES_AHEAD, count - 1))
        )
        vector.prefetch(sums.totals, start + joins)
        vector.prefetch(sums.counts, start + joins)
        if leaves >= 0:
            vector.prefetch(sums.totals, start + leaves)
            vector.prefetch(sums.counts, start + leaves)
        start, value, leaves, joins = listed_entry(own, vector.get(order, at))
        _join(sums, start + joins, value)
        if leaves >= 0:
            _leave(sums, start + leaves, value)


@inlined
def _move_in_lists(
    table: TermTable, sums: SparseSums, own: Listing, order: Array, count: int
) -> None:
    for at in range(count):
        start = listed_entry(own, vector.get(order, vector.minimum(at + ENTRIES_AHEAD, count - 1)))[
            0
        ]
        vector.prefetch(sums.owner, start - table.postings)
        vector.prefetch(sums.totals, start)
        vector.prefetch(sums.counts, start)
        start, value, leaves, joins = listed_entry(own, vector.get(order, at))
        if leaves >= 0:
            place = find_posting(table, sums.owner, start, leaves)[0]
            if not _leave(sums, place, value):
                _drop_posting(sums, table, start, place)
        place, added = find_or_add(table, sums.owner, start, joins)
        vector.store(sums.counts, start - 1, vector.get(sums.counts, start - 1) | added)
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
        parts = claim(queue)
        r = 0
        if parts[0] >= parts[1]:
            return
        while r < vector.get(work.size, 0):
            r, (lines, lists) = list_entries(rows, table, work, r, parts, own)
            for at in range(lines + lists if touched.size else 0):
                vector.store(touched, vector.get(own.term, at), 1)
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
            i = vector.get(moved, at)
            coming = source(rows, vector.get(moved, vector.minimum(at + ROWS_AHEAD, count - 1)))
            vector.prefetch(rows.starts, coming)
            vector.prefetch(squares, coming)
            leaves = vector.get(counted, i)
            joins = vector.get(labels, i)
            w = weight(rows, i)
            factor = unit(rows, i)
            vector.store(counted, i, joins)
            if w != 0:
                book_move(
                    ledger,
                    leaves,
                    joins,
                    w,
                    vector.get(squares, source(rows, i)) * vector.squared(factor),
                )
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
        start = vector.get(table.start, term)
        if start < table.postings:
            for j in range(cleared.size):
                if vector.get(cleared, j):
                    vector.store(sums.totals, start + j, 0.0)
                    vector.store(sums.counts, start + j, 0)
        else:
            for place in range(list_end(table, sums.owner, start) - 1, start - 1, -1):
                if vector.get(cleared, vector.get(sums.owner, place - table.postings)):
                    _drop_posting(sums, table, start, place)
