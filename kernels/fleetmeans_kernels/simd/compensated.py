"""Sums that keep what rounding would drop, as a high and a low float64."""

from typing import Any

from fleetmeans_kernels.runtime.jit import inlined
from fleetmeans_kernels.simd import vector


@inlined
def add_product(high: Any, low: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Add a * b to the unevaluated sum high + low, keeping what rounding would drop.

    This is a step of Dot2 in Ogita, Rump and Oishi, "Accurate sum and dot product" (2005).
    """
    product = a * b
    summed = high + product
    taken = summed - high
    dropped = (high - (summed - taken)) + (product - taken)
    return summed, low + (dropped + vector.fused_multiply_add(a, b, 0.0 - product))
