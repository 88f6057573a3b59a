"""The center update for sparse rows, and what it reports.

Center j is its stored values v times its factor f. A *full* update divides the sums of all terms
by new divisors. When few rows have moved, an update is *partial*: only the terms that those rows
touch are divided anew, by the divisors of the last full update, and the factors make up the
difference. Below, v' and f' are the values and the factor after the update.

The `ledger`, (k, LEDGER), has each cluster's WEIGHT, its weighted sum of |x|^2 as SQUARE, and as
WEIGHT_LEFT the weight that has left it. `table.square` is each center's |v|^2. Each chunk of terms
writes sums for each center to its own array in `reports`: v'^2 in the row HIGH, (v' - v)^2 in STEP,
(v' - v) v in CROSS, and in RISE the part of STEP where values rise.

`division` is the state that updates keep: the `divisors`, flags for the terms that moved rows have
`touched`, flags for the `stale` clusters whose values must be written, and the `old` ledger,
factors and squares from before this update. `queue` is never claimed from, and only lends its
threads to the `jobs`.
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
    DONE,
    DOUBTFUL,
    DOUBTFUL_SHARE,
    INERTIA,
    LEDGER,
    NO_MEAN,
    REBUILD,
    SQUARE,
    WEIGHT,
    WEIGHT_LEFT,
    divisor_of,
    flag_inexact_sums,
    report_sparse,
)
from fleetmeans_kernels.update.sparse_means import (
    CROSS,
    IGNORES_NO_MEAN,
    IS_PARTIAL,
    MAY_BE_PARTIAL,
    RISE,
    STEP,
    Division,
)

#: An update is partial only while no weight has changed by this factor since the last full one, and
#: no sum's length has grown by it. Values then stay below 2 * DRIFT times the rows', for float16.
DRIFT = 64
#: In a partial update under the cosine metric, a sum was at least this many times as long as all
#: the rows that have since joined or left it. So it cannot have come near zero.
LENGTH_OVER_MOVES = 1.1
#: Share of touched terms from which a full update's `TermChanges` include the centers' growth. All
#: terms then have notes, which makes the rows' bounds tighter, and slower to loosen.
MANY_TOUCHED = 0.04


class UpdateJobs(NamedTuple):
    """The bound jobs that an update runs, and the array that they all write."""

    divide: Array  # writes sums / divisors to the table, and fills `reports`
    square_values: Array  # writes only the sums of the table's squared values to `reports`
    square_sums: Array  # does the same for the clusters' sums, before they are divided
    reports: Array  # (chunks, CHUNK_REPORT or more, stride) float64: each chunk's sums over terms


class UpdateRules(NamedTuple):
    """What stays the same in all updates of a run."""

    cosine: bool
    weighted: bool  # whether the rows have weights
    most_touched: int  # the most terms in a partial update; -1 if no update may be partial
    chunk_starts: Array  # (chunks + 1,): the first column of each chunk, and then d
    cuts: Array  # (chunks + 1,): where each chunk begins in the list of all terms, and then its end


class Outcome(NamedTuple):
    """What an update tells its caller."""

    report: Array  # (REPORT, k) float64: each center's squared shift, and its cluster's inertias
    inexact: Array  # (k,) bool: with the code REBUILD, the clusters whose sums must be built anew
    directionless: Array  # (k,) bool: with the code NO_MEAN, the clusters whose sums are about zero


@inlined
def _over_chunks(reports: Array, row: int, j: int) -> float:
    """Return center j's total over all chunks, for one row of the chunks' reports."""
    total = 0.0
    for chunk in range(len(reports)):
        total += reports[chunk, row, j]
    return total


# Before the sums are divided


@inlined
def _count_below(rising: Array, count: int, limit: int) -> int:
    """Return how many of the sorted numbers `rising[:count]` are below `limit`."""
    low = 0
    high = count
    while low < high:
        middle = (low + high) >> 1
        is_below = vector.get(rising, middle) < limit
        low = middle + 1 if is_below else low
        high = high if is_below else middle
    return low


@inlined
def _list_touched(division: Division, chunk_starts: Array) -> int:
    """Fill `division.terms` and `cuts` from the flags in `touched`, and clear those flags.

    They get the flagged terms in rising order, and where each chunk begins among those. Returns how
    many terms were flagged.
    """
    touched = division.touched
    count = 0
    for first in range(0, touched.size, vector.per_line(touched)):
        flags = vector.load_line(touched, first)
        count = append_bits(vector.differs(flags, 0), first, division.terms, count)
        vector.store(touched, first, vector.zeros_like(flags))
    for chunk in range(chunk_starts.size):
        cut = _count_below(division.terms, count, vector.get(chunk_starts, chunk))
        vector.store(division.cuts, chunk, cut)
    return count


@inlined
def _may_keep_divisors(table: TermTable, ledger: Array, division: Division, cosine: bool) -> bool:
    """Tell whether the divisors of the last full update still suit every cluster."""
    old_ledger = division.old.ledger
    may_keep = True
    for j in range(len(ledger)):
        divisor = vector.get(division.divisors, j)
        if cosine:  # no sum may come near zero, where its old center would be needed
            length = divisor / vector.get(table.factor, j)  # of the sum at the last update
            left = ledger[j, WEIGHT_LEFT] - old_ledger[j, WEIGHT_LEFT]
            gained = ledger[j, WEIGHT] - old_ledger[j, WEIGHT]
            moved = 2 * left + gained  # the weight that has left, plus the weight that has joined
            may_keep &= LENGTH_OVER_MOVES * moved < length < DRIFT * divisor
        else:
            may_keep &= divisor / DRIFT < ledger[j, WEIGHT] < divisor * DRIFT
    return may_keep


@inlined
def _snapshot(table: TermTable, ledger: Array, division: Division, weighted: bool) -> None:
    """Flag as `stale` the clusters that may have changed, and then update `division.old`."""
    old = division.old
    for j in range(len(ledger)):
        # Every row that joins or leaves shows in the ledger, unless its weight is too small to.
        is_stale = weighted
        for at in range(j * LEDGER, (j + 1) * LEDGER):
            is_stale |= vector.get(ledger, at) != vector.get(old.ledger, at)
            vector.store(old.ledger, at, vector.get(ledger, at))
        division.stale[j] = is_stale
        old.factor[j] = vector.get(table.factor, j)
        old.square[j] = vector.get(table.square, j)


@inlined
def _set_divisors(
    queue: Array,
    ledger: Array,
    divisors: Array,
    jobs: UpdateJobs,
    cosine: bool,
    directionless: Array,
) -> bool:
    """Write the divisors of a full update: the weights or, for the cosine, the sums' lengths.

    A sum that is too short to have a direction is flagged in `directionless`, and gets the divisor
    one. Returns whether there is such a sum.
    """
    if not cosine:
        for j in range(len(ledger)):
            divisors[j] = divisor_of(ledger, j)  # one for an empty cluster
        return False
    run_job(queue, jobs.square_sums)
    found = False
    for j in range(len(ledger)):
        length = vector.root(_over_chunks(jobs.reports, HIGH, j))
        is_short = length < NO_DIRECTION * ledger[j, WEIGHT]
        directionless[j] = is_short
        divisors[j] = 1.0 if is_short else length
        found |= is_short
    return found


@inlined
def _widen_to_all_terms(table: TermTable, division: Division, cuts: Array, k: int) -> None:
    """Prepare a full update: take the `cuts` of all terms, and set the factors back to one.

    If the last update has left factors, the values of every cluster are stale.
    """
    has_factors = vector.get(division.factored, 0)
    for j in range(k):
        if has_factors:
            vector.store(division.stale, j, 1)
        vector.store(table.factor, j, 1.0)
    for chunk in range(cuts.size):
        vector.store(division.cuts, chunk, vector.get(cuts, chunk))


# The notes in `division.changes`, for c' = (1 + growth) (c + e). They record, in the screens'
# units, e = new_unit v' - old_unit v. If no notes are taken, their arrays are empty.


@inlined
def _begin_notes(table: TermTable, division: Division) -> None:
    """Clear the notes and set their `old_unit`. Call it while the divisors are still the old ones.

    `new_unit` is left divided by the old divisor, for `_set_new_units` to complete.
    """
    changes = division.changes
    for first in range(0, changes.noted.size, vector.per_line(changes.noted)):
        zeros = vector.zeros_like(vector.load_line(changes.noted, first))
        vector.store(changes.noted, first, zeros)
    for j in range(changes.growth.size):
        changes.old_unit[j] = vector.get(table.factor, j) * table.scale
        changes.new_unit[j] = changes.old_unit[j] / vector.get(division.divisors, j)
    changes.updates[0] += 1


@inlined
def _set_new_units(table: TermTable, division: Division, includes_growth: bool) -> None:
    """Set the notes' `new_unit`, once the divisors are the new ones.

    It undoes the change of divisor, so that e is zero for a term that no row has touched. If e
    `includes_growth` instead, the new values count as they are.
    """
    changes = division.changes
    for j in range(changes.growth.size):
        if includes_growth:
            changes.new_unit[j] = table.scale
        else:
            changes.new_unit[j] *= vector.get(division.divisors, j)


@inlined
def _note_growth(table: TermTable, division: Division) -> None:
    """Set the notes' `growth`, once the factors are the new ones."""
    changes = division.changes
    for j in range(changes.growth.size):
        changes.growth[j] = vector.get(table.factor, j) * table.scale / changes.new_unit[j] - 1


