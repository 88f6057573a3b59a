"""Listing the entries of some sparse rows, so that each term can belong to one thread.

The rows go through in *rounds*, and the terms are cut into ranges, the *parts*. Every thread
reads a round's terms, a vector at a time, and lists the entries of its own parts for itself.
Between cores that share no cache, handing lists over would cost more than the sums do. A thread
works through them in the rows' order, in short loops whose misses of the cache overlap.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, load_first, prefetch_entry
from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import SPAN, append_bits, first_bits, first_lanes

#: A round is full with so many rows, or with so many entries.
ROUND_ROWS = 1 << 14
ROUND_ENTRIES = 1 << 18
#: Entries that a thread lists at a time, besides those of one more row.
LISTED_ENTRIES = 1024
#: The most parts.
MAX_PARTS = 32
#: A picked entry is its number, with its row's place in the round above so many bits.
ENTRY_BITS = 44
#: The fields of a row in a round: its entries, the bits of what its values are multiplied by, and
#: the `move_of` its clusters.
FIRST, LAST, FACTOR, CLUSTERS, ROW_FIELDS = range(5)


class Round(NamedTuple):
    """The rows in hand."""

    rows: Array  # (room, ROW_FIELDS) int64
    size: Array  # (1,) int64: how many there are
    cuts: Array  # (parts + 1,) int64: the first term of each part, and then their end


class Listing(NamedTuple):
    """The entries that one thread has in hand."""

    term: Array  # (room,) int64: first the picked entries, and then their terms
    start: Array  # (room,) int64: the term's place in the table
    value: Array  # (room,) float64
    move: Array  # (room,) int64: the row's
    order: Array  # (2, room) int64: which of them have lines, and which have posting lists


@inlined
def move_of(leaves: int, joins: int) -> int:
    """Return the cluster that a row leaves (-1: none) and the one that it joins as one number."""
    return leaves << 32 | joins


@inlined
def _pick(rows: SparseRows, work: Round, r: int, parts: Any, picked: Array) -> tuple[int, int]:
    """Pick the entries of a range of parts, from row r on. Return the next row and their number."""
    least = vector.get(work.cuts, parts[0])
    most = vector.get(work.cuts, parts[1]) - 1
    no_terms = vector.splat(rows.terms.dtype.type(0))
    size = vector.get(work.size, 0)
    count = 0
    while r < size and count < LISTED_ENTRIES:
        first = vector.get(work.rows, r * ROW_FIELDS + FIRST)
        last = vector.get(work.rows, r * ROW_FIELDS + LAST)
        ahead = (
            vector.get(work.rows, vector.minimum(r + ROWS_AHEAD, size - 1) * ROW_FIELDS + FIRST)
            - first
        )
        for entry in range(first, last, LANES):
            prefetch_entry(rows, entry + ahead)
            prefetch_entry(rows, entry + ahead + LANES // 2)
            terms = load_first(rows.terms, entry, last - entry, no_terms)
            mask = (
                vector.at_most(least, terms)
                & vector.at_most(terms, most)
                & first_lanes(last - entry)
            )
            count = append_bits(mask, r << ENTRY_BITS | entry, picked, count)
        r += 1
    return r, count


@inlined
def list_entries(
    rows: SparseRows, table: TermTable, work: Round, r: int, parts: Any, own: Listing
) -> tuple[int, tuple[int, int]]:
    """Take the entries of a range of parts in hand, from the round's row r on.

    Returns the next row, and how many entries with lines and with lists there are.
    """
    r, count = _pick(rows, work, r, parts, own.term)
    lines = 0
    lists = 0
    for at in range(count):
        code = vector.get(own.term, at)
        row = (code >> ENTRY_BITS) * ROW_FIELDS
        entry = code & (1 << ENTRY_BITS) - 1
        term = vector.get(rows.terms, entry)
        factor = vector.reinterpret(vector.get(work.rows, row + FACTOR), np.float64)
        vector.store(own.term, at, term)
        vector.store(own.start, at, vector.get(table.start, term))
        vector.store(own.value, at, vector.get_f64(rows.values, entry) * factor)
        vector.store(own.move, at, vector.get(work.rows, row + CLUSTERS))
    for first in range(0, count, SPAN):
        mask = 0
        present = first_bits(count - first)
        for lane in range(0, SPAN, LANES):
            mask |= vector.at_most(table.postings, vector.load(own.start, first + lane)) << lane
        lines = append_bits(~mask & present, first, own.order[0], lines)
        lists = append_bits(mask & present, first, own.order[1], lists)
    return r, (lines, lists)


@inlined
def listed_entry(own: Listing, at: int) -> tuple[int, float, int, int]:
    """Return an entry's start, its value, the cluster it leaves (-1: none) and the one it joins."""
    move = vector.get(own.move, at)
    return vector.get(own.start, at), vector.get(own.value, at), move >> 32, move & 0xFFFFFFFF


@inlined
def finish_round(queue: Array, work: Round, apply: Array) -> bool:
    """Run the job that applies the round, and empty it. Return whether to go on."""
    going = vector.get(work.size, 0) == 0 or run_job(queue, apply)
    vector.store(work.size, 0, 0)
    return going


@inlined
def add_to_round(
    work: Round, rows: SparseRows, i: int, factor: float, move: int, filled: int
) -> int:
    """Put a row in a round of so many entries. Return how many it has then, or -1 if it is full."""
    first, last = entries(rows, i)
    size = vector.get(work.size, 0)
    for field, value in enumerate((first, last, vector.reinterpret(factor, np.int64), move)):
        vector.store(work.rows, size * ROW_FIELDS + field, value)
    vector.store(work.size, 0, size + 1)
    filled += last - first
    return -1 if filled >= ROUND_ENTRIES or size + 1 == len(work.rows) else filled
