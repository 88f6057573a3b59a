"""The reference distance, which alone decides a label. Everything else is a screen for it.

A vector's *unit* is one over its length. Rows have units only under the cosine metric, so
`rows.units.size` tells the metric. `unit` returns a row's, or else one. Row i is row
`source(rows, i)` of the matrix, and `entries` gives a sparse row's range in `values` and `terms`.

Sparse center j is its stored values, which `term_value` reads, times `table.factor[j]`. Under the
cosine metric that factor is its unit. The sum of the stored values' squares is a high part,
`table.square[0, j]`, plus a low part, which lies `table.stride` further on and holds what rounding
has dropped. `add_product` adds to such a pair. A term's cells begin at `table.start[term]`: a line
if that is below `table.postings`, and else a posting list.
"""

from typing import Any

from fleetmeans_kernels.data.centers import CenterArray, CenterForm, TermTable, term_value
from fleetmeans_kernels.data.rows import (
    DenseRows,
    Rows,
    SparseRows,
    entries,
    prefetch_range,
    prefetch_row,
    source,
    unit,
    weight,
)
from fleetmeans_kernels.distance.ties import is_nearer
from fleetmeans_kernels.runtime.cpu import CACHED_VALUES, LANES, QUAD
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined, inlined_per_dtype
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims, stopped
from fleetmeans_kernels.simd import vector
from fleetmeans_kernels.simd.compensated import add_product

#: The share of |c|^2 up to which a remainder of it is only rounding. A high and a low float64 carry
#: 106 bits, less what long sums lose.
NEGLIGIBLE = 2.0**-90
#: The relative error that rounding may leave in a mean. A row that close to a center lies on it.
MEAN_ROUNDING = 2.0**-44
#: A squared length below this has lost its digits, so the row counts as zero.
UNDERFLOW = 1e-290
#: The value of `coming` when no row is to be prefetched.
_NO_ROW = -1


@generic
def distance(rows: Rows, i: int, centers: CenterForm, j: int) -> Any:
    """Return the squared distance from row `i` to center `j`, in float64.

    Under the cosine metric it is 2 (1 - cosine), the squared distance between their directions.
    """


@generic
def distance_in_turn(rows: Rows, i: int, centers: CenterForm, j: int, coming: int) -> Any:
    """Return `distance(rows, i, centers, j)`, and prefetch the row `coming` for a later call."""


@inlined
def beats(rows: Rows, i: int, centers: CenterForm, j: int, other: int) -> bool:
    """Tell whether row i is nearer to center j than to `other`. The lower index wins a tie."""
    lead = 0.0
    # This leaves lead = distance to `other` - distance to j. In a loop, `distance` compiles once.
    for center in (j, other):
        lead = distance(rows, i, centers, center) - lead
    return is_nearer(0.0, j, lead, other)


@inlined
def chord(dot: float, units: float) -> float:
    """Return 2 (1 - cosine) from a dot product and the product of both inverse lengths."""
    return 2 * vector.maximum(1 - dot * units, 0)


@inlined
def _term(x: Any, c: Any, cosine: bool, total: Any) -> Any:
    """Return `total + x * c` if `cosine`, and otherwise `total + (x - c)^2`."""
    return vector.multiply_add(x, c, total) if cosine else vector.multiply_add(x - c, x - c, total)


@inlined_per_dtype
def _dense_sum(x: Array, row: int, c: Array, center: int, cosine: bool, coming: int) -> float:
    """Return the dot product of `x[row]` and `c[center]` if `cosine`, else their squared distance.

    Whole vectors are summed lane by lane, and then the remaining features in order. `x[coming]` is
    prefetched one cache line at a time, since the CPU would drop a burst of requests.
    """
    d = x.shape[1]
    whole = d - d % LANES
    lanes = vector.splat(0.0)
    for f in range(0, whole, LANES):
        if coming != _NO_ROW:
            prefetch_range(x, coming * d + f, LANES)
        lanes = _term(
            vector.load_f64(x, row * d + f), vector.load_f64(c, center * d + f), cosine, lanes
        )
    if coming != _NO_ROW:
        vector.prefetch(x, coming * d + whole)
        vector.prefetch(x, coming * d + d - 1)
    result = vector.total(lanes) if whole else 0.0
    for f in range(whole, d):
        result = _term(
            vector.get_f64(x, row * d + f), vector.get_f64(c, center * d + f), cosine, result
        )
    return result


@inlined
def _dense_distance(rows: DenseRows, i: int, centers: CenterArray, j: int, coming: int) -> float:
    """Return `distance` for dense rows, and prefetch the row `coming` of `rows.values`."""
    cosine = rows.units.size > 0
    result = _dense_sum(rows.values, source(rows, i), centers.values, j, cosine, coming)
    return chord(result, unit(rows, i) * vector.get(centers.units, j)) if cosine else result


