"""K-Means in plain float64 NumPy. It shares no code with fleetmeans."""

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist


def dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)


def directions(X):
    lengths = np.linalg.norm(X := dense(X), axis=1, keepdims=True)
    return X / np.where(lengths > 0, lengths, 1)


def costs(X, centers, metric="euclidean"):
    """Squared Euclidean distances, or 1 - cosine, from each row to each center."""
    if metric == "cosine":
        return 1 - directions(X) @ directions(centers).T
    return cdist(dense(X), dense(centers), "sqeuclidean")  # which sums the squared differences


def assert_nearest(X, centers, labels, metric="euclidean"):
    """Each label is a nearest center, up to the oracle's own rounding."""
    table = costs(X, centers, metric)
    chosen, floor = table[np.arange(len(table)), labels], 1e-14 if metric == "cosine" else 0
    assert np.all(chosen <= table.min(axis=1) * (1 + 1e-13) + floor)


def means(X, labels, k, weights=None):
    members = (labels == np.arange(k)[:, None]) * (1.0 if weights is None else weights)
    return members @ dense(X) / members.sum(axis=1, keepdims=True)


def lloyd(X, centers, steps, weights=None, metric="euclidean"):
    """Return centers, labels and each iteration's inertia. No cluster may run empty."""
    inertias, rows = [], directions(X) if metric == "cosine" else X
    for _ in range(steps):
        table = costs(X, centers, metric)
        inertias.append(np.sum(table.min(axis=1) * (1 if weights is None else weights)))
        centers = means(rows, table.argmin(axis=1), len(centers), weights)
        centers = directions(centers) if metric == "cosine" else centers
    return centers, costs(X, centers, metric).argmin(axis=1), np.array(inertias)


def same_partition(a, b):
    return len(set(zip(a, b, strict=True))) == len(set(a)) == len(set(b))
