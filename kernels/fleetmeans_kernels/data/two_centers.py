"""Two centers for sparse rows: a `TermTable` in which every term has a line of two values."""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.runtime.cpu import QUAD, TERMS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.masks import append_bits


class Pair(NamedTuple):
    """The centers' difference, and the sums that they are the means of."""

    gaps: Array  # (d,) float32: the second center less the first, times the table's scale
    sums: Array  # (d, QUAD) float64: for each term both clusters' totals, then their counts of rows
    seen: Array  # (d,) uint8: flags for the terms that may be other than zero, here or in the table
    terms: Array  # (d,) int64: those terms, in order
    listed: Array  # (1,) int64: how many they are
    spread: Array  # (1,) float64: the centers' squared distance
    squares: Array  # float64: |x|^2 for each row of the matrix


@inlined
def list_seen(pair: Pair) -> None:
    """Bring `terms` up to date."""
    count = 0
    for first in range(0, pair.seen.size, vector.per_line(pair.seen)):
        count = append_bits(
            vector.differs(vector.load_line(pair.seen, first), 0), first, pair.terms, count
        )
    vector.store(pair.listed, 0, count)


@inlined
def write_centers(table: TermTable, pair: Pair, divisors: Any) -> Any:
    """Make the centers the sums over two divisors. Return their squared shifts.

    A total that has no rows left becomes zero.
    """
    high = low = shifts = zeros = vector.zeros_like(divisors)
    gaps = 0.0
    terms = pair.terms[: pair.listed[0]]
    for at in range(terms.size):
        term = vector.get(terms, at)
        coming = vector.get(terms, vector.minimum(at + TERMS_AHEAD, terms.size - 1))
        vector.prefetch(pair.sums, coming * QUAD)
        vector.prefetch(table.values, coming * 2)
        counts = vector.load_pair(pair.sums, term * QUAD + 2)
        totals = vector.where_at_most(
            counts, zeros, zeros, vector.load_pair(pair.sums, term * QUAD)
        )
        means = vector.rounded_like(totals / divisors, table.values)
        steps = means - vector.load_pair(table.values, 2 * term)
        gap = vector.lane_of(means, 1) - vector.lane_of(means, 0)
        vector.store(pair.sums, term * QUAD, totals)
        vector.store(table.values, 2 * term, means)
        vector.store(pair.gaps, term, gap * table.scale)
        high, low = add_product(high, low, means, means)
        shifts = vector.multiply_add(steps, steps, shifts)
        gaps = vector.multiply_add(gap, gap, gaps)
    vector.store(table.square, 0, high)
    vector.store(table.square, 2, low)
    vector.store(pair.spread, 0, gaps)
    return shifts


@kernel
def fill_pair(table: TermTable, pair: Pair) -> None:
    """Make the centers what has been put in the sums, and empty those."""
    list_seen(pair)
    write_centers(table, pair, vector.zeros_like(vector.load_pair(pair.sums, 0)) + 1)
    for term in pair.terms[: pair.listed[0]]:
        vector.store(pair.sums, term * QUAD, vector.zeros_like(vector.load_quad(pair.sums, 0)))


@kernel
def clear_pair(table: TermTable, pair: Pair) -> None:
    """Set all that belongs to some terms to zero."""
    for term in pair.terms[: pair.listed[0]]:
        vector.store(pair.sums, term * QUAD, vector.zeros_like(vector.load_quad(pair.sums, 0)))
        vector.store(table.values, 2 * term, vector.zeros_like(vector.load_pair(pair.sums, 0)))
        pair.gaps[term] = 0
        pair.seen[term] = 0


@kernel
def read_pair(table: TermTable, terms: Array, starts: Array, columns: Array, values: Array) -> None:
    """Write both centers as CSR, into arrays with room for twice the terms."""
    end = 0
    for j in range(2):
        for term in terms:
            value = vector.get(table.values, 2 * term + j)
            vector.store(columns, end, term)
            vector.store(values, end, value)
            end += value != 0
        vector.store(starts, j + 1, end)
