"""The Euclidean distance from every row to every center, accurate whatever the offset.

Under the cosine metric, which `rows.units.size` tells, it is the distance between their directions.
`unit` is then one over a row's length, and else one. `distance` is the reference, and is squared.
Row i is row `source(rows, i)` of the matrix. A sparse center is its stored values times its
`table.factor`, and `table.square` starts with each center's sum of squared stored values.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.data.centers import CenterArray, TermTable, list_end
from fleetmeans_kernels.data.rows import DenseRows, SparseRows, entries, load_first, source, unit
from fleetmeans_kernels.distance.norms import Norm, Strided, gap_tile
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import HAS_AVX512, LANES, QUAD, TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined, inlined_per_dtype
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits, first_lanes

#: A squared distance from a dot product has lost too many digits below this share of |x|^2 + |c|^2.
CANCELED = 1e-3
#: The values of `spare` in `dense_distances`: five vectors of the widest tile.
SPARE_VALUES = 5 * 4 * LANES
#: A float32 distance in this range is finite, and has lost no digit to the underflow of squares.
_RANGE_F32 = (2.0**-40, 2.0**64)
#: A float64 distance in this range is finite, and has lost no digit to the underflow of squares.
_RANGE_F64 = (2.0**-470, 2.0**512)


class Columns(NamedTuple):
    """Dense centers, feature by feature, so that one vector holds a feature of several centers."""

    values: Array  # (d, k and padding): the centers times their units and `scale`, and then zeros
    scale: float  # a power of two, so multiplying by it rounds nothing


class _Task(NamedTuple):
    """The arguments of `dense_distances`, which describes them."""

    rows: DenseRows
    centers: CenterArray
    columns: Columns
    out: Array
    batch: Array
    spare: Array


@inlined
def _write_roots(task: _Task, i: int, j: int, squares: Any) -> None:
    """Write row i's distances to a vector of centers from j on, given their scaled squares."""
    out = task.out
    k = out.shape[1]
    lengths = vector.root(squares)
    width = vector.lanes_in(squares)
    if j + width <= k:
        vector.store(out, i * k + j, lengths * (1 / task.columns.scale))
    else:
        vector.store(task.spare, 0, lengths * (1 / task.columns.scale))
        for lane in range(k - j):
            vector.store(out, i * k + j + lane, vector.get(task.spare, lane))
    # Directions are always in range. Other squares may have left it, and go to the reference.
    least, most = _RANGE_F32 if vector.holds_float32(task.spare) else _RANGE_F64
    in_range = vector.at_most(least, lengths) & vector.at_most(lengths, most)
    mask = ~in_range & first_bits(vector.minimum(k - j, width))
    while mask and not task.rows.units.size:
        center = j + vector.lowest_bit(mask)
        mask = mask & (mask - 1)  # clears the lowest set bit
        square = distance(task.rows, i, task.centers, center)
        vector.store(out, i * k + center, vector.root(square))


@inlined
def _write_tiles(task: _Task, first: int, count: int, j: int, zeros: Any) -> None:
    """Write the distances from the batch's `count` rows to a vector of centers from j on.

    The batch starts with row `first`. The vector has as many lanes as `zeros`.
    """
    width = vector.lanes_in(zeros)
    d, column_step = task.columns.values.shape
    row_step = task.batch.shape[1]
    centers = Strided(task.columns.values, j, column_step)
    for r in range(0, count, TILE_ROWS):
        rows = Strided(task.batch, r * row_step, 1)
        # The squared distances of TILE_ROWS, or four, rows from r on, with a lane for each center.
        sum0, sum1, sum2, sum3 = gap_tile(Norm(squares=True), centers, rows, row_step, d, zeros)
        # The sums go through memory so that a loop can take them. Vector 0 is `_write_roots`'s.
        vector.store(task.spare, width, sum0)
        vector.store(task.spare, 2 * width, sum1)
        vector.store(task.spare, 3 * width, sum2)
        vector.store(task.spare, 4 * width, sum3)
        for row in range(vector.minimum(count - r, TILE_ROWS)):
            squares = vector.load_like(task.spare, (1 + row) * width, zeros)
            _write_roots(task, first + r + row, j, squares)


@inlined_per_dtype
def _scale_whole_vectors(
    values: Array, first: int, count: int, factor: float, out: Array, at: int
) -> None:
    """Write `count` values from the flat index `first` on, times `factor`, from `out[at]` on.

    `count` is a multiple of LANES.
    """
    for f in range(0, count, LANES):
        vector.store(out, at + f, vector.load_f64(values, first + f) * factor)


