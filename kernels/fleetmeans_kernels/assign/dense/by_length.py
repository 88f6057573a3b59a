"""Meeting the centers from the shortest to the longest, so that int8 leaves fewer close calls.

The error of an int8 score grows with the center's length. A row's reach allows for the longest
center of all, which on noisy rows is a lone row, far longer than those that win. The centers of a
span that is sorted by length need only allow for the longest among them.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    BlockScreen,
    PackedCenters,
    block_start,
    span_from_list,
)
from fleetmeans_kernels.assign.dense.integer_bounds import score_error
from fleetmeans_kernels.assign.dense.tile_integer import block_fact
from fleetmeans_kernels.assign.dense.vote import Standings
from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS, SQUARE
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector

#: Centers are sorted into so many classes of length.
CLASSES = 32


class ByLength(NamedTuple):
    """A thread's order of the centers."""

    order: Array  # (k,) int32. It can be read a vector past its end
    starts: Array  # (CLASSES + 1,) int64: scratch for sorting
    span_maxima: Array  # (FACTS,) float32: the greatest SQUARE and ERROR in the span


@inlined
def _class_of(packed: PackedCenters, j: int, longest: float) -> Any:
    share = vector.root(vector.get_f64(packed.facts, j * FACTS + SQUARE)) / longest
    return np.int64(share * CLASSES) if share < 1 else CLASSES - 1


@inlined
def sort_centers(sorting: ByLength, packed: PackedCenters, longest: float) -> None:
    """Fill the order by a counting sort. No center is longer than `longest`, which is positive."""
    starts = sorting.starts
    for place in range(CLASSES + 1):
        vector.store(starts, place, 0)
    for j in range(sorting.order.size):
        following = _class_of(packed, j, longest) + 1
        vector.store(starts, following, vector.get(starts, following) + 1)
    for place in range(CLASSES):
        vector.store(starts, place + 1, vector.get(starts, place + 1) + vector.get(starts, place))
    for j in range(sorting.order.size):
        own = _class_of(packed, j, longest)
        vector.store(sorting.order, vector.get(starts, own), j)
        vector.store(starts, own, vector.get(starts, own) + 1)


@inlined
def span_by_length(
    sorting: ByLength, screen: BlockScreen, packed: PackedCenters, first: int
) -> int:
    """Make the centers from place `first` of the order on the span, and return how many."""
    k = sorting.order.size
    size = span_from_list(screen, sorting.order, first, k, k)
    for fact in (SQUARE, ERROR):
        most = np.float32(0)
        for slot in range(size):
            most = vector.maximum(
                vector.get(packed.facts, vector.get(screen.span, slot) * FACTS + fact), most
            )
        vector.store(sorting.span_maxima, fact, most)
    return size


@inlined
def strike_beaten(
    sorting: ByLength, screen: BlockScreen, standings: Standings, r: int, size: int, least: Any
) -> Any:
    """Add FAR to the scores of the block at r that surely lose. Return the least that stay.

    The span has `size` centers, and `least` is each row's least score for them.
    """
    at = block_start(screen, screen.row, r)
    error = score_error(
        block_fact(screen, at, SQUARE),
        block_fact(screen, at, ERROR),
        vector.get(sorting.span_maxima, SQUARE),
        vector.get(sorting.span_maxima, ERROR),
    )
    ceiling = vector.minimum(least + error, vector.load_block(standings.ceiling, r))
    vector.store(standings.ceiling, r, ceiling)
    limit = ceiling + error
    for slot in range(size if vector.at_most(least, limit) else 0):
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        penalty = vector.where_at_most(
            scores, limit, 0, vector.block_of(FAR)
        )  # a masked store is slow on AMD
        vector.store(screen.scores, slot * BLOCK_ROWS, scores + penalty)
    return vector.where_at_most(least, limit, least, vector.block_of(FAR))
