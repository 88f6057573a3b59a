"""The head scan: dense rows against all centers' heads, and then against the few that are left.

A row is first scored in full against the center whose head is nearest to its own. That distance
rules out most other centers by their heads. The rows of a block have different centers left, so
those are scored one pair at a time, in int16.

The scan takes one block at a time. A row is named by its `lane` in that block, and `present` is a
mask of the lanes that have a row which is not idle. A screen's `span` has the centers that it is
scoring, and its `scores` the block's scores for each. `FAR` is a finite stand-in for infinity.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import PackedCenters
from fleetmeans_kernels.assign.dense.close_calls import CloseCalls, keep_in_reach, list_in_reach
from fleetmeans_kernels.assign.dense.head import Head, fetch_heads
from fleetmeans_kernels.assign.dense.integer_bounds import CenterLimits
from fleetmeans_kernels.assign.dense.labeling import write_squares
from fleetmeans_kernels.assign.dense.tile_integer import score_pair
from fleetmeans_kernels.assign.dense.tolerance import Tolerance, is_exceeded
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR, UP
from fleetmeans_kernels.distance.reference import beats
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import give_up, row_claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: The most centers in a span of heads.
HEAD_CENTERS = 1024
#: The label of a row that has no center within reach yet.
_NO_LABEL = -1


class HeadBuffers(NamedTuple):
    """What one thread of the head scan works with. The last four arrays are (BLOCK_ROWS,)."""

    squares: Array  # (n,) float64, shared: gets each row's squared distance, unless it is empty
    screen: blocks.Int16Blocks  # for the whole vectors
    head: Head  # its `screen` has the rows' packed heads, and its `centers` those of the centers
    pairs: CloseCalls  # each a lane, and a center that the heads have not ruled out for it
    label: Array  # int32: the nearest center so far, or _NO_LABEL
    best: Array  # float32: the least int16 score so far
    reach: Array  # float32: the int16 score beyond which a center has lost
    nearest_slot: Array  # int32: the position in the span of the nearest head


class BothLimits(NamedTuple):
    """The error bounds that hold for all centers, in the screens of whole vectors and of heads."""

    whole: CenterLimits
    heads: CenterLimits


@inlined
def _list_nearest_heads(buffers: HeadBuffers, size: int, least: Any, present: int) -> int:
    """Begin `buffers.pairs` with one pair for each present row: the center of its nearest head.

    `least` is each row's least score for the span's `size` heads. That score is replaced by FAR, so
    that the pair is not listed again. Returns the number of pairs.
    """
    heads = buffers.head.screen
    slots = vector.block_of(np.int32(0))  # `slot`, in all lanes
    nearest = vector.block_of(np.int32(0))
    for slot in range(size):
        scores = vector.load_block(heads.scores, slot * BLOCK_ROWS)
        nearest = vector.where_at_most(scores, least, slots, nearest)
        slots += 1
    vector.store(buffers.nearest_slot, 0, nearest)
    # List the numbers of the present lanes, counted from 0, from entry 0 of `pairs.row` on.
    count = append_bits(present, 0, buffers.pairs.row, 0)
    for entry in range(count):
        lane = vector.get(buffers.pairs.row, entry)
        slot = vector.get(buffers.nearest_slot, lane)
        vector.store(buffers.pairs.center, entry, vector.get(heads.span, slot))
        vector.store(heads.scores, slot * BLOCK_ROWS + lane, FAR)
    return count


@inlined
def _score_pairs(buffers: HeadBuffers, packed: PackedCenters, first: int, last: int) -> None:
    """Write the int16 scores of the pairs from `first` up to `last`, and lower `buffers.best`."""
    pairs = buffers.pairs
    for entry in range(first, last):
        lane = vector.get(pairs.row, entry)
        score = score_pair(buffers.screen, lane, packed, vector.get(pairs.center, entry))
        vector.store(pairs.score, entry, score)
        vector.store(buffers.best, lane, vector.minimum(score, vector.get(buffers.best, lane)))


@inlined
def _screen_span(
    buffers: HeadBuffers, packed: PackedCenters, limits: BothLimits, r: int, size: int, present: int
) -> int:
    """List the pairs that a span of `size` heads leaves, and score them in int16.

    The block starts at position r of the batch. Returns the number of pairs. Also updates the rows'
    `best` and `reach`, and drops a label from an earlier span if it is now out of reach.
    """
    screen = buffers.screen
    heads = buffers.head.screen
    at = blocks.block_start(screen, screen.row, r)
    head_at = blocks.block_start(heads, screen.row, r)
    before = vector.load_block(buffers.best, 0)
    least = blocks.score_span(heads, head_at, buffers.head.centers, size, blocks.NO_PREFETCH)
    tried = _list_nearest_heads(buffers, size, least, present)
    # Score the pairs just listed, which are the entries from 0 up to `tried`.
    _score_pairs(buffers, packed, 0, tried)
    # No nearest center is farther than `upper`, so its head scores at most `within`. `UP` is a
    # factor just above one, for rounding.
    upper = blocks.upper_bound(screen, at, limits.whole, vector.load_block(buffers.best, 0))
    within = blocks.score_within(heads, head_at, limits.heads, upper * upper * UP)
    within = vector.minimum(within, FAR / 2)  # so that a score of FAR is never within it
    # The 0 is the position of the block's first row, so that `pairs.row` gets lanes.
    end = list_in_reach(heads, size, within, 0, present, buffers.pairs, tried)
    _score_pairs(buffers, packed, tried, end)
    reach = blocks.reach_of(screen, at, limits.whole, vector.load_block(buffers.best, 0))
    vector.store(buffers.reach, 0, reach)
    labels = vector.load_block(buffers.label, 0)
    no_labels = vector.block_of(np.int32(_NO_LABEL))
    vector.store(buffers.label, 0, vector.where_at_most(before, reach, labels, no_labels))
    return end


@inlined
def _update_labels(
    rows: DenseRows, centers: CenterArray, buffers: HeadBuffers, first_row: int, end: int
) -> int:
    """Update `buffers.label` from those of the first `end` pairs that are within reach.

    A row without a label takes its pair's center, and otherwise the reference decides between the
    two. `first_row` is the index of the row in lane 0. Returns the number of distances measured.
    """
    measured = 0
    for entry in range(keep_in_reach(buffers.pairs, end, buffers.reach)):
        lane = vector.get(buffers.pairs.row, entry)
        j = vector.get(buffers.pairs.center, entry)
        label = vector.get(buffers.label, lane)
        if label != _NO_LABEL:
            measured += 2  # `beats` measures both centers, and tells whether j is the nearer
        if label == _NO_LABEL or beats(rows, first_row + lane, centers, j, label):
            vector.store(buffers.label, lane, j)
    return measured


@kernel
def assign_by_heads(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    labels: Array,
    packed: PackedCenters,
    tolerance: Tolerance,
    buffers: HeadBuffers,
) -> tuple[int, int, bool]:
    """Write the index of each row's nearest center into the (n,) int32 `labels`.

    `packed` and the centers' heads must be up to date, and the screens must keep no packed rows.
    The queue counts blocks.

    Returns the distances between whole vectors that were screened, those rechecked, and whether
    this thread gave up. It does so at a row that is out of range, or beyond its `tolerance`.
    """
    k = len(centers.values)
    screen = buffers.screen
    head = buffers.head
    limits = BothLimits(
        blocks.center_limits(screen, packed), blocks.center_limits(head.screen, head.centers)
    )
    screened = 0
    rechecked = 0
    scanned = 0
    for first, last in row_claims(queue, BLOCK_ROWS, labels.size):
        while first < last and not stopped(queue):
            count = blocks.fill_batch(screen.row, first, last)
            first += count
            for r in range(0, count, BLOCK_ROWS):
                if not blocks.fetch_block(screen, rows, packed, r, count):
                    return give_up(queue)
                fetch_heads(screen, head, r)
                first_row = vector.get(screen.row, r)
                present = blocks.present_rows(rows, screen.row, r, count)
                vector.store(buffers.best, 0, vector.block_of(FAR))
                vector.store(buffers.label, 0, vector.block_of(np.int32(_NO_LABEL)))
                for center in range(0, k, HEAD_CENTERS):
                    span_end = vector.minimum(center + HEAD_CENTERS, k)
                    size = blocks.span_in_order(head.screen, center, span_end, k)
                    pairs = _screen_span(buffers, packed, limits, r, size, present)
                    rechecked += _update_labels(rows, centers, buffers, first_row, pairs)
                    screened += pairs
                for lane in range(vector.minimum(count - r, BLOCK_ROWS)):
                    label = vector.maximum(
                        vector.get(buffers.label, lane), 0
                    )  # 0 if it is not present
                    vector.store(labels, first_row + lane, label)
                scanned += BLOCK_ROWS
                if is_exceeded(tolerance, scanned, screened, rechecked):
                    return give_up(queue)
                if stopped(queue):
                    return 0, 0, False
            write_squares(rows, centers, screen.row, count, labels, buffers.squares)
    return screened, rechecked, False
