"""The sums of sparse rows, kept by difference and laid out like the `TermTable`.

Each term belongs to one thread, and each total takes its moves in row order, so the number of
threads changes no bit. A total counts its rows, and becomes exactly zero when the last one leaves.
A term is then in no more clusters than rows, which is all the room that its posting list needs.

A term's cells begin at the offset `table.start[term]`: a line if that is below `table.postings`,
and else a posting list. `owner[offset - postings]` is a posting's center or, for the cell before a
list, its length.

A *round* is a batch of rows that have moved, and a *part* is a range of terms. `list_entries` fills
a thread's `listing` with some of a round's entries in its parts, already weighted.
`listing.in_lines` and `in_lists` are the positions there of those whose terms have lines and lists.
For each, `listed_entry` gives the term's start, the value, and the clusters that it leaves (-1:
none) and joins.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable, find_or_add, find_posting, list_end
from fleetmeans_kernels.data.rows import SparseRows, source, unit, weight
from fleetmeans_kernels.runtime.cpu import ENTRIES_AHEAD, ROWS_AHEAD
from fleetmeans_kernels.runtime.flexible import Owners
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.entries import (
    Listing,
    Round,
    add_to_round,
    finish_round,
    is_full,
    list_entries,
    listed_entry,
)
from fleetmeans_kernels.update.ledger import enter_move, list_moves


class SparseSums(NamedTuple):
    """Each cluster's sum. A term's line or list begins at the offset in `TermTable.start`."""

    owner: Owners  # the lists' centers and lengths, up to date with the rows that have moved
    totals: Array  # float64: the weighted sum of a cluster's values for a term
    counts: Array  # int32: the rows in each total; before a list, whether its owners have changed


class Membership(NamedTuple):
    """The cluster that each row is to be summed in, and the one that it is summed in now."""

    labels: Array  # (n,) int32
    counted: Array  # (n,) int32; -1 for a row that is in no sum
    moved: Array  # int64 scratch, for some of the rows in which the two differ


@inlined
def _join(sums: SparseSums, offset: int, value: float) -> None:
    """Add a row's value to a total."""
    vector.store(sums.counts, offset, vector.get(sums.counts, offset) + 1)
    vector.store(sums.totals, offset, vector.get(sums.totals, offset) + value)


@inlined
def _leave(sums: SparseSums, offset: int, value: float) -> int:
    """Take a row's value out of a total. Return how many rows are left; with none, it is zero."""
    count = vector.get(sums.counts, offset) - 1
    bits = vector.reinterpret(vector.get(sums.totals, offset) - value, np.int64)
    kept_bits = -count >> 63  # all bits if a row is left, and else none, which saves a branch
    vector.store(sums.counts, offset, count)
    vector.store(sums.totals, offset, vector.reinterpret(bits & kept_bits, np.float64))
    return count


@inlined
def drop_posting(sums: SparseSums, table: TermTable, start: int, offset: int) -> None:
    """Remove the posting at `offset` from the list at `start`, and flag its owners as changed.

    The list's last posting fills the gap, and leaves zeros behind.
    """
    last = list_end(table, sums.owner, start) - 1
    vector.store(sums.owner, start - 1 - table.postings, last - start)
    vector.store(sums.counts, start - 1, 1)
    vector.store(sums.owner, offset - table.postings, vector.get(sums.owner, last - table.postings))
    vector.store(sums.totals, offset, vector.get(sums.totals, last))
    vector.store(sums.counts, offset, vector.get(sums.counts, last))
    vector.store(sums.totals, last, 0.0)
    vector.store(sums.counts, last, 0)


@inlined
def _move_in_lines(sums: SparseSums, listing: Listing, count: int) -> None:
    """Move the first `count` entries of `listing.in_lines` between their clusters' totals."""
    for at in range(count):
        coming = vector.get(listing.in_lines, vector.minimum(at + ENTRIES_AHEAD, count - 1))
        start, _, leaves, joins = listed_entry(listing, coming)
        vector.prefetch(sums.totals, start + joins)
        vector.prefetch(sums.counts, start + joins)
        if leaves >= 0:
            vector.prefetch(sums.totals, start + leaves)
            vector.prefetch(sums.counts, start + leaves)
        start, value, leaves, joins = listed_entry(listing, vector.get(listing.in_lines, at))
        _join(sums, start + joins, value)
        if leaves >= 0:
            _leave(sums, start + leaves, value)


