"""The summed gaps between two rows, each taken on its own so that nothing cancels."""

from typing import Any

from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows, entries
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.simd import vector


@generic
def summed_gaps(these: Rows, i: int, those: Rows, j: int, squares: bool, spread: Array) -> Any:
    """Return the sum of two rows' absolute gaps, or of their `squares`. `spread` is (d,) zeros.

    It adds in order and fuses nothing, and so rounds as SciPy does.
    """


@implements(summed_gaps, DenseRows)
def _dense_gaps(
    these: DenseRows, i: int, those: DenseRows, j: int, squares: bool, spread: Array
) -> float:
    d = spread.size
    result = 0.0
    for f in range(d):
        gap = abs(vector.get_f64(these.values, i * d + f) - vector.get_f64(those.values, j * d + f))
        result += gap * gap if squares else gap
    return result


@inlined
def _spread_row(rows: SparseRows, i: int, sign: float, spread: Array) -> None:
    begin, end = entries(rows, i)
    for entry in range(begin, end):
        spread[vector.get(rows.terms, entry)] += sign * vector.get_f64(rows.values, entry)


@inlined
def _collect_row(rows: SparseRows, i: int, squares: bool, spread: Array, result: float) -> float:
    """Add the gaps in a row's terms to a result, and clear them."""
    begin, end = entries(rows, i)
    for entry in range(begin, end):
        gap = abs(vector.get(spread, vector.get(rows.terms, entry)))
        result += gap * gap if squares else gap
        vector.store(spread, vector.get(rows.terms, entry), 0.0)
    return result


@implements(summed_gaps, SparseRows)
def _sparse_gaps(
    these: SparseRows, i: int, those: SparseRows, j: int, squares: bool, spread: Array
) -> float:
    _spread_row(these, i, 1.0, spread)
    _spread_row(those, j, -1.0, spread)
    result = _collect_row(these, i, squares, spread, 0.0)
    return _collect_row(those, j, squares, spread, result)
