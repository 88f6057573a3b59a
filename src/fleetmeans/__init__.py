"""Exact K-Means on a CPU, as a drop-in for scikit-learn's."""

import importlib
from typing import TYPE_CHECKING, Any

from fleetmeans._common.monitor import FitState as FitState
from fleetmeans._common.public import _new  # noqa: F401 (pickles name it)
from fleetmeans._common.sources import Chunks as Chunks
from fleetmeans._kmeans.bisecting import BisectingKMeans as BisectingKMeans
from fleetmeans._kmeans.functions import k_means as k_means
from fleetmeans._kmeans.functions import kmeans_plusplus as kmeans_plusplus
from fleetmeans._kmeans.kmeans import KMeans as KMeans
from fleetmeans._kmeans.minibatch import MiniBatchKMeans as MiniBatchKMeans
from fleetmeans._kmeans.predictor import Predictor as Predictor

__version__ = "0.3.0"

#: Each public name, and its module. One that is not imported above is imported on first use, so
#: that users of K-Means do not wait for it.
_PUBLIC = {
    "AgglomerativeClustering": "_families.agglomerative",
    "BisectingKMeans": "_kmeans.bisecting",
    "Chunks": "_common.sources",
    "DBSCAN": "_families.dbscan",
    "FitState": "_common.monitor",
    "GaussianMixture": "_families.mixture",
    "HierarchicalKMeans": "_kmeans.hierarchical",
    "KMeans": "_kmeans.kmeans",
    "KMeansConstrained": "_families.constrained",
    "KMedoids": "_families.medoids",
    "KModes": "_families.modes",
    "KPrototypes": "_families.modes",
    "KSweep": "_analysis.sweeps",
    "MiniBatchKMeans": "_kmeans.minibatch",
    "MixtureSweep": "_analysis.sweeps",
    "Parquet": "_sources.parquet",
    "Predictor": "_kmeans.predictor",
    "ProductQuantizer": "_kmeans.quantizer",
    "ScoreSweep": "_analysis.sweeps",
    "calinski_harabasz_score": "_analysis.scores",
    "choose_k": "_analysis.choose",
    "davies_bouldin_score": "_analysis.scores",
    "describe_clusters": "_analysis.describe",
    "hashed_names": "_analysis.terms",
    "k_means": "_kmeans.functions",
    "k_means_batched": "_kmeans.batched",
    "kmeans_plusplus": "_kmeans.functions",
    "label": "_storage.labeling",
    "linkage": "_families.agglomerative",
    "load": "_storage.storage",
    "patch_sklearn": "_ecosystem.patch",
    "save": "_storage.storage",
    "silhouette_samples": "_analysis.silhouette",
    "silhouette_score": "_analysis.silhouette",
    "to_sklearn": "_ecosystem.convert",
    "top_terms": "_analysis.terms",
    "unpatch_sklearn": "_ecosystem.patch",
}
#: What IPython looks for on `%load_ext` and `%unload_ext`.
_IPYTHON_HOOKS = {
    "load_ipython_extension": "_ecosystem.patch",
    "unload_ipython_extension": "_ecosystem.patch",
}

if TYPE_CHECKING:  # type checkers and editors read only import statements
    from fleetmeans._analysis.choose import choose_k as choose_k
    from fleetmeans._analysis.describe import describe_clusters as describe_clusters
    from fleetmeans._analysis.scores import calinski_harabasz_score as calinski_harabasz_score
    from fleetmeans._analysis.scores import davies_bouldin_score as davies_bouldin_score
    from fleetmeans._analysis.silhouette import silhouette_samples as silhouette_samples
    from fleetmeans._analysis.silhouette import silhouette_score as silhouette_score
    from fleetmeans._analysis.sweeps import KSweep as KSweep
    from fleetmeans._analysis.sweeps import MixtureSweep as MixtureSweep
    from fleetmeans._analysis.sweeps import ScoreSweep as ScoreSweep
    from fleetmeans._analysis.terms import hashed_names as hashed_names
    from fleetmeans._analysis.terms import top_terms as top_terms
    from fleetmeans._ecosystem.convert import to_sklearn as to_sklearn
    from fleetmeans._ecosystem.patch import patch_sklearn as patch_sklearn
    from fleetmeans._ecosystem.patch import unpatch_sklearn as unpatch_sklearn
    from fleetmeans._families.agglomerative import (
        AgglomerativeClustering as AgglomerativeClustering,
    )
    from fleetmeans._families.agglomerative import linkage as linkage
    from fleetmeans._families.constrained import KMeansConstrained as KMeansConstrained
    from fleetmeans._families.dbscan import DBSCAN as DBSCAN
    from fleetmeans._families.medoids import KMedoids as KMedoids
    from fleetmeans._families.mixture import GaussianMixture as GaussianMixture
    from fleetmeans._families.modes import KModes as KModes
    from fleetmeans._families.modes import KPrototypes as KPrototypes
    from fleetmeans._kmeans.batched import k_means_batched as k_means_batched
    from fleetmeans._kmeans.hierarchical import HierarchicalKMeans as HierarchicalKMeans
    from fleetmeans._kmeans.quantizer import ProductQuantizer as ProductQuantizer
    from fleetmeans._sources.parquet import Parquet as Parquet
    from fleetmeans._storage.labeling import label as label
    from fleetmeans._storage.storage import load as load
    from fleetmeans._storage.storage import save as save
else:  # given `__getattr__`, a type checker would accept any name
    __all__ = list(_PUBLIC)

    def __getattr__(name: str) -> Any:
        module = _PUBLIC.get(name) or _IPYTHON_HOOKS.get(name)
        if module is None:
            raise AttributeError(f"module 'fleetmeans' has no attribute {name!r}")
        value = getattr(importlib.import_module(f"fleetmeans.{module}"), name)
        globals()[name] = value
        return value


def __dir__() -> list[str]:
    return list(_PUBLIC)
