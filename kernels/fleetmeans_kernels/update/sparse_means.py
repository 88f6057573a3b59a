"""Dividing the sums of sparse rows into the `TermTable`, in place."""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import LOW, TermTable, copy_to_screen, has_term_lines, list_end
from fleetmeans_kernels.data.term_changes import TermChanges, note, note_quad
from fleetmeans_kernels.data.term_table import add_square, clear
from fleetmeans_kernels.runtime.cpu import LANES, QUAD, TERMS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.update.sparse_sums import SparseSums

#: The rows of a chunk's report, for new values v' and old ones v. The first two are the HIGH and
#: the LOW part of the sum of v'^2; these are the sums of (v' - v)^2, of (v' - v) v, and of
#: (v' - v)^2 for the values that rise.
STEP, CROSS, RISE, CHUNK_REPORT = range(LOW + 1, LOW + 5)


#: Whether this update is partial, and its chunks' reports have no HIGH and LOW; whether the next
#: may be; and whether the centers without a direction have been put aside.
PARTIAL, PARTIAL_IS_SAFE, LOST_ARE_KEPT, STATE = range(4)


class Division(NamedTuple):
    """What an update divides by, and what it knows of the one before."""

    divisors: Array  # (stride,) float64
    stale: Array  # (stride,) uint8: the clusters to bring up to date
    ledger: Array  # (k, LEDGER) float64: as it was averaged, or NaN
    factor: Array  # (k,) float64: the table's, before the update
    square: Array  # (k,) float64: the same
    error: Array  # (k,) float64: at least how far the table's sum of squares is from the true one
    terms: Array  # int64: room for a list of the terms to divide
    cuts: Array  # (chunks + 1,) int64: where each chunk of them begins
    state: Array  # (STATE,) int64
    changes: TermChanges
    spared: Array  # `SparseCenters.spared`


@inlined
def _add_product(report: Array, at: int, a: Any, b: Any) -> None:
    vector.store(report, at, vector.multiply_add(a, b, vector.load_like(report, at, a)))


@inlined
def _report_step(report: Array, division: Division, j: int, old: Any, new: Any) -> None:
    stride = division.divisors.size
    step = new - old
    _add_product(report, STEP * stride + j, step, step)
    _add_product(report, CROSS * stride + j, step, old)
    _add_product(report, RISE * stride + j, step, vector.maximum(step, 0.0))


@inlined
def _set_mean(
    table: TermTable,
    division: Division,
    term: int,
    place: int,
    mean: Any,
    old: Any,
    report: Array,
    j: int,
) -> Any:
    """Store one mean or a quad of them, report on it for center j, and return it as stored."""
    mean = vector.rounded_like(mean, table.values)
    vector.store(table.values, place, mean)
    copy_to_screen(table, term, place, j, mean)
    if not vector.get(division.state, PARTIAL):
        add_square(report, table.stride, j, mean)
    _report_step(report, division, j, old, mean)
    return mean


@inlined
def _adopt_owners(
    table: TermTable, sums: SparseSums, division: Division, term: int, report: Array, old: Array
) -> None:
    """Give a list the sums' owners, each with its old value, and report those that drop out."""
    start = vector.get(table.start, term)
    before = list_end(table, table.owner, start)
    after = list_end(table, sums.owner, start)
    for place in range(start, before):
        vector.store(
            old,
            vector.get(table.owner, place - table.postings),
            vector.get_f64(table.values, place),
        )
    for place in range(start, after):
        j = vector.get(sums.owner, place - table.postings)
        vector.store(table.values, place, vector.get(old, j))
        vector.store(old, j, 0.0)
    for place in range(start, before):
        j = vector.get(table.owner, place - table.postings)
        _report_step(report, division, j, vector.get(old, j), 0.0)
        if division.changes.noted.size:
            note(division.changes, term, j, vector.get(old, j), 0.0)
        copy_to_screen(table, term, place, j, 0.0)
        vector.store(old, j, 0.0)
    for place in range(start - 1, after):
        vector.store(
            table.owner, place - table.postings, vector.get(sums.owner, place - table.postings)
        )
    vector.store(sums.counts, start - 1, 0)