# After the sums are divided


@inlined
def _sum_error(cuts: Array) -> float:
    """Return the relative error of a total of the chunks' reports, for chunks with these `cuts`.

    Such a total is a float64 sum of products of rounded differences. Each addition, and a few other
    roundings, can add the share ROUNDING_F64, and the 1.01 covers the errors of errors. The bound
    is the gamma of "Partial updates" in docs/exactness.md.
    """
    longest = 0
    for chunk in range(cuts.size - 1):
        longest = vector.maximum(vector.get(cuts, chunk + 1) - vector.get(cuts, chunk), longest)
    # A term can add twice for a center, when the owners of its list change.
    additions = 2 * longest + cuts.size
    return 1.01 * (additions + 4) * ROUNDING_F64


@inlined
def _add_square_changes(
    table: TermTable, division: Division, reports: Array, sum_error: float
) -> bool:
    """Add |v'|^2 - |v|^2 to each center's sum of squares, and its rounding to `square_error`.

    Returns whether some error is now beyond the share SQUARE_ERROR of its sum.
    """
    errors = division.square_error
    is_exceeded = False
    for j in range(errors.size):
        step = _over_chunks(reports, STEP, j)
        cross = _over_chunks(reports, CROSS, j)
        old = vector.get(table.square, j)
        new = old + (2 * cross + step)
        if step > 0:
            sizes = step + 2 * vector.root(step) * vector.root(old)  # of all that was added up
            errors[j] += sum_error * sizes + 2 * ROUNDING_F64 * abs(new)
        vector.store(table.square, j, new)
        is_exceeded |= errors[j] > SQUARE_ERROR * new
    return is_exceeded


