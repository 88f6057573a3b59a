"""scikit-learn's classes for ours, and giving one of them what one of ours has learned."""

import functools
import inspect
from typing import Any

import numpy as np
import sklearn.cluster
import sklearn.mixture
from scipy import sparse

from fleetmeans._common.inputs import is_dask
from fleetmeans._families.agglomerative import AgglomerativeClustering
from fleetmeans._families.dbscan import DBSCAN
from fleetmeans._families.mixture import GaussianMixture
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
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
#: What only some of scikit-learn's fits set, and no later one may inherit.
_SOMETIMES_SET = "labels_", "inertia_", "distances_", "feature_names_in_"
_SET_BY_BISECTING = "_X_mean", "_random_state"


@functools.cache
def private_state(kind: Any) -> dict[str, Any]:
    """Return what this release of scikit-learn keeps in a K-Means model, from a token fit.

    It must first be called while scikit-learn is not patched.
    """
    token = kind(1, n_init=1, random_state=0)
    inspect.unwrap(kind.fit)(token, sparse.csr_array(np.eye(2)))  # without other libraries' patches
    return {name: value for name, value in vars(token).items() if name.startswith("_")}


def _their_tree(model: BisectingKMeans, tree: Tree) -> Any:
    token = private_state(sklearn.cluster.BisectingKMeans)["_bisecting_tree"]
    leaves = as_dense(model._centers)
    centers = np.vstack([leaves, as_dense(tree.centers)]).astype(leaves.dtype)
    nodes = [type(token)(center, None, 0) for center in centers]
    for label, node in enumerate(nodes[: len(leaves)]):
        node.label = label
    for node, (left, right) in zip(nodes[len(leaves) :], tree.children, strict=True):
        node.left = nodes[left]
        node.right = nodes[right]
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
        state |= private_state(kind) | {"cluster_centers_": centers}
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
    stale = _SET_BY_BISECTING if isinstance(ours, BisectingKMeans) else ()
    for name in _SOMETIMES_SET + stale:
        vars(theirs).pop(name, None)
    vars(theirs).update(state)
