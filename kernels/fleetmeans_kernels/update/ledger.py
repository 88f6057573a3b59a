"""What dense and sparse sums share: finding the rows that moved, and each cluster's ledger.

A *ledger* is a (k, LEDGER) float64 array with a few totals for each cluster. In it, a row's
*square* is its squared distance from the point that the cluster's sum is taken about: an anchor
near the cluster for dense rows, and the origin for sparse ones.

An update's *report* is a (REPORT, k) float64 array, which tells the driver what the update did.
"""

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

# The columns of a ledger.
#: How many rows of positive weight the cluster has.
COUNT = 0
#: The sum of their weights.
WEIGHT = 1
#: The sum of their squares, each times its weight.
SQUARE = 2
#: WEIGHT for all rows that have left the cluster since its sum was built.
WEIGHT_LEFT = 3
#: SQUARE for all rows that have left the cluster since its sum was built.
SQUARE_LEFT = 4
#: The number of columns, with padding up to a cache line.
LEDGER = 8

# The rows of a report.
#: Each center's squared shift.
SHIFT = 0
#: The inertia of each cluster to its old center.
INERTIA = 1
#: The inertia of each cluster to its plain mean.
SCATTER = 2
#: The inertia of each cluster to its new center as that is stored, or NaN if it is not known.
NEW_INERTIA = 3
#: The number of rows.
REPORT = 4

# The attention codes. An update of sparse centers returns one as its third count.
#: The update is complete.
DONE = 0
#: No center has moved, since the sums of some clusters must first be built anew.
REBUILD = 1
#: No center has moved, since some sum is about zero and so has no direction for the cosine metric.
NO_MEAN = 2
#: The centers have moved, but some inertias in the report must be measured from the rows.
DOUBTFUL = 3

# Which way a row moves. The values are used as an index and as a bit.
LEAVES = 0
JOINS = 1

#: A sum is built anew when the weight that has left it is this many times the weight that it holds.
#: The rounding that the subtractions leave behind then stays below about 2^-40 of the spread.
WEIGHT_RESIDUE = 2.0**12
#: The corresponding limit for the squares that have passed through a sum, over those it holds.
SQUARE_RESIDUE = 2.0**24
#: An inertia that is found by subtraction is in doubt below this share of the cluster's SQUARE.
DOUBTFUL_SHARE = 1e-3

# A cluster's *line* of the ledger is its LEDGER columns, which `vector.load_half` reads at once.
# A row of weight w adds  per_row + w * per_weight + w * square * per_square  to its cluster's line
# of the ledger. These three vectors are `_GAINS[direction]`, so that no branch picks the columns.
_PER_ROW = 0
_PER_WEIGHT = 1
_PER_SQUARE = 2
_GAIN_VECTORS = 3
_GAINS = np.zeros((2, _GAIN_VECTORS, LEDGER))
_GAINS[JOINS, _PER_ROW, COUNT] = 1
_GAINS[JOINS, _PER_WEIGHT, WEIGHT] = 1
_GAINS[JOINS, _PER_SQUARE, SQUARE] = 1
_GAINS[LEAVES, _PER_ROW, COUNT] = -1
_GAINS[LEAVES, _PER_WEIGHT, WEIGHT] = -1
_GAINS[LEAVES, _PER_SQUARE, SQUARE] = -1
_GAINS[LEAVES, _PER_WEIGHT, WEIGHT_LEFT] = 1
_GAINS[LEAVES, _PER_SQUARE, SQUARE_LEFT] = 1


@inlined
def list_moves(labels: Array, counted: Array, first: int, last: int, out: Array) -> tuple[int, int]:
    """Write to `out` each row i from `first` on for which `labels[i] != counted[i]`.

    `counted` is the cluster that each row is summed in, or -1. Stops at `last` or when `out` is
    full. Returns the next row to look at, and how many rows it has written.
    """
    count = 0
    while first + LANES <= last and count + LANES <= out.size:
        mask = vector.differs(vector.load(labels, first), vector.load(counted, first))
        count = append_bits(mask, first, out, count)
        first += LANES
    while first < last and count < out.size:
        vector.store(out, count, first)
        count += vector.get(labels, first) != vector.get(counted, first)  # saves a branch
        first += 1
    return first, count


