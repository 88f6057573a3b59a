"""The center update for sparse rows, and what it reports.

When few rows have moved, an update is *partial*: only the terms that they touch are divided anew,
by the divisors of the last full update, and the table's factors make up the difference.
"""

from typing import NamedTuple

from fleetmeans_kernels.data.centers import FALLEN, HIGH, RISEN, TermTable
from fleetmeans_kernels.data.term_table import take_squares
from fleetmeans_kernels.distance.margins import ROUNDING_F64, SQUARE_ERROR, UP
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.pool import run_job
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits
from fleetmeans_kernels.update.dense import NO_DIRECTION
from fleetmeans_kernels.update.ledger import (
    CANCELLED,
    COUNT,
    DOUBTFUL,
    INERTIA,
    LEDGER,
    NO_MEAN,
    REBUILD,
    SHIFT,
    SQUARE,
    WEIGHT,
    WEIGHT_LEFT,
    any_rebuild,
    report_sparse,
)
from fleetmeans_kernels.update.sparse_means import (
    CROSS,
    LOST_ARE_KEPT,
    PARTIAL,
    PARTIAL_IS_SAFE,
    RISE,
    STEP,
    Division,
)

#: An update is partial only while no weight has changed this much since the last full one, nor a
#: sum's length grown so. Values then stay below 2 * DRIFT times the rows', as float16 needs.
DRIFT = 64
#: Share of the terms from which the notes of an update include the centers' growth. All terms then
#: have notes, which makes the rows' bounds tighter, and slower to loosen.
MANY_TOUCHED = 0.04


class UpdateJobs(NamedTuple):
    """The bound jobs of an update, which all write the chunks' `reports`."""

    divide: Array  # `sparse_means`
    square_values: Array  # `sum_squares` of the table
    square_sums: Array  # `sum_squares` of the sums
    reports: Array


class UpdateRules(NamedTuple):
    """What stays the same in all updates of a run."""

    cosine: bool
    weighted: bool
    most_touched: int  # terms in a partial update; -1 if there are none
    chunk_starts: Array  # the first column of each chunk, and then their end
    cuts: Array  # the same for the list of every term


@inlined
def _list_touched(touched: Array, division: Division, chunk_starts: Array) -> int:
    """List the flagged terms with their cuts, clear the flags, and count them."""
    count = 0
    for first in range(0, touched.size, vector.per_line(touched)):
        flags = vector.load_line(touched, first)
        count = append_bits(vector.differs(flags, 0), first, division.terms, count)
        vector.store(touched, first, vector.zeros_like(flags))
    for chunk in range(chunk_starts.size):
        low = 0
        high = count
        while low < high:
            middle = (low + high) >> 1
            below = vector.get(division.terms, middle) < vector.get(chunk_starts, chunk)
            low = middle + 1 if below else low
            high = high if below else middle
        vector.store(division.cuts, chunk, low)
    return count


@inlined
def _begin_update(
    table: TermTable, ledger: Array, division: Division, cosine: bool, weighted: bool
) -> bool:
    """Fill all of `division` for a partial update. Return whether the divisors may stay."""
    may_stay = True
    for j in range(len(ledger)):
        size = vector.get(division.divisors, j)
        if cosine:  # no sum may come near zero, where its old center would be needed
            length = size / vector.get(table.factor, j)
            left = ledger[j, WEIGHT_LEFT] - division.ledger[j, WEIGHT_LEFT]
            joined = ledger[j, WEIGHT] - division.ledger[j, WEIGHT]
            may_stay &= 1.1 * (2 * left + joined) < length < DRIFT * size
        else:
            may_stay &= size / DRIFT < ledger[j, WEIGHT] < size * DRIFT
        # Every row that joins or leaves shows in the ledger, unless it is too light to.
        stale = weighted
        for at in range(j * LEDGER, (j + 1) * LEDGER):
            stale |= vector.get(ledger, at) != vector.get(division.ledger, at)
            vector.store(division.ledger, at, vector.get(ledger, at))
        division.stale[j] = stale
        division.factor[j] = vector.get(table.factor, j)
        division.square[j] = vector.get(table.square, j)
    return may_stay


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


