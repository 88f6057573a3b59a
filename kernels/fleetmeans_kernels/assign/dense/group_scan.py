"""The group scan: sorted dense rows against the centers that their bounds leave open.

A group is first scored against its rows' own centers, which renews the rows' upper bounds u(x). The
centers that are then due are scored by their heads, if there are any, and those that are still not
ruled out by the full tile.

u(x) bounds the distance from a row x to its own center. A center c has *slack* in a group if
|x - c| > u(x) for all its rows, so that it can win none. It is *due* once its bound no longer shows
that. `screen.row` has the index among the sorted rows of each row of the batch.

A `group` is a range (start, stop) of positions in the batch, and a `part` a range of positions in
`GroupBuffers.listed`. `r` is the position in the batch of a block's first row.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.dense import best_so_far, blocks, group_bounds
from fleetmeans_kernels.assign.dense.best_so_far import BestSoFar
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, BlockScreen, PackedCenters
from fleetmeans_kernels.assign.dense.close_calls import MEASURED, begin_pass, is_nearly_full
from fleetmeans_kernels.assign.dense.group_bounds import GroupBounds
from fleetmeans_kernels.assign.dense.head import Head, fetch_heads
from fleetmeans_kernels.assign.dense.recheck import recheck
from fleetmeans_kernels.assign.dense.tolerance import Tolerance, is_exceeded
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import give_up, row_claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import write_range

#: The fewest due centers for which heads are scored. If there are fewer, most are near the group,
#: and their heads would not rule them out.
_LEAST_FOR_HEADS = 32

Range = tuple[int, int]


class GroupBuffers(NamedTuple):
    """What one thread of the group scan works with."""

    bounds: GroupBounds  # shared by all threads
    screen: BlockScreen
    so_far: BestSoFar  # each batch row's best score and label so far, and the close calls
    listed: Array  # (k + 1,) int32: a group's own centers, and then its due ones
    head: Head | None  # the packed heads of centers and rows, if the plan has heads


@generic
def _filter_by_heads(head: Head | None, buffers: GroupBuffers, group: Range, part: Range) -> Any:
    """Drop from a part of the list the centers that have slack by their heads alone.

    The centers that are left move to the front of the part. Returns where they end.
    """


@implements(_filter_by_heads, None)
def _keep_all(head: None, buffers: GroupBuffers, group: Range, part: Range) -> int:
    """Without heads, drop no center."""
    _, last = part
    return last


@implements(_filter_by_heads, Head)
def _keep_near_heads(head: Head, buffers: GroupBuffers, group: Range, part: Range) -> int:
    """Drop the centers that have slack by their heads, unless the part is short. Return its end.

    Each center that is scored here also gets a new bound, from its head.
    """
    start, stop = group
    first, last = part
    if last - first < _LEAST_FOR_HEADS:
        return last
    for r in range(start, stop, BLOCK_ROWS):
        fetch_heads(buffers.screen, head, r)
    batch = buffers.screen.row
    k = head.centers.packed_at.size  # it has an entry for each center
    end = first
    for position in range(first, last, SPAN_CENTERS):
        size = blocks.span_from_list(head.screen, buffers.listed, position, last, k)
        near = 0  # a mask of the slots that have no slack in some block
        for r in range(start, stop, BLOCK_ROWS):
            at = blocks.block_start(head.screen, batch, r)
            blocks.score_span(head.screen, at, head.centers, size, position - first)
            i = vector.get(batch, r)
            near |= group_bounds.write_slacks(
                buffers.bounds, i, head.screen, at, head.centers, size
            )
        while near:
            vector.store(buffers.listed, end, vector.get(head.screen.span, vector.lowest_bit(near)))
            near &= near - 1
            end += 1
    return end


@inlined
def _gap_to_second(screen: BlockScreen, best: Any, size: int) -> Any:
    """Return each row's second least score minus its least, among `best` and the span's scores."""
    second = vector.block_of(FAR)
    for slot in range(size):
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        second = vector.minimum(vector.maximum(scores, best), second)
        best = vector.minimum(scores, best)
    return second - best


@inlined
def _score_listed(
    rows: DenseRows,
    centers: CenterArray,
    packed: PackedCenters,
    limits: Any,
    buffers: GroupBuffers,
    group: Range,
    part: Range,
) -> None:
    """Score a group against the centers in a part of the list, and update `buffers.so_far`.

    A part that starts at zero has the group's own centers. Any other part has due centers: they get
    new bounds, and only those without slack can win a row. `limits` are the screen's error bounds
    that hold for all centers.
    """
    bounds = buffers.bounds
    screen = buffers.screen
    so_far = buffers.so_far
    start, stop = group
    first, last = part
    are_due = first > 0
    for position in range(first, last, SPAN_CENTERS):
        for r in range(start, stop, BLOCK_ROWS):
            at = blocks.block_start(screen, screen.row, r)
            # The span is written for each block anew, because `keep_slots` shortens it.
            size = blocks.span_from_list(
                screen, buffers.listed, position, last, len(centers.values)
            )
            least = blocks.score_span(screen, at, packed, size, position)
            best = vector.load_block(so_far.best_score, r)
            # By how much another center trails each row's best. The least such gap is remembered,
            # and the rows are later sorted by it.
            gaps = least - best if are_due else _gap_to_second(screen, best, size)
            i = vector.get(screen.row, r)
            group_bounds.lower_gaps(bounds, i, gaps)
            if are_due:
                # This writes the centers' new bounds, and returns a mask of those without slack.
                near = group_bounds.write_slacks(bounds, i, screen, at, packed, size)
                if not near:
                    continue
                size, least = blocks.keep_slots(screen, near)
            new_best = vector.minimum(least, vector.load_block(so_far.best_score, r))
            reach = blocks.reach_of(screen, at, limits, new_best)
            # False is `keeps_second`: this scan has no use for a row's second-best score.
            best_so_far.enter_scores(screen, so_far, r, size, least, reach, False)
            if is_nearly_full(so_far.calls):
                recheck(rows, centers, screen, limits, packed, so_far, stop)


@inlined
def _renew_uppers(buffers: GroupBuffers, limits: Any, group: Range) -> Any:
    """Set u(x) from the best scores of a group's rows. Return the most that any u(x) has grown."""
    screen = buffers.screen
    start, stop = group
    growth = -FAR
    for r in range(start, stop, BLOCK_ROWS):
        at = blocks.block_start(screen, screen.row, r)
        best = vector.load_block(buffers.so_far.best_score, r)
        upper = blocks.upper_bound(screen, at, limits, best)
        grown = group_bounds.replace_upper(buffers.bounds, vector.get(screen.row, r), upper)
        growth = vector.maximum(grown, growth)
    return growth


