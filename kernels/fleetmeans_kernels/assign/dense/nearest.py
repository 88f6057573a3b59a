"""The flat scan's collector that finds each row's m nearest centers.

The centers are taken in small sets, and a row remembers the m least of those sets' least scores.
They belong to m different centers, so the last of them is at least the m-th least score of all. The
centers within reach of it are the row's close calls, and the reference distance ranks them.

The result, `scan.out`, is a `Nearest`: (n, m) centers and squared distances. Until its batch is
finished, a row's entries are a heap, whose farthest center gives way to a nearer one that is
offered. `r` is the position in the batch of a block's first row, and `count` the number of rows in
the batch, whose indices are in `scan.screen.row`. `FAR` is a finite stand-in for infinity.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.dense import blocks, close_calls
from fleetmeans_kernels.assign.dense import scan as flat
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, BlockScreen
from fleetmeans_kernels.assign.dense.close_calls import LISTED, MOST_CLOSE_CALLS, CloseCalls
from fleetmeans_kernels.assign.dense.scan import FlatPass, ScoredSpan
from fleetmeans_kernels.assign.direct import begin_heap
from fleetmeans_kernels.data.rows import prefetch_range
from fleetmeans_kernels.distance.heap import Nearest, offer, sort_heap
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, implements, inlined
from fleetmeans_kernels.simd import vector

#: The size of a set is such that the centers scored so far would make this many times m sets.
_SETS_PER_RANK = 4
#: Features at the start of a center that are prefetched. The CPU fetches the rest by itself.
_PREFETCHED_FEATURES = 16 * LANES


class NearestCollector(NamedTuple):
    """One thread's state for its batch."""

    calls: CloseCalls  # the list of close calls, whose length is `calls.counts[LISTED]`
    ranked: Array  # (blocks, m, BLOCK_ROWS) float32: each row's m remembered scores, ascending
    reach: Array  # (batch,) float32: the score beyond which a center is not among the m nearest
    present: Array  # (blocks,) int64: for each block, a mask of its rows without the idle ones


@implements(flat.close_calls_of, NearestCollector)
def _close_calls(collector: NearestCollector) -> CloseCalls:
    return collector.calls


@implements(flat.rows_in, NearestCollector)
def _rows_in(collector: NearestCollector, out: Nearest) -> int:
    return len(out.center)


@implements(flat.start_block, NearestCollector)
def _start_block(
    collector: NearestCollector, scan: FlatPass, r: int, count: int, keeps_bounds: bool
) -> None:
    """Empty the heaps of the block's rows, and set their remembered scores to FAR.

    An idle row's heap gets its final content instead, the first m centers. `keeps_bounds` is not
    used, since this collector keeps no row bounds.
    """
    batch = scan.screen.row
    m = collector.ranked.shape[1]
    for position in range(r, vector.minimum(r + BLOCK_ROWS, count)):
        begin_heap(scan.out, scan.rows, vector.get(batch, position))
    for rank in range(m):
        vector.store(collector.ranked, r * m + rank * BLOCK_ROWS, vector.block_of(FAR))
    vector.store(
        collector.present, r // BLOCK_ROWS, blocks.present_rows(scan.rows, batch, r, count)
    )


@inlined
def _rank_sets(screen: BlockScreen, span: ScoredSpan, ranked: Array, r: int) -> Any:
    """Sort the least score of each set of the span's centers into `ranked`, for the block at r.

    Returns each row's m-th remembered score. Larger sets take less sorting, and they bound the
    m-th least score closely enough once many centers have been scored.

    The span has `span.size` centers, and `span.scored` counts those of the earlier spans too.
    """
    m = ranked.shape[1]
    set_size = vector.minimum(vector.maximum(span.scored // (_SETS_PER_RANK * m), 1), SPAN_CENTERS)
    start = r * m
    for first in range(0, span.size, set_size):
        least = vector.block_of(FAR)
        for slot in range(first, vector.minimum(first + set_size, span.size)):
            least = vector.minimum(vector.load_block(screen.scores, slot * BLOCK_ROWS), least)
        for index in range(start, start + m * BLOCK_ROWS, BLOCK_ROWS):  # one step of insertion sort
            held = vector.load_block(ranked, index)
            vector.store(ranked, index, vector.minimum(least, held))
            least = vector.maximum(least, held)
    return vector.load_block(ranked, start + (m - 1) * BLOCK_ROWS)


@implements(flat.collect_span, NearestCollector)
def _collect_span(
    collector: NearestCollector, scan: FlatPass, r: int, span: ScoredSpan, keeps_bounds: bool
) -> None:
    """List a span's close calls. A row's reach follows from its m-th remembered score."""
    screen = scan.screen
    calls = collector.calls
    mth_score = _rank_sets(screen, span, collector.ranked, r)
    reach = blocks.reach_of(screen, span.at, scan.limits, mth_score)
    vector.store(collector.reach, r, reach)
    present = vector.get(collector.present, r // BLOCK_ROWS)
    end = vector.get(calls.counts, LISTED)
    end = close_calls.list_in_reach(screen, span.size, reach, r, present, calls, end)
    vector.store(calls.counts, LISTED, end)


@inlined
def _measure(scan: FlatPass, calls: CloseCalls, end: int) -> None:
    """Measure the first `end` close calls by the reference, and offer each to its row's heap."""
    centers = scan.centers
    d = centers.values.shape[1]
    for entry in range(end):
        later_center = vector.get(calls.center, vector.minimum(entry + ROWS_AHEAD, end - 1))
        prefetch_range(centers.values, later_center * d, vector.minimum(d, _PREFETCHED_FEATURES))
        i = vector.get(scan.screen.row, vector.get(calls.row, entry))
        j = vector.get(calls.center, entry)
        offer(scan.out, i, distance(scan.rows, i, centers, j), j)
    close_calls.count_measured(calls, end)


@implements(flat.reduce_close_calls, NearestCollector)
def _drop_or_measure(
    collector: NearestCollector, scan: FlatPass, count: int, is_last: bool
) -> None:
    """Drop the close calls that are out of reach, and measure the rest if `is_last` or if many.

    Later spans shorten the reach, so measuring waits while dropping frees half of the list.
    `MOST_CLOSE_CALLS` is the room that one more block and span may need.
    """
    calls = collector.calls
    end = close_calls.keep_in_reach(calls, vector.get(calls.counts, LISTED), collector.reach)
    if is_last or 2 * end + MOST_CLOSE_CALLS > calls.row.size:
        _measure(scan, calls, end)
        end = 0
    vector.store(calls.counts, LISTED, end)


@implements(flat.finish_batch, NearestCollector)
def _finish_batch(collector: NearestCollector, scan: FlatPass, count: int) -> None:
    """Turn each row's heap into a list, the nearest center first."""
    for position in range(count):
        sort_heap(scan.out, vector.get(scan.screen.row, position))
