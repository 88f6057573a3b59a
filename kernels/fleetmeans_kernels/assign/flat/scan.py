"""Assignment of dense rows against all centers, a batch of blocks at a time.

Its one bound for each row is Hamerly's (2010): the margin by which the row's center won, kept as
the reading of a clock that adds up how far the centers move.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.flat.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    PackedCenters,
    block_start,
    center_limits,
    fetch_block,
    list_span,
    reach_of,
    score_span,
)
from fleetmeans_kernels.assign.flat.integer_bounds import lead_of
from fleetmeans_kernels.assign.flat.vote import (
    MOST_CLOSE_CALLS,
    VOTE,
    CloseCalls,
    Standings,
    recheck,
    vote,
)
from fleetmeans_kernels.assign.stand_ins import LANE_NUMBERS
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, unit
from fleetmeans_kernels.distance.margins import DOWN, FAR, PATIENCE, UP
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, BOUNDS_AHEAD, LANES
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claim, stopped
from fleetmeans_kernels.simd.masks import append_bits, first_bits, first_lanes
from fleetmeans_kernels.simd.vector import (
    at_most,
    block_of,
    convert,
    get,
    lane_of,
    load,
    load_block,
    load_pair,
    lowest_bit,
    minimum,
    prefetch,
    root,
    store,
)

#: Far more than the relative rounding of the reference and of the clock.
MARGIN = 2.0**-24


class Alarms(NamedTuple):
    """When each row must be scanned again. A scan without bounds has None in its place."""

    due: Array  # (n,) float64: by the clock. It can be read a vector past its end
    clock: Array  # (1,) float64
    lead: Array  # (2, BLOCK_ROWS) float32: a thread's scratch


@generic
def list_due(alarms: Alarms | None, first: int, last: int, batch: Array) -> Any:
    """Fill a batch with rows from `first` on. Return the next row, the count, and if some rest."""


@implements(list_due, None)
def _list_all(alarms: None, first: int, last: int, batch: Array) -> tuple[int, int, bool]:
    count = minimum(last - first, batch.size)
    for r in range(0, count, LANES):
        store(batch, r, convert(load(LANE_NUMBERS, 0), np.int64) + (first + r))
    return first + count, count, False


@implements(list_due, Alarms)
def _list_due(alarms: Alarms, first: int, last: int, batch: Array) -> tuple[int, int, bool]:
    count = 0
    while first < last and count + LANES <= batch.size:
        prefetch(alarms.due, first + BOUNDS_AHEAD)
        prefetch(alarms.due, first + BOUNDS_AHEAD + LANES // 2)
        mask = at_most(load(alarms.due, first), get(alarms.clock, 0)) & first_lanes(last - first)
        count, first = append_bits(mask, first, batch, count), first + LANES
    return first, count, True


@generic
def set_alarms(
    alarms: Alarms | None,
    screen: BlockScreen,
    limits: Any,
    scale: float,
    standings: Standings,
    r: int,
    present: int,
) -> None:
    """Set when the `present` rows of the block at r are due again."""


@implements(set_alarms, None)
def _set_none(
    alarms: None,
    screen: BlockScreen,
    limits: Any,
    scale: float,
    standings: Standings,
    r: int,
    present: int,
) -> None:
    pass


@implements(set_alarms, Alarms)
def _set_alarms(
    alarms: Alarms,
    screen: BlockScreen,
    limits: Any,
    scale: float,
    standings: Standings,
    r: int,
    present: int,
) -> None:
    best, second = load_block(standings.best, r), load_block(standings.second, r)
    leads, lower = lead_of(screen, block_start(screen, r), limits, best, second)
    store(alarms.lead, 0, leads)
    store(alarms.lead, BLOCK_ROWS, lower)
    contested, inverse = at_most(VOTE, load_block(standings.label, r)) & present, 1 / scale
    while contested:
        lane, contested = lowest_bit(contested), contested & (contested - 1)
        lengths = root(load_pair(standings.exact, 2 * (r + lane))) * scale
        rival = minimum(lane_of(lengths, 1), get(alarms.lead, BLOCK_ROWS + lane))
        store(alarms.lead, lane, rival * DOWN - lane_of(lengths, 0) * UP - 2 * limits.floor)
    now = get(alarms.clock, 0) * (1 - MARGIN)
    while present:
        lane, present = lowest_bit(present), present & (present - 1)
        store(alarms.due, get(screen.row, r + lane), now + get(alarms.lead, lane) * inverse)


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
    alarms: Alarms | None,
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
    scanned = rechecks = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim(queue)
            first, last = first * BLOCK_ROWS, minimum(last * BLOCK_ROWS, labels.size)
        if first >= last:
            break
        (first, count, bounded), end = list_due(alarms, first, last, screen.row), 0
        for center in range(0, k, SPAN_CENTERS):
            size = list_span(screen, center, k)
            for r in range(0, count, BLOCK_ROWS):
                at, coming = block_start(screen, r), r + BLOCK_ROWS if center == 0 else count
                if center == 0:
                    if not fetch_block(screen, rows, packed, r, count):
                        queue[END] = 0
                        return 0, 0, True
                    for lane in range(0, BLOCK_ROWS, LANES):
                        prefetch(labels, get(screen.row, r) + lane)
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
                is_last = center + size == k and r + BLOCK_ROWS >= count
                if is_last or end + MOST_CLOSE_CALLS > calls.row.size:
                    rechecks += recheck(rows, centers, screen.row, standings, calls, end)
                    end = 0
            if stopped(queue):
                return 0, 0, False
        for r in range(0, count, BLOCK_ROWS):
            present = get(masks, r // BLOCK_ROWS)
            set_alarms(alarms, screen, limits, packed.scale, standings, r, present)
            _write_labels(screen.row, standings, r, count, present, labels)
        for r in range(count if squares.size else 0):
            i = get(screen.row, r)
            store(squares, i, distance(rows, i, centers, get(standings.label, r)))
        scanned += count
        if rechecks > tolerated * scanned + PATIENCE:
            queue[END] = 0
            return scanned * k, rechecks, True
    return scanned * k, rechecks, False
