"""The sums of sparse rows in two clusters, and their means.

`pair.sums` has QUAD (four) values for each term: both clusters' weighted totals and, from COUNTS
on, their numbers of rows with that term. `pair.seen` flags the terms in use, and `list_seen` lists
them for the later steps. `pair.squares` has |x|^2 for each row of the whole matrix.
"""

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source, weight
from fleetmeans_kernels.data.two_centers import COUNTS, Pair, list_seen, write_centers
from fleetmeans_kernels.runtime.cpu import QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.ledger import (
    DONE,
    DOUBTFUL,
    WEIGHT,
    divisor_of,
    enter_move,
    list_moves,
    report_sparse,
)

#: How many moved rows ahead the entries are prefetched.
_MOVES_AHEAD = 2


@inlined
def _move_entries(
    rows: SparseRows, i: int, pair: Pair, leaves: int, joins: int, coming: int
) -> None:
    """Add row i to the sums of cluster `joins`, and take it out of the other's unless `leaves` < 0.

    One vector operation updates both totals and both counts of a term. Meanwhile the row `coming`
    is prefetched.
    """
    w = weight(rows, i)
    other = 1 - joins
    leaving = -1.0 if leaves >= 0 else 0.0
    zeros = vector.zeros_like(vector.load_quad(pair.sums, 0))
    weights = vector.with_lane(vector.with_lane(zeros, joins, w), other, leaving * w)
    counts = vector.with_lane(vector.with_lane(zeros, COUNTS + joins, 1.0), COUNTS + other, leaving)
    first, last = entries(rows, i)
    coming_first, _ = entries(rows, coming)
    ahead = coming_first - first
    for entry in range(first, last):
        prefetch_entry(rows, entry + ahead)
        term = vector.get(rows.terms, entry)
        step = vector.multiply_add(weights, vector.get_f64(rows.values, entry), counts)
        vector.store(pair.sums, term * QUAD, vector.load_quad(pair.sums, term * QUAD) + step)
        vector.store(pair.seen, term, 1)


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

    One thread updates `pair.sums`, the ledger and `counted`. It claims nothing from `queue`, which
    only tells whether the job has been stopped. `moved` is int64 scratch, which `list_moves` fills
    with the next rows whose label is not their `counted`.
    """
    is_first_pass = vector.get(counted, 0) < 0
    first = 0
    moves = 0
    while first < labels.size and not stopped(queue):
        first, count = list_moves(labels, counted, first, labels.size, moved)
        moves += count
        for at in range(count):
            i = vector.get(moved, at)
            w = weight(rows, i)
            leaves = vector.get(counted, i)
            joins = vector.get(labels, i)
            vector.store(counted, i, joins)
            if w == 0:
                continue
            enter_move(ledger, leaves, joins, w, vector.get(pair.squares, source(rows, i)))
            coming = vector.get(moved, vector.minimum(at + _MOVES_AHEAD, count - 1))
            _move_entries(rows, i, pair, leaves, joins, coming)
    if is_first_pass:  # it adds every row, so later passes find no new terms
        list_seen(pair)
    return moves


@kernel
def pair_means(table: TermTable, pair: Pair, ledger: Array, report: Array) -> tuple[int, int, int]:
    """Replace the two centers with the means of the sums, and fill `report`.

    `report`, (REPORT, 2), gets each center's squared shift, and its cluster's inertias to the old
    center, the mean and the new center. The third count is DOUBTFUL if rounding leaves an inertia
    in doubt, so that it must be measured from the rows, and else DONE. The other two are zero.
    """
    divisors = vector.zeros_like(vector.load_pair(ledger, 0))
    for j in range(2):
        divisors = vector.with_lane(divisors, j, divisor_of(ledger, j))  # its weight; one if empty
    shifts = write_centers(table, pair, divisors)  # squared, in a lane for each center
    is_doubtful = False
    for j in range(2):
        # weight * |mean|^2. The rows' weighted |x|^2 less this is their inertia about the mean.
        explained = ledger[j, WEIGHT] * vector.get(table.square, j)
        is_doubtful |= report_sparse(table, ledger, j, vector.lane_of(shifts, j), explained, report)
    attention = DOUBTFUL if is_doubtful else DONE
    return 0, 0, attention
