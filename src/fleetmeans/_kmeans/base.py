"""What the estimators share: their input, their start, and all that follows from the centers."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.bases import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from fleetmeans._common.estimator import Estimator
from fleetmeans._common.inputs import (
    as_dataset,
    as_init,
    as_weights,
    check_clusterable,
    checked_csr,
    is_dask,
    model_matrix,
    origin_of,
    refuse_dask,
)
from fleetmeans._common.options import Algorithm, KMeansMetric
from fleetmeans._common.parameters import as_random_state, checked
from fleetmeans._common.sources import has_rows, is_source, refuse_source
from fleetmeans._common.tables import check_column_order, is_frame, names_of, unmasked_array
from fleetmeans._common.warning import warn
from fleetmeans._kmeans.centers import FittedCenters
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, compress
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distance.distances import check_distances_fit
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.shard import label_rows, without_idle_centers
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.update.running_sums import RunningSums
from fleetmeans_kernels.runtime.jit import Array

_CENTERS = "cluster_centers_", "sparse_centers_"


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """An estimator whose model is its centers."""

    n_clusters: int
    init: Any
    n_init: Any
    max_iter: int
    tol: float
    random_state: Any
    n_threads: int | None
    labels_: Array
    inertia_: float
    n_iter_: int
    history_: dict[str, Array]
    # Estimators without these parameters keep the defaults.
    metric: KMeansMetric = "euclidean"
    algorithm: Algorithm = "auto"
    max_memory: int | None = None
    _fitted: FittedCenters
    #: Whether the centers are of sparse rows. They are then stored sparse, whatever they are now.
    _sparse_input = False

    @property
    def _centers(self) -> Matrix:
        return self._fitted.matrix

    @_centers.setter
    def _centers(self, centers: Matrix) -> None:
        self._fitted = FittedCenters(centers)

    def _check_fitted(self) -> None:
        if "_fitted" not in vars(self):
            check_is_fitted(self)  # which raises, and otherwise would take longer than a prediction

    @property
    def cluster_centers_(self) -> Array:
        """The centers as a dense array. Predictions follow edits to it, in place too."""
        self._check_fitted()
        return self._fitted.lend(self._team())  # centers of sparse rows stay sparse until then

    @cluster_centers_.setter
    def cluster_centers_(self, centers: Any) -> None:
        if sparse.issparse(centers):
            self._centers = checked_csr(centers)
            self._sparse_input = True
        else:
            self._fitted = FittedCenters(unmasked_array(centers, "cluster_centers_"), held=True)

    @property
    def sparse_centers_(self) -> Matrix:
        """A copy of the centers as a CSR array, made without the dense form if that is unread."""
        self._check_fitted()
        if sparse.issparse(centers := self._centers):
            return centers.copy()
        dtype = np.promote_types(centers.dtype, np.float32)
        return compress(centers.astype(dtype, copy=False), self._team())

    def _team(self) -> Team:
        return Team(self._plain("n_threads"))

    def __dir__(self) -> list[str]:
        # scikit-learn reads every attribute to see whether it is there, which would build centers.
        names = set(object.__dir__(self)) - set(_CENTERS)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            there = [name for name in names if hasattr(self, name)]
        return there + list(_CENTERS if self.__sklearn_is_fitted__() else ())

    def _get_fitted_attr_html(self, *args: Any, **options: Any) -> Any:
        """Let scikit-learn's display read the attributes of a copy, whose centers stay sparse."""
        shown = {name: value for name, value in vars(self).items() if name.endswith("_")}
        if self.__sklearn_is_fitted__():
            shown[_CENTERS[sparse.issparse(self._centers)]] = self._centers
        stand_in = type(type(self).__name__, (BaseEstimator,), {"__doc__": type(self).__doc__})()
        stand_in.__dict__.update(shown)
        return stand_in._get_fitted_attr_html(*args, **options)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if is_dask(state.get("labels_")):  # their graph holds all the rows
            del state["labels_"]
        if is_dask(state.get("init")):
            state["init"] = self.init.compute()
        if fitted := state.pop("_fitted", None):
            compressed = self._sparse_input and len(fitted.shape) == 2 and fitted.dtype.char in "fd"
            state["_centers"] = self.sparse_centers_ if compressed else fitted.matrix
            exact = fitted.exact
            if isinstance(exact, RunningSums):
                state["_running_sums"] = exact.as_dict()
            elif exact is not None:
                state["_exact_centers"] = exact
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_centers" in vars(self):
            self._centers = self.__dict__.pop("_centers")
            self._fitted.unrounded = self.__dict__.pop("_exact_centers", None)
            if sums := self.__dict__.pop("_running_sums", None):
                self._fitted.unrounded = RunningSums.from_dict(sums, self._fitted.dtype)

    def _for_predicting(self) -> Self:
        """Return a copy that later changes do not reach, with only what predicting needs."""
        check_is_fitted(self)
        centers = self.sparse_centers_ if self._sparse_input else self._centers.copy()
        light = self._with(_fitted=FittedCenters(centers), init="random", callback=None)
        for name in vars(self):
            if name in ("labels_", "history_", "_tasks") or "_callback" in name:
                del light.__dict__[name]
        return light

    @property
    def _n_features_out(self) -> int:
        return int(self._fitted.shape[0])

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _dataset(self, X: Any, sample_weight: Any, *, reset: bool, eager: bool = True) -> Dataset:
        refuse_dask(type(self).__name__, X, sample_weight)
        matrix = model_matrix(self, X, reset)
        own = self._rules
        metric = self._plain("metric") if "metric" in own else self.metric
        budget = self._plain("max_memory") if "max_memory" in own else None
        weights = as_weights(sample_weight, matrix.shape[0])
        n_threads = self._plain("n_threads")
        data = as_dataset(matrix, weights, n_threads, metric, budget, origin_of(X), eager)
        if reset:
            self._sparse_input = sparse.issparse(matrix)
        return data

    def _training_data(self, X: Any, sample_weight: Any) -> Dataset:
        if is_frame(self.init):
            check_column_order(names_of(self.init), X)
        elif not isinstance(self.init, str) and not callable(self.init):  # as from `from_centers`
            check_column_order(getattr(self, "feature_names_in_", None), X)
        data = self._dataset(X, sample_weight, reset=True)
        check_clusterable(data, self.n_clusters)
        return data

    def _new_rows(self, X: Any, sample_weight: Any = None) -> Dataset:
        """Return rows for the fitted centers, which check their values if need be."""
        self._check_fitted()
        return self._dataset(X, sample_weight, reset=False, eager=False)

    def _with_centers(self, X: Any, sample_weight: Any = None) -> tuple[Dataset, Centers]:
        """Return new rows, and the fitted centers for distances to them."""
        data = self._new_rows(X, sample_weight)
        return data, self._fitted.placed(data)

    def _history(self, names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]) -> dict[str, Array]:
        """Turn a row for each iteration into named columns."""
        columns = {name: np.array([row[at] for row in rows]) for at, name in enumerate(names)}
        return {**columns, "inertia": self._reported(columns["inertia"])}

    def _settings(self, restarts_if_random: int) -> Settings:
        """Return the parameters of a draft as the engine takes them."""
        given = not isinstance(self.init, str) and not callable(self.init)
        restarts = self.n_init
        if restarts == "auto":
            restarts = (
                restarts_if_random
                if callable(self.init) or (not given and self.init == "random")
                else 1
            )
        elif given and restarts != 1:
            warn(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
            )
            restarts = 1
        return Settings(
            k=self.n_clusters,
            init=as_init(self.init),
            restarts=restarts,
            max_iter=self.max_iter,
            tol=self.tol,
            algorithm=self.algorithm,
            random_state=as_random_state(self.random_state),
        )

    def _warn_of_missing_clusters(self, sizes: Array) -> None:
        if (found := np.count_nonzero(sizes)) < self.n_clusters:
            warn(
                f"Number of distinct clusters ({found}) found smaller than "
                f"n_clusters ({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )

    def _label_all(self, data: Dataset) -> Array:
        """Set `labels_` and `inertia_`, moving centers that have no rows. Return the sizes."""
        self._centers, labels, inertias, sizes = without_idle_centers(
            data, label_rows(data, self._centers)
        )
        assert labels is not None
        self.labels_, self.inertia_ = (
            labels,
            self._reported(float(inertias.sum()) + data.idle_inertia),
        )
        return sizes

    def _lazily(self, method: str, X: Any, sample_weight: Any = None) -> Any:
        from fleetmeans._kmeans.blocks.dask import lazily  # the "dask" extra

        return lazily(self._for_predicting(), method, X, sample_weight)

    def _reported(self, inertia: Any) -> Any:
        """Convert from the engine's squared distances."""
        return METRICS[self.metric].reported(inertia)

    def _fit_weighted(self: Any, X: Any, sample_weight: Any) -> Any:
        """Fit, and pass weights on only if there are some, since not every `fit` takes them."""
        return self.fit(X) if sample_weight is None else self.fit(X, sample_weight=sample_weight)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X and return the rows' labels."""
        self._fit_weighted(X, sample_weight)
        return self.labels_ if hasattr(self, "labels_") else self.predict(X)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> Array:
        """Fit to X and return the distances from its rows to the centers."""
        refuse_source(X)
        shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", ())
        if shape and not is_dask(X):  # so that a result which cannot fit is refused before the fit
            kinds = getattr(X, "dtypes", [getattr(X, "dtype", None)])
            itemsize = 4 if all(str(kind).lower() == "float32" for kind in np.ravel(kinds)) else 8
            check_distances_fit(shape[0], min(self._plain("n_clusters"), shape[0]), itemsize)
        return self._fit_weighted(X, sample_weight)._transform(X)

    def _transform(self, X: Any) -> Array:
        if is_dask(X):
            return self._lazily("transform", X)
        data, centers = self._with_centers(X)
        return data.space.all_distances(centers)

    def predict(self, X: Any) -> Array:
        """Return the index of each row's nearest center; of equally near ones, the lowest."""
        if is_dask(X):
            return self._lazily("predict", X)
        if is_source(X):
            return np.concatenate([np.empty(0, np.int32), *map(self.predict, filter(has_rows, X))])
        data = self._new_rows(X)
        return self._fitted.label(data)[0]

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each center, of shape (n_samples, n_clusters)."""
        return self._transform(X)

    def nearest(self, X: Any, m: int = 1) -> tuple[Array, Array]:
        """Return each row's m nearest centers and its distances to them, the nearest first.

        Both are exact, and no matrix of all distances is made.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows.
        m : int, default=1
            How many centers to find for each row.

        Returns
        -------
        indices : ndarray of shape (n_samples, m)
            Of equally near centers, the lowest comes first.
        distances : ndarray of shape (n_samples, m)
            In float64, and in the units of `transform`.
        """
        m = checked("nearest", "m", m)
        data = self._new_rows(X)
        self._fitted.check(data)
        if m > self._n_features_out:
            raise ValueError(f"m={m} should be <= n_clusters={self._n_features_out}.")
        indices, squares = self._fitted.nearest(data, m)
        return indices, data.metric.from_squares(squares)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X to the nearest centers."""
        if is_dask(X):
            return float(self._lazily("score", X, sample_weight).compute())
        data = self._new_rows(X, sample_weight)
        squares = data.weighted(self._fitted.label(data, measures=True)[1])
        return -self._reported(float(squares.sum()) + data.idle_inertia)
