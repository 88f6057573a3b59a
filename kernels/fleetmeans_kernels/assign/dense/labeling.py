"""The flat scan's collector that gives each row the label of its nearest center.

Its result, `scan.out`, is the (n,) int32 labels. For each batch, the scan starts each block, has
each span of its scores collected, has the close calls rechecked, and finishes the batch. `r` is the
position in the batch of a block's first row, and `count` the number of rows in the batch, whose
indices are in `scan.screen.row`. `keeps_bounds` says whether the scan keeps row bounds, which need
each row's second best score. `FAR` is a finite stand-in for infinity.
"""

from typing import NamedTuple

from fleetmeans_kernels.assign.dense import best_so_far, blocks
from fleetmeans_kernels.assign.dense import scan as flat
from fleetmeans_kernels.assign.dense.best_so_far import BestSoFar
from fleetmeans_kernels.assign.dense.close_calls import CloseCalls
from fleetmeans_kernels.assign.dense.recheck import recheck
from fleetmeans_kernels.assign.dense.scan import FlatPass, ScoredSpan
from fleetmeans_kernels.assign.dense.selection import renew_bounds, thin_scores
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, implements, inlined
from fleetmeans_kernels.simd import vector


class LabelCollector(NamedTuple):
    """One thread's state, and a second result that all threads share."""

    so_far: BestSoFar  # each batch row's best scores and label so far, and the close calls
    squares: Array  # (n,) float64: gets each row's squared distance to its center, unless empty


@implements(flat.close_calls_of, LabelCollector)
def _close_calls(collector: LabelCollector) -> CloseCalls:
    return collector.so_far.calls


@implements(flat.rows_in, LabelCollector)
def _rows_in(collector: LabelCollector, labels: Array) -> int:
    return labels.size


@implements(flat.start_block, LabelCollector)
def _start_block(
    collector: LabelCollector, scan: FlatPass, r: int, count: int, keeps_bounds: bool
) -> None:
    """Reset the block's best scores, and prefetch the labels that will be written at the end."""
    batch = scan.screen.row
    for position in range(r, r + BLOCK_ROWS, LANES):
        vector.prefetch(scan.out, vector.get(batch, position))
    best_so_far.begin_block(scan.rows, batch, collector.so_far, r, count)
    if keeps_bounds:
        vector.store(collector.so_far.second_score, r, vector.block_of(FAR))


@implements(flat.collect_span, LabelCollector)
def _collect_span(
    collector: LabelCollector, scan: FlatPass, r: int, span: ScoredSpan, keeps_bounds: bool
) -> None:
    """Update the block's best scores and labels from one span, and list its close calls.

    A row's reach follows from its least score in this span and the earlier ones.
    """
    screen = scan.screen
    so_far = collector.so_far
    # If the centers are sorted by length, the span has its own error bound, from its longest
    # center. `thin_scores` adds FAR to the scores that have surely lost under it. A row that loses
    # them all gets FAR as its `least`. Any other row, or any other selection, keeps `span.least`.
    least = thin_scores(scan.selection, screen, so_far, r, span.size, span.least)
    best = vector.minimum(least, vector.load_block(so_far.best_score, r))
    reach = blocks.reach_of(screen, span.at, scan.limits, best)
    best_so_far.enter_scores(screen, so_far, r, span.size, least, reach, keeps_bounds)


@implements(flat.reduce_close_calls, LabelCollector)
def _recheck_all(collector: LabelCollector, scan: FlatPass, count: int, is_last: bool) -> None:
    """Measure the close calls that may yet win, and empty the list, even if not `is_last`."""
    recheck(scan.rows, scan.centers, scan.screen, scan.limits, scan.packed, collector.so_far, count)


@inlined
def _write_labels(batch: Array, so_far: BestSoFar, r: int, count: int, labels: Array) -> None:
    """Finish the labels of the block at r, and copy them to the rows' entries of `labels`.

    A row with close calls gets the nearest of them, and an idle row label 0.
    """
    size = vector.minimum(count - r, BLOCK_ROWS)
    best_so_far.finish_labels(so_far, r, size)
    first_row = vector.get(batch, r)
    last_row = vector.get(batch, r + size - 1)
    if last_row - first_row == BLOCK_ROWS - 1 and size == BLOCK_ROWS:  # the rows are consecutive
        vector.store(labels, first_row, vector.load_block(so_far.label, r))
    else:
        for position in range(r, r + size):
            vector.store(labels, vector.get(batch, position), vector.get(so_far.label, position))


@inlined
def write_squares(
    rows: DenseRows, centers: CenterArray, batch: Array, count: int, labels: Array, squares: Array
) -> None:
    """Write each batch row's squared distance to its labeled center, unless `squares` is empty."""
    if not squares.size:
        return
    for position in range(count):
        i = vector.get(batch, position)
        vector.store(squares, i, distance(rows, i, centers, vector.get(labels, i)))


@implements(flat.finish_batch, LabelCollector)
def _finish_batch(collector: LabelCollector, scan: FlatPass, count: int) -> None:
    """Write the rows' bounds if those are kept, their labels, and their distances if wanted."""
    screen = scan.screen
    for r in range(0, count, BLOCK_ROWS):
        renew_bounds(scan.selection, screen, scan.limits, scan.packed.scale, collector.so_far, r)
        _write_labels(screen.row, collector.so_far, r, count, scan.out)
    write_squares(scan.rows, scan.centers, screen.row, count, scan.out, collector.squares)
