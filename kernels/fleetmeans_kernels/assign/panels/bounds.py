"""Pruning dense rows by the triangle inequality, after Elkan (2003), with lanes across rows.

Each row has an upper bound on the distance to its own center, and for each *group* of panels a
lower bound on the distance to any other center in it.

A bound carries the *stamp* of the pass that wrote it, and is loosened by how far the centers have
traveled since. So a row that needs no scan costs no write. When the stamps run out, all bounds are
brought up to date and stamped zero.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.distance.margins import FAR, UP
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.simd.masks import first_bits
from fleetmeans_kernels.simd.vector import (
    at_most,
    convert,
    get,
    load,
    look_up,
    maximum,
    minimum,
    reinterpret,
    splat,
    store,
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
    past: Array  # (k, STAMPS) float64: how far each center had traveled at each stamp
    moved: Array  # (k, STAMPS) float32: how far it has traveled since, in the screen's units
    drift: Array  # (groups, STAMPS) float32: the most of that for any center of a group
    home: Array  # (k,) int32: each center's group
    span: int  # panels in a group
    passes: Array  # (1,) int64: how many have begun


@inlined
def is_known(bounds: Bounds) -> bool:
    """Tell whether an earlier pass has written the bounds."""
    return get(bounds.passes, 0) > 1


@inlined
def _now(bounds: Bounds) -> int:
    """Return this pass's stamp."""
    return (get(bounds.passes, 0) - 1) & (STAMPS - 1)


@inlined
def stamped(lower: Any, now: int) -> Any:
    """Return lower bounds as they are stored: positive, rounded down and stamped."""
    bits = maximum(reinterpret(lower, np.int32), _NEAR_ZERO)
    return (bits - 2 * STAMPS) & -STAMPS | now


@inlined
def _loosen_uppers(bounds: Bounds, labels: Array, first: int, count: int, upper: Array) -> None:
    """Write some rows' upper bounds as they are now."""
    for r in range(count):
        moved = get(bounds.moved, get(labels, first + r) * STAMPS + get(bounds.stamp, first + r))
        store(upper, r, (get(bounds.upper, first + r) + moved) * UP)
    if _now(bounds) == 0:
        for r in range(count):
            store(bounds.upper, first + r, get(upper, r))
            store(bounds.stamp, first + r, 0)


@inlined
def mark_open(bounds: Bounds, labels: Array, word: int, upper: Array, masks: Array, at: int) -> int:
    """Write from `masks[at]` on which rows of a word must scan each group. Return their union.

    `upper` (WORD,) gets the rows' upper bounds.
    """
    groups, count = len(bounds.drift), minimum(labels.size - word * WORD, WORD)
    present, union = first_bits(count), 0
    if not is_known(bounds):
        for r in range(0, WORD, LANES):
            store(upper, r, splat(FAR))
        for group in range(groups):
            store(masks, at + group, present)
        return present
    _loosen_uppers(bounds, labels, word * WORD, count, upper)
    restamps = _now(bounds) == 0
    for group in range(groups):
        drift, mask = load(bounds.drift, group * STAMPS), 0
        for r in range(0, WORD, LANES):
            place = (word * groups + group) * WORD + r
            bits = load(bounds.lower, place)
            lower = reinterpret(bits, np.float32) - look_up(drift, bits)
            mask |= at_most(lower, load(upper, r)) << r
            if restamps:
                store(bounds.lower, place, stamped(lower, 0))
        store(masks, at + group, mask & present)
        union |= mask
    return union & present


@inlined
def remember_upper(bounds: Bounds, i: int, upper: np.float32) -> None:
    """Store row i's upper bound."""
    store(bounds.upper, i, upper)
    store(bounds.stamp, i, _now(bounds))


@inlined
def remember_lower(bounds: Bounds, i: int, group: int, lower: np.float32) -> None:
    """Store row i's lower bound for a group."""
    place = ((i >> WORD_BITS) * len(bounds.drift) + group) * WORD + (i & (WORD - 1))
    store(bounds.lower, place, stamped(lower, _now(bounds)))


@kernel
def begin_pass(travel: Array, scale: float, bounds: Bounds) -> None:
    """Take the next stamp, and fill `moved` and `drift` from the centers' travel."""
    bounds.passes[0] += 1
    for group in range(len(bounds.drift)):
        store(bounds.drift, group * STAMPS, splat(np.float32(0)))
    for j in range(travel.size):
        moved = convert((get(travel, j) - load(bounds.past, j * STAMPS)) * (scale * UP), np.float32)
        at = get(bounds.home, j) * STAMPS
        store(bounds.moved, j * STAMPS, moved)
        store(bounds.drift, at, maximum(moved, load(bounds.drift, at)))
        store(bounds.past, j * STAMPS + _now(bounds), get(travel, j))
