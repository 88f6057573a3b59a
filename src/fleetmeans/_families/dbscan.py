"""The DBSCAN estimator."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_non_negative, validate_data

from fleetmeans._common.inputs import ARRAY_CHECKS, as_dataset, as_weights, check_range, refuse_dask
from fleetmeans._common.parameters import NONE, SYNONYMS, Rule, check_parameters, integer, one_of
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.families import dbscan as density

_RULES = {
    "eps": Rule(lambda value: isinstance(value, Real) and float(value) > 0, "a positive number"),
    "min_samples": integer(1),
    "metric": one_of(*SYNONYMS, "minkowski", "haversine", "precomputed"),
    "metric_params": Rule(lambda value: not value, "None"),
    "algorithm": one_of("auto", "ball_tree", "kd_tree", "brute"),
    "leaf_size": integer(1),
    "n_jobs": integer(-(1 << 30)) | NONE,
}


def _on_sphere(data: Dataset) -> Dataset:
    if data.d != 2 or data.sparse:
        raise ValueError(
            "metric='haversine' needs two dense columns: latitude and longitude in radians."
        )
    latitude, longitude = data.matrix.astype(np.float64).T
    points = (
        np.cos(latitude) * np.cos(longitude),
        np.cos(latitude) * np.sin(longitude),
        np.sin(latitude),
    )
    return Dataset(np.column_stack(points), None, data.team)


class DBSCAN(ClusterMixin, BaseEstimator):
    """Clusters of any shape from dense regions, with scikit-learn's labels and linear memory.

    Parameters
    ----------
    eps : float, default=0.5
        Rows at most this far apart are neighbors.
    min_samples : int, default=5
        The weight of neighbors, itself included, that makes a row a core.
    metric : "euclidean", "manhattan", "cosine", "haversine" or "precomputed"
        Also "l1", "l2", "cityblock", and "minkowski" with `p` of 1 or 2. Precomputed distances are
        symmetric; in a sparse matrix, only stored pairs can be neighbors.
    metric_params : None
    algorithm, leaf_size
        Accepted for compatibility.
    p : 1 or 2, optional
    n_jobs : int, optional
        A positive number of threads. Otherwise all that the process may use.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        -1 is noise.
    core_sample_indices_ : ndarray
    components_ : matrix
        The core rows.
    """

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise, tags.input_tags.sparse = self.metric == "precomputed", True
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. Weights must not be negative."""
        check_parameters("DBSCAN", vars(self), _RULES)
        refuse_dask("DBSCAN", X, sample_weight)
        metric, eps, needed = (
            SYNONYMS.get(self.metric, self.metric),
            float(self.eps),
            float(self.min_samples),
        )
        if metric == "minkowski":
            if self.p not in (None, 1, 2):
                raise ValueError(
                    f"metric='minkowski' is supported with p of 1 or 2, not p={self.p}."
                )
            metric = "manhattan" if self.p == 1 else "euclidean"
        X = validate_data(self, X, **ARRAY_CHECKS)
        data = as_dataset(X, None, max(self.n_jobs or 0, 0) or None, metric)
        check_range(data.largest)
        weights = as_weights(sample_weight, data.n)
        if metric == "precomputed":
            self.labels_, core = density.dbscan_of_graph(
                self._neighbors(data), data.n, weights, needed
            )
        else:
            if metric == "haversine":  # an arc and its chord grow together
                data, eps = _on_sphere(data), 2 * np.sin(eps / 2) if eps < np.pi else 3
            self.labels_, core = density.dbscan(data, weights, float(eps), needed, metric)
        self.core_sample_indices_ = np.flatnonzero(core)
        self.components_ = X[self.core_sample_indices_] if core.any() else np.empty((0, X.shape[1]))
        return self

    def _neighbors(self, data: Dataset) -> Callable[[int, int], Matrix]:
        if data.n != data.d:
            raise ValueError(
                f"Precomputed distances must be square, not of shape {data.matrix.shape}."
            )
        check_non_negative(data.matrix, "DBSCAN")

        def near(first: int, last: int) -> Matrix:
            block = data.matrix[first:last]
            flags = (
                sparse.csr_array((block.data <= self.eps, block.indices, block.indptr), block.shape)
                if data.sparse
                else sparse.csr_array(block <= self.eps)
            )
            return flags + sparse.eye_array(last - first, data.n, k=first, dtype=bool)

        return near

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Any:
        """Fit to X and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_
