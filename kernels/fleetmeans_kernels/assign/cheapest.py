"""For each row, the cheapest center to join among some listed ones.

A row at a squared distance s from a center adds a *cost* of `share * s` to that cluster's inertia.
The share is below one, because the center moves toward the row. The result is exact: a screen only
gives lower bounds on the costs, which spare the reference distance most of the centers.

`FAR` is a finite stand-in for infinity. `UP` and `DOWN` are factors just above and below one, which
keep a bound true through rounding. `TINY` is a small length that covers underflow. The screen's
units are true lengths times its `scale`.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, BlockScreen, PackedCenters
from fleetmeans_kernels.assign.dense.packing import ERROR, FACTS
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.recheck import (
    MANY_CLOSE_CALLS,
    distance_apart,
    is_shared,
    mark_shared,
)
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_bounds
from fleetmeans_kernels.data.centers import CenterArray, TermTable
from fleetmeans_kernels.data.rows import DenseRows, SparseRows
from fleetmeans_kernels.distance.margins import DOWN, FAR, TINY, UP, Panels
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.distance.ties import is_nearer
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, row_claims
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: The result for a row if no listed center costs less than the row's own.
NONE_CHEAPER = -1


class Cheapest(NamedTuple):
    """The centers that may take rows from others, and the cheapest of them for each row."""

    listed: Array  # int32: the indices of those centers. It can be read a vector past its end
    share: Array  # (k,) float64, padded to whole vectors. It is infinite for the other centers
    cost: Array  # (n,) float64: at first the cost of the row's own center, and then the least
    center: Array  # (n,) int32: at first NONE_CHEAPER, and then the cheapest listed center


class BlockScratch(NamedTuple):
    """A thread's scratch for dense rows, with an entry for each row of a block."""

    limit: Array  # float32: the row's `_limit`
    slot: Array  # int32: the position in the span of the center with the least bound


class RowScratch(NamedTuple):
    """A thread's scratch for one sparse row. Each array has k entries, in whole vectors."""

    lower: Array  # float32: a lower bound on each center's cost
    to_measure: Array  # int32: a list of centers


@inlined
def _offer(cheapest: Cheapest, i: int, j: int, square: float) -> None:
    """Record center j for row i, if its cost at the squared distance `square` is the least so far.

    A tie goes to the row's own center, and otherwise to the lower index.
    """
    cost = square * vector.get(cheapest.share, j)
    if is_nearer(cost, j, vector.get(cheapest.cost, i), vector.get(cheapest.center, i)):
        vector.store(cheapest.cost, i, cost)
        vector.store(cheapest.center, i, j)


@inlined
def _limit(cheapest: Cheapest, i: int, scale: float) -> Any:
    """Return row i's least cost so far in the screen's units, rounded up and kept below FAR.

    So a bound that is set to FAR, to mark its center as measured, is never within it.
    """
    cost = vector.get(cheapest.cost, i) * scale * scale * UP + TINY
    return np.float32(vector.minimum(cost, FAR / 4))


@inlined
def _scores_to_costs(
    screen: BlockScreen, at: int, packed: PackedCenters, cheapest: Cheapest, size: int
) -> None:
    """Replace `screen.scores` with lower bounds on the costs, for a span of `size` centers.

    The scores are those of the block that starts at the flat index `at` of `screen.blocks`.
    """
    terms = blocks.lower_terms(screen, at, packed)  # what turns a score into a lower bound
    for slot in range(size):
        j = vector.get(screen.span, slot)
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        center_error = vector.get(packed.facts, j * FACTS + ERROR)  # from packing it
        lower = vector.maximum(blocks.least_distances(scores, terms, center_error), 0)
        share = np.float32(vector.get(cheapest.share, j) * DOWN)
        vector.store(screen.scores, slot * BLOCK_ROWS, lower * lower * share)


@inlined
def _least_costs(screen: BlockScreen, size: int) -> tuple[Any, Any]:
    """Return each row's least bound in `screen.scores[:size]`, and the slot that has it.

    A slot is a position in the span, and `screen.span[slot]` is the index of its center.
    """
    least = vector.block_of(FAR)
    slots = vector.block_of(np.int32(0))
    for slot in range(size):
        costs = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        slots = vector.where_at_most(costs, least, slot, slots)
        least = vector.minimum(costs, least)
    return least, slots


