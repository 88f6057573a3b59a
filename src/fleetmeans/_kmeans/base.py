"""What the estimators share: their input, their start, and all that follows from the centers."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from fleetmeans._common.inputs import (
    ARRAY_CHECKS,
    as_dataset,
    as_start,
    check_clusterable,
    checked_csr,
    is_dask,
    refuse_dask,
)
from fleetmeans._common.monitor import Monitor
from fleetmeans._common.parameters import RULES, Rule, check_parameters
from fleetmeans.engine.assign.assigner import Assigner
from fleetmeans.engine.data.centers import Centers, compress, expand
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import all_distances, inertia
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.seed.parallel import ROUNDS, NearestCandidates, kmeans_parallel
from fleetmeans.engine.seed.plusplus import kmeans_plusplus
from fleetmeans.engine.seed.random import random_rows
from fleetmeans_kernels.runtime.jit import Array


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """An estimator whose model is its centers."""

    n_clusters: int
    init: Any
    n_init: Any
    n_threads: int | None
    labels_: Array
    # Estimators without these parameters keep the defaults.
    metric = "euclidean"
    max_memory: int | None = None
    _centers: Matrix
    _rules: ClassVar[dict[str, Rule]] = RULES

    @property
    def cluster_centers_(self) -> Array:
        """The centers as a dense array. Predictions follow edits to it, in place too."""
        check_is_fitted(self)
        # Centers of sparse rows stay sparse until someone looks.
        self._centers = expand(self._centers, Team(self.n_threads))
        return self._centers

    @cluster_centers_.setter
    def cluster_centers_(self, centers: Any) -> None:
        self._centers = checked_csr(centers) if sparse.issparse(centers) else np.asarray(centers)

    @property
    def sparse_centers_(self) -> Matrix:
        """A copy of the centers as a CSR array, made without the dense form if that is unread."""
        check_is_fitted(self)
        if sparse.issparse(self._centers):
            return self._centers.copy()
        return compress(
            self._centers.astype(np.promote_types(self._centers.dtype, np.float32), copy=False),
            Team(self.n_threads),
        )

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
        refuse_dask(type(self).__name__, X, sample_weight)
        data = as_dataset(
            validate_data(self, X, reset=reset, **ARRAY_CHECKS),
            sample_weight,
            self.n_threads,
            self.metric,
            self.max_memory,
        )
        if reset:
            self._sparse_input = data.sparse
        return data

    def _training_data(self, X: Any, sample_weight: Any) -> Dataset:
        data = self._dataset(X, sample_weight, reset=True)
        check_clusterable(data, self.n_clusters)
        return data

    def _with_centers(self, X: Any, sample_weight: Any = None) -> tuple[Dataset, Centers]:
        """Return new rows and the fitted centers, which users may have replaced."""
        check_is_fitted(self)
        data = self._dataset(X, sample_weight, reset=False)
        self._check_centers(data)
        return data, place(data, self._centers)

    def _check_centers(self, data: Dataset) -> None:
        shape, dtype = self._centers.shape, self._centers.dtype
        if len(shape) != 2 or shape[0] == 0 or shape[1] != data.d:
            raise ValueError(f"X has {data.d} features, but cluster_centers_ has shape {shape}.")
        if dtype.kind not in "biuf" or dtype.itemsize > 8:
            raise ValueError(f"cluster_centers_ must hold real numbers, not {dtype}.")

    def _history(self, names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]) -> dict[str, Array]:
        """Turn a row for each iteration into named columns."""
        columns = {name: np.array([row[at] for row in rows]) for at, name in enumerate(names)}
        return {**columns, "inertia": self._reported(columns["inertia"])}

    def _restarts(self, for_random: int) -> int:
        """Return how many starts to try."""
        given = not isinstance(self.init, str) and not callable(self.init)
        if self.n_init == "auto":
            return 1 if given or self.init in ("k-means++", "k-means||") else for_random
        if given and self.n_init != 1:
            warnings.warn(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
                stacklevel=3,
            )
            return 1
        return int(self.n_init)

    def _start(
        self,
        data: Dataset,
        k: int,
        random_state: np.random.RandomState,
        monitor: Monitor | None = None,
    ) -> Matrix:
        """Return k starting centers by `init`."""
        if callable(self.init):
            whole = not data.rows.subset.size and data.matrix.dtype == data.dtype
            rows = data.matrix if whole else data.take(np.arange(data.n))
            return as_start(self.init(rows, k, random_state=random_state), data, k)
        if not isinstance(self.init, str):
            return as_start(self.init, data, k)
        if self.init == "k-means||":
            advance = monitor.stage("Seeding", ROUNDS + 1) if monitor else lambda: None
            as_data = functools.partial(Dataset, team=data.team, cosine=data.cosine)
            return kmeans_parallel(NearestCandidates(data), k, random_state, as_data, advance)
        if self.init == "k-means++":
            advance = monitor.stage("Seeding", k) if monitor else lambda: None
            seeding = kmeans_plusplus(data, k, random_state, advance=advance)
            return data.take(np.array(seeding.picks))
        return data.take(random_rows(data, k, random_state))

    def _warn_of_missing_clusters(self, sizes: Array | None = None) -> None:
        if sizes is None:  # most clusters show in a sample
            step = 1 + len(self.labels_) // (1024 * self.n_clusters)
            sizes = np.bincount(self.labels_[::step], minlength=self.n_clusters)
            sizes = sizes if sizes.all() else np.bincount(self.labels_, minlength=self.n_clusters)
        if not sizes.all():
            warnings.warn(
                f"Number of distinct clusters ({np.count_nonzero(sizes)}) found smaller than "
                f"n_clusters ({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
                stacklevel=3,
            )

    def _lazily(self, method: str, X: Any, sample_weight: Any = None) -> Any:
        from fleetmeans._kmeans import dask as _dask

        check_is_fitted(self)
        return _dask.lazily(self, method, X, sample_weight)

    def _reported(self, inertia: Any) -> Any:
        """Convert from the engine's squared distances, which are twice 1 - cosine."""
        return inertia / 2 if self.metric == "cosine" else inertia

    def _label(self, data: Dataset, centers: Centers) -> Array:
        return Assigner(data).assign(centers)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X and return `labels_`."""
        return self.fit(X, sample_weight=sample_weight).labels_

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X and return the distances from its rows to the centers."""
        return self.fit(X, sample_weight=sample_weight)._transform(X)

    def _transform(self, X: Any) -> Array:
        return self._lazily("transform", X) if is_dask(X) else all_distances(*self._with_centers(X))

    def predict(self, X: Any) -> Array:
        """Return the index of each row's nearest center; of equally near ones, the lowest."""
        return self._lazily("predict", X) if is_dask(X) else self._label(*self._with_centers(X))

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each center, of shape (n_samples, n_clusters)."""
        return self._transform(X)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X to the nearest centers."""
        if is_dask(X):
            return float(self._lazily("score", X, sample_weight).compute())
        data, centers = self._with_centers(X, sample_weight)
        return -self._reported(inertia(data, centers, self._label(data, centers)))
