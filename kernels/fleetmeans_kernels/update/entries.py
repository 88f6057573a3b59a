"""Sorting the entries of some sparse rows into buckets, so that each term belongs to one thread.

The rows go through in *rounds* of a few *segments*. One job sorts each segment's entries into
buckets: two for each *part* of the terms, one for lines and one for posting lists. Another works
through the buckets of each part in the rows' order, in short loops whose misses of the cache
overlap.
"""

from typing import NamedTuple

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_row
from fleetmeans_kernels.runtime.cpu import LANE_BITS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.runtime.queue import ITEMS, claim
from fleetmeans_kernels.simd.vector import get, get_f64, minimum, store

#: The most rows in a segment.
SEGMENT_MOVES = 1024
#: A segment is full with so many entries. It has room for those of one more row.
SEGMENT_ENTRIES = 4096


class Round(NamedTuple):
    """The rows in hand, and their entries in buckets."""

    row: Array  # (segments * SEGMENT_MOVES,) int64
    factor: Array  # float64, like `row`: what the row's values are multiplied by
    clusters: (
        Array  # int64, like `row`: the one it leaves, or -1, in the high half; the one it joins
    )
    sizes: Array  # (segments,) int64: the rows in each
    ends: Array  # (segments, 2 * parts) int32: where each bucket ends in its segment
    start: Array  # (segments, room) like the table's: of each entry's term
    value: Array  # (segments, room) float64
    move: Array  # (segments, room) int64: the `clusters` of its row


@inlined
def move_of(leaves: int, joins: int) -> int:
    """Return two clusters as one number."""
    return leaves << 32 | joins


@inlined
def clusters_of(move: int) -> tuple[int, int]:
    """Return the cluster that is left, or -1, and the one that is joined."""
    return move >> 32, move & 0xFFFFFFFF


@inlined
def _bucket_of(table: TermTable, start: int, buckets: int) -> int:
    mixed = (start >> LANE_BITS) * 0x9E3779B1 >> 16  # neighbors in the table stay together
    return mixed & (buckets - 2) | (start >= table.postings)


@kernel
def sort_entries(
    queue: Array, rows: SparseRows, table: TermTable, work: Round, touched: Array, starts: Array
) -> None:
    """Fill the buckets of the segments that the queue counts. `starts` is scratch for one.

    Flags the terms in `touched`, unless it is empty.
    """
    buckets, room = work.ends.shape[1], work.start.shape[1]
    while True:
        segment, end = claim(queue)
        if segment >= end:
            return
        ends, first, count = work.ends[segment], segment * SEGMENT_MOVES, 0
        last = first + get(work.sizes, segment)
        for bucket in range(buckets):
            store(ends, bucket, 0)
        for r in range(first, last):
            prefetch_row(rows, get(work.row, minimum(r + 4, last - 1)))
            begin, stop = entries(rows, get(work.row, r))
            for entry in range(begin, stop):
                term = get(rows.terms, entry)
                store(starts, count, get(table.start, term))
                count += 1
                if touched.size:
                    store(touched, term, 1)
        for at in range(count):
            bucket = _bucket_of(table, get(starts, at), buckets)
            store(ends, bucket, get(ends, bucket) + 1)
        count = 0
        for bucket in range(buckets):
            size = get(ends, bucket)
            store(ends, bucket, count)
            count += size
        count = 0
        for r in range(first, last):
            (begin, stop), factor, move = (
                entries(rows, get(work.row, r)),
                get(work.factor, r),
                get(work.clusters, r),
            )
            for entry in range(begin, stop):
                start = get(starts, count)
                bucket, count = _bucket_of(table, start, buckets), count + 1
                place = get(ends, bucket)
                store(ends, bucket, place + 1)
                store(work.start, segment * room + place, start)
                store(work.value, segment * room + place, get_f64(rows.values, entry) * factor)
                store(work.move, segment * room + place, move)


@inlined
def bucket_range(work: Round, segment: int, bucket: int) -> tuple[int, int]:
    """Return where a bucket's entries start and end."""
    at, base = segment * work.ends.shape[1] + bucket, segment * work.start.shape[1]
    return base + (get(work.ends, at - 1) if bucket else 0), base + get(work.ends, at)


@inlined
def finish_round(queue: Array, work: Round, sort: Array, apply: Array, segments: int) -> bool:
    """Run both jobs for the first so many segments, and empty them. Return whether to go on."""
    store(sort, ITEMS, segments)
    going = get(work.sizes, 0) == 0 or (run_job(queue, sort) and run_job(queue, apply))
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
