"""Two centers for sparse rows: a `TermTable` in which every term has a line of two values.

Center j's value for a term is `table.values[term * STRIDE + j]`. `table.square` has each center's
sum of squares in two rows: HIGH is the float64 sum, and LOW collects its rounding errors. QUAD is
four.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable
from fleetmeans_kernels.runtime.cpu import QUAD, TERMS_AHEAD
from fleetmeans_kernels.runtime.flexible import Indices
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.masks import append_bits

#: The cells in a term's line: one for each center.
STRIDE = 2
#: The column of `Pair.sums` at which the two counts begin, after the two totals.
COUNTS = 2


class Pair(NamedTuple):
    """The two centers' difference, and the sums that they are the means of."""

    gaps: Array  # (d,) float32: the second center less the first, times the table's scale
    sums: Array  # (d, QUAD) float64: for each term both clusters' totals, then their counts of rows
    seen: Array  # (d,) uint8: flags for the terms that may be other than zero, here or in the table
    terms: Array  # (d,) int64: the flagged terms in rising order, and unused room after them
    listed: Array  # (1,) int64: how many terms are listed there
    gap_square: Array  # (1,) float64: the squared distance between the centers
    squares: Array  # float64: |x|^2 for each row of the matrix


@inlined
def list_seen(pair: Pair) -> None:
    """Fill `pair.terms` and `pair.listed` from the flags in `pair.seen`."""
    count = 0
    for first in range(0, pair.seen.size, vector.per_line(pair.seen)):
        mask = vector.differs(vector.load_line(pair.seen, first), 0)
        count = append_bits(mask, first, pair.terms, count)
    vector.store(pair.listed, 0, count)


@inlined
def write_centers(table: TermTable, pair: Pair, divisors: Any) -> Any:
    """Set the centers to totals / `divisors`, and update `table.square`, `gaps` and `gap_square`.

    `divisors` and the result, the squared shifts, are vectors with a lane for each center. A total
    that has no rows left becomes exactly zero.
    """
    zeros = vector.zeros_like(divisors)
    high = zeros
    low = zeros
    shifts = zeros
    gap_square = 0.0
    terms = pair.terms[: pair.listed[0]]
    for at in range(terms.size):
        term = vector.get(terms, at)
        coming = vector.get(terms, vector.minimum(at + TERMS_AHEAD, terms.size - 1))
        vector.prefetch(pair.sums, coming * QUAD)
        vector.prefetch(table.values, coming * STRIDE)
        counts = vector.load_pair(pair.sums, term * QUAD + COUNTS)
        totals = vector.load_pair(pair.sums, term * QUAD)
        totals = vector.where_at_most(counts, zeros, zeros, totals)
        means = vector.rounded_like(totals / divisors, table.values)
        steps = means - vector.load_pair(table.values, term * STRIDE)
        gap = vector.lane_of(means, 1) - vector.lane_of(means, 0)
        vector.store(pair.sums, term * QUAD, totals)
        vector.store(table.values, term * STRIDE, means)
        vector.store(pair.gaps, term, gap * table.scale)
        high, low = add_product(high, low, means, means)
        shifts = vector.multiply_add(steps, steps, shifts)
        gap_square = vector.multiply_add(gap, gap, gap_square)
    vector.store(table.square, HIGH * STRIDE, high)
    vector.store(table.square, LOW * STRIDE, low)
    vector.store(pair.gap_square, 0, gap_square)
    return shifts


@kernel
def fill_pair(table: TermTable, pair: Pair) -> None:
    """Set the centers to the totals that the caller has put in `pair.sums`, and empty the sums.

    The caller has given each such total a count of one, and has flagged its term as `seen`.
    """
    list_seen(pair)
    ones = vector.zeros_like(vector.load_pair(pair.sums, 0)) + 1
    write_centers(table, pair, ones)
    for term in pair.terms[: pair.listed[0]]:
        vector.store(pair.sums, term * QUAD, vector.zeros_like(vector.load_quad(pair.sums, 0)))


@kernel
def clear_pair(table: TermTable, pair: Pair) -> None:
    """Set the sums, values, gaps and flags of the listed terms to zero. All others are already."""
    for term in pair.terms[: pair.listed[0]]:
        vector.store(pair.sums, term * QUAD, vector.zeros_like(vector.load_quad(pair.sums, 0)))
        vector.store(table.values, term * STRIDE, vector.zeros_like(vector.load_pair(pair.sums, 0)))
        pair.gaps[term] = 0
        pair.seen[term] = 0


@kernel
def read_pair(
    table: TermTable, terms: Array, starts: Array, columns: Indices, values: Array
) -> None:
    """Write the non-zeros of both centers among the `terms` as CSR.

    `starts` is three zeros, and becomes the `indptr`. `columns` and `values` have room for twice
    the `terms`.
    """
    end = 0
    for j in range(2):
        for term in terms:
            value = vector.get(table.values, term * STRIDE + j)
            vector.store(columns, end, term)
            vector.store(values, end, value)
            end += value != 0  # a zero is written over by the next value, which saves a branch
        vector.store(starts, j + 1, end)
