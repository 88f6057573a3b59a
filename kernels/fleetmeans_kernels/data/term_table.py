"""Getting centers into and out of a `TermTable`.

A term's *need* is the number of centers that it must have room for. A table is walked in *chunks*
of its terms: chunk t has `terms[cuts[t] : cuts[t + 1]]`. A chunk's *report* is an array with a
column for each center, in which the chunk adds up sums over its own terms.

A term's cells begin at the offset `table.start[term]`: a line if that is below `table.postings`,
and else a posting list. `owner[offset - postings]` is a posting's center or, for the cell before a
list, its length. A line has `table.stride` cells, which is k with padding. Center j is its
`table.values` times `table.factor[j]`, and `copy_to_screen` keeps the screens' scaled copy of the
values in step. A sum of squares has two rows: HIGH is the float64 sum, and LOW collects its
rounding errors.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable, copy_to_screen, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.flexible import Indices
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.masks import SPAN, first_bits

#: How many ranks there can be: one for each bit of a need.
RANKS = 64
#: The bits below a float64's exponent.
_MANTISSA_BITS = 52
#: What is added to a float64's exponent as it is stored.
_EXPONENT_BIAS = 1023


class CsrOutput(NamedTuple):
    """Where `read_table` writes the centers."""

    #: (chunks, k or more) int64: where each chunk writes its next non-zero of each center.
    ends: Array
    columns: Indices  # CSR's indices; empty if the non-zeros are only to be counted
    values: Array  # CSR's data


@inlined
def _rank(table: TermTable, need: int) -> int:
    """Return floor(log2(need)) for a need >= 1, which orders lines; or zero if stride < LANES."""
    if table.stride < LANES:
        return 0
    return (vector.reinterpret(np.float64(need), np.int64) >> _MANTISSA_BITS) - _EXPONENT_BIAS


@kernel
def lay_out(table: TermTable, terms: Array, needs: Array, longest_list: int, ranks: Array) -> None:
    """Fill `table.start` for the `terms`, of which `terms[at]` has the need `needs[at]`.

    A term that needs more than `longest_list` gets a line. `ranks` is scratch of RANKS zeros.

    Long lines of like need lie together, so that the busiest share pages. Short ones stay in the
    order of their terms, since busy lines of different threads must not share a cache line.
    """
    # Lines and lists alternate at random, so the loops over terms add Booleans and do not branch.
    for at in range(needs.size):  # count the lines of each rank
        need = vector.get(needs, at)
        rank = _rank(table, need)
        vector.store(ranks, rank, vector.get(ranks, rank) + (need > longest_list))
    next_line = 1  # after the line of zeros
    for rank in range(RANKS - 1, -1, -1):  # replace each count with the rank's first line
        lines = ranks[rank]
        ranks[rank] = next_line
        next_line += lines
    next_list = table.postings
    for at in range(terms.size):
        need = vector.get(needs, at)
        rank = _rank(table, need)
        has_line = need > longest_list
        start = vector.get(ranks, rank) * table.stride if has_line else next_list + 1
        vector.store(table.start, vector.get(terms, at), start)
        vector.store(ranks, rank, vector.get(ranks, rank) + has_line)
        next_list += (1 + need) * (1 - has_line)


@inlined
def _put(table: TermTable, term: int, j: int, value: float) -> None:
    """Give center j a value for a term that it has not had."""
    start = vector.get(table.start, term)
    offset = start + j
    if start >= table.postings:
        offset = list_end(table, table.owner, start)
        vector.store(table.owner, start - 1 - table.postings, offset + 1 - start)
        vector.store(table.owner, offset - table.postings, j)
    vector.store(table.values, offset, value)
    copy_to_screen(table, term, offset, j, vector.get_f64(table.values, offset))


@kernel
def add_held(table: TermTable, terms: Array, k: int, needs: Array) -> None:
    """Add to `needs`, (d,), the cells that each of the `terms` uses in a table of k centers.

    A term with a line counts as k.
    """
    for at in range(terms.size):
        term = vector.get(terms, at)
        start = vector.get(table.start, term)
        held = k if start < table.postings else list_end(table, table.owner, start) - start
        vector.store(needs, term, vector.get(needs, term) + held)


@kernel
def copy_table(queue: Array, table: TermTable, old: TermTable, terms: Array) -> None:
    """Copy the values of the `terms` from the table `old` into an empty one of the same stride.

    The new table must have room for them, and a line for each term that has one in the old. The
    queue counts the `terms`.
    """
    for first, last in claims(queue):
        for at in range(first, last):
            term = vector.get(terms, at)
            start = vector.get(old.start, term)
            offset = vector.get(table.start, term)
            if start < old.postings:
                for j in range(0, table.stride, QUAD):
                    values = vector.load_quad(old.values, start + j)
                    vector.store(table.values, offset + j, values)
                    copy_to_screen(table, term, offset + j, j, values)
            else:
                for posting in range(start, list_end(old, old.owner, start)):
                    j = vector.get(old.owner, posting - old.postings)
                    _put(table, term, j, vector.get_f64(old.values, posting))


@kernel
def fill_table(queue: Array, table: TermTable, centers: SparseRows, k: int) -> None:
    """Write k CSR centers into an empty table that has room for them.

    The queue counts columns. A thread reads all the centers, and writes only the terms it claimed.
    """
    for low, high in claims(queue):
        for j in range(k):
            first, last = entries(centers, j)
            for entry in range(first, last):
                if stopped(queue):  # one center can touch all the table's fresh pages
                    return
                term = vector.get(centers.terms, entry)
                if low <= term < high:
                    _put(table, term, j, vector.get_f64(centers.values, entry))


@inlined
def clear_report(report: Array, rows: int) -> None:
    """Set the first `rows` rows of a chunk's report to zero."""
    for at in range(rows * report.shape[1]):
        vector.store(report, at, 0.0)


