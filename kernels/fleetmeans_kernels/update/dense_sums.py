"""The sums of dense rows, kept by difference in an order that no thread count changes.

Rows are cut into fixed *chunks*, each with sums of its own, and a sum takes its moves in row order.
Sums are of x - anchor, a point near the cluster, so that a large offset costs no digits.

A first job lists the moves of each *segment* of a chunk, sorted into *parts* by the lowest bits of
the cluster's number. A second gives each part of each chunk to one thread.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.rows import DenseRows, load_first, source, unit, weight
from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.ledger import LEDGER, book, list_moves

#: A move is a uint32: the rest of the cluster's number, the row within its segment, and whether it
#: joins that cluster or leaves it.
ROW_BITS = 14
SEGMENT_ROWS = 1 << ROW_BITS
PART_CLUSTERS = 1 << (31 - ROW_BITS)
#: Sums are padded to so many features.
HALF = LANES // 2


class DenseSums(NamedTuple):
    """Each chunk's share of each cluster."""

    totals: Array  # (chunks, k, padded d) float64
    ledger: Array  # (chunks, k, LEDGER) float64
    anchors: Array  # (k, d)


class Moves(NamedTuple):
    """The moves of all segments. Those of one begin at twice the number of its first row."""

    moves: Array  # (2 n,) uint32
    ends: Array  # (segments, parts) int32: where each part ends, from there


@inlined
def _first_row(listed: Moves, segment: int) -> int:
    return listed.moves.size // 2 * segment // len(listed.ends)


@inlined
def _enter(listed: Moves, ends: Array, first: int, i: int, j: int, joins: int) -> None:
    part = j & (ends.size - 1)
    bits = vector.lowest_bit(ends.size)
    vector.store(
        listed.moves,
        2 * first + vector.get(ends, part),
        (j >> bits << ROW_BITS | i - first) << 1 | joins,
    )
    vector.store(ends, part, vector.get(ends, part) + 1)


@kernel
def list_dense_moves(
    queue: Array, labels: Array, counted: Array, listed: Moves, moved: Array
) -> int:
    """List the moves of each row from the cluster it is counted in (-1: none) to its label's.

    Brings `counted` up to date, and returns how many rows move. The queue counts segments, and
    `moved` is a thread's scratch for one.
    """
    moves = 0
    mask = listed.ends.shape[1] - 1
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return moves
        for segment in range(begin, end):
            first = _first_row(listed, segment)
            ends = listed.ends[segment]
            start = 0
            count = list_moves(labels, counted, first, _first_row(listed, segment + 1), moved)[1]
            for part in range(ends.size):
                vector.store(ends, part, 0)
            for at in range(count if mask else 0):
                leaves = vector.get(counted, vector.get(moved, at))
                joins = vector.get(labels, vector.get(moved, at))
                vector.store(ends, leaves & mask, vector.get(ends, leaves & mask) + (leaves >= 0))
                vector.store(ends, joins & mask, vector.get(ends, joins & mask) + 1)
            for part in range(ends.size):
                size = vector.get(ends, part)
                vector.store(ends, part, start)
                start += size
            for at in range(count):
                i = vector.get(moved, at)
                if vector.get(counted, i) >= 0:
                    _enter(listed, ends, first, i, vector.get(counted, i), 0)
                _enter(listed, ends, first, i, vector.get(labels, i), 1)
                vector.store(counted, i, vector.get(labels, i))
            moves += count


@inlined
def _add_gaps(totals: Array, at: int, gaps: Any, w: float, squares: Any) -> Any:
    vector.store(totals, at, vector.multiply_add(gaps, w, vector.load_like(totals, at, gaps)))
    return vector.multiply_add(gaps, gaps, squares)


