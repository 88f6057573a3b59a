"""Copying dense rows into C order."""

from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector

#: Rows that are transposed together, so that each cache line of a column is read once.
COPIED_ROWS = 4 * LANES


@inlined
def _picked(picks: Array, i: int) -> int:
    """Return the row of the matrix that becomes row i of the copy."""
    return vector.get(picks, i) if picks.size else i


@inlined
def _copy_contiguous(
    values: Array, row_stride: int, picks: Array, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]` a cache line at a time, from rows whose values follow each other."""
    d = out.shape[1]
    line = vector.per_line(values)
    for i in range(first, last):
        start = _picked(picks, i) * row_stride
        later = _picked(picks, vector.minimum(i + 2 * ROWS_AHEAD, last - 1)) * row_stride
        vector.prefetch(values, later + d - 1)
        for f in range(0, d, line):
            vector.prefetch(values, later + f)
            at = start + f
            # A whole line may reach into the next rows of this range, which then write over it.
            if at + line <= values.size and i * d + f + line <= last * d:
                vector.store(out, i * d + f, vector.load_line(values, at))
            else:
                for lane in range(vector.minimum(d - f, line)):
                    vector.store(out, i * d + f + lane, vector.get(values, at + lane))


@inlined
def _copy_strided(
    values: Array, strides: tuple[int, int], picks: Array, out: Array, first: int, last: int
) -> None:
    """Fill `out[first:last]` column by column, for COPIED_ROWS rows at a time."""
    row_stride, column_stride = strides
    d = out.shape[1]
    for block in range(first, last, COPIED_ROWS):
        for f in range(d):
            for i in range(block, vector.minimum(block + COPIED_ROWS, last)):
                at = _picked(picks, i) * row_stride + f * column_stride
                vector.store(out, i * d + f, vector.get(values, at))


@kernel
def copy_rows(
    queue: Array, values: Array, strides: tuple[int, int], picks: Array, out: Array
) -> None:
    """Write `values[row * row_stride + f * column_stride]` to `out[i, f]`, for these two `strides`.

    The row is `picks[i]`, or i if `picks` is empty. The queue counts the rows of `out`. `values` is
    the matrix's memory as a flat array, and the strides count elements.
    """
    row_stride, column_stride = strides
    for first, last in claims(queue):
        if column_stride == 1:
            _copy_contiguous(values, row_stride, picks, out, first, last)
        else:
            _copy_strided(values, strides, picks, out, first, last)
