"""What dense and sparse sums share: finding the rows that moved, and each cluster's ledger."""

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: A ledger's columns: the members of positive weight, their weight and their weighted squared
#: distance from the cluster's anchor; then the last two for all rows that have left.
COUNT, WEIGHT, SQUARE, WEIGHT_LEFT, SQUARE_LEFT = range(5)
#: The columns with their padding: a cache line.
LEDGER = 8
#: For a row that leaves and one that joins, what each column gains of 1, of w, and of w * square.
_GAINS = np.zeros((2, 3, LEDGER))
_GAINS[:, [0, 1, 2], [COUNT, WEIGHT, SQUARE]] = [[-1], [1]]
_GAINS[0, [1, 2], [WEIGHT_LEFT, SQUARE_LEFT]] = 1
#: A sum is built anew when what has passed through it is this many times what it holds, in weight
#: or in squared size. The residue of the differences then stays below about 2^-40 of the spread.
WEIGHT_RESIDUE = 2.0**12
SQUARE_RESIDUE = 2.0**24
#: The rows of an update's report: each center's squared SHIFT, and its members' inertia to their
#: plain mean (SCATTER), to the old center (INERTIA) and to the new one (SETTLED, or NaN).
SHIFT, INERTIA, SCATTER, SETTLED, REPORT = range(5)
#: Why a sparse update needs attention: a sum must be built anew, a center has no direction, or it
#: is done but an inertia is in doubt.
REBUILD, NO_MEAN, DOUBTFUL = range(1, 4)
#: Below this share of the squared sizes, their difference says too little of the inertia.
CANCELLED = 1e-3


@inlined
def list_moves(labels: Array, counted: Array, first: int, last: int, out: Array) -> tuple[int, int]:
    """List rows from `first` on whose label is not the cluster that they are counted in.

    Stops at `last` or when `out` is full, and returns the next row and the count.
    """
    count = 0
    while first + LANES <= last and count + LANES <= out.size:
        mask = vector.differs(vector.load(labels, first), vector.load(counted, first))
        count = append_bits(mask, first, out, count)
        first += LANES
    while first < last and count < out.size:
        vector.store(out, count, first)
        count += vector.get(labels, first) != vector.get(counted, first)
        first += 1
    return first, count


@inlined
def book(ledger: Array, cluster: int, joins: int, weight: float, square: float) -> None:
    """Enter a row that joins a cluster (1) or leaves it (0)."""
    at = 3 * LEDGER * joins
    gains = vector.multiply_add(
        vector.load_half(_GAINS, at + LEDGER), weight, vector.load_half(_GAINS, at)
    )
    gains = vector.multiply_add(vector.load_half(_GAINS, at + 2 * LEDGER), weight * square, gains)
    vector.store(ledger, cluster * LEDGER, vector.load_half(ledger, cluster * LEDGER) + gains)


@inlined
def book_move(ledger: Array, leaves: int, joins: int, weight: float, square: float) -> None:
    """Enter a row that leaves one cluster (-1: none) for another, with its square about zero."""
    if leaves >= 0:
        book(ledger, leaves, 0, weight, square)
    book(ledger, joins, 1, weight, square)


@inlined
def needs_rebuild(ledger: Array, cluster: int, held: float) -> bool:
    """Tell whether a sum's rounding is too large beside the squared size that it holds."""
    at = cluster * LEDGER
    passed = abs(vector.get(ledger, at + SQUARE)) + vector.get(ledger, at + SQUARE_LEFT)
    # A fresh sum about its heaviest member has passed at most count + 1 times what it holds.
    fine = passed <= vector.maximum(4 * vector.get(ledger, at + COUNT), SQUARE_RESIDUE) * held
    return not fine or vector.get(ledger, at + WEIGHT_LEFT) > WEIGHT_RESIDUE * vector.get(
        ledger, at + WEIGHT
    )


@inlined
def any_rebuild(ledger: Array, out: Array) -> bool:
    """Flag the inexact sums among those taken about the origin. Tell whether there is one."""
    found = False
    for j in range(out.size):
        vector.store(out, j, needs_rebuild(ledger, j, vector.get(ledger, j * LEDGER + SQUARE)))
        found |= vector.get(out, j)
    return found


@kernel
def flag_rebuilds(ledger: Array, out: Array) -> tuple[int, int, int]:
    """Do that as a job."""
    return 0, 0, REBUILD * any_rebuild(ledger, out)


@inlined
def report_sparse(
    table: TermTable, ledger: Array, j: int, shift: float, explained: float, report: Array
) -> bool:
    """Report on a sum about the origin, whose mean accounts for so much of its squares.

    Returns whether that leaves the inertia in doubt.
    """
    several = ledger[j, COUNT] > 1
    scatter = ledger[j, SQUARE] - explained if several else 0.0
    report[SHIFT, j] = shift
    report[SCATTER, j] = scatter
    report[INERTIA, j] = scatter + ledger[j, WEIGHT] * shift
    report[SETTLED, j] = np.nan if vector.holds_float32(table.values) else scatter
    return several and scatter < CANCELLED * ledger[j, SQUARE]
