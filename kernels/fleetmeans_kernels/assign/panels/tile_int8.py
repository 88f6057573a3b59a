"""The int8 tile.

A vector's stand-in is `step * codes`, and its error e is the norm of what that leaves out. The dot
product of two code vectors is an exact integer, so the triangle inequality certifies the result.

Codes are stored four to an int32, a *word*. For each run of `RUN` features, a panel holds a vector
that cancels the rows' offset, and then the run's words, as `add_dots` reads them.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.panels.pack import (
    ERROR,
    FACTS,
    SQUARE,
    STEP,
    Int8Screen,
    estimates,
    pack_center,
    pack_row,
    prefetch_rows,
    tile,
    tile_rows,
)
from fleetmeans_kernels.distance.margins import ROUNDING, TINY, Panels
from fleetmeans_kernels.runtime.cpu import (
    AVX512_VNNI,
    INT8_DOT,
    LANES,
    LIST_AHEAD,
    RUN,
    TILE_ROWS,
    Limits,
)
from fleetmeans_kernels.runtime.jit import Array, implements, inlined
from fleetmeans_kernels.simd.vector import (
    add_dots,
    convert,
    get,
    lane_of,
    largest,
    load,
    magnitude,
    maximum,
    multiply_add,
    nearest_integer,
    no_dots,
    per_line,
    prefetch,
    root,
    splat,
    store,
    store_bytes,
    total,
    total_by_quad,
    whole_dots,
)

#: 127 * 127 * d must fit an int32.
MAX_FEATURES = 1 << 16
WORDS = RUN // 4
RUN_DEPTH = WORDS + 1

_DOT = INT8_DOT or AVX512_VNNI  # without an instruction, nothing here is ever compiled
_ROW_LIMITS, _CENTER_LIMITS = _DOT.rows, _DOT.centers
_OFFSET, _SHORT_SUMS, _BUNDLE = _DOT.offset, _DOT.sum_bits == 16, _DOT.bundle
_EVEN = np.tile(np.array([1, 0], np.float32), LANES // 2)
#: Rounding 16 codes adds at most sqrt(16) / 2 to their norm, and 1 to a pair. The rest covers
#: float32.
_ROUNDED_NORM, _ROUNDED_PAIR = 2.01, 1.01
#: An estimate is off by five roundings of |x|^2 + |c|^2, so its root by this share of |x| + |c|.
_CANCELLATION = (5.1 * ROUNDING) ** 0.5


@inlined
def _step(screen: Int8Screen, limits: Limits) -> np.float32:
    """Return the least step at which the codes of `centered` keep within the limits."""
    tops = pairs = splat(np.float32(0))
    half_run = np.float32(0)
    for f in range(0, screen.origin.size, RUN):
        a, b = load(screen.centered, f), load(screen.centered, f + LANES)
        tops = maximum(maximum(magnitude(a), magnitude(b)), tops)
        if limits.pair < 2 * limits.code:
            next_a, next_b = load(screen.centered, f + 1), load(screen.centered, f + LANES + 1)
            pairs = maximum(maximum(magnitude(a + next_a), magnitude(b + next_b)), pairs)
        if _SHORT_SUMS:  # a 16-bit lane sums the first two codes of each word, or the other two
            squares = total_by_quad(multiply_add(a, a, b * b))
            first = lane_of(squares, 0) + lane_of(squares, 1)
            half_run = maximum(maximum(first, lane_of(squares, 2) + lane_of(squares, 3)), half_run)
    step = maximum(largest(tops) / limits.code, root(half_run) / (limits.half_run - _ROUNDED_NORM))
    step = maximum(largest(pairs * load(_EVEN, 0)) / (limits.pair - _ROUNDED_PAIR), step)
    return np.float32(maximum(step, TINY))


@inlined
def _quantize(
    screen: Int8Screen, place: int, limits: Limits, offset: int, later: Array, coming: int
) -> tuple[Any, Any, Any]:
    """Write the codes of `centered` to a place. Return its step, square and error.

    Memory would be idle meanwhile, so this asks for as many values from `later[coming]` on.
    """
    step, width = _step(screen, limits), screen.packed.shape[1]
    inverse = np.float32(1) / step
    squares, residues = splat(np.int32(0)), splat(np.float32(0))
    for word in range(0, width, LANES // 4):
        for f in range(0, LANES, per_line(later)):
            prefetch(later, coming + 4 * word + f)
        values = load(screen.centered, 4 * word)
        codes = nearest_integer(values * inverse)
        store_bytes(screen.packed, place * width + word, convert(codes, np.int32) + offset)
        residue = multiply_add(codes, -step, values)
        squares += convert(codes * codes, np.int32)
        residues = multiply_add(residue, residue, residues)
    square = total(convert(squares, np.float64)) * step * step
    # The sum of the residues has rounded, and so have the values, on their way to float32.
    error = root(total(residues)) * 1.001 + (4 * ROUNDING + _CANCELLATION) * root(square) + TINY
    return step, square, error


@implements(pack_row, Int8Screen)
def _pack_row(screen: Int8Screen, place: int, values: Array, coming: int) -> None:
    step, square, error = _quantize(screen, place, _ROW_LIMITS, _OFFSET, values, coming)
    store(screen.facts, place * FACTS + STEP, -2 * step)
    store(screen.facts, place * FACTS + SQUARE, square)
    store(screen.facts, place * FACTS + ERROR, error)


@inlined
def _pair_sums(word: int) -> int:
    """Add a word's codes, each plus 128, in pairs: the first two in the low half of the result."""
    raised = word ^ 0x80808080
    return (raised & 0x00FF00FF) + (raised >> 8 & 0x00FF00FF)


