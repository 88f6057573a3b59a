"""Checking that the parts of a stored model are well formed, and agree."""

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
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds and value.ndim == ndim


def is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _are_centers(matrix: Any) -> bool:
    values = matrix.data[None] if sparse.issparse(matrix) else matrix
    return _is_array(values, "biuf", 2) and values.itemsize <= 8 and bool(np.isfinite(values).all())


def _are_sums(sums: dict[str, Any], centers: Any) -> bool:
    """Tell whether the stored values and the factors of a sparse stream give its centers."""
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
    gaps = scale_rows(values, factors).astype(centers.dtype) - centers
    return bool(abs(gaps).max() <= 2 * MEAN_ROUNDING * abs(centers).max())


def _is_tally(tally: dict[str, Any], sizes: set[int]) -> bool:
    counts, masses, unreviewed = Tally(**tally)
    weights = all(
        _is_array(some, "f") and np.isfinite(some).all() and (some >= 0).all()
        for some in (counts, masses)
    )
    return weights and len(counts) == len(masses) and len(counts) in sizes and is_count(unreviewed)


def _is_tree(tree: dict[str, Any], sizes: set[int], d: int) -> bool:
    children, centers = Tree(**tree)
    if not (_is_array(children, "i", 2) and _are_centers(centers)):
        return False
    k = len(children) + 1
    # Every node but the root is a child once, and an inner one comes after its parent.
    once = np.array_equal(
        np.sort(children, axis=None), np.delete(np.arange(2 * k - 1), min(k, 2 * k - 2))
    )
    shapes = k in sizes and children.shape[1] == 2 and centers.shape == (k - 1, d)
    return (
        shapes
        and once
        and bool(((children < k) | (children > np.arange(k, 2 * k - 1)[:, None])).all())
    )


def _are_indices(values: Any, end: float) -> bool:
    return (
        _is_array(values, "iu")
        and bool(((values >= 0) & (values < end)).all())
        and len(np.unique(values)) == len(values)
    )


def _is_cost(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < np.inf


def centers_shape(state: dict[str, Any], parameters: dict[str, Any]) -> tuple[int, int]:
    """Return k and d of a model with centers."""
    if not _are_centers(state["centers"]) or 0 in state["centers"].shape:
        raise ValueError("its centers are no matrix of finite numbers")
    return state["centers"].shape


def medoids_shape(state: dict[str, Any], parameters: dict[str, Any]) -> tuple[int, int]:
    """Return k and d of a model with medoids."""
    given = parameters["metric"] == "precomputed"
    k, d = (
        (len(state["medoids"]), state["n_features"]) if given else centers_shape(state, parameters)
    )
    rows = d if given else len(state["labels"]) if "labels" in state else np.inf
    if not (_are_indices(state["medoids"], rows) and len(state["medoids"]) == k > 0):
        raise ValueError("its medoids are no rows of its fit")
    return k, d


def modes_shape(state: dict[str, Any], parameters: dict[str, Any]) -> tuple[int, int]:
    """Return k and d of a model with modes and means."""
    modes = state["modes"]
    means = state["means"]
    places = state["categorical"]
    if not (
        _is_array(modes, "O", 2)
        and _are_centers(means)
        and means.dtype == np.float64
        and len(modes) == len(means) > 0
    ):
        raise ValueError("its modes and means disagree")
    d = modes.shape[1] + means.shape[1]
    if not (_are_indices(places, d) and len(places) == modes.shape[1] and _is_cost(state["gamma"])):
        raise ValueError("its categorical columns are not those of its modes")
    if "kinds" in state:
        check_kinds("the modes", places.tolist(), modes.T.tolist(), state["kinds"])
    return len(modes), d


def codebooks_shape(state: dict[str, Any], parameters: dict[str, Any]) -> tuple[int, int]:
    """Return k and d of a product quantizer."""
    books = state["codebooks"]
    if not (
        _is_array(books, "f", 3) and books.size and _are_centers(books.reshape(len(books), -1))
    ):
        raise ValueError("its codebooks are no array of finite numbers")
    return books.shape[1], books.shape[0] * books.shape[2]


#: The entries that those functions check.
_SHAPING = {"centers", "medoids", "kinds", "modes", "means", "categorical", "gamma", "codebooks"}


def check_state(state: dict[str, Any], k: int, d: int, n_clusters: int) -> None:
    """Refuse the first other entry that is malformed, or that disagrees with k and d."""
    sizes = {k, n_clusters}  # they differ if the user has replaced the centers
    checks: dict[str, Callable[[Any], object]] = {
        "exact_centers": lambda exact: (
            _are_centers(exact)
            and exact.shape == (k, d)
            and exact.dtype == np.float64
            and not (exact.astype(np.float32) != state["centers"]).sum()
        ),
        "running_sums": lambda sums: _are_sums(sums, state["centers"]),
        "sparse_input": lambda value: isinstance(value, bool),
        "labels": lambda labels: (
            _is_array(labels, "iu") and 0 <= labels.min() <= labels.max() < max(sizes)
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
        "tally": lambda tally: _is_tally(tally, sizes) and "n_steps" in state,
        "random_state": lambda value: isinstance(value, np.random.RandomState),
        "tree": lambda tree: _is_tree(tree, sizes, d),
    }
    for name, value in state.items():
        if name not in _SHAPING and not checks[name](value):
            raise ValueError(f"its {name!r} is malformed, or does not agree with its centers")
