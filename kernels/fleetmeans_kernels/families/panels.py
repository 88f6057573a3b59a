"""Float64 points in *panels*: an array of shape (panels, d, LANES), with a lane for each point.

One vector then holds one feature of LANES points. A point's *slot* is panel * LANES + lane.
"""

from typing import Any

from fleetmeans_kernels.distance.norms import Norm, Strided, gap_tile
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector


@inlined
def slot_offset(panels: Array, slot: int) -> int:
    """Return the flat offset of a point's feature 0. Its feature f lies f * LANES further on."""
    return slot // LANES * panels.shape[1] * LANES + slot % LANES


@inlined
def load_feature(panels: Array, panel: int, f: int) -> Any:
    """Return feature f of a panel's points, as a vector."""
    return vector.load(panels, (panel * panels.shape[1] + f) * LANES)


@inlined
def gaps_to_panel(panels: Array, offset: int, panel: int, f: int) -> Any:
    """Return feature f of a panel's points, less that of the point whose `slot_offset` is given."""
    return load_feature(panels, panel, f) - vector.get(panels, offset + f * LANES)


@inlined
def fill_square(norm: Norm, these: Array, own: int, those: Array, other: int, out: Array) -> None:
    """Write into `out[r, s]` the norm's sum between lane r of `these[own]` and s of `those[other]`.

    `these` and `those` are panels, and `out` is (LANES, LANES). The *norm's sum* is the squared
    Euclidean distance if `norm.squares`, and else the Manhattan distance.
    """
    d = these.shape[1]
    # `Strided(array, start, step)` has feature f at the flat offset start + f * step.
    lanes = Strided(those, other * d * LANES, LANES)
    for r in range(0, LANES, 4):
        rows = Strided(these, own * d * LANES + r, LANES)
        # The sums from the points r to r + 3, which lie 1 value apart, to all of the other panel.
        sum0, sum1, sum2, sum3 = gap_tile(norm, lanes, rows, 1, d, vector.splat(0.0))
        vector.store(out, r * LANES, sum0)
        vector.store(out, (r + 1) * LANES, sum1)
        vector.store(out, (r + 2) * LANES, sum2)
        vector.store(out, (r + 3) * LANES, sum3)
