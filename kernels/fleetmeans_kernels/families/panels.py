"""Float64 distances between rows in *panels* of shape (count, d, LANES), a lane for each."""

from typing import Any

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.simd import vector


@inlined
def add_gaps(sums: Any, gaps: Any, manhattan: bool) -> Any:
    """Add one feature's part to Manhattan or to squared Euclidean distances."""
    return sums + vector.magnitude(gaps) if manhattan else vector.multiply_add(gaps, gaps, sums)


@inlined
def fill_square(
    these: Array, own: int, those: Array, other: int, manhattan: bool, out: Array
) -> None:
    """Write the (LANES, LANES) distances from the rows of one panel to those of another."""
    d = these.shape[1]
    for r in range(0, LANES, 4):
        sum0 = sum1 = sum2 = sum3 = vector.splat(0.0)
        for f in range(d):
            values = vector.load(those, (other * d + f) * LANES)
            at = (own * d + f) * LANES + r
            sum0 = add_gaps(sum0, values - vector.get(these, at), manhattan)
            sum1 = add_gaps(sum1, values - vector.get(these, at + 1), manhattan)
            sum2 = add_gaps(sum2, values - vector.get(these, at + 2), manhattan)
            sum3 = add_gaps(sum3, values - vector.get(these, at + 3), manhattan)
        vector.store(out, r * LANES, sum0)
        vector.store(out, (r + 1) * LANES, sum1)
        vector.store(out, (r + 2) * LANES, sum2)
        vector.store(out, (r + 3) * LANES, sum3)
