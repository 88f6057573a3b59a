"""The distance from every row to every center, accurate whatever the offset."""

from typing import Any

from fleetmeans_kernels.data.centers import CenterArray, TermTable, list_end
from fleetmeans_kernels.data.rows import DenseRows, SparseRows, entries, source, unit
from fleetmeans_kernels.distance.reference import distance
from fleetmeans_kernels.runtime.cpu import TILE_ROWS
from fleetmeans_kernels.runtime.jit import Array, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd.masks import first_bits, first_lanes
from fleetmeans_kernels.simd.vector import (
    QUAD,
    at_most,
    get,
    get_f64,
    holds_float32,
    load_line,
    load_quad,
    lowest_bit,
    maximum,
    minimum,
    multiply_add,
    per_line,
    root,
    store,
    zeros_like,
)

#: A distance from a dot product that is this far below |x|^2 + |c|^2 has lost too many digits.
CANCELLED = 1e-3


#: A distance in this range has lost no digit to the underflow of its squares, and is finite.
_RANGE_F32, _RANGE_F64 = (2.0**-40, 2.0**64), (2.0**-470, 2.0**512)


@inlined
def _difference_tile(block: Array, r: int, panels: Array, panel: int) -> tuple[Any, Any, Any, Any]:
    d = block.shape[1]
    sum0 = sum1 = sum2 = sum3 = zeros_like(load_line(panels, 0))
    for f in range(d):
        centers = load_line(panels, (panel * d + f) * per_line(panels))
        gap0, gap1 = centers - get(block, r * d + f), centers - get(block, (r + 1) * d + f)
        gap2, gap3 = centers - get(block, (r + 2) * d + f), centers - get(block, (r + 3) * d + f)
        sum0, sum1 = multiply_add(gap0, gap0, sum0), multiply_add(gap1, gap1, sum1)
        sum2, sum3 = multiply_add(gap2, gap2, sum2), multiply_add(gap3, gap3, sum3)
    return sum0, sum1, sum2, sum3


@inlined
def _remeasure(
    rows: DenseRows, i: int, centers: CenterArray, scaled: Array, at: int, out: Array
) -> None:
    """Take from the reference row i's distances whose squares have left the tile's range."""
    k, (least, most) = out.shape[1], (_RANGE_F32 if holds_float32(scaled) else _RANGE_F64)
    for first in range(0, k, per_line(scaled)):
        lengths = load_line(scaled, at + first)
        mask = ~(at_most(least, lengths) & at_most(lengths, most))
        mask &= first_bits(minimum(k - first, per_line(scaled)))
        while mask:
            j, mask = first + lowest_bit(mask), mask & (mask - 1)
            store(out, i * k + j, root(distance(rows, i, centers, j)))


@kernel
def dense_distances(
    queue: Array,
    rows: DenseRows,
    centers: CenterArray,
    panels: Array,
    scale: float,
    out: Array,
    block: Array,
    results: Array,
) -> None:
    """Write the distances to centers that are packed, times `scale`, as (panels, d, cache line).

    `block` (rows, d) and `results` (rows, all lanes) are scratch for whole tiles, in the panels'
    type. The scale is a power of two, so the differences are those of the values as they are
    stored.
    """
    d, k, width = block.shape[1], out.shape[1], results.shape[1]
    first = last = 0
    while True:
        if first >= last:
            first, last = claim(queue)
        if first >= last:
            return
        count = minimum(len(block), last - first)
        for r in range(count):
            row, factor = source(rows, first + r) * d, unit(rows, first + r) * scale
            for f in range(d):
                store(block, r * d + f, get_f64(rows.values, row + f) * factor)
        for panel in range(len(panels)):
            for r in range(0, count, TILE_ROWS):
                at = r * width + panel * per_line(panels)
                for sums in _difference_tile(block, r, panels, panel):
                    store(results, at, root(sums))
                    at += width
        for r in range(count):
            for j in range(k):
                store(out, (first + r) * k + j, get(results, r * width + j) * (1 / scale))
            if not rows.units.size:  # directions are always in range
                _remeasure(rows, first + r, centers, results, r * width, out)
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
                store(dots, j, 0.0)
            for entry in range(begin, end):
                term, value = get(rows.terms, entry), get_f64(rows.values, entry) * unit(rows, i)
                square += value * value
                start = get(table.start, term)
                if start < table.postings:
                    for j in range(0, table.stride, QUAD):
                        line = load_quad(table.values, start + j)
                        store(dots, j, multiply_add(line, value, load_quad(dots, j)))
                else:
                    for place in range(start, list_end(table, table.owner, start)):
                        j = get(table.owner, place - table.postings)
                        store(dots, j, get(dots, j) + value * get_f64(table.values, place))
            for j in range(0, table.stride, QUAD):
                factors = load_quad(table.factor, j)
                squares = multiply_add(load_quad(table.square, j), factors * factors, square)
                estimates = multiply_add(load_quad(dots, j), factors * -2, squares)
                store(dots, j, root(maximum(estimates, 0)))
                mask = at_most(estimates, squares * CANCELLED) & first_lanes(maximum(k - j, 0))
                while mask:
                    near = j + lowest_bit(mask)
                    mask &= mask - 1
                    store(dots, near, root(distance(rows, i, table, near)))
            for j in range(k):
                store(out, i * k + j, get(dots, j))
