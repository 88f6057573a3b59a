"""What the estimators share: their input, their start, and all that follows from the centers."""

import warnings
from collections.abc import Callable, Sequence
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common import inputs
from fleetmeans._common.bases import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from fleetmeans._common.counterparts import private_state
from fleetmeans._common.estimator import Estimator
from fleetmeans._common.fitted import Fitted, fitted_fields
from fleetmeans._common.options import Algorithm, KMeansMetric
from fleetmeans._common.parameters import as_random_state, checked
from fleetmeans._common.rounding import choose_origin
from fleetmeans._common.sources import is_source, refuse_source
from fleetmeans._common.tables import is_frame, names_of, unmasked_array
from fleetmeans._common.vectors import unpack_vectors
from fleetmeans._common.warning import warn
from fleetmeans._kmeans.centers import FittedCenters
from fleetmeans._kmeans.rounding import blur_of_centers
from fleetmeans._sources.pieces import Piece, known_rows, read_pieces
from fleetmeans.engine.data.centers import Centers
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix, as_dense, compress, expand
from fleetmeans.engine.data.metric import METRICS
from fleetmeans.engine.distance.distances import check_distances_fit
from fleetmeans.engine.fit.kmeans import Settings
from fleetmeans.engine.fit.lloyd import Iteration, Run
from fleetmeans.engine.fit.shard import label_rows, without_empty_centers
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.update.running_sums import RunningSums
from fleetmeans_kernels.runtime.jit import Array

Result = TypeVar("Result")

#: The properties that build the centers when they are read.
_CENTERS = "cluster_centers_", "sparse_centers_"
#: The parts that `FittedCenters` are stored as: their names in a pickle, and in a model file. The
#: last two are what `partial_fit` goes on from: float32 centers before their rounding, and sparse
#: centers as float64 values with a factor for each center.
_STORED_CENTERS = {
    "_centers": "centers",
    "_exact_centers": "exact_centers",
    "_running_sums": "running_sums",
}


class BaseKMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, Estimator):
    """An estimator whose model is its centers."""

    n_clusters: int
    init: Any
    n_init: Any
    max_iter: int
    tol: float
    random_state: Any
    n_threads: int | None
    # Estimators without these parameters keep the defaults.
    metric: KMeansMetric = "euclidean"
    algorithm: Algorithm = "auto"
    max_memory: int | None = None
    max_samples: int | None
    progress: bool

    #: The starts that `n_init="auto"` tries, for "random" and for a callable.
    _auto_restarts: ClassVar[int] = 10
    #: Whether k-means++ would read all rows once for each center.
    _seeds_from_all_rows: ClassVar[bool] = False

    #: The centers, with the layouts that predictions have made of them. Absent until there are any.
    _fitted: Annotated[FittedCenters, Fitted(parts=_STORED_CENTERS)]
    #: Whether the centers are of sparse rows. They are then stored sparse, whatever they are now.
    _sparse_input: Annotated[bool, Fitted(file="sparse_input", of_input=True)] = False
    labels_: Annotated[Array, Fitted(file="labels", large=True)]
    inertia_: Annotated[float, Fitted(file="inertia")]
    n_iter_: Annotated[int, Fitted(file="n_iter")]
    history_: Annotated[dict[str, Array], Fitted(file="history", sklearn=False, large=True)]

    @property
    def _centers(self) -> Matrix:
        """The centers as they are held, dense or CSR. Unlike `cluster_centers_`, not for edits."""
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
        # A view of the model's own array. Centers of sparse rows stay sparse until this call.
        return self._fitted.lend(self._team())

    @cluster_centers_.setter
    def cluster_centers_(self, centers: Any) -> None:
        if sparse.issparse(centers):
            self._centers = inputs.checked_csr(centers)
            self._sparse_input = True
        else:
            # `held` says that the user has this array too, so each use must look for edits.
            self._fitted = FittedCenters(unmasked_array(centers, "cluster_centers_"), held=True)

    @property
    def sparse_centers_(self) -> Matrix:
        """A copy of the centers as a CSR array, made without the dense form if that is unread."""
        self._check_fitted()
        centers = self._centers
        if sparse.issparse(centers):
            return centers.copy()
        dtype = np.promote_types(centers.dtype, np.float32)
        return compress(centers.astype(dtype, copy=False), self._team())

    def _team(self) -> Team:
        return Team(self._plain("n_threads"))

    def __dir__(self) -> list[str]:
        # scikit-learn reads every attribute to see whether it is there, which would build centers.
        names = set(object.__dir__(self)) - set(_CENTERS)
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            present = [name for name in names if hasattr(self, name)]
        if self.__sklearn_is_fitted__():
            present += _CENTERS
        return present

    def _get_fitted_attr_html(self, *args: Any, **options: Any) -> Any:
        """Let scikit-learn's display read the attributes of a copy, whose centers stay sparse."""
        shown = {name: value for name, value in vars(self).items() if name.endswith("_")}
        if self.__sklearn_is_fitted__():
            centers = self._centers
            shown["sparse_centers_" if sparse.issparse(centers) else "cluster_centers_"] = centers
        namesake = type(type(self).__name__, (BaseEstimator,), {"__doc__": type(self).__doc__})
        display = namesake()
        display.__dict__.update(shown)
        return display._get_fitted_attr_html(*args, **options)

    def __getstate__(self) -> dict[str, Any]:
        """Return the state with the centers as the parts in `_STORED_CENTERS`, and nothing lazy."""
        state = super().__getstate__()
        if inputs.is_dask(state.get("labels_")):  # their graph holds all the rows
            del state["labels_"]
        if inputs.is_dask(state.get("init")):
            state["init"] = self.init.compute()
        if fitted := state.pop("_fitted", None):
            compressed = self._sparse_input and len(fitted.shape) == 2 and fitted.dtype.char in "fd"
            state["_centers"] = self.sparse_centers_ if compressed else fitted.matrix
            exact = fitted.exact  # None unless `partial_fit` has left some, and no edit followed
            if isinstance(exact, RunningSums):
                state["_running_sums"] = exact.as_dict()
            elif exact is not None:
                state["_exact_centers"] = exact
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take over a pickled state, and put the parts in `_STORED_CENTERS` together again."""
        super().__setstate__({"max_samples": None} | state)  # older pickles have none
        if "_centers" in vars(self):
            self._centers = self.__dict__.pop("_centers")
            self._fitted.unrounded = self.__dict__.pop("_exact_centers", None)
            if sums := self.__dict__.pop("_running_sums", None):
                self._fitted.unrounded = RunningSums.from_dict(sums, self._fitted.dtype)

    def _for_predicting(self) -> Self:
        """Return a copy that later changes do not reach, with only what predicting needs."""
        check_is_fitted(self)
        centers = self.sparse_centers_ if self._sparse_input else self._centers.copy()
        # `_with` makes a shallow copy. `init` and the callbacks may be large, or fail to pickle.
        light = self._with(_fitted=FittedCenters(centers), init="random", callback=None)
        large = [name for name, field in fitted_fields(type(self)).items() if field.large]
        for name in vars(self):
            if name in large or name == "_tasks" or "_callback" in name:
                del light.__dict__[name]
        return light

    def _adapt_parameters_for_sklearn(self, parameters: dict[str, Any]) -> None:
        """In `parameters`, replace each value that scikit-learn lacks by the nearest it has."""
        if "algorithm" in parameters:
            parameters["algorithm"] = "elkan" if self.algorithm == "elkan" else "lloyd"
        is_named_start = isinstance(self.init, str) and self.init != "random"
        parameters["init"] = "k-means++" if is_named_start else as_dense(unpack_vectors(self.init))
        parameters["max_iter"] = max(self.max_iter, 1)

    def _adapt_state_for_sklearn(self, state: dict[str, Any], kind: Any) -> None:
        """Add dense centers to `state`, and the private attributes of their class `kind`."""
        centers = expand(self._centers, self._team())
        centers = np.ascontiguousarray(centers, np.promote_types(centers.dtype, np.float32))
        state.update(private_state(kind))
        state["cluster_centers_"] = centers
        state["_n_features_out"], state["n_features_in_"] = centers.shape

    def _adapt_from_sklearn(self, theirs: Any) -> None:
        """Complete this model, which has just been copied from scikit-learn's model `theirs`."""
        if self.algorithm == "lloyd":  # their default; "auto" gives the same bits sooner
            self.algorithm = "auto"

    def _origin_for_copy(self) -> Array | None:
        """Return what a copy in scikit-learn must subtract from its rows to keep enough digits.

        That is the centers' median, or None for nothing. `blur` estimates the share of labels that
        its rounding may change. Raises `ValueError` if that stays too large.
        """
        centers = self._centers
        dtype = np.promote_types(centers.dtype, np.float32)
        blur = blur_of_centers(centers, dtype)
        return choose_origin(centers, blur, dtype, can_center=not self._sparse_input)

    def _subtract_origin(self, origin: Array) -> None:
        """Turn this model into the one for rows from which `origin` is subtracted."""
        start = unpack_vectors(self.init)
        if np.ndim(start) == 2:
            self.init = np.asarray(as_dense(start)) - origin
        self._centers = self._centers - origin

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
        """Return X as a dataset.

        With `reset` the model notes the columns of X and whether it is sparse. Without it, the
        columns must be the model's. Unless `eager`, dense values are checked only when needed.
        """
        inputs.refuse_dask(type(self).__name__, X, sample_weight)
        matrix = inputs.model_matrix(self, X, reset)
        data = self._as_dataset(Piece(matrix, inputs.origin_of(X)), sample_weight, eager)
        if reset:
            self._sparse_input = sparse.issparse(matrix)
        return data

    def _as_dataset(self, piece: Piece, sample_weight: Any = None, eager: bool = False) -> Dataset:
        """Return some rows as a dataset, with the model's metric, threads and budget."""
        matrix, origin = piece
        rules = self._rules
        # `_rules` has this class's parameters, and `_plain` returns one after checking it.
        metric = self._plain("metric") if "metric" in rules else self.metric
        budget = self._plain("max_memory") if "max_memory" in rules else None
        weights = inputs.as_weights(sample_weight, matrix.shape[0])
        n_threads = self._plain("n_threads")
        return inputs.as_dataset(matrix, weights, n_threads, metric, budget, origin, eager)

    def _start_names(self) -> Any:
        """Return the names of the columns of `init`, or None if it has none."""
        if is_frame(self.init):
            return names_of(self.init)
        if isinstance(self.init, str) or callable(self.init):
            return None
        return getattr(self, "feature_names_in_", None)  # as from `from_centers`

    def _whole_piece(self, X: Any) -> Piece:
        """Return the rows of a matrix or a frame for a fit, and note their columns."""
        inputs.refuse_dask(type(self).__name__, X)
        origin = inputs.origin_of(X)
        inputs.check_start_columns(self._start_names(), origin)
        return Piece(inputs.model_matrix(self, X, reset=True), origin)

    def _checked_for_fit(self, piece: Piece, sample_weight: Any) -> Dataset:
        """Return the dataset for a fit, and note if it is sparse. Refuse rows that do not suit."""
        inputs.refuse_dask(type(self).__name__, sample_weight)
        data = self._as_dataset(piece, sample_weight, eager=True)
        inputs.check_clusterable(data, self.n_clusters)
        self._sparse_input = sparse.issparse(piece.matrix)
        return data

    def _training_data(self, X: Any, sample_weight: Any) -> Dataset:
        """Return the dataset for a fit to a matrix or a frame, and note its columns."""
        return self._checked_for_fit(self._whole_piece(X), sample_weight)

    def _fit_rows(self, data: Dataset, settings: Settings) -> None:
        """Fit a draft to checked rows that lie in one matrix, and set its fitted attributes."""
        raise NotImplementedError

    def _new_rows(self, X: Any) -> Dataset:
        """Return the dataset for a prediction. Its values are checked later, if need be."""
        self._check_fitted()
        return self._dataset(X, None, reset=False, eager=False)

    def _each_piece(self, source: Any, work: Callable[[Dataset], Result]) -> list[Result]:
        """Return `work` of each piece of a source, for a prediction."""
        self._check_fitted()
        return list(map(work, map(self._as_dataset, read_pieces(self, source, reset=False))))

    def _with_centers(self, X: Any) -> tuple[Dataset, Centers]:
        """Return new rows, and the fitted centers for distances to them."""
        data = self._new_rows(X)
        return data, self._fitted.placed(data)

    def _history(self, names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]) -> dict[str, Array]:
        """Return `history_`: a column for each of the `names`, from a tuple for each iteration."""
        columns = {name: np.array([row[at] for row in rows]) for at, name in enumerate(names)}
        return {**columns, "inertia": self._reported(columns["inertia"])}

    def _settings(self) -> Settings:
        """Return the parameters of a draft as the engine takes them.

        `n_init="auto"` means `_auto_restarts` starts for "random" and for a callable, else one.
        """
        is_named = isinstance(self.init, str)
        restarts = self.n_init
        if restarts == "auto":
            is_random = self.init == "random" if is_named else callable(self.init)
            restarts = self._auto_restarts if is_random else 1
        elif restarts != 1 and not is_named and not callable(self.init):
            warn(
                "Explicit initial center position passed: performing only one init in "
                f"{type(self).__name__} instead of n_init={self.n_init}.",
                RuntimeWarning,
            )
            restarts = 1
        return Settings(
            k=self.n_clusters,
            init=inputs.as_init(self.init),
            restarts=restarts,
            max_iter=self.max_iter,
            tol=self.tol,
            algorithm=self.algorithm,
            random_state=as_random_state(self.random_state),
        )

    def _warn_of_missing_clusters(self, sizes: Array) -> None:
        found = np.count_nonzero(sizes)
        if found < self.n_clusters:
            warn(
                f"Number of distinct clusters ({found}) found smaller than "
                f"n_clusters ({self.n_clusters}). Possibly due to duplicate points in X.",
                ConvergenceWarning,
            )

    def _keep_run(self, run: Run, idle_inertia: float) -> None:
        """Make a run the fitted state. `idle_inertia` is that of zero rows, under the cosine.

        Like the run's own inertias, one for each cluster, it is in the engine's squared distances.
        """
        self._keep(
            _fitted=FittedCenters(run.centers),
            labels_=run.labels,
            n_iter_=len(run.history),
            inertia_=self._reported(float(run.inertias.sum()) + idle_inertia),
            history_=self._history(Iteration._fields, run.history),
        )

    def _label_all(self, data: Dataset) -> Array:
        """Set `labels_` and `inertia_`, and return the clusters' sizes.

        A center that gets no rows is first moved onto a far row, if there is one.
        """
        labeling = without_empty_centers(data, label_rows(data, self._centers))
        assert labeling.labels is not None
        self._centers = labeling.centers
        self.labels_ = labeling.labels
        self.inertia_ = self._reported(float(labeling.inertias.sum()) + data.idle_inertia)
        return labeling.sizes

    def _lazily(self, method: str, X: Any, sample_weight: Any = None) -> Any:
        """Return the lazy result of "predict", "transform" or "score" for a Dask array."""
        from fleetmeans._kmeans.blocks.dask_arrays import lazily  # the "dask" extra

        return lazily(self._for_predicting(), method, X, sample_weight)

    def _reported(self, inertia: Any) -> Any:
        """Convert an inertia from the engine's squared distances: under the cosine, halve it."""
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
        X = unpack_vectors(X)
        if is_source(X):
            shape: tuple[int, ...] = (known_rows(X) or 0,)
        else:
            refuse_source(X)
            shape = (len(X),) if isinstance(X, list | tuple) else getattr(X, "shape", ())
        # A result that cannot fit in memory is refused before the fit.
        if shape and not inputs.is_dask(X):
            dtypes = np.ravel(getattr(X, "dtypes", [getattr(X, "dtype", None)]))
            is_float32 = all(str(dtype).lower() == "float32" for dtype in dtypes)
            itemsize = 4 if is_float32 or is_source(X) else 8
            check_distances_fit(shape[0], min(self._plain("n_clusters"), shape[0]), itemsize)
        return self._fit_weighted(X, sample_weight)._transform(X)

    def _all_distances(self, data: Dataset) -> Array:
        """Return the (n, k) distances from some rows to the centers."""
        return data.space.all_distances(self._fitted.placed(data))

    def _transform(self, X: Any) -> Array:
        """Return `transform(X)` as an array, whatever `set_output` has asked for."""
        if inputs.is_dask(X):
            return self._lazily("transform", X)
        if not is_source(X):
            return self._all_distances(self._new_rows(X))
        self._check_fitted()
        k = self._n_features_out
        dtype = np.promote_types(self._fitted.dtype, np.float32)
        # The pieces' distances are all held while they are joined.
        check_distances_fit(known_rows(X) or 0, k, 2 * dtype.itemsize)
        return np.concatenate([np.empty((0, k), dtype), *self._each_piece(X, self._all_distances)])

    def _label(self, data: Dataset, with_distances: bool = False) -> tuple[Array, Array]:
        """Return the labels of `predict`, and the rows' squared distances to those centers.

        Without `with_distances` the second array may be empty.
        """
        return self._fitted.label(data, with_distances)

    def predict(self, X: Any) -> Array:
        """Return the index of each row's nearest center; of equally near ones, the lowest."""
        if inputs.is_dask(X):
            return self._lazily("predict", X)
        if is_source(X):
            parts = self._each_piece(X, self._label)
            return np.concatenate([np.empty(0, np.int32), *(labels for labels, _ in parts)])
        labels, _ = self._label(self._new_rows(X))
        return labels

    def transform(self, X: Any) -> Array:
        """Return the distance from each row to each center, of shape (n_samples, n_clusters).

        It is not squared. Under the cosine metric it is 1 - cosine.
        """
        return self._transform(X)

    def nearest(self, X: Any, m: int = 1) -> tuple[Array, Array]:
        """Return each row's m nearest centers and its distances to them, the nearest first.

        Both are exact, and no matrix of all distances is made.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features), or a source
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

        def find(data: Dataset) -> tuple[Array, Array]:
            self._fitted.check(data)
            if m > self._n_features_out:
                raise ValueError(f"m={m} should be <= n_clusters={self._n_features_out}.")
            indices, squares = self._fitted.nearest(data, m)
            return indices, data.metric.from_squares(squares)

        if not is_source(X):
            return find(self._new_rows(X))
        no_rows = np.empty((0, m), np.int32), np.empty((0, m))
        indices, distances = zip(no_rows, *self._each_piece(X, find), strict=True)
        return np.concatenate(indices), np.concatenate(distances)

    def _nearest_squares(self, data: Dataset) -> Array:
        """Return each row's squared distance to its nearest center."""
        _, squares = self._fitted.label(data, with_distances=True)
        return squares

    def _inertia_of(self, squares: Array, sample_weight: Any) -> float:
        """Return the inertia of all rows, given their squared distances, which it overwrites."""
        inputs.refuse_dask(type(self).__name__, sample_weight)
        weights = inputs.as_weights(sample_weight, len(squares))
        if weights is not None:
            squares *= weights
        return self._reported(float(squares.sum()))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Return minus the inertia of X to the nearest centers."""
        if inputs.is_dask(X):
            return float(self._lazily("score", X, sample_weight).compute())
        if not is_source(X):
            return -self._inertia_of(self._nearest_squares(self._new_rows(X)), sample_weight)
        parts = self._each_piece(X, self._nearest_squares)
        if not parts:
            raise ValueError("X has no rows.")
        return -self._inertia_of(np.concatenate(parts), sample_weight)
