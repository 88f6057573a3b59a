"""Assignment of dense rows against all centers, a batch of blocks at a time."""

import numpy as np

from fleetmeans_kernels.assign.flat.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    PackedCenters,
    block_start,
    center_limits,
    fetch_block,
    reach_of,
    score_span,
)
from fleetmeans_kernels.assign.flat.selection import (
    Selection,
    centers_to_meet,
    list_due,
    list_span,
    set_alarms,
)
from fleetmeans_kernels.assign.flat.vote import (
    MOST_CLOSE_CALLS,
    VOTE,
    CloseCalls,
    Standings,
    recheck,
    vote,
)
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, unit
from fleetmeans_kernels.distance.margins import FAR, PATIENCE
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claim, stopped
from fleetmeans_kernels.simd.masks import first_bits
from fleetmeans_kernels.simd.vector import (
    at_most,
    block_of,
    get,
    load_block,
    lowest_bit,
    minimum,
    prefetch,
    store,
)


@inlined
def present_rows(rows: DenseRows, batch: Array, r: int, count: int) -> int:
    """Return a mask of a block's rows that are in the batch and, for cosine, have a direction."""
    present = first_bits(minimum(count - r, BLOCK_ROWS))
    for lane in range(minimum(count - r, BLOCK_ROWS) if rows.units.size else 0):
        present ^= np.int64(unit(rows, get(batch, r + lane)) == 0) << lane
    return present


@inlined
def _write_labels(
    batch: Array, standings: Standings, r: int, count: int, present: int, labels: Array
) -> None:
    size = minimum(count - r, BLOCK_ROWS)
    odd = (at_most(VOTE, load_block(standings.label, r)) | ~present) & first_bits(size)
    while odd:  # a zero row has label 0
        lane, odd = lowest_bit(odd), odd & (odd - 1)
        store(standings.label, r + lane, get(standings.nearest, r + lane) * (present >> lane & 1))
    if get(batch, r + size - 1) - get(batch, r) == BLOCK_ROWS - 1 == size - 1:
        store(labels, get(batch, r), load_block(standings.label, r))
    else:
        for at in range(r, r + size):
            store(labels, get(batch, at), get(standings.label, at))


@kernel
def assign_flat(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    labels: Array,
    packed: PackedCenters,
    squares: Array,
    tolerated: float,
    selection: Selection,
    screen: BlockScreen,
    standings: Standings,
    calls: CloseCalls,
    masks: Array,
) -> tuple[int, int, bool]:
    """Give each row that is due the label of its nearest center. The queue counts blocks.

    Unless it is empty, `squares` gets their squared distances. `masks` is scratch for each block.
    Returns the distances screened and rechecked, and whether this thread gave up: at a row that is
    out of range, or when it rechecks more than `tolerated` for each row.
    """
    k, limits = len(centers.values), center_limits(screen, packed)
    met = centers_to_meet(selection, k)
    scanned = rechecks = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim(queue)
            first, last = first * BLOCK_ROWS, minimum(last * BLOCK_ROWS, labels.size)
        if first >= last:
            break
        (first, count, bounded), end = list_due(selection, first, last, screen.row), 0
        for center in range(0, met, SPAN_CENTERS):
            size = list_span(selection, first, screen, center, k)
            for r in range(0, count, BLOCK_ROWS):
                at, coming = block_start(screen, r), r + BLOCK_ROWS if center == 0 else count
                if center == 0:
                    if not fetch_block(screen, rows, packed, r, count):
                        queue[END] = 0
                        return 0, 0, True
                    for lane in range(r, r + BLOCK_ROWS, LANES):
                        prefetch(labels, get(screen.row, lane))
                    store(masks, r // BLOCK_ROWS, present_rows(rows, screen.row, r, count))
                    store(standings.best, r, block_of(FAR))
                    store(standings.second, r, block_of(FAR))
                    store(standings.label, r, block_of(np.int32(0)))
                least = score_span(
                    screen, at, packed, size, coming, minimum(coming + 2 * BLOCK_ROWS, count)
                )
                reach = reach_of(screen, at, limits, minimum(least, load_block(standings.best, r)))
                present = get(masks, r // BLOCK_ROWS)
                end = vote(screen, size, least, reach, r, present, bounded, standings, calls, end)
                is_last = center + size == met and r + BLOCK_ROWS >= count
                if is_last or end + MOST_CLOSE_CALLS > calls.row.size:
                    rechecks += recheck(rows, centers, screen.row, standings, calls, end)
                    end = 0
            if stopped(queue):
                return 0, 0, False
        for r in range(0, count, BLOCK_ROWS):
            present = get(masks, r // BLOCK_ROWS)
            set_alarms(selection, screen, limits, packed.scale, standings, r, present)
            _write_labels(screen.row, standings, r, count, present, labels)
        for r in range(count if squares.size else 0):
            i = get(screen.row, r)
            store(squares, i, distance(rows, i, centers, get(standings.label, r)))
        scanned += count
        if rechecks > tolerated * scanned + PATIENCE:
            queue[END] = 0
            return scanned * met, rechecks, True
    return scanned * met, rechecks, False
