"""Pruning sparse rows by bounds, with a lane for each *band*: the centers with equal j % LANES.

Each row has an upper bound on the squared distance to its own center, and for each band a lower
bound on the squared distance to any other center in it. All are in the screens' units,
which are values times `table.scale`. When a center moves from c to c', the squared distance from a
row x changes by

    |c'|^2 - |c|^2 - 2 x.(c' - c),   where   |x.(c' - c)| <= |x| |c' - c|.

This is the estimate *by steps*. If no value of x is negative, only the rising values of c bring the
center nearer, and only the falling ones take it away, so each bound needs only one part of a step.

It still allows for a step in the direction of every row, but a document has few terms in common
with the rows that moved. An update scales a center by 1 + g and changes a few terms by e, so that
c' = (1 + g) (c + e). The change is then also

    [|c'|^2 - |c|^2 - g (|c|^2 - s)]  +  g [|x - c|^2 - |x|^2 - s]  -  2 (1 + g) x.e

for any s. This is the estimate *by terms*. The first bracket follows from the center alone, the
second from the old bound, and the notes bound x.e term by term. Both brackets are small if s is a
usual value of |c|^2 - 2 x.c.

A bound's *loss* is how much it must be loosened: the lesser of the two estimates. FAR stands for
infinity, UP is a factor just above one that covers rounding, and TINY is a margin for underflow.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.screen import sparse_slack
from fleetmeans_kernels.data.centers import FALLEN, RISEN, TermTable
from fleetmeans_kernels.data.rows import (
    SparseRows,
    entries,
    prefetch_entries,
    source,
    unit,
)
from fleetmeans_kernels.data.term_changes import (
    FALLS,
    LINE_VALUES,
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

#: No estimate by terms is made for a center that grows or shrinks by more than this share.
MOST_GROWTH = 0.5
#: No estimate by terms is made for a row whose loss by steps is below this share of the gap between
#: its lower and upper bounds.
SMALL_LOSS = np.float32(1 / 16)
#: Changed terms in a row up to which their misses of the cache overlap without prefetching.
FEW_NOTES = 24
#: The rounding in loosening a bound, as a share of the numbers that go into it.
ROUNDED = np.float32(2.0**-20)
#: Passes that skip no row. The first has no bounds, and the first update leaves no useful one.
UNPRUNED_PASSES = 2

# The rows of `Bounds.band_moves` and `Bounds.center_moves`. Each is signed so that more loosens the
# bound more, is at least zero, and for a band is the greatest among its centers.
#: Twice the length of the step's part that matters.
TWO_STEPS = 0
#: The change in |c|^2.
SQUARE_CHANGE = 1
#: The first bracket of the estimate by terms, with a margin. FAR if there is no such estimate.
FIRST_BRACKET = 2
#: The growth g.
GROWN = 3
#: -g.
SHRUNK = 4
#: The number of rows.
MOVE_FIELDS = 5


class Bounds(NamedTuple):
    """What is known of each row's squared distances, and of the centers' last move."""

    upper: Array  # (n,) float32; empty if nothing is pruned
    lower: Array  # (n, LANES) float32
    squares: Array  # float64: |x|^2 for each row of the matrix, as it is stored
    band_moves: Array  # (MOVE_FIELDS, LANES) float32: what loosens the lower bounds
    center_moves: Array  # (MOVE_FIELDS, k) float32: what loosens the upper bounds
    last_travel: Array  # (2, k) float64: how far each center had RISEN and FALLEN at the last pass
    last_square: Array  # (k,) float64: |c|^2 at the last pass
    #: (2, k) float64: by how much the RISEN and the FALLEN parts of each center's steps have been
    #: shorter, in all, than its travel. Zeros if a row has a negative value.
    spared: Array
    passes: Array  # (1,) int64: how many passes have begun
    changes: TermChanges  # the notes on e, and each center's g. `noted` is empty if none are taken
    usual: float  # the number s of the estimate by terms


@inlined
def _add_move(
    moves: Array, column: int, step: float, square_change: float, bracket: float, growth: float
) -> None:
    """Raise a column of `band_moves` or `center_moves` so that it covers one center's move."""
    for field, value in (
        (TWO_STEPS, 2 * step),
        (SQUARE_CHANGE, square_change),
        (FIRST_BRACKET, bracket),
        (GROWN, growth),
        (SHRUNK, -growth),
    ):
        moves[field, column] = vector.maximum(np.float32(value * UP), moves[field, column])


