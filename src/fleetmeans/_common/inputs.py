"""From what users pass to what the engine takes."""

import functools
import sys
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from fleetmeans._common.sources import refuse_source
from fleetmeans._common.tables import (
    as_numbers,
    batch_as_table,
    check_column_order,
    is_frame,
    names_of,
)
from fleetmeans.engine.data.checks import SMALLEST, Origin, check_no_huge_offset
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.layout import INPUT
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.data.metric import COSINE, EUCLIDEAN
from fleetmeans.engine.fit.nested import nested_fit
from fleetmeans.engine.runtime.buffers import c_ordered
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.seed.start import Init
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans_kernels.runtime.jit import Array

#: The types that the kernels read without a copy. scikit-learn converts all others to the first.
_READ_IN_PLACE: list[Any] = [
    np.float64,
    np.float32,
    np.float16,
    np.bool_,
    *map(np.dtype, "bBhHiIqQ"),  # the signed and unsigned integers
]
_READ_AS_IT_IS = frozenset(map(np.dtype, _READ_IN_PLACE))
_CSR = sparse.csr_array, sparse.csr_matrix
#: For scikit-learn's checks. Finiteness and the order are left to the layout, which has threads.
ARRAY_CHECKS: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": _READ_IN_PLACE,
    "ensure_all_finite": False,
}
#: The greatest weight. It keeps weighted sums of squared distances finite.
HEAVIEST = 1e30
#: Lighter positive weights are raised to this, or their squares and ratios would leave float64.
LIGHTEST = 1e-100
#: Some weight must reach this, so that raising others to `LIGHTEST` shows in no sum.
LEAST_HEAVIEST = 1e-80
#: The bytes that a fit needs at least for each value of the centers: the value, its sum and copies.
CENTER_BYTES = 20

#: The names of the metrics that square the differences of rows.
_SQUARING = "euclidean", "l2", "sqeuclidean"
#: The engine's metric for each name that `as_dataset` takes.
_ENGINE_METRICS = {
    **dict.fromkeys(_SQUARING, EUCLIDEAN),
    "cosine": COSINE,
    # For these the caller measures distances itself, and only needs the rows to stay unscaled.
    "manhattan": EUCLIDEAN,
    "haversine": EUCLIDEAN,
    "precomputed": EUCLIDEAN,
}


def is_dask(value: Any) -> bool:
    """Tell whether a value is a Dask collection, without importing Dask."""
    # xarray's types always have the method, which gives None for values in memory.
    return hasattr(type(value), "__dask_graph__") and value.__dask_graph__() is not None


def refuse_dask(owner: str, *values: Any) -> None:
    """Refuse Dask collections, which NumPy would quietly gather. The message names `owner`."""
    if any(map(is_dask, values)):
        raise ValueError(
            f"{owner} does not run on Dask collections in this call. Only KMeans takes a Dask "
            "array, as X of fit, predict, transform and score. Call `.compute()` first if the data "
            "fits in memory."
        )


def _is_bare(X: Any) -> bool:
    """Tell whether X is an ndarray or a CSR matrix, and of no subclass."""
    return type(X) is np.ndarray or type(X) in _CSR


def as_matrix(X: Any, name: str = "X", **checks: Any) -> Matrix:
    """Return an array or a CSR matrix of numbers, which by default need not be finite.

    Messages call X `name`. `checks` are for scikit-learn's `check_array`.
    """
    if not checks and _is_bare(X) and X.ndim == 2 and X.dtype in _READ_AS_IT_IS and all(X.shape):
        return X  # scikit-learn's checks take 50 us
    refuse_source(X)
    checks = ARRAY_CHECKS | checks
    numbers = as_numbers(X, name, keeps_sparse=bool(checks["accept_sparse"]))
    return check_array(numbers, input_name=name, **checks)


def model_matrix(model: Any, X: Any, reset: bool, **checks: Any) -> Matrix:
    """Return `as_matrix(X, **checks)` for an estimator.

    With `reset`, the number and the names of the columns are written to the model. Without it, they
    must be those that the model has.
    """
    state = vars(model)
    if _is_bare(X) and "feature_names_in_" not in state:
        matrix = as_matrix(X, **checks)
        if reset or state.get("n_features_in_") == matrix.shape[1]:
            state["n_features_in_"] = matrix.shape[1]
            return matrix
    elif is_frame(X):  # its names first, since a wrong column may be why values are wrong
        validate_data(model, batch_as_table(X), reset=reset, skip_check_array=True)
        return as_matrix(X, **checks)
    else:
        matrix = as_matrix(X, **checks)
    return validate_data(model, matrix, reset=reset, skip_check_array=True)


def origin_of(X: Any, name: str = "X") -> Origin:
    """Return what messages call the argument `name` and, for a data frame, its columns."""
    return Origin(f"Input {name}", functools.partial(names_of, X) if is_frame(X) else None)


def check_heaviest(most: float) -> None:
    """Refuse weights whose largest, `most`, is zero or too small."""
    if most == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if most < LEAST_HEAVIEST:
        raise ValueError(
            f"The largest value in sample_weight is {most:.3g}, below the limit of "
            f"{LEAST_HEAVIEST:g}: rescale the weights."
        )


