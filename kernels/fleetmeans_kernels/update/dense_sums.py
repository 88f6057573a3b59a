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
from fleetmeans_kernels.simd.vector import (
    get,
    load_half,
    load_like,
    lowest_bit,
    minimum,
    multiply_add,
    prefetch,
    store,
    total,
    zeros_like,
)
from fleetmeans_kernels.update.ledger import LEDGER, book, list_moves

#: A move is a uint32: the rest of the cluster's number, the row within its segment, and whether it
#: joins that cluster or leaves it.
ROW_BITS = 14
SEGMENT_ROWS, PART_CLUSTERS = 1 << ROW_BITS, 1 << (31 - ROW_BITS)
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
    part, bits = j & (ends.size - 1), lowest_bit(ends.size)
    store(
        listed.moves, 2 * first + get(ends, part), (j >> bits << ROW_BITS | i - first) << 1 | joins
    )
    store(ends, part, get(ends, part) + 1)


@kernel
def list_dense_moves(
    queue: Array, labels: Array, counted: Array, listed: Moves, moved: Array
) -> int:
    """List the moves of each row from the cluster it is counted in (-1: none) to its label's.

    Brings `counted` up to date, and returns how many rows move. The queue counts segments, and
    `moved` is a thread's scratch for one.
    """
    moves, mask = 0, listed.ends.shape[1] - 1
    while True:
        begin, end = claim(queue)
        if begin >= end:
            return moves
        for segment in range(begin, end):
            first, ends, start = _first_row(listed, segment), listed.ends[segment], 0
            count = list_moves(labels, counted, first, _first_row(listed, segment + 1), moved)[1]
            for part in range(ends.size):
                store(ends, part, 0)
            for at in range(count if mask else 0):
                leaves, joins = get(counted, get(moved, at)), get(labels, get(moved, at))
                store(ends, leaves & mask, get(ends, leaves & mask) + (leaves >= 0))
                store(ends, joins & mask, get(ends, joins & mask) + 1)
            for part in range(ends.size):
                size = get(ends, part)
                store(ends, part, start)
                start += size
            for at in range(count):
                i = get(moved, at)
                if get(counted, i) >= 0:
                    _enter(listed, ends, first, i, get(counted, i), 0)
                _enter(listed, ends, first, i, get(labels, i), 1)
                store(counted, i, get(labels, i))
            moves += count


@inlined
def _add_gaps(totals: Array, at: int, gaps: Any, w: float, squares: Any) -> Any:
    store(totals, at, multiply_add(gaps, w, load_like(totals, at, gaps)))
    return multiply_add(gaps, gaps, squares)


@inlined
def _add_row(
    sums: DenseSums, at: int, j: int, rows: DenseRows, i: int, w: float, coming: int
) -> float:
    """Add row i, times w, to cluster j's totals at an offset. Return its square about the anchor.

    Asks for the `coming` row meanwhile.
    """
    (x, anchors), d, factor = (rows.values, sums.anchors), rows.values.shape[1], unit(rows, i)
    row, later, zeros = (
        source(rows, i) * d,
        source(rows, coming) * d,
        zeros_like(load_half(sums.totals, 0)),
    )
    squares, whole = zeros, d & -HALF
    for f in range(0, whole, HALF):
        prefetch(x, later + f)
        gaps = load_like(x, row + f, zeros) * factor - load_like(anchors, j * d + f, zeros)
        squares = _add_gaps(sums.totals, at + f, gaps, w, squares)
    prefetch(x, later + whole)
    prefetch(x, later + whole + HALF - 1)
    if whole < d:
        gaps = load_first(x, row + whole, d - whole, zeros) * factor
        gaps -= load_first(anchors, j * d + whole, d - whole, zeros)
        squares = _add_gaps(sums.totals, at + whole, gaps, w, squares)
    return total(squares)


@inlined
def _apply(sums: DenseSums, chunk: int, rows: DenseRows, mine: Array, count: int) -> None:
    """Apply some moves, each given as its row and then twice its cluster, plus one if it joins."""
    _, k, width = sums.totals.shape
    for at in range(count):
        i, j, joins = get(mine, 2 * at), get(mine, 2 * at + 1) >> 1, get(mine, 2 * at + 1) & 1
        w, coming = weight(rows, i), get(mine, 2 * minimum(at + 2 * ROWS_AHEAD, count - 1))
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
    each, bits = len(listed.ends) // len(sums.totals), lowest_bit(parts)
    while True:
        task, end = claim(queue)
        if task >= end:
            return
        chunk, part, count = task >> bits, task & (parts - 1), 0
        segment, at, last, first = chunk * each, 0, 0, 0
        while (at < last or segment < (chunk + 1) * each) and not stopped(queue):
            if at == last:
                first, place = _first_row(listed, segment), segment * parts + part
                at, last = get(listed.ends, place - 1) if part else 0, get(listed.ends, place)
                segment += 1
            for _ in range(minimum(last - at, mine.size // 2 - count)):
                move = get(listed.moves, 2 * first + at)
                store(mine, 2 * count, first + (move >> 1 & (SEGMENT_ROWS - 1)))
                store(mine, 2 * count + 1, (move >> (ROW_BITS + 1) << bits | part) << 1 | move & 1)
                at, count = at + 1, count + 1
            if 2 * count == mine.size or (at == last and segment == (chunk + 1) * each):
                _apply(sums, chunk, rows, mine, count)
                count = 0


@kernel
def merge_ledgers(chunks: Array, ledger: Array) -> None:
    """Add up the chunks' ledgers, in order."""
    for at in range(0, ledger.size, LEDGER):
        summed = load_half(chunks, at)
        for chunk in range(1, len(chunks)):
            summed += load_half(chunks, chunk * ledger.size + at)
        store(ledger, at, summed)


@kernel
def find_heaviest(weights: Array, labels: Array, rows: Array) -> None:
    """Write each cluster's first heaviest row over the -1 in `rows`. No `weights` means ones."""
    for i in range(labels.size):
        j = get(labels, i)
        if get(rows, j) < 0 or (weights.size and get(weights, i) > get(weights, get(rows, j))):
            store(rows, j, i)
