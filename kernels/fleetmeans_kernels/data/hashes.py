"""Telling equal rows from different ones.

`mixed(key, value)` mixes an integer into a hash. `source(rows, i)` is row i's number in the whole
matrix, of which `rows` may be a subset.
"""

from typing import Any

import numpy as np

from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows, entries, source
from fleetmeans_kernels.runtime.arguments import mixed
from fleetmeans_kernels.runtime.jit import Array, generic, implements, inlined
from fleetmeans_kernels.runtime.kernel import kernel
from fleetmeans_kernels.runtime.queue import claims
from fleetmeans_kernels.simd import vector


@inlined
def _entry_hash(column: int, value: float) -> int:
    """Return a hash of one value in its column. A zero gives zero, so it need not be stored."""
    bits = vector.reinterpret(value, np.int64)
    return mixed(mixed(mixed(column, 1), bits), bits >> 32) * (value != 0)  # saves a branch


@generic
def row_hash(rows: Rows, i: int) -> Any:
    """Return the exclusive or of the hashes of row i's values, which no order of them changes."""


@implements(row_hash, DenseRows)
def _dense_hash(rows: DenseRows, i: int) -> int:
    """Return the exclusive or of the hashes of all d values of row i."""
    d = rows.values.shape[1]
    result = 0
    for f in range(d):
        result ^= _entry_hash(f, vector.get_f64(rows.values, source(rows, i) * d + f))
    return result


@implements(row_hash, SparseRows)
def _sparse_hash(rows: SparseRows, i: int) -> int:
    """Return the exclusive or of the hashes of row i's entries, as for the same row if dense."""
    first, last = entries(rows, i)
    result = 0
    for entry in range(first, last):
        result ^= _entry_hash(vector.get(rows.terms, entry), vector.get_f64(rows.values, entry))
    return result


@kernel
def hash_rows(rows: Rows, out: Array) -> None:
    """Write to `out`, (n,) int64, a hash of each row as it is stored."""
    for i in range(out.size):
        vector.store(out, i, row_hash(rows, i))


@kernel
def checksum(queue: Array, words: Array) -> int:
    """Return a hash of an int32 array that depends on each value and on its index.

    The queue counts words. The hash is a wrapping sum, so threads may share them in any way.
    """
    result: Any = 0
    for first, last in claims(queue):
        for at in range(first, last):
            one = mixed(mixed(at << 32, vector.get(words, at) & 0xFFFFFFFF), 0)
            result = np.int64(np.uint64(result) + np.uint64(one))
    return result