@inlined
def enter_row(ledger: Array, cluster: int, direction: int, weight: float, square: float) -> None:
    """Update a cluster's line of the ledger for a row that JOINS or LEAVES the cluster."""
    at = _GAIN_VECTORS * LEDGER * direction
    per_row = vector.load_half(_GAINS, at + _PER_ROW * LEDGER)
    per_weight = vector.load_half(_GAINS, at + _PER_WEIGHT * LEDGER)
    per_square = vector.load_half(_GAINS, at + _PER_SQUARE * LEDGER)
    gains = vector.multiply_add(per_weight, weight, per_row)
    gains = vector.multiply_add(per_square, weight * square, gains)
    vector.store(ledger, cluster * LEDGER, vector.load_half(ledger, cluster * LEDGER) + gains)


@inlined
def enter_move(ledger: Array, leaves: int, joins: int, weight: float, square: float) -> None:
    """Update the ledger for a sparse row that leaves one cluster (-1: none) and joins another.

    `square` is the row's squared length.
    """
    if leaves >= 0:
        enter_row(ledger, leaves, LEAVES, weight, square)
    enter_row(ledger, joins, JOINS, weight, square)


@inlined
def divisor_of(ledger: Array, cluster: int) -> float:
    """Return what a cluster's sum is divided by to give its mean: its weight, or one if empty."""
    at = cluster * LEDGER
    return vector.get(ledger, at + WEIGHT) if vector.get(ledger, at + COUNT) else 1.0


@inlined
def needs_rebuild(ledger: Array, cluster: int, held: float) -> bool:
    """Tell whether a cluster's sum has gathered so much rounding that it must be built anew.

    `held` is the sum of weighted squares beside which the rounding must be small.
    """
    at = cluster * LEDGER
    passed = abs(vector.get(ledger, at + SQUARE)) + vector.get(ledger, at + SQUARE_LEFT)
    # A fresh sum about its heaviest member has passed at most count + 1 times what it holds.
    most_passed = vector.maximum(4 * vector.get(ledger, at + COUNT), SQUARE_RESIDUE) * held
    most_left = WEIGHT_RESIDUE * vector.get(ledger, at + WEIGHT)
    squares_are_fine = passed <= most_passed  # False for NaN
    return not squares_are_fine or vector.get(ledger, at + WEIGHT_LEFT) > most_left


@inlined
def flag_inexact_sums(ledger: Array, inexact: Array) -> bool:
    """Write to `inexact`, (k,) bool, which sparse sums need a rebuild. Tell whether any does."""
    found = False
    for j in range(inexact.size):
        vector.store(inexact, j, needs_rebuild(ledger, j, vector.get(ledger, j * LEDGER + SQUARE)))
        found |= vector.get(inexact, j)
    return found


@kernel
def flag_rebuilds(ledger: Array, inexact: Array) -> tuple[int, int, int]:
    """Write to `inexact`, (k,) bool, which sparse sums need a rebuild.

    The third count is REBUILD if any does, and else DONE. The other two are zero.
    """
    attention = REBUILD if flag_inexact_sums(ledger, inexact) else DONE
    return 0, 0, attention


@inlined
def report_sparse(
    table: TermTable, ledger: Array, j: int, shift: float, explained: float, report: Array
) -> bool:
    """Fill column j of the report for a cluster of sparse rows.

    `shift` is the center's squared shift, and `explained` is weight * |mean|^2. The scatter is the
    cluster's SQUARE less that. Returns whether this subtraction leaves the scatter in doubt.
    `table` only gives the centers' type: in float32 a center is its mean rounded, so NEW_INERTIA is
    not known.
    """
    has_several_rows = ledger[j, COUNT] > 1
    scatter = ledger[j, SQUARE] - explained if has_several_rows else 0.0
    report[SHIFT, j] = shift
    report[SCATTER, j] = scatter
    report[INERTIA, j] = scatter + ledger[j, WEIGHT] * shift
    report[NEW_INERTIA, j] = np.nan if vector.holds_float32(table.values) else scatter
    return has_several_rows and scatter < DOUBTFUL_SHARE * ledger[j, SQUARE]