@inlined
def add_square(report: Array, stride: int, j: int, value: Any) -> None:
    """Add value^2 to a report's rows HIGH and LOW, for center j or a vector of centers from j."""
    high = HIGH * stride + j
    low = LOW * stride + j
    highs, lows = add_product(
        vector.load_like(report, high, value), vector.load_like(report, low, value), value, value
    )
    vector.store(report, high, highs)
    vector.store(report, low, lows)


@kernel
def sum_squares(queue: Array, table: TermTable, terms: Array, cuts: Array, reports: Array) -> None:
    """Write each center's sum of squared values in a chunk to HIGH and LOW of `reports[chunk]`.

    The queue counts chunks. The sums have the same bits as those that a center update reports.
    """
    for first, last in claims(queue):
        for chunk in range(first, last):
            report = reports[chunk]
            clear_report(report, LOW + 1)
            for at in range(vector.get(cuts, chunk), vector.get(cuts, chunk + 1)):
                start = vector.get(table.start, vector.get(terms, at))
                if start < table.postings:
                    for j in range(0, table.stride, QUAD):
                        add_square(
                            report, table.stride, j, vector.load_quad(table.values, start + j)
                        )
                else:
                    for offset in range(start, list_end(table, table.owner, start)):
                        j = vector.get(table.owner, offset - table.postings)
                        add_square(report, table.stride, j, vector.get_f64(table.values, offset))


@inlined
def take_squares(table: TermTable, reports: Array, changed: Array, cosine: bool) -> None:
    """Write to `table.square` the total of the chunks' sums of squares, taken in order.

    It does so for the centers flagged in `changed`, or for all if that is empty. Under the `cosine`
    metric, it then sets the factors that bring all centers to length one.
    """
    for j in range(table.stride):
        if changed.size == 0 or vector.get(changed, j):
            high = 0.0
            low = 0.0
            for chunk in range(len(reports)):
                low += reports[chunk, LOW, j]
                high, low = add_product(high, low, reports[chunk, HIGH, j], 1.0)
            table.square[HIGH, j] = high
            table.square[LOW, j] = low
        if cosine and vector.get(table.square, j) > 0:
            vector.store(table.factor, j, 1 / vector.root(vector.get(table.square, j)))


@kernel
def merge_squares(table: TermTable, reports: Array, cosine: bool) -> None:
    """Write to `table.square` the total of the chunks' sums of squares, for all centers.

    Under the `cosine` metric, it also sets the factors that bring the centers to length one.
    """
    no_flags = table.factor[:0]  # any empty array would do
    take_squares(table, reports, no_flags, cosine)


@inlined
def _read_value(
    table: TermTable, term: int, offset: int, j: int, ends: Array, out: CsrOutput
) -> None:
    """Write center j's value at `offset`, times its factor, to `out` at `ends[j]`.

    It advances that end, and does nothing else if `out.columns` is empty.
    """
    end = vector.get(ends, j)
    vector.store(ends, j, end + 1)
    if out.columns.size:
        # Dividing gives the same bits as the end of a run, which takes the factors into the values.
        divisor = 1 / vector.get(table.factor, j)
        vector.store(out.columns, end, term)
        vector.store(out.values, end, vector.get(table.values, offset) / divisor)


@inlined
def _read_list(table: TermTable, term: int, ends: Array, out: CsrOutput) -> None:
    """Pass each non-zero in a term's posting list to `_read_value`."""
    start = vector.get(table.start, term)
    for offset in range(start, list_end(table, table.owner, start)):
        if vector.get(table.values, offset) != 0:
            j = vector.get(table.owner, offset - table.postings)
            _read_value(table, term, offset, j, ends, out)


@inlined
def _read_line(table: TermTable, term: int, k: int, ends: Array, out: CsrOutput) -> None:
    """Pass each non-zero among the first k cells of a term's line to `_read_value`."""
    start = vector.get(table.start, term)
    for slot in range(0, k, SPAN):  # 64 centers at a time, which fill one mask
        mask = 0
        for lane in range(0, vector.minimum(k - slot, SPAN), LANES):
            mask |= vector.differs(vector.load(table.values, start + slot + lane), 0) << lane
        mask &= first_bits(k - slot)
        while mask:
            j = slot + vector.lowest_bit(mask)
            mask &= mask - 1
            _read_value(table, term, start + j, j, ends, out)


@kernel
def read_table(
    queue: Array, table: TermTable, k: int, terms: Array, cuts: Array, out: CsrOutput
) -> None:
    """Write the non-zeros of the k centers, times their factors, to `out`. The queue counts chunks.

    Each chunk writes center j from `out.ends[chunk, j]` on, and advances that. With `out.columns`
    empty, only `ends` advances, and so counts the non-zeros.
    """
    for first, last in claims(queue):
        for chunk in range(first, last):
            ends = out.ends[chunk]
            for at in range(vector.get(cuts, chunk), vector.get(cuts, chunk + 1)):
                term = vector.get(terms, at)
                if vector.get(table.start, term) < table.postings:
                    _read_line(table, term, k, ends, out)
                else:
                    _read_list(table, term, ends, out)