@implements(distance, DenseRows)
def _dense_alone(rows: DenseRows, i: int, centers: CenterArray, j: int) -> float:
    """Return the squared distance of a dense row, without prefetching."""
    return _dense_distance(rows, i, centers, j, _NO_ROW)


@implements(distance_in_turn, DenseRows)
def _dense_in_turn(rows: DenseRows, i: int, centers: CenterArray, j: int, coming: int) -> float:
    """Return the squared distance of a dense row, and prefetch the row `coming` meanwhile."""
    return _dense_distance(rows, i, centers, j, source(rows, coming))


@inlined
def uncovered(table: TermTable, j: int, high: float, low: float) -> float:
    """Return the part of center j's |c|^2 that lies in the terms which a row does not have.

    `high + low` is the sum of the center's squared values in the row's own terms. Those values are
    as the table stores them, before the center's factor, but the result includes the factor.
    """
    whole = vector.get(table.square, j)
    factor = vector.get(table.factor, j)
    left = (whole - high) + (vector.get(table.square, table.stride + j) - low)
    return left * factor * factor if left > NEGLIGIBLE * whole else 0.0


@inlined
def prefetch_values(rows: SparseRows, i: int, table: TermTable, a: int, b: int) -> None:
    """Prefetch what row i's distances to centers a and b read, so that cache misses overlap."""
    first, last = entries(rows, i)
    for entry in range(first, last):
        start = vector.get(table.start, vector.get(rows.terms, entry))
        # A term has a line with a value for every center, or a list of values and their owners.
        # Multiplying by the Boolean saves a branch on which of the two it has.
        is_line = start < table.postings
        vector.prefetch(rows.values, entry)
        vector.prefetch(table.values, start + a * is_line)
        vector.prefetch(table.values, start + b * is_line)
        vector.prefetch(table.owner, (start - table.postings) * (1 - is_line))


@inlined
def _squared_gaps(rows: SparseRows, i: int, table: TermTable, j: int, slack: float) -> float:
    """Return the squared Euclidean distance from sparse row i to center j.

    It is the sum of squared differences over the row's entries, plus the rest of |c|^2.
    A difference of less than `slack` times the center's value counts as none.
    """
    first, last = entries(rows, i)
    factor = vector.get(table.factor, j)
    result = 0.0
    high = 0.0
    low = 0.0
    # A table without lists likely holds seeds. Their values are mostly zero, and worth skipping.
    skips_zeros = table.postings == table.values.size
    for entry in range(first, last):
        value = term_value(table, vector.get(rows.terms, entry), j)
        gap = vector.get_f64(rows.values, entry) - value * factor
        if slack == 0 or abs(gap) >= slack * abs(value * factor):
            result = vector.multiply_add(gap, gap, result)
        if not skips_zeros or value != 0:
            high, low = add_product(high, low, value, value)
    return result + uncovered(table, j, high, low)


@implements(distance, SparseRows)
def _sparse_distance(rows: SparseRows, i: int, table: TermTable, j: int) -> float:
    """Return the squared distance of a sparse row: from differences or, for the cosine, x.c."""
    if not rows.units.size:
        return _squared_gaps(rows, i, table, j, 0.0)
    first, last = entries(rows, i)
    dot = 0.0
    for entry in range(first, last):
        value = term_value(table, vector.get(rows.terms, entry), j)
        dot = vector.multiply_add(vector.get_f64(rows.values, entry), value, dot)
    return chord(dot, unit(rows, i) * vector.get(table.factor, j))


@implements(distance_in_turn, SparseRows)
def _sparse_in_turn(rows: SparseRows, i: int, table: TermTable, j: int, coming: int) -> float:
    """Prefetch the start of the row `coming`, and return the squared distance of row i."""
    prefetch_row(rows, coming)
    return distance(rows, i, table, j)


@generic
def error(rows: Rows, i: int, centers: CenterForm, j: int) -> Any:
    """Return what row `i` adds to the inertia of center `j`, before its weight.

    It is the squared distance, but a sparse row on its center is spared the rounding of the mean.
    """


@implements(error, DenseRows)
def _dense_error(rows: DenseRows, i: int, centers: CenterArray, j: int) -> float:
    """Return the squared distance as it is."""
    return distance(rows, i, centers, j)


@implements(error, SparseRows)
def _sparse_error(rows: SparseRows, i: int, table: TermTable, j: int) -> float:
    """Return `distance`, but for a row on its center leave out the rounding of the center's mean.

    If all rows of a cluster hold the same huge value, the rounding of its mean would outweigh
    every true difference.
    """
    result = distance(rows, i, table, j)
    rounding = MEAN_ROUNDING * vector.get(table.factor, j)
    if rows.units.size or result > rounding * rounding * vector.get(table.square, j):
        return result
    return _squared_gaps(rows, i, table, j, MEAN_ROUNDING)


