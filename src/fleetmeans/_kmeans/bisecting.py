"""The BisectingKMeans estimator."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from scipy import sparse
from sklearn.utils import check_random_state

from fleetmeans._common.inputs import is_dask
from fleetmeans._common.monitor import FitState, Monitor
from fleetmeans._common.parameters import CALLABLE, RULES, Rule, integer, one_of
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import as_dense
from fleetmeans.engine.fit.bisecting import descend, grow, pair_placer, root_of
from fleetmeans.engine.fit.lloyd import Iteration, Run, Tolerance, best_run
from fleetmeans.engine.fit.shard import Shard
from fleetmeans_kernels.runtime.jit import Array

#: `tol` is absolute, as in scikit-learn, unless the rows' mean squared spread is below this. It
#: then shrinks with the spread, or small values would stop every split after one iteration.
SMALL_SPREAD = 0.01


class BisectingKMeans(BaseKMeans):
    """K-Means by splitting one cluster in two at a time, with scikit-learn's interface.

    `predict` descends the tree of splits, taking the nearer side at each, so a row's label need not
    be the nearest of all centers.

    Parameters
    ----------
    n_clusters, random_state, verbose, copy_x, algorithm, n_threads, max_memory, progress
        As in `KMeans`.
    init : "random", "k-means++" or callable, default="random"
        The start of each split.
    n_init : int, default=1
        Starts to try for each split.
    max_iter : int, default=300
        For each split.
    tol : float, default=1e-4
        The summed squared shift at which a split stops. It is not scaled by the variance.
    bisecting_strategy : "biggest_inertia" or "largest_cluster", default="biggest_inertia"
    callback : callable, optional
        Sees each iteration of each split, with its two centers. Returning True keeps that split and
        makes no more; the missing clusters stay empty.

    Attributes
    ----------
    cluster_centers_, sparse_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As in `KMeans`.
    history_ : dict of ndarrays
        As in `KMeans`, for one split after another; "split" says which.
    """

    _rules: ClassVar[dict[str, Rule]] = {
        **RULES,
        "init": one_of("k-means++", "random") | CALLABLE,
        "n_init": integer(1),
    }

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "random",
        n_init: int = 1,
        random_state: Any = None,
        max_iter: int = 300,
        verbose: int = 0,
        tol: float = 1e-4,
        copy_x: bool = True,
        algorithm: str = "auto",
        bisecting_strategy: str = "biggest_inertia",
        n_threads: int | None = None,
        max_memory: int | None = None,
        progress: bool = False,
        callback: Callable[[FitState], object] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.random_state = random_state
        self.max_iter = max_iter
        self.verbose = verbose
        self.tol = tol
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.bisecting_strategy = bisecting_strategy
        self.n_threads = n_threads
        self.max_memory = max_memory
        self.progress = progress
        self.callback = callback

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of X, a dense or sparse matrix."""
        data, k = self._training_data(X, sample_weight), int(self.n_clusters)
        random_state, (root, scatter) = check_random_state(self.random_state), root_of(data)
        place = pair_placer(data, data.dtype)
        spread = scatter / (data.n if data.weights is None else data.weights.sum())
        tolerance = Tolerance(self.tol * min(1, spread / SMALL_SPREAD))
        splits: list[list[Iteration]] = []
        with Monitor(self) as monitor:
            advance = monitor.stage("Splits", k - 1)

            def run(part: Dataset) -> Run:
                shard = Shard(
                    part,
                    self._start(part, 2, random_state),
                    self.algorithm,
                    self.max_iter + 1,
                    place,
                )
                return monitor.run(shard, tolerance, announce=False)

            def bisect(part: Dataset) -> Run | None:
                if monitor.stopped:
                    return None
                best = best_run((run(part) for _ in range(self.n_init)), 2)
                if self.verbose:
                    monitor.say(f"New centroids from bisection: {as_dense(best.centers)}")
                splits.append(best.history)
                advance()
                return best

            growth = grow(
                data, root, scatter, k, self.bisecting_strategy == "largest_cluster", bisect
            )
        self._branches, self._centers, self.labels_, self.inertia_ = growth
        rows = [
            (*iteration, split) for split, history in enumerate(splits) for iteration in history
        ]
        self.history_ = self._history((*Iteration._fields, "split"), rows)
        if not monitor.stopped:
            self._warn_of_missing_clusters()
        return self

    def predict(self, X: Any) -> Array:
        """Return the leaf that each row reaches in the tree of splits."""
        branches = getattr(self, "_branches", None)
        if is_dask(X) or branches is None or len(branches.children) != self._n_features_out - 1:
            return super().predict(
                X
            )  # for Dask, or for centers that are the user's and have no tree
        data = self._dataset(X, None, reset=False)
        self._check_centers(data)
        leaves = (
            self.sparse_centers_ if sparse.issparse(branches.centers) else as_dense(self._centers)
        )
        return descend(data, branches, leaves)
