"""From what users pass to what the engine takes."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fleetmeans.engine.data.dataset import SMALLEST, Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.runtime.memory import check_fits
from fleetmeans.engine.runtime.team import Team
from fleetmeans_kernels.runtime.jit import Array

_READ_IN_PLACE = [np.float64, np.float32, np.float16, np.bool_, *map(np.dtype, "bBhHiIqQ")]
#: For scikit-learn's checks. Finiteness and the order are left to `Dataset`, which has threads.
ARRAY_CHECKS: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": _READ_IN_PLACE,
    "ensure_all_finite": False,
}
#: Up to this many values, a float64 copy of integers costs less than compiling for their type.
CONVERTED_VALUES = 1 << 21
#: Keeps weighted sums of squared distances finite.
HEAVIEST = 1e30
#: Lighter positive weights are raised to LIGHTEST, or their squares and ratios would leave float64.
#: That shows in no sum, since some weight must reach LEAST_TOP.
LIGHTEST, LEAST_TOP = 1e-100, 1e-80
#: The least that a fit needs for each value of the centers: the value, its sum and copies.
CENTER_BYTES = 20


def check_heaviest(most: float) -> None:
    """Refuse weights of which this is the largest, if they are too light."""
    if most == 0:
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if most < LEAST_TOP:
        raise ValueError(
            f"The largest value in sample_weight is {most:.3g}, below the limit of {LEAST_TOP:g}: "
            "rescale the weights."
        )


def as_weights(sample_weight: Any, n: int, whole: bool = True) -> Array | None:
    """Return float64 weights, or None if all are one. Only the `whole` must have a heavy one."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, Real):
        sample_weight = np.full(n, sample_weight)
    weights: Array = check_array(
        sample_weight, dtype=np.float64, order="C", ensure_2d=False, input_name="sample_weight"
    )
    if weights.shape != (n,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n,)}.")
    least, most = weights.min(), weights.max()
    if least < 0:
        raise ValueError("Negative values in data passed to `sample_weight`.")
    if most > HEAVIEST:
        raise ValueError(f"sample_weight has a value of {most:.3g}; the limit is {HEAVIEST:g}.")
    if whole:
        check_heaviest(most)
    if least < LIGHTEST and (light := (weights > 0) & (weights < LIGHTEST)).any():
        return np.where(light, LIGHTEST, weights)
    return None if least == most == 1 else weights


def as_dataset(
    X: Matrix,
    sample_weight: Any,
    n_threads: int | None,
    metric: str = "euclidean",
    max_memory: int | None = None,
    whole: bool = True,
) -> Dataset:
    """Return the dataset for a matrix that has passed `ARRAY_CHECKS`: all rows, or a block."""
    if X.dtype not in (np.float32, np.float64) and X.size <= CONVERTED_VALUES:
        # SciPy's astype would sort the caller's indices.
        X = (
            type(X)((X.data.astype(float), X.indices, X.indptr), X.shape)
            if sparse.issparse(X)
            else X.astype(float)
        )
    weights = as_weights(sample_weight, X.shape[0], whole)
    return Dataset(X, weights, Team(n_threads), metric == "cosine", max_memory)


def check_clusterable(data: Dataset, k: int) -> None:
    """Refuse rows that cannot be split into k clusters."""
    if data.n < k:
        raise ValueError(f"n_samples={data.n} should be >= n_clusters={k}.")
    if not data.members:
        raise ValueError(
            "X has no row with both a positive weight and a direction, which metric='cosine' needs."
        )
    places = min(k * data.d, data.n * data.width)  # sparse centers follow the rows' entries
    check_fits(places * CENTER_BYTES, f"{k:,} centers of {data.d:,} features, with their sums,")
    check_range(data.largest)


def check_range(largest: float) -> None:
    """Refuse rows that are too small to tell apart."""
    if 0 < largest < SMALLEST:
        raise ValueError(
            f"The largest value in X has size {largest:.3g}. Squared distances underflow "
            f"below {SMALLEST:g}: rescale the data."
        )


def as_start(centers: Any, data: Dataset, k: int) -> Matrix:
    """Return starting centers of the right shape and type. The engine checks their values."""
    start = check_array(
        centers,
        accept_sparse="csr",
        dtype=data.dtype,
        order="C",
        ensure_all_finite=False,
        input_name="init",
    )
    problem = f"The shape of the initial centers {start.shape} does not match the number of"
    if start.shape[0] != k:
        raise ValueError(f"{problem} clusters {k}.")
    if start.shape[1] != data.d:
        raise ValueError(f"{problem} features of the data {data.d}.")
    return checked_csr(start) if sparse.issparse(start) else start


def checked_csr(matrix: Matrix) -> Matrix:
    """Return a copy of sparse centers that the kernels can trust."""
    copy = sparse.csr_array(matrix, copy=True)
    copy.check_format(full_check=True)
    copy.sum_duplicates()
    return copy


def is_dask(value: Any) -> bool:
    """Tell whether a value is a Dask collection, without importing Dask."""
    return hasattr(value, "__dask_graph__")


def refuse_dask(owner: str, *values: Any) -> None:
    """Refuse Dask collections, which NumPy would quietly gather."""
    if any(map(is_dask, values)):
        raise ValueError(
            f"{owner} does not run on Dask collections; only KMeans does, with a Dask array as X. "
            "Call `.compute()` first if the data fits in memory."
        )


def read_rows(
    owner: str,
    X: Any,
    sample_weight: Any = None,
    n_threads: int | None = None,
    metric: str = "euclidean",
) -> Dataset:
    """Return the dataset for the X of a function."""
    refuse_dask(owner, X, sample_weight)
    return as_dataset(
        check_array(X, input_name="X", **ARRAY_CHECKS), sample_weight, n_threads, metric
    )
