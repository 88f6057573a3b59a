"""The KMedoids estimator.

A *medoid* is a row that serves as a center. A *swap* replaces a medoid with another row.
"""

import functools
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common import inputs
from fleetmeans._common.bases import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from fleetmeans._common.estimator import Estimator, all_or_nothing
from fleetmeans._common.fitted import Fitted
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
from fleetmeans.engine.data.checks import Origin, check_diagonal, check_not_negative, check_whole
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import slab_rows
from fleetmeans.engine.distance.distances import check_distances_fit
from fleetmeans.engine.families import pairs
from fleetmeans.engine.families.medoids import central_rows, plusplus_rows, swap_medoids
from fleetmeans.engine.seed.draw import as_row_numbers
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
    """Return `numbers` as an array, or refuse it unless it has distinct indices among n rows."""
    rows = unmasked_array(numbers, name)
    are_integers = rows.ndim == 1 and rows.dtype.kind in "iu" and len(rows) > 0
    if not are_integers or len(np.unique(rows[(rows >= 0) & (rows < n)])) != len(rows):
        raise ValueError(f"{name} must stand for {rows.size} different ones of the {n} rows of X.")
    return rows


def _check_precomputed(distances: Array) -> None:
    """Refuse what is not the distances among some rows. They may differ by direction."""
    if distances.shape[0] != distances.shape[1]:
        raise ValueError(
            "Precomputed distances must be square, not {} x {}.".format(*distances.shape)
        )
    check_diagonal(distances)
    check_whole(distances)  # refuses a matrix of which only one triangle is filled