@inlined
def _list_rows(buffers: GroupBuffers, first: int, last: int) -> tuple[int, int]:
    """Fill the batch with whole groups of the sorted rows from `first` up to `last`.

    Groups that can be skipped are left out. Returns the first row that has not been looked at, and
    the number of rows in the batch.
    """
    bounds = buffers.bounds
    batch = buffers.screen.row
    count = 0
    while first < last and count < batch.size:
        size = vector.minimum(bounds.group_rows, last - first)
        if not group_bounds.can_skip(bounds, first // bounds.group_rows, buffers.listed):
            write_range(batch, count, first, size)
            count += size
        first += size
    return first, count


@inlined
def _write_moves(bounds: GroupBounds, i: int, so_far: BestSoFar, r: int, labels: Array) -> None:
    """Finish the labels of the block at r, which starts at the sorted row i.

    All go into `bounds.label`, and those that have changed into the unsorted `labels` too.

    `bounds.order` has each sorted row's index in `labels`.
    """
    best_so_far.finish_labels(so_far, r, BLOCK_ROWS)
    now = vector.load_block(so_far.label, r)
    moved = vector.differs(now, vector.load_block(bounds.label, i))
    vector.store(bounds.label, i, now)
    while moved:
        row = i + vector.lowest_bit(moved)
        moved &= moved - 1
        vector.store(labels, vector.get(bounds.order, row), vector.get(bounds.label, row))


@kernel
def assign_groups(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    labels: Array,
    packed: PackedCenters,
    tolerance: Tolerance,
    buffers: GroupBuffers,
) -> tuple[int, int, bool]:
    """Bring the labels and `buffers.bounds` up to date with the centers. The queue counts groups.

    `rows` are the sorted rows, and the (n,) int32 `labels` are those of the unsorted ones.
    `packed`, the centers' heads and the bounds' travel must be up to date.

    Returns the distances between whole vectors that were screened, those rechecked, and whether
    this thread gave up. It does so at a row that is out of the screen's range, or beyond its
    `tolerance`. The bounds stay true if it does.
    """
    bounds, screen, so_far, listed, head = buffers
    limits = blocks.center_limits(screen, packed)
    begin_pass(so_far.calls)
    screened = 0
    scanned = 0
    for first, last in row_claims(queue, bounds.group_rows, bounds.label.size):
        while first < last and not stopped(queue):
            following, count = _list_rows(buffers, first, last)
            scanned += following - first
            first = following
            for start in range(0, count, bounds.group_rows):
                stop = vector.minimum(start + bounds.group_rows, count)
                group = start, stop
                for r in range(start, stop, BLOCK_ROWS):
                    if not blocks.fetch_block(screen, rows, packed, r, count):
                        return give_up(queue)
                    best_so_far.begin_block(rows, screen.row, so_far, r, count)
                number = vector.get(screen.row, start) // bounds.group_rows
                own = group_bounds.list_own_centers(bounds, number, listed)
                _score_listed(rows, centers, packed, limits, buffers, group, (0, own))
                growth = _renew_uppers(buffers, limits, group)
                group_bounds.add_growth(bounds, number, growth)
                # If all its rows have one center, a later pass may skip the group unread.
                group_bounds.note_sole_center(bounds, number, listed, own)
                # The 0.0 is `more_growth`: `add_growth` has just recorded all of it.
                end = group_bounds.list_due_centers(bounds, number, listed, own, 0.0)
                # Listing the own centers has overwritten their bounds.
                group_bounds.make_due(bounds, number, listed, own)
                end = _filter_by_heads(head, buffers, group, (own, end))
                _score_listed(rows, centers, packed, limits, buffers, group, (own, end))
                screened += end * (stop - start)
            recheck(rows, centers, screen, limits, packed, so_far, count)
            for r in range(0, count, BLOCK_ROWS):
                _write_moves(bounds, vector.get(screen.row, r), so_far, r, labels)
            if is_exceeded(tolerance, scanned, screened, vector.get(so_far.calls.counts, MEASURED)):
                return give_up(queue)
    return screened, vector.get(so_far.calls.counts, MEASURED), False
