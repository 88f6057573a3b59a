"""The sums of sparse rows in two clusters, and their means."""

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source, weight
from fleetmeans_kernels.data.two_centers import Pair, list_seen, write_centers
from fleetmeans_kernels.runtime.cpu import QUAD
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import stopped
from fleetmeans_kernels.simd.vector import (
    get,
    get_f64,
    lane_of,
    load_pair,
    load_quad,
    minimum,
    multiply_add,
    store,
    with_lane,
    zeros_like,
)
from fleetmeans_kernels.update.ledger import (
    COUNT,
    DOUBTFUL,
    WEIGHT,
    book_move,
    list_moves,
    report_sparse,
)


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
    is_first = get(counted, 0) < 0  # that pass meets all the terms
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
                store(pair.seen, term, 1)
    if is_first:
        list_seen(pair)
    return moves


@kernel
def pair_means(table: TermTable, pair: Pair, ledger: Array, report: Array) -> tuple[int, int, int]:
    """Make the centers the means, and fill the report. An inertia in doubt needs attention."""
    divisors, doubtful = zeros_like(load_pair(ledger, 0)), False
    for j in range(2):
        divisors = with_lane(divisors, j, ledger[j, WEIGHT] if ledger[j, COUNT] else 1.0)
    shifts = write_centers(table, pair, divisors)
    for j in range(2):
        explained = ledger[j, WEIGHT] * get(table.square, j)
        doubtful |= report_sparse(table, ledger, j, lane_of(shifts, j), explained, report)
    return 0, 0, DOUBTFUL * doubtful
