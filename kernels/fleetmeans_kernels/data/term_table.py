"""Getting centers into and out of a `TermTable`."""

from typing import Any

import numpy as np

from fleetmeans_kernels.data.centers import HIGH, LOW, TermTable, copy_to_screen, list_end
from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product
from fleetmeans_kernels.simd.masks import SPAN, first_bits


@inlined
def _rank(table: TermTable, need: int) -> int:
    """Return the binary logarithm of a count, rounded down; or zero if the lines are short."""
    if table.stride < LANES:
        return 0
    return (vector.reinterpret(np.float64(need), np.int64) >> 52) - 1023


@kernel
def lay_out(table: TermTable, terms: Array, needs: Array, longest_list: int, ranks: Array) -> None:
    """Fill `start`. `ranks` is 64 zeros.

    Long lines of like need lie together, so that the busiest share pages. Short ones stay in the
    order of their terms, since busy lines of different threads must not share a cache line.
    """
    for at in range(needs.size):
        need = vector.get(needs, at)
        vector.store(
            ranks, _rank(table, need), vector.get(ranks, _rank(table, need)) + (need > longest_list)
        )
    end = 1
    for rank in range(63, -1, -1):
        ranks[rank], end = end, end + ranks[rank]
    end = table.postings
    for at in range(terms.size):
        term = vector.get(terms, at)
        need = vector.get(needs, at)
        rank = _rank(table, need)
        common = need > longest_list
        vector.store(
            table.start, term, vector.get(ranks, rank) * table.stride if common else end + 1
        )
        vector.store(ranks, rank, vector.get(ranks, rank) + common)
        end += (1 + need) * (1 - common)


@inlined
def _put(table: TermTable, term: int, j: int, value: float) -> None:
    """Give center j a value for a term that it has not had."""
    start = vector.get(table.start, term)
    place = start + j
    if start >= table.postings:
        place = list_end(table, table.owner, start)
        vector.store(table.owner, start - 1 - table.postings, place + 1 - start)
        vector.store(table.owner, place - table.postings, j)
    vector.store(table.values, place, value)
    copy_to_screen(table, term, place, j, vector.get_f64(table.values, place))


@kernel
def add_held(table: TermTable, terms: Array, k: int, needs: Array) -> None:
    """Add to the need of each term the places that it takes up in a table."""
    for at in range(terms.size):
        term = vector.get(terms, at)
        start = vector.get(table.start, term)
        held = k if start < table.postings else list_end(table, table.owner, start) - start
        vector.store(needs, term, vector.get(needs, term) + held)


@kernel
def copy_table(queue: Array, table: TermTable, old: TermTable, terms: Array) -> None:
    """Write the values of some terms into an empty table of the same stride.

    It has room for them, and a line for each that has one. The queue counts those terms.
    """
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for at in range(first, last):
            term = vector.get(terms, at)
            start = vector.get(old.start, term)
            place = vector.get(table.start, term)
            if start < old.postings:
                for j in range(0, table.stride, QUAD):
                    values = vector.load_quad(old.values, start + j)
                    vector.store(table.values, place + j, values)
                    copy_to_screen(table, term, place + j, j, values)
            else:
                for posting in range(start, list_end(old, old.owner, start)):
                    j = vector.get(old.owner, posting - old.postings)
                    _put(table, term, j, vector.get_f64(old.values, posting))


@kernel
def fill_table(queue: Array, table: TermTable, centers: SparseRows, k: int) -> None:
    """Write the centers into an empty table that has room for them. The queue counts terms."""
    while True:
        low, high = claim(queue)
        if low >= high:
            return
        for j in range(k):
            first, last = entries(centers, j)
            for entry in range(first, last):
                if stopped(queue):  # one center can touch all the table's fresh pages
                    return
                term = vector.get(centers.terms, entry)
                if low <= term < high:
                    _put(table, term, j, vector.get_f64(centers.values, entry))


@inlined
def clear(report: Array, rows: int) -> None:
    """Set the first rows of a chunk's report to zero."""
    for at in range(rows * report.shape[1]):
        vector.store(report, at, 0.0)


