"""The int8 tile.

A vector's stand-in is `step * codes`, and its error e is the norm of what that leaves out. The dot
product of two code vectors is an exact integer, so the triangle inequality certifies the result.

Codes are stored four to an int32, a *word*. For each run of `RUN` features, a panel holds a vector
that cancels the rows' offset, and then a vector for each word of the run.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.compiler import implements, inlined
from fleetmeans_kernels.cpu import INT8_DOT, INT8_DOTS, LANES, RUN, TILE_ROWS, Limits
from fleetmeans_kernels.screen import (
    ROUNDING,
    TINY,
    Batch,
    Panels,
    rough_lower_bounds,
)
from fleetmeans_kernels.screen_dense import (
    ERROR,
    FACTS,
    SQUARE,
    STEP,
    Int8Screen,
    listed,
    pack_center,
    pack_row,
    slack,
    tile,
)
from fleetmeans_kernels.vector import (
    convert,
    get,
    largest,
    load,
    magnitude,
    maximum,
    multiply_add,
    nearest_integer,
    root,
    run_dots,
    splat,
    store,
    store_bytes,
    total,
)

#: 127 * 127 * d must fit an int32.
MAX_FEATURES = 1 << 16
WORDS = RUN // 4
RUN_DEPTH = WORDS + 1

_DOT = INT8_DOT or INT8_DOTS[0]  # without an instruction, nothing here is ever compiled
_ROW_LIMITS, _CENTER_LIMITS = _DOT.rows, _DOT.centers
#: The instructions take one operand unsigned, so the rows' codes are stored plus this.
_OFFSET = 128
_SHORT_SUMS = _DOT.sum_bits == 16
#: A 16-bit lane sums the first two codes of each word, and its neighbor the other two.
_FIRST_HALF = np.tile(np.array([1, 1, 0, 0], np.float32), LANES // 4)
_EVEN = np.tile(np.array([1, 0], np.float32), LANES // 2)
#: Rounding 16 codes adds at most sqrt(16) / 2 to their norm, and 1 to a pair. The rest covers
#: float32.
_ROUNDED_NORM, _ROUNDED_PAIR = 2.01, 1.01


@inlined
def _step(screen: Int8Screen, limits: Limits) -> np.float32:
    """Return the least step at which the codes of `centered` keep within the limits."""
    tops = pairs = splat(np.float32(0))
    half_run = np.float32(0)
    for f in range(0, screen.origin.size, RUN):
        a, b = load(screen.centered, f), load(screen.centered, f + LANES)
        tops = maximum(maximum(magnitude(a), magnitude(b)), tops)
        if _SHORT_SUMS:
            next_a, next_b = load(screen.centered, f + 1), load(screen.centered, f + LANES + 1)
            pairs = maximum(maximum(magnitude(a + next_a), magnitude(b + next_b)), pairs)
            squares = multiply_add(a, a, b * b)
            first = squares * load(_FIRST_HALF, 0)
            half_run = maximum(maximum(total(first), total(squares - first)), half_run)
    step = maximum(largest(tops) / limits.code, root(half_run) / (limits.half_run - _ROUNDED_NORM))
    step = maximum(largest(pairs * load(_EVEN, 0)) / (limits.pair - _ROUNDED_PAIR), step)
    return np.float32(maximum(step, TINY))


@inlined
def _quantize(screen: Int8Screen, place: int, limits: Limits, offset: int) -> tuple[Any, Any, Any]:
    """Write the codes of `centered` to a place. Return its step, square and error."""
    step, width = _step(screen, limits), screen.packed.shape[1]
    inverse = np.float32(1) / step
    squares = residues = splat(np.float32(0))
    for word in range(0, width, LANES // 4):
        values = load(screen.centered, 4 * word)
        codes = nearest_integer(values * inverse)
        store_bytes(screen.packed, place * width + word, convert(codes, np.int32) + offset)
        residue = multiply_add(codes, -step, values)
        squares, residues = (
            multiply_add(codes, codes, squares),
            multiply_add(residue, residue, residues),
        )
    square = total(squares) * step * step
    # The sum of the residues has rounded, and so have the values, on their way to float32.
    error = root(total(residues)) * 1.001 + 4 * ROUNDING * root(square) + TINY
    return step, square, error


@implements(pack_row, Int8Screen)
def _pack_row(screen: Int8Screen, place: int) -> None:
    step, square, error = _quantize(screen, place, _ROW_LIMITS, _OFFSET)
    store(screen.facts, place * FACTS + STEP, step)
    store(screen.facts, place * FACTS + SQUARE, square)
    store(screen.facts, place * FACTS + ERROR, error)


@inlined
def _pair_sums(word: int) -> int:
    """Add a word's codes, each plus 128, in pairs: the first two in the low half of the result."""
    raised = word ^ 0x80808080
    return (raised & 0x00FF00FF) + (raised >> 8 & 0x00FF00FF)


