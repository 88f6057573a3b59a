"""The sums of dense rows, kept by difference in an order that no thread count changes.

Rows are cut into fixed *chunks*, each with sums of its own, and a sum takes its moves in row order.
Sums are of x - anchor, a point near the cluster, so that a large offset costs no digits.

A *move* is a row that leaves or joins one cluster, so a row that changes its cluster makes two.
Each chunk is cut into *segments* of rows, and the clusters into *parts*: cluster j is in part
j % parts, where `parts` is a power of two. A first job lists the moves of each segment, sorted by
part. A second gives each part of each chunk to one thread.

A move's *direction* is LEAVES (0) or JOINS (1). `counted`, (n,), is the cluster that each row is
summed in, or -1. Under the cosine metric, x is a row times its unit.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.rows import DenseRows, load_first, source, unit, weight
from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined, inlined_per_dtype
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.ledger import JOINS, LEAVES, LEDGER, enter_row, list_moves

#: A listed move is a uint32. From the lowest bit up it has JOINS or LEAVES in one bit, the row's
#: position in its segment in this many bits, and j // parts in the rest.
ROW_BITS = 14
#: The most rows in a segment.
SEGMENT_ROWS = 1 << ROW_BITS
#: The most clusters in a part.
PART_CLUSTERS = 1 << (31 - ROW_BITS)
#: Features that are added at a time. Sums are padded to a multiple of this.
VECTOR_FEATURES = LANES // 2

# The columns of a move that has been unpacked.
_ROW = 0
_CLUSTER = 1
_DIRECTION = 2
#: The number of those columns.
MOVE_FIELDS = 3


class DenseSums(NamedTuple):
    """Each chunk's share of each cluster."""

    totals: Array  # (chunks, k, padded d) float64: the weighted sum of x - anchor
    ledger: Array  # (chunks, k, LEDGER) float64. LEDGER is 8, so a cluster's is half a vector
    anchors: Array  # (k, d)


class Moves(NamedTuple):
    """The moves of all segments. A segment whose first row is r has its moves from 2 r on."""

    moves: Array  # (2 n,) uint32
    ends: Array  # (segments, parts) int32: where each part's moves end, counted from 2 r


@inlined
def _first_row(listed: Moves, segment: int) -> int:
    """Return the first row of a segment. The segments share the n rows evenly."""
    n = listed.moves.size // 2
    return n * segment // len(listed.ends)


@inlined
def _find_part_starts(labels: Array, counted: Array, moved: Array, starts: Array) -> None:
    """Write to `starts`, (parts,), where each part's moves begin, if the rows in `moved` move."""
    mask = starts.size - 1
    for part in range(starts.size):
        vector.store(starts, part, 0)
    if starts.size == 1:
        return
    for at in range(moved.size):  # count each part's moves
        leaves = vector.get(counted, vector.get(moved, at))
        joins = vector.get(labels, vector.get(moved, at))
        # A row that is in no sum yet leaves none. Adding the Boolean saves a branch.
        vector.store(starts, leaves & mask, vector.get(starts, leaves & mask) + (leaves >= 0))
        vector.store(starts, joins & mask, vector.get(starts, joins & mask) + 1)
    start = 0
    for part in range(starts.size):
        size = vector.get(starts, part)
        vector.store(starts, part, start)
        start += size


@inlined
def _append_move(listed: Moves, ends: Array, first: int, i: int, j: int, direction: int) -> None:
    """List that row i JOINS or LEAVES cluster j, and advance the end of the cluster's part.

    `ends` is to become the segment's row of `listed.ends`, and `first` is its first row.
    """
    part = j & (ends.size - 1)
    within_part = j >> vector.lowest_bit(ends.size)
    move = (within_part << ROW_BITS | (i - first)) << 1 | direction
    vector.store(listed.moves, 2 * first + vector.get(ends, part), move)
    vector.store(ends, part, vector.get(ends, part) + 1)


@kernel
def list_dense_moves(
    queue: Array, labels: Array, counted: Array, listed: Moves, moved: Array, ends: Array
) -> int:
    """List the moves of each row from the cluster it is counted in (-1: none) to its label's.

    Brings `counted` up to date, and returns how many rows move. The queue counts segments. A
    thread's scratch is `moved`, int64 for the rows of one, and `ends`, (parts,) int32. Counting in
    `listed.ends` itself would make the threads write to the same cache lines at every move.
    """
    moves = 0
    for begin, end in claims(queue):
        for segment in range(begin, end):
            first = _first_row(listed, segment)
            # This writes to `moved` the segment's rows whose label is not their `counted`.
            _, count = list_moves(labels, counted, first, _first_row(listed, segment + 1), moved)
            _find_part_starts(labels, counted, moved[:count], ends)
            for at in range(count):
                i = vector.get(moved, at)
                if vector.get(counted, i) >= 0:
                    _append_move(listed, ends, first, i, vector.get(counted, i), LEAVES)
                _append_move(listed, ends, first, i, vector.get(labels, i), JOINS)
                vector.store(counted, i, vector.get(labels, i))
            for part in range(ends.size):
                vector.store(listed.ends, segment * ends.size + part, vector.get(ends, part))
            moves += count
    return moves


@inlined
def _add_gaps(totals: Array, at: int, gaps: Any, w: float, squares: Any) -> Any:
    """Add w * gaps to a vector of the totals at offset `at`. Return squares + gaps^2.

    `gaps` is a vector of some features of x - anchor.
    """
    vector.store(totals, at, vector.multiply_add(gaps, w, vector.load_like(totals, at, gaps)))
    return vector.multiply_add(gaps, gaps, squares)


