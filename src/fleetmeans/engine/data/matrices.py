"""Row-wise arithmetic on small matrices, dense or CSR alike."""

from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans_kernels.runtime.jit import Array

#: A dense array or a CSR matrix.
Matrix = Any


def check_dense_fits(matrix: Matrix) -> None:
    """Refuse sparse centers whose dense form is larger than the memory there is."""
    k, d = matrix.shape
    check_fits(k * d * matrix.dtype.itemsize, f"A dense array of {k:,} centers by {d:,} features")


def as_dense(matrix: Matrix) -> Array:
    """Return a matrix as an array."""
    if not sparse.issparse(matrix):
        return matrix
    check_dense_fits(matrix)
    return matrix.toarray()


def scale_rows(matrix: Matrix, factors: Array) -> Matrix:
    """Return a copy in which each row is multiplied by its factor, in the same type."""
    if not sparse.issparse(matrix):
        return (matrix * factors[:, None]).astype(matrix.dtype, copy=False)
    values = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    parts = values.astype(matrix.dtype, copy=False), matrix.indices.copy(), matrix.indptr
    return sparse.csr_array(parts, matrix.shape)


def stack_rows(blocks: list[Matrix]) -> Matrix:
    """Return matrices one below the other."""
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def replace_rows(matrix: Matrix, which: Array, rows: Matrix) -> Matrix:
    """Return a copy of a matrix with some of its rows replaced."""
    order = np.arange(matrix.shape[0])
    order[which] = matrix.shape[0] + np.arange(rows.shape[0])
    return stack_rows([matrix, rows.astype(matrix.dtype)])[order]


def row_squares(matrix: Matrix) -> Array:
    """Return each row's squared length, in float64."""
    if sparse.issparse(matrix):
        return np.asarray(matrix.astype(np.float64).power(2).sum(axis=1)).ravel()
    return np.einsum("jf,jf->j", matrix, matrix, dtype=np.float64)


def squared_gaps(a: Matrix, b: Matrix) -> Array:
    """Return the squared distance between each row of one matrix and the same row of the other."""
    return row_squares(a.astype(np.float64, copy=False) - b)