@implements(pack_center, Int8Screen)
def _pack_center(screen: Int8Screen, panels: Panels, slot: int) -> None:
    step, square, error = _quantize(screen, screen.spare, _CENTER_LIMITS, 0, screen.centered, 0)
    store(screen.steps, slot, step)
    store(panels.square, slot, square)
    store(panels.error, slot, error + get(panels.noise, 0))
    width, lane = screen.packed.shape[1], slot % LANES
    at = slot // LANES * screen.panels.shape[1] * LANES
    for run in range(screen.spare * width, (screen.spare + 1) * width, WORDS):
        pairs = 0  # the sums of the first and of the last two codes of the words, 16 bits apart
        for word in range(WORDS):
            codes = get(screen.packed, run + word)
            place = (word // _BUNDLE * LANES + lane) * _BUNDLE + word % _BUNDLE
            store(screen.panels, at + LANES + place, codes)
            pairs += _pair_sums(codes)
        first, second = (
            -_OFFSET * ((pairs & 0xFFFF) - 2 * WORDS * 128),
            -_OFFSET * ((pairs >> 16) - 2 * WORDS * 128),
        )
        cancel = second << 16 | first & 0xFFFF if _SHORT_SUMS else first + second
        store(screen.panels, at + lane, cancel)
        at += RUN_DEPTH * LANES


@implements(estimates, Int8Screen)
def _estimates(screen: Int8Screen, sums: Any, steps: Any, squares: Any, place: int) -> Any:
    steps *= get(screen.facts, place * FACTS + STEP)
    squares += get(screen.facts, place * FACTS + SQUARE)
    return multiply_add(convert(sums, np.float32), steps, squares)


@inlined
def _add_run(screen: Int8Screen, dots: Any, rows: Any, coming: Any, run: int, depth: int) -> Any:
    """Add a run of a tile's rows to their dot products, and ask for that of the `coming` ones."""
    prefetch_rows(screen, coming, run)
    offsets = rows[0] + run, rows[1] + run, rows[2] + run, rows[3] + run
    return add_dots(dots, screen.packed, offsets, screen.panels, (depth + 1) * LANES)


def _tile(screen: Int8Screen, panel: int, at: int, out: int) -> None:
    rows, coming = tile_rows(screen, at), tile_rows(screen, at + LIST_AHEAD)
    depth, cancel = panel * screen.panels.shape[1], splat(np.int32(0))
    dots = no_dots(), no_dots(), no_dots(), no_dots()
    for run in range(0, screen.packed.shape[1], WORDS):
        cancel += load(screen.panels, depth * LANES)
        dots = _add_run(screen, dots, rows, coming, run, depth)
        depth += RUN_DEPTH
    for r in range(TILE_ROWS):
        store(screen.sums, out + r * LANES, whole_dots(dots[r]) + cancel)


def _tile_with_short_sums(screen: Int8Screen, panel: int, at: int, out: int) -> None:
    """Widen after each run, into memory: the registers are full, and LLVM's spills not aligned."""
    rows, coming = tile_rows(screen, at), tile_rows(screen, at + LIST_AHEAD)
    depth = panel * screen.panels.shape[1]
    for r in range(TILE_ROWS):
        store(screen.sums, out + r * LANES, splat(np.int32(0)))
    for run in range(0, screen.packed.shape[1], WORDS):
        cancel = load(screen.panels, depth * LANES)
        dots = _add_run(screen, (cancel, cancel, cancel, cancel), rows, coming, run, depth)
        for r in range(TILE_ROWS):
            place = out + r * LANES
            store(screen.sums, place, load(screen.sums, place) + whole_dots(dots[r]))
        depth += RUN_DEPTH


implements(tile, Int8Screen)(_tile_with_short_sums if _SHORT_SUMS else _tile)