@inlined_per_dtype
def _add_row(
    sums: DenseSums, at: int, j: int, x: Array, starts: tuple[int, int], factor: float, w: float
) -> float:
    """Add w * gaps to the totals from offset `at` on, and return |gaps|^2.

    `starts` has the offsets in the matrix `x` of a row, and of a later one that is prefetched. The
    gaps are that row times `factor`, less anchor j.
    """
    d = x.shape[1]
    row, later = starts
    zeros = vector.zeros_like(vector.load_half(sums.totals, 0))
    squares = zeros
    whole = d & -VECTOR_FEATURES  # d, rounded down to whole vectors
    for f in range(0, whole, VECTOR_FEATURES):
        vector.prefetch(x, later + f)
        gaps = vector.load_like(x, row + f, zeros) * factor
        gaps -= vector.load_like(sums.anchors, j * d + f, zeros)
        squares = _add_gaps(sums.totals, at + f, gaps, w, squares)
    vector.prefetch(x, later + whole)
    vector.prefetch(x, later + whole + VECTOR_FEATURES - 1)
    if whole < d:
        gaps = load_first(x, row + whole, d - whole, zeros) * factor
        gaps -= load_first(sums.anchors, j * d + whole, d - whole, zeros)
        squares = _add_gaps(sums.totals, at + whole, gaps, w, squares)
    return vector.total(squares)


@inlined
def _unpack_moves(
    listed: Moves, part: int, segment: int, done: int, end_segment: int, unpacked: Array
) -> tuple[int, int, int]:
    """Fill `unpacked` with a part's moves, until it is full or `end_segment` is reached.

    It begins in `segment`, after the `done` moves that have been unpacked before. Returns the
    `segment` and the `done` to go on with, and how many moves it has written.
    """
    parts = listed.ends.shape[1]
    part_bits = vector.lowest_bit(parts)
    count = 0
    while segment < end_segment:
        first_row = _first_row(listed, segment)
        start = vector.get(listed.ends, segment * parts + part - 1) if part else 0
        size = vector.get(listed.ends, segment * parts + part) - start
        for _ in range(vector.minimum(size - done, len(unpacked) - count)):
            move = vector.get(listed.moves, 2 * first_row + start + done)
            position = (move >> 1) & (SEGMENT_ROWS - 1)
            within_part = move >> (ROW_BITS + 1)
            vector.store(unpacked, count * MOVE_FIELDS + _ROW, first_row + position)
            vector.store(unpacked, count * MOVE_FIELDS + _CLUSTER, within_part << part_bits | part)
            vector.store(unpacked, count * MOVE_FIELDS + _DIRECTION, move & 1)
            done += 1
            count += 1
        if done < size:
            break
        segment += 1
        done = 0
    return segment, done, count


@inlined
def _apply_moves(sums: DenseSums, chunk: int, rows: DenseRows, unpacked: Array, count: int) -> None:
    """Apply the first `count` unpacked moves to a chunk's totals and ledger."""
    _, k, width = sums.totals.shape
    for at in range(count):
        i = vector.get(unpacked, at * MOVE_FIELDS + _ROW)
        j = vector.get(unpacked, at * MOVE_FIELDS + _CLUSTER)
        direction = vector.get(unpacked, at * MOVE_FIELDS + _DIRECTION)
        w = weight(rows, i)
        ahead = vector.minimum(at + 2 * ROWS_AHEAD, count - 1)
        coming = vector.get(unpacked, ahead * MOVE_FIELDS + _ROW)
        if w != 0:
            sign = 2 * direction - 1  # 1 for JOINS and -1 for LEAVES, without a branch
            # `source` is a row's number in the whole matrix, of which `rows` may be a subset.
            d = rows.values.shape[1]
            starts = source(rows, i) * d, source(rows, coming) * d
            total = (chunk * k + j) * width
            square = _add_row(sums, total, j, rows.values, starts, unit(rows, i), sign * w)
            enter_row(sums.ledger, chunk * k + j, direction, w, square)


@kernel
def apply_dense_moves(
    queue: Array, rows: DenseRows, sums: DenseSums, listed: Moves, unpacked: Array
) -> None:
    """Apply the listed moves to the chunks' totals and ledgers.

    The queue counts the parts of all chunks, one to a claim. `unpacked` is a thread's int64 scratch
    with MOVE_FIELDS columns.
    """
    parts = listed.ends.shape[1]
    chunk_segments = len(listed.ends) // len(sums.totals)
    for task, _ in claims(queue):
        chunk = task // parts
        part = task % parts
        segment = chunk * chunk_segments
        end_segment = segment + chunk_segments
        done = 0
        while segment < end_segment and not stopped(queue):
            segment, done, count = _unpack_moves(listed, part, segment, done, end_segment, unpacked)
            _apply_moves(sums, chunk, rows, unpacked, count)


@kernel
def merge_ledgers(chunks: Array, ledger: Array) -> None:
    """Write to `ledger` the sum of the chunks' ledgers, (chunks, k, LEDGER), taken in order."""
    for at in range(0, ledger.size, LEDGER):
        summed = vector.load_half(chunks, at)
        for chunk in range(1, len(chunks)):
            summed += vector.load_half(chunks, chunk * ledger.size + at)
        vector.store(ledger, at, summed)


@kernel
def find_heaviest(weights: Array, labels: Array, heaviest: Array) -> None:
    """Write each cluster's heaviest row to `heaviest`, which is (k,) and all -1 before.

    Of equally heavy rows the first is taken. An empty `weights` stands for ones.
    """
    for i in range(labels.size):
        j = vector.get(labels, i)
        best = vector.get(heaviest, j)
        if best < 0 or (weights.size and vector.get(weights, i) > vector.get(weights, best)):
            vector.store(heaviest, j, i)