@inlined
def _add_row(
    sums: DenseSums, at: int, j: int, rows: DenseRows, i: int, w: float, coming: int
) -> float:
    """Add row i, times w, to cluster j's totals at an offset. Return its square about the anchor.

    Asks for the `coming` row meanwhile.
    """
    x, anchors = (rows.values, sums.anchors)
    d = rows.values.shape[1]
    factor = unit(rows, i)
    row = source(rows, i) * d
    later = source(rows, coming) * d
    zeros = vector.zeros_like(vector.load_half(sums.totals, 0))
    squares = zeros
    whole = d & -HALF
    for f in range(0, whole, HALF):
        vector.prefetch(x, later + f)
        gaps = vector.load_like(x, row + f, zeros) * factor - vector.load_like(
            anchors, j * d + f, zeros
        )
        squares = _add_gaps(sums.totals, at + f, gaps, w, squares)
    vector.prefetch(x, later + whole)
    vector.prefetch(x, later + whole + HALF - 1)
    if whole < d:
        gaps = load_first(x, row + whole, d - whole, zeros) * factor
        gaps -= load_first(anchors, j * d + whole, d - whole, zeros)
        squares = _add_gaps(sums.totals, at + whole, gaps, w, squares)
    return vector.total(squares)


@inlined
def _apply(sums: DenseSums, chunk: int, rows: DenseRows, mine: Array, count: int) -> None:
    """Apply some moves, each given as its row and then twice its cluster, plus one if it joins."""
    _, k, width = sums.totals.shape
    for at in range(count):
        i = vector.get(mine, 2 * at)
        j = vector.get(mine, 2 * at + 1) >> 1
        joins = vector.get(mine, 2 * at + 1) & 1
        w = weight(rows, i)
        coming = vector.get(mine, 2 * vector.minimum(at + 2 * ROWS_AHEAD, count - 1))
        if w != 0:
            square = _add_row(
                sums, (chunk * k + j) * width, j, rows, i, (2 * joins - 1) * w, coming
            )
            book(sums.ledger, chunk * k + j, joins, w, square)


@kernel
def apply_dense_moves(
    queue: Array, rows: DenseRows, sums: DenseSums, listed: Moves, mine: Array
) -> None:
    """Apply the listed moves. The queue counts the parts of all chunks; `mine` is int64 scratch."""
    parts = listed.ends.shape[1]
    each = len(listed.ends) // len(sums.totals)
    bits = vector.lowest_bit(parts)
    while True:
        task, end = claim(queue)
        if task >= end:
            return
        chunk = task >> bits
        part = task & (parts - 1)
        count = 0
        segment = chunk * each
        at = 0
        last = 0
        first = 0
        while (at < last or segment < (chunk + 1) * each) and not stopped(queue):
            if at == last:
                first = _first_row(listed, segment)
                place = segment * parts + part
                at = vector.get(listed.ends, place - 1) if part else 0
                last = vector.get(listed.ends, place)
                segment += 1
            for _ in range(vector.minimum(last - at, mine.size // 2 - count)):
                move = vector.get(listed.moves, 2 * first + at)
                vector.store(mine, 2 * count, first + (move >> 1 & (SEGMENT_ROWS - 1)))
                vector.store(
                    mine, 2 * count + 1, (move >> (ROW_BITS + 1) << bits | part) << 1 | move & 1
                )
                at += 1
                count += 1
            if 2 * count == mine.size or (at == last and segment == (chunk + 1) * each):
                _apply(sums, chunk, rows, mine, count)
                count = 0


@kernel
def merge_ledgers(chunks: Array, ledger: Array) -> None:
    """Add up the chunks' ledgers, in order."""
    for at in range(0, ledger.size, LEDGER):
        summed = vector.load_half(chunks, at)
        for chunk in range(1, len(chunks)):
            summed += vector.load_half(chunks, chunk * ledger.size + at)
        vector.store(ledger, at, summed)


@kernel
def find_heaviest(weights: Array, labels: Array, rows: Array) -> None:
    """Write each cluster's first heaviest row over the -1 in `rows`. No `weights` means ones."""
    for i in range(labels.size):
        j = vector.get(labels, i)
        if vector.get(rows, j) < 0 or (
            weights.size and vector.get(weights, i) > vector.get(weights, vector.get(rows, j))
        ):
            vector.store(rows, j, i)
