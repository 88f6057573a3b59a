"""The mini-batch update of sparse centers (Sculley, 2010), which costs only the batch's entries.

A center's stored values are the sum of its rows, and its factor makes that their mean.
"""

from typing import NamedTuple

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable, find_posting, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_row, unit, weight
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product

#: How many entries ahead a pull asks for their places.
PLACES_AHEAD = 24


class Undo(NamedTuple):
    """The values that a pull has written over, entry by entry. Place zero stands for none."""

    starts: Array  # (rows + 1,) int64: where each row's entries begin
    place: Array  # int64. It can be read PLACES_AHEAD past the entries
    value: Array  # float64


@inlined
def _find_places(rows: SparseRows, i: int, table: TermTable, j: int, undo: Undo) -> None:
    """Write center j's places for the terms of row i, and ask for the first values there."""
    first, last = entries(rows, i)
    at = vector.get(undo.starts, i)
    for entry in range(first, last):
        start = vector.get(table.start, vector.get(rows.terms, entry))
        is_line = start < table.postings
        place = start + j if is_line else find_posting(table, table.owner, start, j)[0]
        vector.store(undo.place, at + entry - first, place)
        if entry - first < PLACES_AHEAD:
            vector.prefetch(table.values, place)
            vector.prefetch(table.screen, place)


@inlined
def _add_row(rows: SparseRows, i: int, table: TermTable, j: int, undo: Undo, share: float) -> None:
    """Add row i times a share to center j's values, and follow with their sum of squares."""
    first, last = entries(rows, i)
    done = vector.get(undo.starts, i)
    zeros = vector.zeros_like(vector.load_pair(table.square, 0))
    highs = lows = zeros  # the sums of the new squares, and of the old ones
    for at in range(last - first):
        coming = vector.get(undo.place, done + at + PLACES_AHEAD)
        vector.prefetch(table.values, coming)
        vector.prefetch(table.screen, coming)
        place = vector.get(undo.place, done + at)
        old = vector.get(table.values, place)
        new = old + vector.get_f64(rows.values, first + at) * share
        vector.store(undo.value, done + at, old)
        vector.store(table.values, place, new)
        vector.store(table.screen, place, new * table.scale)
        both = vector.with_lane(zeros + new, 1, old)
        highs, lows = add_product(highs, lows, both, both)
    low = table.square[LOW, j] + (vector.lane_of(lows, 0) - vector.lane_of(lows, 1))
    high, low = add_product(table.square[HIGH, j], low, vector.lane_of(highs, 0), 1.0)
    high, low = add_product(high, low, vector.lane_of(highs, 1), -1.0)
    high, low = add_product(high, 0.0, low, 1.0)  # so that the high part alone is the rounded sum
    table.square[HIGH, j] = high
    table.square[LOW, j] = low


@kernel
def pull_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    worth: Array,
    undo: Undo,
    peaks: Array,
) -> None:
    """Add each weighted row to its center's `values`, of which one stands for `worth[center]`.

    The table must have the places. `peaks` follows the most that each center's sum of squares has
    been. The queue counts panels of LANES centers, so that threads share few cache lines. A center
    takes its rows in order, so no thread count changes a bit.
    """
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(labels.size):
            j = vector.get(labels, i)
            if first <= j // LANES < last:
                prefetch_row(rows, vector.minimum(i + 2, labels.size - 1))
                vector.store(peaks, j, vector.maximum(table.square[HIGH, j], vector.get(peaks, j)))
                _find_places(rows, i, table, j, undo)
                _add_row(
                    rows, i, table, j, undo, weight(rows, i) / vector.get(worth, j) * unit(rows, i)
                )


@kernel
def undo_pull(undo: Undo, values: Array) -> None:
    """Write back what a pull has replaced, into a copy of the table's `values`.

    It goes backwards, so that a place that was written twice gets its oldest value.
    """
    count = vector.get(undo.starts, undo.starts.size - 1)
    for at in range(count - 1, -1, -1):
        if vector.get(undo.place, at):
            vector.store(values, vector.get(undo.place, at), vector.get(undo.value, at))


@kernel
def zero_centers(
    queue: Array, table: TermTable, terms: Array, flags: Array, centers: Array
) -> None:
    """Set some centers to zero, given both as flags and as a list. The queue counts `terms`."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for at in range(first, last):
            start = vector.get(table.start, vector.get(terms, at))
            if start < table.postings:
                for j in centers:
                    vector.store(table.values, start + j, 0.0)
                    vector.store(table.screen, start + j, 0.0)
            else:
                for place in range(start, list_end(table, table.owner, start)):
                    if vector.get(flags, vector.get(table.owner, place - table.postings)):
                        vector.store(table.values, place, 0.0)
                        vector.store(table.screen, place, 0.0)