def as_weights(sample_weight: Any, n: int, whole: bool = True) -> Array | None:
    """Return checked float64 weights for n rows, or None if all are one.

    With `whole=False` the rows are one block of X, whose weights may all be zero or tiny.
    """
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n, sample_weight)
    weights: Array = sample_weight
    if not (
        type(weights) is np.ndarray and weights.dtype == np.float64 and np.isfinite(weights.sum())
    ):
        weights = check_array(
            as_numbers(weights, "sample_weight"),
            dtype=np.float64,
            ensure_2d=False,
            input_name="sample_weight",
        )
    if weights.shape != (n,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n,)}.")
    least = weights.min()
    most = weights.max()
    if least < 0:
        raise ValueError("Negative values in data passed to `sample_weight`.")
    if most > HEAVIEST:
        raise ValueError(f"sample_weight has a value of {most:.3g}; the limit is {HEAVIEST:g}.")
    if whole:
        check_heaviest(most)
    if least < LIGHTEST:
        too_light = (weights > 0) & (weights < LIGHTEST)
        if too_light.any():
            return np.where(too_light, LIGHTEST, weights)
    return None if least == most == 1 else c_ordered(weights)


def as_dataset(
    matrix: Matrix,
    weights: Array | None,
    n_threads: int | None,
    metric: str = "euclidean",
    budget: int | None = None,
    origin: Origin = INPUT,
    eager: bool = True,
) -> Dataset:
    """Return the engine's dataset for the results of `as_matrix` and `as_weights`.

    `metric` is a name in `_ENGINE_METRICS`, `budget` is `max_memory` in bytes (None for the
    default), and `origin` names the matrix in messages. Values that are not finite or too large are
    refused. Unless `eager`, dense ones are checked only when the engine needs their range.
    """
    if metric not in _ENGINE_METRICS:
        raise ValueError(f"Unknown metric {metric!r}. Known are {', '.join(_ENGINE_METRICS)}.")
    if budget is not None:
        budget = min(budget, sys.maxsize // 2)
    team = Team(n_threads)
    data = read_dataset(matrix, weights, team, _ENGINE_METRICS[metric], budget, origin, eager)
    if eager and sparse.issparse(matrix) and metric in _SQUARING:
        # Sparse rows cannot be centered, so one huge constant column would drown all the others.
        check_no_huge_offset(data.layout.matrix, data.layout.largest, origin)
    return data


def check_values(matrix: Matrix, n_threads: int | None, origin: Origin) -> None:
    """Refuse a matrix with values that are not finite or too large, or with bad indices."""
    read_dataset(matrix, None, Team(n_threads), budget=0, origin=origin)


def check_start_columns(start_names: Any, origin: Origin) -> None:
    """Refuse rows whose named columns are those of the start, `start_names`, in another order."""
    if start_names is not None and origin.columns is not None:
        check_column_order(start_names, origin.columns())


def read_rows(
    owner: str,
    X: Any,
    sample_weight: Any = None,
    n_threads: int | None = None,
    metric: str = "euclidean",
    name: str = "X",
) -> Dataset:
    """Return the dataset for X. Messages call it the argument `name` of the function `owner`."""
    refuse_dask(owner, X, sample_weight)
    matrix = as_matrix(X, name)
    weights = as_weights(sample_weight, matrix.shape[0])
    return as_dataset(matrix, weights, n_threads, metric, origin=origin_of(X, name))


def check_clusterable(data: Dataset, k: int) -> None:
    """Refuse rows that cannot be split into k clusters, or whose centers exceed the free memory."""
    if data.n < k:
        raise ValueError(f"n_samples={data.n} should be >= n_clusters={k}.")
    if not data.members:  # the rows of positive weight, which no zero row is under the cosine
        raise ValueError(
            "X has no row with both a positive weight and a direction, which metric='cosine' needs."
        )
    # Sparse centers follow the rows' entries, of which an average row has `width`.
    values = min(k * data.d, data.n * data.width)
    check_fits(values * CENTER_BYTES, f"{k:,} centers of {data.d:,} features, with their sums,")
    check_range(data.layout.largest)


def check_range(largest: float) -> None:
    """Refuse rows whose `largest` magnitude is so small that squared distances underflow."""
    if 0 < largest < SMALLEST:
        raise ValueError(
            f"The largest value in X has size {largest:.3g}. Squared distances underflow "
            f"below {SMALLEST:g}: rescale the data."
        )


def as_start(centers: Any, data: Dataset, k: int) -> Matrix:
    """Return k starting centers in the type `data.dtype`, or refuse their shape.

    The engine checks their values.
    """
    start = as_matrix(centers, "init")
    problem = f"The shape of the initial centers {start.shape} does not match the number of"
    if start.shape[0] != k:
        raise ValueError(f"{problem} clusters {k}.")
    if start.shape[1] != data.d:
        raise ValueError(f"{problem} features of the data {data.d}.")
    if sparse.issparse(start):
        start = checked_csr(start)
    return start.astype(data.dtype, copy=False)


def as_init(init: Any) -> Init:
    """Return `init` as the engine takes it: a name, or a function that gives centers.

    A matrix, a user's callable and "hierarchical" become functions. Other names stay as they are.
    """

    def start(data: Dataset, k: int, random_state: np.random.RandomState) -> Matrix:
        if not callable(init):
            return as_start(init, data, k)
        # An empty `subset` means all rows of the matrix, which the callable then gets uncopied.
        whole = not data.rows.subset.size and data.layout.matrix.dtype == data.dtype
        rows = data.layout.matrix if whole else data.take(np.arange(data.n))
        return as_start(init(rows, k, random_state=random_state), data, k)

    def nested(data: Dataset, k: int, random_state: np.random.RandomState) -> Matrix:
        """Return the centers from small fits within groups of the rows."""
        return nested_fit(data, k, random_state).centers

    if not isinstance(init, str):
        return start
    return nested if init == "hierarchical" else init


def checked_csr(matrix: Matrix) -> Matrix:
    """Return a CSR copy of sparse centers, with valid indices and no duplicate entries."""
    result = sparse.csr_array(matrix, copy=True)
    result.check_format(full_check=True)
    result.sum_duplicates()
    return result
