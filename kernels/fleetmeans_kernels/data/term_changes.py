"""Where the last update has changed sparse centers, term by term.

An update scales a center as a whole, and changes the few terms of the rows that have joined or left
it: c' = (1 + growth) (c + e). Center j is in *band* j % LANES. For each term and band, the greatest
rise and the greatest fall in e are recorded. These *notes* let a row loosen its bounds only by the
changes in its own terms.
"""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.runtime.cpu import LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits

#: A change of less than this share of a value is rounding, and is not noted.
UNNOTED = 2.0**-22
#: Where the rises of the bands start in a term's line.
RISES = 0
#: Where their falls start.
FALLS = LANES
#: The values in a term's line.
LINE_VALUES = 2 * LANES
#: The flags in a word of `TermChanges.bits`.
WORD_FLAGS = 64
#: The binary logarithm of WORD_FLAGS.
_WORD_SHIFT = 6
#: The low bits of a float32 that a note leaves out.
_DROPPED_BITS = 16
#: Units in the last kept bit that are added to a note, to make up for all its rounding.
_ROUND_UP = 2
#: A change is capped at this size, which is beyond any that can matter, so that it stays finite.
_LARGEST_CHANGE = 2.0**60


class TermChanges(NamedTuple):
    """The notes of one update, in the screens' units. If `noted` is empty, none are taken.

    For a center's stored values v before the update and v' after it, e = new_unit v' - old_unit v.
    The two units include the table's scale, which gives the screens' units. `stride` is k with
    padding.
    """

    noted: Array  # (d,) uint8: whether a term has changed. If not, its line is left from earlier
    bits: Array  # int64: the flags of `noted`, WORD_FLAGS to a word, so that they stay in the cache
    lines: Array  # (d, LINE_VALUES) uint16: sizes of changes, as upper halves of float32
    new_unit: Array  # (stride,) float64
    old_unit: Array  # (stride,) float64
    growth: Array  # (k,) float64
    updates: Array  # (1,) int64: how many there have been since the rows were last labeled


@inlined
def note(changes: TermChanges, term: int, j: int, old: float, new: float) -> None:
    """Note that center j's stored value for a term has gone from `old` to `new`."""
    before = old * vector.get(changes.old_unit, j)
    change = new * vector.get(changes.new_unit, j) - before
    if abs(change) > abs(before) * UNNOTED:
        line = LINE_VALUES * term
        if not vector.get(changes.noted, term):  # its first note in this update
            vector.store(changes.noted, term, 1)
            # Clear the term's line. `wider` gives a vector of 2 * LANES zeros.
            vector.store(changes.lines, line, vector.wider(vector.splat(np.int32(0))))
        band = j & (LANES - 1)
        at = line + (RISES if change > 0 else FALLS) + band
        size = np.float32(vector.minimum(abs(change), _LARGEST_CHANGE))
        # The bits of positive floats are ordered as the floats are.
        half = (vector.reinterpret(size, np.int32) >> _DROPPED_BITS) + _ROUND_UP
        vector.store(changes.lines, at, vector.maximum(vector.get(changes.lines, at), half))


@inlined
def note_quad(changes: TermChanges, term: int, j: int, old: Any, new: Any) -> None:
    """Note the changes of a term in the QUAD (four) centers from j on.

    `old` and `new` are vectors of their stored values.
    """
    before = old * vector.load_quad(changes.old_unit, j)
    change = new * vector.load_quad(changes.new_unit, j) - before
    too_small = vector.at_most(vector.magnitude(change), vector.magnitude(before) * UNNOTED)
    mask = ~too_small & first_bits(QUAD)
    while mask:
        lane = vector.lowest_bit(mask)
        mask &= mask - 1
        note(changes, term, j + lane, vector.lane_of(old, lane), vector.lane_of(new, lane))


@inlined
def pack_flags(changes: TermChanges) -> None:
    """Fill `changes.bits` from `changes.noted`."""
    for word in range(changes.bits.size):
        flags = vector.load_line(changes.noted, WORD_FLAGS * word)  # a cache line: 64 flags
        vector.store(changes.bits, word, vector.differs(flags, 0))


@inlined
def is_noted(changes: TermChanges, term: int) -> int:
    """Return one if a term has changed, and else zero. `pack_flags` must have run."""
    word = vector.get(changes.bits, term >> _WORD_SHIFT)
    return (word >> (term & (WORD_FLAGS - 1))) & 1


@inlined
def load_changes(changes: TermChanges, at: int) -> Any:
    """Return the LANES notes from offset `at` on, a term's rises or its falls, as float32."""
    halves = vector.convert(vector.load(changes.lines, at), np.int32)
    return vector.reinterpret(halves * (1 << _DROPPED_BITS), np.float32)
