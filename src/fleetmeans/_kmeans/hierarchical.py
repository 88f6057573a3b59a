"""The HierarchicalKMeans estimator."""

from collections.abc import Callable
from typing import Any, Literal, Self

import sklearn.cluster

from fleetmeans._common.estimator import all_or_nothing
from fleetmeans._common.monitor import FitState, Monitor
from fleetmeans._common.options import GivenInit, KMeansMetric, Seed
from fleetmeans._common.parameters import ARRAY, CALLABLE, integer, one_of, rules_of
from fleetmeans._common.public import public
from fleetmeans._kmeans.centers import FittedCenters
from fleetmeans._kmeans.flat import FlatKMeans
from fleetmeans._kmeans.training import fit_model
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.fit.hierarchical import fit_hierarchical
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Iteration


@public
class HierarchicalKMeans(FlatKMeans):
    """K-Means for thousands to millions of clusters, as for the codebook of a vector index.

    It starts from nested small fits: about sqrt(n_clusters) groups, each clustered on its own. In
    each round after that, a dense row is compared only with the 128 centers nearest to its own.
    That search is approximate, but `labels_`, `inertia_` and `predict` are exact.

    Parameters
    ----------
    n_clusters : int, default=8
        How many centers to find.
    init : "hierarchical", matrix of shape (n_clusters, n_features) or callable
        Given centers take the place of the nested fits, as in `KMeans`. All rows are then first
        labeled exactly.
    max_iter : int, default=5
        The most rounds. Zero gives the start alone.
    tol : float, default=1e-4
        As in `KMeans`.
    compute_labels : bool, default=True
        Label all rows at the end, which for very many clusters takes longer than the training.
        Without that, the model has no `labels_` and no `inertia_`.
    verbose, random_state, metric, max_samples, n_threads, max_memory, progress, callback
        As in `KMeans`. The callback sees the rounds.

    Attributes
    ----------
    cluster_centers_, sparse_centers_, labels_, inertia_, n_features_in_, feature_names_in_
        As in `KMeans`.
    n_iter_ : int
        The rounds that were run.
    history_ : dict of ndarrays
        As in `KMeans`, for the rounds. Its inertias are those of the approximate search.

    Examples
    --------
    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(5000, 8))
    >>> HierarchicalKMeans(500, random_state=0).fit(X).cluster_centers_.shape
    (500, 8)
    """

    #: No parameter here, but the base class reads it.
    n_init = 1
    #: The class that `to_sklearn` turns this one into.
    _counterpart = sklearn.cluster.KMeans

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Literal["hierarchical"] | GivenInit = "hierarchical",
        max_iter: int = 5,
        tol: float = 1e-4,
        compute_labels: bool = True,
        verbose: int = 0,
        random_state: Seed = None,
        metric: KMeansMetric = "euclidean",
        max_samples: int | None = None,
        n_threads: int | None = None,
        max_memory: int | None = None,
        progress: bool = False,
        callback: Callable[[FitState], object] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.max_iter = max_iter
        self.tol = tol
        self.compute_labels = compute_labels
        self.verbose = verbose
        self.random_state = random_state
        self.metric = metric
        self.max_samples = max_samples
        self.n_threads = n_threads
        self.max_memory = max_memory
        self.progress = progress
        self.callback = callback

    _rules = rules_of(__init__, init=one_of("hierarchical") | CALLABLE | ARRAY, max_iter=integer(0))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"init": "hierarchical"} | state)  # older pickles have none

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Cluster the rows of a matrix or a source. A weight of zero leaves a row out."""
        fit_model(self, X, sample_weight)
        return self

    def _fit_rows(self, data: Dataset, settings: Settings) -> None:
        """Fit a draft to checked rows that lie in one matrix."""
        # `_settings` has made "hierarchical" a function that gives only centers. The rounds need
        # the nested fits' groups and labels too, so the engine gets the name and runs those itself.
        if isinstance(self.init, str):
            settings = settings._replace(init=self.init)
        with Monitor(self) as monitor:
            run = fit_hierarchical(data, settings, monitor)
        self._keep(
            _fitted=FittedCenters(run.centers),
            n_iter_=len(run.history),
            history_=self._history(Iteration._fields, run.history),
        )
        # `_label_all` sets the exact `labels_` and `inertia_`. `run.sizes` are of the training.
        sizes = self._label_all(data) if self.compute_labels else run.sizes
        self._warn_of_missing_clusters(sizes)