@inlined
def _prefetch_term(table: TermTable, sums: SparseSums, terms: Array, at: int) -> None:
    """Ask for what a later term needs, and for where a still later one lies."""
    term = vector.get(terms, vector.minimum(at + TERMS_AHEAD, terms.size - 1))
    later = vector.get(terms, vector.minimum(at + 4 * TERMS_AHEAD, terms.size - 1))
    vector.prefetch(table.start, later)
    start = vector.get(table.start, term)
    if start < table.postings:
        for place in range(
            start, start + vector.minimum(table.stride, 2 * LANES), vector.per_line(sums.totals)
        ):
            vector.prefetch(sums.totals, place)
            vector.prefetch(table.values, place)
            if not table.float16.size:
                vector.prefetch(table.screen, place)
    else:
        vector.prefetch(table.owner, start - table.postings)
        vector.prefetch(sums.owner, start - table.postings)
        vector.prefetch(sums.counts, start)
        vector.prefetch(sums.totals, start)
        vector.prefetch(table.values, start)
    vector.prefetch(
        table.float16, term * table.float16.shape[1] if has_term_lines(table) else start
    )


@inlined
def _divide_line(
    table: TermTable, sums: SparseSums, division: Division, term: int, report: Array, quads: Array
) -> None:
    start = vector.get(table.start, term)
    for quad in range(quads.size):
        j = vector.get(quads, quad)
        means = vector.load_quad(sums.totals, start + j) / vector.load_quad(division.divisors, j)
        old = vector.load_quad(table.values, start + j)
        means = _set_mean(table, division, term, start + j, means, old, report, j)
        if division.changes.noted.size:
            note_quad(division.changes, term, j, old, means)


@inlined
def _divide_list(
    table: TermTable, sums: SparseSums, division: Division, term: int, report: Array, old: Array
) -> None:
    start = vector.get(table.start, term)
    end = list_end(table, sums.owner, start)
    if vector.get(sums.counts, start - 1) or end != list_end(table, table.owner, start):
        _adopt_owners(table, sums, division, term, report, old)
    for place in range(start, end):
        j = vector.get(table.owner, place - table.postings)
        mean = vector.get(sums.totals, place) / vector.get(division.divisors, j)
        before = vector.get_f64(table.values, place)
        mean = _set_mean(table, division, term, place, mean, before, report, j)
        if division.changes.noted.size:
            note(division.changes, term, j, before, mean)


@kernel
def sparse_means(
    queue: Array,
    table: TermTable,
    sums: SparseSums,
    every: Array,
    division: Division,
    reports: Array,
    old: Array,
    quads: Array,
) -> None:
    """Replace the table's values for some terms with the sums over the divisors.

    Those are the division's in a partial update, and else `every` one. A task is a chunk of them,
    and writes `reports[t]`. In a line, QUAD clusters are passed over if none is stale. `old` is a
    thread's (stride,) zeros, and `quads` its int64 scratch.
    """
    count = 0
    cuts = division.cuts
    terms = (
        division.terms[: cuts[cuts.size - 1]] if vector.get(division.state, PARTIAL) else every[:]
    )
    for j in range(0, table.stride, QUAD):
        vector.store(quads, count, j)
        count += vector.differs(vector.load_record(division.stale, j), 0) != 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for chunk in range(first, last):
            clear(reports[chunk], CHUNK_REPORT)
            for at in range(vector.get(cuts, chunk), vector.get(cuts, chunk + 1)):
                term = vector.get(terms, at)
                _prefetch_term(table, sums, terms, at)
                if vector.get(table.start, term) < table.postings:
                    _divide_line(table, sums, division, term, reports[chunk], quads[:count])
                else:
                    _divide_list(table, sums, division, term, reports[chunk], old)
