"""scikit-learn's silhouette functions.

A row's *silhouette* is (b - a) / max(a, b), for its mean distance a to the rest of its cluster and
the least b to another cluster.
"""

from typing import Any

import numpy as np
import sklearn.metrics
from scipy import sparse
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d

from fleetmeans._common.inputs import as_matrix, read_rows, refuse_dask
from fleetmeans._common.parameters import checked, threads_for_jobs
from fleetmeans._common.tables import as_numbers, is_missing, unmasked_array
from fleetmeans.engine.data.checks import check_diagonal, check_not_negative, check_whole
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, index_type
from fleetmeans.engine.families import silhouette
from fleetmeans_kernels.runtime.jit import Array

#: The metrics that fleetmeans computes silhouettes for. It hands others to scikit-learn.
OWN_METRICS = ("euclidean", "l2", "sqeuclidean", "cosine")


def numbered(labels: Any, n: int) -> tuple[Array, int]:
    """Return n rows' labels as numbers from zero, and the number of clusters, or refuse them."""
    labels = column_or_1d(unmasked_array(labels, "labels"))
    if labels.dtype == object and any(map(is_missing, labels)):
        raise ValueError("Input labels contains NaN or None.")
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        raise ValueError("Input labels contains NaN or infinity.")
    names, numbers = np.unique(labels, return_inverse=True)
    if len(numbers) != n:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[n, len(numbers)]}"
        )
    if not 1 < len(names) < n:
        raise ValueError(
            f"Number of labels is {len(names)}. Valid values are 2 to n_samples - 1 (inclusive)"
        )
    return numbers.astype(np.int32), len(names)


def rows_of(X: Any, rows: Array, metric: Any) -> Any:
    """Return some rows of X. If X is "precomputed" distances, return those among the rows."""
    return X[rows][:, rows] if metric == "precomputed" else X[rows]


def silhouettes_of(data: Dataset, labels: Any, metric: str) -> Array:
    """Return the rows' silhouettes in one of `OWN_METRICS`. Their weights play no part."""
    numbers, k = numbered(labels, data.n)
    if not data.members:  # no row has a weight, as when all are zero under the cosine
        return np.zeros(data.n, data.dtype)
    # Both yield each row's summed distance to each cluster. Euclidean distances need every pair of
    # rows, while the sums of squared and of cosine distances follow from the clusters' means.
    if metric in ("euclidean", "l2"):
        sums = silhouette.sums_by_pairs(data, numbers, k)
    else:
        sums = silhouette.sums_by_means(data, numbers, k)
    return silhouette.silhouettes(sums, numbers, k).astype(data.dtype)


def _is_own(metric: Any, kwds: dict[str, Any]) -> bool:
    """Tell whether fleetmeans itself computes silhouettes for this metric and these keywords."""
    return metric in OWN_METRICS and not kwds.keys() - {"n_jobs"}


def own_silhouettes(X: Any, labels: Any, *, metric: Any = "euclidean", **kwds: Any) -> Array:
    """Return `silhouette_samples`, but raise `ValueError` where that would call scikit-learn."""
    if not _is_own(metric, kwds):
        raise ValueError(f"fleetmeans has no silhouettes for metric={metric!r} and {list(kwds)}.")
    n_jobs = checked("silhouette_samples", "n_jobs", kwds.get("n_jobs"))
    data = read_rows("silhouette_samples", X, None, threads_for_jobs(n_jobs), metric)
    return silhouettes_of(data, labels, metric)


def _checked_distances(distances: Array) -> Array:
    """Return precomputed distances without what rounding has left below zero or on the diagonal.

    Refuses such values if they are beyond rounding, and a matrix with only one triangle filled.
    """
    if distances.shape[0] != distances.shape[1] or not np.isfinite(distances).all():
        return distances  # which scikit-learn refuses
    check_not_negative(distances, "silhouette_samples")
    check_diagonal(distances)
    check_whole(distances)
    if distances.min() < 0 or distances.diagonal().any():
        distances = np.maximum(distances, 0)
        np.fill_diagonal(distances, 0)
    return distances


def _copy_for_sklearn(X: Matrix) -> Matrix:
    """Return a CSR copy of sparse rows, with 32-bit indices if those can hold them.

    scikit-learn's Manhattan distances take no wider ones, and sort each row's entries in place.
    """
    copy = X.tocsr(copy=True)
    copy.check_format()  # or else an index out of range could wrap into it
    dtype = index_type(max(*copy.shape, copy.nnz))
    copy.indices = copy.indices.astype(dtype, copy=False)
    copy.indptr = copy.indptr.astype(dtype, copy=False)
    return copy


def silhouette_samples(X: Any, labels: Any, *, metric: Any = "euclidean", **kwds: Any) -> Array:
    """Return each row's silhouette, as `sklearn.metrics.silhouette_samples` does.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    labels : array-like of shape (n_samples,)
        Each row's cluster.
    metric : str or callable, default="euclidean"
        "euclidean" takes time quadratic in the rows; "cosine" and "sqeuclidean" take linear time.
        Any other is handed to scikit-learn.
    **kwds
        `n_jobs` limits the threads. With any other keyword, the call is handed to scikit-learn.
    """
    refuse_dask("silhouette_samples", X, labels)
    if _is_own(metric, kwds):
        return own_silhouettes(X, labels, metric=metric, **kwds)
    labels = unmasked_array(labels, "labels")
    X = as_numbers(X, "X")
    if metric == "precomputed" and isinstance(X, np.ndarray) and X.ndim == 2 and X.size:
        X = _checked_distances(X)
    if sparse.issparse(X):
        X = _copy_for_sklearn(X)
    return sklearn.metrics.silhouette_samples(X, labels, metric=metric, **kwds)


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **kwds: Any,
) -> float:
    """Return the mean silhouette, as `sklearn.metrics.silhouette_score` does.

    Parameters
    ----------
    X, labels, metric, **kwds
        As in `silhouette_samples`.
    sample_size : int, optional
        Use only this many rows: the ones that scikit-learn would draw.
    random_state : int or RandomState, optional
        The seed of that draw.
    """
    sample_size = checked("silhouette_score", "sample_size", sample_size)
    refuse_dask("silhouette_score", X, labels)
    if sample_size is not None:
        X = as_matrix(X)
        labels = column_or_1d(unmasked_array(labels, "labels"))
        check_consistent_length(X, labels)
        rows = check_random_state(random_state).permutation(X.shape[0])[:sample_size]
        X = rows_of(X, rows, metric)
        labels = labels[rows]
    return float(np.mean(silhouette_samples(X, labels, metric=metric, **kwds), dtype=np.float64))
