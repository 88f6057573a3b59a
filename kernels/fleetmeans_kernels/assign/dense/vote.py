"""Deciding among the scores of a dense scan, span by span, in room that does not grow with k.

Every center within a row's reach casts a vote. If there is just one, that center leads. Otherwise
the row is *contested*, and its *close calls* are listed for the reference distance.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense.blocks import (
    SPAN_CENTERS,
    BlockScreen,
)
from fleetmeans_kernels.data.rows import DenseRows, unit
from fleetmeans_kernels.distance.margins import FAR
from fleetmeans_kernels.runtime.cpu import BLOCK_BITS, BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits

#: A vote is this plus the center's number, so a sum below twice this names the only voter.
MAX_CENTERS = VOTE = 1 << 23
#: The most close calls that one block can list in one span.
MOST_CLOSE_CALLS = (SPAN_CENTERS + 1) * BLOCK_ROWS


#: Repeats a mask of a block's rows for each center that 64 scores hold.
_EACH_CENTER = sum(1 << bit for bit in range(0, 64, BLOCK_ROWS))


class CloseCalls(NamedTuple):
    """A list of pairs of a row of the batch and a center."""

    row: Array  # int32
    center: Array  # int32
    score: Array  # float32
    floor: Array  # float32: the least that the true score can be. It is scratch for rechecks
    waiting: Array  # int64: a ring for `list_in_reach`. Its size is a power of two, 4 spans or more
    counts: Array  # (2,) int64: how many are LISTED, and how many were MEASURED in this pass


LISTED, MEASURED = range(2)


class Standings(NamedTuple):
    """Where each row of a batch stands after the spans so far."""

    best: Array  # float32: the least score
    reach: Array  # float32
    label: Array  # int32: the leader, or VOTE and more if the row is contested
    second: Array  # float32: the least score out of reach. Kept only for bounds
    nearest: Array  # int32: the best of the close calls that have been measured
    exact: Array  # float64: its squared distance
    runner_up: Array  # float64: that of the next best
    ceiling: Array  # float32: the most that the best true score can be. Only int8 lowers it
    present: Array  # (blocks,) int64: a mask of the rows that take part
    calls: CloseCalls


@inlined
def begin_pass(calls: CloseCalls) -> None:
    """Empty the list, and start counting anew."""
    vector.store(calls.counts, LISTED, 0)
    vector.store(calls.counts, MEASURED, 0)


@inlined
def present_rows(rows: DenseRows, batch: Array, r: int, count: int) -> int:
    """Return a mask of a block's rows that are in the batch and, for cosine, have a direction."""
    present = first_bits(vector.minimum(count - r, BLOCK_ROWS))
    for lane in range(vector.minimum(count - r, BLOCK_ROWS) if rows.units.size else 0):
        present ^= np.int64(unit(rows, vector.get(batch, r + lane)) == 0) << lane
    return present


