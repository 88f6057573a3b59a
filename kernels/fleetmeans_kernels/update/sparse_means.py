"""The center update for sparse rows: dividing the sums into the `TermTable`, in place.

When few rows have moved, an update is *partial*: only the terms that they touch are divided anew,
by the divisors of the last full update, and the table's factors make up the difference.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import LOW, TermTable, copy_to_screen, list_end
from fleetmeans_kernels.data.term_table import add_square
from fleetmeans_kernels.distance.margins import ROUNDING_F64, SQUARE_ERROR
from fleetmeans_kernels.runtime.cpu import LANES, TERMS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.masks import append_bits
from fleetmeans_kernels.simd.vector import (
    QUAD,
    differs,
    get,
    get_f64,
    load_like,
    load_line,
    load_quad,
    load_record,
    minimum,
    multiply_add,
    per_line,
    prefetch,
    root,
    rounded_like,
    squared,
    store,
    zeros_like,
)
from fleetmeans_kernels.update.ledger import (
    CANCELLED,
    INERTIA,
    LEDGER,
    SQUARE,
    WEIGHT,
    WEIGHT_LEFT,
    report_sparse,
)
from fleetmeans_kernels.update.sparse_sums import SparseSums

#: The rows of a chunk's report, for new values v' and old ones v. The first two are the HIGH and
#: the LOW part of the sum of v'^2; these are the sums of (v' - v)^2 and of (v' - v) v.
STEP, CROSS, CHUNK_REPORT = range(LOW + 1, LOW + 4)
#: An update is partial only while no weight has changed this much since the last full one, nor a
#: sum's length grown so. Values then stay below 2 * DRIFT times the rows', as float16 needs.
DRIFT = 64


#: The flags that `end_update` returns.
DOUBTFUL, CLEAR = 1, 2


class Division(NamedTuple):
    """What an update divides by, and what it knows of the one before."""

    divisors: Array  # (stride,) float64
    stale: Array  # (stride,) uint8: the clusters to bring up to date
    ledger: Array  # (k, LEDGER) float64: as it was averaged, or NaN
    factor: Array  # (k,) float64: the table's, before the update
    square: Array  # (k,) float64: the same
    error: Array  # (k,) float64: at least how far the table's sum of squares is from the true one
    partial: bool  # then the chunks' reports have no HIGH and LOW


@kernel
def list_touched(touched: Array, terms: Array) -> int:
    """List the flagged terms, clear the flags, and count them."""
    count = 0
    for first in range(0, touched.size, per_line(touched)):
        flags = load_line(touched, first)
        count = append_bits(differs(flags, 0), first, terms, count)
        store(touched, first, zeros_like(flags))
    return count


@kernel
def begin_update(
    table: TermTable, ledger: Array, division: Division, cosine: bool, weighted: bool
) -> bool:
    """Fill all of `division` for a partial update. Return whether the divisors may stay."""
    may_stay = True
    for j in range(len(ledger)):
        size = get(division.divisors, j)
        if cosine:  # no sum may come near zero, where its old center would be needed
            length = size / get(table.factor, j)
            left = ledger[j, WEIGHT_LEFT] - division.ledger[j, WEIGHT_LEFT]
            joined = ledger[j, WEIGHT] - division.ledger[j, WEIGHT]
            may_stay &= 4 * left + 2 * joined < length < DRIFT * size
        else:
            may_stay &= size / DRIFT < ledger[j, WEIGHT] < size * DRIFT
        # Every row that joins or leaves shows in the ledger, unless it is too light to.
        stale = weighted
        for at in range(j * LEDGER, (j + 1) * LEDGER):
            stale |= get(ledger, at) != get(division.ledger, at)
            store(division.ledger, at, get(ledger, at))
        division.stale[j] = stale
        division.factor[j], division.square[j] = get(table.factor, j), get(table.square, j)
    return may_stay


@inlined
def _add_product(report: Array, at: int, a: Any, b: Any) -> None:
    store(report, at, multiply_add(a, b, load_like(report, at, a)))


@inlined
def _report_step(report: Array, division: Division, j: int, old: Any, new: Any) -> None:
    stride, step = division.divisors.size, new - old
    _add_product(report, STEP * stride + j, step, step)
    _add_product(report, CROSS * stride + j, step, old)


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
) -> None:
    """Store one mean or a quad of them, and report on it for center j."""
    mean = rounded_like(mean, table.values)
    store(table.values, place, mean)
    copy_to_screen(table, term, place, j, mean)
    if not division.partial:
        add_square(report, table.stride, j, mean)
    _report_step(report, division, j, old, mean)


@inlined
def _adopt_owners(
    table: TermTable, sums: SparseSums, division: Division, term: int, report: Array, old: Array
) -> None:
    """Give a list the sums' owners, each with its old value, and report those that drop out."""
    start = get(table.start, term)
    before, after = list_end(table, table.owner, start), list_end(table, sums.owner, start)
    for place in range(start, before):
        store(old, get(table.owner, place - table.postings), get_f64(table.values, place))
    for place in range(start, after):
        j = get(sums.owner, place - table.postings)
        store(table.values, place, get(old, j))
        store(old, j, 0.0)
    for place in range(start, before):
        j = get(table.owner, place - table.postings)
        _report_step(report, division, j, get(old, j), 0.0)
        copy_to_screen(table, term, place, j, 0.0)
        store(old, j, 0.0)
    for place in range(start - 1, after):
        store(table.owner, place - table.postings, get(sums.owner, place - table.postings))
    store(sums.counts, start - 1, 0)


