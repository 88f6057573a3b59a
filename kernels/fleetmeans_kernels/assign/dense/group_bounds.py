"""Bounds by which dense rows skip most centers, from the triangle inequality.

The rows are sorted by an earlier label, so neighbors lie together. A *group* is one block of them,
or several where memory is short. Elkan (2003) keeps a bound for each row and center; here a group
shares one for each center, so that a tile takes whole blocks and only the list of centers varies.

Each row x has an upper bound u(x) on the distance to its own center. A center's *slack* in a group
is the least |x - c| - u(x) of the group's rows, and no row can go to a center with positive slack.
The slack shrinks by at most what the center travels, and what any u(x) grows. Both are kept as
running sums, so nothing is written for a center until it is scored again. With T for the center's
travel and G for the group's growth, this holds between passes for every row and center:

    |x - c| - u(x)  >=  due[group, c] - T(c) - G(group)

A center is *due*, and must be scored, when the right side is not positive.

A pass renews u(x) by reading the rows. But if a group's rows all have one center, u(x) has grown by
at most that center's travel. If every other center has slack even so, the group is skipped unread.

Here `i` is the position of a block's first row among the sorted rows.

`FAR` is a finite stand-in for infinity. `UP` and `DOWN` are factors just above and below one, which
keep a bound true through rounding. `TINY` is a small length that covers underflow. `ROUNDING` is
the relative error of one float32 operation.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.dense import blocks
from fleetmeans_kernels.assign.dense.blocks import SPAN_CENTERS, BlockScreen, PackedCenters
from fleetmeans_kernels.assign.dense.packing import ERROR, FACTS
from fleetmeans_kernels.distance.margins import DOWN, FAR, ROUNDING, TINY, UP
from fleetmeans_kernels.runtime.cpu import BLOCK_ROWS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import append_bits

#: The value of `GroupBounds.sole` for a group whose rows have several centers.
MIXED = -1


class GroupBounds(NamedTuple):
    """What is known of the sorted rows' distances. Lengths are in the screen's units.

    The last row is repeated up to a whole block, and the centers are padded to a whole span.
    """

    order: Array  # (rows,) int64: each row's index among the unsorted rows
    label: Array  # (rows,) int32
    upper: Array  # (rows,) float32: u(x)
    due: Array  # (groups, centers) float32
    growth: Array  # (groups,) float64: G
    sole: Array  # (groups,) int32: the center that all rows had when u(x) was renewed, or MIXED
    sole_travel: Array  # (groups,) float32: that center's T at that time
    #: (rows,) float32: the least by which another center's score has exceeded the row's best so
    #: far, since the engine last reset it. It may be negative, and only steers the next sorting.
    gap: Array
    travel: Array  # (centers,) float32: T. It is -inf in the padding, so the padding is never due
    seen: Array  # (k,) float64: each center's unscaled travel when T was last brought up to date
    group_rows: int  # the rows in a group, a multiple of BLOCK_ROWS


@kernel
def note_travel(traveled: Array, scale: float, bounds: GroupBounds) -> None:
    """Add to each center's T the steps that it has taken since the last call, rounded up.

    `traveled` is (k,) float64: the sum of each center's steps so far. Times `scale`, it is in the
    screen's units.
    """
    for j in range(traveled.size):
        step = (vector.get(traveled, j) - vector.get(bounds.seen, j)) * scale
        vector.store(bounds.seen, j, vector.get(traveled, j))
        if step > 0:
            vector.store(bounds.travel, j, (vector.get(bounds.travel, j) + step) * UP + TINY)


@inlined
def list_own_centers(bounds: GroupBounds, group: int, listed: Array) -> int:
    """Write the distinct labels of a group's rows into `listed`, and return how many they are.

    Their `due` becomes infinite. That marks them as listed, and keeps `list_due_centers` from
    listing them again. The caller must undo it with `make_due`.
    """
    due = group * bounds.due.shape[1]
    first = group * bounds.group_rows
    count = 0
    for i in range(first, vector.minimum(first + bounds.group_rows, bounds.label.size)):
        j = vector.get(bounds.label, i)
        vector.store(listed, count, j)
        count += vector.get(bounds.due, due + j) < np.inf  # a branch here would be hard to foresee
        vector.store(bounds.due, due + j, np.inf)
    return count


@inlined
def make_due(bounds: GroupBounds, group: int, listed: Array, count: int) -> None:
    """Make the centers `listed[:count]` due in a group, until their bounds are written anew."""
    for position in range(count):
        j = vector.get(listed, position)
        vector.store(bounds.due, group * bounds.due.shape[1] + j, -FAR)


@inlined
def replace_upper(bounds: GroupBounds, i: int, upper: Any) -> Any:
    """Store `upper` as u(x) for the block at i, and return the most that any u(x) has grown."""
    growth = vector.largest(upper - vector.load_block(bounds.upper, i))
    vector.store(bounds.upper, i, upper)
    return growth


@inlined
def lower_gaps(bounds: GroupBounds, i: int, gaps: Any) -> None:
    """Lower `bounds.gap` for the block at i to `gaps`, in the rows where that is less."""
    vector.store(bounds.gap, i, vector.minimum(gaps, vector.load_block(bounds.gap, i)))


@inlined
def add_growth(bounds: GroupBounds, group: int, growth: float) -> None:
    """Add to a group's G a growth from `replace_upper`, with a margin for its rounding."""
    before = vector.get(bounds.growth, group)
    margin = (abs(growth) + abs(before)) * (2 * ROUNDING)
    vector.store(bounds.growth, group, before + growth + margin)