@inlined
def _add_square_changes(
    table: TermTable, division: Division, reports: Array, additions: int
) -> bool:
    """Add a partial update's changes to the sums of squares, and its rounding to their `error`.

    No sum in the reports took more `additions`. Returns whether an error is beyond SQUARE_ERROR;
    the squares must then be summed anew. docs/exactness.md derives the bound.
    """
    spent = False
    for j in range(division.error.size):
        step = _summed(reports, STEP, j)
        cross = _summed(reports, CROSS, j)
        old = vector.get(table.square, j)
        new = old + (2 * cross + step)
        if step > 0:
            terms = step + 2 * vector.root(step) * vector.root(old)
            division.error[j] += _sum_error(additions) * terms + 2 * ROUNDING_F64 * abs(new)
        vector.store(table.square, j, new)
        spent |= division.error[j] > SQUARE_ERROR * new
    return spent


@inlined
def _squared_shift(division: Division, j: int, new: float, reports: Array, additions: int) -> float:
    """Return at least |f' v' - f v|^2, for the `new` factor f' and the old one f."""
    old = vector.get(division.factor, j)
    step = _summed(reports, STEP, j)
    parts = new * new * step + vector.squared(new - old) * vector.get(division.square, j)
    # The cross term may cancel the others, so their errors are added outright.
    margin = (new != old) * parts * (2 * SQUARE_ERROR + 4 * _sum_error(additions))
    return parts + 2 * new * (new - old) * _summed(reports, CROSS, j) + margin


@inlined
def _note_sides(
    division: Division, j: int, new: float, shift: float, reports: Array, additions: int
) -> None:
    """Add to `spared` by how much the rising and the falling part of a step are shorter than it.

    `new` is center j's factor, and `shift` the squared step that is added to its travel.
    """
    both = _summed(reports, STEP, j)
    rising = _summed(reports, RISE, j)
    margin = 4 * _sum_error(additions) * both
    scaling = abs(new - vector.get(division.factor, j)) * vector.root(
        vector.get(division.square, j)
    )
    for side, part in ((RISEN, rising), (FALLEN, both - rising)):
        length = (new * vector.root(part + margin) + scaling) * UP
        division.spared[side, j] += vector.maximum(vector.root(shift) - length, 0.0)


@inlined
def _end_update(
    table: TermTable,
    ledger: Array,
    division: Division,
    reports: Array,
    additions: int,
    cosine: bool,
    lost: Array,
    out: Array,
) -> tuple[bool, bool]:
    """Set the factors after a partial update, and fill `out` by `report_sparse`.

    Returns whether some inertia is in doubt, and whether their sum is far from that.
    """
    doubtful = False
    squares = 0.0
    explained_in_all = 0.0
    for j in range(len(ledger)):
        weight = ledger[j, WEIGHT]
        size = vector.get(division.divisors, j)
        if vector.get(division.state, PARTIAL):
            vector.store(
                table.factor,
                j,
                1 / vector.root(vector.get(table.square, j)) if cosine else size / weight,
            )
        factor = vector.get(table.factor, j)
        shift = _squared_shift(division, j, factor, reports, additions)
        shift, length = (0.0, 0.0) if lost[j] else (shift, size / factor)
        explained = (
            length * (length / weight)
            if cosine
            else weight * vector.get(table.square, j) * vector.squared(factor)
        )
        doubtful |= report_sparse(table, ledger, j, shift, explained, out)
        _note_sides(division, j, factor, out[SHIFT, j], reports, additions)
        if cosine:
            out[INERTIA, j] = 2 * weight - length * (2 - shift)
        squares = squares + ledger[j, SQUARE]
        explained_in_all += explained
    return doubtful and not cosine, explained_in_all < (1 - CANCELLED) * squares


