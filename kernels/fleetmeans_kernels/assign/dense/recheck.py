"""Measuring the close calls of a batch by the reference distance.

A close call is a row and a center whose score is within the row's reach, and the reach must allow
for the error of any center. Where that leaves many close calls, two steps thin them out. One
compares them again, each with the error of its own center. The other measures each row's
best-scoring center first, and shortens the reach to that distance, which has no error.

`r` is the position of a row in the batch, and `entry` the position of a close call in the list.

`screen.row` has the index of each row of the batch. `limits` are the screen's error bounds that
hold for all centers. For each row, `so_far` has its `best_score` and `reach`, the least score that
has been ruled out (`second_score`), and the most that its best true score can be (`ceiling`). `FAR`
is a finite stand-in for infinity. `UP` and `TINY` are margins for rounding and underflow.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.best_so_far import BestSoFar
from fleetmeans_kernels.assign.dense.blocks import BlockScreen, PackedCenters
from fleetmeans_kernels.assign.dense.close_calls import LISTED, count_measured, write_call
from fleetmeans_kernels.assign.dense.integer_bounds import pair_error
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR, TINY, UP
from fleetmeans_kernels.distance.reference import distance_in_turn
from fleetmeans_kernels.distance.ties import is_nearer
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.simd import vector

#: Close calls for each block beyond which the two thinning steps save more than they take.
_MANY_CALLS = BLOCK_ROWS // 4
#: Comparing 2 to this power of close calls takes as long as one recheck, and is counted as one.
_COMPARED_BITS = 4


@inlined
def _keep_if(so_far: BestSoFar, entry: int, kept: int, is_close: bool) -> int:
    """Keep the close call at `entry` if it `is_close`, and return the new number of kept ones.

    It is then moved right behind the first `kept` entries. Otherwise it is dropped, and its score
    may lower its row's `second_score`.
    """
    calls = so_far.calls
    r = vector.get(calls.row, entry)
    score = vector.get(calls.score, entry)
    write_call(calls, kept, r, vector.get(calls.center, entry), score)
    dropped = FAR if is_close else score
    vector.store(
        so_far.second_score, r, vector.minimum(dropped, vector.get(so_far.second_score, r))
    )
    return kept + is_close  # a branch here would be hard to foresee


@inlined
def _drop_out_of_reach(so_far: BestSoFar, first: int, last: int) -> int:
    """Of the entries from `first` up to `last`, move those within reach to the front of the list.

    Returns how many those are.
    """
    calls = so_far.calls
    kept = 0
    for entry in range(first, last):
        reach = vector.get(so_far.reach, vector.get(calls.row, entry))
        kept = _keep_if(so_far, entry, kept, vector.get(calls.score, entry) <= reach)
    return kept


@generic
def _drop_beaten(screen: BlockScreen, packed: PackedCenters, so_far: BestSoFar, count: int) -> Any:
    """Of the first `count` close calls, drop each that another of its row surely beats.

    Returns how many are left. Only int8 has errors that are large enough for this to pay.
    """


@implements(_drop_beaten, blocks.FloatBlocks, blocks.Float64Blocks, blocks.Int16Blocks)
def _drop_none(screen: BlockScreen, packed: PackedCenters, so_far: BestSoFar, count: int) -> int:
    return count


@implements(_drop_beaten, blocks.Int8Blocks)
def _drop_beaten_in_int8(
    screen: blocks.Int8Blocks, packed: PackedCenters, so_far: BestSoFar, count: int
) -> int:
    """Drop the beaten ones of the first `count` close calls, and return how many are left.

    A center is beaten if its score less its error is above another's score plus its error.
    """
    calls = so_far.calls
    for entry in range(count):
        r = vector.get(calls.row, entry)
        lane = r & (BLOCK_ROWS - 1)
        at = blocks.block_start(screen, screen.row, r & -BLOCK_ROWS)
        error = pair_error(screen, at, lane, packed, vector.get(calls.center, entry))
        score = vector.get(calls.score, entry)
        vector.store(calls.floor, entry, score - error)
        vector.store(
            so_far.ceiling, r, vector.minimum(score + error, vector.get(so_far.ceiling, r))
        )
    kept = 0
    for entry in range(count):
        ceiling = vector.get(so_far.ceiling, vector.get(calls.row, entry))
        kept = _keep_if(so_far, entry, kept, vector.get(calls.floor, entry) <= ceiling)
    count_measured(calls, count >> _COMPARED_BITS)
    return kept


@inlined
def _put_best_first(so_far: BestSoFar, count: int) -> int:
    """Of the first `count` close calls, swap those with their row's best score to the front.

    Returns how many those are.
    """
    calls = so_far.calls
    front = 0
    for entry in range(count):
        r = vector.get(calls.row, entry)
        j = vector.get(calls.center, entry)
        score = vector.get(calls.score, entry)
        front_row = vector.get(calls.row, front)
        front_center = vector.get(calls.center, front)
        front_score = vector.get(calls.score, front)
        write_call(calls, entry, front_row, front_center, front_score)
        write_call(calls, front, r, j, score)
        front += score <= vector.get(so_far.best_score, r)  # a branch here would be hard to foresee
    return front


@inlined
def _measure(
    rows: DenseRows, centers: CenterArray, batch: Array, so_far: BestSoFar, count: int
) -> None:
    """Measure the first `count` close calls by the reference distance.

    Updates their rows' nearest center so far (`measured_center`), its squared distance
    (`measured_square`), and the second least squared distance (`second_square`).
    """
    calls = so_far.calls
    for entry in range(count):
        later_entry = vector.minimum(entry + ROWS_AHEAD, count - 1)
        later_row = vector.get(batch, vector.get(calls.row, later_entry))
        r = vector.get(calls.row, entry)
        j = vector.get(calls.center, entry)
        # The squared reference distance. Meanwhile `later_row` is prefetched.
        square = distance_in_turn(rows, vector.get(batch, r), centers, j, later_row)
        least = vector.get(so_far.measured_square, r)
        nearest = vector.get(so_far.measured_center, r)
        wins = is_nearer(square, j, least, nearest)
        vector.store(so_far.measured_center, r, nearest + wins * (j - nearest))  # spares a branch
        second = vector.minimum(vector.maximum(square, least), vector.get(so_far.second_square, r))
        vector.store(so_far.second_square, r, second)
        vector.store(so_far.measured_square, r, vector.minimum(square, least))
    count_measured(calls, count)


@inlined
def _shorten_reach(
    screen: BlockScreen, limits: Any, scale: float, so_far: BestSoFar, count: int
) -> None:
    """Lower the reach of the batch's first `count` rows, given their `measured_square`.

    The new reach is the most that a center can score if it is no farther than that. `scale` turns
    true lengths into the screen's units.
    """
    for r in range(0, count, BLOCK_ROWS):
        measured = vector.load_block(so_far.measured_square, r)
        squares = vector.multiply_add(measured, scale * scale * UP, TINY * TINY)
        squares = vector.convert(vector.minimum(squares, FAR), np.float32)
        at = blocks.block_start(screen, screen.row, r)
        within = blocks.score_within(screen, at, limits, squares)
        vector.store(so_far.reach, r, vector.minimum(within, vector.load_block(so_far.reach, r)))


@inlined
def recheck(
    rows: DenseRows,
    centers: CenterArray,
    screen: BlockScreen,
    limits: Any,
    packed: PackedCenters,
    so_far: BestSoFar,
    count: int,
) -> None:
    """Measure the listed close calls that may yet win, and empty the list.

    Each row's nearest close call goes into `so_far.measured_center`. The batch has `count` rows.
    """
    calls = so_far.calls
    # Test all listed close calls, from entry 0 on.
    left = _drop_out_of_reach(so_far, 0, vector.get(calls.counts, LISTED))
    to_measure = left
    if left * BLOCK_ROWS > _MANY_CALLS * count:
        left = _drop_beaten(screen, packed, so_far, left)
        to_measure = _put_best_first(so_far, left)
    while left:  # twice at most. As a loop, `distance` is compiled once
        _measure(rows, centers, screen.row, so_far, to_measure)
        if to_measure < left:
            _shorten_reach(screen, limits, packed.scale, so_far, count)
        left = _drop_out_of_reach(so_far, to_measure, left)
        to_measure = left
    vector.store(calls.counts, LISTED, 0)
