"""Turning our models into scikit-learn's."""

import copy
import functools
import inspect
from contextvars import copy_context
from typing import Any

import numpy as np
import sklearn.cluster
import sklearn.mixture
from scipy import sparse
from sklearn.pipeline import Pipeline

from fleetmeans._common.estimator import converter
from fleetmeans._common.inputs import is_dask
from fleetmeans._families.agglomerative import AgglomerativeClustering
from fleetmeans._families.dbscan import DBSCAN
from fleetmeans._families.mixture import GaussianMixture
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.hierarchical import HierarchicalKMeans
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans
from fleetmeans.engine.data.matrices import as_dense, expand
from fleetmeans.engine.fit.bisecting import Tree
from fleetmeans.engine.fit.minibatch_step import Tally

#: Each drop-in, and the class that it stands for.
COUNTERPARTS: dict[Any, Any] = {
    KMeans: sklearn.cluster.KMeans,
    MiniBatchKMeans: sklearn.cluster.MiniBatchKMeans,
    BisectingKMeans: sklearn.cluster.BisectingKMeans,
    DBSCAN: sklearn.cluster.DBSCAN,
    AgglomerativeClustering: sklearn.cluster.AgglomerativeClustering,
    GaussianMixture: sklearn.mixture.GaussianMixture,
}
_ONLY_OURS = "history_", "linkage_matrix_"


@functools.cache
def _private_state(kind: Any) -> dict[str, Any]:
    """Return what this release of scikit-learn keeps in a K-Means model, from a token fit."""
    token = kind(1, n_init=1, random_state=0)
    inspect.unwrap(kind.fit)(token, sparse.csr_array(np.eye(2)))  # its own, under a patch too
    return {name: value for name, value in vars(token).items() if name.startswith("_")}


def _their_tree(model: BisectingKMeans, tree: Tree) -> Any:
    token = _private_state(sklearn.cluster.BisectingKMeans)["_bisecting_tree"]
    leaves = as_dense(model._centers)
    centers = np.vstack([leaves, as_dense(tree.centers)]).astype(leaves.dtype)
    nodes = [type(token)(center, None, 0) for center in centers]
    for label, node in enumerate(nodes[: len(leaves)]):
        node.label = label
    for node, (left, right) in zip(nodes[len(leaves) :], tree.children, strict=True):
        node.left, node.right = nodes[left], nodes[right]
    return nodes[len(leaves) % len(nodes)]


def copy_fitted(ours: Any, theirs: Any) -> None:
    """Replace what one of scikit-learn's models has learned with what one of ours has."""
    state = {
        name: value
        for name, value in vars(ours).items()
        if name.endswith("_") and name not in _ONLY_OURS and not is_dask(value)
    }
    if isinstance(ours, BaseKMeans):
        kind = next(one for one in COUNTERPARTS.values() if one in type(theirs).__mro__)
        centers = expand(ours._centers, ours._team())
        centers = np.ascontiguousarray(centers, np.promote_types(centers.dtype, np.float32))
        state |= _private_state(kind) | {"cluster_centers_": centers}
        state["_n_features_out"], state["n_features_in_"] = centers.shape
        if kind is sklearn.cluster.MiniBatchKMeans:  # for `partial_fit` to go on
            tally = getattr(ours, "_tally", Tally.empty(len(centers))._asdict())
            state |= {
                "_counts": tally["counts"].astype(centers.dtype),
                "_batch_size": ours.get_params()["batch_size"],
                "_n_since_last_reassign": tally["unreviewed"],
            }
        if isinstance(ours, BisectingKMeans) and (tree := ours._current_tree()):
            state["_bisecting_tree"] = _their_tree(ours, tree)
        state.pop("_random_state", None)
        if hasattr(ours, "_random_state"):
            state["_random_state"] = ours._random_state
        if kind is not sklearn.cluster.MiniBatchKMeans:
            state.pop("n_steps_", None)
    if isinstance(ours, AgglomerativeClustering):
        state["_n_features_out"] = ours.n_clusters_
        if not ours.compute_distances and ours.distance_threshold is None:
            del state["distances_"]
    for name in "labels_", "inertia_", "distances_", "feature_names_in_":
        vars(theirs).pop(name, None)
    vars(theirs).update(state)


def _is_fitted(model: Any) -> bool:
    return any(name.endswith("_") or name == "_fitted" for name in vars(model))


def convert_model(model: Any, kind: Any) -> Any:
    """Return a model as one of a class of scikit-learn's, which shares nothing with it."""
    model, theirs = copy.deepcopy(model), kind()
    shared = {name: getattr(model, name) for name in theirs.get_params() if name in vars(model)}
    if isinstance(model, BaseKMeans):
        if "algorithm" in shared:
            shared["algorithm"] = "elkan" if model.algorithm == "elkan" else "lloyd"
        is_ours = isinstance(model.init, str) and model.init != "random"
        shared["init"] = "k-means++" if is_ours else as_dense(model.init)
        shared["max_iter"] = max(model.max_iter, 1)
    theirs.set_params(**shared)
    if _is_fitted(model):
        copy_fitted(model, theirs)
    if output := getattr(model, "_sklearn_output_config", None):
        theirs.set_output(**output)
    return theirs


def to_sklearn(x: Any) -> Any:
    """Return a copy in which every fleetmeans estimator is scikit-learn's, and runs without us.

    Parameters
    ----------
    x : estimator
        A drop-in or a `HierarchicalKMeans`, or anything that holds some, such as a `Pipeline` or a
        search. A model with `metric="cosine"` keeps its labels but gets Euclidean distances, so it
        may only be `x` itself or its last step.

    Examples
    --------
    >>> type(to_sklearn(KMeans(2).fit([[0.0], [1.0], [9.0]])))
    <class 'sklearn.cluster._kmeans.KMeans'>
    """
    last = x
    while isinstance(last, Pipeline):
        last = last[-1]

    def convert(model: Any) -> Any:
        kind = (COUNTERPARTS | {HierarchicalKMeans: sklearn.cluster.KMeans}).get(type(model))
        if kind is None:
            raise ValueError(f"scikit-learn has no counterpart of {type(model).__name__}.")
        if isinstance(model, BaseKMeans) and model.metric == "cosine" and model is not last:
            raise ValueError(
                "scikit-learn's K-Means has no cosine distances to pass on. Convert a model with "
                "metric='cosine' on its own, or as the last step of a Pipeline."
            )
        edited = (
            isinstance(model, BisectingKMeans) and _is_fitted(model) and not model._current_tree()
        )
        return convert_model(model, sklearn.cluster.KMeans if edited else kind)

    (context := copy_context()).run(converter.set, convert)
    return context.run(copy.deepcopy, x)
