"""Row-wise arithmetic on matrices, dense or CSR alike, and converting between the two."""

from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans.engine import tuning
from fleetmeans.engine.runtime.buffers import c_ordered
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.data.centers import CenterArray
from fleetmeans_kernels.data.csr import list_nonzeros, spread_nonzeros
from fleetmeans_kernels.data.groups import sort_by_cluster
from fleetmeans_kernels.data.hashes import checksum, hash_rows
from fleetmeans_kernels.data.rows import DenseRows, Rows, SparseRows
from fleetmeans_kernels.distance.reference import fill_own_distances
from fleetmeans_kernels.runtime.jit import Array

#: A dense array or a CSR matrix.
Matrix = Any

#: An empty `subset`, which stands for all rows.
ALL_ROWS = np.empty(0, np.int64)
#: Empty `weights` or `units`, which stand for ones.
ALL_ONES = np.empty(0)
#: A divisor is at least this, which keeps 0 / 0 from giving NaN.
LEAST_DIVISOR = 1e-300


def kernel_rows(matrix: Matrix) -> Rows:
    """Return a matrix as the kernels take it, without a copy if it is C-ordered or CSR.

    The last three fields are its `subset`, `weights` and `units`, all empty.
    """
    if isinstance(matrix, np.ndarray):
        return DenseRows(c_ordered(matrix), ALL_ROWS, ALL_ONES, ALL_ONES)
    values, terms, starts = map(c_ordered, (matrix.data, matrix.indices, matrix.indptr))
    return SparseRows(values, terms, starts, ALL_ROWS, ALL_ONES, ALL_ONES)


def slab_rows(width: float) -> int:
    """Return how many rows to take at a time, if each has `width` values or distances."""
    return max(int(tuning.SLAB_VALUES / max(width, 1)), 1)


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


def scale_rows(matrix: Matrix, factors: Array, copy: bool = True) -> Matrix:
    """Return each row times its factor, in the same type. Without `copy`, an array is reused."""
    if not sparse.issparse(matrix):
        out = np.empty_like(matrix) if copy else matrix
        return np.multiply(matrix, factors[:, None], out=out, casting="same_kind")
    values = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    values = values.astype(matrix.dtype, copy=False)
    return sparse.csr_array((values, matrix.indices.copy(), matrix.indptr), matrix.shape)


def joined_means(a: Matrix, a_weights: Array, b: Matrix, b_weights: Array) -> Matrix:
    """Return the weighted means of two matrices, row by row. Equal dense values stay exact."""
    totals = np.maximum(a_weights + b_weights, LEAST_DIVISOR)
    if sparse.issparse(a):
        return scale_rows(a, a_weights / totals) + scale_rows(b, b_weights / totals)
    # Each row goes from its heavier mean towards the other, so that a light one costs no digits.
    is_a_heavier = a_weights >= b_weights
    joined = b - a
    joined *= (np.where(is_a_heavier, b_weights, -a_weights) / totals)[:, None]
    np.add(joined, a, out=joined, where=is_a_heavier[:, None])
    np.add(joined, b, out=joined, where=~is_a_heavier[:, None])
    return joined


def joined_groups(a: Matrix, a_size: int, b: Matrix, b_size: int) -> tuple[Matrix, float]:
    """Join two groups of rows, given their means as one row each, and their sizes.

    Returns the joint mean, and what the gap between the two means adds to the scatter about it.
    """
    between = squared_gaps(a, b)[0] * a_size * (b_size / max(a_size + b_size, 1))
    return joined_means(a, np.array([a_size]), b, np.array([b_size])), float(between)


def stack_rows(blocks: list[Matrix]) -> Matrix:
    """Return matrices one below the other."""
    return sparse.vstack(blocks, "csr") if sparse.issparse(blocks[0]) else np.concatenate(blocks)


def replace_rows(matrix: Matrix, which: Array, rows: Matrix) -> Matrix:
    """Return a copy of a matrix in which the rows numbered `which` are replaced by `rows`."""
    order = np.arange(matrix.shape[0])
    order[which] = matrix.shape[0] + np.arange(rows.shape[0])
    return stack_rows([matrix, rows.astype(matrix.dtype)])[order]


def row_squares(matrix: Matrix) -> Array:
    """Return each row's squared length, in float64."""
    if sparse.issparse(matrix):
        return np.asarray(matrix.astype(np.float64).power(2).sum(axis=1)).ravel()
    return np.einsum("jf,jf->j", matrix, matrix, dtype=np.float64)


def squared_gaps(a: Matrix, b: Matrix) -> Array:
    """Return the squared distance between each row of one matrix and the same row of the other.

    Both have one shape and one layout, and each is of float32 or float64.
    """
    if sparse.issparse(a):
        return row_squares(a.astype(np.float64, copy=False) - b)
    narrow, wide = sorted((a, b), key=lambda matrix: matrix.itemsize)  # as rows and centers are
    n = len(a)
    centers = CenterArray(c_ordered(wide), ALL_ONES)
    own = np.arange(n, dtype=np.int32)
    out = np.empty(n)
    work = tuning.DENSE_DISTANCE(*a.shape)
    Team(1).run(fill_own_distances, n, kernel_rows(narrow), centers, own, out, work=work)
    return out


def index_type(count: int) -> type[np.integer[Any]]:
    """Return the smaller of SciPy's two index types that can hold `count`."""
    return np.int32 if count < tuning.INT32_LIMIT else np.int64


