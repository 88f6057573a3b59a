"""Where the last update has changed sparse centers, term by term.

An update scales a center as a whole, and changes the few terms of the rows that have joined or left
it: c' = (1 + growth) (c + e). Center j is in *band* j % LANES. For each term and band, the greatest
rise and the greatest fall in e are noted.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits

#: A change of less than this share of a value is rounding, and is not noted.
UNNOTED = 2.0**-22
#: Where a term's rises and its falls start in its line.
RISES = 0
FALLS = LANES


class TermChanges(NamedTuple):
    """The notes of one update, in the screens' units. If `noted` is empty, none are taken."""

    noted: Array  # (d,) uint8: whether a term has changed. Otherwise its line is stale
    bits: Array  # int64: the same, 64 to a word, which stays in the cache
    lines: Array  # (d, 2 * LANES) uint16: the upper halves of float32, rounded up
    units: Array  # (2, stride) float64: what the new and the old value count for in e
    growth: Array  # (k,) float64
    updates: Array  # (1,) int64: how many there have been since the rows were last labeled


@inlined
def note(changes: TermChanges, term: int, j: int, old: float, new: float) -> None:
    """Note how a term's value has changed in center j."""
    before = old * vector.get(changes.units, changes.units.shape[1] + j)
    change = new * vector.get(changes.units, j) - before
    if abs(change) > abs(before) * UNNOTED:
        if not vector.get(changes.noted, term):
            vector.store(changes.noted, term, 1)
            vector.store(changes.lines, 2 * LANES * term, vector.wider(vector.splat(np.int32(0))))
        at = 2 * LANES * term + (RISES if change > 0 else FALLS) + (j & (LANES - 1))
        half = (
            vector.reinterpret(np.float32(vector.minimum(abs(change), 2.0**60)), np.int32) >> 16
        ) + 2
        vector.store(changes.lines, at, vector.maximum(vector.get(changes.lines, at), half))


@inlined
def note_quad(changes: TermChanges, term: int, j: int, old: Any, new: Any) -> None:
    """Do that for `QUAD` centers from j on."""
    before = old * vector.load_quad(changes.units, changes.units.shape[1] + j)
    change = new * vector.load_quad(changes.units, j) - before
    mask = ~vector.at_most(
        vector.magnitude(change), vector.magnitude(before) * UNNOTED
    ) & first_bits(QUAD)
    while mask:
        lane = vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        note(changes, term, j + lane, vector.lane_of(old, lane), vector.lane_of(new, lane))


@inlined
def pack_flags(changes: TermChanges) -> None:
    """Fill `bits`."""
    for word in range(changes.bits.size):
        vector.store(
            changes.bits, word, vector.differs(vector.load_line(changes.noted, 64 * word), 0)
        )


@inlined
def is_noted(changes: TermChanges, term: int) -> int:
    """Return one if a term has changed, and else zero."""
    return vector.get(changes.bits, term >> 6) >> (term & 63) & 1


@inlined
def load_changes(changes: TermChanges, at: int) -> Any:
    """Read half a line as float32."""
    return vector.reinterpret(
        vector.convert(vector.load(changes.lines, at), np.int32) * 65536, np.float32
    )
