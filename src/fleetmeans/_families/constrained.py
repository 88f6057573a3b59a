"""The KMeansConstrained estimator."""

from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from fleetmeans._common.estimator import all_or_nothing
from fleetmeans._common.inputs import check_clusterable
from fleetmeans._common.monitor import FitState, Monitor
from fleetmeans._common.options import GivenInit, InitName, KMeansMetric, Restarts, Seed
from fleetmeans._common.parameters import NONE, Rule, checked, integer, rules_of
from fleetmeans._common.public import public
from fleetmeans._common.sources import is_source
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.training import all_rows, fit_model, new_sample
from fleetmeans._sources.keeping import keep_source
from fleetmeans._sources.pieces import Piece
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.layout import INPUT
from fleetmeans.engine.families.sizes import (
    BoundedAssigner,
    SizeBounds,
    check_moves_fit,
    fit_bounded,
)
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans_kernels.runtime.jit import Array

#: Inertias within this share of each other differ by rounding alone.
TIE = 1e-13


def _size(least: int) -> Rule:
    """Return the rule for a size. It may be a float, as from `np.ceil(n / k)`, if that is whole."""
    rule = integer(least)

    def passes(size: Any) -> object:
        is_whole_float = isinstance(size, float) and size.is_integer()
        return rule.passes(int(size) if is_whole_float else size)

    return Rule(passes, rule.text) | NONE


def _bounds(n: int, k: int, size_min: float | None, size_max: float | None) -> SizeBounds:
    """Return the least and the most rows of a cluster, or refuse what n rows in k cannot meet."""
    least = int(size_min or 0)
    most = n if size_max is None else int(size_max)
    if k * least > n:
        raise ValueError(
            f"{k} clusters of at least size_min={least} need {k * least} rows, but X has {n}."
        )
    if k * most < n:
        raise ValueError(
            f"{k} clusters of at most size_max={most} hold {k * most} rows, but X has {n}."
        )
    return SizeBounds(least, min(most, n))


