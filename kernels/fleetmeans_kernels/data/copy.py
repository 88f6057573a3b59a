"""Copying dense rows into C order."""

from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.vector import get, minimum, store

#: Rows that are transposed together, so that each cache line of a column is read once.
BLOCK_ROWS = 4 * LANES


@kernel
def copy_rows(
    queue: Array, values: Array, strides: tuple[int, int], picks: Array, out: Array
) -> None:
    """Write `values[row * strides[0] + f * strides[1]]` to `out[i, f]`.

    The row is `picks[i]`, or i if there are no picks.
    """
    d = out.shape[1]
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        if picks.size or strides[1] < strides[0]:
            for i in range(first, last):
                row = (get(picks, i) if picks.size else i) * strides[0]
                for f in range(d):
                    store(out, i * d + f, get(values, row + f * strides[1]))
            continue
        for block in range(first, last, BLOCK_ROWS):
            for f in range(d):
                for i in range(block, minimum(block + BLOCK_ROWS, last)):
                    store(out, i * d + f, get(values, i * strides[0] + f * strides[1]))
