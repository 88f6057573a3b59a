"""The scores of Calinski and Harabasz and of Davies and Bouldin, in time linear in the rows.

`numbered` renumbers any labels from 0 to k - 1. A *scatter* is the weighted sum of some rows'
squared distances from their mean, and a cluster's *radius* is its rows' mean distance from theirs.
"""

from typing import Any

import numpy as np

from fleetmeans._analysis.silhouette import numbered
from fleetmeans._common.inputs import read_rows, refuse_dask
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.distance.distances import distance_slabs
from fleetmeans.engine.spaces.reading import read_dataset
from fleetmeans.engine.update.means import PlainMeans, mean_and_scatter


def calinski_harabasz_of(data: Dataset, labels: Any) -> float:
    """Return `calinski_harabasz_score` for a dataset without weights."""
    numbers, k = numbered(labels, data.n)
    means, scatters = PlainMeans(data, k).of(numbers)
    sizes = np.bincount(numbers).astype(np.float64)
    # The scatter of the means, each of which weighs as much as its cluster.
    _, between = mean_and_scatter(read_dataset(means, sizes, data.team))
    within = scatters.sum()
    # `mean_rounding` is the squared distance by which rounding may have moved each mean.
    # What `within` may come to by rounding alone, when each row is on its mean.
    rounding = sizes @ data.space.place(means).mean_rounding()
    return float(between * (data.n - k) / (within * (k - 1))) if within > rounding else 1.0


def davies_bouldin_of(data: Dataset, labels: Any) -> float:
    """Return `davies_bouldin_score` for a dataset without weights."""
    numbers, k = numbered(labels, data.n)
    means, _ = PlainMeans(data, k).of(numbers)
    squares = data.space.own_distances(data.space.place(means), numbers)  # from each row's own mean
    radii = np.bincount(numbers, np.sqrt(squares)) / np.bincount(numbers)
    worst = np.empty(k)
    points = read_dataset(means, None, data.team)
    # `gaps` has the distances, not squared, from the means `rows` to all means.
    for rows, gaps in distance_slabs(points, points.space.place(means)):
        gaps = np.where(gaps > 0, gaps, np.inf)  # no cluster is compared with one of the same mean
        worst[rows] = ((radii[rows, None] + radii) / gaps).max(axis=1)
    return float(worst.mean())


def calinski_harabasz_score(X: Any, labels: Any) -> float:
    """Return the variance between clusters over that within them. Higher is better.

    If there is none within them, the score is one, as in scikit-learn.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows. scikit-learn's function of this name takes only dense ones.
    labels : array-like of shape (n_samples,)
        Each row's cluster.
    """
    refuse_dask("calinski_harabasz_score", labels)
    return calinski_harabasz_of(read_rows("calinski_harabasz_score", X), labels)


def davies_bouldin_score(X: Any, labels: Any) -> float:
    """Return the mean over clusters of their worst ratio of radii to distance. Lower is better.

    For two clusters, that ratio is the sum of their radii over the distance between their means.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows. scikit-learn's function of this name takes only dense ones.
    labels : array-like of shape (n_samples,)
        Each row's cluster.
    """
    refuse_dask("davies_bouldin_score", labels)
    return davies_bouldin_of(read_rows("davies_bouldin_score", X), labels)
