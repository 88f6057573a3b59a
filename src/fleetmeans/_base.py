"""What the estimators share: their input, their start, and all that follows from the centers."""

import warnings
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.validation import check_is_fitted, validate_data

from fleetmeans._inputs import ARRAY_CHECKS, as_dataset, as_dense, as_start, check_clusterable
from fleetmeans._parameters import RULES, Rule, check_parameters
from fleetmeans.engine.assignment import Assigner
from fleetmeans.engine.centers import Centers, place
from fleetmeans.engine.dataset import Dataset, Matrix
from fleetmeans.engine.distances import all_distances, inertia
from fleetmeans.engine.seeding import kmeans_plusplus
from fleetmeans_kernels.compiler import Array


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """An estimator whose model is its centers."""

    n_clusters: int
    init: Any
    n_init: Any
    n_threads: int | None
    labels_: Array
    _centers: Matrix
    _rules: ClassVar[dict[str, Rule]] = RULES

    @property
    def cluster_centers_(self) -> Array:
        """The centers as a dense array. Predictions follow edits to it, in place too."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} instance is not fitted yet.")
        # Centers of sparse rows stay sparse until someone looks.
        self._centers = as_dense(self._centers)
        return self._centers

    @cluster_centers_.setter
    def cluster_centers_(self, centers: Any) -> None:
        self._centers = centers if sparse.issparse(centers) else np.asanyarray(centers)

    @property
    def _n_features_out(self) -> int:
        return int(self._centers.shape[0])

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_centers")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _dataset(self, X: Any, sample_weight: Any, *, reset: bool) -> Dataset:
        check_parameters(type(self).__name__, vars(self), self._rules)
        return as_dataset(
            validate_data(self, X, reset=reset, **ARRAY_CHECKS), sample_weight, self.n_threads
        )

    def _training_data(self, X: Any, sample_weight: Any) -> Dataset:
        data = self._dataset(X, sample_weight, reset=True)
        check_clusterable(data, self.n_clusters)
        return data

    def _with_centers(self, X: Any, sample_weight: Any = None) -> tuple[Dataset, Centers]:
        """Return new rows and the fitted centers, which users may have replaced."""
        check_is_fitted(self)
        data, centers = self._dataset(X, sample_weight, reset=False), self._centers
        if centers.ndim != 2 or centers.shape[0] == 0 or centers.shape[1] != data.d:
            raise ValueError(
                f"X has {data.d} features, but cluster_centers_ has shape {centers.shape}."
            )
        return data, place(data, centers)

    def _restarts(self, for_random: int) -> int:
        """Return how many starts to try."""
        given = not isinstance(self.init, str) and not callable(self.init)
        if self.n_init == "auto":
            return 1 if given or self.init == "k-means++" else for_random
        if given and self.n_init != 1:
            warnings.warn(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
                stacklevel=3,
            )
            return 1
        return int(self.n_init)

    def _start(self, data: Dataset, k: int, random_state: np.random.RandomState) -> Matrix:
        """Return k starting centers by `init`."""
        if callable(self.init):
            rows = data.take(np.arange(data.n)) if data.rows.subset.size else data.matrix
            return as_start(self.init(rows, k, random_state=random_state), data, k)
        if not isinstance(self.init, str):
            return as_start(self.init, data, k)
        if self.init == "k-means++":
            return data.take(np.array(kmeans_plusplus(data, k, random_state).picks))
        weights = np.ones(data.n) if data.weights is None else data.weights
        return data.take(random_state.choice(data.n, k, replace=False, p=weights / weights.sum()))

    def _warn_of_missing_clusters(self) -> None:
        present = np.zeros(self.n_clusters, bool)
        present[self.labels_] = True
        if not present.all():
            warnings.warn(
                f"Number of distinct clusters ({present.sum()}) found smaller than n_clusters "
                f"({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _label(self, data: Dataset, centers: Centers) -> Array:
        return Assigner(data).assign(centers)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X and return the distances from its rows to the centers."""
        return all_distances(*self.fit(X, sample_weight=sample_weight)._with_centers(X))

    def predict(self, X: Any) -> Array:
        """Return the index of each row's nearest center; of equally near ones, the lowest."""
        return self._label(*self._with_centers(X))

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each center, of shape (n_samples, n_clusters)."""
        return all_distances(*self._with_centers(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the weighted sum of squared distances from the rows to their centers."""
        data, centers = self._with_centers(X, sample_weight)
        return -inertia(data, centers, self._label(data, centers))
