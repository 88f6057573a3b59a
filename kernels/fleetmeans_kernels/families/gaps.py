"""The distance of two rows from their gaps, each taken on its own so that nothing cancels.

A *gap* is the difference of two values of one feature. The *norm's sum* adds up the gaps' squares
if `norm.squares`, and else their absolute values. `add_gaps_unfused` adds one such term.
"""

from typing import Any

from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows, entries
from fleetmeans_kernels.distance.norms import Norm, add_gaps_unfused
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.simd import vector


@generic
def summed_gaps(these: Rows, i: int, those: Rows, j: int, norm: Norm, zeros: Array) -> Any:
    """Return the norm's sum between row i of `these` and row j of `those`, as they are stored.

    For sparse rows, i and j are a kernel's row numbers, which go through any `subset`. For dense
    rows they number the rows of the matrix itself, and a `subset` is ignored.

    Each square is rounded before it is added. Dense rows are summed in the order of the features,
    and so round as in SciPy. `zeros` is (d,) float64 scratch, which is zero before and after.
    """


@implements(summed_gaps, DenseRows)
def _dense_gaps(
    these: DenseRows, i: int, those: DenseRows, j: int, norm: Norm, zeros: Array
) -> float:
    """Sum over all features. `zeros` only gives d, and any `subset` of the rows is ignored."""
    d = zeros.size
    result = 0.0
    for f in range(d):
        gap = abs(vector.get_f64(these.values, i * d + f) - vector.get_f64(those.values, j * d + f))
        result = add_gaps_unfused(norm, result, gap)
    return result


@inlined
def _add_row(rows: SparseRows, i: int, sign: float, gaps: Array) -> None:
    """Add `sign` times row i to the dense vector `gaps`."""
    begin, end = entries(rows, i)
    for entry in range(begin, end):
        gaps[vector.get(rows.terms, entry)] += sign * vector.get_f64(rows.values, entry)


@inlined
def _collect_gaps(rows: SparseRows, i: int, norm: Norm, gaps: Array, result: float) -> float:
    """Return `result` with the `gaps` in row i's terms added, and set those gaps to zero."""
    begin, end = entries(rows, i)
    for entry in range(begin, end):
        term = vector.get(rows.terms, entry)
        result = add_gaps_unfused(norm, result, vector.get(gaps, term))
        vector.store(gaps, term, 0.0)
    return result


@implements(summed_gaps, SparseRows)
def _sparse_gaps(
    these: SparseRows, i: int, those: SparseRows, j: int, norm: Norm, zeros: Array
) -> float:
    """Sum over row i's terms, and then row j's. A shared term's gap is zero the second time."""
    _add_row(these, i, 1.0, zeros)
    _add_row(those, j, -1.0, zeros)
    result = _collect_gaps(these, i, norm, zeros, 0.0)
    return _collect_gaps(those, j, norm, zeros, result)
