"""The head scan: dense rows against all centers' heads, and then against the few that are left.

A row first meets the center whose head is nearest to its own. That distance rules out most other
centers by their heads. The rows of a block have different centers left, so those are scored one
pair at a time, in int16.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    NO_PREFETCH,
    Int16Blocks,
    PackedCenters,
    block_start,
    center_limits,
    fetch_block,
    reach_of,
    score_span,
    score_within,
    span_in_order,
    upper_bound,
)
from fleetmeans_kernels.assign.dense.head import Head, fetch_heads
from fleetmeans_kernels.assign.dense.scan import write_squares
from fleetmeans_kernels.assign.dense.selection import list_due
from fleetmeans_kernels.assign.dense.tile_integer import score_pair
from fleetmeans_kernels.assign.dense.tolerance import Tolerance, is_exceeded
from fleetmeans_kernels.assign.dense.vote import (
    CloseCalls,
    keep_in_reach,
    list_in_reach,
    present_rows,
)
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR, UP
from fleetmeans_kernels.distance.reference import beats
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim_rows, give_up, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: The heads that a block meets before it turns to the centers themselves.
HEAD_CENTERS = 1024


class HeadScratch(NamedTuple):
    """A thread's buffers. The last four have a lane for each row of a block."""

    screen: Int16Blocks
    head: Head
    pairs: CloseCalls  # of a row of the block and a center that its head has left
    label: Array  # int32: the nearest center so far, or -1
    best: Array  # float32: the least score
    reach: Array  # float32: the score beyond which a center has lost
    tried: Array  # int32: the slot of the nearest head in the span


@inlined
def _list_nearest_heads(scratch: HeadScratch, size: int, least: Any, present: int) -> int:
    """List for each `present` row a center whose head has the `least` score, and return how many.

    That score becomes FAR, so that the pair is not listed again.
    """
    heads = scratch.head.screen
    slots = nearest = vector.block_of(np.int32(0))
    for slot in range(size):
        nearest = vector.where_at_most(
            vector.load_block(heads.scores, slot * BLOCK_ROWS), least, slots, nearest
        )
        slots += 1
    vector.store(scratch.tried, 0, nearest)
    count = append_bits(present, 0, scratch.pairs.row, 0)
    for at in range(count):
        lane = vector.get(scratch.pairs.row, at)
        slot = vector.get(scratch.tried, lane)
        vector.store(scratch.pairs.center, at, vector.get(heads.span, slot))
        vector.store(heads.scores, slot * BLOCK_ROWS + lane, FAR)
    return count


@inlined
def _score_pairs(scratch: HeadScratch, packed: PackedCenters, first: int, last: int) -> None:
    """Give the pairs from `first` to `last` their scores, and lower their rows' best."""
    pairs = scratch.pairs
    for at in range(first, last):
        lane = vector.get(pairs.row, at)
        score = score_pair(scratch.screen, lane, packed, vector.get(pairs.center, at))
        vector.store(pairs.score, at, score)
        vector.store(scratch.best, lane, vector.minimum(score, vector.get(scratch.best, lane)))


@inlined
def _screen_span(
    scratch: HeadScratch, packed: PackedCenters, limits: Any, r: int, size: int, present: int
) -> int:
    """List and score the pairs that the span's heads leave for the batch's block at r.

    `limits` are those of the centers and of their heads. Returns how many pairs there are. A label
    from an earlier span is dropped if it is now out of reach.
    """
    screen = scratch.screen
    heads = scratch.head.screen
    at = block_start(screen, screen.row, r)
    head_at = block_start(heads, screen.row, r)
    before = vector.load_block(scratch.best, 0)
    least = score_span(heads, head_at, scratch.head.centers, size, NO_PREFETCH)
    tried = _list_nearest_heads(scratch, size, least, present)
    _score_pairs(scratch, packed, 0, tried)
    upper = upper_bound(screen, at, limits[0], vector.load_block(scratch.best, 0))
    within = vector.minimum(score_within(heads, head_at, limits[1], upper * upper * UP), FAR / 2)
    end = list_in_reach(heads, size, within, 0, present, scratch.pairs, tried)
    _score_pairs(scratch, packed, tried, end)
    reach = reach_of(screen, at, limits[0], vector.load_block(scratch.best, 0))
    vector.store(scratch.reach, 0, reach)
    nobody = vector.block_of(np.int32(-1))
    vector.store(
        scratch.label,
        0,
        vector.where_at_most(before, reach, vector.load_block(scratch.label, 0), nobody),
    )
    return end


@inlined
def _decide(
    rows: DenseRows, centers: CenterArray, scratch: HeadScratch, first: int, end: int
) -> int:
    """Let those of `end` pairs that are within reach compete, for the rows from `first` on.

    Returns how many distances the reference has measured for that.
    """
    measured = 0
    for at in range(keep_in_reach(scratch.pairs, end, scratch.reach)):
        lane = vector.get(scratch.pairs.row, at)
        j = vector.get(scratch.pairs.center, at)
        holder = vector.get(scratch.label, lane)
        if holder >= 0:
            measured += 2
        if holder < 0 or beats(rows, first + lane, centers, j, holder):
            vector.store(scratch.label, lane, j)
    return measured


@kernel
def assign_by_heads(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    labels: Array,
    packed: PackedCenters,
    squares: Array,
    tolerance: Tolerance,
    scratch: HeadScratch,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center. The queue counts blocks, and none stays.

    Unless it is empty, `squares` gets the squared distances. Returns the distances between whole
    vectors that were screened, those rechecked, and whether this thread gave up.
    """
    k = len(centers.values)
    screen = scratch.screen
    head = scratch.head
    limits = center_limits(screen, packed), center_limits(head.screen, head.centers)
    screened = rechecks = scanned = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim_rows(queue, BLOCK_ROWS, labels.size)
        if first >= last:
            break
        first, count, _ = list_due(None, first, last, screen.row)
        for r in range(0, count, BLOCK_ROWS):
            if not fetch_block(screen, rows, packed, r, count):
                return give_up(queue)
            fetch_heads(screen, head, r)
            i = vector.get(screen.row, r)
            present = present_rows(rows, screen.row, r, count)
            vector.store(scratch.best, 0, vector.block_of(FAR))
            vector.store(scratch.label, 0, vector.block_of(np.int32(-1)))
            for center in range(0, k, HEAD_CENTERS):
                size = span_in_order(
                    head.screen, center, vector.minimum(center + HEAD_CENTERS, k), k
                )
                pairs = _screen_span(scratch, packed, limits, r, size, present)
                rechecks += _decide(rows, centers, scratch, i, pairs)
                screened += pairs
            for lane in range(vector.minimum(count - r, BLOCK_ROWS)):
                vector.store(
                    labels, i + lane, vector.maximum(vector.get(scratch.label, lane), 0)
                )  # 0 for a zero row
            scanned += BLOCK_ROWS
            if is_exceeded(tolerance, scanned, screened, rechecks):
                return give_up(queue)
            if stopped(queue):
                return 0, 0, False
        write_squares(rows, centers, screen.row, count, labels, squares)
    return screened, rechecks, False
