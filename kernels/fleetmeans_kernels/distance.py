"""The reference distance, which alone decides a label. Everything else is a screen for it."""

from typing import Any

from fleetmeans_kernels.centers import Centers, DenseCenters, TermTable, term_value
from fleetmeans_kernels.compiler import Array, implements, inlined, kernel
from fleetmeans_kernels.cpu import LANES
from fleetmeans_kernels.rows import DenseRows, Rows, SparseRows, entries, source
from fleetmeans_kernels.tasks import claim
from fleetmeans_kernels.vector import (
    fused_multiply_add,
    get,
    get_wide,
    load_wide,
    multiply_add,
    splat,
    total,
)

#: Two float64 carry 106 bits, less what long sums lose. A smaller share of |c|^2 is rounding.
NEGLIGIBLE = 2.0**-90


def distance(rows: Rows, i: int, centers: Centers, j: int) -> float:
    """Return the squared distance from row `i` to center `j`, in float64."""
    raise NotImplementedError


@implements(distance, DenseRows)
def _dense_distance(rows: DenseRows, i: int, centers: DenseCenters, j: int) -> float:
    """Sum the squared differences: whole vectors lane by lane, then the rest in order."""
    d = rows.values.shape[1]
    row, center, whole = source(rows, i) * d, j * d, d - d % LANES
    lanes = splat(0.0)
    for f in range(0, whole, LANES):
        gap = load_wide(rows.values, row + f) - load_wide(centers.values, center + f)
        lanes = multiply_add(gap, gap, lanes)
    result: float = total(lanes)
    for f in range(whole, d):
        rest = get_wide(rows.values, row + f) - get_wide(centers.values, center + f)
        result = multiply_add(rest, rest, result)
    return result


@inlined
def add_product(high: Any, low: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """Add a * b to the unevaluated sum high + low, keeping what rounding would drop.

    This is a step of Dot2 in Ogita, Rump and Oishi, "Accurate sum and dot product" (2005).
    """
    product = a * b
    summed = high + product
    taken = summed - high
    dropped = (high - (summed - taken)) + (product - taken)
    return summed, low + (dropped + fused_multiply_add(a, b, 0.0 - product))


@inlined
def uncovered(table: TermTable, j: int, high: float, low: float) -> float:
    """Return what is left of |c|^2 when the squares in high + low are taken out."""
    whole, factor = get(table.square, j), get(table.factor, j)
    left = (whole - high) + (get(table.square, table.stride + j) - low)
    return left * factor * factor if left > NEGLIGIBLE * whole else 0.0


@implements(distance, SparseRows)
def _sparse_distance(rows: SparseRows, i: int, table: TermTable, j: int) -> float:
    """Sum the squared differences over the row's entries, and add the rest of |c|^2."""
    first, last = entries(rows, i)
    factor, result, high, low = get(table.factor, j), 0.0, 0.0, 0.0
    for entry in range(first, last):
        value = term_value(table, get(rows.terms, entry), j)
        gap = get_wide(rows.values, entry) - value * factor
        result = multiply_add(gap, gap, result)
        if value != 0 or table.postings < table.values.size:  # seeds share few terms with a row
            high, low = add_product(high, low, value, value)
    return result + uncovered(table, j, high, low)


@kernel
def own_distances(queue: Array, rows: Rows, centers: Centers, labels: Array, out: Array) -> None:
    """Write each row's squared distance to the center that its label names."""
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last):
            out[i] = distance(rows, i, centers, get(labels, i))
