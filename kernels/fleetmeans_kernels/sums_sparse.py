"""The center update for sparse rows: sums by difference, laid out like the `TermTable`.

Threads own ranges of terms, and each entry takes its moves in row order, so no thread count changes
a bit. An entry counts its rows, and vanishes without residue when the last one leaves. A term is
then in no more clusters than rows, which is all the room that its posting list needs.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.centers import TermTable, find_or_add, list_end
from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.distance import add_product
from fleetmeans_kernels.entries import ENTRIES_AHEAD, LISTED, Entries, list_entries
from fleetmeans_kernels.moves import book_move, list_moves
from fleetmeans_kernels.rows import AHEAD, SparseRows, source, unit, weight
from fleetmeans_kernels.tasks import claim, stopped
from fleetmeans_kernels.vector import (
    get,
    get_wide,
    load_like,
    load_quad,
    minimum,
    multiply_add,
    per_line,
    prefetch,
    rounded_like,
    store,
)

#: The rows of a chunk's report: the new values' sum of squares as high and low part, their squared
#: SHIFT from the old ones, and the dot product of that step with the old ones.
HIGH, LOW, SHIFT, CROSS, REPORT = range(5)


class SparseSums(NamedTuple):
    """Each cluster's sum, in the places that `TermTable.start` gives."""

    owner: Array  # int32
    totals: Array  # float64
    counts: Array  # int32: the rows in each total; before a list, whether its owners have changed
    touched: Array  # (d,) bool: the terms whose totals have changed
    ledger: Array  # (k, LEDGER) float64, about the origin


@inlined
def _add_entry(
    sums: SparseSums, table: TermTable, start: int, j: int, value: float, rows: int
) -> None:
    """Add a value to cluster j's sum for the term at `start`, and 1 or -1 to its count of rows."""
    place, added = find_or_add(table, sums.owner, start, j)
    if added:
        store(sums.counts, start - 1, 1)
    count = get(sums.counts, place) + rows
    store(sums.counts, place, count)
    store(sums.totals, place, get(sums.totals, place) + value if count else 0.0)
    if not count and start >= table.postings:
        _drop_posting(sums, table, start, place)


@inlined
def _drop_posting(sums: SparseSums, table: TermTable, start: int, place: int) -> None:
    """Close the gap with the list's last posting, and leave zeros behind that."""
    last = list_end(table, sums.owner, start) - 1
    store(sums.owner, start - 1 - table.postings, last - start)
    store(sums.counts, start - 1, 1)
    store(sums.owner, place - table.postings, get(sums.owner, last - table.postings))
    store(sums.totals, place, get(sums.totals, last))
    store(sums.counts, place, get(sums.counts, last))
    store(sums.totals, last, 0.0)
    store(sums.counts, last, 0)


@inlined
def _apply(
    rows: SparseRows, table: TermTable, sums: SparseSums, listed: Entries, count: int
) -> None:
    """Move the listed entries. Their `sides` are the old cluster, or -1, above the new one."""
    for at in range(count):
        coming, sides = get(listed.start, at + ENTRIES_AHEAD), get(listed.sides, at + ENTRIES_AHEAD)
        line = (coming - table.postings) >> 63  # all ones, or zero for a list
        prefetch(sums.owner, (coming - table.postings) & ~line)
        for place in (coming + (sides >> 32 & line), coming + (sides & 0xFFFFFFFF & line)):
            prefetch(sums.totals, place)
            prefetch(sums.counts, place)
        i, start, sides = get(listed.row, at), get(listed.start, at), get(listed.sides, at)
        value = weight(rows, i) * unit(rows, i) * get_wide(rows.values, get(listed.entry, at))
        sums.touched[np.uintp(get(rows.terms, get(listed.entry, at)))] = True
        if sides >= 0:
            _add_entry(sums, table, start, sides >> 32, -value, -1)
        _add_entry(sums, table, start, sides & 0xFFFFFFFF, value, 1)


@kernel
def move_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    sums: SparseSums,
    labels: Array,
    counted: Array,
    squares: Array,
    parts: Array,
    moved: Array,
    listed: Entries,
) -> int:
    """Move each row from the cluster it is counted in (-1: none) to its label's. Return how many.

    A task is the range of terms from `parts[t]` to `parts[t + 1]`. `squares` holds |x|^2 for each
    row of the matrix. `moved` is a thread's int64 scratch.
    """
    moves = 0
    while True:
        part, end = claim(queue)
        if part >= end:
            return moves
        terms, first = (get(parts, part), get(parts, part + 1)), 0
        while first < labels.size and not stopped(queue):
            first, count = list_moves(labels, counted, first, labels.size, moved)
            moves, size = moves + (count if part == 0 else 0), 0
            for at in range(count):
                i, coming = get(moved, at), get(moved, minimum(at + 2, count - 1))
                w, leaves, joins = weight(rows, i), get(counted, i), get(labels, i)
                if w != 0:
                    size = list_entries(
                        rows, i, coming, table, terms, leaves << 32 | joins, listed, size
                    )
                if w != 0 and part == 0:
                    square = get(squares, source(rows, i)) * unit(rows, i) ** 2
                    book_move(sums.ledger, leaves, joins, w, square)
                if size > LISTED or at + 1 == count:
                    _apply(rows, table, sums, listed, size)
                    size = 0