@inlined
def _move_in_lists(table: TermTable, sums: SparseSums, listing: Listing, count: int) -> None:
    """Move the first `count` entries of `listing.in_lists`, adding and dropping postings."""
    for at in range(count):
        coming = vector.get(listing.in_lists, vector.minimum(at + ENTRIES_AHEAD, count - 1))
        start = vector.get(listing.start, coming)
        vector.prefetch(sums.owner, start - table.postings)
        vector.prefetch(sums.totals, start)
        vector.prefetch(sums.counts, start)
        start, value, leaves, joins = listed_entry(listing, vector.get(listing.in_lists, at))
        if leaves >= 0:
            offset, _ = find_posting(table, sums.owner, start, leaves)
            if _leave(sums, offset, value) == 0:
                drop_posting(sums, table, start, offset)
        offset, is_new = find_or_add(table, sums.owner, start, joins)
        # A new posting flags the list's owners as changed. The `|` saves a branch.
        vector.store(sums.counts, start - 1, vector.get(sums.counts, start - 1) | is_new)
        _join(sums, offset, value)


@kernel
def apply_sparse_moves(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    round_: Round,
    sums: SparseSums,
    touched: Array,
    listing: Listing,
) -> None:
    """Move the entries of a round's rows between the sums. The queue counts the round's parts.

    Their terms are flagged in `touched`, (d,) uint8, unless that is empty. `listing` is a thread's
    scratch.
    """
    for first, last in claims(queue):
        position = 0
        while position < vector.get(round_.size, 0):
            position, in_lines, in_lists = list_entries(
                rows, table, round_, position, (first, last), listing
            )
            if touched.size:
                for at in range(in_lines + in_lists):
                    vector.store(touched, vector.get(listing.term, at), 1)
            _move_in_lines(sums, listing, in_lines)
            _move_in_lists(table, sums, listing, in_lists)


@kernel
def move_sparse(
    queue: Array,
    rows: SparseRows,
    squares: Array,
    membership: Membership,
    ledger: Array,
    round_: Round,
    apply_round: Array,
) -> int:
    """Move each row from the cluster it is counted in to its label's. Return how many rows move.

    One thread updates `counted` and the ledger, and fills rounds. For each round it runs the job
    `apply_round`, a bound `apply_sparse_moves`. `squares` has |x|^2 for each row of the matrix.
    `queue` is not claimed from: it only lends its threads to that job. A row of weight zero counts
    as moved, but enters no sum.
    """
    labels, counted, moved = membership
    first = 0
    moves = 0
    entry_count = 0  # in the round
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
            if w == 0:
                continue
            square = vector.get(squares, source(rows, i)) * vector.squared(factor)
            enter_move(ledger, leaves, joins, w, square)
            entry_count += add_to_round(round_, rows, i, w * factor, leaves, joins)
            if is_full(round_, entry_count):
                if not finish_round(queue, round_, apply_round):  # interrupted
                    return moves
                entry_count = 0
    finish_round(queue, round_, apply_round)
    return moves


@kernel
def clear_sparse(table: TermTable, sums: SparseSums, terms: Array, cleared: Array) -> None:
    """Empty the sums of the clusters that are flagged in `cleared`, (k,), for all the `terms`."""
    for term in terms:
        start = vector.get(table.start, term)
        if start < table.postings:
            for j in range(cleared.size):
                if vector.get(cleared, j):
                    vector.store(sums.totals, start + j, 0.0)
                    vector.store(sums.counts, start + j, 0)
        else:  # backwards, since the last posting fills each gap
            for offset in range(list_end(table, sums.owner, start) - 1, start - 1, -1):
                if vector.get(cleared, vector.get(sums.owner, offset - table.postings)):
                    drop_posting(sums, table, start, offset)
