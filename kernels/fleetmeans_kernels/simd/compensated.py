"""Sums that keep what rounding would drop, as a high and a low float64."""

from typing import Any

from fleetmeans_kernels.runtime.jit import inlined
from fleetmeans_kernels.simd import vector


@inlined
def add_product(high: Any, low: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Add a * b to the sum high + low, and return the new high and low. Vectors work too.

    `high` is the sum as plain float64 arithmetic gives it, and `low` collects its rounding errors.
    This is a step of Dot2 in Ogita, Rump and Oishi, "Accurate sum and dot product" (2005).
    """
    product = a * b
    summed = high + product
    added = summed - high  # the part of the product that the rounded sum has taken in
    sum_error = (high - (summed - added)) + (product - added)
    product_error = vector.fused_multiply_add(a, b, 0.0 - product)
    return summed, low + (sum_error + product_error)