@kernel
def clear_sparse(table: TermTable, sums: SparseSums, terms: Array, cleared: Array) -> None:
    """Empty the sums of the clusters that are flagged in `cleared`."""
    for term in terms:
        start = get(table.start, term)
        if start < table.postings:
            for j in range(cleared.size):
                if get(cleared, j):
                    store(sums.totals, start + j, 0.0)
                    store(sums.counts, start + j, 0)
        else:
            for place in range(list_end(table, sums.owner, start) - 1, start - 1, -1):
                if get(cleared, get(sums.owner, place - table.postings)):
                    _drop_posting(sums, table, start, place)


@inlined
def add_square(report: Array, stride: int, j: int, value: Any) -> None:
    """Add the square of a value, or of a vector of them, to a report at center j."""
    high, low = HIGH * stride + j, LOW * stride + j
    highs, lows = add_product(
        load_like(report, high, value), load_like(report, low, value), value, value
    )
    store(report, high, highs)
    store(report, low, lows)


@inlined
def _report_step(report: Array, stride: int, j: int, old: Any, step: Any) -> None:
    shift, cross = SHIFT * stride + j, CROSS * stride + j
    store(report, shift, multiply_add(step, step, load_like(report, shift, step)))
    store(report, cross, multiply_add(step, old, load_like(report, cross, step)))


@inlined
def _set_mean(table: TermTable, place: int, mean: Any, old: Any, report: Array, j: int) -> None:
    """Store one mean or a quad of them, and report on it for center j."""
    mean = rounded_like(mean, table.values)
    store(table.values, place, mean)
    store(table.screen, place, mean * table.scale)
    add_square(report, table.stride, j, mean)
    _report_step(report, table.stride, j, old, mean - old)


@inlined
def _adopt_owners(
    table: TermTable, sums: SparseSums, start: int, report: Array, old: Array
) -> None:
    """Give a list the sums' owners, each with its old value, and report those that drop out."""
    before, after = list_end(table, table.owner, start), list_end(table, sums.owner, start)
    for place in range(start, before):
        store(old, get(table.owner, place - table.postings), get_wide(table.values, place))
    for place in range(start, after):
        j = get(sums.owner, place - table.postings)
        store(table.values, place, get(old, j))
        store(old, j, 0.0)
    for place in range(start, before):
        j = get(table.owner, place - table.postings)
        _report_step(report, table.stride, j, get(old, j), -get(old, j))
        store(old, j, 0.0)
    for place in range(start - 1, after):
        store(table.owner, place - table.postings, get(sums.owner, place - table.postings))
    store(sums.counts, start - 1, 0)


@kernel
def sparse_means(
    queue: Array,
    table: TermTable,
    sums: SparseSums,
    terms: Array,
    cuts: Array,
    weights: Array,
    quads: Array,
    reports: Array,
    old: Array,
) -> None:
    """Replace the table's values for some terms with the sums divided by `weights`, in place.

    A task is the chunk `terms[cuts[t]:cuts[t + 1]]`, and adds to the zeros in `reports[t]`. Only
    the clusters from each of `quads` to QUAD further are brought up to date. `old` is a thread's
    (stride,) zeros.
    """
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for chunk in range(first, last):
            report = reports[chunk]
            for at in range(get(cuts, chunk), get(cuts, chunk + 1)):
                coming = get(table.start, get(terms, minimum(at + 2 * AHEAD, terms.size - 1)))
                size = minimum(table.stride, 2 * LANES) if coming < table.postings else 0
                for place in range(coming, coming + size, per_line(sums.totals)):
                    prefetch(sums.totals, place)
                    prefetch(table.values, place)
                    prefetch(table.screen, place)
                start = get(table.start, get(terms, at))
                if start < table.postings:
                    for quad in range(quads.size):
                        j = get(quads, quad)
                        means = load_quad(sums.totals, start + j) / load_quad(weights, j)
                        _set_mean(
                            table, start + j, means, load_quad(table.values, start + j), report, j
                        )
                    continue
                end = list_end(table, sums.owner, start)
                if get(sums.counts, start - 1) or end != list_end(table, table.owner, start):
                    _adopt_owners(table, sums, start, report, old)
                for place in range(start, end):
                    j = get(table.owner, place - table.postings)
                    mean = get(sums.totals, place) / get(weights, j)
                    _set_mean(table, place, mean, get_wide(table.values, place), report, j)
