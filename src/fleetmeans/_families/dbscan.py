"""The DBSCAN estimator."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from scipy import sparse

from fleetmeans._common.bases import SklearnDBSCAN
from fleetmeans._common.estimator import Estimator, all_or_nothing
from fleetmeans._common.fitted import Fitted
from fleetmeans._common.inputs import (
    as_dataset,
    as_weights,
    check_range,
    model_matrix,
    origin_of,
    refuse_dask,
)
from fleetmeans._common.options import MetricName
from fleetmeans._common.parameters import (
    NON_NEGATIVE,
    NONE,
    SYNONYMS,
    Rule,
    integer,
    one_of,
    rules_of,
    threads_for_jobs,
)
from fleetmeans._common.public import public
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.families.dbscan import dbscan
from fleetmeans.engine.families.dbscan_graph import dbscan_of_distances
from fleetmeans.engine.families.metrics import PAIR_METRICS
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans_kernels.runtime.jit import Array

_RULES = {
    "eps": Rule(lambda value: isinstance(value, int | float) and value > 0, "a positive number"),
    "min_samples": integer(1),
    "metric": one_of(*SYNONYMS, "minkowski", "haversine", "precomputed"),
    "metric_params": Rule(lambda value: not value, "None"),
    "algorithm": one_of("auto", "ball_tree", "kd_tree", "brute"),
    "leaf_size": integer(1),
    "p": NON_NEGATIVE | NONE,
}


#: How far a chord between points on the unit sphere may be off by their rounding.
SPHERE_ROUNDING = 2.0**-50

#: Longer than any chord of the unit sphere, whose diameter is 2.
BEYOND_ANY_CHORD = 3.0


def _chord(arc: float) -> float:
    """Return the Euclidean radius on the unit sphere that holds the points within an `arc`."""
    return 2 * math.sin(arc / 2) + SPHERE_ROUNDING if arc < math.pi else BEYOND_ANY_CHORD


def _on_sphere(data: Dataset) -> Dataset:
    """Return rows of latitude and longitude as points of the unit sphere, in three dimensions."""
    if data.d != 2 or sparse.issparse(data.layout.matrix):
        raise ValueError(
            "metric='haversine' needs two dense columns: latitude and longitude in radians."
        )
    latitude, longitude = data.layout.matrix.astype(np.float64).T
    points = (
        np.cos(latitude) * np.cos(longitude),
        np.cos(latitude) * np.sin(longitude),
        np.sin(latitude),
    )
    return read_dataset(np.column_stack(points), None, data.team)


@public
class DBSCAN(Estimator, SklearnDBSCAN):
    """Clusters of any shape from dense regions, with scikit-learn's labels and linear memory.

    Parameters
    ----------
    eps : float, default=0.5
        Rows at most this far apart are neighbors.
    min_samples : int, default=5
        The weight of neighbors, itself included, that makes a row a core.
    metric : "euclidean", "manhattan", "cosine", "haversine" or "precomputed"
        Also "l1", "l2", "cityblock", and "minkowski" with `p` of 1 or 2. An array of
        precomputed distances is symmetric. In a sparse matrix only stored pairs can be neighbors,
        and each may be stored in one direction or in both.
    metric_params : None
        Not supported.
    algorithm, leaf_size
        Accepted for compatibility.
    p : 1 or 2, optional
        The power of "minkowski".
    n_jobs : int, optional
        A positive number of threads. Otherwise all that the process may use.

    Attributes
    ----------
    labels_ : ndarray of shape (n_samples,)
        -1 is noise.
    core_sample_indices_ : ndarray
        The numbers of the core rows.
    components_ : matrix
        The core rows.
    """

    labels_: Annotated[Array, Fitted()]
    core_sample_indices_: Annotated[Array, Fitted()]
    components_: Annotated[Array, Fitted()]

    _counterpart = SklearnDBSCAN
    #: Whether a pair that a sparse matrix of distances has in one direction counts in both. In
    #: scikit-learn it does not, so with False such a matrix is refused.
    _mirrors_graph = True

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: MetricName | Literal["minkowski", "haversine"] = "euclidean",
        metric_params: None = None,
        algorithm: Literal["auto", "ball_tree", "kd_tree", "brute"] = "auto",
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

    _rules = rules_of(__init__, **_RULES)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.metric == "precomputed"
        tags.input_tags.sparse = True
        return tags

    def _adapt_from_sklearn(self, theirs: Any) -> None:
        """Make this copy of scikit-learn's model `theirs` refuse what that would read otherwise."""
        self._mirrors_graph = False

    def _metric_name(self) -> str:
        """Return the usual name of a draft's metric, of which `metric` may be a synonym."""
        if self.metric != "minkowski":
            return SYNONYMS.get(self.metric, self.metric)
        if self.p not in (None, 1, 2):
            raise ValueError(f"metric='minkowski' is supported with p of 1 or 2, not p={self.p}.")
        return "manhattan" if self.p == 1 else "euclidean"

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X. Weights must not be negative."""
        refuse_dask("DBSCAN", X, sample_weight)
        metric = self._metric_name()
        eps = float(self.eps)
        needed = float(self.min_samples)
        matrix = model_matrix(self, X, reset=True)
        n_threads = threads_for_jobs(self.n_jobs)
        data = as_dataset(matrix, None, n_threads, metric, origin=origin_of(X))
        check_range(data.layout.largest)  # refuses values so small that their squares underflow
        weights = as_weights(sample_weight, data.n)
        if metric == "precomputed":
            if data.n != data.d:
                raise ValueError(
                    f"Precomputed distances must be square, not of shape {matrix.shape}."
                )
            labels, is_core = dbscan_of_distances(data, weights, eps, needed, self._mirrors_graph)
        else:
            if metric == "haversine":  # an arc and its chord grow together
                data = _on_sphere(data)
                eps = _chord(eps)
                metric = "euclidean"
            labels, is_core = dbscan(data, weights, eps, needed, PAIR_METRICS[metric])
        cores = np.flatnonzero(is_core)
        self._keep(
            labels_=labels,
            core_sample_indices_=cores,
            components_=matrix[cores] if len(cores) else np.empty((0, matrix.shape[1])),
        )
        return self

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_