@inlined
def _new_travel(bounds: Bounds, side: int, j: int, travel: float, scale: float) -> float:
    """Return how far center j has RISEN or FALLEN since the last pass, and update `last_travel`."""
    in_all = (travel - bounds.spared[side, j]) * scale
    step = in_all - bounds.last_travel[side, j]
    bounds.last_travel[side, j] = in_all
    return step


@kernel
def begin_sparse_pass(bounds: Bounds, table: TermTable, travel: Array) -> None:
    """Fill `band_moves` and `center_moves` with how the centers have moved since the last pass.

    `travel`, (k,), is the summed length of each center's steps, unscaled. The notes serve only if
    there has been exactly one update since the last pass, as `changes.updates` counts them.
    """
    changes = bounds.changes
    has_notes = changes.noted.size > 0 and changes.updates[0] == 1
    bounds.passes[0] += 1
    changes.updates[0] = 0
    pack_flags(changes)
    for moves in (bounds.band_moves, bounds.center_moves):
        for at in range(moves.size):
            vector.store(moves, at, 0.0)
    for j in range(travel.size):
        rise = _new_travel(bounds, RISEN, j, travel[j], table.scale)
        fall = _new_travel(bounds, FALLEN, j, travel[j], table.scale)
        old = bounds.last_square[j]
        # A center is its stored values times its factor, and `table.square` sums their squares.
        new = vector.get(table.square, j) * vector.squared(table.factor[j] * table.scale)
        bounds.last_square[j] = new
        growth = changes.growth[j] if has_notes else 0.0
        bracket = new - old - growth * (old - bounds.usual)
        # A change below the share UNNOTED of a value is not noted.
        # Such changes add up to 3 UNNOTED |x| |c| <= 1.5 UNNOTED (|x|^2 + |c|^2).
        # This margin is for the center's part of that, and ROUNDED covers the row's.
        margin = 2 * UNNOTED * (new + old + bounds.usual)
        if not (has_notes and abs(growth) <= MOST_GROWTH):
            margin = np.float64(FAR)
            growth = 0.0
        # An upper bound loosens as its center goes away, and a lower one as a center comes near.
        _add_move(bounds.center_moves, j, fall, new - old, margin + bracket, growth)
        _add_move(bounds.band_moves, j % LANES, rise, old - new, margin - bracket, growth)


@inlined
def _read_moves(moves: Array, field: int, column: int, like: Any) -> Any:
    """Return `moves[field, column]` or, if `like` is a vector, a vector from that column on."""
    return vector.load_like(moves, field * moves.shape[1] + column, like)


@inlined
def _loss_by_steps(moves: Array, column: int, length: np.float32, like: Any) -> Any:
    """Return the loss by steps of a row of this `length`: for one center, or for all bands."""
    two_steps = _read_moves(moves, TWO_STEPS, column, like)
    return two_steps * length + _read_moves(moves, SQUARE_CHANGE, column, like)


@inlined
def _loss_by_terms(moves: Array, column: int, bracket: Any, dots: Any) -> Any:
    """Return the loss by terms: for one center, or for all bands if `bracket` is a vector.

    For an upper bound, `bracket` is the second one of the estimate and `dots` is at least -2 x.e.
    For lower bounds both have the opposite sign.
    """
    grown = _read_moves(moves, GROWN, column, bracket)
    shrunk = _read_moves(moves, SHRUNK, column, bracket)
    first = _read_moves(moves, FIRST_BRACKET, column, bracket)
    second = vector.maximum(bracket * grown, -(bracket * shrunk))
    return first + second + vector.multiply_add(dots, grown, dots)


