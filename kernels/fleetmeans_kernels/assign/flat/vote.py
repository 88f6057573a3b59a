"""Deciding among the scores of the flat scan, span by span, in room that does not grow with k.

Every center within a row's reach casts a vote. If there is just one, that center leads. Otherwise
the row is *contested*, and its *close calls* are listed for the reference distance.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.flat.blocks import SPAN_CENTERS, BlockScreen
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.rows import DenseRows, prefetch_row
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.vector import (
    at_most,
    block_of,
    get,
    load_block,
    load_pair,
    lowest_bit,
    maximum,
    minimum,
    store,
    where_at_most,
    zeros_like,
)

#: A vote is this plus the center's number, so a sum below twice this names the only voter.
MAX_CENTERS = VOTE = 1 << 23
#: The most close calls that one block can list in one span.
MOST_CLOSE_CALLS = (SPAN_CENTERS + 1) * BLOCK_ROWS


_RING = 4 * SPAN_CENTERS - 1


class CloseCalls(NamedTuple):
    """A list of pairs of a row of the batch and a center."""

    row: Array  # int32
    center: Array  # int32
    score: Array  # float32
    waiting: Array  # (4 * SPAN_CENTERS,) int64: a ring of slots and masks


class Standings(NamedTuple):
    """Where each row of a batch stands after the spans so far."""

    best: Array  # float32: the least score
    reach: Array  # float32
    label: Array  # int32: the leader, or VOTE and more if the row is contested
    second: Array  # float32: the least score out of reach. Kept only for bounds
    nearest: Array  # int32: the best of the close calls that have been measured
    exact: Array  # (rows, 2) float64: its squared distance, and that of the next best


@inlined
def add_close_call(calls: CloseCalls, at: int, r: int, j: int, score: Any) -> None:
    """Write an entry of the list."""
    store(calls.row, at, r)
    store(calls.center, at, j)
    store(calls.score, at, score)


@inlined
def _enqueue(waiting: Array, tail: int, slot: int, mask: int) -> int:
    store(waiting, tail & _RING, slot)
    store(waiting, (tail & _RING) + 1, mask)
    return tail + 2 * (mask != 0)


@inlined
def list_in_reach(
    screen: BlockScreen, size: int, reach: Any, r: int, wanted: int, calls: CloseCalls, end: int
) -> int:
    """Append the span's centers within reach of the `wanted` rows of a block. Return the new end.

    A center's mask gives up one row at a time and goes to the back, which needs no branch.
    """
    head = tail = 0
    for slot in range(size):
        mask = at_most(load_block(screen.scores, slot * BLOCK_ROWS), reach) & wanted
        tail = _enqueue(calls.waiting, tail, slot, mask)
    while head < tail:
        slot, mask = get(calls.waiting, head & _RING), get(calls.waiting, (head & _RING) + 1)
        lane = lowest_bit(mask)
        score = get(screen.scores, slot * BLOCK_ROWS + lane)
        add_close_call(calls, end, r + lane, get(screen.span, slot), score)
        head, end, tail = head + 2, end + 1, _enqueue(calls.waiting, tail, slot, mask & (mask - 1))
    return end


@inlined
def _count_votes(
    screen: BlockScreen, size: int, reach: Any, votes: Any, second: Any, bounded: bool
) -> tuple[Any, Any]:
    for slot in range(size):
        scores = load_block(screen.scores, slot * BLOCK_ROWS)
        votes = where_at_most(scores, reach, votes + (VOTE + get(screen.span, slot)), votes)
        if bounded:
            second = where_at_most(scores, reach, second, minimum(scores, second))
    return votes, second


@inlined
def vote(
    screen: BlockScreen,
    size: int,
    least: Any,
    reach: Any,
    r: int,
    present: int,
    bounded: bool,
    standings: Standings,
    calls: CloseCalls,
    end: int,
) -> int:
    """Enter a span's scores for the `present` rows of the block at r. Return the list's new end."""
    before, labels = load_block(standings.best, r), load_block(standings.label, r)
    second = load_block(standings.second, r)
    if not at_most(least, reach) & present:
        store(standings.second, r, minimum(least, second))
        return end
    second = where_at_most(before, reach, second, minimum(before, second))
    votes = where_at_most(before, reach, VOTE, block_of(np.int32(0)))
    votes, second = _count_votes(screen, size, reach, votes, second, bounded)
    contested = at_most(2 * VOTE, votes) & present
    if contested:
        newly, stays = contested & at_most(labels, VOTE - 1), at_most(before, reach)
        while newly:
            lane, newly = lowest_bit(newly), newly & (newly - 1)
            row = r + lane
            store(standings.exact, 2 * row, zeros_like(load_pair(standings.exact, 0)) + np.inf)
            add_close_call(calls, end, row, get(standings.label, row), get(standings.best, row))
            end += stays >> lane & 1
        end = list_in_reach(screen, size, reach, r, contested, calls, end)
    store(standings.label, r, where_at_most(least, reach, votes - VOTE, labels))
    store(standings.best, r, minimum(least, before))
    store(standings.reach, r, reach)
    store(standings.second, r, second)
    return end


@inlined
def recheck(
    rows: DenseRows,
    centers: CenterArray,
    batch: Array,
    standings: Standings,
    calls: CloseCalls,
    end: int,
) -> int:
    """Measure the close calls that are still within reach, and count them."""
    count = 0
    for at in range(end):
        r, score = get(calls.row, at), get(calls.score, at)
        close = score <= get(standings.reach, r)
        add_close_call(calls, count, r, get(calls.center, at), score)
        store(standings.second, r, minimum(FAR if close else score, get(standings.second, r)))
        count += close
    for at in range(count):
        prefetch_row(rows, get(batch, get(calls.row, minimum(at + ROWS_AHEAD, count - 1))))
        r, j = get(calls.row, at), get(calls.center, at)
        exact, best = distance(rows, get(batch, r), centers, j), get(standings.exact, 2 * r)
        other = get(standings.nearest, r)
        wins = (exact < best) | ((exact == best) & (j < other))
        store(standings.nearest, r, other + wins * (j - other))
        store(
            standings.exact,
            2 * r + 1,
            minimum(maximum(exact, best), get(standings.exact, 2 * r + 1)),
        )
        store(standings.exact, 2 * r, minimum(exact, best))
    return count
