"""Pruning by the triangle inequality, after Elkan (2003), a vector at a time.

Each row has an upper bound on the distance to its own center, and for each *group* of slots a lower
bound on the distance to any other center in it. A group is one center, one panel or several.

Bounds loosen by how far the centers travel. They are stored with the travel so far folded in, so
that a settled row costs a read and no write: now, upper + travel[slot] and lower - drift[group].
"""

from typing import NamedTuple

import numpy as np

from fleetmeans_kernels.compiler import Array, inlined
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.screen import DOWN, FAR, UP, Batch, Panels
from fleetmeans_kernels.vector import at_most, get, load, lowest_bit, maximum, minimum, store


class Bounds(NamedTuple):
    """What is known of each row's distances. `lower` and `gaps` can be read a vector past the end."""

    upper: Array  # (n,) float32
    lower: Array  # (n * groups,) float32
    travel: Array  # (slots,) float32: how far each center has come
    drift: Array  # float32: the same for each group's fastest center; NaN up to a whole vector
    gaps: Array  # (k * groups,) float32, or empty: from each center to the others of each group
    group: Array  # (panels,) int32: the group of each panel
    groups: int  # zero if nothing is pruned
    span: int  # panels in a group, or zero if each center is a group
    known: bool  # whether `upper` and `lower` have been written


@inlined
def _threats(bounds: Bounds, i: int, label: int, upper: np.float32, group: int) -> int:
    """Return a mask of the groups, from `group` on, that may hold a center as near as its own."""
    mask = at_most(load(bounds.lower, i * bounds.groups + group), load(bounds.drift, group) + upper)
    if bounds.gaps.size:  # a center twice as far from the row's own as the row is cannot win
        mask &= at_most(load(bounds.gaps, label * bounds.groups + group), upper + upper)
    return mask


@inlined
def list_panels(bounds: Bounds, panels: Panels, i: int, label: int, out: Array, at: int) -> int:
    """Append the panels that row `i` must scan to `out[:at]`, in order, and return the new end.

    These are none, or whole groups that include the row's own center.
    """
    count = bounds.group.size
    if not bounds.known:
        for panel in range(count):
            store(out, at + panel, panel)
        return at + count
    slot = get(panels.slot, label)
    upper, home = get(bounds.upper, i) + get(bounds.travel, slot), slot // LANES
    end, threatened = at, 0
    for group in range(0, bounds.groups, LANES):
        mask = _threats(bounds, i, label, upper, group)
        threatened |= mask
        if bounds.span == 0:
            store(out, end, group // LANES)
            end += (mask != 0) | (group // LANES == home)
        elif threatened or group + LANES < bounds.groups:
            own = get(bounds.group, home) - group
            mask |= 1 << own if 0 <= own < LANES else 0
            while mask:
                first = (group + lowest_bit(mask)) * bounds.span
                mask &= mask - 1
                store(out, end, first)
                end += 1
                if bounds.span > 1:
                    for panel in range(first + 1, min(first + bounds.span, count)):
                        store(out, end, panel)
                        end += 1
    return end if threatened else at


@inlined
def remember(bounds: Bounds, batch: Batch, r: int, slot: int, upper: np.float32) -> None:
    """Store row r's new bounds. The batch must hold FAR in place of the winner at `slot`."""
    i = get(batch.row, r)
    store(bounds.upper, i, upper * UP - get(bounds.travel, slot) * DOWN)
    previous, least = -1, FAR
    for pair in range(get(batch.start, r), get(batch.start, r + 1)):
        panel = get(batch.panel, pair)
        if bounds.span == 0:
            lanes = maximum(load(batch.lower, pair * LANES), 0) + load(bounds.drift, panel * LANES)
            store(bounds.lower, i * bounds.groups + panel * LANES, lanes * DOWN)
        else:
            group = get(bounds.group, panel)
            least = minimum(get(batch.least, pair), least if group == previous else FAR)
            lower = maximum(least, 0) + get(bounds.drift, group)
            store(bounds.lower, i * bounds.groups + group, lower * DOWN)
            previous = group
