"""Pruning sparse rows by bounds, with a lane for each *band*: the centers with equal j % LANES.

Each row has an upper bound on the squared distance to its own center, and for each band a lower
bound on that to any other center in it. When a center moves from c to c', that distance changes by

    |c'|^2 - |c|^2 - 2 x.(c' - c),   where   |x.(c' - c)| <= |x| |c' - c|.

If no value of x is negative, only the rising values of c bring it nearer, and only the falling ones
take it away, so each side needs only that part of the step.

That still allows for a step in the direction of every row, but a document has few terms in common
with those that moved. By `TermChanges`, c' = (1 + g) (c + e), and the change is also

    |c'|^2 - |c|^2 - g (|c|^2 - s) + g (|x - c|^2 - |x|^2 - s) - 2 (1 + g) x.e

for any s. The first part follows from the center alone, the second from the old bound, and the
notes bound x.e term by term. The first two are small if s is a `usual` value of |c|^2 - 2 x.c.
A bound loosens by the lesser of the two estimates.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import sparse_slack
from fleetmeans_kernels.data.centers import FALLEN, RISEN, TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_entry, source, unit
from fleetmeans_kernels.data.term_changes import (
    FALLS,
    UNNOTED,
    TermChanges,
    is_noted,
    load_changes,
    pack_flags,
)
from fleetmeans_kernels.distance.margins import FAR, TINY, UP
from fleetmeans_kernels.runtime.cpu import LANES, STREAM_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector

#: The second estimate is not made for a center that grows or shrinks by more than this share,
MOST_GROWTH = 0.5
#: nor for a row that the first costs less than this share of its lead.
SMALL_LOSS = np.float32(1 / 16)
#: Changed terms in a row up to which their misses of the cache overlap by themselves.
FEW_NOTES = 24
#: The rounding in loosening a bound, as a share of the numbers that go into it.
ROUNDED = np.float32(2.0**-20)
#: The rows of `Bounds.bands` and `Bounds.centers`. Each is the worst among the centers, in the
#: direction that loosens the bound: twice the step and the change in |c|^2; the first part of the
#: second estimate; and by what share a center has grown, and shrunk.
TWO_STEPS, SQUARE_CHANGE, FIRST_PART, GROWN, SHRUNK, MOVE_FACTS = range(6)
#: The row of `Bounds.seen` after RISEN and FALLEN.
OLD_SQUARE = 2


class Bounds(NamedTuple):
    """What is known of each row's squared distances, and of the centers' last move."""

    upper: Array  # (n,) float32; empty if nothing is pruned
    lower: Array  # (n, LANES) float32
    squares: Array  # float64: |x|^2 for each row of the matrix, as it is stored
    bands: Array  # (MOVE_FACTS, LANES) float32
    centers: Array  # (MOVE_FACTS, k) float32
    seen: Array  # (3, k) float64: how far each center had RISEN and FALLEN in the last pass; |c|^2
    spared: Array  # (2, k) float64: the centers', or zeros if a row has a negative value
    passes: Array  # (1,) int64: how many have begun. The first update leaves no useful bound
    changes: TermChanges
    usual: float


@inlined
def _worsen(facts: Array, at: int, step: float, change: float, part: float, growth: float) -> None:
    """Take a center's move into the facts of its band, or into its own."""
    for fact, value in enumerate((2 * step, change, part, growth, -growth)):
        facts[fact, at] = vector.maximum(np.float32(value * UP), facts[fact, at])


@kernel
def begin_sparse_pass(bounds: Bounds, table: TermTable, travel: Array) -> None:
    """Sum up how the centers have moved since the last pass."""
    changes = bounds.changes
    noted = changes.noted.size > 0 and changes.updates[0] == 1
    bounds.passes[0] += 1
    changes.updates[0] = 0
    pack_flags(changes)
    for facts in (bounds.bands, bounds.centers):
        for at in range(facts.size):
            vector.store(facts, at, 0.0)
    for j in range(travel.size):
        risen = (travel[j] - bounds.spared[RISEN, j]) * table.scale
        fallen = (travel[j] - bounds.spared[FALLEN, j]) * table.scale
        rise = risen - bounds.seen[RISEN, j]
        fall = fallen - bounds.seen[FALLEN, j]
        old = bounds.seen[OLD_SQUARE, j]
        new = vector.get(table.square, j) * vector.squared(
            vector.get(table.factor, j) * table.scale
        )
        bounds.seen[RISEN, j] = risen
        bounds.seen[FALLEN, j] = fallen
        bounds.seen[OLD_SQUARE, j] = new
        growth = changes.growth[j] if noted else 0.0
        part = new - old - growth * (old - bounds.usual)
        # Changes too small to note add 3 UNNOTED |x| |c|, at most half of that of |x|^2 + |c|^2.
        more = 2 * UNNOTED * (new + old + bounds.usual)
        if not (noted and abs(growth) <= MOST_GROWTH):
            more = np.float64(FAR)
            growth = 0.0
        # A row's own center must not go away, and no other may come nearer.
        _worsen(bounds.centers, j, fall, new - old, more + part, growth)
        _worsen(bounds.bands, j % LANES, rise, old - new, more - part, growth)


