"""Copying dense rows into C order."""

from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector

#: Rows that are transposed together, so that each cache line of a column is read once.
COPIED_ROWS = 4 * LANES


@kernel
def copy_rows(
    queue: Array, values: Array, strides: tuple[int, int], picks: Array, out: Array
) -> None:
    """Write `values[row * strides[0] + f * strides[1]]` to `out[i, f]`.

    The row is `picks[i]`, or i if there are no picks.
    """
    d = out.shape[1]
    line = vector.per_line(values)
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last if strides[1] == 1 else first):
            coming = vector.minimum(i + 2 * ROWS_AHEAD, last - 1)
            row, later = (
                (vector.get(picks, i), vector.get(picks, coming)) if picks.size else (i, coming)
            )
            vector.prefetch(values, later * strides[0] + d - 1)
            for f in range(0, d, line):
                vector.prefetch(values, later * strides[0] + f)
                at = row * strides[0] + f
                if at + line <= values.size and i * d + f + line <= last * d:  # the next row mends
                    vector.store(out, i * d + f, vector.load_line(values, at))
                else:
                    for lane in range(vector.minimum(d - f, line)):
                        vector.store(out, i * d + f + lane, vector.get(values, at + lane))
        for block in range(first, first if strides[1] == 1 else last, COPIED_ROWS):
            for f in range(d):
                for i in range(block, vector.minimum(block + COPIED_ROWS, last)):
                    row = vector.get(picks, i) if picks.size else i
                    vector.store(
                        out, i * d + f, vector.get(values, row * strides[0] + f * strides[1])
                    )