def _scaled(bounds: SizeBounds, drawn: int, n: int) -> SizeBounds:
    """Return the bounds for a sample of `drawn` of n rows, rounded outward."""
    least, most = bounds
    return SizeBounds(least * drawn // n, -(-most * drawn // n))


@public
class KMeansConstrained(BaseKMeans):
    """K-Means with a least and a greatest size for the clusters (Bradley and others, 2000).

    Each assignment has the least inertia that the bounds allow, so a row need not be at its nearest
    center. It replaces the class of this name in the k-means-constrained package.

    Parameters
    ----------
    n_clusters : int, default=8
        How many clusters to find.
    size_min, size_max : int, optional
        The least and the most rows in a cluster. With either, a fit leaves no cluster empty.
        With neither, the fit is that of `KMeans`.
    n_init : int or "auto", default=10
        Starts to try.
    n_jobs : int, default=1
        Accepted for compatibility. `n_threads` limits the threads.
    max_samples : int, optional
        Train on at most this many rows, drawn uniformly, with the bounds scaled to their number.
        All rows are then assigned under the bounds. That needs them together, so a source is kept.
    init, max_iter, tol, verbose, random_state, copy_x, metric, n_threads, progress, callback
        As in `KMeans`.

    Attributes
    ----------
    cluster_centers_, sparse_centers_, inertia_, n_iter_, history_
        As in `KMeans`.
    labels_ : ndarray of shape (n_samples,)
        The best assignment to the centers under the bounds.

    Examples
    --------
    >>> model = KMeansConstrained(2, size_min=2, init=[[0], [9]], n_init=1)
    >>> model.fit_predict([[0], [1], [2], [9]])
    array([0, 0, 1, 1], dtype=int32)
    """

    _seeds_from_all_rows = True

    def __init__(
        self,
        n_clusters: int = 8,
        size_min: float | None = None,
        size_max: float | None = None,
        init: InitName | GivenInit = "k-means++",
        n_init: Restarts = 10,
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Seed = None,
        copy_x: bool = True,
        n_jobs: int | None = 1,
        *,
        metric: KMeansMetric = "euclidean",
        max_samples: int | None = None,
        n_threads: int | None = None,
        progress: bool = False,
        callback: Callable[[FitState], object] | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.n_jobs = n_jobs
        self.metric = metric
        self.max_samples = max_samples
        self.n_threads = n_threads
        self.progress = progress
        self.callback = callback

    _rules = rules_of(__init__, size_min=_size(0), size_max=_size(1))

    @all_or_nothing
    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of a dense or sparse matrix, or of a source."""
        if not self._has_bounds:  # `predict` will take the nearest centers
            fit_model(self, X, None)
            return self
        sample = None if self.max_samples is None else new_sample(self)
        data, settings = all_rows(self, X, None)
        bounds = _bounds(data.n, self.n_clusters, self.size_min, self.size_max)
        trained = data
        if sample is not None and sample.size < data.n:
            sample.offer_numbers(data.n, None)
            trained = data.alike(data.layout.matrix[sample.drawn().numbers])
            check_clusterable(trained, self.n_clusters)
        with Monitor(self) as monitor:
            best = fit_bounded(trained, settings, _scaled(bounds, trained.n, data.n), monitor)
        self._keep_run(best, trained.idle_inertia)  # sets the fitted attributes
        if trained is not data:
            centers = data.space.place(self._centers)
            self.labels_ = BoundedAssigner(bounds.without_empty_clusters(), data).assign(centers)
            self.inertia_ = self._reported(data.space.inertia(centers, self.labels_))
        return self

    @property
    def _has_bounds(self) -> bool:
        """Whether a row's label may depend on the other rows."""
        return bool(self.size_min) or self.size_max is not None

    def _fit_rows(self, data: Dataset, settings: Settings) -> None:
        """Fit a draft that has no bounds to checked rows, as `KMeans` does."""
        with Monitor(self) as monitor:
            best = fit_kmeans(data, settings, monitor)
        self._keep_run(best, data.idle_inertia)
        self._warn_of_missing_clusters(best.sizes)

    def _all_new_rows(self, X: Any) -> Dataset:
        """Return the dataset for a prediction under bounds, for which a source must be kept."""
        if not is_source(X):
            return self._new_rows(X)
        self._check_fitted()
        return self._as_dataset(Piece(keep_source(self, X, reset=False), INPUT))

    def _size_to_predict(self, name: str, size: Any) -> Any:
        """Return the checked argument `name` of `predict`, or for "init" the model's parameter."""
        return self._plain(name) if size == "init" else checked("predict", name, size, self._rules)

    def predict(
        self,
        X: Any,
        size_min: float | Literal["init"] | None = "init",
        size_max: float | Literal["init"] | None = "init",
    ) -> Array:
        """Return the best assignment of all of X under some bounds.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or a source
            The rows. With bounds, each one's label depends on the others. For the rows of the fit,
            the result is `labels_`.
        size_min, size_max : int, None or "init", default="init"
            The bounds for these rows; "init" takes the model's own. With None for both, each row
            gets its nearest center.
        """
        least = self._size_to_predict("size_min", size_min)
        most = self._size_to_predict("size_max", size_max)
        if not least and most is None:
            return super().predict(X)
        data = self._all_new_rows(X)
        self._fitted.check(data)  # refuses centers that a user has set, if they do not suit X
        try:
            # `_n_features_out` is the number of centers.
            bounds = _bounds(data.n, self._n_features_out, least, most)
        except ValueError as error:
            raise ValueError(
                f"{error} For the nearest centers, give predict or set_params size_min=None and "
                "size_max=None."
            ) from None
        check_moves_fit(self._n_features_out)  # the assigner's k x k tables must fit in memory
        centers = data.space.place(self._centers)  # laid out for distances to these rows
        labels = BoundedAssigner(bounds, data).assign(centers)
        fitted = getattr(self, "labels_", ())
        if len(fitted) != data.n or not bounds.hold_for(fitted, centers.k):
            return labels
        # These may be the rows of the fit. Its labels are returned if no assignment is better, of
        # those that give each cluster a row as a fit does.
        filled = bounds.without_empty_clusters()
        fitted = np.array(fitted, np.int32)
        best = labels
        if not filled.hold_for(labels, centers.k) and filled.hold_for(fitted, centers.k):
            best = BoundedAssigner(filled, data).assign(centers)
        fitted_inertia = data.space.inertia(centers, fitted)
        least_inertia = data.space.inertia(centers, best)
        return fitted if fitted_inertia <= least_inertia * (1 + TIE) else labels