@inlined
def begin_block(rows: DenseRows, batch: Array, standings: Standings, r: int, count: int) -> None:
    """Set the standings of the block at r of a batch of `count` rows to those before any center."""
    vector.store(standings.present, r // BLOCK_ROWS, present_rows(rows, batch, r, count))
    vector.store(standings.best, r, vector.block_of(FAR))
    vector.store(standings.ceiling, r, vector.block_of(FAR))
    vector.store(standings.label, r, vector.block_of(np.int32(0)))


@inlined
def add_close_call(calls: CloseCalls, at: int, r: int, j: int, score: Any) -> None:
    """Write an entry of the list."""
    vector.store(calls.row, at, r)
    vector.store(calls.center, at, j)
    vector.store(calls.score, at, score)


@inlined
def _enqueue(waiting: Array, tail: int, first: int, mask: int) -> int:
    place = tail & (waiting.size - 1)
    vector.store(waiting, place, first)
    vector.store(waiting, place + 1, mask)
    return tail + 2 * (mask != 0)


@inlined
def list_in_reach(
    screen: BlockScreen, size: int, reach: Any, r: int, wanted: int, calls: CloseCalls, end: int
) -> int:
    """Append the span's centers within reach of the `wanted` rows of a block. Return the new end.

    Scores are taken 64 at a time. Their mask gives up one bit and goes to the back of a queue,
    which needs no branch. The slots that fill the span's last tile must score FAR.
    """
    waiting = calls.waiting
    head = tail = 0
    wanted *= _EACH_CENTER
    for first in range(0, size * BLOCK_ROWS, 64):
        tail = _enqueue(
            waiting, tail, first, vector.stored_at_most(screen.scores, first, reach) & wanted
        )
    while head < tail:
        first = vector.get(waiting, head & (waiting.size - 1))
        mask = vector.get(waiting, (head & (waiting.size - 1)) + 1)
        at = first + vector.lowest_bit(mask)
        center = vector.get(screen.span, at >> BLOCK_BITS)
        add_close_call(
            calls, end, r + (at & (BLOCK_ROWS - 1)), center, vector.get(screen.scores, at)
        )
        head += 2
        end += 1
        tail = _enqueue(waiting, tail, first, mask & (mask - 1))
    return end


@inlined
def keep_in_reach(calls: CloseCalls, end: int, reach: Array) -> int:
    """Drop the close calls that score more than their row's reach. Return how many are left."""
    count = 0
    for at in range(end):
        r = vector.get(calls.row, at)
        score = vector.get(calls.score, at)
        add_close_call(calls, count, r, vector.get(calls.center, at), score)
        count += score <= vector.get(reach, r)  # a branch here would be hard to foresee
    return count


@inlined
def _count_votes(
    screen: BlockScreen, size: int, reach: Any, votes: Any, second: Any, bounded: bool
) -> tuple[Any, Any]:
    for slot in range(size):
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        votes = vector.where_at_most(
            scores, reach, votes + (VOTE + vector.get(screen.span, slot)), votes
        )
        if bounded:
            second = vector.where_at_most(scores, reach, second, vector.minimum(scores, second))
    return votes, second


@inlined
def vote(
    screen: BlockScreen,
    standings: Standings,
    r: int,
    size: int,
    least: Any,
    reach: Any,
    bounded: bool,
) -> None:
    """Enter the scores of a span of `size` centers into the standings of the block at r.

    `least` is each row's least of those scores. `second` is kept up only if the rows are `bounded`.
    """
    calls = standings.calls
    present = vector.get(standings.present, r // BLOCK_ROWS)
    before = vector.load_block(standings.best, r)
    labels = vector.load_block(standings.label, r)
    second = vector.load_block(standings.second, r)
    if not vector.at_most(least, reach) & present:
        if bounded:
            vector.store(standings.second, r, vector.minimum(least, second))
        return
    second = vector.where_at_most(before, reach, second, vector.minimum(before, second))
    votes = vector.where_at_most(before, reach, VOTE, vector.block_of(np.int32(0)))
    votes, second = _count_votes(screen, size, reach, votes, second, bounded)
    contested = vector.at_most(2 * VOTE, votes) & present
    if contested:
        end = vector.get(calls.counts, LISTED)
        newly = contested & vector.at_most(labels, VOTE - 1)
        stays = vector.at_most(before, reach)
        while newly:
            lane = vector.lowest_bit(newly)
            newly = newly & (newly - 1)
            row = r + lane
            vector.store(standings.exact, row, np.inf)
            vector.store(standings.runner_up, row, np.inf)
            add_close_call(
                calls, end, row, vector.get(standings.label, row), vector.get(standings.best, row)
            )
            end += stays >> lane & 1
        end = list_in_reach(screen, size, reach, r, contested, calls, end)
        vector.store(calls.counts, LISTED, end)
    vector.store(standings.label, r, vector.where_at_most(least, reach, votes - VOTE, labels))
    vector.store(standings.best, r, vector.minimum(least, before))
    vector.store(standings.reach, r, reach)
    if bounded:
        vector.store(standings.second, r, second)


@inlined
def settle_labels(standings: Standings, r: int, size: int) -> None:
    """Finish the labels of `size` rows from r on, after the last recheck.

    A contested row gets the nearest of its close calls, and a zero row label 0.
    """
    present = vector.get(standings.present, r // BLOCK_ROWS)
    odd = (vector.at_most(VOTE, vector.load_block(standings.label, r)) | ~present) & first_bits(
        size
    )
    while odd:
        lane = vector.lowest_bit(odd)
        odd &= odd - 1
        vector.store(
            standings.label,
            r + lane,
            vector.get(standings.nearest, r + lane) * (present >> lane & 1),
        )