def new_csr(values: Array, columns: Array, starts: Array, d: int) -> Matrix:
    """Return a CSR array of d columns from its parts."""
    starts = starts.astype(index_type(max(d, starts[-1])))
    return sparse.csr_array((values, columns, starts), (len(starts) - 1, d))


def _list_nonzeros(dense: Array, starts: Array, size: int, team: Team) -> tuple[Array, Array]:
    """Return the values and columns of the `size` non-zeros, with row j's from `starts[j]` on.

    With a `size` of zero, it adds each row's number of non-zeros to `starts` instead.
    """
    k, d = dense.shape
    columns = np.empty(size, index_type(d))
    values = np.empty(size, dense.dtype)
    team.run(list_nonzeros, k, dense, starts, columns, values, work=tuning.CONVERT_CENTERS(k, d))
    return values, columns


def nonzero_counts(dense: Array, team: Team) -> Array:
    """Return how many non-zeros each row of a C-ordered array of floats has."""
    counts = np.zeros(len(dense), np.int64)
    _list_nonzeros(dense, counts, 0, team)
    return counts


def compress(dense: Array, team: Team, counts: Array | None = None) -> Matrix:
    """Return a dense array of floats as CSR, many times sooner than SciPy does.

    `counts` are its `nonzero_counts`, if those are known already.
    """
    dense = c_ordered(dense)
    if counts is None:
        counts = nonzero_counts(dense, team)
    starts = np.append(0, np.cumsum(counts))
    values, columns = _list_nonzeros(dense, starts.copy(), starts[-1], team)
    return new_csr(values, columns, starts, dense.shape[1])


def expand(matrix: Matrix, team: Team) -> Array:
    """Return `as_dense(matrix)`, on threads for sparse floats: touching fresh pages is slow."""
    if not sparse.issparse(matrix) or matrix.dtype not in (np.float32, np.float64):
        return as_dense(matrix)
    check_dense_fits(matrix)
    dense = np.zeros(matrix.shape, matrix.dtype)
    work = tuning.CONVERT_CENTERS(*dense.shape)
    team.run(spread_nonzeros, len(dense), kernel_rows(matrix), dense, work=work)
    return dense


def row_hashes(matrix: Matrix) -> Array:
    """Return an int64 for each row that follows from its values alone, however it is stored."""
    if matrix.dtype.char not in "fd":
        matrix = matrix.astype(np.float64)
    rows = kernel_rows(matrix)
    out = np.empty(matrix.shape[0], np.int64)
    hash_rows(rows, out)
    return out


def first_copies(matrix: Matrix) -> Array:
    """Return for each row the number of the first row that is equal to it."""
    _, firsts, groups = np.unique(row_hashes(matrix), return_index=True, return_inverse=True)
    firsts = firsts[groups]
    copies = np.flatnonzero(firsts != np.arange(len(firsts)))
    for rows in np.array_split(copies, 1 + matrix.size // tuning.SLAB_VALUES):
        unequal = rows[np.ravel((matrix[rows] != matrix[firsts[rows]]).sum(axis=1)) > 0]
        firsts[unequal] = unequal  # only their hashes were equal
    return firsts


def without_spare_copies(matrix: Matrix, kept: int) -> Array:
    """Return the numbers of the rows that have fewer than `kept` equal rows before them."""
    firsts = first_copies(matrix)
    order = firsts.argsort(kind="stable")
    copies_before = np.arange(len(order)) - firsts[order].searchsorted(firsts[order])
    return np.sort(order[copies_before < kept])


def fingerprint(array: Array, team: Team) -> tuple[Any, ...]:
    """Return an array's shape, type and checksum. Any edit all but certainly changes them."""
    whole = c_ordered(array if array.dtype.char in "fd" else array.astype(np.float64))
    words = whole.reshape(-1).view(np.int32)
    digest, _, _ = team.run(checksum, words.size, words, work=tuning.CHECK_VALUES(words.size))
    return array.shape, array.dtype, digest


def members_of(labels: Array, k: int) -> list[Array]:
    """Return the rows of each cluster, in rising order."""
    order = np.empty(len(labels), np.int64)
    ends = np.empty(k, np.int64)
    # `order` gets the rows cluster by cluster, and `ends` where each cluster ends in it. The empty
    # array declines a third output.
    sort_by_cluster(labels, ends, order, np.empty(0, np.int32))
    return np.split(order, ends[:-1])


def _without_offsets(rows: Matrix, j: int) -> Matrix:
    """Subtract row j's value from each column that all of these CSR rows store.

    The gaps between the rows stay the same, but a large value in such a column, such as a time
    stamp, no longer costs digits.
    """
    n, d = rows.shape
    is_full = np.bincount(rows.indices, minlength=d) == n
    offsets = rows[j : j + 1].toarray()[0] * is_full
    values = rows.data - offsets[rows.indices]
    return sparse.csr_array((values, rows.indices, rows.indptr), rows.shape)


def spread_of(centers: Matrix, weights: Array) -> tuple[Array, float]:
    """Return each center's squared distance to their weighted mean, and those distances' mean.

    That mean is weighted too.
    """
    shares = weights / weights.sum()
    heaviest = int(shares.argmax())
    if sparse.issparse(centers):
        gaps = _without_offsets(centers, heaviest)
        mean = shares @ gaps
        squares = np.maximum(row_squares(gaps) - 2 * (gaps @ mean) + mean @ mean, 0)
    else:
        gaps = centers - centers[heaviest]  # so that an offset costs no digits
        squares = row_squares(gaps - np.einsum("j,jf->f", shares, gaps))
    return squares, float(shares @ squares)
