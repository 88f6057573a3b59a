"""Pruning by the triangle inequality, after Elkan (2003), a vector at a time.

Each row has an upper bound on the distance to its own center, and for each *group* of slots a lower
bound on the distance to any other center in it. A group is one center, one panel or several.

Bounds loosen by how far the centers travel. They are stored with the travel so far folded in, so
that a settled row costs a read and no write: now, upper + travel[slot] and lower - drift[group].
Most rows cost less still: a `clock` adds up how much any row's margin can have shrunk, and a row
is not looked at until it is `due`.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.compiler import Array, inlined, kernel
from fleetmeans_kernels.cpu import LANE_BITS, LANES
from fleetmeans_kernels.rows import AHEAD
from fleetmeans_kernels.screen import DOWN, FAR, UP, Batch, Panels, first_lanes, slot_of
from fleetmeans_kernels.vector import (
    at_most,
    get,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    smallest,
    splat,
    store,
)


class Bounds(NamedTuple):
    """What is known of each row's distances. The arrays can be read a vector past the end."""

    upper: Array  # (n,) float32
    lower: Array  # (n * groups,) float32
    due: Array  # (n,) float32: the clock's reading until which the label is certain
    clock: Array  # (1,) float32
    travel: Array  # (slots,) float32: how far each center has come
    drift: Array  # float32: the same for each group's fastest center; NaN up to a whole vector
    gaps: Array  # (k * groups,) float32, or empty: from each center to the others of each group
    group: Array  # (panels,) int32: the group of each panel
    groups: int  # zero if nothing is pruned
    span: int  # panels in a group, or zero if each center is a group
    known: bool  # whether `upper` and `lower` have been written


@inlined
def _upper_now(bounds: Bounds, panels: Panels, i: int, label: int) -> np.float32:
    return get(bounds.upper, i) + get(bounds.travel, get(panels.slot, label))


@inlined
def _lower_now(bounds: Bounds, i: int, label: int, upper: np.float32, group: int) -> Any:
    """Return row i's lower bounds for a vector of groups; NaN past the last."""
    lower = load(bounds.lower, i * bounds.groups + group) - load(bounds.drift, group)
    if bounds.gaps.size:  # a center far from the row's own center is far from the row
        return maximum(load(bounds.gaps, label * bounds.groups + group) - upper, lower)
    return lower


@inlined
def list_unsettled(
    bounds: Bounds, panels: Panels, labels: Array, first: int, last: int, out: Array, at: int
) -> int:
    """Append the rows whose label the bounds do not prove to `out[:at]`; return its end."""
    if not bounds.known:
        for i in range(first, last):
            store(out, at + i - first, i)
        return at + last - first
    clock, end = get(bounds.clock, 0), at
    for base in range(first, last, LANES):
        mask = at_most(load(bounds.due, base), clock) & first_lanes(last - base)
        while mask:
            i = base + lowest_bit(mask)
            mask &= mask - 1
            store(out, end, i)
            end += 1
    for listed in range(at, end):
        i = get(out, listed)
        coming = get(out, minimum(listed + AHEAD, end - 1)) * bounds.groups
        label = get(labels, i)
        upper, least = _upper_now(bounds, panels, i, label), splat(FAR)
        for group in range(0, bounds.groups, LANES):
            prefetch(bounds.lower, coming + group)
            least = minimum(_lower_now(bounds, i, label, upper, group), least)
        margin = smallest(least) - upper
        store(bounds.due, i, (clock + margin) * DOWN)
        store(out, at, i)
        at += margin <= 0
    return at


@inlined
def list_panels(bounds: Bounds, panels: Panels, i: int, label: int, out: Array, end: int) -> int:
    """Append the panels that an unsettled row must scan to `out[:end]`, in order; return its end.

    These are whole groups, and include the row's own center.
    """
    count = bounds.group.size
    if not bounds.known or count == 1:
        for panel in range(count):
            store(out, end + panel, panel)
        return end + count
    upper, home = _upper_now(bounds, panels, i, label), get(panels.slot, label) >> LANE_BITS
    for group in range(0, bounds.groups, LANES):
        mask = at_most(_lower_now(bounds, i, label, upper, group), upper)
        if bounds.span == 0:
            store(out, end, group >> LANE_BITS)
            end += (mask != 0) | (group >> LANE_BITS == home)
            continue
        own = get(bounds.group, home) - group
        mask |= (own >> LANE_BITS == 0) << (own & (LANES - 1))
        while mask:
            first = (group + lowest_bit(mask)) * bounds.span
            mask &= mask - 1
            store(out, end, first)
            end += 1
            if bounds.span > 1:
                for panel in range(first + 1, minimum(first + bounds.span, count)):
                    store(out, end, panel)
                    end += 1
    return end


@inlined
def remember(bounds: Bounds, batch: Batch, r: int) -> None:
    """Store row r's new bounds. The batch must hold FAR in place of the winner."""
    i = get(batch.row, r)
    travel = get(bounds.travel, slot_of(batch, get(batch.best, r)))
    store(bounds.upper, i, get(batch.upper, r) * UP - travel * DOWN)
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


@inlined
def _advance(totals: Array, at: int, step: float) -> None:
    """Add a step to a float32 total, never by less than the step."""
    if step > 0:
        store(totals, at, (get(totals, at) + step) * UP)


@kernel
def loosen(bounds: Bounds, panels: Panels, steps: Array) -> None:
    """Account for each center having moved by its step, in the rows' units."""
    size, fastest, overall = maximum(bounds.span * LANES, 1), 0.0, 0.0
    for slot in range(steps.size):
        step = get(steps, get(panels.center, slot)) * panels.scale
        _advance(bounds.travel, slot, step)
        fastest, overall = maximum(step, fastest), maximum(step, overall)
        if (slot + 1) % size == 0 or slot + 1 == steps.size:
            _advance(bounds.drift, slot // size, fastest)
            fastest = 0.0
    _advance(bounds.clock, 0, 2 * overall)
