"""Float64 distances between rows in *panels* of shape (count, d, LANES), a lane for each."""

from typing import Any

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd.vector import get, load, magnitude, multiply_add, splat, store


@inlined
def add_gaps(sums: Any, gaps: Any, manhattan: bool) -> Any:
    """Add one feature's part to Manhattan or to squared Euclidean distances."""
    return sums + magnitude(gaps) if manhattan else multiply_add(gaps, gaps, sums)


@inlined
def fill_square(
    these: Array, own: int, those: Array, other: int, manhattan: bool, out: Array
) -> None:
    """Write the (LANES, LANES) distances from the rows of one panel to those of another."""
    d = these.shape[1]
    for r in range(0, LANES, 4):
        sum0 = sum1 = sum2 = sum3 = splat(0.0)
        for f in range(d):
            values, at = load(those, (other * d + f) * LANES), (own * d + f) * LANES + r
            sum0 = add_gaps(sum0, values - get(these, at), manhattan)
            sum1 = add_gaps(sum1, values - get(these, at + 1), manhattan)
            sum2 = add_gaps(sum2, values - get(these, at + 2), manhattan)
            sum3 = add_gaps(sum3, values - get(these, at + 3), manhattan)
        store(out, r * LANES, sum0)
        store(out, (r + 1) * LANES, sum1)
        store(out, (r + 2) * LANES, sum2)
        store(out, (r + 3) * LANES, sum3)
