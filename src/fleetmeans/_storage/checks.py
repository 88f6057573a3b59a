"""Checking that the entries in the state of a model file are well formed, and agree.

A *state* maps the file's names for the fitted attributes to their values. k is the number of
centers, and d that of features. The `..._shape` functions all take the model's `parameters`, so
that they are called alike. Of NumPy's `dtype.kind`, "b" is bool, "iuf" are real numbers, "O" is
objects and "U" text.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans._families.records import check_kinds
from fleetmeans.engine.data.matrices import scale_rows
from fleetmeans.engine.fit.bisecting import Tree
from fleetmeans.engine.fit.minibatch_step import Tally
from fleetmeans.engine.update.sparse_running import MOST_GROWTH
from fleetmeans_kernels.distance.reference import MEAN_ROUNDING


def _is_array(value: Any, kinds: str, ndim: int = 1) -> bool:
    """Tell whether a value is an array of `ndim` axes whose `dtype.kind` is among `kinds`."""
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds and value.ndim == ndim


def is_count(value: Any) -> bool:
    """Tell whether a value is an int of at least zero."""
    return type(value) is int and value >= 0


def _are_centers(matrix: Any) -> bool:
    """Tell whether a value is a dense or sparse matrix of finite real numbers."""
    values = matrix.data[None] if sparse.issparse(matrix) else matrix
    return _is_array(values, "biuf", 2) and values.itemsize <= 8 and bool(np.isfinite(values).all())


def _are_sums(sums: dict[str, Any], centers: Any) -> bool:
    """Tell whether the stored values and the factors of a sparse stream give its centers.

    Center j is row j of "values" times its factor, which is within a factor of `MOST_GROWTH` of
    one. "largest" is the largest magnitude in the stream's rows.
    """
    values = sums["values"]
    factors = sums["factors"]
    if not (sparse.issparse(values) and _are_centers(values) and _is_array(factors, "f")):
        return False
    if values.shape != centers.shape or values.dtype != np.float64:
        return False
    if len(factors) != values.shape[0] or not 0 <= sums["largest"] < np.inf:
        return False
    if not ((factors >= 1 / MOST_GROWTH) & (factors <= MOST_GROWTH)).all():
        return False
    # The differences may be two roundings of a mean, each of the relative size `MEAN_ROUNDING`.
    gaps = scale_rows(values, factors).astype(centers.dtype) - centers
    return bool(abs(gaps).max() <= 2 * MEAN_ROUNDING * abs(centers).max())


def _is_tally(tally: dict[str, Any], allowed_ks: set[int]) -> bool:
    """Tell whether a dict has the fields of a `Tally` for one of these numbers of centers.

    Those are two weights for each mini-batch center, and the rows since the last review.
    """
    counts, masses, unreviewed = Tally(**tally)
    are_weights = all(
        _is_array(some, "f") and np.isfinite(some).all() and (some >= 0).all()
        for some in (counts, masses)
    )
    return (
        are_weights
        and len(counts) == len(masses)
        and len(counts) in allowed_ks
        and is_count(unreviewed)
    )


def _is_tree(tree: dict[str, Any], allowed_ks: set[int], d: int) -> bool:
    """Tell whether a dict has the fields of a `Tree` with one of these numbers of leaves.

    Nodes 0 to k - 1 are the leaves. Row i of `children` and of `centers` is for the node k + i.
    """
    children, centers = Tree(**tree)
    if not (_is_array(children, "i", 2) and _are_centers(centers)):
        return False
    k = len(children) + 1
    if k not in allowed_ks or children.shape[1] != 2 or centers.shape != (k - 1, d):
        return False
    nodes = np.arange(2 * k - 1)
    root = k if k > 1 else 0
    each_is_a_child_once = np.array_equal(np.sort(children, axis=None), np.delete(nodes, root))
    # An inner node comes after its parent, so no descent runs in a circle.
    is_leaf_or_later = (children < k) | (children > nodes[k:, None])
    return each_is_a_child_once and bool(is_leaf_or_later.all())


def _are_indices(values: Any, end: float) -> bool:
    """Tell whether a value is an array of different integers from zero to below `end`."""
    return (
        _is_array(values, "iu")
        and bool(((values >= 0) & (values < end)).all())
        and len(np.unique(values)) == len(values)
    )


def _is_cost(value: Any) -> bool:
    """Tell whether a value is a finite number of at least zero."""
    return type(value) in (int, float) and 0 <= value < np.inf


def centers_shape(state: dict[str, Any], parameters: dict[str, Any]) -> tuple[int, int]:
    """Return k and d for the state of a model with centers, or refuse it."""
    if not _are_centers(state["centers"]) or 0 in state["centers"].shape:
        raise ValueError("its centers are no matrix of finite numbers")
    return state["centers"].shape


def medoids_shape(state: dict[str, Any], parameters: dict[str, Any]) -> tuple[int, int]:
    """Return k and d for the state of a model with medoids, or refuse it.

    "medoids" has the numbers of the fit's rows that are the centers.
    """
    if parameters["metric"] == "precomputed":  # X had a column for each row
        k = len(state["medoids"])
        d = state["n_features"]
        rows = d
    else:
        k, d = centers_shape(state, parameters)
        rows = len(state["labels"]) if "labels" in state else np.inf
    if not (_are_indices(state["medoids"], rows) and len(state["medoids"]) == k > 0):
        raise ValueError("its medoids are no rows of its fit")
    return k, d


def modes_shape(state: dict[str, Any], parameters: dict[str, Any]) -> tuple[int, int]:
    """Return k and d for the state of a model with modes and means, or refuse it.

    A center has "modes" in the columns that "categorical" lists, and "means" in all others. "gamma"
    is the cost of a differing category.
    """
    modes = state["modes"]
    means = state["means"]
    categorical = state["categorical"]
    if not (
        _is_array(modes, "O", 2)
        and _are_centers(means)
        and means.dtype == np.float64
        and len(modes) == len(means) > 0
    ):
        raise ValueError("its modes and means disagree")
    d = modes.shape[1] + means.shape[1]
    if not (
        _are_indices(categorical, d)
        and len(categorical) == modes.shape[1]
        and _is_cost(state["gamma"])
    ):
        raise ValueError("its categorical columns are not those of its modes")
    if "kinds" in state:
        # "kinds" says in words what each categorical column held, such as "numbers and text".
        check_kinds("the modes", categorical.tolist(), modes.T.tolist(), state["kinds"])
    return len(modes), d


def codebooks_shape(state: dict[str, Any], parameters: dict[str, Any]) -> tuple[int, int]:
    """Return k and d for the state of a product quantizer, or refuse it."""
    books = state["codebooks"]
    if not (
        _is_array(books, "f", 3) and books.size and _are_centers(books.reshape(len(books), -1))
    ):
        raise ValueError("its codebooks are no array of finite numbers")
    # The axes are the subspaces, the k centers, and the features of one subspace.
    return books.shape[1], books.shape[0] * books.shape[2]


#: The entries that the `..._shape` functions check.
_SHAPING = {"centers", "medoids", "kinds", "modes", "means", "categorical", "gamma", "codebooks"}


def check_state(state: dict[str, Any], k: int, d: int, n_clusters: int) -> None:
    """Refuse an entry outside `_SHAPING` that is malformed, or that disagrees with k and d."""
    allowed_ks = {k, n_clusters}  # they differ if the user has replaced the centers
    checks: dict[str, Callable[[Any], object]] = {
        # A stream's float64 centers, of which "centers" are the float32 rounding.
        "exact_centers": lambda exact: (
            _are_centers(exact)
            and exact.shape == (k, d)
            and exact.dtype == np.float64
            and not (exact.astype(np.float32) != state["centers"]).sum()
        ),
        "running_sums": lambda sums: _are_sums(sums, state["centers"]),
        "sparse_input": lambda value: isinstance(value, bool),
        "labels": lambda labels: (
            _is_array(labels, "iu") and 0 <= labels.min() <= labels.max() < max(allowed_ks)
        ),
        "inertia": _is_cost,
        "costs": lambda costs: _is_array(costs, "f"),
        "n_iter": is_count,
        "n_steps": is_count,
        "history": lambda columns: (
            all(_is_array(some, "if") for some in columns.values())
            and len({len(some) for some in columns.values()}) == 1
        ),
        "n_features": lambda value: is_count(value) and value == d,
        "feature_names": lambda names: (
            _is_array(names, "OU")
            and len(names) == d
            and all(isinstance(name, str) for name in names)
        ),
        "tally": lambda tally: _is_tally(tally, allowed_ks) and "n_steps" in state,
        "random_state": lambda value: isinstance(value, np.random.RandomState),
        "tree": lambda tree: _is_tree(tree, allowed_ks, d),
    }
    for name, value in state.items():
        if name not in _SHAPING and not checks[name](value):
            raise ValueError(f"its {name!r} is malformed, or does not agree with its centers")
