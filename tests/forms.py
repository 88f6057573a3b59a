"""One small matrix in the forms that users have, and spoiled in the ways that theirs are."""

import numpy as np
import pandas as pd
import polars as pl
import xarray as xr
from scipy import sparse

from tests.samples import blobs

#: So few rows that a predictor takes its short path.
PLAIN = np.round(np.abs(blobs(16, 4)[0]) * 4)

PLAIN[::3, 1] = 0


def csr(values, indices, starts, shape=PLAIN.shape):
    X = sparse.csr_array(shape)
    X.data, X.indices, X.indptr = values, indices, starts
    return X


def halves(X):
    X = sparse.csr_array(X)
    return csr(np.repeat(X.data / 2, 2), np.repeat(X.indices, 2), X.indptr * 2)


def wide_indices(X):
    X = sparse.csr_array(X)
    return csr(X.data, X.indices.astype(np.int64), X.indptr.astype(np.int64))


def reversed_indices(X):
    X = sparse.csr_array(X[:, ::-1])
    return csr(X.data, 3 - X.indices, X.indptr)


def read_only(X):
    return np.broadcast_to(X, X.shape)


VARIANTS = [
    np.ndarray.tolist,
    np.asfortranarray,
    read_only,
    pd.DataFrame,
    pl.DataFrame,
    xr.DataArray,
    sparse.csr_matrix,
    sparse.csc_array,
    sparse.coo_array,
    sparse.lil_matrix,
    halves,
    wide_indices,
    reversed_indices,
    lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    lambda X: pd.DataFrame(X).astype("Int64"),
    lambda X: halves(X * 2).astype(np.int32) / 2,
    lambda X: sparse.csr_array(X.astype(np.uint8)),
    *(
        lambda X, dtype=dtype: X.astype(dtype)
        for dtype in (np.uint8, np.int64, np.float16, ">f8", object)
    ),
]


def spoiled(value, form=np.asarray, at=(7, 2)):
    X = PLAIN.copy()
    X[at] = value
    return form(X)


def one_entry(index=0, starts=(0, *[1] * 16)):
    return csr(np.ones(1), np.array([index], np.int32), np.array(starts, np.int32))


BAD = [
    (spoiled(np.nan), "contains NaN"),
    (spoiled(np.nan, sparse.csr_array, (-1, -1)), "contains NaN"),
    (spoiled(-np.inf), "contains infinity"),
    (spoiled(1e200), "overflow"),
    ([["a", "b", "c", "d"]] * 9, "string"),
    (PLAIN + 1j, "Complex"),
    (PLAIN[:0], "0 sample"),
    (PLAIN[:, 0], "Expected 2D array"),
    (one_entry(4), "indices out of range"),
    (one_entry(-1), "indices out of range"),
    (one_entry(starts=(0, 9, *[1] * 15)), "indptr"),
    (one_entry(starts=(0, *[9] * 16)), "indptr"),
    (one_entry(starts=(0, 1)), "indptr"),
]
