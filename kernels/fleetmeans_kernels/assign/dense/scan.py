"""The flat scan: dense rows against all centers, a batch of blocks at a time.

The loop here scores the rows, and a *collector* turns the scores into a result. `labeling.py` has
the collector for each row's nearest center, and `nearest.py` the one for its m nearest. Each of
them gives a body to the generic helpers below, in which `r` is the position in the batch of a
block's first row, and `count` the number of rows in the batch.

A *selection* says which rows and centers a pass takes: all, only the rows whose row bound has run
out, or each cluster's rows with the centers near it. `keeps_bounds` is true in the second case.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, BlockScreen, PackedCenters
from fleetmeans_kernels.assign.dense.close_calls import MEASURED, begin_pass, is_nearly_full
from fleetmeans_kernels.assign.dense.selection import (
    Selection,
    centers_per_row,
    list_due,
    list_span,
    order_centers,
)
from fleetmeans_kernels.assign.dense.tolerance import Tolerance, is_exceeded
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, generic
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import give_up, row_claims, stopped
from fleetmeans_kernels.simd import vector


class FlatBuffers(NamedTuple):
    """What one thread of the flat scan works with."""

    screen: BlockScreen
    selection: Selection
    collector: Any  # a `LabelCollector` or a `NearestCollector`


class FlatPass(NamedTuple):
    """What a collector is told of the pass."""

    rows: DenseRows
    centers: CenterArray
    out: Any  # the result, whose type is the collector's choice
    packed: PackedCenters
    limits: Any  # the screen's error bounds that hold for all centers
    screen: BlockScreen
    selection: Selection


class ScoredSpan(NamedTuple):
    """A span whose scores for one block are in `screen.scores`."""

    at: int  # the flat index in `screen.blocks` at which that block starts
    size: int  # the centers in the span
    scored: int  # the centers that the block has been scored against, with these included
    least: Any  # each row's least score in the span


@generic
def close_calls_of(collector: Any) -> Any:
    """Return the collector's list of close calls."""


@generic
def rows_in(collector: Any, out: Any) -> Any:
    """Return the number of rows that the result `out` is for."""


@generic
def start_block(collector: Any, scan: FlatPass, r: int, count: int, keeps_bounds: bool) -> None:
    """Reset what is known of the block at r, before its first span."""


@generic
def collect_span(
    collector: Any, scan: FlatPass, r: int, span: ScoredSpan, keeps_bounds: bool
) -> None:
    """Take in the scores of the block at r for one span, and list its close calls."""


@generic
def reduce_close_calls(collector: Any, scan: FlatPass, count: int, is_last: bool) -> None:
    """Drop or measure close calls until the list has room again. If `is_last`, empty it."""


@generic
def finish_batch(collector: Any, scan: FlatPass, count: int) -> None:
    """Write the final results of the batch's rows into `scan.out`."""


@kernel
def assign_flat(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    out: Any,
    packed: PackedCenters,
    tolerance: Tolerance,
    buffers: FlatBuffers,
) -> tuple[int, int, bool]:
    """Score the selected rows against the selected centers, and have the collector fill `out`.

    `out` is the (n,) int32 labels for a `LabelCollector`, and a `Nearest` for a `NearestCollector`.
    `packed` must be up to date with `centers`. The queue counts blocks.

    Returns the distances screened, those rechecked, and whether this thread gave up. It does so at
    a row that is out of range, or beyond its `tolerance`, and `out` is then incomplete.
    `tolerance` limits the rechecks for each row.
    """
    screen, selection, collector = buffers
    limits = blocks.center_limits(screen, packed)
    scan = FlatPass(rows, centers, out, packed, limits, screen, selection)
    order_centers(selection, packed, limits)
    to_score = centers_per_row(selection, len(centers.values))
    calls = close_calls_of(collector)
    begin_pass(calls)
    scanned = 0
    for first, last in row_claims(queue, BLOCK_ROWS, rows_in(collector, out)):
        while first < last and not stopped(queue):
            # This writes the indices of the next batch's `count` rows into `screen.row`.
            first, count, keeps_bounds = list_due(selection, first, last, screen.row)
            for scored in range(0, to_score, SPAN_CENTERS):
                size = list_span(selection, first, screen, packed, scored)
                for r in range(0, count, BLOCK_ROWS):
                    if scored == 0:
                        # This packs the block, unless it is kept from an earlier pass.
                        if not blocks.fetch_block(screen, rows, packed, r, count):
                            return give_up(queue)
                        start_block(collector, scan, r, count, keeps_bounds)
                    at = blocks.block_start(screen, screen.row, r)
                    least = blocks.score_span(screen, at, packed, size, scored)
                    span = ScoredSpan(at, size, scored + size, least)
                    collect_span(collector, scan, r, span, keeps_bounds)
                    is_last = span.scored == to_score and r + BLOCK_ROWS >= count
                    if is_last or is_nearly_full(calls):
                        reduce_close_calls(collector, scan, count, is_last)
                if stopped(queue):
                    return 0, 0, False
            finish_batch(collector, scan, count)
            scanned += count
            # The 0 counts the pairs that heads have left, and this scan has no heads.
            if is_exceeded(tolerance, scanned, 0, vector.get(calls.counts, MEASURED)):
                return give_up(queue)
    return scanned * to_score, vector.get(calls.counts, MEASURED), False
