"""Hierarchical clustering: SciPy's `linkage` and scikit-learn's estimator."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import num_obs_y, squareform
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fleetmeans._common.inputs import check_range, refuse_dask
from fleetmeans._common.parameters import (
    BOOLEAN,
    NON_NEGATIVE,
    NONE,
    SYNONYMS,
    Rule,
    check_parameters,
    integer,
    one_of,
)
from fleetmeans.engine.data.dataset import Dataset, value_range
from fleetmeans.engine.families import linkage as hierarchy
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.runtime.jit import Array

_RULES = {
    "n_clusters": integer(1) | NONE,
    "metric": one_of(*SYNONYMS, "precomputed"),
    "connectivity": Rule(NONE.passes, "None: connectivity constraints are not supported"),
    "compute_full_tree": one_of("auto") | BOOLEAN,
    "linkage": one_of(*hierarchy.METHODS),
    "method": one_of(*hierarchy.METHODS),
    "distance_threshold": NON_NEGATIVE | NONE,
    "compute_distances": BOOLEAN,
    "optimal_ordering": BOOLEAN,
}


def linkage(
    y: Any, method: str = "single", metric: str = "euclidean", optimal_ordering: bool = False
) -> Array:
    """Return the linkage matrix that `scipy.cluster.hierarchy.linkage` does.

    Parameters
    ----------
    y : array
        Rows; condensed distances, if it is 1-D; or square ones, with `metric="precomputed"`.
    method : "single", "complete", "average" or "ward"
        From rows, "single" and "ward" take linear memory; the others take 4 n^2 bytes.
    metric : "euclidean", "manhattan" ("cityblock"), "cosine" or "precomputed"
    optimal_ordering : bool, default=False
        Pass the result through SciPy's `optimal_leaf_ordering`.
    """
    check_parameters("linkage", locals(), _RULES)
    refuse_dask("linkage", y)
    metric = SYNONYMS.get(metric, metric)
    tree = _link(y, method, metric)
    tree[:, :2].sort(axis=1)
    if not optimal_ordering:
        return tree
    from scipy.cluster.hierarchy import optimal_leaf_ordering  # slow to import

    y = squareform(y, checks=False) if metric == "precomputed" and np.ndim(y) == 2 else y
    return optimal_leaf_ordering(tree, y, "cityblock" if metric == "manhattan" else metric)


def _link(y: Any, method: str, metric: str) -> Array:
    y = check_array(
        y, dtype=np.float64, order="C", ensure_2d=False, ensure_all_finite=False, input_name="X"
    )
    team = Team()
    if y.ndim == 2 and len(y) < 2:
        raise ValueError("Found array with 1 sample(s), while a minimum of 2 is required.")
    if y.ndim == 2 and method == "ward" and metric != "euclidean":
        raise ValueError(f"Ward can only work with euclidean distances, not metric={metric!r}.")
    if y.ndim == 2 and metric == "precomputed":
        if y.shape[0] != y.shape[1]:
            raise ValueError(f"Distance matrix should be square, got matrix of shape {y.shape}")
        y = squareform(y, checks=False)
    if y.ndim == 1:
        value_range(y, team, "Input X")
        return hierarchy.link_distances(y.copy(), num_obs_y(y), method)
    data = Dataset(y, None, team, metric == "cosine")
    check_range(data.largest)
    if data.members < data.n:
        raise ValueError("metric='cosine' cannot be used when X contains zero vectors.")
    return hierarchy.link_rows(data.take(np.arange(data.n)), method, metric, team)


class AgglomerativeClustering(ClusterMixin, BaseEstimator):
    """Merging the two nearest clusters again and again, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int or None, default=2
    metric, linkage
        As `metric` and `method` in `fleetmeans.linkage`; `linkage` is "ward" by default.
    distance_threshold : float, optional
        In place of `n_clusters`: make no merge at or above this height.
    memory, compute_full_tree, compute_distances
        Accepted for compatibility. The whole tree and its distances are always computed.
    connectivity : None

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        For SciPy's `dendrogram` and `fcluster`.
    children_, distances_, n_clusters_, n_leaves_, n_connected_components_
        As in scikit-learn.
    """

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: str = "euclidean",
        memory: Any = None,
        connectivity: None = None,
        compute_full_tree: Any = "auto",
        linkage: str = "ward",
        distance_threshold: float | None = None,
        compute_distances: bool = False,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.memory = memory
        self.connectivity = connectivity
        self.compute_full_tree = compute_full_tree
        self.linkage = linkage
        self.distance_threshold = distance_threshold
        self.compute_distances = compute_distances

    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree of the dense rows of X, and cut it."""
        check_parameters("AgglomerativeClustering", vars(self), _RULES)
        refuse_dask("AgglomerativeClustering", X)
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError("Exactly one of n_clusters and distance_threshold has to be set.")
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2, ensure_all_finite=False)
        if len(X) < (self.n_clusters or 0):
            raise ValueError(f"n_samples={len(X)} should be >= n_clusters={self.n_clusters}.")
        metric = SYNONYMS.get(self.metric, self.metric)
        self.linkage_matrix_ = tree = _link(X, self.linkage, metric)
        # The sides' order decides the clusters' numbers. This is where scikit-learn sorts them.
        if self.linkage != "single" or metric in ("cosine", "precomputed"):
            tree[:, :2].sort(axis=1)
        self.children_, self.distances_ = tree[:, :2].astype(np.intp), tree[:, 2]
        self.n_leaves_, self.n_connected_components_ = len(X), 1
        self.n_clusters_ = self.n_clusters or 1 + int(
            np.sum(self.distances_ >= self.distance_threshold)
        )
        self.labels_ = hierarchy.cut(self.children_, self.n_clusters_)
        return self
