"""Exact K-Means on a CPU, as a drop-in for scikit-learn's."""

import importlib
from typing import TYPE_CHECKING, Any

from fleetmeans._bisecting import BisectingKMeans
from fleetmeans._choose import KSweep, MixtureSweep, choose_k
from fleetmeans._describe import describe_clusters
from fleetmeans._functions import k_means, kmeans_plusplus
from fleetmeans._kmeans import KMeans
from fleetmeans._minibatch import MiniBatchKMeans
from fleetmeans._monitor import FitState
from fleetmeans._predictor import Predictor
from fleetmeans._silhouette import silhouette_samples, silhouette_score
from fleetmeans._storage import load, save
from fleetmeans._terms import top_terms

if TYPE_CHECKING:
    from fleetmeans._agglomerative import AgglomerativeClustering, linkage
    from fleetmeans._dbscan import DBSCAN
    from fleetmeans._mixture import GaussianMixture

__version__ = "0.1.0"
__all__ = [
    "DBSCAN",
    "AgglomerativeClustering",
    "BisectingKMeans",
    "FitState",
    "GaussianMixture",
    "KMeans",
    "KSweep",
    "MiniBatchKMeans",
    "MixtureSweep",
    "Predictor",
    "choose_k",
    "describe_clusters",
    "k_means",
    "kmeans_plusplus",
    "linkage",
    "load",
    "save",
    "silhouette_samples",
    "silhouette_score",
    "top_terms",
]


# Imported on first use, so that users of K-Means do not wait for them.
_LAZY = {
    "AgglomerativeClustering": "_agglomerative",
    "linkage": "_agglomerative",
    "DBSCAN": "_dbscan",
    "GaussianMixture": "_mixture",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fleetmeans' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fleetmeans.{_LAZY[name]}"), name)