@inlined
def _set_divisors(
    queue: Array,
    table: TermTable,
    ledger: Array,
    division: Division,
    jobs: UpdateJobs,
    cosine: bool,
    lost: Array,
) -> bool:
    """Set those of a full update: the weights, or the sums' lengths. Tell whether one has none."""
    found = False
    if cosine:
        run_job(queue, jobs.square_sums)
    for j in range(len(ledger)):
        divisor = ledger[j, WEIGHT] if ledger[j, COUNT] else 1.0
        if cosine:
            divisor = vector.root(_summed(jobs.reports, HIGH, j))
            vector.store(lost, j, divisor < NO_DIRECTION * ledger[j, WEIGHT])
        vector.store(division.divisors, j, 1.0 if vector.get(lost, j) else divisor)
        found |= vector.get(lost, j)
    return found


@inlined
def _begin_notes(table: TermTable, division: Division) -> None:
    """Prepare the notes of the terms' changes, while the divisors are still the old ones."""
    changes = division.changes
    for first in range(0, changes.noted.size, vector.per_line(changes.noted)):
        vector.store(
            changes.noted, first, vector.zeros_like(vector.load_line(changes.noted, first))
        )
    for j in range(changes.growth.size):
        changes.units[1, j] = vector.get(table.factor, j) * table.scale
        changes.units[0, j] = changes.units[1, j] / vector.get(division.divisors, j)
    changes.updates[0] += 1


@kernel
def update_table(
    queue: Array,
    table: TermTable,
    ledger: Array,
    division: Division,
    jobs: UpdateJobs,
    rules: UpdateRules,
    touched: Array,
    flags: Array,
    factored: Array,
    out: Array,
) -> tuple[int, int, int]:
    """Replace the centers with the means, and fill `out` by `report_sparse`.

    The third count says what needs attention. `flags` is (2, k), and gets the sums to rebuild and
    the centers without a direction. `factored` is the table's flag of that name.
    """
    state = division.state
    reports = jobs.reports
    lost = flags[1]
    cosine = rules.cosine
    if any_rebuild(ledger, flags[0]):
        return 0, 0, REBUILD
    count = _list_touched(touched, division, rules.chunk_starts)
    may_stay = _begin_update(table, ledger, division, cosine, rules.weighted)
    partial = state[PARTIAL] = (
        count <= rules.most_touched and may_stay and state[PARTIAL_IS_SAFE] != 0
    )
    _begin_notes(table, division)
    if not partial:
        if (
            _set_divisors(queue, table, ledger, division, jobs, cosine, lost)
            and not state[LOST_ARE_KEPT]
        ):
            return 0, 0, NO_MEAN
        for j in range(len(ledger)):
            vector.store(division.stale, j, vector.get(division.stale, j) | vector.get(factored, 0))
            vector.store(table.factor, j, 1.0)
        for chunk in range(rules.cuts.size):
            vector.store(division.cuts, chunk, vector.get(rules.cuts, chunk))
    changes = division.changes
    many = not partial and count > MANY_TOUCHED * rules.cuts[rules.cuts.size - 1]
    for j in range(changes.growth.size):
        changes.units[0, j] = (
            table.scale if many else changes.units[0, j] * vector.get(division.divisors, j)
        )
    run_job(queue, jobs.divide)
    longest = 0
    for chunk in range(len(reports)):
        longest = vector.maximum(
            vector.get(division.cuts, chunk + 1) - vector.get(division.cuts, chunk), longest
        )
    # A term can add twice for a center, when the owners of its list change.
    additions = 2 * longest + division.cuts.size
    summed = not partial
    if partial and _add_square_changes(table, division, reports, additions):
        summed = run_job(queue, jobs.square_values)  # which leaves the reports' other rows alone
    if summed:
        take_squares(table, reports, division.stale[: 0 if partial else table.stride], cosine)
        for j in range(len(ledger)):
            vector.store(division.error, j, 0.0)
    vector.store(factored, 0, partial)
    doubtful, state[PARTIAL_IS_SAFE] = _end_update(
        table, ledger, division, reports, additions, cosine, lost, out
    )
    for j in range(len(ledger)):
        vector.store(lost, j, False)
    for j in range(changes.growth.size):
        changes.growth[j] = vector.get(table.factor, j) * table.scale / changes.units[0, j] - 1
    return 0, 0, DOUBTFUL * doubtful