@inlined
def _update_squares(
    queue: Array, table: TermTable, division: Division, jobs: UpdateJobs, cosine: bool
) -> None:
    """Bring `table.square` up to date with the new values.

    A full update has summed the squares of the stale clusters. A partial one adds its changes, and
    sums all squares anew only when their error has grown too large.
    """
    summed = division.stale[:]
    if division.state[IS_PARTIAL]:
        if not _add_square_changes(table, division, jobs.reports, _sum_error(division.cuts)):
            return
        # This job writes only the rows HIGH and LOW of the reports.
        if not run_job(queue, jobs.square_values):
            return
        summed = division.stale[:0]  # no flags stand for all clusters
    # This totals the chunks' squares and, for the cosine, sets factors that give length one.
    take_squares(table, jobs.reports, summed, cosine)
    for j in range(division.square_error.size):
        vector.store(division.square_error, j, 0.0)


@inlined
def _set_factors(table: TermTable, ledger: Array, divisors: Array, cosine: bool) -> None:
    """Set the factors that turn the values of a partial update into the centers."""
    for j in range(len(ledger)):
        if cosine:
            table.factor[j] = 1 / vector.root(vector.get(table.square, j))
        else:
            table.factor[j] = divisors[j] / ledger[j, WEIGHT]


@inlined
def _squared_shift(
    division: Division, j: int, factor: float, reports: Array, sum_error: float
) -> float:
    """Return at least |f' v' - f v|^2 for center j, whose new `factor` is f'."""
    change = factor - vector.get(division.old.factor, j)
    step = _over_chunks(reports, STEP, j)
    squares = factor * factor * step + vector.squared(change) * vector.get(division.old.square, j)
    cross = 2 * factor * change * _over_chunks(reports, CROSS, j)
    # The cross term may cancel the squares, so their errors are added outright.
    margin = squares * (2 * SQUARE_ERROR + 4 * sum_error) if change != 0 else 0.0
    return squares + cross + margin