@inlined
def _fact(facts: Array, fact: int, at: int, like: Any) -> Any:
    return vector.load_like(facts, fact * facts.shape[1] + at, like)


@inlined
def _loss_by_steps(facts: Array, at: int, length: np.float32, like: Any) -> Any:
    return _fact(facts, TWO_STEPS, at, like) * length + _fact(facts, SQUARE_CHANGE, at, like)


@inlined
def _loss_by_terms(facts: Array, at: int, room: Any, dots: Any) -> Any:
    """`room` is how far the bound is on the tight side of the usual, and `dots` bounds 2 x.e."""
    grown = _fact(facts, GROWN, at, room)
    scaled = vector.maximum(room * grown, -(room * _fact(facts, SHRUNK, at, room)))
    return _fact(facts, FIRST_PART, at, room) + scaled + vector.multiply_add(dots, grown, dots)


@inlined
def _dots_with_changes(
    rows: SparseRows, i: int, changes: TermChanges, scale: float, listed: Array
) -> Any:
    """Return for each band at least 2 x.e, and at least -2 x.e. `listed` is scratch for a row."""
    first, last = entries(rows, i)
    count = 0
    for entry in range(first, last):
        vector.store(listed, count, entry)
        count += is_noted(changes, vector.get(rows.terms, entry))
    for entry in range(first, last, vector.per_line(rows.values)):
        prefetch_entry(rows, entry + 2 * STREAM_AHEAD)
    for at in range(count if count > FEW_NOTES else 0):
        vector.prefetch(changes.lines, 2 * LANES * vector.get(rows.terms, vector.get(listed, at)))
    gained = lost = vector.splat(np.float32(0))
    for at in range(count):
        line = 2 * LANES * vector.get(rows.terms, vector.get(listed, at))
        value = vector.get_f64(rows.values, vector.get(listed, at))
        size = abs(value) * scale
        along = FALLS * (value < 0)
        gained = vector.multiply_add(load_changes(changes, line + along), size, gained)
        lost = vector.multiply_add(load_changes(changes, line + (along ^ FALLS)), size, lost)
    twice = 2 + 4 * sparse_slack(count)
    return gained * twice, lost * twice


@inlined
def is_settled(
    bounds: Bounds, rows: SparseRows, i: int, label: int, scale: float, listed: Array
) -> bool:
    """Loosen row i's bounds for this pass, and tell whether its label stays for sure."""
    if vector.get(bounds.passes, 0) <= 2:
        return False
    scale *= unit(rows, i)
    square = vector.get(bounds.squares, source(rows, i)) * scale * scale
    length = np.float32(vector.root(square))
    usual = np.float32(square + bounds.usual + TINY)
    lower = vector.load(bounds.lower, i * LANES)
    upper = vector.get(bounds.upper, i)
    losses = _loss_by_steps(bounds.bands, 0, length, lower)
    loss = _loss_by_steps(bounds.centers, label, length, upper)
    if bounds.changes.noted.size and vector.at_most((lower - upper) * SMALL_LOSS, losses + loss):
        gained, lost = _dots_with_changes(rows, i, bounds.changes, scale, listed)
        losses = vector.minimum(_loss_by_terms(bounds.bands, 0, usual - lower, gained), losses)
        own = vector.lane_of(lost, label & (LANES - 1))
        loss = vector.minimum(_loss_by_terms(bounds.centers, label, upper - usual, own), loss)
    lower -= vector.multiply_add(vector.magnitude(lower) + losses + usual, ROUNDED, losses)
    upper += vector.multiply_add(upper + loss + usual, ROUNDED, loss)
    vector.store(bounds.lower, i * LANES, lower)
    vector.store(bounds.upper, i, upper)
    return not vector.at_most(lower, upper)


@inlined
def remember(bounds: Bounds, i: int, label: int, upper: np.float32, lower: Array) -> None:
    """Store row i's new bounds, given its `lower` bounds for all centers."""
    least = vector.splat(FAR)
    for slot in range(0, lower.size, LANES):
        least = vector.minimum(vector.with_lane(vector.load(lower, slot), label - slot, FAR), least)
    vector.store(bounds.lower, i * LANES, least)
    vector.store(bounds.upper, i, upper)