@public
class KMedoids(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """Clusters whose centers are rows of X, with the least sum of distances that swaps can find.

    It replaces scikit-learn-extra's class, and needs no matrix of all distances. Up to 5,000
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
        Of more rows, the medoids are found in a sample of this size, and then all are labeled.
        "auto" is 100,000, and warns when it applies.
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
        The sum of the rows' distances to their medoids, which are not squared.
    n_iter_ : int
        The rounds.

    Examples
    --------
    >>> model = KMedoids(2, random_state=0).fit([[0], [1], [3], [20], [22], [23]])
    >>> sorted(model.medoid_indices_.tolist())
    [1, 4]
    """

    medoid_indices_: Annotated[Array, Fitted(file="medoids")]
    cluster_centers_: Annotated[Array, Fitted(file="centers")]
    labels_: Annotated[Array, Fitted(file="labels")]
    inertia_: Annotated[float, Fitted(file="inertia")]
    n_iter_: Annotated[int, Fitted(file="n_iter")]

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
        """The number of clusters, which is that of the columns of `transform`."""
        return len(self.medoid_indices_)

    @property
    def _metric(self) -> str:
        """The usual name of the metric, of which `metric` may be a synonym."""
        metric = self._plain("metric")
        return SYNONYMS.get(metric, metric)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        is_precomputed = self.metric == "precomputed"
        tags.input_tags.pairwise = is_precomputed
        tags.input_tags.positive_only = is_precomputed
        tags.input_tags.sparse = not is_precomputed
        return tags

    def _dataset(self, X: Any, reset: bool) -> Dataset:
        """Return X as a dataset. With `reset` its columns are noted, and otherwise checked."""
        inputs.refuse_dask("KMedoids", X)
        checks = {"accept_sparse": False} if self._metric == "precomputed" else {}
        matrix = inputs.model_matrix(self, X, reset, **checks)
        data = inputs.as_dataset(
            matrix, None, self._plain("n_threads"), self._metric, origin=inputs.origin_of(X)
        )
        if self._metric == "precomputed":
            check_not_negative(matrix, "KMedoids")
        return data

    def _slabs(self, data: Dataset, medoids: Any) -> Iterator[tuple[Array, Array]]:
        """Yield the indices of a few rows at a time, with their float64 distances to the medoids.

        `medoids` are any points or, for precomputed distances, the indices of columns. A slab has
        the shape (rows, medoids).
        """
        measure: pairs.Measure
        if self._metric == "precomputed":
            size = slab_rows(len(medoids))
            measure = functools.partial(
                pairs.given_distances, data, targets=medoids, dtype=np.float64
            )
        else:
            size = slab_rows(max(medoids.shape[0], data.width))  # `width` is a row's stored values
            measure = pairs.measure_to(data, medoids.astype(np.float64), self._metric)
        return pairs.slabs(measure, np.arange(data.n), size)

    def _nearest(self, data: Dataset, medoids: Any) -> tuple[Array, Array]:
        """Return each row's nearest medoid, and its distance to that."""
        labels = np.empty(data.n, np.int32)
        distances = np.empty(data.n)
        for rows, slab in self._slabs(data, medoids):
            labels[rows] = slab.argmin(axis=1)
            distances[rows] = slab.min(axis=1)
        return labels, distances

    def _checked_points(self, points: Any, name: str) -> Any:
        """Return a matrix of points whose values are checked. Messages call it `name`."""
        return inputs.as_dataset(points, None, 1, self._metric, origin=Origin(name)).layout.matrix

    def _medoids_for(self, data: Dataset) -> Any:
        """Return the medoids as rows or, for precomputed distances, as the indices of columns.

        They are checked against `data`, since users may have replaced them.
        """
        if self._metric == "precomputed":
            return _different_rows(self.medoid_indices_, data.d, "medoid_indices_")
        centers = inputs.as_matrix(self.cluster_centers_, "cluster_centers_")
        if centers.shape[1] != data.d:
            raise ValueError(
                f"X has {data.d} features, but cluster_centers_ has shape {centers.shape}."
            )
        return self._checked_points(centers, "cluster_centers_")

    def _rows_nearest_to(self, data: Dataset, points: Any) -> Array:
        """Return for each point the index of its nearest row. No row is given twice."""
        k = points.shape[0]
        nearest = np.full(k, np.inf)
        rows = np.zeros(k, np.int64)
        for indices, slab in self._slabs(data, points):
            least = slab.min(axis=0)
            rows = np.where(least < nearest, indices[slab.argmin(axis=0)], rows)
            np.minimum(nearest, least, out=nearest)
        _, firsts = np.unique(rows, return_index=True)
        for j in np.setdiff1d(np.arange(k), firsts):  # each takes the nearest row that is free
            _, distances = self._nearest(data, points[[j]])
            distances[rows] = np.inf
            rows[j] = distances.argmin()
        return rows

    def _given_rows(self, data: Dataset) -> Array:
        """Return the indices of the rows that an array as `init` stands for."""
        k = self.n_clusters
        rows = self.init
        if np.ndim(self.init) == 2 and self._metric != "precomputed":
            points = self._checked_points(inputs.as_start(self.init, data, k), "init")
            rows = self._rows_nearest_to(data, points)
        if np.shape(rows) != (k,):
            raise ValueError(f"init must stand for {k} different ones of the {data.n} rows of X.")
        return _different_rows(rows, data.n, "init")

    def _sample(self, n: int, random_state: np.random.RandomState) -> Array:
        """Return the sorted indices of those of n rows that the swaps are to work on."""
        size = MOST_ROWS if self.max_samples == "auto" else self.max_samples or n
        size = max(size, self.n_clusters)
        if n <= size:
            return np.arange(n)
        if self.max_samples == "auto":
            warn(
                f"KMedoids finds its medoids in a sample of {size:,} of the {n:,} rows. "
                "Set max_samples to choose that size, or to None for all rows."
            )
        return as_row_numbers(np.sort(random_state.choice(n, size, replace=False)))

    def _search(self, data: Dataset) -> tuple[Array, int, bool]:
        """Return the medoids' indices in X, the rounds of swaps, and whether those have settled."""
        k = self.n_clusters
        random_state = as_random_state(self.random_state)
        rows = self._sample(data.n, random_state)
        given = None if isinstance(self.init, str) else self._given_rows(data)
        if given is not None:
            rows = np.union1d(rows, given)
        if self._metric == "precomputed":
            space = pairs.distances_of_matrix(data, rows)  # looks up the distances among `rows`
        else:
            sample = data.select(rows) if len(rows) < data.n else data
            space = pairs.distances_of_rows(sample, self._metric)  # computes them when asked
        # The start and the result are positions in `rows`.
        if given is not None:
            start = rows.searchsorted(given)
        elif self.init == "heuristic":
            start = central_rows(space, np.arange(space.n), k, random_state)  # least distance sums
        elif self.init == "random":
            start = as_row_numbers(random_state.choice(space.n, k, replace=False))
        else:
            # Each is drawn in proportion to its distance from those before it.
            start = plusplus_rows(space, k, random_state)
        positions, rounds, settled = swap_medoids(space, start, self.max_iter, random_state)
        return rows[positions], rounds, settled

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of a dense or sparse matrix, or of a matrix of distances."""
        data = self._dataset(X, reset=True)
        k = self.n_clusters
        is_precomputed = self._metric == "precomputed"
        if is_precomputed:
            _check_precomputed(data.layout.matrix)
        inputs.check_clusterable(data, k)
        medoids, rounds, settled = self._search(data)
        centers = None if is_precomputed else data.layout.matrix[medoids].astype(data.dtype)
        self._keep(medoid_indices_=medoids, cluster_centers_=centers, n_iter_=rounds)
        self.labels_, distances = self._nearest(data, self._medoids_for(data))
        self.inertia_ = float(distances.sum())
        used = np.count_nonzero(np.bincount(self.labels_))
        if used < k:
            message = f"X has only {used} different rows among its {k} medoids."
            warn(message, ConvergenceWarning)
        if self.max_iter and not settled:
            warn("The swaps have not settled within max_iter rounds.", ConvergenceWarning)
        return self

    def _assign(self, X: Any) -> tuple[Array, Array]:
        """Return each row's nearest medoid, and its distance to that, which is not squared."""
        check_is_fitted(self)
        data = self._dataset(X, reset=False)
        return self._nearest(data, self._medoids_for(data))

    def predict(self, X: Any) -> Array:
        """Return the index of each row's nearest medoid; of equally near ones, the lowest."""
        labels, _ = self._assign(X)
        return labels

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each medoid, in float64."""
        check_is_fitted(self)
        data = self._dataset(X, reset=False)
        medoids = self._medoids_for(data)
        check_distances_fit(data.n, medoids.shape[0], np.dtype(np.float64).itemsize)
        out = np.empty((data.n, medoids.shape[0]))
        for rows, slab in self._slabs(data, medoids):
            out[rows] = slab
        return out

    def score(self, X: Any, y: Any = None) -> float:
        """Return minus the sum of the rows' distances to their nearest medoids."""
        _, distances = self._assign(X)
        return -float(distances.sum())