@kernel
def find_cheapest_dense(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    cheapest: Cheapest,
    packed: PackedCenters,
    screen: BlockScreen,
    scratch: BlockScratch,
) -> None:
    """Lower `cheapest.cost` and write `cheapest.center`, for dense rows in the screen's range.

    In each span, a row measures the centers in the order of their bounds, until no bound is within
    its least cost so far. The queue counts blocks.
    """
    k = len(centers.values)
    listed = cheapest.listed
    for begin, end in row_claims(queue, BLOCK_ROWS, cheapest.cost.size):
        for first in range(begin, end, BLOCK_ROWS):
            count = blocks.fill_batch(screen.row, first, vector.minimum(first + BLOCK_ROWS, end))
            blocks.fetch_block(screen, rows, packed, 0, count)
            at = blocks.block_start(screen, screen.row, 0)
            present = blocks.present_rows(rows, screen.row, 0, count)  # a mask, without idle rows
            for lane in range(count):
                vector.store(scratch.limit, lane, _limit(cheapest, first + lane, packed.scale))
            for position in range(0, listed.size, SPAN_CENTERS):
                size = blocks.span_from_list(screen, listed, position, listed.size, k)
                blocks.score_span(screen, at, packed, size, position)
                _scores_to_costs(screen, at, packed, cheapest, size)
                while True:
                    least, slots = _least_costs(screen, size)
                    may_fall = vector.at_most(least, vector.load_block(scratch.limit, 0)) & present
                    if not may_fall:
                        break
                    vector.store(scratch.slot, 0, slots)
                    while may_fall:
                        lane = vector.lowest_bit(may_fall)
                        may_fall &= may_fall - 1
                        i = first + lane
                        slot = vector.get(scratch.slot, lane)
                        j = vector.get(screen.span, slot)
                        _offer(cheapest, i, j, distance(rows, i, centers, j))
                        vector.store(scratch.limit, lane, _limit(cheapest, i, packed.scale))
                        vector.store(screen.scores, slot * BLOCK_ROWS + lane, FAR)  # measured


@kernel
def find_cheapest_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    cheapest: Cheapest,
    panels: Panels,
    screen: SparseScreen,
    scratch: RowScratch,
) -> None:
    """Lower `cheapest.cost` and write `cheapest.center`, for sparse rows. The queue counts rows.

    A row takes two rounds. The first measures the centers with the least bound, and the second all
    whose bound is within the least cost so far.
    """
    lower, to_measure = scratch
    for first, last in claims(queue):
        for i in range(first, last):
            # The row's dot products go into `screen`. From those and the row's sizes, `facts`,
            # `sparse_bounds` gives lower bounds on its squared distances to 16 centers.
            facts = sum_dots(screen, rows, i, table, lower.size)
            least = vector.splat(FAR)
            for slot in range(0, lower.size, LANES):
                shares = vector.convert(vector.load(cheapest.share, slot), np.float32)
                squares = vector.maximum(sparse_bounds(screen, panels, slot, facts), TINY)
                costs = squares * shares * DOWN
                vector.store(lower, slot, costs)
                least = vector.minimum(costs, least)
            for most in (np.float32(vector.smallest(least)), FAR):
                limit = vector.minimum(most, _limit(cheapest, i, panels.scale))
                count = 0
                for slot in range(0, lower.size, LANES):
                    within = vector.at_most(vector.load(lower, slot), limit)
                    count = append_bits(within, slot, to_measure, count)
                # Of many centers, most share no term with the row, and have a quicker distance.
                are_many = count > MANY_CLOSE_CALLS
                # This marks the centers that may share one, and returns the row's |x|^2.
                own = mark_shared(screen.shared, rows, i, table) if are_many else 0.0
                for entry in range(count):
                    j = vector.get(to_measure, entry)
                    if are_many and not is_shared(screen.shared, j):
                        _offer(cheapest, i, j, distance_apart(rows, table, j, own))
                    else:
                        _offer(cheapest, i, j, distance(rows, i, table, j))
                    vector.store(lower, j, FAR)  # measured
