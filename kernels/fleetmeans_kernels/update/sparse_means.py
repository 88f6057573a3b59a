"""Dividing the sums of sparse rows into the `TermTable`, in place.

A term's cells begin at the offset `table.start[term]`: a line if that is below `table.postings`,
and else a posting list. `owner[offset - postings]` is a posting's center or, for the cell before a
list, its length. A line has `stride` cells, which is k with padding, and is worked on QUAD (four)
centers at a time. `sums.totals` is laid out like `table.values`, but its lists have their own
`sums.owner`. The cell of `sums.counts` before a list flags that its owners have changed.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import LOW, TermTable, copy_to_screen, has_term_lines, list_end
from fleetmeans_kernels.data.term_changes import TermChanges, note, note_quad
from fleetmeans_kernels.data.term_table import add_square, clear_report
from fleetmeans_kernels.runtime.cpu import LANES, QUAD, TERMS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.sparse_sums import SparseSums

# The rows of a chunk's report. Each has a sum over the chunk's terms for every center, of its new
# values v' and its old ones v. The rows HIGH and LOW come first, with the sum of v'^2 and its
# rounding error.
#: The sum of (v' - v)^2.
STEP = LOW + 1
#: The sum of (v' - v) v.
CROSS = LOW + 2
#: The sum of (v' - v)^2 for the values that rise.
RISE = LOW + 3
#: The number of rows.
CHUNK_REPORT = LOW + 4

# The flags in `Division.state`.
#: This update divides only the touched terms, and does not report the sums of v'^2.
IS_PARTIAL = 0
#: The last update allows this one to be partial.
MAY_BE_PARTIAL = 1
#: The caller has saved the centers that would lose their direction, so the update goes ahead.
IGNORES_NO_MEAN = 2
#: The number of flags.
STATE_FLAGS = 3


class Snapshot(NamedTuple):
    """The clusters as they were when the latest update began."""

    ledger: Array  # (k, LEDGER) float64; NaN for a cluster that is to count as changed
    factor: Array  # (k,) float64: what each center's stored values were multiplied by
    square: Array  # (k,) float64: the sum of each center's squared stored values


class Division(NamedTuple):
    """Which sums an update divides, by what, and what it keeps for the next update and pass."""

    divisors: Array  # (stride,) float64: for each cluster
    stale: Array  # (stride,) uint8: flags for the clusters whose values must be written
    touched: Array  # (d,) uint8: flags for the terms of the rows that have moved; may be empty
    terms: Array  # int64: the touched terms in rising order, and unused room after them
    cuts: Array  # (chunks + 1,) int64: where each chunk begins among the terms to divide
    state: Array  # (STATE_FLAGS,) int64
    old: Snapshot
    square_error: Array  # (k,) float64: a bound on the error of each center's sum of squares
    changes: TermChanges  # the notes, which `note` adds to. None are taken if `noted` is empty
    #: (2, k) float64: by how much the rising and the falling parts of each center's steps have been
    #: shorter, in all, than its travel.
    spared: Array
    factored: Array  # (1,) uint8: whether a partial update has left factors in the table


class MeansScratch(NamedTuple):
    """One thread's scratch for `sparse_means`."""

    old_values: Array  # (stride,) float64: a term's value in each center; zeros between terms
    stale_quads: Array  # (stride,) int64: the first center of each QUAD that has a stale one


@inlined
def _add_product(report: Array, at: int, a: Any, b: Any) -> None:
    """Add a * b to the report at offset `at`, for scalars or for vectors."""
    vector.store(report, at, vector.multiply_add(a, b, vector.load_like(report, at, a)))


@inlined
def _report_step(report: Array, stride: int, j: int, old: Any, new: Any) -> None:
    """Add the change in a value of center j, or of QUAD centers, to STEP, CROSS and RISE."""
    step = new - old
    _add_product(report, STEP * stride + j, step, step)
    _add_product(report, CROSS * stride + j, step, old)
    _add_product(report, RISE * stride + j, step, vector.maximum(step, 0.0))


@inlined
def _report_mean(report: Array, division: Division, j: int, old: Any, new: Any) -> None:
    """Add a new value of center j, or of QUAD centers from j on, to a chunk's report."""
    stride = division.divisors.size
    if not vector.get(division.state, IS_PARTIAL):
        add_square(report, stride, j, new)
    _report_step(report, stride, j, old, new)


@inlined
def _store_mean(table: TermTable, term: int, offset: int, j: int, mean: Any) -> Any:
    """Write center j's value for a term, or QUAD centers', to the table and to its screen.

    Returns the mean as it is stored, which is rounded if the table is float32.
    """
    mean = vector.rounded_like(mean, table.values)
    vector.store(table.values, offset, mean)
    copy_to_screen(table, term, offset, j, mean)
    return mean