@inlined
def _add_spared(
    division: Division, j: int, factor: float, shift: float, reports: Array, sum_error: float
) -> None:
    """Add to `spared` by how much the rising and the falling part of a step are shorter than it.

    `factor` is center j's new factor, and `shift` the square of the step. `spared`, (2, k), lets
    bounds loosen by less than the travel. UP is a factor just above one, for rounding.
    """
    both = _over_chunks(reports, STEP, j)
    rising = _over_chunks(reports, RISE, j)
    margin = 4 * sum_error * both
    old_length = vector.root(vector.get(division.old.square, j))
    scaling = abs(factor - vector.get(division.old.factor, j)) * old_length
    for side, part in ((RISEN, rising), (FALLEN, both - rising)):
        length = (factor * vector.root(part + margin) + scaling) * UP
        division.spared[side, j] += vector.maximum(vector.root(shift) - length, 0.0)


@inlined
def _report(
    table: TermTable,
    ledger: Array,
    division: Division,
    reports: Array,
    cosine: bool,
    outcome: Outcome,
) -> bool:
    """Fill the report, add to `spared`, and decide whether the next update MAY_BE_PARTIAL.

    It may while the inertia is not lost in the clusters' squares. Returns whether the inertia of
    some cluster must be measured from its rows. `explained` is weight * |mean|^2, which
    `report_sparse` takes off the cluster's SQUARE to get its inertia about the mean.
    """
    sum_error = _sum_error(division.cuts)
    is_doubtful = False
    all_squares = 0.0
    all_explained = 0.0
    for j in range(len(ledger)):
        weight = ledger[j, WEIGHT]
        factor = vector.get(table.factor, j)
        shift = 0.0
        length = 0.0  # of the cluster's sum; used only under the cosine metric
        if not outcome.directionless[j]:
            shift = _squared_shift(division, j, factor, reports, sum_error)
            length = vector.get(division.divisors, j) / factor
        if cosine:
            explained = length * (length / weight)
        else:
            explained = weight * vector.get(table.square, j) * vector.squared(factor)
        is_doubtful |= report_sparse(table, ledger, j, shift, explained, outcome.report)
        if cosine:
            # To the old center c it is 2 weight - 2 sum.c, and sum.c = length (1 - shift / 2).
            outcome.report[INERTIA, j] = 2 * weight - length * (2 - shift)
        _add_spared(division, j, factor, shift, reports, sum_error)
        all_squares += ledger[j, SQUARE]
        all_explained += explained
    division.state[MAY_BE_PARTIAL] = all_explained < (1 - DOUBTFUL_SHARE) * all_squares
    return is_doubtful and not cosine


@kernel
def update_table(
    queue: Array,
    table: TermTable,
    ledger: Array,
    division: Division,
    jobs: UpdateJobs,
    rules: UpdateRules,
    outcome: Outcome,
) -> tuple[int, int, int]:
    """Replace the table's centers with the means of the sums, and fill `outcome`.

    The third count is DONE; DOUBTFUL if some inertias must still be measured from the rows; REBUILD
    if sums have gathered too much rounding; or NO_MEAN if a sum has no direction for the cosine
    metric. With the last two the centers have not changed, and the caller runs the update again
    when it has dealt with the cause. The other two counts are zero.
    """
    k = len(ledger)
    state = division.state
    cosine = rules.cosine
    if flag_inexact_sums(ledger, outcome.inexact):
        return 0, 0, REBUILD

    touched = _list_touched(division, rules.chunk_starts)
    is_partial = (
        touched <= rules.most_touched
        and state[MAY_BE_PARTIAL] != 0
        and _may_keep_divisors(table, ledger, division, cosine)
    )
    state[IS_PARTIAL] = is_partial
    _snapshot(table, ledger, division, rules.weighted)

    _begin_notes(table, division)
    if not is_partial:
        found = _set_divisors(queue, ledger, division.divisors, jobs, cosine, outcome.directionless)
        if found and not state[IGNORES_NO_MEAN]:
            return 0, 0, NO_MEAN
        _widen_to_all_terms(table, division, rules.cuts, k)
    all_terms = rules.cuts[rules.cuts.size - 1]
    _set_new_units(table, division, not is_partial and touched > MANY_TOUCHED * all_terms)

    run_job(queue, jobs.divide)
    _update_squares(queue, table, division, jobs, cosine)
    if is_partial:
        _set_factors(table, ledger, division.divisors, cosine)
    vector.store(division.factored, 0, is_partial)
    _note_growth(table, division)

    is_doubtful = _report(table, ledger, division, jobs.reports, cosine, outcome)
    for j in range(k):
        vector.store(outcome.directionless, j, False)
    attention = DOUBTFUL if is_doubtful else DONE
    return 0, 0, attention
