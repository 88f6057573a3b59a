"""The sums of sparse rows in two clusters, and their means."""

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source, weight
from fleetmeans_kernels.data.two_centers import Pair, list_seen, write_centers
from fleetmeans_kernels.runtime.cpu import QUAD
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import stopped
from fleetmeans_kernels.simd import vector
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
    is_first = vector.get(counted, 0) < 0  # that pass meets all the terms
    first = 0
    moves = 0
    zeros = vector.zeros_like(vector.load_quad(pair.sums, 0))
    while first < labels.size and not stopped(queue):
        first, count = list_moves(labels, counted, first, labels.size, moved)
        moves += count
        for at in range(count):
            i = vector.get(moved, at)
            w = weight(rows, vector.get(moved, at))
            leaves = vector.get(counted, i)
            joins = vector.get(labels, i)
            vector.store(counted, i, joins)
            if w == 0:
                continue
            book_move(ledger, leaves, joins, w, vector.get(pair.squares, source(rows, i)))
            share = -1.0 * (leaves >= 0)
            weights = vector.with_lane(vector.with_lane(zeros, joins, w), 1 - joins, share * w)
            counts = vector.with_lane(vector.with_lane(zeros, 2 + joins, 1.0), 3 - joins, share)
            start, end = entries(rows, i)
            ahead = entries(rows, vector.get(moved, vector.minimum(at + 2, count - 1)))[0] - start
            for entry in range(start, end):
                prefetch_entry(rows, entry + ahead)
                term = vector.get(rows.terms, entry)
                step = vector.multiply_add(weights, vector.get_f64(rows.values, entry), counts)
                vector.store(
                    pair.sums, term * QUAD, vector.load_quad(pair.sums, term * QUAD) + step
                )
                vector.store(pair.seen, term, 1)
    if is_first:
        list_seen(pair)
    return moves


@kernel
def pair_means(table: TermTable, pair: Pair, ledger: Array, report: Array) -> tuple[int, int, int]:
    """Make the centers the means, and fill the report. An inertia in doubt needs attention."""
    divisors = vector.zeros_like(vector.load_pair(ledger, 0))
    doubtful = False
    for j in range(2):
        divisors = vector.with_lane(divisors, j, ledger[j, WEIGHT] if ledger[j, COUNT] else 1.0)
    shifts = write_centers(table, pair, divisors)
    for j in range(2):
        explained = ledger[j, WEIGHT] * vector.get(table.square, j)
        doubtful |= report_sparse(table, ledger, j, vector.lane_of(shifts, j), explained, report)
    return 0, 0, DOUBTFUL * doubtful
