"""The nearer of two centers for sparse rows, by one dot product with the centers' difference.

For centers a and b, a row's *lead* is |x - a|^2 - |x - b|^2 = |a|^2 - |b|^2 + 2 x.(b - a). The row
gets label 1 if that is positive, and the reference decides if it is within its error of zero.

The *gaps*, `pair.gaps`, are b - a for each term, as float32 and times `table.scale`.
`pair.gap_square` is the unscaled |b - a|^2, and `pair.squares` has |x|^2 for each row of the whole
matrix, of which `rows` may be a subset.
"""

from typing import Any

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source
from fleetmeans_kernels.data.two_centers import Pair
from fleetmeans_kernels.distance.reference import beats
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

#: The error of a lead from rounding b - a to float32, as a share of |x| |b - a|.
GAP_ROUNDING = 2.0**-22
#: Its error from gaps that underflow in float32, over |x| and in the table's scale.
GAP_UNDERFLOW = 2.0**-100
#: Its error for each float64 operation, here and in the reference, over |x|^2 + |a|^2 + |b|^2.
OPERATION_ROUNDING = 2.0**-49
#: Such operations besides the one for each entry of the row.
OTHER_OPERATIONS = 16
#: How many rows ahead their entries are prefetched.
_ROWS_AHEAD = 2


@inlined
def _add_product(rows: SparseRows, entry: int, gaps: Array, total: float) -> Any:
    """Return `total` plus an entry's value times the gap of its term."""
    gap = vector.get_f64(gaps, vector.get(rows.terms, entry))
    return vector.multiply_add(vector.get_f64(rows.values, entry), gap, total)


@inlined
def _dot(rows: SparseRows, i: int, gaps: Array, coming: int) -> float:
    """Return row i's dot product with the gaps. Meanwhile the row `coming` is prefetched."""
    first, last = entries(rows, i)
    whole = last - (last - first) % 4
    coming_first, _ = entries(rows, coming)
    ahead = coming_first - first
    sum_0 = 0.0  # four sums hide the latency of the additions
    sum_1 = 0.0
    sum_2 = 0.0
    sum_3 = 0.0
    for entry in range(first, whole, 4):
        prefetch_entry(rows, entry + ahead)
        sum_0 = _add_product(rows, entry, gaps, sum_0)
        sum_1 = _add_product(rows, entry + 1, gaps, sum_1)
        sum_2 = _add_product(rows, entry + 2, gaps, sum_2)
        sum_3 = _add_product(rows, entry + 3, gaps, sum_3)
    for entry in range(whole, last):
        sum_0 = _add_product(rows, entry, gaps, sum_0)
    return (sum_0 + sum_1) + (sum_2 + sum_3)


@kernel
def assign_pair(
    queue: Array, rows: SparseRows, table: TermTable, labels: Array, pair: Pair
) -> tuple[int, int, bool]:
    """Write to `labels`, (n,) int32, the nearer center of each row. The queue counts rows.

    Returns the distances screened and rechecked, and False, since this scan never gives up.
    """
    # |a|^2 and |b|^2, each stored as a rounded sum and what the rounding has left over.
    first_square = table.square[HIGH, 0] + table.square[LOW, 0]
    second_square = table.square[HIGH, 1] + table.square[LOW, 1]
    gap_length = vector.root(vector.get(pair.gap_square, 0))
    gap_error = GAP_ROUNDING * gap_length + GAP_UNDERFLOW / table.scale
    screened = 0
    rechecks = 0
    for first, last in claims(queue):
        for i in range(first, last):
            dot = _dot(rows, i, pair.gaps, vector.minimum(i + _ROWS_AHEAD, last - 1))
            lead = dot * (2 / table.scale) + (first_square - second_square)
            start, end = entries(rows, i)
            square = vector.get(pair.squares, source(rows, i))
            operations = end - start + OTHER_OPERATIONS
            rounding = operations * OPERATION_ROUNDING * (square + first_square + second_square)
            if abs(lead) <= gap_error * vector.root(square) + rounding:
                # Whether center 1 is strictly nearer than center 0, by the reference.
                vector.store(labels, i, beats(rows, i, table, 1, 0))
                rechecks += 2
            else:
                vector.store(labels, i, lead > 0)
        screened += 2 * (last - first)
    return screened, rechecks, False
