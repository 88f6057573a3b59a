"""Hierarchical clustering: SciPy's `linkage` and scikit-learn's estimator.

A *linkage matrix*, or tree, has a row for each of the n - 1 merges: its two sides, its *height*
(the distance between them) and its number of rows. Side i is row i, and side n + i is the result of
merge i. *Condensed* distances are the upper triangle of the square ones, row by row.
"""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from scipy.spatial.distance import num_obs_y, squareform

from fleetmeans._common import inputs
from fleetmeans._common.bases import SklearnAgglomerative
from fleetmeans._common.estimator import Estimator, all_or_nothing
from fleetmeans._common.fitted import Fitted
from fleetmeans._common.options import Linkage, MetricName
from fleetmeans._common.parameters import (
    ANYTHING,
    BOOLEAN,
    NON_NEGATIVE,
    NONE,
    SYNONYMS,
    Rule,
    checked,
    integer,
    one_of,
    rules_of,
    word_of,
)
from fleetmeans._common.public import public
from fleetmeans._common.warning import warn
from fleetmeans.engine.data import checks
from fleetmeans.engine.data.checks import Origin
from fleetmeans.engine.families import linkage as linking
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.runtime.jit import Array

_RULES = {
    "n_clusters": integer(1) | NONE,
    "metric": word_of(MetricName),
    "connectivity": Rule(NONE.passes, "None: connectivity constraints are not supported"),
    "compute_full_tree": one_of("auto") | BOOLEAN,
    "linkage": word_of(Linkage),
    "memory": ANYTHING,
    "distance_threshold": NON_NEGATIVE | NONE,
    "compute_distances": BOOLEAN,
}
_RULES_OF_LINKAGE = {
    "method": word_of(Linkage),
    "metric": word_of(MetricName),
    "optimal_ordering": BOOLEAN,
}


def linkage(
    y: Any,
    method: Linkage = "single",
    metric: MetricName = "euclidean",
    optimal_ordering: bool = False,
) -> Array:
    """Return the linkage matrix that `scipy.cluster.hierarchy.linkage` does.

    Parameters
    ----------
    y : array
        Rows; condensed distances, if it is 1-D; or square ones, with `metric="precomputed"`.
    method : "single", "complete", "average" or "ward"
        From rows, "single" and "ward" take linear memory; the others take 4 n^2 bytes.
    metric : "euclidean", "manhattan" ("cityblock"), "cosine" or "precomputed"
        The distance between two rows. "ward" takes only the Euclidean.
    optimal_ordering : bool, default=False
        Pass the result through SciPy's `optimal_leaf_ordering`.
    """
    inputs.refuse_dask("linkage", y)
    method = checked("linkage", "method", method, _RULES_OF_LINKAGE)
    checked("linkage", "optimal_ordering", optimal_ordering, _RULES_OF_LINKAGE)
    origin = inputs.origin_of(y)
    y = inputs.as_matrix(y, ensure_2d=False, accept_sparse=False)
    # Condensed distances have been measured already, by whatever metric.
    name = (
        "precomputed"
        if np.ndim(y) == 1
        else checked("linkage", "metric", metric, _RULES_OF_LINKAGE)
    )
    metric = SYNONYMS.get(name, name)
    tree = _link(y, origin, method, metric)
    tree[:, :2].sort(axis=1)
    if not optimal_ordering:
        return tree
    from scipy.cluster.hierarchy import optimal_leaf_ordering  # slow to import

    if metric == "precomputed" and np.ndim(y) == 2:
        y = squareform(y, checks=False)
    scipy_metric = "cityblock" if metric == "manhattan" else metric
    return optimal_leaf_ordering(tree, y.astype(np.float64, copy=False), scipy_metric)


def _warn_of_distances(rows: Array) -> None:
    """Warn, as SciPy does, if the rows look like a square matrix of distances."""
    square = rows.shape[0] == rows.shape[1] and np.allclose(rows.diagonal(), 0)
    if square and (rows >= 0).all() and np.allclose(rows, rows.T):
        from scipy.cluster.hierarchy import ClusterWarning  # slow to import

        message = (
            "The rows look like an uncondensed distance matrix. If so, use metric='precomputed'."
        )
        warn(message, ClusterWarning)


def _upper_triangle(square: Array) -> Array:
    """Return square distances of any type as condensed ones in float64."""
    return np.concatenate([row[at + 1 :] for at, row in enumerate(square)], dtype=np.float64)


def _link(y: Array, origin: Origin, method: str, metric: str) -> Array:
    """Return the linkage matrix of rows or of distances. The two sides of a merge are unsorted.

    `origin` is what error messages call y and its columns.
    """
    if y.ndim == 2 and len(y) < 2:
        raise ValueError("Found array with 1 sample(s), while a minimum of 2 is required.")
    if y.ndim == 2 and method == "ward" and metric != "euclidean":
        raise ValueError(f"Ward can only work with euclidean distances, not metric={metric!r}.")
    if metric == "precomputed":
        tree = _link_distances(y, origin, method)
    else:
        tree = _link_rows(y, origin, method, metric)
    # Some methods and metrics round even for whole numbers. A height that is a round number but for
    # that rounding is made exact.
    if linking.is_rounded(method, metric):
        linking.snap_heights(tree)
    return tree


