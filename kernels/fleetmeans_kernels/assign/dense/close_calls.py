"""The list of *close calls*: pairs of a row and a center that a screen has not ruled out.

A row is named by its position in the batch. Its *reach* is the score beyond which a center has
surely lost it.

`screen.scores` has a block's scores center by center, each center's for all `BLOCK_ROWS` rows, and
`screen.span` has those centers. `BLOCK_ROWS` is 2 ** `BLOCK_BITS`.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, BlockScreen
from fleetmeans_kernels.runtime.cpu import BLOCK_BITS, BLOCK_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector

#: The most close calls that one block can list in one span.
MOST_CLOSE_CALLS = (SPAN_CENTERS + 1) * BLOCK_ROWS
#: The scores that one mask covers, with a bit for each.
_MASK_BITS = 64
#: Times this, a mask of a block's rows is repeated for each center that `_MASK_BITS` scores cover.
_EACH_CENTER = sum(1 << bit for bit in range(0, _MASK_BITS, BLOCK_ROWS))
#: The entries of `CloseCalls.counts`: the length of the list, and the rechecks in this pass.
LISTED, MEASURED = range(2)


class CloseCalls(NamedTuple):
    """One thread's list. The first four arrays have an entry for each close call."""

    row: Array  # int32: the row's position in the batch
    center: Array  # int32
    score: Array  # float32
    floor: Array  # float32: scratch for `recheck`, with the least that the true score can be
    waiting: Array  # int64: the ring buffer of `list_in_reach`; a power of two, 4 spans or more
    counts: Array  # (2,) int64: LISTED and MEASURED


@inlined
def begin_pass(calls: CloseCalls) -> None:
    """Empty the list, and set the count of rechecks to zero."""
    vector.store(calls.counts, LISTED, 0)
    vector.store(calls.counts, MEASURED, 0)


@inlined
def count_measured(calls: CloseCalls, count: int) -> None:
    """Add `count` to the rechecks in this pass."""
    vector.store(calls.counts, MEASURED, vector.get(calls.counts, MEASURED) + count)


@inlined
def is_nearly_full(calls: CloseCalls) -> bool:
    """Tell whether the list may have no room for the close calls of one more block and span."""
    return vector.get(calls.counts, LISTED) + MOST_CLOSE_CALLS > calls.row.size


@inlined
def write_call(calls: CloseCalls, entry: int, r: int, j: int, score: Any) -> None:
    """Write the batch's row r, center j and their score into an entry of the list."""
    vector.store(calls.row, entry, r)
    vector.store(calls.center, entry, j)
    vector.store(calls.score, entry, score)


@inlined
def _enqueue(waiting: Array, tail: int, first: int, mask: int) -> int:
    """Append the pair (first, mask) to the ring unless the mask is empty. Return the new tail."""
    position = tail & (waiting.size - 1)
    vector.store(waiting, position, first)
    vector.store(waiting, position + 1, mask)
    return tail + 2 * (mask != 0)  # a branch here would be hard to foresee


@inlined
def list_in_reach(
    screen: BlockScreen, size: int, reach: Any, r: int, wanted: int, calls: CloseCalls, end: int
) -> int:
    """List each pair in `screen.scores` whose score is at most its row's `reach`.

    The scores are those of the block from position r on, for a span of `size` centers, and the
    slots that complete the last tile must score beyond every reach. Only the rows in the mask
    `wanted` count. The pairs are written from entry `end` on. Returns the new end, and leaves
    `calls.counts` alone.

    Each 64 scores give one mask, which waits in a queue with the flat index of its first score. The
    front mask gives up one bit, and goes to the back if it has more. That needs no branch.
    """
    waiting = calls.waiting
    front = 0
    tail = 0
    wanted *= _EACH_CENTER
    for first in range(0, size * BLOCK_ROWS, _MASK_BITS):
        # A bit for each of 64 scores, which is set if the score is at most its own row's reach.
        in_reach = vector.stored_at_most(screen.scores, first, reach)
        tail = _enqueue(waiting, tail, first, in_reach & wanted)
    while front < tail:
        position = front & (waiting.size - 1)
        first = vector.get(waiting, position)
        mask = vector.get(waiting, position + 1)
        index = first + vector.lowest_bit(mask)
        center = vector.get(screen.span, index >> BLOCK_BITS)
        lane = index & (BLOCK_ROWS - 1)
        write_call(calls, end, r + lane, center, vector.get(screen.scores, index))
        front += 2
        end += 1
        tail = _enqueue(waiting, tail, first, mask & (mask - 1))
    return end


@inlined
def keep_in_reach(calls: CloseCalls, end: int, reach: Array) -> int:
    """Of the first `end` close calls, move those to the front that score at most `reach[row]`.

    Returns how many those are, and leaves `calls.counts` alone.
    """
    count = 0
    for entry in range(end):
        r = vector.get(calls.row, entry)
        score = vector.get(calls.score, entry)
        write_call(calls, count, r, vector.get(calls.center, entry), score)
        count += score <= vector.get(reach, r)  # a branch here would be hard to foresee
    return count
