"""Exact K-Means on a CPU, as a drop-in for scikit-learn's."""

import importlib
from typing import TYPE_CHECKING, Any

from fleetmeans._analysis.choose import choose_k
from fleetmeans._analysis.describe import describe_clusters
from fleetmeans._analysis.silhouette import silhouette_samples, silhouette_score
from fleetmeans._analysis.sweeps import KSweep, MixtureSweep
from fleetmeans._analysis.terms import hashed_names, top_terms
from fleetmeans._common.monitor import FitState
from fleetmeans._kmeans.batched import k_means_batched
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.functions import k_means, kmeans_plusplus
from fleetmeans._kmeans.hierarchical import HierarchicalKMeans
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans
from fleetmeans._kmeans.predictor import Predictor
from fleetmeans._kmeans.quantizer import ProductQuantizer
from fleetmeans._storage.storage import load, save

if TYPE_CHECKING:
    from fleetmeans._families.agglomerative import AgglomerativeClustering, linkage
    from fleetmeans._families.dbscan import DBSCAN
    from fleetmeans._families.mixture import GaussianMixture

__version__ = "0.1.0"
__all__ = [
    "DBSCAN",
    "AgglomerativeClustering",
    "BisectingKMeans",
    "FitState",
    "GaussianMixture",
    "HierarchicalKMeans",
    "KMeans",
    "KSweep",
    "MiniBatchKMeans",
    "MixtureSweep",
    "Predictor",
    "ProductQuantizer",
    "choose_k",
    "describe_clusters",
    "hashed_names",
    "k_means",
    "k_means_batched",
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
    "AgglomerativeClustering": "_families.agglomerative",
    "linkage": "_families.agglomerative",
    "DBSCAN": "_families.dbscan",
    "GaussianMixture": "_families.mixture",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'fleetmeans' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fleetmeans.{_LAZY[name]}"), name)
