"""What the dense tiles share: packed rows and centers, and the bounds that a tile gives."""

from typing import Any, NamedTuple

import numpy as np

from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS, center_vector
from fleetmeans_kernels.data.centers import CenterArray, center_unit
from fleetmeans_kernels.data.rows import DenseRows, source, unit
from fleetmeans_kernels.distance.margins import Panels
from fleetmeans_kernels.runtime.cpu import LANES, LIST_AHEAD, TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array, generic, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import (
    get,
    load,
    maximum,
    multiply_add,
    prefetch,
    quick_root,
    root,
    splat,
    store,
    total,
)

#: A tile may look this far past the end of its list.
LIST_PADDING = LIST_AHEAD + TILE_ROWS


class DenseScreen(NamedTuple):
    """Packed rows and centers, shared by all threads, and one thread's scratch.

    The first `kept` rows are packed on first use and stay. Later rows do not fit in memory, and are
    packed for each batch into the thread's own places, which begin at `spare`.
    """

    origin: Array  # (d,) float64: subtracted from rows and centers, to keep them small
    packed: Array  # (places, width)
    facts: Array  # (places, FACTS) float32
    panels: Array  # (panels, depth, LANES): feature-major
    steps: Array  # (slots,) float32: what one code of a center is worth
    kept: int
    spare: int
    centered: Array  # float32: one vector on its way to being packed, padded with zeros
    listed: Array  # int64: places of rows for the tiles. Stale ones fill the last tile
    sums: Array  # (rows, LANES): the tiles' results for one panel


class FloatScreen(DenseScreen):
    """A dense screen with the float32 tile."""


class Int8Screen(DenseScreen):
    """A dense screen with the int8 tile."""


@generic
def pack_row(screen: DenseScreen, place: int, values: Array, coming: int) -> None:
    """Pack `centered` as a row, with its facts. Ask for the row at `values[coming]` meanwhile."""


@generic
def pack_center(screen: DenseScreen, panels: Panels, slot: int) -> None:
    """Pack `centered` as a center, with its square and error."""


@generic
def tile(screen: DenseScreen, panel: int, at: int, out: int) -> None:
    """Write the results of the `TILE_ROWS` rows from `listed[at]` on to `sums`, from `out` on."""


@generic
def estimates(screen: DenseScreen, sums: Any, steps: Any, squares: Any, place: int) -> Any:
    """Turn a tile's results for a row into squared distances between the stand-ins."""


@inlined
def take_vector(screen: DenseScreen, values: Array, row: int, factor: float, scale: float) -> None:
    """Fill `centered` from a row of a matrix."""
    center_vector(screen.origin, values, row, factor, scale, screen.centered, 0)


@inlined
def centered_length(screen: DenseScreen) -> np.float32:
    """Return the length of `centered`."""
    squares = splat(np.float32(0))
    for f in range(0, screen.origin.size, LANES):
        squares = multiply_add(load(screen.centered, f), load(screen.centered, f), squares)
    return root(total(squares))


@kernel
def pack_centers(
    queue: Array,
    centers: CenterArray,
    travel: Array,
    panels: Panels,
    packed_at: Array,
    screen: DenseScreen,
) -> None:
    """Pack the centers that have traveled since they were packed. The queue counts panels."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for slot in range(first * LANES, last * LANES):
            j = get(panels.center, slot)
            if j >= 0 and get(travel, j) != get(packed_at, j):
                store(packed_at, j, get(travel, j))
                take_vector(screen, centers.values, j, center_unit(centers, j), panels.scale)
                pack_center(screen, panels, slot)


@inlined
def pack_row_at(
    screen: DenseScreen, rows: DenseRows, i: int, coming: int, scale: float, place: int
) -> None:
    """Pack row `i` into a place, and ask for the `coming` row."""
    take_vector(screen, rows.values, source(rows, i), unit(rows, i), scale)
    pack_row(screen, place, rows.values, source(rows, coming) * screen.origin.size)


@inlined
def tile_rows(screen: DenseScreen, at: int) -> tuple[int, int, int, int]:
    """Return where the rows from `listed[at]` on start in `packed`."""
    listed, width = screen.listed, screen.packed.shape[1]
    row0, row1 = get(listed, at) * width, get(listed, at + 1) * width
    return row0, row1, get(listed, at + 2) * width, get(listed, at + 3) * width


@inlined
def prefetch_rows(screen: DenseScreen, rows: tuple[int, int, int, int], offset: int) -> None:
    """Ask for a cache line of each of a tile's rows."""
    prefetch(screen.packed, rows[0] + offset)
    prefetch(screen.packed, rows[1] + offset)
    prefetch(screen.packed, rows[2] + offset)
    prefetch(screen.packed, rows[3] + offset)


@inlined
def run_tiles(screen: DenseScreen, panels: Panels, panel: int, first: int, last: int) -> Any:
    """Fill `sums` for the rows `listed[first:last]`. Return what `lower_bounds` needs besides."""
    for at in range(first, last, TILE_ROWS):
        tile(screen, panel, at, (at - first) * LANES)
    slot = panel * LANES
    return first, load(screen.steps, slot), load(panels.square, slot), load(panels.error, slot)


@inlined
def lower_bounds(screen: DenseScreen, panels: Panels, facts: Any, at: int) -> Any:
    """Return the lower bounds of the row `listed[at]`, after `run_tiles`.

    The quick square root's error is in `shrink`. Raising an estimate to the least normal float32
    adds less than TINY.
    """
    first, steps, squares, errors = facts
    place, sums = get(screen.listed, at), load(screen.sums, (at - first) * LANES)
    roots = quick_root(maximum(estimates(screen, sums, steps, squares, place), 2.0**-126))
    return multiply_add(roots, panels.shrink, -(errors + get(screen.facts, place * FACTS + ERROR)))
