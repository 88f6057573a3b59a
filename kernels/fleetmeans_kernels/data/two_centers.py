"""Two centers for sparse rows: a `TermTable` in which every term has a line of two values."""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.runtime.cpu import QUAD, TERMS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.masks import append_bits
from fleetmeans_kernels.simd.vector import (
    differs,
    get,
    lane_of,
    load_line,
    load_pair,
    load_quad,
    minimum,
    multiply_add,
    per_line,
    prefetch,
    rounded_like,
    store,
    where_at_most,
    zeros_like,
)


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
    for first in range(0, pair.seen.size, per_line(pair.seen)):
        count = append_bits(differs(load_line(pair.seen, first), 0), first, pair.terms, count)
    store(pair.listed, 0, count)


@inlined
def write_centers(table: TermTable, pair: Pair, divisors: Any) -> Any:
    """Make the centers the sums over two divisors. Return their squared shifts.

    A total that has no rows left becomes zero.
    """
    high = low = shifts = zeros = zeros_like(divisors)
    gaps, terms = 0.0, pair.terms[: pair.listed[0]]
    for at in range(terms.size):
        term, coming = get(terms, at), get(terms, minimum(at + TERMS_AHEAD, terms.size - 1))
        prefetch(pair.sums, coming * QUAD)
        prefetch(table.values, coming * 2)
        counts = load_pair(pair.sums, term * QUAD + 2)
        totals = where_at_most(counts, zeros, zeros, load_pair(pair.sums, term * QUAD))
        means = rounded_like(totals / divisors, table.values)
        steps = means - load_pair(table.values, 2 * term)
        gap = lane_of(means, 1) - lane_of(means, 0)
        store(pair.sums, term * QUAD, totals)
        store(table.values, 2 * term, means)
        store(pair.gaps, term, gap * table.scale)
        high, low = add_product(high, low, means, means)
        shifts, gaps = multiply_add(steps, steps, shifts), multiply_add(gap, gap, gaps)
    store(table.square, 0, high)
    store(table.square, 2, low)
    store(pair.spread, 0, gaps)
    return shifts


@kernel
def fill_pair(table: TermTable, pair: Pair) -> None:
    """Make the centers what has been put in the sums, and empty those."""
    list_seen(pair)
    write_centers(table, pair, zeros_like(load_pair(pair.sums, 0)) + 1)
    for term in pair.terms[: pair.listed[0]]:
        store(pair.sums, term * QUAD, zeros_like(load_quad(pair.sums, 0)))


@kernel
def clear_pair(table: TermTable, pair: Pair) -> None:
    """Set all that belongs to some terms to zero."""
    for term in pair.terms[: pair.listed[0]]:
        store(pair.sums, term * QUAD, zeros_like(load_quad(pair.sums, 0)))
        store(table.values, 2 * term, zeros_like(load_pair(pair.sums, 0)))
        pair.gaps[term], pair.seen[term] = 0, 0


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
