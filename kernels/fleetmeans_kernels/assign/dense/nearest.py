"""The m nearest centers of dense rows, by the dense tiles.

The least scores of m different groups of centers bound the m-th least score of all. Centers within
reach of that are close calls, and the reference distance ranks them.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    PackedCenters,
    block_start,
    center_limits,
    fetch_block,
    reach_of,
    score_span,
)
from fleetmeans_kernels.assign.dense.selection import list_due, list_span
from fleetmeans_kernels.assign.dense.vote import (
    MOST_CLOSE_CALLS,
    CloseCalls,
    keep_in_reach,
    list_in_reach,
    present_rows,
)
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, unit
from fleetmeans_kernels.distance.heap import Nearest, empty_heap, offer, sort_heap
from fleetmeans_kernels.distance.margins import FAR, PATIENCE
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim_rows, give_up, stopped
from fleetmeans_kernels.simd import vector


@inlined
def _enter_groups(screen: BlockScreen, size: int, seen: int, tops: Array, block: int) -> Any:
    """Sort the least score of each group of a span into a block's `tops`. Return the last of those.

    Larger groups take less sorting, and suffice once many centers have been `seen`.
    """
    m = tops.shape[1]
    group = vector.minimum(vector.maximum(seen // (4 * m), 1), SPAN_CENTERS)
    at = block * m * BLOCK_ROWS
    for first in range(0, size, group):
        least = vector.block_of(FAR)
        for slot in range(first, vector.minimum(first + group, size)):
            least = vector.minimum(vector.load_block(screen.scores, slot * BLOCK_ROWS), least)
        for rank in range(at, at + m * BLOCK_ROWS, BLOCK_ROWS):
            held = vector.load_block(tops, rank)
            vector.store(tops, rank, vector.minimum(least, held))
            least = vector.maximum(least, held)
    return vector.load_block(tops, at + (m - 1) * BLOCK_ROWS)


@inlined
def _measure(
    rows: DenseRows, centers: CenterArray, batch: Array, calls: CloseCalls, end: int, out: Nearest
) -> None:
    d = rows.values.shape[1]
    for at in range(end):
        coming = vector.get(calls.center, vector.minimum(at + ROWS_AHEAD, end - 1)) * d
        for f in range(0, vector.minimum(d, 16 * LANES), vector.per_line(centers.values)):
            vector.prefetch(centers.values, coming + f)
        i = vector.get(batch, vector.get(calls.row, at))
        j = vector.get(calls.center, at)
        offer(out, i, distance(rows, i, centers, j), j)


@kernel
def nearest_flat(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    out: Nearest,
    packed: PackedCenters,
    tolerated: float,
    screen: BlockScreen,
    calls: CloseCalls,
    tops: Array,
    reach: Array,
    masks: Array,
) -> tuple[int, int, bool]:
    """Fill `out`, the nearest first. The queue counts blocks; the counts are as in `assign_flat`.

    `tops` is (blocks, m, BLOCK_ROWS) float32 scratch. `reach` is for each row of a batch, and
    `masks` for each block.
    """
    k = len(centers.values)
    limits = center_limits(screen, packed)
    scanned = rechecks = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim_rows(queue, BLOCK_ROWS, len(out.center))
        if first >= last:
            break
        first, count, _ = list_due(None, first, last, screen.row)
        end = 0
        for r in range(count):  # a zero row is at the same distance from all
            empty_heap(
                out,
                vector.get(screen.row, r),
                np.inf if unit(rows, vector.get(screen.row, r)) else 2.0,
            )
        for at in range(0, tops.size, BLOCK_ROWS):
            vector.store(tops, at, vector.block_of(FAR))
        for center in range(0, k, SPAN_CENTERS):
            size = list_span(None, first, screen, packed, center)
            for r in range(0, count, BLOCK_ROWS):
                at = block_start(screen, screen.row, r)
                block = r // BLOCK_ROWS
                if center == 0:
                    if not fetch_block(screen, rows, packed, r, count):
                        return give_up(queue)
                    vector.store(masks, block, present_rows(rows, screen.row, r, count))
                score_span(screen, at, packed, size, center)
                limit = reach_of(
                    screen, at, limits, _enter_groups(screen, size, center + size, tops, block)
                )
                vector.store(reach, r, limit)
                end = list_in_reach(screen, size, limit, r, vector.get(masks, block), calls, end)
                is_last = center + size == k and r + BLOCK_ROWS >= count
                if is_last or end + MOST_CLOSE_CALLS > calls.row.size:
                    end = keep_in_reach(calls, end, reach)
                    if is_last or 2 * end + MOST_CLOSE_CALLS > calls.row.size:
                        _measure(rows, centers, screen.row, calls, end, out)
                        rechecks += end
                        end = 0
            if stopped(queue):
                return 0, 0, False
        for r in range(count):
            sort_heap(out, vector.get(screen.row, r))
        scanned += count
        if rechecks > tolerated * scanned + PATIENCE:
            return give_up(queue)
    return scanned * k, rechecks, False
