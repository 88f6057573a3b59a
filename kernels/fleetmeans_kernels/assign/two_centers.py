"""The nearer of two centers for sparse rows, by one dot product with the centers' difference."""

from typing import Any

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source
from fleetmeans_kernels.data.two_centers import Pair
from fleetmeans_kernels.distance.reference import beats
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector


@inlined
def _add_gap(rows: SparseRows, entry: int, gaps: Array, total: float) -> Any:
    return vector.multiply_add(
        vector.get_f64(rows.values, entry),
        vector.get_f64(gaps, vector.get(rows.terms, entry)),
        total,
    )


@inlined
def _dot(rows: SparseRows, i: int, gaps: Array, coming: int) -> float:
    """Return row i's dot product with the gaps, and ask for the `coming` row along the way."""
    first, last = entries(rows, i)
    whole = last - (last - first) % 4
    ahead = entries(rows, coming)[0] - first
    a = b = c = d = 0.0
    for entry in range(first, whole, 4):
        prefetch_entry(rows, entry + ahead)
        a = _add_gap(rows, entry, gaps, a)
        b = _add_gap(rows, entry + 1, gaps, b)
        c = _add_gap(rows, entry + 2, gaps, c)
        d = _add_gap(rows, entry + 3, gaps, d)
    for entry in range(whole, last):
        a = _add_gap(rows, entry, gaps, a)
    return (a + b) + (c + d)


@kernel
def assign_pair(
    queue: Array, rows: SparseRows, table: TermTable, labels: Array, pair: Pair
) -> tuple[int, int, bool]:
    """Give each row the label of the nearer center. Count the distances screened and rechecked."""
    first_square = table.square[0, 0] + table.square[1, 0]
    second_square = table.square[0, 1] + table.square[1, 1]
    # A gap has rounded to float32, perhaps to zero. All other roundings are of float64.
    gap_error = 2.0**-22 * vector.root(vector.get(pair.spread, 0)) + 2.0**-100 / table.scale
    screened = rechecks = 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return screened, rechecks, False
        for i in range(first, last):
            dot = _dot(rows, i, pair.gaps, vector.minimum(i + 2, last - 1))
            lead = dot * (2 / table.scale) + (first_square - second_square)
            start, end = entries(rows, i)
            square = vector.get(pair.squares, source(rows, i))
            rounding = (end - start + 16) * 2.0**-49 * (square + first_square + second_square)
            close = abs(lead) <= gap_error * vector.root(square) + rounding
            vector.store(labels, i, beats(rows, i, table, 1, 0) if close else lead > 0)
            rechecks += 2 * close
        screened += 2 * (last - first)
