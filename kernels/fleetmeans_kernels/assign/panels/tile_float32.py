"""The float32 tile. It sums squared differences, so its error is relative to the distance."""

from typing import Any

import numpy as np

from fleetmeans_kernels.assign.panels.pack import (
    FloatScreen,
    centered_length,
    estimates,
    pack_center,
    pack_row,
    prefetch_rows,
    tile,
    tile_rows,
)
from fleetmeans_kernels.assign.stand_ins import ERROR, FACTS
from fleetmeans_kernels.distance.margins import ROUNDING, TINY, Panels
from fleetmeans_kernels.runtime.cpu import LANES, LIST_AHEAD
from fleetmeans_kernels.runtime.jit import Array, implements, inlined
from fleetmeans_kernels.simd.vector import get, load, multiply_add, per_line, prefetch, splat, store


def relative_error(d: int) -> float:
    """Return the share by which a sum of d squares, and so its root, can be off."""
    return d * ROUNDING


@inlined
def _rounding_error(screen: FloatScreen) -> float:
    """Return how far `centered` may be from the true vector: one rounding a value, doubled."""
    return 2 * ROUNDING * centered_length(screen) + TINY


@implements(pack_row, FloatScreen)
def _pack_row(screen: FloatScreen, place: int, values: Array, coming: int) -> None:
    d = screen.origin.size
    for f in range(0, d, per_line(values)):
        prefetch(values, coming + f)
    for f in range(d):
        store(screen.packed, place * d + f, get(screen.centered, f))
    store(screen.facts, place * FACTS + ERROR, _rounding_error(screen))


@implements(pack_center, FloatScreen)
def _pack_center(screen: FloatScreen, panels: Panels, slot: int) -> None:
    d = screen.origin.size
    first = slot // LANES * d * LANES + slot % LANES
    for f in range(d):
        store(screen.panels, first + f * LANES, get(screen.centered, f))
    store(panels.error, slot, _rounding_error(screen) + get(panels.noise, 0))


@implements(estimates, FloatScreen)
def _estimates(screen: FloatScreen, sums: Any, steps: Any, squares: Any, place: int) -> Any:
    return sums


@inlined
def _add_square(sums: Any, gaps: Any) -> Any:
    return multiply_add(gaps, gaps, sums)


@implements(tile, FloatScreen)
def _tile(screen: FloatScreen, panel: int, at: int, out: int) -> None:
    d, (row0, row1, row2, row3) = screen.origin.size, tile_rows(screen, at)
    prefetch_rows(screen, tile_rows(screen, at + LIST_AHEAD), 0)
    sum0 = sum1 = sum2 = sum3 = splat(np.float32(0))
    for f in range(d):
        centers = load(screen.panels, (panel * d + f) * LANES)
        sum0 = _add_square(sum0, centers - get(screen.packed, row0 + f))
        sum1 = _add_square(sum1, centers - get(screen.packed, row1 + f))
        sum2 = _add_square(sum2, centers - get(screen.packed, row2 + f))
        sum3 = _add_square(sum3, centers - get(screen.packed, row3 + f))
    store(screen.sums, out, sum0)
    store(screen.sums, out + LANES, sum1)
    store(screen.sums, out + 2 * LANES, sum2)
    store(screen.sums, out + 3 * LANES, sum3)
