"""Manhattan distances from each of some rows to each of others."""

from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.families.gaps import summed_gaps
from fleetmeans_kernels.families.panels import fill_square
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claim
from fleetmeans_kernels.simd import vector

#: A sparse distance below this share of the rows' own sums has lost digits to cancellation.
CANCELLED = 2.0**-8


@kernel
def manhattan_dense(queue: Array, these: Array, those: Array, out: Array, square: Array) -> None:
    """Fill `out` from panels of rows. The queue counts pairs of panels."""
    m, n = out.shape
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for pair in range(first, last):
            own = pair % len(these)
            other = pair // len(these)
            fill_square(these, own, those, other, True, square)
            for r in range(vector.minimum(m - own * LANES, LANES)):
                for lane in range(vector.minimum(n - other * LANES, LANES)):
                    vector.store(
                        out,
                        (own * LANES + r) * n + other * LANES + lane,
                        vector.get(square, r * LANES + lane),
                    )


@kernel
def manhattan_sparse(
    queue: Array,
    these: SparseRows,
    those: SparseRows,
    by_term: SparseRows,
    sums: Array,
    out: Array,
    spread: Array,
) -> None:
    """Fill `out` from the transpose of `those` and their sums of absolute values.

    `spread` is (d,) zeros.
    """
    n = out.shape[1]
    while True:
        first, last = claim(queue)
        if first >= last:
            return
        for i in range(first, last):
            begin, end = entries(these, i)
            own = 0.0
            for entry in range(begin, end):
                own += abs(vector.get_f64(these.values, entry))
            for j in range(n):
                vector.store(out, i * n + j, own + vector.get(sums, j))
            for entry in range(begin, end):  # values of one sign share the lesser of the two
                a = vector.get_f64(these.values, entry)
                term = vector.get(these.terms, entry)
                for place in range(
                    vector.get(by_term.starts, term), vector.get(by_term.starts, term + 1)
                ):
                    b = vector.get_f64(by_term.values, place)
                    at = i * n + vector.get(by_term.terms, place)
                    shared = vector.minimum(abs(a), abs(b)) if (a > 0) == (b > 0) else 0.0
                    vector.store(out, at, vector.get(out, at) - 2 * shared)
            for j in range(n):
                if vector.get(out, i * n + j) < CANCELLED * (own + vector.get(sums, j)):
                    vector.store(out, i * n + j, summed_gaps(these, i, those, j, False, spread))
