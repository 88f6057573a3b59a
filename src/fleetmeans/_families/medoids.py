"""The KMedoids estimator."""

import functools
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.bases import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from fleetmeans._common.estimator import Estimator, all_or_nothing
from fleetmeans._common.inputs import (
    as_dataset,
    as_matrix,
    as_start,
    check_clusterable,
    model_matrix,
    origin_of,
    refuse_dask,
)
from fleetmeans._common.options import MetricName, Seed
from fleetmeans._common.parameters import (
    ARRAY,
    NONE,
    SYNONYMS,
    Rule,
    as_random_state,
    integer,
    one_of,
    rules_of,
    word_of,
)
from fleetmeans._common.public import public
from fleetmeans._common.tables import unmasked_array
from fleetmeans._common.warning import warn
from fleetmeans.engine.data.checks import (
    Origin,
    check_diagonal,
    check_not_negative,
    check_whole,
)
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import slab_rows
from fleetmeans.engine.distance.distances import check_distances_fit
from fleetmeans.engine.families.medoids import central_rows, plusplus_rows, swap_medoids
from fleetmeans.engine.families.pairs import (
    Measure,
    given_distances,
    measure_to,
    slabs,
    space_of_distances,
    space_of_rows,
)
from fleetmeans_kernels.runtime.jit import Array

#: The rows that the swaps work on by default.
MOST_ROWS = 100_000
_RULES = {
    "metric": word_of(MetricName),
    "method": Rule(
        one_of("pam").passes, "'pam', whose swaps go on from where 'alternate' would stop"
    ),
    "init": one_of("k-medoids++", "random", "heuristic") | ARRAY,
    "max_iter": integer(0),
    "max_samples": one_of("auto") | integer(1) | NONE,
}


def _different_rows(numbers: Any, n: int, name: str) -> Array:
    """Return the numbers of some of n rows, or refuse them."""
    rows = unmasked_array(numbers, name)
    if (
        rows.ndim != 1
        or rows.dtype.kind not in "iu"
        or not 0 < len(rows) == len(np.unique(rows[(rows >= 0) & (rows < n)]))
    ):
        raise ValueError(f"{name} must stand for {rows.size} different ones of the {n} rows of X.")
    return rows


def _check_precomputed(distances: Array) -> None:
    """Refuse what is not the distances among some rows. They may differ by direction."""
    if distances.shape[0] != distances.shape[1]:
        raise ValueError(
            "Precomputed distances must be square, not {} x {}.".format(*distances.shape)
        )
    check_diagonal(distances)
    check_whole(distances)


