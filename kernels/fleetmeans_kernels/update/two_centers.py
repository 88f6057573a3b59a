"""Two centers for sparse rows. One dot product with their difference tells the nearer.

The centers are a `TermTable` in which every term has a line of two values.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source, weight
from fleetmeans_kernels.distance.reference import beats
from fleetmeans_kernels.runtime.jit import Array, inlined, kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.vector import (
    QUAD,
    get,
    get_f64,
    lane_of,
    load_pair,
    load_quad,
    minimum,
    multiply_add,
    prefetch,
    root,
    rounded_like,
    store,
    where_at_most,
    with_lane,
    zeros_like,
)
from fleetmeans_kernels.update.ledger import COUNT, WEIGHT, book_move, list_moves, report_sparse

#: Terms by which the fetch of their sums runs ahead.
TERMS_AHEAD = 24


class Pair(NamedTuple):
    """The centers' difference, and the sums that they are the means of."""

    gaps: Array  # (d,) float32: the second center less the first, times the table's scale
    sums: Array  # (d, QUAD) float64: for each term both clusters' totals, then their counts of rows
    seen: Array  # (d,) bool: the terms that may be other than zero, here or in the table
    spread: Array  # (1,) float64: the centers' squared distance
    squares: Array  # float64: |x|^2 for each row of the matrix


@inlined
def _add_gap(rows: SparseRows, entry: int, gaps: Array, total: float) -> Any:
    return multiply_add(get_f64(rows.values, entry), get_f64(gaps, get(rows.terms, entry)), total)


@inlined
def _dot(rows: SparseRows, i: int, gaps: Array, coming: int) -> float:
    """Return row i's dot product with the gaps, and ask for the `coming` row along the way."""
    first, last = entries(rows, i)
    whole, ahead = last - (last - first) % 4, entries(rows, coming)[0] - first
    a = b = c = d = 0.0
    for entry in range(first, whole, 4):
        prefetch_entry(rows, entry + ahead)
        a, b = _add_gap(rows, entry, gaps, a), _add_gap(rows, entry + 1, gaps, b)
        c, d = _add_gap(rows, entry + 2, gaps, c), _add_gap(rows, entry + 3, gaps, d)
    for entry in range(whole, last):
        a = _add_gap(rows, entry, gaps, a)
    return (a + b) + (c + d)


@kernel
def assign_pair(
    queue: Array, rows: SparseRows, table: TermTable, labels: Array, pair: Pair
) -> tuple[int, int, bool]:
    """Give each row the label of the nearer center. Count the distances screened and rechecked."""
    first_square, second_square = (
        table.square[0, 0] + table.square[1, 0],
        table.square[0, 1] + table.square[1, 1],
    )
    # A gap has rounded to float32, perhaps to zero. All other roundings are of float64.
    gap_error = 2.0**-22 * root(get(pair.spread, 0)) + 2.0**-100 / table.scale
    screened = rechecks = 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return screened, rechecks, False
        for i in range(first, last):
            dot = _dot(rows, i, pair.gaps, minimum(i + 2, last - 1))
            lead = dot * (2 / table.scale) + (first_square - second_square)
            (start, end), square = entries(rows, i), get(pair.squares, source(rows, i))
            rounding = (end - start + 16) * 2.0**-49 * (square + first_square + second_square)
            close = abs(lead) <= gap_error * root(square) + rounding
            store(labels, i, beats(rows, i, table, 1, 0) if close else lead > 0)
            rechecks += 2 * close
        screened += 2 * (last - first)


@kernel
def move_pair(
    queue: Array,
    rows: SparseRows,
    pair: Pair,
    ledger: Array,
    labels: Array,
    counted: Array,
    moved: Array,
) -> int:
    """Move each row from the cluster it is counted in (-1: none) to its label's. Return how many.

    This is one task. `moved` is int64 scratch.
    """
    first, moves, zeros = 0, 0, zeros_like(load_quad(pair.sums, 0))
    while first < labels.size and not stopped(queue):
        first, count = list_moves(labels, counted, first, labels.size, moved)
        moves += count
        for at in range(count):
            i, w = get(moved, at), weight(rows, get(moved, at))
            leaves, joins = get(counted, i), get(labels, i)
            store(counted, i, joins)
            if w == 0:
                continue
            book_move(ledger, leaves, joins, w, get(pair.squares, source(rows, i)))
            share = -1.0 * (leaves >= 0)
            weights = with_lane(with_lane(zeros, joins, w), 1 - joins, share * w)
            counts = with_lane(with_lane(zeros, 2 + joins, 1.0), 3 - joins, share)
            start, end = entries(rows, i)
            ahead = entries(rows, get(moved, minimum(at + 2, count - 1)))[0] - start
            for entry in range(start, end):
                prefetch_entry(rows, entry + ahead)
                term = get(rows.terms, entry)
                step = multiply_add(weights, get_f64(rows.values, entry), counts)
                store(pair.sums, term * QUAD, load_quad(pair.sums, term * QUAD) + step)
                pair.seen[np.uintp(term)] = True
    return moves


@kernel
def pair_means(table: TermTable, pair: Pair, terms: Array, ledger: Array, report: Array) -> bool:
    """Make the centers the means, and fill the report. Return whether an inertia is in doubt.

    A total that has no rows left becomes zero.
    """
    high = low = shifts = zeros = divisors = zeros_like(load_pair(ledger, 0))
    for j in range(2):
        divisors = with_lane(divisors, j, ledger[j, WEIGHT] if ledger[j, COUNT] else 1.0)
    gaps, doubtful = 0.0, False
    for at in range(terms.size):
        term = get(terms, at)
        prefetch(pair.sums, get(terms, minimum(at + TERMS_AHEAD, terms.size - 1)) * QUAD)
        prefetch(table.values, get(terms, minimum(at + TERMS_AHEAD, terms.size - 1)) * 2)
        counts = load_pair(pair.sums, term * QUAD + 2)
        totals = where_at_most(counts, zeros, zeros, load_pair(pair.sums, term * QUAD))
        means = rounded_like(totals / divisors, table.values)
        steps, gap = (
            means - load_pair(table.values, 2 * term),
            lane_of(means, 1) - lane_of(means, 0),
        )
        store(pair.sums, term * QUAD, totals)
        store(table.values, 2 * term, means)
        store(pair.gaps, term, gap * table.scale)
        high, low = add_product(high, low, means, means)
        shifts, gaps = multiply_add(steps, steps, shifts), multiply_add(gap, gap, gaps)
    store(table.square, 0, high)
    store(table.square, 2, low)
    store(pair.spread, 0, gaps)
    for j in range(2):
        explained = ledger[j, WEIGHT] * lane_of(high, j)
        doubtful |= report_sparse(table, ledger, j, lane_of(shifts, j), explained, report)
    return doubtful


@kernel
def clear_pair(table: TermTable, pair: Pair, terms: Array) -> None:
    """Set all that belongs to some terms to zero."""
    for term in terms:
        store(pair.sums, term * QUAD, zeros_like(load_quad(pair.sums, 0)))
        store(table.values, 2 * term, zeros_like(load_pair(pair.sums, 0)))
        pair.gaps[term], pair.seen[term] = 0, False


@kernel
def read_pair(table: TermTable, terms: Array, starts: Array, columns: Array, values: Array) -> None:
    """Write both centers as CSR, into arrays with room for twice the terms."""
    end = 0
    for j in range(2):
        for term in terms:
            value = get(table.values, 2 * term + j)
            store(columns, end, term)
            store(values, end, value)
            end += value != 0
        store(starts, j + 1, end)
