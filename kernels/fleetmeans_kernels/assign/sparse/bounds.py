"""Pruning sparse rows by Elkan's (2003) bounds, with lanes across centers.

Each row has an upper bound on the squared distance to its own center, and for each *group* of
centers a lower bound on that to any other center in it. A group is a center, a panel or several.

When a center moves by s, the squared distance changes by the change in |c|^2, less 2 x.s, and
|x.s| is at most |x| |s|. The means of text are short, which makes that tighter than the triangle
inequality.

So a bound is divided by its row's *length*, which is |x| or `floor` if that is more, and all rows'
bounds then loosen alike. They are stored with the loosening so far folded in, so that a settled row
costs a read and no write: now, upper + travel[center] and lower - drift[group].
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.data.centers import TermTable
from fleetmeans_kernels.distance.margins import DOWN, FAR, UP
from fleetmeans_kernels.runtime.cpu import BOUNDS_AHEAD, LANE_BITS, LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    root,
    smallest,
    squared,
    store,
    with_lane,
)

#: A row scans all of so few panels or none: choosing costs more in missed branches than it saves.
FEW_PANELS = 4


class Bounds(NamedTuple):
    """What is known of each row's distances. The arrays can be read a vector past the end."""

    upper: Array  # (n,) float32
    lower: Array  # (n * groups,) float32
    travel: Array  # (k,) float32: how much each center's upper bounds have loosened
    drift: Array  # float32: the same for each group's lower bounds; NaN up to a whole vector
    group: Array  # (panels,) int32: the group of each panel
    floor: np.float32
    groups: int  # zero if nothing is pruned
    span: int  # panels in a group, or zero if each center is a group
    passes: (
        Array  # (1,) int64: how many have begun. The first moves the centers too far to keep any
    )


@inlined
def is_kept(bounds: Bounds) -> bool:
    """Tell whether this pass writes the bounds."""
    return get(bounds.passes, 0) > 1


@inlined
def is_known(bounds: Bounds) -> bool:
    """Tell whether an earlier pass has."""
    return get(bounds.passes, 0) > 2


@inlined
def _list_groups(bounds: Bounds, group: int, mask: int, home: int, out: Array, end: int) -> int:
    """Append the panels of the masked groups from `group` on, and of the one that holds `home`."""
    if bounds.span == 0:
        store(out, end, group >> LANE_BITS)
        return end + ((mask != 0) | (group >> LANE_BITS == home))
    own = get(bounds.group, home) - group
    mask |= (own >> LANE_BITS == 0) << (own & (LANES - 1))
    while mask:
        first = (group + lowest_bit(mask)) * bounds.span
        mask &= mask - 1
        for panel in range(first, minimum(first + bounds.span, bounds.group.size)):
            store(out, end, panel)
            end += 1
    return end


@inlined
def list_panels(bounds: Bounds, i: int, label: int, out: Array, start: int) -> int:
    """Append the panels that row i must scan to `out[:start]`, in order, and return its new end.

    These are none, or whole groups that include the row's own center.
    """
    known = is_known(bounds)
    count, end, unsettled = bounds.group.size, start, 0 if known else 1
    upper, home = FAR, label >> LANE_BITS
    if known:
        upper = get(bounds.upper, i) + get(bounds.travel, label)
    takes_all = count <= FEW_PANELS or not known
    for group in range(0, bounds.groups if known else 0, LANES):
        prefetch(bounds.lower, i * bounds.groups + group + BOUNDS_AHEAD)
        lower = load(bounds.lower, i * bounds.groups + group) - load(bounds.drift, group)
        mask = at_most(lower, upper)
        unsettled |= mask
        if not takes_all:
            end = _list_groups(bounds, group, mask, home, out, end)
    for panel in range(count if takes_all else 0):
        store(out, end, panel)
        end += 1
    return start + (end - start) * (unsettled != 0)


@inlined
def remember(
    bounds: Bounds,
    i: int,
    label: int,
    square: np.float32,
    upper: np.float32,
    lower: Array,
    listed: Array,
    first: int,
    last: int,
) -> None:
    """Store row i's new bounds, from its |x|^2 and the `lower` bounds in `listed[first:last]`."""
    inverse = DOWN / maximum(root(square), bounds.floor)
    # The row's length is, by definition, one over `inverse` as it has rounded.
    store(bounds.upper, i, upper * inverse * UP - get(bounds.travel, label) * DOWN)
    previous, least = -1, FAR
    for at in range(first, last):
        panel = get(listed, at)
        lanes = with_lane(
            maximum(load(lower, panel * LANES), 0) * inverse, label - panel * LANES, FAR
        )
        if bounds.span == 0:
            lanes += load(bounds.drift, panel * LANES)
            store(bounds.lower, i * bounds.groups + panel * LANES, lanes * DOWN)
        else:
            group = get(bounds.group, panel)
            least = minimum(smallest(lanes), least if group == previous else FAR)
            store(
                bounds.lower, i * bounds.groups + group, (least + get(bounds.drift, group)) * DOWN
            )
            previous = group


@inlined
def _advance(totals: Array, at: int, step: float) -> None:
    """Add a step to a float32 total, never by less than the step."""
    if step > 0:
        store(totals, at, (get(totals, at) + step) * UP)


@kernel
def loosen(bounds: Bounds, table: TermTable, travel: Array, seen: Array) -> None:
    """Account for the centers' moves since they were `seen`, and bring that up to date.

    `seen` is (2, k): each center's travel and its |c|^2, in the screen's units.
    """
    bounds.passes[0] += 1
    known = is_known(bounds)
    k, size, fastest = travel.size, maximum(bounds.span * LANES, 1), 0.0
    for j in range(k):
        traveled = travel[j] * table.scale
        square = get(table.square, j) * squared(get(table.factor, j) * table.scale)
        step, growth = traveled - seen[0, j], square - seen[1, j]
        seen[0, j], seen[1, j] = traveled, square
        if known:
            _advance(bounds.travel, j, 2 * step + maximum(growth, 0) / bounds.floor)
            fastest = maximum(2 * step + maximum(-growth, 0) / bounds.floor, fastest)
        if (j + 1) % size == 0 or j + 1 == k:
            _advance(bounds.drift, j // size, fastest)
            fastest = 0.0
