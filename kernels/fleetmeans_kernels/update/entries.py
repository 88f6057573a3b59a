"""Listing the entries of some sparse rows, so that each term can belong to one thread.

The rows that have moved are collected in batches, the *rounds*, and the terms are cut into ranges,
the *parts*. Every thread reads all terms of a round, a vector at a time, and lists the entries of
its own parts for itself. Between cores that share no cache, handing lists over would cost more than
the sums do. A thread works through its list in the rows' order, in short loops whose misses of the
cache overlap.

A term has a line in the table if its `start` is below `table.postings`, and else a posting list.
`append_bits(mask, first, out, end)` appends `first + b` to `out` for each set bit b, and returns
the new end.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, load_first, prefetch_entry
from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import SPAN, append_bits, first_bits

#: The most rows in a round.
ROUND_ROWS = 1 << 14
#: Entries with which a round is full, even if it has fewer rows.
ROUND_ENTRIES = 1 << 18
#: Entries that a thread lists at a time, besides those of one more row.
LISTED_ENTRIES = 1024
#: The most parts.
MAX_PARTS = 32
#: A move is one int64: the cluster that the row joins in this many low bits, and above them the
#: cluster that it leaves, or -1.
CLUSTER_BITS = 32

# The columns of `Round.rows`.
#: The index of the row's first entry in the matrix.
FIRST = 0
#: The end of its entries.
LAST = 1
#: The bits of the float64 that its values are multiplied by.
FACTOR = 2
#: Its move.
MOVE = 3
#: The number of columns.
ROW_FIELDS = 4


class Round(NamedTuple):
    """Some rows that have moved, and whose entries are still to be moved between the sums."""

    rows: Array  # (room, ROW_FIELDS) int64
    size: Array  # (1,) int64: how many rows there are
    cuts: Array  # (parts + 1,) int64: the first term of each part, and then d


class Listing(NamedTuple):
    """The entries that one thread has listed. All arrays have the same length."""

    term: Array  # int64: each entry's term
    start: Array  # int64: the offset at which that term's cells begin in the table
    value: Array  # float64: the entry's value times its row's factor
    move: Array  # int64: its row's move
    in_lines: Array  # int64: the positions in this listing of the entries whose terms have lines
    in_lists: Array  # int64: the positions of the entries whose terms have posting lists


@inlined
def _in_range(rows: SparseRows, first: int, last: int, terms: tuple[int, int], ahead: int) -> int:
    """Return a mask of the entries whose terms are in a range. Bit b stands for entry `first + b`.

    `terms` is the least and the greatest term of the range. The mask covers SPAN entries at most,
    and none from `last` on. Entry `e + ahead` is prefetched while entry e is read.
    """
    least, most = terms
    no_terms = vector.zeros_for(rows.terms)
    mask = 0
    for entry in range(first, vector.minimum(first + SPAN, last), LANES):
        prefetch_entry(rows, entry + ahead)
        prefetch_entry(rows, entry + ahead + LANES // 2)
        found = load_first(rows.terms, entry, last - entry, no_terms)
        lanes = vector.at_most(least, found) & vector.at_most(found, most)
        mask |= lanes << (entry - first)
    return mask & first_bits(last - first)


@inlined
def _list_row(
    rows: SparseRows,
    table: TermTable,
    round_: Round,
    position: int,
    terms: tuple[int, int],
    listing: Listing,
    count: int,
) -> int:
    """Write some of a row's entries to `listing`, from position `count` on. Return the new count.

    The row is the round's at `position`. The entries are those whose terms are from the first to
    the second of `terms`, both included.
    """
    at = position * ROW_FIELDS
    first = vector.get(round_.rows, at + FIRST)
    last = vector.get(round_.rows, at + LAST)
    factor = vector.reinterpret(vector.get(round_.rows, at + FACTOR), np.float64)
    move = vector.get(round_.rows, at + MOVE)
    coming = vector.minimum(position + ROWS_AHEAD, vector.get(round_.size, 0) - 1)
    ahead = vector.get(round_.rows, coming * ROW_FIELDS + FIRST) - first
    for span_start in range(first, last, SPAN):
        mask = _in_range(rows, span_start, last, terms, ahead)
        while mask:
            entry = span_start + vector.lowest_bit(mask)
            mask &= mask - 1  # clears the lowest set bit
            term = vector.get(rows.terms, entry)
            vector.store(listing.term, count, term)
            vector.store(listing.start, count, vector.get(table.start, term))
            vector.store(listing.value, count, vector.get_f64(rows.values, entry) * factor)
            vector.store(listing.move, count, move)
            count += 1
    return count


@inlined
def list_entries(
    rows: SparseRows,
    table: TermTable,
    round_: Round,
    position: int,
    parts: tuple[int, int],
    listing: Listing,
) -> tuple[int, int, int]:
    """Fill `listing` with the entries of a range of parts, from the round's row at `position` on.

    `parts` is the first part and the one after the last. It takes whole rows, until it has at least
    LISTED_ENTRIES or the round ends. Returns the position of the next row, and the lengths of
    `in_lines` and of `in_lists`.
    """
    first_part, end_part = parts
    terms = vector.get(round_.cuts, first_part), vector.get(round_.cuts, end_part) - 1
    count = 0
    while position < vector.get(round_.size, 0) and count < LISTED_ENTRIES:
        count = _list_row(rows, table, round_, position, terms, listing, count)
        position += 1
    in_lines = 0
    in_lists = 0
    for first in range(0, count, SPAN):  # 64 entries at a time, which fill one mask
        has_list = 0
        present = first_bits(count - first)
        for lane in range(0, SPAN, LANES):
            starts = vector.load(listing.start, first + lane)
            has_list |= vector.at_most(table.postings, starts) << lane
        in_lines = append_bits(~has_list & present, first, listing.in_lines, in_lines)
        in_lists = append_bits(has_list & present, first, listing.in_lists, in_lists)
    return position, in_lines, in_lists


@inlined
def listed_entry(listing: Listing, at: int) -> tuple[int, float, int, int]:
    """Return an entry's start, its value, the cluster it leaves (-1: none) and the one it joins."""
    move = vector.get(listing.move, at)
    leaves = move >> CLUSTER_BITS
    joins = move & ((1 << CLUSTER_BITS) - 1)
    return vector.get(listing.start, at), vector.get(listing.value, at), leaves, joins


