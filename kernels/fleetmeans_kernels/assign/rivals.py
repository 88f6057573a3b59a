"""For each row, the center among some that it costs the least to join.

A row at a squared distance s from a center adds `share * s` to that cluster's inertia, where the
share is below one because the center gives way. The result is exact: the screens only spare the
reference most of the centers.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    PackedCenters,
    block_start,
    fetch_block,
    least_distances,
    lower_terms,
    score_span,
    span_from_list,
)
from fleetmeans_kernels.assign.dense.selection import list_due
from fleetmeans_kernels.assign.dense.vote import present_rows
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.recheck import CROWD, distance_apart, is_shared, mark_shared
from fleetmeans_kernels.assign.sparse.screen import SparseScreen, sparse_bounds
from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS
from fleetmeans_kernels.data.centers import CenterArray, TermTable
from fleetmeans_kernels.data.rows import DenseRows, SparseRows
from fleetmeans_kernels.distance.margins import DOWN, FAR, TINY, UP, Panels
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, claim_rows
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: In place of a rival: none costs less than the row's own center.
NO_RIVAL = -1


class Rivals(NamedTuple):
    """The centers that may take rows from others, and the best of them for each row."""

    listed: Array  # int32: those centers. It can be read a vector past its end
    share: Array  # (k,) float64, padded to whole vectors. It is infinite for the other centers
    cost: Array  # (n,) float64: at first that of the row's own center, and then the least
    center: Array  # (n,) int32: at first NO_RIVAL, and then the lowest with that cost


@inlined
def _offer(rivals: Rivals, i: int, j: int, square: float) -> None:
    """Make center j the rival of row i, if it is the best so far at this squared distance."""
    cost = square * vector.get(rivals.share, j)
    least = vector.get(rivals.cost, i)
    if cost < least or (cost == least and j < vector.get(rivals.center, i)):
        vector.store(rivals.cost, i, cost)
        vector.store(rivals.center, i, j)


@inlined
def _limit(rivals: Rivals, i: int, scale: float) -> Any:
    """Return row i's cost so far in the screens' units, rounded up."""
    return np.float32(
        vector.minimum(vector.get(rivals.cost, i) * scale * scale * UP + TINY, FAR / 4)
    )


@inlined
def _scores_to_costs(
    screen: BlockScreen, at: int, packed: PackedCenters, rivals: Rivals, size: int
) -> None:
    """Replace the scores of the block at an offset with lower bounds on the span's costs."""
    terms = lower_terms(screen, at, packed)
    for slot in range(size):
        j = vector.get(screen.span, slot)
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        lower = vector.maximum(
            least_distances(scores, terms, vector.get(packed.facts, j * FACTS + ERROR)), 0
        )
        share = np.float32(vector.get(rivals.share, j) * DOWN)
        vector.store(screen.scores, slot * BLOCK_ROWS, lower * lower * share)


@inlined
def _least_costs(screen: BlockScreen, size: int) -> tuple[Any, Any]:
    """Return each row's least of the span's bounds, and its slot."""
    least = vector.block_of(FAR)
    slots = vector.block_of(np.int32(0))
    for slot in range(size):
        costs = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        slots = vector.where_at_most(costs, least, slot, slots)
        least = vector.minimum(costs, least)
    return least, slots


@kernel
def find_dense_rivals(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    rivals: Rivals,
    packed: PackedCenters,
    screen: BlockScreen,
    limits: Array,
    chosen: Array,
) -> None:
    """Fill `rivals`. The queue counts blocks, whose rows must be within the screens' range.

    Each row measures a span's centers from the least bound on, until none can beat its cost.
    `limits` is float32 and `chosen` int32 scratch for a block.
    """
    while True:
        begin, end = claim_rows(queue, BLOCK_ROWS, rivals.cost.size)
        if begin >= end:
            return
        for first in range(begin, end, BLOCK_ROWS):
            count = list_due(None, first, vector.minimum(first + BLOCK_ROWS, end), screen.row)[1]
            fetch_block(screen, rows, packed, 0, count)
            at = block_start(screen, screen.row, 0)
            present = present_rows(rows, screen.row, 0, count)
            for lane in range(count):
                vector.store(limits, lane, _limit(rivals, first + lane, packed.scale))
            for place in range(0, rivals.listed.size, SPAN_CENTERS):
                size = span_from_list(
                    screen, rivals.listed, place, rivals.listed.size, len(centers.values)
                )
                score_span(screen, at, packed, size, place)
                _scores_to_costs(screen, at, packed, rivals, size)
                while True:
                    least, slots = _least_costs(screen, size)
                    hopeful = vector.at_most(least, vector.load_block(limits, 0)) & present
                    if not hopeful:
                        break
                    vector.store(chosen, 0, slots)
                    while hopeful:
                        lane = vector.lowest_bit(hopeful)
                        hopeful &= hopeful - 1
                        slot = vector.get(chosen, lane)
                        j = vector.get(screen.span, slot)
                        _offer(rivals, first + lane, j, distance(rows, first + lane, centers, j))
                        vector.store(limits, lane, _limit(rivals, first + lane, packed.scale))
                        vector.store(screen.scores, slot * BLOCK_ROWS + lane, FAR)


@kernel
def find_sparse_rivals(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    rivals: Rivals,
    panels: Panels,
    screen: SparseScreen,
    lower: Array,
    calls: Array,
) -> None:
    """Fill `rivals`. The queue counts rows. `lower` and `calls` are scratch for each slot.

    A row first measures the center with the least bound, and then those that can still beat it.
    """
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last):
            facts = sum_dots(screen, rows, i, table, lower.size)
            least = vector.splat(FAR)
            for slot in range(0, lower.size, LANES):
                shares = vector.convert(vector.load(rivals.share, slot), np.float32)
                costs = (
                    vector.maximum(sparse_bounds(screen, panels, slot, facts), TINY) * shares * DOWN
                )
                vector.store(lower, slot, costs)
                least = vector.minimum(costs, least)
            for most in (np.float32(vector.smallest(least)), FAR):
                limit = vector.minimum(most, _limit(rivals, i, panels.scale))
                count = 0
                for slot in range(0, lower.size, LANES):
                    count = append_bits(
                        vector.at_most(vector.load(lower, slot), limit), slot, calls, count
                    )
                own = mark_shared(screen.shared, rows, i, table) if count > CROWD else 0.0
                for at in range(count):
                    j = vector.get(calls, at)
                    if count > CROWD and not is_shared(screen.shared, j):
                        _offer(rivals, i, j, distance_apart(rows, table, j, own))
                    else:
                        _offer(rivals, i, j, distance(rows, i, table, j))
                    vector.store(lower, j, FAR)
