"""Assignment of sparse rows: prune by the bounds, screen what is left, and recheck close calls."""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.bounds import Bounds, is_kept, list_panels, remember
from fleetmeans_kernels.assign.sparse.dots import prefetch_packed, sum_dots
from fleetmeans_kernels.assign.sparse.recheck import nearest_of
from fleetmeans_kernels.assign.sparse.screen import (
    SparseScreen,
    estimate,
    sparse_bounds,
    upper_bound,
)
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows
from fleetmeans_kernels.distance.margins import DOWN, FAR, UP, Panels
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd.masks import append_bits
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    lane_of,
    load,
    lowest_bit,
    maximum,
    minimum,
    smallest,
    splat,
    squared,
    store,
    where_at_most,
    with_lane,
)

#: The screen's estimate of a squared distance is reported if it is certain within this share.
ESTIMATE_ERROR = 1e-4


class Batch(NamedTuple):
    """One thread's open rows. Row r needs the panels `screen.listed[start[r]:start[r + 1]]`."""

    row: Array  # (rows,) int64
    start: Array  # (rows + 1,) int64
    lower: Array  # (slots,) float32: one row's lower bounds; stale outside its panels
    close_calls: Array  # (slots,) int32
    exacts: Array  # (slots,) float64


@inlined
def _gather(
    bounds: Bounds, labels: Array, listed: Array, batch: Batch, first: int, last: int
) -> tuple[int, int]:
    """Take in rows from `first` on while there is room. Return the next, and how many are in."""
    count = end = 0
    while first < last and count < batch.row.size and end + bounds.group.size <= listed.size:
        start, end = end, list_panels(bounds, first, get(labels, first), listed, end)
        store(batch.row, count, first)
        store(batch.start, count + 1, end)
        count, first = count + (end > start), first + 1
    return first, count


@inlined
def _leader(
    screen: SparseScreen, panels: Panels, batch: Batch, r: int, facts: tuple[np.float32, np.float32]
) -> tuple[int, np.float32, np.float32]:
    """Fill `lower`. Return the center with the least bound, that bound, and the next least."""
    best, second, slots = splat(FAR), splat(FAR), splat(np.int32(0))
    for at in range(get(batch.start, r), get(batch.start, r + 1)):
        slot = get(screen.listed, at) * LANES
        lower = sparse_bounds(screen, panels, slot, facts)
        store(batch.lower, slot, lower)
        slots = where_at_most(lower, best, slot, slots)
        best, second = minimum(lower, best), minimum(maximum(lower, best), second)
    least = smallest(best)
    lane = lowest_bit(at_most(best, least))
    return lane_of(slots, lane) + lane, least, smallest(minimum(with_lane(best, lane, FAR), second))


@inlined
def _recheck(
    screen: SparseScreen,
    rows: SparseRows,
    table: TermTable,
    panels: Panels,
    batch: Batch,
    r: int,
    upper: np.float32,
) -> tuple[int, float, int]:
    """Return row r's label by the reference, its squared distance, and the distances it took."""
    i, count = get(batch.row, r), 0
    for at in range(get(batch.start, r), get(batch.start, r + 1)):
        slot = get(screen.listed, at) * LANES
        mask = at_most(load(batch.lower, slot), upper)
        count = append_bits(mask, slot, batch.close_calls, count)
    label, best, count = nearest_of(
        rows, i, table, batch.close_calls, count, screen.shared, batch.exacts
    )
    for at in range(count):
        lower = get(batch.exacts, at) * squared(panels.scale) * DOWN - get(panels.noise, 0)
        store(batch.lower, get(batch.close_calls, at), lower)
    return label, best, count


@kernel
def assign_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    panels: Panels,
    bounds: Bounds,
    squares: Array,
    screen: SparseScreen,
    batch: Batch,
) -> tuple[int, int]:
    """Give each row the label of its nearest center, and keep its bounds true.

    Unless it is empty, `squares` gets each scanned row's squared distance, within
    ESTIMATE_ERROR. Returns the distances screened and rechecked.
    """
    pairs = rechecks = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            break
        first, count = _gather(bounds, labels, screen.listed, batch, first, last)
        for r in range(count):
            prefetch_packed(screen, rows, get(batch.row, minimum(r + 2, count - 1)))
            i, start, end = get(batch.row, r), get(batch.start, r), get(batch.start, r + 1)
            facts = sum_dots(screen, rows, i, table, start, end)
            label, least, second = _leader(screen, panels, batch, r, facts)
            upper = upper_bound(panels, label, least, facts)
            if second <= upper or (squares.size and upper - least > ESTIMATE_ERROR * upper):
                label, square, made = _recheck(screen, rows, table, panels, batch, r, upper)
                upper = np.float32(square * squared(panels.scale) * UP + get(panels.noise, 0))
                rechecks += made
            else:
                square = estimate(screen, panels, label, facts)
            store(labels, i, label)
            if squares.size:
                store(squares, i, square)
            if is_kept(bounds):
                remember(bounds, i, label, facts[0], upper, batch.lower, screen.listed, start, end)
        pairs += get(batch.start, count)
    return pairs * bounds.travel.size // bounds.group.size, rechecks
