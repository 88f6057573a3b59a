"""The distance from every row to every center, accurate whatever the offset."""

from typing import Any

from fleetmeans_kernels.data.centers import CenterArray, TermTable, list_end
from fleetmeans_kernels.data.rows import DenseRows, SparseRows, entries, load_first, source, unit
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import HAS_AVX512, LANES, QUAD, TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.masks import first_bits, first_lanes

#: A distance from a dot product that is this far below |x|^2 + |c|^2 has lost too many digits.
CANCELLED = 1e-3


#: A distance in this range has lost no digit to the underflow of its squares, and is finite.
_RANGE_F32 = (2.0**-40, 2.0**64)
_RANGE_F64 = (2.0**-470, 2.0**512)


@inlined
def _write_lengths(
    rows: DenseRows,
    i: int,
    centers: CenterArray,
    j: int,
    sums: Any,
    scale: float,
    out: Array,
    spare: Array,
) -> None:
    """Write row i's distances to a vector of centers from j on, given their scaled squares."""
    k = out.shape[1]
    lengths = vector.root(sums)
    width = vector.lanes_in(sums)
    least, most = _RANGE_F32 if vector.holds_float32(spare) else _RANGE_F64
    if j + width <= k:
        vector.store(out, i * k + j, lengths * (1 / scale))
    else:
        vector.store(spare, 0, lengths * (1 / scale))
        for lane in range(k - j):
            vector.store(out, i * k + j + lane, vector.get(spare, lane))
    # Directions are always in range. Other squares may have left it, and go to the reference.
    mask = ~(vector.at_most(least, lengths) & vector.at_most(lengths, most)) & first_bits(
        vector.minimum(k - j, width)
    )
    while mask and not rows.units.size:
        other = j + vector.lowest_bit(mask)
        mask = mask & (mask - 1)
        vector.store(out, i * k + other, vector.root(distance(rows, i, centers, other)))


@inlined
def _difference_tile(block: Array, r: int, d: int, columns: Array, j: int, zeros: Any) -> Any:
    """Sum the squared gaps of four rows of the block to a vector of centers like `zeros`."""
    sum0 = sum1 = sum2 = sum3 = zeros
    width = block.shape[1]
    for f in range(d):
        centers = vector.load_like(columns, f * columns.shape[1] + j, zeros)
        at = r * width + f
        gap0 = centers - vector.get(block, at)
        gap1 = centers - vector.get(block, at + width)
        sum0 = vector.multiply_add(gap0, gap0, sum0)
        sum1 = vector.multiply_add(gap1, gap1, sum1)
        gap2 = centers - vector.get(block, at + 2 * width)
        gap3 = centers - vector.get(block, at + 3 * width)
        sum2 = vector.multiply_add(gap2, gap2, sum2)
        sum3 = vector.multiply_add(gap3, gap3, sum3)
    return sum0, sum1, sum2, sum3


@inlined
def _write_tiles(
    rows: DenseRows,
    first: int,
    count: int,
    centers: CenterArray,
    columns: Array,
    j: int,
    zeros: Any,
    scale: float,
    out: Array,
    block: Array,
    spare: Array,
) -> None:
    width = vector.lanes_in(zeros)
    for r in range(0, count, TILE_ROWS):
        a, b, c, d = _difference_tile(block, r, len(columns), columns, j, zeros)
        vector.store(spare, width, a)
        vector.store(spare, 2 * width, b)
        vector.store(spare, 3 * width, c)
        vector.store(spare, 4 * width, d)
        for row in range(vector.minimum(count - r, TILE_ROWS)):
            sums = vector.load_like(spare, (1 + row) * width, zeros)
            _write_lengths(rows, first + r + row, centers, j, sums, scale, out, spare)


@kernel
def dense_distances(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    columns: Array,
    scale: float,
    out: Array,
    block: Array,
    spare: Array,
) -> None:
    """Write the distances to the centers, which `columns` holds times `scale`, feature by feature.

    `block` is scratch for whole tiles of rows, and `spare` for five tiles' widths, in the columns'
    type. The scale is a power of two, so the differences are those of the values as they are
    stored.
    """
    d, k = (len(columns), out.shape[1])
    line = vector.zeros_like(vector.load_line(columns, 0))
    first = last = 0
    while not stopped(queue):
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            return
        count = vector.minimum(len(block), last - first)
        j = 0
        for r in range(count):
            row = source(rows, first + r) * d
            factor = unit(rows, first + r) * scale
            for f in range(0, d, LANES):
                values = load_first(rows.values, row + f, d - f, vector.splat(0.0)) * factor
                vector.store(block, r * block.shape[1] + f, values)
        while (
            HAS_AVX512 and j + 2 * vector.lanes_in(line) < k
        ):  # which has the registers for four lines
            _write_tiles(
                rows,
                first,
                count,
                centers,
                columns,
                j,
                vector.wider(vector.wider(line)),
                scale,
                out,
                block,
                spare,
            )
            j += 4 * vector.lanes_in(line)
        while j < k:
            _write_tiles(rows, first, count, centers, columns, j, line, scale, out, block, spare)
            j += vector.lanes_in(line)
        first += count


@kernel
def sparse_distances(
    queue: Array, rows: SparseRows, table: TermTable, out: Array, dots: Array
) -> None:
    """Write the distances to a table's centers. `dots` is (stride,) float64 scratch."""
    k = out.shape[1]
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last):
            begin, end = entries(rows, i)
            square = 0.0
            for j in range(table.stride):
                vector.store(dots, j, 0.0)
            for entry in range(begin, end):
                term = vector.get(rows.terms, entry)
                value = vector.get_f64(rows.values, entry) * unit(rows, i)
                square += value * value
                start = vector.get(table.start, term)
                if start < table.postings:
                    for j in range(0, table.stride, QUAD):
                        line = vector.load_quad(table.values, start + j)
                        vector.store(
                            dots, j, vector.multiply_add(line, value, vector.load_quad(dots, j))
                        )
                else:
                    for place in range(start, list_end(table, table.owner, start)):
                        j = vector.get(table.owner, place - table.postings)
                        vector.store(
                            dots,
                            j,
                            vector.get(dots, j) + value * vector.get_f64(table.values, place),
                        )
            for j in range(0, table.stride, QUAD):
                factors = vector.load_quad(table.factor, j)
                squares = vector.multiply_add(
                    vector.load_quad(table.square, j), factors * factors, square
                )
                estimates = vector.multiply_add(vector.load_quad(dots, j), factors * -2, squares)
                vector.store(dots, j, vector.root(vector.maximum(estimates, 0)))
                mask = vector.at_most(estimates, squares * CANCELLED) & first_lanes(
                    vector.maximum(k - j, 0)
                )
                while mask:
                    near = j + vector.lowest_bit(mask)
                    mask &= mask - 1
                    vector.store(dots, near, vector.root(distance(rows, i, table, near)))
            for j in range(k):
                vector.store(out, i * k + j, vector.get(dots, j))
