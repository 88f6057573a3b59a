"""Summing a matrix of distances by cluster, over its rows and over its columns."""

from fleetmeans_kernels.data.rows import load_first
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector


@inlined
def _add_row(matrix: Array, i: int, out: Array) -> None:
    """Add row i of the matrix to `out`."""
    width = matrix.shape[1]
    whole = width - width % LANES
    for j in range(0, whole, LANES):
        vector.store(out, j, vector.load(out, j) + vector.load_f64(matrix, i * width + j))
    for j in range(whole, width):
        vector.store(out, j, vector.get(out, j) + vector.get_f64(matrix, i * width + j))


@inlined
def _sum_runs(matrix: Array, i: int, cuts: Array, out: Array) -> None:
    """Write into `out[run]` the sum of `matrix[i, cuts[run] : cuts[run + 1]]`, for each run."""
    row = i * matrix.shape[1]
    for run in range(cuts.size - 1):
        end = row + vector.get(cuts, run + 1)
        sums = vector.splat(0.0)
        for at in range(row + vector.get(cuts, run), end, LANES):
            # As float64, with zeros in the lanes beyond the run's end.
            sums += load_first(matrix, at, end - at, vector.splat(0.0))
        vector.store(out, run, vector.total(sums))


@kernel
def sum_square(
    queue: Array, matrix: Array, row_cuts: Array, column_cuts: Array, down: Array, across: Array
) -> None:
    """Sum a matrix over runs of its rows, and over runs of its columns, in float64.

    A *run* is the range from one cut to the next, and the queue counts the runs of rows. `down`
    (runs of rows, columns) starts as zeros, and gets the sum of each run's rows. `across` (rows,
    runs of columns) gets each row's sum over each run of columns. It is empty if not wanted.
    """
    for first, last in claims(queue):
        for run in range(first, last):
            for i in range(vector.get(row_cuts, run), vector.get(row_cuts, run + 1)):
                _add_row(matrix, i, down[run])
                if across.size:
                    _sum_runs(matrix, i, column_cuts, across[i])
