"""Counting the terms of a CSR matrix, and converting it to and from a dense one."""

from fleetmeans_kernels.data.rows import SparseRows, entries
from fleetmeans_kernels.runtime.cpu import LANES
from fleetmeans_kernels.runtime.flexible import Indices
from fleetmeans_kernels.runtime.jit import Array
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector


@kernel
def count_terms(queue: Array, rows: SparseRows, repeats: Array, counts: Array) -> None:
    """Add to a thread's own `counts`, (d,), how many rows have each term. The queue counts rows.

    Row i counts `repeats[i]` times, or once if `repeats` is empty.
    """
    for first, last in claims(queue):
        for i in range(first, last):
            start, end = entries(rows, i)
            times = vector.get(repeats, i) if repeats.size else 1
            for entry in range(start, end):
                term = vector.get(rows.terms, entry)
                vector.store(counts, term, vector.get(counts, term) + times)


@kernel
def spread_nonzeros(queue: Array, rows: SparseRows, dense: Array) -> None:
    """Write the rows' entries into `dense`, an (n, d) array of zeros. The queue counts rows."""
    for first, last in claims(queue):
        for j in range(first, last):
            start, end = entries(rows, j)
            for at in range(start, end):
                term = vector.get(rows.terms, at)
                vector.store(dense, j * dense.shape[1] + term, vector.get(rows.values, at))


@kernel
def list_nonzeros(queue: Array, dense: Array, starts: Array, terms: Indices, values: Array) -> None:
    """Write the non-zeros of row j of `dense` to `terms` and `values`, from `starts[j]` on.

    With `terms` empty, it adds their number to `starts[j]` instead. The queue counts rows.
    """
    d = dense.shape[1]
    for first, last in claims(queue):
        for j in range(first, last):
            at = vector.get(starts, j)
            for f in range(0, d, LANES):
                if f + LANES <= d:
                    mask = vector.differs(vector.load(dense, j * d + f), 0)
                else:
                    mask = 0  # of the last few values, which fill no vector
                    for lane in range(d - f):
                        mask |= (vector.get(dense, j * d + f + lane) != 0) << lane
                if not terms.size:
                    at += vector.count_bits(mask)
                    continue
                while mask:
                    term = f + vector.lowest_bit(mask)
                    mask &= mask - 1
                    vector.store(terms, at, term)
                    vector.store(values, at, vector.get(dense, j * d + term))
                    at += 1
            if not terms.size:
                vector.store(starts, j, at)
