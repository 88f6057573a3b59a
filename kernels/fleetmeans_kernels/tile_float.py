"""The float32 tile. It sums squared differences, so its error is relative to the distance."""

import numpy as np

from fleetmeans_kernels.compiler import implements, inlined
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.screen import ROUNDING, TINY, Batch, Panels, rough_lower_bounds
from fleetmeans_kernels.screen_dense import (
    ERROR,
    FACTS,
    FloatScreen,
    listed,
    pack_center,
    pack_row,
    slack,
    tile,
)
from fleetmeans_kernels.vector import get, load, multiply_add, root, splat, store, total


def relative_error(d: int) -> float:
    """Return the share by which a sum of d squares, and so its root, can be off."""
    return d * ROUNDING


@inlined
def _rounding_error(screen: FloatScreen) -> float:
    """Return how far `centered` may be from the true vector: one rounding a value, doubled."""
    squares = splat(np.float32(0))
    for f in range(0, screen.origin.size, LANES):
        squares = multiply_add(load(screen.centered, f), load(screen.centered, f), squares)
    return 2 * ROUNDING * root(total(squares)) + TINY


@implements(pack_row, FloatScreen)
def _pack_row(screen: FloatScreen, place: int) -> None:
    d = screen.origin.size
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


@implements(slack, FloatScreen)
def _slack(screen: FloatScreen) -> float:
    return 0.0


@implements(tile, FloatScreen)
def _tile(screen: FloatScreen, panels: Panels, batch: Batch, panel: int, at: int) -> None:
    r0, row0, out0 = listed(screen, at)
    r1, row1, out1 = listed(screen, at + 1)
    r2, row2, out2 = listed(screen, at + 2)
    r3, row3, out3 = listed(screen, at + 3)
    d = screen.origin.size
    sum0 = sum1 = sum2 = sum3 = splat(np.float32(0))
    for f in range(d):
        centers = load(screen.panels, (panel * d + f) * LANES)
        gap0 = centers - get(screen.packed, row0 + f)
        gap1 = centers - get(screen.packed, row1 + f)
        gap2 = centers - get(screen.packed, row2 + f)
        gap3 = centers - get(screen.packed, row3 + f)
        sum0, sum1 = multiply_add(gap0, gap0, sum0), multiply_add(gap1, gap1, sum1)
        sum2, sum3 = multiply_add(gap2, gap2, sum2), multiply_add(gap3, gap3, sum3)
    store(batch.lower, out0, rough_lower_bounds(sum0, panels, panel * LANES, batch, r0))
    store(batch.lower, out1, rough_lower_bounds(sum1, panels, panel * LANES, batch, r1))
    store(batch.lower, out2, rough_lower_bounds(sum2, panels, panel * LANES, batch, r2))
    store(batch.lower, out3, rough_lower_bounds(sum3, panels, panel * LANES, batch, r3))
