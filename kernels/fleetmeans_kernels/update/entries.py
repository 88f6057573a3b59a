"""Listing the entries of some sparse rows, so that each term can belong to one thread.

The rows go through in *rounds* of a few *segments*. One job lists each segment's entries, with a
*tag* for each: the *part* that its term belongs to, and whether that has a line or a posting list.
Another job gives each part to a thread. That picks its entries by the tags, 64 at a time, and works
through them in the rows' order, in short loops whose misses of the cache overlap.
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_row
from fleetmeans_kernels.runtime.cpu import LANE_BITS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.runtime.queue import ITEMS, claim
from fleetmeans_kernels.simd.masks import append_bits
from fleetmeans_kernels.simd.vector import (
    differs,
    get,
    get_f64,
    load_line,
    minimum,
    per_line,
    reinterpret,
    store,
    zeros_like,
)

#: The most rows in a segment.
SEGMENT_MOVES = 1024
#: A segment is full with so many entries. It has room for those of one more row.
SEGMENT_ENTRIES = 4096


#: The fields of a listed entry: its term's start, the bits of its value, and its row's `clusters`.
START, VALUE, MOVE, FIELDS = range(4)
#: The most parts. The highest tag follows a segment's entries.
MAX_PARTS, NO_TAG = 64, 255


class Round(NamedTuple):
    """The rows in hand, and their entries."""

    row: Array  # (segments * SEGMENT_MOVES,) int64
    factor: Array  # float64, like `row`: what the row's values are multiplied by
    clusters: (
        Array  # int64, like `row`: the one it leaves, or -1, in the high half; the one it joins
    )
    sizes: Array  # (segments,) int64: the rows in each
    ends: Array  # (segments,) int64: the entries in each
    tags: Array  # (segments, room) uint8
    listed: Array  # (segments, room, FIELDS) int64
    parts: int  # a power of two


@inlined
def move_of(leaves: int, joins: int) -> int:
    """Return two clusters as one number."""
    return leaves << 32 | joins


@kernel
def list_entries(
    queue: Array, rows: SparseRows, table: TermTable, work: Round, touched: Array
) -> None:
    """List the entries of the segments that the queue counts. Flag their terms, given flags."""
    room, mask = work.tags.shape[1], 2 * work.parts - 2
    while True:
        segment, end = claim(queue)
        if segment >= end:
            return
        first, at = segment * SEGMENT_MOVES, segment * room
        last = first + get(work.sizes, segment)
        for r in range(first, last):
            prefetch_row(rows, get(work.row, minimum(r + 4, last - 1)))
            (begin, stop), factor, move = (
                entries(rows, get(work.row, r)),
                get(work.factor, r),
                get(work.clusters, r),
            )
            for entry in range(begin, stop):
                term = get(rows.terms, entry)
                start = get(table.start, term)
                mixed = (start >> LANE_BITS) * 0x9E3779B1 >> 16  # neighbors stay together
                store(work.tags, at, mixed & mask | (start >= table.postings))
                store(work.listed, at * FIELDS + START, start)
                store(
                    work.listed,
                    at * FIELDS + VALUE,
                    reinterpret(get_f64(rows.values, entry) * factor, np.int64),
                )
                store(work.listed, at * FIELDS + MOVE, move)
                at += 1
                if touched.size:
                    store(touched, term, 1)
        store(work.ends, segment, at - segment * room)
        store(work.tags, at, zeros_like(load_line(work.tags, 0)) + NO_TAG)


@inlined
def pick_entries(work: Round, segment: int, tag: int, out: Array) -> int:
    """List where in `listed` a segment's entries with a tag are, and count them."""
    first, count = segment * work.tags.shape[1], 0
    for at in range(first, first + get(work.ends, segment), per_line(work.tags)):
        count = append_bits(~differs(load_line(work.tags, at), tag), at, out, count)
    return count


@inlined
def listed_entry(work: Round, at: int) -> tuple[int, float, int, int]:
    """Return an entry's start, its value, the cluster it leaves (-1: none) and the one it joins."""
    move, value = (
        get(work.listed, at * FIELDS + MOVE),
        reinterpret(get(work.listed, at * FIELDS + VALUE), np.float64),
    )
    return get(work.listed, at * FIELDS + START), value, move >> 32, move & 0xFFFFFFFF


@inlined
def finish_round(queue: Array, work: Round, listing: Array, apply: Array, segments: int) -> bool:
    """Run both jobs for the first so many segments, and empty them. Return whether to go on."""
    store(listing, ITEMS, segments)
    going = get(work.sizes, 0) == 0 or (run_job(queue, listing) and run_job(queue, apply))
    for segment in range(segments):
        store(work.sizes, segment, 0)
    return going


@inlined
def add_to_round(
    work: Round, rows: SparseRows, i: int, factor: float, move: int, segment: int, filled: int
) -> tuple[int, int]:
    """Put a row in the segment in hand, which has so many entries. Return both as they are then.

    The segment has room for any row. If it no longer has, the next one is taken in hand.
    """
    (first, last), size = entries(rows, i), get(work.sizes, segment)
    store(work.row, segment * SEGMENT_MOVES + size, i)
    store(work.factor, segment * SEGMENT_MOVES + size, factor)
    store(work.clusters, segment * SEGMENT_MOVES + size, move)
    store(work.sizes, segment, size + 1)
    filled += last - first
    is_full = filled >= SEGMENT_ENTRIES or size + 1 == SEGMENT_MOVES
    return segment + is_full, 0 if is_full else filled