@implements(pack_center, Int8Screen)
def _pack_center(screen: Int8Screen, panels: Panels, slot: int) -> None:
    step, square, error = _quantize(screen, screen.spare, _CENTER_LIMITS, 0)
    store(screen.steps, slot, step)
    store(panels.square, slot, square)
    store(panels.error, slot, error + get(panels.noise, 0))
    width = screen.packed.shape[1]
    at = slot // LANES * screen.panels.shape[1] * LANES + slot % LANES
    for run in range(screen.spare * width, (screen.spare + 1) * width, WORDS):
        pairs = 0  # the sums of the first and of the last two codes of the words, 16 bits apart
        for word in range(WORDS):
            codes = get(screen.packed, run + word)
            store(screen.panels, at + (1 + word) * LANES, codes)
            pairs += _pair_sums(codes)
        first, second = (
            -_OFFSET * ((pairs & 0xFFFF) - 2 * WORDS * 128),
            -_OFFSET * ((pairs >> 16) - 2 * WORDS * 128),
        )
        store(screen.panels, at, second << 16 | first & 0xFFFF if _SHORT_SUMS else first + second)
        at += RUN_DEPTH * LANES


@implements(slack, Int8Screen)
def _slack(screen: Int8Screen) -> float:
    """Allow, twice over, a rounding for each term of a lane's sum of squares and 16 more."""
    return 2 * ROUNDING * (screen.origin.size / LANES + 16)


@inlined
def tile_dots(screen: Int8Screen, rows: tuple[int, int, int, int], panel: int) -> tuple[Any, ...]:
    """Return the dot products of four packed rows, given by their offsets, with a panel."""
    depth = panel * screen.panels.shape[1]
    for r in range(TILE_ROWS):
        store(screen.dots, r * LANES, splat(np.int32(0)))
    for run in range(0, screen.packed.shape[1], WORDS):
        offsets = rows[0] + run, rows[1] + run, rows[2] + run, rows[3] + run
        runs = run_dots(screen.packed, offsets, screen.panels, depth * LANES)
        # The registers are full, and LLVM's own spills are not aligned.
        store(screen.dots, 0, load(screen.dots, 0) + runs[0])
        store(screen.dots, LANES, load(screen.dots, LANES) + runs[1])
        store(screen.dots, 2 * LANES, load(screen.dots, 2 * LANES) + runs[2])
        store(screen.dots, 3 * LANES, load(screen.dots, 3 * LANES) + runs[3])
        depth += RUN_DEPTH
    dots = screen.dots
    return load(dots, 0), load(dots, LANES), load(dots, 2 * LANES), load(dots, 3 * LANES)


@implements(tile, Int8Screen)
def _tile(screen: Int8Screen, panels: Panels, batch: Batch, panel: int, at: int) -> None:
    r0, row0, out0 = listed(screen, at)
    r1, row1, out1 = listed(screen, at + 1)
    r2, row2, out2 = listed(screen, at + 2)
    r3, row3, out3 = listed(screen, at + 3)
    dot0, dot1, dot2, dot3 = tile_dots(screen, (row0, row1, row2, row3), panel)
    _write_bounds(dot0, screen, panels, panel * LANES, batch, r0, out0)
    _write_bounds(dot1, screen, panels, panel * LANES, batch, r1, out1)
    _write_bounds(dot2, screen, panels, panel * LANES, batch, r2, out2)
    _write_bounds(dot3, screen, panels, panel * LANES, batch, r3, out3)


@inlined
def _write_bounds(
    dots: Any, screen: Int8Screen, panels: Panels, slot: int, batch: Batch, r: int, out: int
) -> None:
    squares = (load(panels.square, slot) + get(batch.square, r)) * (1 - slack(screen))
    steps = load(screen.steps, slot) * (np.float32(-2) * get(screen.step, r))
    estimates = multiply_add(convert(dots, np.float32), steps, squares)
    store(batch.lower, out, rough_lower_bounds(estimates, panels, slot, batch, r))
