"""Finding each row's best center from its scores, span by span, in room that does not grow with k.

A row's *reach* is the score beyond which a center has surely lost it. If just one center is within
reach, that center is the row's label so far. If there are several, the row is *undecided*, and they
are listed as its close calls, which `recheck.py` measures by the reference distance.

`r` is the position in the batch of a block's first row. `screen.span` has the span's centers, and
`screen.scores` the block's scores for each of them. A row is *present* unless it is idle or lies
past the end of the batch. `FAR` is a finite stand-in for infinity.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import BlockScreen, present_rows
from fleetmeans_kernels.assign.dense.close_calls import (
    LISTED,
    CloseCalls,
    list_in_reach,
    write_call,
)
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits

#: The dense screens take fewer centers than this.
MAX_CENTERS = 1 << 23
#: A row's *tally* adds up `_ONE_CENTER` + j for each center j within reach, so one sum both counts
#: and names them. If there is just one, tally - `_ONE_CENTER` is its index.
_ONE_CENTER = MAX_CENTERS
#: If there are several, tally - `_ONE_CENTER` is this or more.
UNDECIDED = MAX_CENTERS


class BestSoFar(NamedTuple):
    """What is known of each row of a batch after the spans so far. The arrays are (batch,)."""

    best_score: Array  # float32: the least score
    reach: Array  # float32
    label: Array  # int32: the only center within reach, or else UNDECIDED or more
    second_score: Array  # float32: the least score that has been ruled out. Only row bounds need it
    measured_center: Array  # int32: for an undecided row, the nearest close call measured so far
    measured_square: Array  # float64: that center's squared reference distance
    second_square: Array  # float64: the second least squared reference distance measured so far
    ceiling: Array  # float32: the most that the best true score can be. Only int8 lowers it
    present: Array  # (blocks,) int64: for each block, a mask of the rows that are present
    calls: CloseCalls  # the list of close calls, whose length is `calls.counts[LISTED]`


@inlined
def begin_block(rows: DenseRows, batch: Array, so_far: BestSoFar, r: int, count: int) -> None:
    """Reset `so_far` for the block at r, before its first span. The batch has `count` rows.

    `batch` has the index in `rows` of each of them.
    """
    vector.store(so_far.present, r // BLOCK_ROWS, present_rows(rows, batch, r, count))
    vector.store(so_far.best_score, r, vector.block_of(FAR))
    vector.store(so_far.ceiling, r, vector.block_of(FAR))
    vector.store(so_far.label, r, vector.block_of(np.int32(0)))


@inlined
def _tally_span(
    screen: BlockScreen, size: int, reach: Any, tally: Any, second: Any, keeps_second: bool
) -> tuple[Any, Any]:
    """Add the span's centers that are within reach to each row's tally. Return (tally, second).

    With `keeps_second`, `second` is lowered to the least of the scores that are out of reach.
    """
    for slot in range(size):
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        counted = tally + (_ONE_CENTER + vector.get(screen.span, slot))
        tally = vector.where_at_most(scores, reach, counted, tally)
        if keeps_second:
            second = vector.where_at_most(scores, reach, second, vector.minimum(scores, second))
    return tally, second


@inlined
def _begin_undecided(so_far: BestSoFar, r: int, newly: int, stays: int, end: int) -> int:
    """Prepare the rows in the mask `newly`, which have just become undecided, for rechecks.

    A row in the mask `stays` still has its earlier label within reach, so that center is listed as
    a close call, from entry `end` on. Returns the new end of the list.
    """
    while newly:
        lane = vector.lowest_bit(newly)
        newly = newly & (newly - 1)
        row = r + lane
        vector.store(so_far.measured_square, row, np.inf)
        vector.store(so_far.second_square, row, np.inf)
        label = vector.get(so_far.label, row)
        write_call(so_far.calls, end, row, label, vector.get(so_far.best_score, row))
        end += stays >> lane & 1  # keeps the entry, or not, without a branch
    return end


@inlined
def enter_scores(
    screen: BlockScreen,
    so_far: BestSoFar,
    r: int,
    size: int,
    least: Any,
    reach: Any,
    keeps_second: bool,
) -> None:
    """Update `so_far` from the scores of the block at r for a span of `size` centers.

    `least` is each row's least score in the span, and `reach` its reach with the span included.
    The close calls of undecided rows are appended to `so_far.calls`. `so_far.second_score` is kept
    up to date only with `keeps_second`.
    """
    calls = so_far.calls
    present = vector.get(so_far.present, r // BLOCK_ROWS)
    before = vector.load_block(so_far.best_score, r)
    labels = vector.load_block(so_far.label, r)
    second = vector.load_block(so_far.second_score, r)
    if not vector.at_most(least, reach) & present:  # the span has no center within any row's reach
        if keeps_second:
            vector.store(so_far.second_score, r, vector.minimum(least, second))
        return
    # The best center of the earlier spans either is ruled out now, or counts as one in the tally.
    second = vector.where_at_most(before, reach, second, vector.minimum(before, second))
    tally = vector.where_at_most(before, reach, _ONE_CENTER, vector.block_of(np.int32(0)))
    tally, second = _tally_span(screen, size, reach, tally, second, keeps_second)
    undecided = vector.at_most(2 * _ONE_CENTER, tally) & present
    if undecided:
        end = vector.get(calls.counts, LISTED)
        newly = undecided & vector.at_most(labels, UNDECIDED - 1)
        end = _begin_undecided(so_far, r, newly, vector.at_most(before, reach), end)
        end = list_in_reach(screen, size, reach, r, undecided, calls, end)
        vector.store(calls.counts, LISTED, end)
    vector.store(so_far.label, r, vector.where_at_most(least, reach, tally - _ONE_CENTER, labels))
    vector.store(so_far.best_score, r, vector.minimum(least, before))
    vector.store(so_far.reach, r, reach)
    if keeps_second:
        vector.store(so_far.second_score, r, second)


@inlined
def undecided_rows(so_far: BestSoFar, r: int) -> int:
    """Return a mask of the lanes of the block at r whose label the scores have not decided."""
    return vector.at_most(UNDECIDED, vector.load_block(so_far.label, r))


@inlined
def finish_labels(so_far: BestSoFar, r: int, size: int) -> None:
    """Make `so_far.label` final for the first `size` rows of the block at r, after all rechecks.

    An undecided row gets the nearest of its close calls, and a row that is not present label 0.
    """
    present = vector.get(so_far.present, r // BLOCK_ROWS)
    unfinished = (undecided_rows(so_far, r) | ~present) & first_bits(size)
    while unfinished:
        lane = vector.lowest_bit(unfinished)
        unfinished &= unfinished - 1
        nearest = vector.get(so_far.measured_center, r + lane)
        vector.store(so_far.label, r + lane, nearest * (present >> lane & 1))  # spares a branch
