"""The caller's rows as the kernels see them: not copied, and never written to.

Row `i` of a kernel is row `subset[i]` of the matrix, or row `i` itself if `subset` is empty.
`weights` follows the kernel's numbering, and is empty when every weight is one.

Under the cosine metric, `units` holds one over the length of each row of the matrix, or zero for a
zero row, and the kernels work on the rows times that. Otherwise it is empty.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.runtime.flexible import Indices, Numbers
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.simd import vector

#: Cache lines at the start of a dense row that are prefetched.
_PREFETCHED_LINES = 64
#: Entries at the start of a sparse row that are prefetched.
_PREFETCHED_ENTRIES = 128


class DenseRows(NamedTuple):
    """A C-ordered matrix of any numeric type."""

    values: Numbers
    subset: Array
    weights: Array
    units: Array


class SparseRows(NamedTuple):
    """A CSR matrix without duplicate entries. Its indices need not be sorted."""

    values: Numbers  # SciPy's `data`. An *entry* is an index into this and into `terms`
    terms: Indices  # SciPy's `indices`
    starts: Indices  # SciPy's `indptr`
    subset: Array
    weights: Array
    units: Array


Rows = DenseRows | SparseRows


@inlined
def source(rows: Rows, i: int) -> int:
    """Return the number in the matrix of the kernel's row `i`."""
    return vector.get(rows.subset, i) if rows.subset.size else i


@inlined
def weight(rows: Rows, i: int) -> float:
    """Return the weight of row `i`."""
    return vector.get(rows.weights, i) if rows.weights.size else 1.0


@inlined
def unit(rows: Rows, i: int) -> float:
    """Return what row `i` is multiplied by: one over its length for the cosine, else one."""
    return vector.get(rows.units, source(rows, i)) if rows.units.size else 1.0


@inlined
def load_at_least(values: Array, at: int, count: int, like: Any) -> Any:
    """Return `count` values from `values[at]` on, in a vector of the type of `like`.

    The other lanes may hold anything. It never reads past the array's end.
    """
    some = like
    if at + vector.lanes_in(like) <= values.size:
        some = vector.load_like(values, at, like)
    else:
        for lane in range(vector.minimum(count, vector.lanes_in(like))):
            some = vector.with_lane(
                some, lane, vector.load_like(values, at + lane, vector.lane_of(like, 0))
            )
    return some


@inlined
def load_first(values: Array, at: int, count: int, like: Any) -> Any:
    """Return `count` values from `values[at]` on, and then zeros, in a vector of `like`'s type.

    It never reads past the array's end, even if a whole vector would.
    """
    return vector.first_of(load_at_least(values, at, count, like), count)


@inlined
def entries(rows: SparseRows, i: int) -> tuple[int, int]:
    """Return where the entries of row `i` start and end."""
    row = source(rows, i)
    return vector.get(rows.starts, row), vector.get(rows.starts, row + 1)


@inlined
def prefetch_entry(rows: SparseRows, entry: int) -> None:
    """Prefetch an entry's value and term."""
    vector.prefetch(rows.values, entry)
    vector.prefetch(rows.terms, entry)


# The next two loop by `while`, since a `range` divides by its step, which may not be a constant.


@inlined
def prefetch_range(values: Array, first: int, count: int) -> None:
    """Prefetch `count` values from the flat index `first` on, with one request for a cache line."""
    done = 0
    while done < count:
        vector.prefetch(values, first + done)
        done += vector.per_line(values)


@inlined
def prefetch_entries(rows: SparseRows, first: int, count: int) -> None:
    """Prefetch the values and the terms of `count` entries from `first` on."""
    step = vector.minimum(vector.per_line(rows.values), vector.per_line(rows.terms))
    done = 0
    while done < count:
        prefetch_entry(rows, first + done)
        done += step


@generic
def prefetch_row(rows: Rows, i: int) -> None:
    """Prefetch the start of row `i`. The CPU fetches the rest by itself."""


@implements(prefetch_row, DenseRows)
def _prefetch_dense(rows: DenseRows, i: int) -> None:
    """Prefetch row `i`, up to _PREFETCHED_LINES cache lines of it."""
    d = rows.values.shape[1]
    count = vector.minimum(d, _PREFETCHED_LINES * vector.per_line(rows.values))
    prefetch_range(rows.values, source(rows, i) * d, count)


@implements(prefetch_row, SparseRows)
def _prefetch_sparse(rows: SparseRows, i: int) -> None:
    """Prefetch the values and terms of row `i`, up to _PREFETCHED_ENTRIES of them."""
    first, last = entries(rows, i)
    prefetch_entries(rows, first, vector.minimum(last - first, _PREFETCHED_ENTRIES))
