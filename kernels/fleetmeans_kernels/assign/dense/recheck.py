"""Measuring the close calls of a batch by the reference distance.

A row's reach must allow for the error of any center. Where that leaves many close calls, two steps
thin them out. One compares them with the errors of their own centers. The other measures each
row's leader first, whose distance then has no error.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    Float64Blocks,
    FloatBlocks,
    Int8Blocks,
    Int16Blocks,
    PackedCenters,
    block_start,
    score_within,
)
from fleetmeans_kernels.assign.dense.integer_bounds import pair_error
from fleetmeans_kernels.assign.dense.vote import (
    LISTED,
    MEASURED,
    MOST_CLOSE_CALLS,
    CloseCalls,
    Standings,
    add_close_call,
)
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR, TINY, UP
from fleetmeans_kernels.distance.reference import distance_in_turn
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.simd import vector

#: Close calls for each block from which those steps save more than they take.
_MANY_CALLS = BLOCK_ROWS // 4
#: Comparing 2 to this power of close calls counts as measuring one.
_COMPARED_BITS = 4


@inlined
def is_crowded(calls: CloseCalls) -> bool:
    """Tell whether the list may have no room for the close calls of one more block and span."""
    return vector.get(calls.counts, LISTED) + MOST_CLOSE_CALLS > calls.row.size


@inlined
def _keep_if(standings: Standings, at: int, kept: int, is_close: bool) -> int:
    """Move a close call behind the `kept` ones, or enter its score as lost. Return their count."""
    calls = standings.calls
    r = vector.get(calls.row, at)
    score = vector.get(calls.score, at)
    add_close_call(calls, kept, r, vector.get(calls.center, at), score)
    vector.store(
        standings.second,
        r,
        vector.minimum(FAR if is_close else score, vector.get(standings.second, r)),
    )
    return kept + is_close  # a branch here would be hard to foresee


@inlined
def _drop_out_of_reach(standings: Standings, first: int, last: int) -> int:
    """Move the close calls of a range that are within reach to the front. Return how many."""
    calls = standings.calls
    kept = 0
    for at in range(first, last):
        is_close = vector.get(calls.score, at) <= vector.get(
            standings.reach, vector.get(calls.row, at)
        )
        kept = _keep_if(standings, at, kept, is_close)
    return kept


@generic
def _drop_beaten(
    screen: BlockScreen, packed: PackedCenters, standings: Standings, count: int
) -> Any:
    """Drop those of `count` close calls that another surely beats. Return how many stay."""


@implements(_drop_beaten, FloatBlocks, Float64Blocks, Int16Blocks)
def _drop_none(screen: BlockScreen, packed: PackedCenters, standings: Standings, count: int) -> int:
    return count


@implements(_drop_beaten, Int8Blocks)
def _drop_beaten_in_int8(
    screen: Int8Blocks, packed: PackedCenters, standings: Standings, count: int
) -> int:
    calls = standings.calls
    for at in range(count):
        r = vector.get(calls.row, at)
        block = block_start(screen, screen.row, r & -BLOCK_ROWS)
        error = pair_error(
            screen, block, r & (BLOCK_ROWS - 1), packed, vector.get(calls.center, at)
        )
        vector.store(calls.floor, at, vector.get(calls.score, at) - error)
        vector.store(
            standings.ceiling,
            r,
            vector.minimum(vector.get(calls.score, at) + error, vector.get(standings.ceiling, r)),
        )
    kept = 0
    for at in range(count):
        is_close = vector.get(calls.floor, at) <= vector.get(
            standings.ceiling, vector.get(calls.row, at)
        )
        kept = _keep_if(standings, at, kept, is_close)
    vector.store(
        calls.counts, MEASURED, vector.get(calls.counts, MEASURED) + (count >> _COMPARED_BITS)
    )
    return kept


@inlined
def _put_leaders_first(standings: Standings, count: int) -> int:
    """Swap the close calls that have their row's best score to the front. Return how many."""
    calls = standings.calls
    leaders = 0
    for at in range(count):
        r = vector.get(calls.row, at)
        j = vector.get(calls.center, at)
        score = vector.get(calls.score, at)
        other = (
            vector.get(calls.row, leaders),
            vector.get(calls.center, leaders),
            vector.get(calls.score, leaders),
        )
        add_close_call(calls, at, other[0], other[1], other[2])
        add_close_call(calls, leaders, r, j, score)
        leaders += score <= vector.get(standings.best, r)  # a branch here would be hard to foresee
    return leaders


@inlined
def _measure(
    rows: DenseRows, centers: CenterArray, batch: Array, standings: Standings, count: int
) -> None:
    """Enter the first `count` close calls into `nearest` and `exact`."""
    calls = standings.calls
    for at in range(count):
        coming = vector.get(
            batch, vector.get(calls.row, vector.minimum(at + ROWS_AHEAD, count - 1))
        )
        r = vector.get(calls.row, at)
        j = vector.get(calls.center, at)
        exact = distance_in_turn(rows, vector.get(batch, r), centers, j, coming)
        best = vector.get(standings.exact, r)
        holder = vector.get(standings.nearest, r)
        wins = (exact < best) | ((exact == best) & (j < holder))
        vector.store(standings.nearest, r, holder + wins * (j - holder))  # spares a branch
        vector.store(
            standings.runner_up,
            r,
            vector.minimum(vector.maximum(exact, best), vector.get(standings.runner_up, r)),
        )
        vector.store(standings.exact, r, vector.minimum(exact, best))
    vector.store(calls.counts, MEASURED, vector.get(calls.counts, MEASURED) + count)


@inlined
def _shorten_reach(
    screen: BlockScreen, limits: Any, scale: float, standings: Standings, count: int
) -> None:
    """Lower the reach of a batch's first `count` rows to what their measured distances allow."""
    for r in range(0, count, BLOCK_ROWS):
        squares = vector.multiply_add(
            vector.load_block(standings.exact, r), scale * scale * UP, TINY * TINY
        )
        squares = vector.convert(vector.minimum(squares, FAR), np.float32)
        within = score_within(screen, block_start(screen, screen.row, r), limits, squares)
        vector.store(
            standings.reach, r, vector.minimum(within, vector.load_block(standings.reach, r))
        )


@inlined
def recheck(
    rows: DenseRows,
    centers: CenterArray,
    screen: BlockScreen,
    limits: Any,
    packed: PackedCenters,
    standings: Standings,
    count: int,
) -> None:
    """Measure the close calls that may yet win, and empty the list. The batch has `count` rows."""
    calls = standings.calls
    left = _drop_out_of_reach(standings, 0, vector.get(calls.counts, LISTED))
    to_measure = left
    if left * BLOCK_ROWS > _MANY_CALLS * count:
        left = _drop_beaten(screen, packed, standings, left)
        to_measure = _put_leaders_first(standings, left)
    while left:  # twice at most. As a loop, `distance` is compiled once
        _measure(rows, centers, screen.row, standings, to_measure)
        if to_measure < left:
            _shorten_reach(screen, limits, packed.scale, standings, count)
        left = _drop_out_of_reach(standings, to_measure, left)
        to_measure = left
    vector.store(calls.counts, LISTED, 0)
