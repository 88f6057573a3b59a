"""Exact K-Means on a CPU, as a drop-in for scikit-learn's."""

from fleetmeans._functions import k_means, kmeans_plusplus
from fleetmeans._kmeans import KMeans

__version__ = "0.1.0"
__all__ = ["KMeans", "k_means", "kmeans_plusplus"]