@inlined
def list_due_centers(
    bounds: GroupBounds, group: int, listed: Array, count: int, more_growth: float
) -> int:
    """Append a group's due centers to `listed[:count]`, and return the new count.

    u(x) may have grown by `more_growth` since it was renewed. Rounding keeps the order of two
    numbers, so the comparison needs no margin.
    """
    width = bounds.due.shape[1]
    growth = np.float32(vector.get(bounds.growth, group) + more_growth)
    for first in range(0, width, SPAN_CENTERS):
        mask = 0
        for lane in range(0, SPAN_CENTERS, LANES):
            due = vector.load(bounds.due, group * width + first + lane)
            vector.prefetch(bounds.due, (group + 1) * width + first + lane)
            mask |= vector.at_most(due - vector.load(bounds.travel, first + lane), growth) << lane
        count = append_bits(mask, first, listed, count)
    return count


@inlined
def note_sole_center(bounds: GroupBounds, group: int, listed: Array, count: int) -> None:
    """Write a group's `sole` and `sole_travel`, just after its u(x) have been renewed.

    `listed[:count]` are the distinct labels of its rows.
    """
    vector.store(bounds.sole, group, vector.get(listed, 0) if count == 1 else MIXED)
    vector.store(bounds.sole_travel, group, vector.get(bounds.travel, vector.get(listed, 0)))


@inlined
def can_skip(bounds: GroupBounds, group: int, listed: Array) -> bool:
    """Tell whether the bounds alone show that no row of a group moves. `listed` is scratch."""
    sole = vector.get(bounds.sole, group)
    if sole == MIXED:
        return False
    traveled = vector.get_f64(bounds.travel, sole) - vector.get_f64(bounds.sole_travel, group)
    # `make_due` has left the group's own center due, so one due center means that no other is.
    # The 0 is the number of centers in `listed` so far.
    return list_due_centers(bounds, group, listed, 0, traveled * UP) == 1


@inlined
def write_slacks(
    bounds: GroupBounds, i: int, screen: BlockScreen, at: int, packed: PackedCenters, size: int
) -> int:
    """Write `bounds.due` for the span's `size` centers, from their scores for the block at i.

    The block starts at the flat index `at` of `screen.blocks`. A group's first block replaces each
    bound, and its other blocks can only lower it. Returns a mask of the slots of the span whose
    centers have no slack in this block.
    """
    terms = blocks.lower_terms(screen, at, packed)  # what turns a score into a lower bound
    upper = vector.load_block(bounds.upper, i)
    group = i // bounds.group_rows
    is_first = i == group * bounds.group_rows
    exact_growth = vector.get(bounds.growth, group)
    growth = np.float32(exact_growth - abs(exact_growth) * (8 * ROUNDING))  # rounded down
    near = 0
    for slot in range(size - 1, -1, -1):
        j = vector.get(screen.span, slot)
        scores = vector.load_block(screen.scores, slot * BLOCK_ROWS)
        # The least over the rows of (lower bound - u(x)), less the center's error from packing.
        slack = vector.smallest(blocks.least_distances(scores, terms, upper))
        slack -= vector.get(packed.facts, j * FACTS + ERROR) * UP
        near += near + (slack <= 0)  # shifts in this slot's bit, without a branch
        due = slack + vector.multiply_add(vector.get(bounds.travel, j), DOWN, growth)
        index = group * bounds.due.shape[1] + j
        due = due if is_first else vector.minimum(due, vector.get(bounds.due, index))
        vector.store(bounds.due, index, due)
    return near
