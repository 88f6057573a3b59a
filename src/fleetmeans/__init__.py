"""Exact K-Means on a CPU, as a drop-in for scikit-learn's."""

import importlib
from typing import TYPE_CHECKING, Any

from fleetmeans._common.monitor import FitState
from fleetmeans._common.public import _new  # noqa: F401 (pickles name it)
from fleetmeans._common.sources import Chunks
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.functions import k_means, kmeans_plusplus
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans
from fleetmeans._kmeans.predictor import Predictor

__version__ = "0.3.0"

# These are imported on first use, so that users of K-Means do not wait for them.
_LAZY = {
    "_analysis.choose": "choose_k",
    "_analysis.describe": "describe_clusters",
    "_analysis.scores": "calinski_harabasz_score davies_bouldin_score",
    "_analysis.silhouette": "silhouette_samples silhouette_score",
    "_analysis.sweeps": "KSweep MixtureSweep ScoreSweep",
    "_analysis.terms": "hashed_names top_terms",
    "_ecosystem.convert": "to_sklearn",
    "_ecosystem.patch": "patch_sklearn unpatch_sklearn "
    "load_ipython_extension unload_ipython_extension",
    "_families.agglomerative": "AgglomerativeClustering linkage",
    "_families.constrained": "KMeansConstrained",
    "_families.medoids": "KMedoids",
    "_families.modes": "KModes KPrototypes",
    "_families.dbscan": "DBSCAN",
    "_families.mixture": "GaussianMixture",
    "_kmeans.batched": "k_means_batched",
    "_kmeans.hierarchical": "HierarchicalKMeans",
    "_kmeans.quantizer": "ProductQuantizer",
    "_storage.storage": "load save",
}
if TYPE_CHECKING:
    from fleetmeans._analysis.choose import choose_k
    from fleetmeans._analysis.describe import describe_clusters
    from fleetmeans._analysis.scores import calinski_harabasz_score, davies_bouldin_score
    from fleetmeans._analysis.silhouette import silhouette_samples, silhouette_score
    from fleetmeans._analysis.sweeps import KSweep, MixtureSweep, ScoreSweep
    from fleetmeans._analysis.terms import hashed_names, top_terms
    from fleetmeans._ecosystem.convert import to_sklearn
    from fleetmeans._ecosystem.patch import patch_sklearn, unpatch_sklearn
    from fleetmeans._families.agglomerative import AgglomerativeClustering, linkage
    from fleetmeans._families.constrained import KMeansConstrained
    from fleetmeans._families.dbscan import DBSCAN
    from fleetmeans._families.medoids import KMedoids
    from fleetmeans._families.mixture import GaussianMixture
    from fleetmeans._families.modes import KModes, KPrototypes
    from fleetmeans._kmeans.batched import k_means_batched
    from fleetmeans._kmeans.hierarchical import HierarchicalKMeans
    from fleetmeans._kmeans.quantizer import ProductQuantizer
    from fleetmeans._storage.storage import load, save
else:  # a type checker would accept any name

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names.split():
                globals()[name] = getattr(importlib.import_module(f"fleetmeans.{module}"), name)
                return globals()[name]
        raise AttributeError(f"module 'fleetmeans' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


__all__ = [
    "DBSCAN",
    "AgglomerativeClustering",
    "BisectingKMeans",
    "Chunks",
    "FitState",
    "GaussianMixture",
    "HierarchicalKMeans",
    "KMeans",
    "KMeansConstrained",
    "KMedoids",
    "KModes",
    "KPrototypes",
    "KSweep",
    "MiniBatchKMeans",
    "MixtureSweep",
    "Predictor",
    "ProductQuantizer",
    "ScoreSweep",
    "calinski_harabasz_score",
    "choose_k",
    "davies_bouldin_score",
    "describe_clusters",
    "hashed_names",
    "k_means",
    "k_means_batched",
    "kmeans_plusplus",
    "linkage",
    "load",
    "patch_sklearn",
    "save",
    "silhouette_samples",
    "silhouette_score",
    "to_sklearn",
    "top_terms",
    "unpatch_sklearn",
]
