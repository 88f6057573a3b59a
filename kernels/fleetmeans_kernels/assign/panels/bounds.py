"""Pruning dense rows by the triangle inequality, after Elkan (2003), with lanes across rows.

Each row has an upper bound on the distance to its own center, and for each *group* of panels a
lower bound on the distance to any other center in it.

A bound carries the *stamp* of the pass that wrote it, and is loosened by how far the centers are
from where they were then. CenterForm wander, so that is much less than the sum of their steps
(Newling and Fleuret, 2016). When the stamps run out, all bounds are brought up to date and stamped
zero.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.panels.pack import DenseScreen, center_vector, centered_length
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.distance.margins import FAR, ROUNDING, UP, Panels
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined, kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.masks import first_bits
from fleetmeans_kernels.simd.vector import (
    at_most,
    get,
    load,
    look_up,
    maximum,
    minimum,
    multiply_add,
    reinterpret,
    root,
    splat,
    store,
    total,
)

#: A vector holds a value for each stamp.
STAMPS = LANES
#: Rows are taken a *word* at a time: as many as a mask has bits.
WORD_BITS = 6
WORD = 1 << WORD_BITS
#: The bits of a float32 that is normal, and far below every error.
_NEAR_ZERO = 1 << 24


class Bounds(NamedTuple):
    """What is known of each row's distances. Without pruning, the first three are empty."""

    upper: Array  # (n,) float32
    stamp: Array  # (n,) uint8: of `upper`
    lower: Array  # (words, groups, WORD) int32: a float32's bits, the lowest of which are its stamp
    moved: Array  # (k, STAMPS) float32: how far each center is from where it was at each stamp
    drift: Array  # (groups, STAMPS) float32: the most that any center of a group has moved
    clear: Array  # (k,) float32: a row that is nearer than this to a center is nearest to it
    home: Array  # (k,) int32: each center's group
    span: int  # panels in a group
    now: int  # this pass's stamp
    known: bool  # whether the bounds have been written


class History(NamedTuple):
    """The centers at each stamp so far."""

    travel: Array  # (stamps, k) float64: the sum of each center's steps
    centered: Array  # (stamps, k, padded d) float32, or empty: as `center_vector` gives them


@inlined
def stamped(lower: Any, now: int) -> Any:
    """Return lower bounds as they are stored: positive, rounded down and stamped."""
    bits = maximum(reinterpret(lower, np.int32), _NEAR_ZERO)
    return (bits - 2 * STAMPS) & -STAMPS | now


@inlined
def _loosen_uppers(
    bounds: Bounds, labels: Array, first: int, count: int, upper: Array, reach: Array
) -> None:
    """Write some rows' upper bounds, and the same as `reach` unless the row is in the clear."""
    for r in range(count):
        label = get(labels, first + r)
        moved = get(bounds.moved, label * STAMPS + get(bounds.stamp, first + r))
        now = (get(bounds.upper, first + r) + moved) * UP
        store(upper, r, now)
        store(reach, r, -FAR if now < get(bounds.clear, label) else now)
    if bounds.now == 0:
        for r in range(count):
            store(bounds.upper, first + r, get(upper, r))
            store(bounds.stamp, first + r, 0)


@inlined
def mark_open(
    bounds: Bounds, labels: Array, word: int, upper: Array, reach: Array, masks: Array, at: int
) -> int:
    """Write from `masks[at]` on which rows of a word must scan each group. Return their union.

    `upper` (WORD,) gets the rows' upper bounds; `reach` is scratch like it.
    """
    groups, count = len(bounds.drift), minimum(labels.size - word * WORD, WORD)
    present, union = first_bits(count), 0
    if not bounds.known:
        for r in range(0, WORD, LANES):
            store(upper, r, splat(FAR))
        for group in range(groups):
            store(masks, at + group, present)
        return present
    _loosen_uppers(bounds, labels, word * WORD, count, upper, reach)
    for group in range(groups):
        drift, mask = load(bounds.drift, group * STAMPS), 0
        for r in range(0, WORD, LANES):
            place = (word * groups + group) * WORD + r
            bits = load(bounds.lower, place)
            lower = reinterpret(bits, np.float32) - look_up(drift, bits)
            mask |= at_most(lower, load(reach, r)) << r
            if bounds.now == 0:
                store(bounds.lower, place, stamped(lower, 0))
        store(masks, at + group, mask & present)
        union |= mask
    return union & present


@inlined
def remember_upper(bounds: Bounds, i: int, upper: np.float32) -> None:
    """Store row i's upper bound."""
    store(bounds.upper, i, upper)
    store(bounds.stamp, i, bounds.now)


@inlined
def remember_lower(bounds: Bounds, i: int, group: int, lower: np.float32) -> None:
    """Store row i's lower bound for a group."""
    place = ((i >> WORD_BITS) * len(bounds.drift) + group) * WORD + (i & (WORD - 1))
    store(bounds.lower, place, stamped(lower, bounds.now))


@inlined
def _gap(centered: Array, earlier: Array, at: int) -> float:
    """Return at least the distance between two vectors."""
    even = odd = splat(np.float32(0))
    for f in range(0, centered.size, LANES):
        gap = load(centered, f) - load(earlier, at + f)
        even, odd = odd, multiply_add(gap, gap, even)
    return root(total(even + odd)) * (1 + (centered.size + 16) * ROUNDING)


@kernel
def measure_moves(
    queue: Array,
    centers: CenterArray,
    travel: Array,
    panels: Panels,
    bounds: Bounds,
    history: History,
    screen: DenseScreen,
) -> None:
    """Fill `moved` and `drift`, and enter the centers in the history. The queue counts groups."""
    (stamps, k), width = history.travel.shape, screen.centered.size
    in_use = (bounds.now if bounds.now else stamps) if bounds.known else 0
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for group in range(first, last):
            drift, size = splat(np.float32(0)), bounds.span * LANES
            for slot in range(group * size, minimum((group + 1) * size, k)):
                j = get(panels.center, slot)
                rounding = 0.0
                if history.centered.size:
                    center_vector(screen, centers.values, j, center_unit(centers, j), panels.scale)
                    rounding = 4 * ROUNDING * centered_length(screen) + 2 * get(panels.noise, 0)
                store(bounds.moved, j * STAMPS + bounds.now, 0)
                for stamp in range(in_use):
                    moved = (get(travel, j) - get(history.travel, stamp * k + j)) * panels.scale
                    if moved > 0 and history.centered.size:
                        gap = _gap(screen.centered, history.centered, (stamp * k + j) * width)
                        moved = minimum(gap + rounding, moved)
                    store(bounds.moved, j * STAMPS + stamp, moved * UP)
                drift = maximum(load(bounds.moved, j * STAMPS), drift)
                at = bounds.now * k + j
                store(history.travel, at, get(travel, j))
                for f in range(0, width if history.centered.size else 0, LANES):
                    store(history.centered, at * width + f, load(screen.centered, f))
            store(bounds.drift, group * STAMPS, drift)