@public
class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """Clusters whose centers are rows of X, with the least sum of distances that swaps can find.

    It stands in for scikit-learn-extra's class, and needs no matrix of all distances. Up to 5,000
    rows, no single swap can improve the result. Beyond that, each round tries the rows that are
    most central in their clusters, the farthest ones, and others at random.

    Parameters
    ----------
    n_clusters : int, default=8
        How many medoids to find.
    metric : "euclidean", "manhattan", "cosine" or "precomputed", default="euclidean"
        Also "l1", "l2" and "cityblock". Precomputed distances are a dense square matrix with zeros
        on its diagonal, and for new rows their distances to the rows of the fit.
    method : "pam", default="pam"
        Swaps are the only method.
    init : "k-medoids++", "random", "heuristic" or array, default="k-medoids++"
        "heuristic" takes the most central rows. An array holds the numbers of n_clusters rows, or
        as many points, for which the nearest rows are taken.
    max_iter : int, default=300
        The most rounds of swaps.
    random_state : int or RandomState, optional
        For the start, the candidates and the sample.
    max_samples : int, "auto" or None, default="auto"
        Of more rows, the medoids are found in a sample of so many, and then all are labeled. "auto"
        is 100,000, and warns when it applies.
    n_threads : int, optional
        As in `KMeans`.

    Attributes
    ----------
    medoid_indices_ : ndarray of shape (n_clusters,)
        The medoids' rows in X.
    cluster_centers_ : matrix of shape (n_clusters, n_features)
        Those rows, sparse if X is. It is None for precomputed distances.
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest medoid.
    inertia_ : float
        The sum of the rows' distances to those, which are not squared.
    n_iter_ : int
        The rounds.

    Examples
    --------
    >>> model = KMedoids(2, random_state=0).fit([[0], [1], [3], [20], [22], [23]])
    >>> sorted(model.medoid_indices_.tolist())
    [1, 4]
    """

    medoid_indices_: Array
    cluster_centers_: Array
    inertia_: float
    n_iter_: int

    def __init__(
        self,
        n_clusters: int = 8,
        metric: MetricName = "euclidean",
        method: Literal["pam"] = "pam",
        init: Literal["k-medoids++", "random", "heuristic"] | Array | list[Any] = "k-medoids++",
        max_iter: int = 300,
        random_state: Seed = None,
        *,
        max_samples: int | Literal["auto"] | None = "auto",
        n_threads: int | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.metric = metric
        self.method = method
        self.init = init
        self.max_iter = max_iter
        self.random_state = random_state
        self.max_samples = max_samples
        self.n_threads = n_threads

    _rules = rules_of(__init__, **_RULES)

    @property
    def _n_features_out(self) -> int:
        return len(self.medoid_indices_)

    @property
    def _metric(self) -> str:
        return SYNONYMS.get(metric := self._plain("metric"), metric)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        given = self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = given
        tags.input_tags.sparse = not given
        return tags

    def _dataset(self, X: Any, reset: bool) -> Dataset:
        refuse_dask("KMedoids", X)
        checks = {"accept_sparse": False} if self._metric == "precomputed" else {}
        matrix = model_matrix(self, X, reset, **checks)
        data = as_dataset(matrix, None, self._plain("n_threads"), self._metric, origin=origin_of(X))
        if self._metric == "precomputed":
            check_not_negative(matrix, "KMedoids")
        return data

    def _slabs(self, data: Dataset, medoids: Any) -> Iterator[tuple[Array, Array]]:
        """Yield a few rows at a time, with their float64 distances to the medoids."""
        measure: Measure
        if self._metric == "precomputed":
            size = slab_rows(len(medoids))
            measure = functools.partial(given_distances, data, targets=medoids, dtype=np.float64)
        else:
            size = slab_rows(max(medoids.shape[0], data.width))
            measure = measure_to(data, medoids.astype(np.float64), self._metric)
        return slabs(measure, np.arange(data.n), size)

    def _nearest(self, data: Dataset, medoids: Any) -> tuple[Array, Array]:
        labels = np.empty(data.n, np.int32)
        distances = np.empty(data.n)
        for rows, slab in self._slabs(data, medoids):
            labels[rows] = slab.argmin(axis=1)
            distances[rows] = slab.min(axis=1)
        return labels, distances

    def _medoids_for(self, data: Dataset) -> Any:
        """Return the medoids' values or columns, checked, since users may have replaced them."""
        if self._metric == "precomputed":
            return _different_rows(self.medoid_indices_, data.d, "medoid_indices_")
        centers = as_matrix(self.cluster_centers_, "cluster_centers_")
        if centers.shape[1] != data.d:
            raise ValueError(
                f"X has {data.d} features, but cluster_centers_ has shape {centers.shape}."
            )
        return as_dataset(
            centers, None, 1, self._metric, origin=Origin("cluster_centers_")
        ).layout.matrix

    def _given_rows(self, data: Dataset) -> Array:
        """Return the rows that an array as `init` stands for."""
        k = self.n_clusters
        rows = self.init
        if np.ndim(self.init) == 2 and self._metric != "precomputed":
            start = as_dataset(
                as_start(self.init, data, k), None, 1, self._metric, origin=Origin("init")
            )
            nearest = np.full(k, np.inf)
            rows = np.zeros(k, np.int64)
            for some, slab in self._slabs(data, start.layout.matrix):
                rows = np.where(slab.min(axis=0) < nearest, some[slab.argmin(axis=0)], rows)
                np.minimum(nearest, slab.min(axis=0), out=nearest)
            repeats = np.setdiff1d(np.arange(k), np.unique(rows, return_index=True)[1])
            for j in repeats:  # each takes the nearest row that no other has
                distances = self._nearest(data, start.layout.matrix[[j]])[1]
                distances[rows] = np.inf
                rows[j] = distances.argmin()
        if np.shape(rows) != (k,):
            raise ValueError(f"init must stand for {k} different ones of the {data.n} rows of X.")
        return _different_rows(rows, data.n, "init")

    def _sample(self, n: int, random_state: np.random.RandomState) -> Array:
        size = MOST_ROWS if self.max_samples == "auto" else self.max_samples or n
        if n <= (size := max(size, self.n_clusters)):
            return np.arange(n)
        if self.max_samples == "auto":
            warn(
                f"KMedoids finds its medoids in a sample of {size:,} of the {n:,} rows. "
                "Set max_samples to choose that size, or to None for all rows."
            )
        return np.sort(random_state.choice(n, size, replace=False))

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of a dense or sparse matrix, or of a matrix of distances."""
        data = self._dataset(X, reset=True)
        k = self.n_clusters
        metric = self._metric
        if metric == "precomputed":
            _check_precomputed(data.layout.matrix)
        check_clusterable(data, k)
        rows = self._sample(data.n, random_state := as_random_state(self.random_state))
        if not isinstance(self.init, str):
            rows = np.union1d(rows, given := self._given_rows(data))
        if metric == "precomputed":
            space = space_of_distances(data, rows)
        else:
            space = space_of_rows(data.select(rows) if len(rows) < data.n else data, metric)
        if not isinstance(self.init, str):
            start = rows.searchsorted(given)
        elif self.init == "heuristic":
            start = central_rows(space, np.arange(space.n), k, random_state)
        else:
            start = (
                random_state.choice(space.n, k, replace=False)
                if self.init == "random"
                else plusplus_rows(space, k, random_state)
            )
        found, self.n_iter_, settled = swap_medoids(space, start, self.max_iter, random_state)
        del space  # and its copies of the rows
        self.medoid_indices_ = rows[found]
        centers: Any = (
            None if metric == "precomputed" else data.layout.matrix[rows[found]].astype(data.dtype)
        )
        self.cluster_centers_ = centers
        self.labels_, distances = self._nearest(data, self._medoids_for(data))
        self.inertia_ = float(distances.sum())
        if (used := np.count_nonzero(np.bincount(self.labels_))) < k:
            warn(f"X has only {used} different rows for n_clusters={k}.", ConvergenceWarning)
        if self.max_iter and not settled:
            warn("The swaps have not settled within max_iter rounds.", ConvergenceWarning)
        return self

    def _assign(self, X: Any) -> tuple[Array, Array]:
        """Return the rows' labels, and their parts in the inertia."""
        check_is_fitted(self)
        data = self._dataset(X, reset=False)
        return self._nearest(data, self._medoids_for(data))

    def predict(self, X: Any) -> Array:
        """Return the index of each row's nearest medoid; of equally near ones, the lowest."""
        return self._assign(X)[0]

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each medoid, in float64."""
        check_is_fitted(self)
        data = self._dataset(X, reset=False)
        medoids = self._medoids_for(data)
        check_distances_fit(data.n, medoids.shape[0], 8)
        out = np.empty((data.n, medoids.shape[0]))
        for rows, slab in self._slabs(data, medoids):
            out[rows] = slab
        return out

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the sum of the rows' distances to their nearest medoids."""
        return -float(self._assign(X)[1].sum())