@inlined
def _dots_with_changes(
    rows: SparseRows, i: int, changes: TermChanges, scale: float, listed: Array
) -> tuple[Any, Any]:
    """Return two vectors with a lane for each band: at least 2 x.e, and at least -2 x.e.

    x is row i times `scale`. `listed` is int64 scratch for the entries of a row. A changed term has
    LINE_VALUES notes in `changes.lines`: each band's greatest rise and, from FALLS on, its greatest
    fall.
    """
    first, last = entries(rows, i)
    count = 0
    for entry in range(first, last):
        vector.store(listed, count, entry)
        count += is_noted(changes, vector.get(rows.terms, entry))  # saves a branch
    prefetch_entries(rows, first + 2 * STREAM_AHEAD, last - first)
    if count > FEW_NOTES:
        for at in range(count):
            term = vector.get(rows.terms, vector.get(listed, at))
            vector.prefetch(changes.lines, LINE_VALUES * term)
    nearer = vector.splat(np.float32(0))
    farther = vector.splat(np.float32(0))
    for at in range(count):
        line = LINE_VALUES * vector.get(rows.terms, vector.get(listed, at))
        value = vector.get_f64(rows.values, vector.get(listed, at))
        size = abs(value) * scale
        # The half of the line that brings a center nearer: RISES, or FALLS for a negative value.
        along = FALLS * (value < 0)  # saves a branch
        against = along ^ FALLS
        nearer = vector.multiply_add(load_changes(changes, line + along), size, nearer)
        farther = vector.multiply_add(load_changes(changes, line + against), size, farther)
    # `sparse_slack` bounds the relative rounding error of a float32 sum of `count` products.
    twice = 2 + 4 * sparse_slack(count)
    return nearer * twice, farther * twice


@inlined
def is_settled(
    bounds: Bounds, rows: SparseRows, i: int, label: int, scale: float, listed: Array
) -> bool:
    """Loosen row i's bounds for this pass, and tell whether its `label` stays for sure.

    Call it once for each row and pass. `scale` is the table's. `listed` is int64 scratch for the
    entries of a row, which is used only if there are notes. Empty bounds count no `passes`, and so
    settle no row.
    """
    if vector.get(bounds.passes, 0) <= UNPRUNED_PASSES:
        return False
    scale *= unit(rows, i)
    square = vector.get(bounds.squares, source(rows, i)) * scale * scale
    length = np.float32(vector.root(square))
    usual = np.float32(square + bounds.usual + TINY)  # |x|^2 + s, a usual squared distance
    lower = vector.load(bounds.lower, i * LANES)
    upper = vector.get(bounds.upper, i)
    band_losses = _loss_by_steps(bounds.band_moves, 0, length, lower)
    own_loss = _loss_by_steps(bounds.center_moves, label, length, upper)
    small_losses = (lower - upper) * SMALL_LOSS
    # The mask is non-zero if the loss is not small in at least one band.
    if bounds.changes.noted.size and vector.at_most(small_losses, band_losses + own_loss):
        nearer, farther = _dots_with_changes(rows, i, bounds.changes, scale, listed)
        bands_by_terms = _loss_by_terms(bounds.band_moves, 0, usual - lower, nearer)
        band_losses = vector.minimum(bands_by_terms, band_losses)
        own_farther = vector.lane_of(farther, label & (LANES - 1))
        own_by_terms = _loss_by_terms(bounds.center_moves, label, upper - usual, own_farther)
        own_loss = vector.minimum(own_by_terms, own_loss)
    lower -= vector.multiply_add(
        vector.magnitude(lower) + band_losses + usual, ROUNDED, band_losses
    )
    upper += vector.multiply_add(upper + own_loss + usual, ROUNDED, own_loss)
    vector.store(bounds.lower, i * LANES, lower)
    vector.store(bounds.upper, i, upper)
    return not vector.at_most(lower, upper)


@inlined
def store_bounds(bounds: Bounds, i: int, label: int, upper: np.float32, lower: Array) -> None:
    """Store row i's new bounds: `upper`, and for each band the least `lower[j]`, j != `label`.

    `lower` has a bound for each center, and is padded to whole panels with large values.
    """
    least = vector.splat(FAR)
    for slot in range(0, lower.size, LANES):
        others = vector.with_lane(vector.load(lower, slot), label - slot, FAR)
        least = vector.minimum(others, least)
    vector.store(bounds.lower, i * LANES, least)
    vector.store(bounds.upper, i, upper)
