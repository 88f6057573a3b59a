"""The group scan: sorted dense rows against the centers that their bounds leave open.

A group first meets its rows' own centers, which tells how far those are now. The centers that then
have no slack are scored by their heads, if there are any, and what is still open by the full tile.
A `group` is a range of the batch's rows, and `places` is a range of `GroupScratch.listed`.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.dense.blocks import (
    SPAN_CENTERS,
    BlockScreen,
    PackedCenters,
    block_start,
    center_limits,
    fetch_block,
    keep_slots,
    reach_of,
    score_span,
    span_from_list,
    upper_bound,
)
from fleetmeans_kernels.assign.dense.group_bounds import (
    GroupBounds,
    add_growth,
    list_due_centers,
    list_own_centers,
    lower_gaps,
    make_due,
    note_sole_center,
    replace_upper,
    rests,
    write_slacks,
)
from fleetmeans_kernels.assign.dense.head import Head, fetch_heads
from fleetmeans_kernels.assign.dense.recheck import is_crowded, recheck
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
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim_rows, give_up, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import write_range

#: Fewer due centers than this are mostly near ones, which their heads would not rule out.
SIFTED_CENTERS = 32

Range = tuple[int, int]


class GroupScratch(NamedTuple):
    """A thread's buffers."""

    screen: BlockScreen
    standings: Standings
    listed: Array  # (k + 1,) int32: a group's own centers, and then its due ones


@generic
def _sift(
    head: Head | None, bounds: GroupBounds, scratch: GroupScratch, group: Range, places: Range
) -> Any:
    """Drop from the list the centers whose heads give them slack, and return its new end."""


@implements(_sift, None)
def _keep_all(
    head: None, bounds: GroupBounds, scratch: GroupScratch, group: Range, places: Range
) -> int:
    return places[1]


@implements(_sift, Head)
def _keep_near_heads(
    head: Head, bounds: GroupBounds, scratch: GroupScratch, group: Range, places: Range
) -> int:
    first, last = places
    if last - first < SIFTED_CENTERS:
        return last
    for r in range(group[0], group[1], BLOCK_ROWS):
        fetch_heads(scratch.screen, head, r)
    batch = scratch.screen.row
    k = head.centers.packed_at.size
    end = first
    for place in range(first, last, SPAN_CENTERS):
        size = span_from_list(head.screen, scratch.listed, place, last, k)
        near = 0
        for r in range(group[0], group[1], BLOCK_ROWS):
            at = block_start(head.screen, batch, r)
            score_span(head.screen, at, head.centers, size, place - first)
            near |= write_slacks(bounds, vector.get(batch, r), head.screen, at, head.centers, size)
        while near:
            vector.store(scratch.listed, end, vector.get(head.screen.span, vector.lowest_bit(near)))
            near &= near - 1
            end += 1
    return end


@inlined
def _lead_among_own(scratch: GroupScratch, best: Any, size: int) -> Any:
    """Return by how much a block's best scores lead, given its scores for a span of own centers."""
    second = vector.block_of(FAR)
    for slot in range(size):
        scores = vector.load_block(scratch.screen.scores, slot * BLOCK_ROWS)
        second = vector.minimum(vector.maximum(scores, best), second)
        best = vector.minimum(scores, best)
    return second - best


@inlined
def _meet(
    rows: DenseRows,
    centers: CenterArray,
    packed: PackedCenters,
    limits: Any,
    bounds: GroupBounds,
    scratch: GroupScratch,
    ranges: tuple[Range, Range],
) -> None:
    """Score a group against some listed centers, and vote. `ranges` is the group and the places.

    Centers after the group's own, which begin the list, get new bounds.
    """
    screen, standings, listed = scratch
    group, (first, last) = ranges
    writes_bounds = first > 0
    for place in range(first, last, SPAN_CENTERS):
        for r in range(group[0], group[1], BLOCK_ROWS):
            at = block_start(screen, screen.row, r)
            size = span_from_list(screen, listed, place, last, len(centers.values))
            least = score_span(screen, at, packed, size, place)
            best = vector.load_block(scratch.standings.best, r)
            lead = least - best if writes_bounds else _lead_among_own(scratch, best, size)
            lower_gaps(bounds, vector.get(screen.row, r), lead)
            if writes_bounds:
                near = write_slacks(bounds, vector.get(screen.row, r), screen, at, packed, size)
                if not near:
                    continue
                size, least = keep_slots(screen, near)
            reach = reach_of(
                screen, at, limits, vector.minimum(least, vector.load_block(standings.best, r))
            )
            vote(screen, standings, r, size, least, reach, False)
            if is_crowded(standings.calls):
                recheck(rows, centers, screen, limits, packed, standings, group[1])