@inlined
def _fill_batch(task: _Task, first: int, count: int) -> None:
    """Copy `count` rows from `first` on into the batch, times their units and the scale."""
    d = len(task.columns.values)
    whole = d - d % LANES
    for r in range(count):
        row = source(task.rows, first + r) * d
        at = r * task.batch.shape[1]
        factor = unit(task.rows, first + r) * task.columns.scale
        if whole:  # which spares short rows of a rare dtype a branch on it
            _scale_whole_vectors(task.rows.values, row, whole, factor, task.batch, at)
        if whole < d:  # the last values, with zeros beyond the row's end
            rest = load_first(task.rows.values, row + whole, d - whole, vector.splat(0.0))
            vector.store(task.batch, at + whole, rest * factor)


@kernel
def dense_distances(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    columns: Columns,
    out: Array,
    batch: Array,
    spare: Array,
) -> None:
    """Write the distance from row i to center j into `out[i, j]`. The queue counts rows.

    `batch` and `spare` are scratch of the columns' type. `batch` is (a multiple of TILE_ROWS, d
    rounded up to LANES), for the rows that are measured together. `spare` is (SPARE_VALUES,).
    """
    task = _Task(rows, centers, columns, out, batch, spare)
    k = out.shape[1]
    # A vector of zeros as wide as a cache line. `wider` doubles its lanes.
    line = vector.zeros_like(vector.load_line(columns.values, 0))
    for first, last in claims(queue):
        while first < last and not stopped(queue):
            count = vector.minimum(len(batch), last - first)
            _fill_batch(task, first, count)
            j = 0
            # AVX-512 has the registers for a tile that is four cache lines wide.
            while HAS_AVX512 and j + 2 * vector.lanes_in(line) < k:
                _write_tiles(task, first, count, j, vector.wider(vector.wider(line)))
                j += 4 * vector.lanes_in(line)
            while j < k:
                _write_tiles(task, first, count, j, line)
                j += vector.lanes_in(line)
            first += count


@inlined
def _sum_dots(rows: SparseRows, i: int, table: TermTable, dots: Array) -> float:
    """Write to `dots[j]` row i's dot product with center j's stored values. Return |x|^2.

    Both are of the row times its unit. `table.stride` is k, rounded up to the cells in a line.
    """
    begin, end = entries(rows, i)
    square = 0.0
    for j in range(table.stride):
        vector.store(dots, j, 0.0)
    for entry in range(begin, end):
        term = vector.get(rows.terms, entry)
        value = vector.get_f64(rows.values, entry) * unit(rows, i)
        square += value * value
        start = vector.get(table.start, term)
        if start < table.postings:  # the term has a line, with a value for every center
            for j in range(0, table.stride, QUAD):
                line = vector.load_quad(table.values, start + j)
                vector.store(dots, j, vector.multiply_add(line, value, vector.load_quad(dots, j)))
        else:  # the term has a list of the centers that have it
            for at in range(start, list_end(table, table.owner, start)):
                j = vector.get(table.owner, at - table.postings)
                product = value * vector.get_f64(table.values, at)
                vector.store(dots, j, vector.get(dots, j) + product)
    return square


@kernel
def sparse_distances(
    queue: Array, rows: SparseRows, table: TermTable, out: Array, scratch: Array
) -> None:
    """Write the distance from row i to center j into `out[i, j]`. The queue counts rows.

    It is sqrt(|x|^2 + |c|^2 - 2 x.c) or, where that cancels, the reference's. `scratch` is
    (table.stride,) float64. It holds a row's dot products, and then its distances.
    """
    k = out.shape[1]
    for first, last in claims(queue):
        for i in range(first, last):
            square = _sum_dots(rows, i, table, scratch)
            for j in range(0, table.stride, QUAD):
                factors = vector.load_quad(table.factor, j)
                stored_squares = vector.load_quad(table.square, j)
                squares = vector.multiply_add(stored_squares, factors * factors, square)
                estimates = vector.multiply_add(vector.load_quad(scratch, j), factors * -2, squares)
                vector.store(scratch, j, vector.root(vector.maximum(estimates, 0)))
                canceled = vector.at_most(estimates, squares * CANCELED)
                mask = canceled & first_lanes(vector.maximum(k - j, 0))
                while mask:
                    near = j + vector.lowest_bit(mask)
                    mask &= mask - 1
                    vector.store(scratch, near, vector.root(distance(rows, i, table, near)))
            for j in range(k):
                vector.store(out, i * k + j, vector.get(scratch, j))