@inlined
def _prefetch_term(table: TermTable, sums: SparseSums, terms: Array, at: int) -> None:
    """Ask for what a later term needs, and for where a still later one lies."""
    term, later = (
        get(terms, minimum(at + TERMS_AHEAD, terms.size - 1)),
        get(terms, minimum(at + 4 * TERMS_AHEAD, terms.size - 1)),
    )
    prefetch(table.start, later)
    prefetch(table.line, later)
    start = get(table.start, term)
    if start < table.postings:
        for place in range(start, start + minimum(table.stride, 2 * LANES), per_line(sums.totals)):
            prefetch(sums.totals, place)
            prefetch(table.values, place)
            if not table.float16.size:
                prefetch(table.screen, place)
    else:
        prefetch(table.owner, start - table.postings)
        prefetch(sums.owner, start - table.postings)
        prefetch(sums.counts, start)
        prefetch(sums.totals, start)
        prefetch(table.values, start)
    if table.float16.size:
        prefetch(table.float16, get(table.line, term))


@inlined
def _divide_line(
    table: TermTable, sums: SparseSums, division: Division, term: int, report: Array, quads: Array
) -> None:
    start = get(table.start, term)
    for quad in range(quads.size):
        j = get(quads, quad)
        means = load_quad(sums.totals, start + j) / load_quad(division.divisors, j)
        _set_mean(
            table, division, term, start + j, means, load_quad(table.values, start + j), report, j
        )


@inlined
def _divide_list(
    table: TermTable, sums: SparseSums, division: Division, term: int, report: Array, old: Array
) -> None:
    start = get(table.start, term)
    end = list_end(table, sums.owner, start)
    if get(sums.counts, start - 1) or end != list_end(table, table.owner, start):
        _adopt_owners(table, sums, division, term, report, old)
    for place in range(start, end):
        j = get(table.owner, place - table.postings)
        mean = get(sums.totals, place) / get(division.divisors, j)
        _set_mean(table, division, term, place, mean, get_f64(table.values, place), report, j)


