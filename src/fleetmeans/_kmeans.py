"""The KMeans estimator."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.utils import check_random_state

from fleetmeans._base import BaseKMeans
from fleetmeans._monitor import FitState, Monitor
from fleetmeans.engine.dataset import Dataset
from fleetmeans.engine.driver import Iteration, Run, Tolerance, best_run, iterate, trivial_run
from fleetmeans.engine.shard import Shard


class KMeans(BaseKMeans):
    """Exact K-Means for dense and sparse rows, with scikit-learn's interface.

    Parameters
    ----------
    n_clusters : int, default=8
    init : "k-means++", "random", matrix of shape (n_clusters, n_features) or callable
        A callable is called as `init(X, n_clusters, random_state=...)` and returns such a matrix.
    n_init : int or "auto", default="auto"
        Starts to try. "auto" is ten for "random" and for a callable, else one.
    max_iter : int, default=300
    tol : float, default=1e-4
        A run stops when the centers' summed squared shift is at most this times the mean variance
        of a feature, or when no label changes.
    verbose : int, default=0
        Print each iteration's inertia.
    random_state : int or RandomState, optional
    copy_x : bool, default=True
        Accepted for compatibility. X is never written to.
    algorithm : "auto", "lloyd" or "elkan", default="auto"
        "lloyd" scans every center, "elkan" prunes by the triangle inequality, and "auto" takes the
        faster for the shape. All give the same bits.
    metric : "euclidean" or "cosine", default="euclidean"
        With "cosine" (spherical K-Means) centers have length one, and `inertia_`, `score` and
        `transform` use 1 - cosine.
    n_threads : int, optional
        By default the cores that the process may use, within threadpoolctl's OpenMP limit and
        `OMP_NUM_THREADS`. The result does not depend on it.
    max_memory : int, optional
        Bytes for the packed copy of X and the bounds. By default 256 MB or half of X, whichever is
        more, and at most half of the free memory. Less costs time and changes no result.
    progress : bool, default=False
        Show a tqdm bar.
    callback : callable, optional
        Called with a `FitState` after each iteration. Returning True ends the fit, restarts too.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    sparse_centers_ : csr_array of shape (n_clusters, n_features)
    labels_ : ndarray of shape (n_samples,)
        Each row's nearest center; equal to `predict(X)`.
    inertia_ : float
    n_iter_ : int
    history_ : dict of ndarrays of shape (n_iter_,)
        For each iteration of the best run: the "inertia" before the centers moved, the rows that
        "moved", the centers' summed squared "shift", and the share of distances "skipped".
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if X has string column names.

    Examples
    --------
    >>> model = KMeans(2, random_state=0).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> model.inertia_
    1.0
    """

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: Any = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "auto",
        metric: str = "euclidean",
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
        self.n_threads = n_threads
        self.max_memory = max_memory
        self.progress = progress
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, a dense or sparse matrix. A weight of zero leaves a row out."""
        data, k = self._training_data(X, sample_weight), int(self.n_clusters)
        if self.algorithm == "elkan" and k == 1:
            message = (
                "algorithm='elkan' doesn't make sense for a single cluster. Using 'lloyd' instead."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=2)
        restarts, tolerance = self._restarts(10), Tolerance(self.tol, data)
        random_state = check_random_state(self.random_state)
        with Monitor(self) as monitor:
            runs = (self._run(data, random_state, tolerance, monitor) for _ in range(restarts))
            best = best_run(runs, k) if data.members >= k else trivial_run(data, k)
        self._centers, self.labels_, self._effort = best.centers, best.labels, best.effort
        self.inertia_ = self._reported(float(best.inertias.sum()) + data.idle_inertia)
        self.n_iter_ = len(best.history)
        self.history_ = self._history(Iteration._fields, best.history)
        self._warn_of_missing_clusters()
        return self

    def _run(
        self,
        data: Dataset,
        random_state: np.random.RandomState,
        tolerance: Tolerance,
        monitor: Monitor,
    ) -> Run:
        start = self._start(data, int(self.n_clusters), random_state, monitor)
        monitor.say("Initialization complete")
        shard = Shard(data, start, self.algorithm, self.max_iter + 1)
        observe = monitor.observer(monitor.stage("Iterations", self.max_iter))
        return monitor.conclude(iterate(shard, self.max_iter, tolerance, observe), tolerance)
