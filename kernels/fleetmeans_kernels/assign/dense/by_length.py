"""Scoring the centers from the shortest to the longest, so that int8 leaves fewer close calls.

The error of an int8 score grows with the center's length, measured from the screen's origin. A
row's reach allows for the longest center of all. On noisy data that is the center of a single row,
and far longer than the centers that win. If the centers are sorted by length, the scores of a span
need only allow for the longest center in that span.

In `packed.facts` and in a block, SQUARE is a packed vector's squared length, and ERROR how far
packing may have moved it. `FAR` is a finite stand-in for infinity.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.best_so_far import BestSoFar
from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    PackedCenters,
    block_start,
    span_from_list,
)
from fleetmeans_kernels.assign.dense.integer_bounds import score_error
from fleetmeans_kernels.assign.dense.packing import ERROR, FACTS, SQUARE
from fleetmeans_kernels.assign.dense.tile_integer import block_fact
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector

#: The number of equal ranges of length into which the centers are sorted.
BUCKETS = 32


class ByLength(NamedTuple):
    """A thread's order of the centers."""

    #: (k,) int32: the centers, the short ones first. It can be read a vector past its end
    order: Array
    starts: Array  # (BUCKETS + 1,) int64: scratch for sorting
    span_maxima: Array  # (FACTS,) float32: the greatest SQUARE and ERROR among the span's centers


@inlined
def _bucket_of(packed: PackedCenters, j: int, longest: float) -> Any:
    """Return in which of `BUCKETS` equal ranges from zero to `longest` center j's length lies."""
    share = vector.root(vector.get_f64(packed.facts, j * FACTS + SQUARE)) / longest
    return np.int64(share * BUCKETS) if share < 1 else BUCKETS - 1


@inlined
def sort_centers(sorting: ByLength, packed: PackedCenters, longest: float) -> None:
    """Fill `sorting.order` by a counting sort of the centers' buckets.

    `longest` is positive, and no center is longer.
    """
    starts = sorting.starts
    for bucket in range(BUCKETS + 1):
        vector.store(starts, bucket, 0)
    for j in range(sorting.order.size):
        following = _bucket_of(packed, j, longest) + 1
        vector.store(starts, following, vector.get(starts, following) + 1)
    for bucket in range(BUCKETS):
        end = vector.get(starts, bucket + 1) + vector.get(starts, bucket)
        vector.store(starts, bucket + 1, end)
    for j in range(sorting.order.size):
        own = _bucket_of(packed, j, longest)
        vector.store(sorting.order, vector.get(starts, own), j)
        vector.store(starts, own, vector.get(starts, own) + 1)


@inlined
def span_by_length(
    sorting: ByLength, screen: BlockScreen, packed: PackedCenters, first: int
) -> int:
    """Fill `screen.span` from `sorting.order[first:]`, and return how many centers it gets.

    Also writes their `span_maxima`.
    """
    k = sorting.order.size
    size = span_from_list(screen, sorting.order, first, k, k)
    for fact in (SQUARE, ERROR):
        most = np.float32(0)
        for slot in range(size):
            j = vector.get(screen.span, slot)
            most = vector.maximum(vector.get(packed.facts, j * FACTS + fact), most)
        vector.store(sorting.span_maxima, fact, most)
    return size


@inlined
def rule_out_beaten(
    sorting: ByLength, screen: BlockScreen, so_far: BestSoFar, r: int, size: int, least: Any
) -> Any:
    """Add FAR to each of a block's scores that, less its error, is above the row's ceiling.

    The *ceiling* is the most that the row's best true score can be. The *error* bounds how far any
    score of this span is from the true one.

    The block starts at position r of the batch, the span has `size` centers, and `least` is each
    row's least score in it. `so_far.ceiling` is first lowered to least + error. Returns `least`,
    with FAR for the rows that have no score left. If no row has one, the scores are not written.
    """
    at = block_start(screen, screen.row, r)
    error = score_error(
        block_fact(screen, at, SQUARE),
        block_fact(screen, at, ERROR),
        vector.get(sorting.span_maxima, SQUARE),
        vector.get(sorting.span_maxima, ERROR),
    )
    ceiling = vector.minimum(least + error, vector.load_block(so_far.ceiling, r))
    vector.store(so_far.ceiling, r, ceiling)
    limit = ceiling + error
    if vector.at_most(least, limit):
        for slot in range(size):
            scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
            # It adds FAR instead of storing it, because a masked store is slow on AMD.
            penalty = vector.where_at_most(scores, limit, 0, vector.block_of(FAR))
            vector.store(screen.scores, slot * BLOCK_ROWS, scores + penalty)
    return vector.where_at_most(least, limit, least, vector.block_of(FAR))