@kernel
def sparse_means(
    queue: Array,
    table: TermTable,
    sums: SparseSums,
    terms: Array,
    cuts: Array,
    division: Division,
    reports: Array,
    old: Array,
    quads: Array,
) -> None:
    """Replace the table's values for some terms with the sums over the divisors.

    A task is the chunk `terms[cuts[t]:cuts[t + 1]]`, and adds to the zeros in `reports[t]`. In a
    line, QUAD clusters are passed over if none is stale. `old` is a thread's (stride,) zeros, and
    `quads` its int64 scratch.
    """
    count = 0
    for j in range(0, table.stride, QUAD):
        store(quads, count, j)
        count += differs(load_record(division.stale, j), 0) != 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for chunk in range(first, last):
            for at in range(get(cuts, chunk), get(cuts, chunk + 1)):
                term = get(terms, at)
                _prefetch_term(table, sums, terms, at)
                if get(table.start, term) < table.postings:
                    _divide_line(table, sums, division, term, reports[chunk], quads[:count])
                else:
                    _divide_list(table, sums, division, term, reports[chunk], old)


@inlined
def _summed(reports: Array, row: int, j: int) -> float:
    result = 0.0
    for chunk in range(len(reports)):
        result += reports[chunk, row, j]
    return result


@inlined
def _sum_error(additions: int) -> float:
    """Return the relative error of a float64 sum of so many products of rounded differences."""
    return 1.01 * (additions + 4) * ROUNDING_F64


@kernel
def add_square_changes(
    table: TermTable, division: Division, reports: Array, additions: int
) -> bool:
    """Add a partial update's changes to the sums of squares, and its rounding to their `error`.

    No sum in the reports took more `additions`. Returns whether an error is beyond SQUARE_ERROR;
    the squares must then be summed anew. docs/exactness.md derives the bound.
    """
    spent = False
    for j in range(division.error.size):
        step, cross = _summed(reports, STEP, j), _summed(reports, CROSS, j)
        old = get(table.square, j)
        new = old + (2 * cross + step)
        if step > 0:
            terms = step + 2 * root(step) * root(old)
            division.error[j] += _sum_error(additions) * terms + 2 * ROUNDING_F64 * abs(new)
        store(table.square, j, new)
        spent |= division.error[j] > SQUARE_ERROR * new
    return spent


@inlined
def _squared_shift(division: Division, j: int, new: float, reports: Array, additions: int) -> float:
    """Return at least |f' v' - f v|^2, for the `new` factor f' and the old one f."""
    old, step = get(division.factor, j), _summed(reports, STEP, j)
    parts = new * new * step + squared(new - old) * get(division.square, j)
    # The cross term may cancel the others, so their errors are added outright.
    margin = (new != old) * parts * (2 * SQUARE_ERROR + 4 * _sum_error(additions))
    return parts + 2 * new * (new - old) * _summed(reports, CROSS, j) + margin


@kernel
def end_update(
    table: TermTable,
    ledger: Array,
    division: Division,
    reports: Array,
    additions: int,
    cosine: bool,
    lost: Array,
    out: Array,
) -> int:
    """Set the factors after a partial update, and fill `out` by `report_sparse`.

    Returns the flag DOUBTFUL if some inertia is in doubt, and CLEAR if their sum is far from that.
    """
    doubtful, squares, explained_in_all = False, 0.0, 0.0
    for j in range(len(ledger)):
        weight, size = ledger[j, WEIGHT], get(division.divisors, j)
        if division.partial:
            store(table.factor, j, 1 / root(get(table.square, j)) if cosine else size / weight)
        factor = get(table.factor, j)
        shift = _squared_shift(division, j, factor, reports, additions)
        shift, length = (0.0, 0.0) if lost[j] else (shift, size / factor)
        explained = (
            length * (length / weight)
            if cosine
            else weight * get(table.square, j) * squared(factor)
        )
        doubtful |= report_sparse(table, ledger, j, shift, explained, out)
        if cosine:
            out[INERTIA, j] = 2 * weight - length * (2 - shift)
        squares, explained_in_all = squares + ledger[j, SQUARE], explained_in_all + explained
    clear = explained_in_all < (1 - CANCELLED) * squares
    return DOUBTFUL * (doubtful and not cosine) + CLEAR * clear