@inlined
def _adopt_owners(
    table: TermTable,
    sums: SparseSums,
    division: Division,
    term: int,
    report: Array,
    old_values: Array,
) -> None:
    """Give a term's list in the table the owners that its list in the sums has, in their order.

    An owner that stays keeps its old value, and a new one gets zero. One that drops out is reported
    and noted as a change to zero. `old_values` is all zeros before and after.
    """
    start = vector.get(table.start, term)
    old_end = list_end(table, table.owner, start)
    new_end = list_end(table, sums.owner, start)
    for offset in range(start, old_end):
        j = vector.get(table.owner, offset - table.postings)
        vector.store(old_values, j, vector.get_f64(table.values, offset))
    for offset in range(start, new_end):
        j = vector.get(sums.owner, offset - table.postings)
        vector.store(table.values, offset, vector.get(old_values, j))
        vector.store(old_values, j, 0.0)
    # Only the owners that drop out still have a value here. The others add zeros to the report.
    for offset in range(start, old_end):
        j = vector.get(table.owner, offset - table.postings)
        _report_step(report, division.divisors.size, j, vector.get(old_values, j), 0.0)
        if division.changes.noted.size:
            note(division.changes, term, j, vector.get(old_values, j), 0.0)
        copy_to_screen(table, term, offset, j, 0.0)
        vector.store(old_values, j, 0.0)
    for offset in range(start - 1, new_end):  # the list's length, and then its owners
        owner = vector.get(sums.owner, offset - table.postings)
        vector.store(table.owner, offset - table.postings, owner)
    vector.store(sums.counts, start - 1, 0)


@inlined
def _prefetch_term(table: TermTable, sums: SparseSums, terms: Array, at: int) -> None:
    """Prefetch the sums and values of a term after `terms[at]`, and the start of a later one."""
    term = vector.get(terms, vector.minimum(at + TERMS_AHEAD, terms.size - 1))
    later = vector.get(terms, vector.minimum(at + 4 * TERMS_AHEAD, terms.size - 1))
    vector.prefetch(table.start, later)
    start = vector.get(table.start, term)
    if start < table.postings:
        end = start + vector.minimum(table.stride, 2 * LANES)
        for offset in range(start, end, vector.per_line(sums.totals)):
            vector.prefetch(sums.totals, offset)
            vector.prefetch(table.values, offset)
            if not table.float16.size:
                vector.prefetch(table.screen, offset)
    else:
        vector.prefetch(table.owner, start - table.postings)
        vector.prefetch(sums.owner, start - table.postings)
        vector.prefetch(sums.counts, start)
        vector.prefetch(sums.totals, start)
        vector.prefetch(table.values, start)
    # For few centers the float16 copy has a line for every term, and else the table's layout.
    in_float16 = term * table.float16.shape[1] if has_term_lines(table) else start
    vector.prefetch(table.float16, in_float16)


@inlined
def _divide_line(
    table: TermTable, sums: SparseSums, division: Division, term: int, report: Array, quads: Array
) -> None:
    """Write the means of a term that has a line, for QUAD centers from each of `quads` on."""
    start = vector.get(table.start, term)
    for quad in range(quads.size):
        j = vector.get(quads, quad)
        means = vector.load_quad(sums.totals, start + j) / vector.load_quad(division.divisors, j)
        old = vector.load_quad(table.values, start + j)
        means = _store_mean(table, term, start + j, j, means)
        _report_mean(report, division, j, old, means)
        if division.changes.noted.size:
            note_quad(division.changes, term, j, old, means)


@inlined
def _divide_list(
    table: TermTable,
    sums: SparseSums,
    division: Division,
    term: int,
    report: Array,
    old_values: Array,
) -> None:
    """Write the means of a term that has a posting list, for all the list's owners."""
    start = vector.get(table.start, term)
    end = list_end(table, sums.owner, start)
    owners_have_changed = vector.get(sums.counts, start - 1)
    if owners_have_changed or end != list_end(table, table.owner, start):
        _adopt_owners(table, sums, division, term, report, old_values)
    for offset in range(start, end):
        j = vector.get(table.owner, offset - table.postings)
        mean = vector.get(sums.totals, offset) / vector.get(division.divisors, j)
        old = vector.get_f64(table.values, offset)
        mean = _store_mean(table, term, offset, j, mean)
        _report_mean(report, division, j, old, mean)
        if division.changes.noted.size:
            note(division.changes, term, j, old, mean)


@inlined
def _list_stale_quads(stale: Array, out: Array) -> int:
    """Write to `out` the first center of each QUAD that has a stale one. Return how many."""
    count = 0
    for j in range(0, stale.size, QUAD):
        if vector.differs(vector.load_record(stale, j), 0):
            vector.store(out, count, j)
            count += 1
    return count


@kernel
def sparse_means(
    queue: Array,
    table: TermTable,
    sums: SparseSums,
    all_terms: Array,
    division: Division,
    reports: Array,
    scratch: MeansScratch,
) -> None:
    """Replace the table's values with the sums over the divisors, and keep its screen in step.

    A partial update does so for `division.terms`, and a full one for `all_terms`. The queue counts
    chunks of those terms, and each chunk fills its own `reports[chunk]`, (CHUNK_REPORT, stride).
    `table.square` and `table.factor` are left to the caller.
    """
    cuts = division.cuts
    terms = division.terms if vector.get(division.state, IS_PARTIAL) else all_terms
    terms = terms[: cuts[cuts.size - 1]]
    quad_count = _list_stale_quads(division.stale, scratch.stale_quads)
    quads = scratch.stale_quads[:quad_count]
    for first, last in claims(queue):
        for chunk in range(first, last):
            report = reports[chunk]
            clear_report(report, CHUNK_REPORT)
            for at in range(vector.get(cuts, chunk), vector.get(cuts, chunk + 1)):
                term = vector.get(terms, at)
                _prefetch_term(table, sums, terms, at)
                if vector.get(table.start, term) < table.postings:
                    _divide_line(table, sums, division, term, report, quads)
                else:
                    _divide_list(table, sums, division, term, report, scratch.old_values)
