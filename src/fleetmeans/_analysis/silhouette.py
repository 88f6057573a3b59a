"""scikit-learn's silhouette functions."""

from typing import Any

import numpy as np
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d

from fleetmeans._common.inputs import as_matrix, read_rows, refuse_dask
from fleetmeans._common.parameters import checked
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.families import silhouette
from fleetmeans_kernels.runtime.jit import Array

OWN_METRICS = ("euclidean", "l2", "sqeuclidean", "cosine")


def silhouettes_of(data: Dataset, labels: Any, metric: str) -> Array:
    """Return the silhouettes of checked rows, whose weights play no part."""
    labels = column_or_1d(labels)
    if (labels != labels).any() or (labels.dtype.kind == "f" and np.isinf(labels).any()):
        raise ValueError("Input labels contains NaN or infinity.")
    names, numbers = np.unique(labels, return_inverse=True)
    if len(numbers) != data.n:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {[data.n, len(numbers)]}"
        )
    if not 1 < len(names) < data.n:
        raise ValueError(
            f"Number of labels is {len(names)}. Valid values are 2 to n_samples - 1 (inclusive)"
        )
    if not data.members:
        return np.zeros(data.n, data.dtype)
    numbers = numbers.astype(np.int32)
    by = silhouette.sums_by_pairs if metric in ("euclidean", "l2") else silhouette.sums_by_means
    return silhouette.silhouettes(by(data, numbers, len(names)), numbers, len(names)).astype(
        data.dtype
    )


def silhouette_samples(X: Any, labels: Any, *, metric: Any = "euclidean", **kwds: Any) -> Array:
    """Return each row's silhouette, as `sklearn.metrics.silhouette_samples` does.

    "euclidean" takes time quadratic in the rows; "cosine" and "sqeuclidean" take linear time. Any
    other metric, or any keyword but `n_jobs`, is handed to scikit-learn.
    """
    refuse_dask("silhouette_samples", X, labels)
    if metric not in OWN_METRICS or kwds.keys() - {"n_jobs"}:
        from sklearn import metrics  # slow to import

        return metrics.silhouette_samples(X, labels, metric=metric, **kwds)
    n_threads = max(checked("silhouette_samples", "n_jobs", kwds.get("n_jobs")) or 0, 0) or None
    return silhouettes_of(
        read_rows("silhouette_samples", X, None, n_threads, metric), labels, metric
    )


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: Any = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **kwds: Any,
) -> float:
    """Return the mean silhouette, of all rows or of the sample that scikit-learn would draw."""
    sample_size = checked("silhouette_score", "sample_size", sample_size)
    refuse_dask("silhouette_score", X, labels)
    if sample_size is not None:
        X, labels = as_matrix(X), column_or_1d(labels)
        check_consistent_length(X, labels)
        rows = check_random_state(random_state).permutation(X.shape[0])[:sample_size]
        X, labels = X[rows][:, rows] if metric == "precomputed" else X[rows], labels[rows]
    return float(np.mean(silhouette_samples(X, labels, metric=metric, **kwds), dtype=np.float64))
