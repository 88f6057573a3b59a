"""Assignment of sparse rows: prune by the bounds, screen what is left, and recheck close calls.

The screen's bounds are on squared distances times `panels.scale`^2, and `panels.noise` is their
margin for the reference's rounding. The factors UP and DOWN, just above and below one, keep a bound
true through rounding. FAR stands for infinity.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.giving_up import has_too_many_rechecks
from fleetmeans_kernels.assign.sparse.bounds import Bounds, is_settled, store_bounds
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
from fleetmeans_kernels.distance.margins import DOWN, FAR, UP, Panels
from fleetmeans_kernels.runtime.cpu import CACHED_TERMS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, give_up, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: The screen's estimate of a squared distance is reported if it is certain within this share.
ESTIMATE_ERROR = 1e-4
#: How many rows ahead their entries are prefetched.
_ROWS_AHEAD = 3


class SparsePass(NamedTuple):
    """What a pass writes for each row, and when it gives up."""

    labels: Array  # (n,) int32: those of the last pass, and then of this one
    estimates: Array  # (n,) float64, or empty: each scanned row's squared distance to its center
    bounds: Bounds  # kept from pass to pass. Its `upper` is empty if nothing is pruned
    tolerated: float  # the average rechecks for each row beyond which a thread gives up


class Batch(NamedTuple):
    """One thread's scratch: the rows that it has to scan, and the centers of one of them."""

    row: Array  # (rows,) int64: the rows that their bounds have not settled
    lower: Array  # (slots,) float32: a lower bound on the squared distance to each center
    close_calls: Array  # (slots,) int32: the centers that those bounds do not rule out
    exacts: Array  # (slots,) float64: their squared distances by the reference


@inlined
def _find_leader(
    screen: SparseScreen, panels: Panels, out: Array, sizes: Any
) -> tuple[int, np.float32, np.float32]:
    """Write a row's lower bound for every center to `out`, given the `sizes` from `sum_dots`.

    Returns the center with the least bound, that bound, and the least bound of any other center.
    `sum_dots` has left the row's dot products in `screen`, and the screen's error follows from
    `sizes`.
    """
    best = vector.splat(FAR)  # per lane: the least bound, the next, and the least's first slot
    second = vector.splat(FAR)
    slots = vector.splat(np.int32(0))
    for slot in range(0, out.size, LANES):
        lower = sparse_bounds(screen, panels, slot, sizes)
        vector.store(out, slot, lower)
        slots = vector.where_at_most(lower, best, slot, slots)
        second = vector.minimum(vector.maximum(lower, best), second)
        best = vector.minimum(lower, best)
    least = vector.smallest(best)
    lane = vector.lowest_bit(vector.at_most(best, least))
    others = vector.minimum(vector.with_lane(best, lane, FAR), second)
    return vector.lane_of(slots, lane) + lane, least, vector.smallest(others)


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
    """Decide by the reference among the centers whose lower bounds for row i are at most `upper`.

    Returns the nearest, its squared distance, and the rechecks made. The centers that were measured
    get tighter bounds in `batch.lower`.
    """
    count = 0
    for slot in range(0, batch.lower.size, LANES):
        close = vector.at_most(vector.load(batch.lower, slot), upper)
        count = append_bits(close, slot, batch.close_calls, count)
    # Among many close calls, `nearest_of` marks in the scratch `screen.shared` those that may share
    # a term with the row. The others compete too, but their distances follow from the lengths
    # alone. They do not count as measured, so `measured` can be less than `count`.
    label, best, measured = nearest_of(
        rows, i, table, batch.close_calls, count, screen.shared, batch.exacts
    )
    # `nearest_of` has moved the centers that it measured to the front of `close_calls`.
    for at in range(measured):
        scaled = vector.get(batch.exacts, at) * vector.squared(panels.scale)
        lower = scaled * DOWN - vector.get(panels.noise, 0)
        vector.store(batch.lower, vector.get(batch.close_calls, at), lower)
    return label, best, measured


@inlined
def _prefetch_starts(rows: SparseRows, i: int, table: TermTable) -> None:
    """Prefetch `table.start` for the terms of row i, if that array is too large for the cache."""
    if table.start.size > CACHED_TERMS:
        first, last = entries(rows, i)
        for entry in range(first, last):
            vector.prefetch(table.start, vector.get(rows.terms, entry))


@inlined
def _label_row(
    rows: SparseRows,
    i: int,
    table: TermTable,
    panels: Panels,
    out: SparsePass,
    screen: SparseScreen,
    batch: Batch,
) -> int:
    """Screen row i, and write its label, estimate and bounds. Return the rechecks that it took."""
    sizes = sum_dots(screen, rows, i, table, batch.lower.size)
    label, least, second = _find_leader(screen, panels, batch.lower, sizes)
    upper = upper_bound(screen, panels, label, least, sizes)
    is_estimate_loose = out.estimates.size > 0 and upper - least > ESTIMATE_ERROR * upper
    rechecks = 0
    if second <= upper or is_estimate_loose:
        label, square, rechecks = _recheck(screen, rows, i, table, panels, batch, upper)
        upper = np.float32(square * vector.squared(panels.scale) * UP + vector.get(panels.noise, 0))
    else:
        square = estimate(screen, panels, label, sizes)
    vector.store(out.labels, i, label)
    if out.estimates.size:
        vector.store(out.estimates, i, square)
    if out.bounds.upper.size:
        store_bounds(out.bounds, i, label, upper, batch.lower)
    return rechecks


@kernel
def assign_sparse(
    queue: Array,
    rows: SparseRows,
    table: TermTable,
    panels: Panels,
    out: SparsePass,
    screen: SparseScreen,
    batch: Batch,
) -> tuple[int, int, bool]:
    """Give each row the label of its nearest center, and keep its bounds true.

    The queue counts rows. Estimates, if asked for, are right within the share ESTIMATE_ERROR.
    Returns the distances screened and rechecked, and whether this thread gave up.
    """
    # This array has one value for each center, even if nothing is pruned.
    k = out.bounds.last_square.size
    labeled = 0
    scanned = 0
    rechecks = 0
    for first, last in claims(queue):
        while first < last and not stopped(queue):
            end = vector.minimum(first + batch.row.size, last)
            count = 0
            for i in range(first, end):
                label = vector.get(out.labels, i)
                # This loosens the row's bounds too. `screen.start` only serves as scratch.
                settled = is_settled(out.bounds, rows, i, label, table.scale, screen.start)
                vector.store(batch.row, count, i)
                count += not settled  # saves a branch
            for at in range(count):
                prefetch_row(
                    rows, vector.get(batch.row, vector.minimum(at + _ROWS_AHEAD, count - 1))
                )
                _prefetch_starts(
                    rows, vector.get(batch.row, vector.minimum(at + 1, count - 1)), table
                )
                i = vector.get(batch.row, at)
                rechecks += _label_row(rows, i, table, panels, out, screen, batch)
            labeled += end - first
            scanned += count
            first = end
            if has_too_many_rechecks(rechecks, labeled, out.tolerated):
                return give_up(queue)
    return scanned * k, rechecks, False
