"""Exact K-Means on a CPU, as a drop-in for scikit-learn's."""

from fleetmeans._bisecting import BisectingKMeans
from fleetmeans._choose import KSweep, choose_k
from fleetmeans._describe import describe_clusters
from fleetmeans._functions import k_means, kmeans_plusplus
from fleetmeans._kmeans import KMeans
from fleetmeans._minibatch import MiniBatchKMeans
from fleetmeans._monitor import FitState
from fleetmeans._predictor import Predictor
from fleetmeans._silhouette import silhouette_samples, silhouette_score
from fleetmeans._storage import load, save
from fleetmeans._terms import top_terms

__version__ = "0.1.0"
__all__ = [
    "BisectingKMeans",
    "FitState",
    "KMeans",
    "KSweep",
    "MiniBatchKMeans",
    "Predictor",
    "choose_k",
    "describe_clusters",
    "k_means",
    "kmeans_plusplus",
    "load",
    "save",
    "silhouette_samples",
    "silhouette_score",
    "top_terms",
]