@inlined
def _renew_uppers(bounds: GroupBounds, limits: Any, scratch: GroupScratch, group: Range) -> Any:
    """Set u(x) from the best scores of a group's rows, and return the most that one has grown."""
    screen = scratch.screen
    growth = -FAR
    for r in range(group[0], group[1], BLOCK_ROWS):
        at = block_start(screen, screen.row, r)
        upper = upper_bound(screen, at, limits, vector.load_block(scratch.standings.best, r))
        growth = vector.maximum(replace_upper(bounds, vector.get(screen.row, r), upper), growth)
    return growth


@inlined
def _list_rows(bounds: GroupBounds, scratch: GroupScratch, first: int, last: int) -> Range:
    """Fill the batch with the groups from row `first` on that do not rest.

    Returns the next row, and how many the batch has.
    """
    batch = scratch.screen.row
    count = 0
    while first < last and count < batch.size:
        size = vector.minimum(bounds.group_rows, last - first)
        if not rests(bounds, first // bounds.group_rows, scratch.listed):
            write_range(batch, count, first, size)
            count += size
        first += size
    return first, count


@inlined
def _write_moves(bounds: GroupBounds, i: int, standings: Standings, r: int, labels: Array) -> None:
    """Finish the labels of the batch's block at r, whose first row is i. Copy out the new ones."""
    settle_labels(standings, r, BLOCK_ROWS)
    now = vector.load_block(standings.label, r)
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
    bounds: GroupBounds,
    tolerance: Tolerance,
    scratch: GroupScratch,
    head: Head | None,
) -> tuple[int, int, bool]:
    """Bring the labels and the bounds of sorted rows up to date. The queue counts groups.

    `labels` are those of the unsorted rows. Returns the distances between whole vectors that were
    screened, those rechecked, and whether this thread gave up. The bounds stay true if it does.
    """
    screen, standings, listed = scratch
    limits = center_limits(screen, packed)
    begin_pass(standings.calls)
    screened = scanned = first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim_rows(queue, bounds.group_rows, bounds.label.size)
        if first >= last:
            break
        following, count = _list_rows(bounds, scratch, first, last)
        scanned += following - first
        first = following
        for start in range(0, count, bounds.group_rows):
            group = start, vector.minimum(start + bounds.group_rows, count)
            for r in range(group[0], group[1], BLOCK_ROWS):
                if not fetch_block(screen, rows, packed, r, count):
                    return give_up(queue)
                begin_block(rows, screen.row, standings, r, count)
            number = vector.get(screen.row, start) // bounds.group_rows
            own = list_own_centers(bounds, number, listed)
            _meet(rows, centers, packed, limits, bounds, scratch, (group, (0, own)))
            growth = _renew_uppers(bounds, limits, scratch, group)
            add_growth(bounds, number, growth)
            note_sole_center(bounds, number, listed, own)
            end = list_due_centers(bounds, number, listed, own, 0.0)
            make_due(bounds, number, listed, own)
            end = _sift(head, bounds, scratch, group, (own, end))
            _meet(rows, centers, packed, limits, bounds, scratch, (group, (own, end)))
            screened += end * (group[1] - group[0])
        recheck(rows, centers, screen, limits, packed, standings, count)
        for r in range(0, count, BLOCK_ROWS):
            _write_moves(bounds, vector.get(screen.row, r), standings, r, labels)
        if is_exceeded(tolerance, scanned, screened, vector.get(standings.calls.counts, MEASURED)):
            return give_up(queue)
    return screened, vector.get(standings.calls.counts, MEASURED), False
