"""The KMeans estimator."""

import logging
from collections.abc import Callable
from typing import Annotated, Any, Self

import numpy as np
import sklearn.cluster
from scipy import sparse

from fleetmeans._common.estimator import all_or_nothing, stands_for
from fleetmeans._common.fitted import Fitted
from fleetmeans._common.inputs import is_dask
from fleetmeans._common.monitor import FitState, Monitor
from fleetmeans._common.options import Algorithm, GivenInit, InitName, KMeansMetric, Restarts, Seed
from fleetmeans._common.parameters import rules_of
from fleetmeans._common.warning import warn
from fleetmeans._kmeans.blocks import chunks
from fleetmeans._kmeans.flat import FlatKMeans
from fleetmeans._kmeans.training import fit_drawn, fit_model, new_sample
from fleetmeans._sources.keeping import NoRoomError
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans_kernels.runtime.jit import Array

_log = logging.getLogger("fleetmeans")


@stands_for(sklearn.cluster.KMeans)
class KMeans(FlatKMeans):
    """Exact K-Means for dense and sparse rows, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int, default=8
        How many centers to find.
    init : str, matrix of shape (n_clusters, n_features) or callable, default="k-means++"
        "random" draws rows. "k-means||" takes six rounds over X in place of n_clusters, for data on
        disk. "hierarchical" is the start of `HierarchicalKMeans`, for thousands of clusters.
        "optimal" is the best of all clusterings, for one feature.
        A callable is called as `init(X, n_clusters, random_state=...)` and returns such a matrix.
    n_init : int or "auto", default="auto"
        Starts to try. "auto" is ten for "random" and for a callable, else one.
    max_iter : int, default=300
        The most iterations from each start.
    tol : float, default=1e-4
        A run stops when the centers' summed squared shift is at most this times the mean variance
        of a feature, or when no label changes. A variance that a few far rows have inflated is not
        trusted.
    verbose : int, default=0
        Print each iteration's inertia.
    random_state : int or RandomState, optional
        For the starts. An int gives the same result each time.
    copy_x : bool, default=True
        Accepted for compatibility. X is never written to.
    algorithm : "auto", "lloyd" or "elkan", default="auto"
        "lloyd" scans every center, "elkan" prunes by the triangle inequality, and "auto" takes the
        faster for the shape. All give the same bits.
    metric : "euclidean" or "cosine", default="euclidean"
        With "cosine" (spherical K-Means) centers have length one, and `inertia_`, `score` and
        `transform` use 1 - cosine.
    refine : bool, default=False
        After convergence, move centers from where they are least needed to where the error is
        largest, for as long as that lowers the inertia. Not for Dask. `callback` sees
        these runs too, some with extra centers; `n_iter_` and `history_` are of the best.
    max_samples : int, optional
        Train on at most this many rows, drawn uniformly, and then label all rows exactly. A source
        is then read twice and not kept. `n_iter_` and `history_` are those of the sample. With 500
        clusters or more, "k-means||" takes the place of "k-means++".
    n_threads : int, optional
        By default the cores that the process may use, within threadpoolctl's OpenMP limit and
        `OMP_NUM_THREADS`. The result does not depend on it.
    max_memory : int, optional
        Bytes for the packed copy of X and the bounds. By default 256 MB or half of X, whichever is
        more, and at most half of the free memory. Less costs time and changes no result. The rows
        of a source are kept in memory if they fit in it, or by default in 256 MB, and otherwise in
        a temporary file.
    progress : bool, default=False
        Show a tqdm bar.
    callback : callable, optional
        Called with a `FitState` after each iteration. Returning True ends the fit, restarts too.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The centers. Predictions follow edits to them.
    sparse_centers_ : csr_array of shape (n_clusters, n_features)
        A copy of the centers, which for sparse X costs only their non-zeros.
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest center; equal to `predict(X)`.
    inertia_ : float
        The weighted sum of the rows' squared distances to their centers.
    n_iter_ : int
        The iterations of the best run.
    history_ : dict of ndarrays of shape (n_iter_,)
        For each iteration of the best run: the "inertia" before the centers moved, the rows that
        "moved", the centers' summed squared "shift", and the share of distances "skipped".
    n_features_in_ : int
        The columns of X.
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X has string column names.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> model.inertia_
    1.0
    """

    #: After a fit on Dask, the clusters' sizes in training, since `labels_` is lazy.
    _sizes: Annotated[Array, Fitted()]

    _seeds_from_all_rows = True

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: InitName | GivenInit = "k-means++",
        n_init: Restarts = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        algorithm: Algorithm = "auto",
        metric: KMeansMetric = "euclidean",
        refine: bool = False,
        max_samples: int | None = None,
        n_threads: int | None = None,
        max_memory: int | None = None,
        progress: bool = False,
        callback: Callable[[FitState], object] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.metric = metric
        self.refine = refine
        self.max_samples = max_samples
        self.n_threads = n_threads
        self.max_memory = max_memory
        self.progress = progress
        self.callback = callback

    _rules = rules_of(__init__)

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of a dense or sparse matrix, a source or a Dask array.

        A source is anything that yields the same matrices each time it is read, such as `Parquet`
        or `Chunks`. A weight of zero leaves a row out.
        """
        if self.algorithm == "elkan" and self.n_clusters == 1:
            message = (
                "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead."
            )
            warn(message, RuntimeWarning)
        if is_dask(X):
            self._fit_dask(X, sample_weight)
            return self
        try:
            fit_model(self, X, sample_weight)
            return self
        except NoRoomError as error:
            _log.warning("%s X is now read again for each pass.", str(error))
        self._fit_chunks(X, sample_weight)
        return self

    def _fit_rows(self, data: Dataset, settings: Settings) -> None:
        """Fit a draft to checked rows that lie in one matrix."""
        with Monitor(self) as monitor:
            best = fit_kmeans(data, settings, monitor, self.refine)
        # This sets the fitted attributes. `idle_inertia` is that of zero rows, under the cosine.
        self._keep_run(best, data.idle_inertia)
        self._warn_of_missing_clusters(best.sizes)

    def _fit_chunks(self, source: Any, sample_weight: Any) -> None:
        """Fit a draft to a source that is read again for each pass."""
        with Monitor(self) as monitor:
            best, idle_inertia = chunks.fit(self, source, sample_weight, self._settings(), monitor)
        self._keep_run(best, idle_inertia)
        self._sparse_input = sparse.issparse(best.centers)
        self._warn_of_missing_clusters(best.sizes)

    def _fit_dask(self, X: Any, sample_weight: Any) -> None:
        """Fit a draft to a Dask array, or with `max_samples` to a sample. `labels_` stays lazy."""
        from fleetmeans._kmeans.blocks import dask, dask_arrays  # the "dask" extra

        X = dask_arrays.row_blocks(X)  # each block has whole rows, and a known size
        if self.max_samples is None:
            settings = self._settings()
            with Monitor(self) as monitor:
                best, idle_inertia = dask.fit(self, X, sample_weight, settings, monitor)
            self._keep_run(best, idle_inertia)
            self._sparse_input = sparse.issparse(best.centers)
            self._sizes = best.sizes
            self._warn_of_missing_clusters(best.sizes)
        else:
            rows, weights = dask_arrays.draw(new_sample(self), X, sample_weight)
            fit_drawn(self, rows, weights, len(X))
            self._sizes = np.bincount(self.labels_, minlength=self.n_clusters)
            self.inertia_ = -self.score(X, sample_weight=sample_weight)
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = X.shape[1]
        self.labels_ = self._lazily("predict", X)
