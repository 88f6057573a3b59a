"""Saving and loading an estimator without pickle, and checking that its parts agree."""

import os
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from fleetmeans._common.parameters import checked, plain
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.hierarchical import HierarchicalKMeans
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans
from fleetmeans._storage import model_file
from fleetmeans.engine.fit.bisecting import Tree
from fleetmeans.engine.fit.minibatch_step import Tally
from fleetmeans_kernels.runtime.jit import Array

FORMAT, VERSION = "fleetmeans", 1
_ESTIMATORS = {
    kind.__name__: kind for kind in (KMeans, MiniBatchKMeans, BisectingKMeans, HierarchicalKMeans)
}
#: Each entry of the file's state, and the attribute that it is.
_STATE = {
    "centers": "_centers",
    "sparse_input": "_sparse_input",
    "labels": "labels_",
    "inertia": "inertia_",
    "n_iter": "n_iter_",
    "n_steps": "n_steps_",
    "history": "history_",
    "n_features": "n_features_in_",
    "feature_names": "feature_names_in_",
    "tally": "_tally",
    "random_state": "_random_state",
    "tree": "_tree",
}


def _is_array(value: Any, kinds: str, ndim: int = 1) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds and value.ndim == ndim


def _is_count(value: Any) -> bool:
    return type(value) is int and value >= 0


def _are_centers(matrix: Any) -> bool:
    values = matrix.data[None] if sparse.issparse(matrix) else matrix
    return _is_array(values, "biuf", 2) and values.itemsize <= 8 and bool(np.isfinite(values).all())


def _is_tally(tally: dict[str, Any], sizes: set[int]) -> bool:
    counts, masses, unreviewed = Tally(**tally)
    weights = all(
        _is_array(some, "f") and np.isfinite(some).all() and (some >= 0).all()
        for some in (counts, masses)
    )
    return weights and len(counts) == len(masses) and len(counts) in sizes and _is_count(unreviewed)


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


def _check_state(state: dict[str, Any], n_clusters: int) -> None:
    """Refuse the first entry that is malformed, or that disagrees with the centers."""
    if not _are_centers(state["centers"]) or 0 in state["centers"].shape:
        raise ValueError("its centers are no matrix of finite numbers")
    k, d = state["centers"].shape
    sizes = {k, n_clusters}  # they differ if the user has replaced the centers
    checks: dict[str, Callable[[Any], object]] = {
        "sparse_input": lambda value: isinstance(value, bool),
        "labels": lambda labels: (
            _is_array(labels, "iu") and 0 <= labels.min() <= labels.max() < max(sizes)
        ),
        "inertia": lambda value: type(value) in (int, float) and 0 <= value < np.inf,
        "n_iter": _is_count,
        "n_steps": _is_count,
        "history": lambda columns: (
            all(_is_array(some, "if") for some in columns.values())
            and len({len(some) for some in columns.values()}) == 1
        ),
        "n_features": lambda value: _is_count(value) and value == d,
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
        if name != "centers" and not checks[name](value):
            raise ValueError(f"its {name!r} is malformed, or does not agree with its centers")


def save(model: BaseKMeans, path: str | os.PathLike[str]) -> None:
    """Write a fitted estimator to a regular file, whole or not at all.

    Functions cannot be stored: a `callback` is left out, and a callable `init` with a warning. So
    are the lazy `labels_` of a fit on Dask.
    """
    name = type(model).__name__
    if _ESTIMATORS.get(name) is not type(model):
        raise ValueError(f"Only fleetmeans's {', '.join(_ESTIMATORS)} can be saved, not {name}.")
    check_is_fitted(model)
    if callable(model.init):
        warnings.warn(
            "A callable init is not saved. The loaded model has the default.", stacklevel=2
        )
    stored = model.__getstate__()
    arrays: dict[str, Array] = {}
    values = {key: checked(name, key, stored[key], model._rules) for key in model._rules}
    parameters = {key: value for key, value in values.items() if not callable(value)}
    state = {
        key: plain(stored[attribute]) for key, attribute in _STATE.items() if attribute in stored
    }
    try:
        _check_state(state, parameters["n_clusters"])
    except ValueError as error:
        raise ValueError(f"This model cannot be saved, since {error}.") from None
    header = {
        "format": FORMAT,
        "version": VERSION,
        "estimator": name,
        "parameters": model_file.encode(parameters, "parameters", arrays),
        "state": model_file.encode(state, "state", arrays),
    }
    model_file.write(path, header, arrays)


def _build(header: dict[str, Any], arrays: dict[str, Array]) -> BaseKMeans:
    model = _ESTIMATORS[header["estimator"]](**model_file.decode(header["parameters"], arrays))
    for name in model._rules:
        model._plain(name)
    _check_state(state := model_file.decode(header["state"], arrays), model.n_clusters)
    if "sha256" in header and header["sha256"] != model_file.digest(header, arrays):
        raise ValueError("its contents have changed since it was saved")
    model.__setstate__({_STATE[name]: value for name, value in state.items()} | {"_version": 1})
    return model


def load(path: str | os.PathLike[str]) -> BaseKMeans:
    """Read an estimator that `save` wrote, or raise `ValueError`. Nothing in the file is run."""
    with open(path, "rb") as file:
        try:
            header, arrays = model_file.read(file)
            if (
                header["format"] != FORMAT
                or not _is_count(header["version"])
                or not header["version"]
            ):
                raise ValueError("it names another format")
            if header["version"] <= VERSION:
                return _build(header, arrays)
        except MemoryError:
            raise
        except Exception as error:  # damage can take any path through zipfile, NumPy and SciPy
            raise ValueError(
                f"{path} is not a fleetmeans model, or is cut or damaged: {error}"
            ) from error
    raise ValueError(
        f"{path} has format version {header['version']}; this reads {VERSION}. Upgrade fleetmeans."
    )
