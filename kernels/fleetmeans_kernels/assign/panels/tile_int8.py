"""The int8 tile.

For each run of `RUN` features, a panel holds a vector that cancels the rows' offset, and then the
run's words, as `add_dots` reads them.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.panels.pack import (
    Int8Screen,
    estimates,
    pack_center,
    pack_row,
    prefetch_rows,
    tile,
    tile_rows,
)
from fleetmeans_kernels.assign.stand_ins import (
    BUNDLE,
    CENTER_LIMITS,
    FACTS,
    OFFSET,
    ROW_LIMITS,
    SHORT_SUMS,
    SQUARE,
    STEP,
    WORDS,
    cancellation,
    int8_step,
    store_row_facts,
    write_int8,
)
from fleetmeans_kernels.distance.margins import Panels
from fleetmeans_kernels.runtime.cpu import (
    LANES,
    LIST_AHEAD,
    TILE_ROWS,
)
from fleetmeans_kernels.runtime.jit import Array, implements, inlined
from fleetmeans_kernels.simd.vector import (
    add_dots,
    convert,
    get,
    load,
    multiply_add,
    no_dots,
    splat,
    store,
    whole_dots,
)

RUN_DEPTH = WORDS + 1


@implements(pack_row, Int8Screen)
def _pack_row(screen: Int8Screen, place: int, values: Array, coming: int) -> None:
    step, word = int8_step(screen.centered, 0, ROW_LIMITS), place * screen.packed.shape[1]
    square, error = write_int8(
        screen.centered, 0, step, OFFSET, screen.packed, word, values, coming
    )
    store_row_facts(screen.facts, place, step, square, error)


@implements(pack_center, Int8Screen)
def _pack_center(screen: Int8Screen, panels: Panels, slot: int) -> None:
    width, lane, centered = screen.packed.shape[1], slot % LANES, screen.centered
    codes, at = screen.spare * width, slot // LANES * screen.panels.shape[1] * LANES
    step = int8_step(centered, 0, CENTER_LIMITS)
    square, error = write_int8(centered, 0, step, 0, screen.packed, codes, centered, 0)
    store(screen.steps, slot, step)
    store(panels.square, slot, square)
    store(panels.error, slot, error + get(panels.noise, 0))
    for run in range(codes, codes + width, WORDS):
        for word in range(WORDS):
            place = (word // BUNDLE * LANES + lane) * BUNDLE + word % BUNDLE
            store(screen.panels, at + LANES + place, get(screen.packed, run + word))
        store(screen.panels, at + lane, cancellation(screen.packed, run))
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


implements(tile, Int8Screen)(_tile_with_short_sums if SHORT_SUMS else _tile)