@generic
def prefetch_own(rows: Rows, i: int, centers: CenterForm, labels: Array) -> None:
    """Prefetch what row i's distance to center `labels[i]` reads, unless the CPU does so itself."""


@implements(prefetch_own, DenseRows)
def _dense_prefetch(rows: DenseRows, i: int, centers: CenterArray, labels: Array) -> None:
    """Do nothing: dense rows are read in order, which the CPU foresees."""


@implements(prefetch_own, SparseRows)
def _sparse_prefetch(rows: SparseRows, i: int, table: TermTable, labels: Array) -> None:
    """Prefetch the center's values in the row's terms, if the table outgrows the cache."""
    if table.values.size > CACHED_VALUES:
        label = vector.get(labels, i)
        prefetch_values(rows, i, table, label, label)


@kernel
def fill_own_distances(
    queue: Array, rows: Rows, centers: CenterForm, labels: Array, out: Array
) -> None:
    """Write to `out[i]` the squared distance from row i to center `labels[i]`.

    The queue's items are the n rows, and `labels` and `out` are (n,).
    """
    for first, last in claims(queue):
        for i in range(first, last):
            prefetch_own(rows, i, centers, labels)
            out[i] = distance(rows, i, centers, vector.get(labels, i))


@kernel
def sum_inertias(queue: Array, rows: Rows, centers: CenterForm, labels: Array, out: Array) -> None:
    """Add up each cluster's weighted squared distances, and count its rows of positive weight.

    `out` is (chunks, k or more, 2) zeros, and gets those two sums for each chunk of the rows and
    each cluster. The queue's items are the chunks, and its step must be one. The chunks are fixed,
    so that no thread count changes a bit.
    """
    chunks, slots, _ = out.shape
    for chunk, _ in claims(queue):
        for i in range(labels.size * chunk // chunks, labels.size * (chunk + 1) // chunks):
            if stopped(queue):
                return
            j = vector.get(labels, i)
            w = weight(rows, i)
            at = 2 * (chunk * slots + j)
            prefetch_own(rows, i, centers, labels)
            vector.store(out, at, vector.get(out, at) + w * error(rows, i, centers, j))
            vector.store(out, at + 1, vector.get(out, at + 1) + (w > 0))  # saves a branch


@inlined_per_dtype
def _dense_square(x: Array, row: int) -> float:
    """Return the dot product of `x[row]` with itself."""
    return _dense_sum(x, row, x, row, True, _NO_ROW)


@generic
def squared_length(rows: Rows, i: int) -> Any:
    """Return |x|^2 of row `i` as it is stored."""


@implements(squared_length, DenseRows)
def _dense_length(rows: DenseRows, i: int) -> float:
    """Return the sum of a dense row's squared values."""
    return _dense_square(rows.values, source(rows, i))


@implements(squared_length, SparseRows)
def _sparse_length(rows: SparseRows, i: int) -> float:
    """Return the sum of a sparse row's squared values, taken QUAD at a time and then singly."""
    first, last = entries(rows, i)
    whole = last - (last - first) % QUAD
    lanes = vector.total_by_quad(vector.splat(0.0))  # QUAD zeros
    for entry in range(first, whole, QUAD):
        values = vector.load_quad(rows.values, entry)
        lanes = vector.multiply_add(values, values, lanes)
    result = vector.total(lanes)
    for entry in range(whole, last):
        value = vector.get_f64(rows.values, entry)
        result = vector.multiply_add(value, value, result)
    return result


@inlined
def _inverse_length(square: float) -> float:
    """Return 1 / sqrt(square), or zero if the squared length is zero or has underflowed."""
    return 1 / vector.root(square) if square > UNDERFLOW else 0.0


@inlined
def measure_center(centers: CenterArray, j: int) -> None:
    """Write one over center j's length to `centers.units[j]`, if the metric is the cosine."""
    if centers.units.size:
        square = _dense_square(centers.values, j)
        vector.store(centers.units, j, _inverse_length(square))


@kernel
def row_lengths(queue: Array, rows: Rows, inverse: bool, out: Array) -> None:
    """Write to `out[i]` the squared length of row i or, if `inverse`, one over its length.

    A row of zeros gets zero either way. The queue's items are the n rows, and `out` is (n,).
    """
    for first, last in claims(queue):
        for i in range(first, last):
            square = squared_length(rows, i)
            vector.store(out, i, _inverse_length(square) if inverse else square)