@inlined
def add_square(report: Array, stride: int, j: int, value: Any) -> None:
    """Add the square of a value, or of a vector of them, to a report at center j."""
    high = HIGH * stride + j
    low = LOW * stride + j
    highs, lows = add_product(
        vector.load_like(report, high, value), vector.load_like(report, low, value), value, value
    )
    vector.store(report, high, highs)
    vector.store(report, low, lows)


@kernel
def sum_squares(queue: Array, table: TermTable, terms: Array, cuts: Array, reports: Array) -> None:
    """Add up each center's squares chunk by chunk, to the same bits as `sparse_means`."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for chunk in range(first, last):
            report = reports[chunk]
            clear(report, LOW + 1)
            for at in range(vector.get(cuts, chunk), vector.get(cuts, chunk + 1)):
                start = vector.get(table.start, vector.get(terms, at))
                if start < table.postings:
                    for j in range(0, table.stride, QUAD):
                        add_square(
                            report, table.stride, j, vector.load_quad(table.values, start + j)
                        )
                else:
                    for place in range(start, list_end(table, table.owner, start)):
                        j = vector.get(table.owner, place - table.postings)
                        add_square(report, table.stride, j, vector.get_f64(table.values, place))


@inlined
def take_squares(table: TermTable, reports: Array, changed: Array, cosine: bool) -> None:
    """Add the chunks' sums of squares, in order, for the flagged centers, or else for all.

    Under the cosine metric, the factors then bring the centers to length one.
    """
    for j in range(table.stride):
        if changed.size == 0 or vector.get(changed, j):
            high = low = 0.0
            for chunk in range(len(reports)):
                high, low = add_product(
                    high, low + reports[chunk, LOW, j], reports[chunk, HIGH, j], 1.0
                )
            table.square[HIGH, j] = high
            table.square[LOW, j] = low
        if cosine and vector.get(table.square, j) > 0:
            vector.store(table.factor, j, 1 / vector.root(vector.get(table.square, j)))


@kernel
def merge_squares(table: TermTable, reports: Array, cosine: bool) -> None:
    """Do that for all centers."""
    take_squares(table, reports, table.owner[:0], cosine)


@inlined
def _read_value(
    table: TermTable, term: int, place: int, j: int, ends: Array, columns: Array, values: Array
) -> None:
    end = vector.get(ends, j)
    vector.store(ends, j, end + 1)
    if columns.size:
        vector.store(columns, end, term)
        # Divided, as `sparse_means` would.
        vector.store(
            values, end, vector.get(table.values, place) / (1 / vector.get(table.factor, j))
        )


@kernel
def read_table(
    queue: Array,
    table: TermTable,
    k: int,
    terms: Array,
    cuts: Array,
    ends: Array,
    columns: Array,
    values: Array,
) -> None:
    """Write each chunk's non-zeros of center j from `ends[chunk, j]` on, and advance that.

    With `columns` empty, nothing is written, so that `ends` counts them. Its columns beyond the k
    centers are padding.
    """
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for chunk in range(first, last):
            for at in range(vector.get(cuts, chunk), vector.get(cuts, chunk + 1)):
                term = vector.get(terms, at)
                start = vector.get(table.start, term)
                if start >= table.postings:
                    for place in range(start, list_end(table, table.owner, start)):
                        if vector.get(table.values, place) != 0:
                            j = vector.get(table.owner, place - table.postings)
                            _read_value(table, term, place, j, ends[chunk], columns, values)
                    continue
                for slot in range(0, k, SPAN):
                    mask = 0
                    for lane in range(0, vector.minimum(k - slot, SPAN), LANES):
                        mask |= (
                            vector.differs(vector.load(table.values, start + slot + lane), 0)
                            << lane
                        )
                    mask &= first_bits(k - slot)
                    while mask:
                        j = slot + vector.lowest_bit(mask)
                        mask = mask & (mask - 1)
                        _read_value(table, term, start + j, j, ends[chunk], columns, values)