def _link_distances(y: Array, origin: Origin, method: str) -> Array:
    """Check condensed (1-D) or square distances, and return their linkage matrix."""
    floats = y if y.dtype.char in "fd" else y.astype(float)
    checks.value_range(floats, Team(), origin)  # which refuses NaN and infinity
    del floats
    pairs = y.size if y.ndim == 1 else y.size // 2
    check_fits(pairs * np.dtype(np.float64).itemsize, f"A copy of the {pairs:,} distances")
    if y.ndim == 1:
        return linking.link_distances(y.astype(np.float64), num_obs_y(y), method)
    if y.shape[0] != y.shape[1]:
        raise ValueError(f"Distance matrix should be square, got matrix of shape {y.shape}")
    checks.refuse_similarities(y)  # known by rows that are largest on the diagonal
    if checks.has_lower_triangle(y):  # the upper triangle alone will do
        checks.check_symmetric(y)
    return linking.link_distances(_upper_triangle(y), len(y), method)


def _link_rows(rows: Array, origin: Origin, method: str, metric: str) -> Array:
    """Check dense rows, and return their linkage matrix."""
    data = inputs.as_dataset(rows, None, None, metric, origin=origin)
    inputs.check_range(data.layout.largest)  # refuses values so small that their squares underflow
    if data.members < data.n:  # `members` leaves out the zero rows, under the cosine
        raise ValueError("metric='cosine' cannot be used when X contains zero vectors.")
    _warn_of_distances(rows)
    return linking.link_rows(data, method, metric)


@public
class AgglomerativeClustering(Estimator, SklearnAgglomerative):
    """Merging the two nearest clusters again and again, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int or None, default=2
        How many clusters to cut the tree into.
    metric, linkage
        As `metric` and `method` in `fleetmeans.linkage`; `linkage` is "ward" by default.
    distance_threshold : float, optional
        In place of `n_clusters`: make no merge at or above this height.
    memory, compute_full_tree, compute_distances
        Accepted for compatibility. The whole tree and its distances are always computed.
    connectivity : None
        Constraints are not supported.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        Each row's cluster.
    linkage_matrix_ : ndarray of shape (n_samples - 1, 4)
        For SciPy's `dendrogram` and `fcluster`.
    children_, distances_, n_clusters_, n_leaves_, n_connected_components_
        As in scikit-learn.
    """

    labels_: Annotated[Array, Fitted()]
    linkage_matrix_: Annotated[Array, Fitted(sklearn=False)]
    children_: Annotated[Array, Fitted()]
    distances_: Annotated[Array, Fitted()]
    n_clusters_: Annotated[int, Fitted()]
    n_leaves_: Annotated[int, Fitted()]
    n_connected_components_: Annotated[int, Fitted()]

    _counterpart = SklearnAgglomerative

    def __init__(
        self,
        n_clusters: int | None = 2,
        *,
        metric: MetricName = "euclidean",
        memory: Any = None,
        connectivity: None = None,
        compute_full_tree: bool | Literal["auto"] = "auto",
        linkage: Linkage = "ward",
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

    _rules = rules_of(__init__, **_RULES)

    def _adapt_state_for_sklearn(self, state: dict[str, Any], kind: Any) -> None:
        """Turn `state`, the fitted attributes for a copy, into those of scikit-learn's own fit."""
        state["_n_features_out"] = self.n_clusters_
        if not self.compute_distances and self.distance_threshold is None:
            del state["distances_"]

    def _merges_from_threshold(self, heights: Array, metric: str) -> int:
        """Count the `heights` at or above `distance_threshold`, or below it by rounding alone."""
        assert self.distance_threshold is not None
        lowest = self.distance_threshold
        if linking.is_rounded(self.linkage, metric):
            # `HEIGHT_ROUNDING` is a height's relative error. That of a cosine distance goes with
            # its square root instead.
            lowest -= linking.HEIGHT_ROUNDING * (
                math.sqrt(lowest) if metric == "cosine" else lowest
            )
        return int(np.count_nonzero(heights >= lowest))

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Build the tree of the dense rows of X, and cut it."""
        inputs.refuse_dask("AgglomerativeClustering", X)
        if (self.n_clusters is None) == (self.distance_threshold is None):
            raise ValueError("Exactly one of n_clusters and distance_threshold has to be set.")
        rows = inputs.model_matrix(self, X, reset=True, ensure_min_samples=2, accept_sparse=False)
        n = len(rows)
        if n < (self.n_clusters or 0):
            raise ValueError(f"n_samples={n} should be >= n_clusters={self.n_clusters}.")
        metric = SYNONYMS.get(self.metric, self.metric)
        tree = _link(rows, inputs.origin_of(X), self.linkage, metric)
        # The sides' order decides the clusters' numbers. This is where scikit-learn sorts them.
        if self.linkage != "single" or metric in ("cosine", "precomputed"):
            tree[:, :2].sort(axis=1)
        children = tree[:, :2].astype(np.intp)
        heights = tree[:, 2]
        k = self.n_clusters or 1 + self._merges_from_threshold(heights, metric)
        self._keep(
            linkage_matrix_=tree,
            children_=children,
            distances_=heights,
            n_leaves_=n,
            n_connected_components_=1,
            n_clusters_=k,
            labels_=linking.cut(children, k),
        )
        return self

    def fit_predict(self, X: Any, y: Any = None) -> Array:
        """Fit to X and return `labels_`."""
        return self.fit(X).labels_
