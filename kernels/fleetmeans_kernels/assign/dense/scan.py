"""The flat scan: dense rows against all centers, a batch of blocks at a time."""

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
from fleetmeans_kernels.assign.dense.recheck import is_crowded, recheck
from fleetmeans_kernels.assign.dense.selection import (
    Selection,
    centers_to_meet,
    list_due,
    list_span,
    order_centers,
    set_alarms,
    thin_scores,
)
from fleetmeans_kernels.assign.dense.tolerance import Tolerance, is_exceeded
from fleetmeans_kernels.assign.dense.vote import (
    MEASURED,
    Standings,
    begin_block,
    begin_pass,
    settle_labels,
    vote,
)
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim_rows, give_up, stopped
from fleetmeans_kernels.simd import vector


@inlined
def write_labels(batch: Array, standings: Standings, r: int, count: int, labels: Array) -> None:
    """Finish the labels of the block at r of a batch of `count` rows, and copy them out."""
    size = vector.minimum(count - r, BLOCK_ROWS)
    settle_labels(standings, r, size)
    if vector.get(batch, r + size - 1) - vector.get(batch, r) == BLOCK_ROWS - 1 == size - 1:
        vector.store(labels, vector.get(batch, r), vector.load_block(standings.label, r))
    else:
        for at in range(r, r + size):
            vector.store(labels, vector.get(batch, at), vector.get(standings.label, at))


@inlined
def write_squares(
    rows: DenseRows, centers: CenterArray, batch: Array, count: int, labels: Array, squares: Array
) -> None:
    """Write the squared distances of a batch's rows to their centers, unless `squares` is empty."""
    for r in range(count if squares.size else 0):
        i = vector.get(batch, r)
        vector.store(squares, i, distance(rows, i, centers, vector.get(labels, i)))


@kernel
def assign_flat(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    labels: Array,
    packed: PackedCenters,
    squares: Array,
    tolerance: Tolerance,
    selection: Selection,
    screen: BlockScreen,
    standings: Standings,
) -> tuple[int, int, bool]:
    """Give each row that is due the label of its nearest center. The queue counts blocks.

    Unless it is empty, `squares` gets their squared distances. Returns the distances screened and
    rechecked, and whether this thread gave up: at a row that is out of range, or beyond its
    `tolerance`.
    """
    k = len(centers.values)
    limits = center_limits(screen, packed)
    order_centers(selection, packed, limits)
    met = centers_to_meet(selection, k)
    calls = standings.calls
    begin_pass(calls)
    scanned = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim_rows(queue, BLOCK_ROWS, labels.size)
        if first >= last:
            break
        first, count, bounded = list_due(selection, first, last, screen.row)
        for center in range(0, met, SPAN_CENTERS):
            size = list_span(selection, first, screen, packed, center)
            for r in range(0, count, BLOCK_ROWS):
                if center == 0:
                    if not fetch_block(screen, rows, packed, r, count):
                        return give_up(queue)
                    for lane in range(r, r + BLOCK_ROWS, LANES):
                        vector.prefetch(labels, vector.get(screen.row, lane))
                    begin_block(rows, screen.row, standings, r, count)
                    if bounded:
                        vector.store(standings.second, r, vector.block_of(FAR))
                at = block_start(screen, screen.row, r)
                least = score_span(screen, at, packed, size, center)
                least = thin_scores(selection, screen, standings, r, size, least)
                reach = reach_of(
                    screen, at, limits, vector.minimum(least, vector.load_block(standings.best, r))
                )
                vote(screen, standings, r, size, least, reach, bounded)
                is_last = center + size == met and r + BLOCK_ROWS >= count
                if is_last or is_crowded(calls):
                    recheck(rows, centers, screen, limits, packed, standings, count)
            if stopped(queue):
                return 0, 0, False
        for r in range(0, count, BLOCK_ROWS):
            set_alarms(selection, screen, limits, packed.scale, standings, r)
            write_labels(screen.row, standings, r, count, labels)
        write_squares(rows, centers, screen.row, count, labels, squares)
        scanned += count
        if is_exceeded(tolerance, scanned, 0, vector.get(calls.counts, MEASURED)):
            return give_up(queue)
    return scanned * met, vector.get(calls.counts, MEASURED), False
