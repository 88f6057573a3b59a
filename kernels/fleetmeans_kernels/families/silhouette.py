"""Summing a square of distances by cluster, along both of its sides."""

from fleetmeans_kernels.data.rows import load_first
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector


@inlined
def _add_row(square: Array, i: int, out: Array) -> None:
    """Add row i of the square to `out`."""
    width = square.shape[1]
    whole = width - width % LANES
    for j in range(0, whole, LANES):
        vector.store(out, j, vector.load(out, j) + vector.load_f64(square, i * width + j))
    for j in range(whole, width):
        vector.store(out, j, vector.get(out, j) + vector.get_f64(square, i * width + j))


@inlined
def _sum_runs(square: Array, i: int, cuts: Array, out: Array) -> None:
    """Write the sums of row i of the square between each cut and the next."""
    row = i * square.shape[1]
    for run in range(cuts.size - 1):
        end = row + vector.get(cuts, run + 1)
        sums = vector.splat(0.0)
        for at in range(row + vector.get(cuts, run), end, LANES):
            sums += load_first(square, at, end - at, vector.splat(0.0))
        vector.store(out, run, vector.total(sums))


@kernel
def sum_square(
    queue: Array, square: Array, row_cuts: Array, column_cuts: Array, down: Array, across: Array
) -> None:
    """Sum a matrix over runs of its rows, and over runs of its columns, in float64.

    A *run* lies between one cut and the next, and the queue counts the runs of rows. `down` is
    (runs of rows, columns) zeros. `across` is (rows, runs of columns), or empty if not wanted.
    """
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for run in range(first, last):
            for i in range(vector.get(row_cuts, run), vector.get(row_cuts, run + 1)):
                _add_row(square, i, down[run])
                if across.size:
                    _sum_runs(square, i, column_cuts, across[i])
