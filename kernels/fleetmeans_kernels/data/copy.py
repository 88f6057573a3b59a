"""Copying dense rows into C order."""

from fleetmeans_kernels.runtime.cpu import LANES, ROWS_AHEAD
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import get, load_line, minimum, per_line, prefetch, store

#: Rows that are transposed together, so that each cache line of a column is read once.
COPIED_ROWS = 4 * LANES


@kernel
def copy_rows(
    queue: Array, values: Array, strides: tuple[int, int], picks: Array, out: Array
) -> None:
    """Write `values[row * strides[0] + f * strides[1]]` to `out[i, f]`.

    The row is `picks[i]`, or i if there are no picks.
    """
    d, line = out.shape[1], per_line(values)
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last if strides[1] == 1 else first):
            coming = minimum(i + 2 * ROWS_AHEAD, last - 1)
            row, later = (get(picks, i), get(picks, coming)) if picks.size else (i, coming)
            prefetch(values, later * strides[0] + d - 1)
            for f in range(0, d, line):
                prefetch(values, later * strides[0] + f)
                at = row * strides[0] + f
                if at + line <= values.size and i * d + f + line <= last * d:  # the next row mends
                    store(out, i * d + f, load_line(values, at))
                else:
                    for lane in range(minimum(d - f, line)):
                        store(out, i * d + f + lane, get(values, at + lane))
        for block in range(first, first if strides[1] == 1 else last, COPIED_ROWS):
            for f in range(d):
                for i in range(block, minimum(block + COPIED_ROWS, last)):
                    row = get(picks, i) if picks.size else i
                    store(out, i * d + f, get(values, row * strides[0] + f * strides[1]))
