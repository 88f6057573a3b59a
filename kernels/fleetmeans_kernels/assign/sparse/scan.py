"""Assignment of sparse rows: prune by the bounds, screen what is left, and recheck close calls."""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.sparse.bounds import Bounds, is_settled, remember
from fleetmeans_kernels.assign.sparse.dots import sum_dots
from fleetmeans_kernels.assign.sparse.recheck import nearest_of
from fleetmeans_kernels.assign.sparse.screen import (
    SparseScreen,
    estimate,
    sparse_bounds,
    upper_bound,
)
from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.data.rows import SparseRows, entries, prefetch_row
from fleetmeans_kernels.distance.margins import DOWN, FAR, PATIENCE, UP, Panels
from fleetmeans_kernels.runtime.cpu import CACHED_TERMS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import END, claim, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: The screen's estimate of a squared distance is reported if it is certain within this share.
ESTIMATE_ERROR = 1e-4


class Batch(NamedTuple):
    """One thread's open rows, and its scratch for one of them."""

    row: Array  # (rows,) int64
    lower: Array  # (slots,) float32
    close_calls: Array  # (slots,) int32
    exacts: Array  # (slots,) float64


@inlined
def _leader(
    screen: SparseScreen, panels: Panels, out: Array, facts: Any
) -> tuple[int, np.float32, np.float32]:
    """Write the lower bounds. Return the center with the least, that bound, and the next least."""
    best = vector.splat(FAR)
    second = vector.splat(FAR)
    slots = vector.splat(np.int32(0))
    for slot in range(0, out.size, LANES):
        lower = sparse_bounds(screen, panels, slot, facts)
        vector.store(out, slot, lower)
        slots = vector.where_at_most(lower, best, slot, slots)
        best, second = (
            vector.minimum(lower, best),
            vector.minimum(vector.maximum(lower, best), second),
        )
    least = vector.smallest(best)
    lane = vector.lowest_bit(vector.at_most(best, least))
    return (
        vector.lane_of(slots, lane) + lane,
        least,
        vector.smallest(vector.minimum(vector.with_lane(best, lane, FAR), second)),
    )


@inlined
def _recheck(
    screen: SparseScreen,
    rows: SparseRows,
    i: int,
    table: TermTable,
    panels: Panels,
    batch: Batch,
    upper: np.float32,
) -> tuple[int, float, int]:
    """Return row i's label by the reference, its squared distance, and the distances it took."""
    count = 0
    for slot in range(0, batch.lower.size, LANES):
        count = append_bits(
            vector.at_most(vector.load(batch.lower, slot), upper), slot, batch.close_calls, count
        )
    label, best, count = nearest_of(
        rows, i, table, batch.close_calls, count, screen.shared, batch.exacts
    )
    for at in range(count):
        lower = vector.get(batch.exacts, at) * vector.squared(panels.scale) * DOWN - vector.get(
            panels.noise, 0
        )
        vector.store(batch.lower, vector.get(batch.close_calls, at), lower)
    return label, best, count


@inlined
def _prefetch_starts(rows: SparseRows, i: int, table: TermTable) -> None:
    first, last = entries(rows, i)
    for entry in range(first, last if table.start.size > CACHED_TERMS else first):
        vector.prefetch(table.start, vector.get(rows.terms, entry))


@kernel
def assign_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    labels: Array,
    panels: Panels,
    bounds: Bounds,
    squares: Array,
    tolerated: float,
    screen: SparseScreen,
    batch: Batch,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center, and keep its bounds true.

    Unless it is empty, `squares` gets each scanned row's squared distance, within ESTIMATE_ERROR.
    Returns the distances screened and rechecked, and whether this thread gave up. It does when it
    rechecks more than `tolerated` for each row that it has met.
    """
    met = scanned = rechecks = first = last = 0
    k = bounds.seen.shape[1]
    while not stopped(queue):
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            break
        count = 0
        end = vector.minimum(first + batch.row.size, last)
        for i in range(first, end):
            vector.store(batch.row, count, i)
            count += not is_settled(
                bounds, rows, i, vector.get(labels, i), table.scale, screen.place
            )
        for r in range(count):
            prefetch_row(rows, vector.get(batch.row, vector.minimum(r + 3, count - 1)))
            _prefetch_starts(rows, vector.get(batch.row, vector.minimum(r + 1, count - 1)), table)
            i = vector.get(batch.row, r)
            facts = sum_dots(screen, rows, i, table, batch.lower.size)
            label, least, second = _leader(screen, panels, batch.lower, facts)
            upper = upper_bound(screen, panels, label, least, facts)
            if second <= upper or (squares.size and upper - least > ESTIMATE_ERROR * upper):
                label, square, made = _recheck(screen, rows, i, table, panels, batch, upper)
                upper = np.float32(
                    square * vector.squared(panels.scale) * UP + vector.get(panels.noise, 0)
                )
                rechecks += made
            else:
                square = estimate(screen, panels, label, facts)
            vector.store(labels, i, label)
            if squares.size:
                vector.store(squares, i, square)
            if bounds.upper.size:
                remember(bounds, i, label, upper, batch.lower)
        first, met, scanned = end, met + end - first, scanned + count
        if rechecks > tolerated * met + PATIENCE:
            queue[END] = 0
            return scanned * k, rechecks, True
    return scanned * k, rechecks, False