@inlined
def add_to_round(
    round_: Round, rows: SparseRows, i: int, factor: float, leaves: int, joins: int
) -> int:
    """Append row i, times a factor, with the clusters that it leaves (-1: none) and joins.

    Returns how many entries the row has.
    """
    first, last = entries(rows, i)
    size = vector.get(round_.size, 0)
    at = size * ROW_FIELDS
    vector.store(round_.rows, at + FIRST, first)
    vector.store(round_.rows, at + LAST, last)
    vector.store(round_.rows, at + FACTOR, vector.reinterpret(factor, np.int64))
    vector.store(round_.rows, at + MOVE, leaves << CLUSTER_BITS | joins)
    vector.store(round_.size, 0, size + 1)
    return last - first


@inlined
def is_full(round_: Round, entry_count: int) -> bool:
    """Tell whether a round whose rows have `entry_count` entries in all is full."""
    return entry_count >= ROUND_ENTRIES or vector.get(round_.size, 0) == len(round_.rows)


@inlined
def finish_round(queue: Array, round_: Round, apply_round: Array) -> bool:
    """Run the job `apply_round`, and empty the round. Return False if the call was interrupted.

    That job moves the round's entries between the sums, on the threads of the running job `queue`.
    It is not run for an empty round.
    """
    goes_on = vector.get(round_.size, 0) == 0 or run_job(queue, apply_round)
    vector.store(round_.size, 0, 0)
    return goes_on
