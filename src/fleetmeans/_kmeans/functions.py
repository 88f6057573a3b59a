"""The function forms of K-Means and of its seeding."""

import functools
from typing import Any

from fleetmeans._common.inputs import check_clusterable, read_rows
from fleetmeans._common.options import Algorithm, GivenInit, InitName, KMeansMetric, Restarts, Seed
from fleetmeans._common.parameters import as_random_state, checked
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine.data.matrices import as_dense
from fleetmeans_kernels.runtime.jit import Array


def k_means(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    init: InitName | GivenInit = "k-means++",
    n_init: Restarts = "auto",
    max_iter: int = 300,
    verbose: int = False,
    tol: float = 1e-4,
    random_state: Seed = None,
    copy_x: bool = True,
    algorithm: Algorithm = "auto",
    return_n_iter: bool = False,
    metric: KMeansMetric = "euclidean",
    n_threads: int | None = None,
) -> tuple[Any, ...]:
    """Cluster some rows with `KMeans`, and return the result.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    sample_weight : array-like of shape (n_samples,), optional
        A weight of zero leaves a row out.
    return_n_iter : bool, default=False
        Also return the iterations.
    n_clusters, init, n_init, max_iter, verbose, tol, random_state, copy_x, algorithm
        As in `KMeans`.
    metric, n_threads
        As in `KMeans`.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    labels : ndarray of shape (n_samples,)
    inertia : float
    n_iter : int
        Only with `return_n_iter=True`.
    """
    checked("k_means", "return_n_iter", return_n_iter)
    model = KMeans._from_arguments(locals()).fit(X, sample_weight=sample_weight)
    result = model.cluster_centers_, model.labels_, model.inertia_
    return (*result, model.n_iter_) if return_n_iter else result


def kmeans_plusplus(
    X: Any,
    n_clusters: int,
    *,
    sample_weight: Any = None,
    x_squared_norms: Any = None,
    random_state: Seed = None,
    n_local_trials: int | None = None,
    metric: KMeansMetric = "euclidean",
    n_threads: int | None = None,
) -> tuple[Array, Array]:
    """Pick starting centers by greedy k-means++.

    From the same seed these are the rows that scikit-learn picks on the float64 copy of X.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
        The rows.
    n_clusters : int
        How many to pick.
    sample_weight : array-like of shape (n_samples,), optional
        A row of weight zero is never picked.
    x_squared_norms : array-like of shape (n_samples,), optional
        Accepted for compatibility. Only its length is looked at.
    random_state : int or RandomState, optional
        For the draws.
    n_local_trials : int, optional
        Candidates for each center; by default `2 + int(log(n_clusters))`.
    metric, n_threads
        As in `KMeans`. Under the cosine metric the centers are the rows scaled to length one.

    Returns
    -------
    centers : ndarray of shape (n_clusters, n_features)
    indices : ndarray of shape (n_clusters,)
        The rows of X that the centers are.
    """
    check = functools.partial(checked, "kmeans_plusplus")
    k = check("n_clusters", n_clusters)
    trials = check("n_local_trials", n_local_trials)
    random_state = as_random_state(check("random_state", random_state))
    n_threads = check("n_threads", n_threads)
    metric = check("metric", metric)
    data = read_rows("kmeans_plusplus", X, sample_weight, n_threads, metric)
    check_clusterable(data, k)
    if x_squared_norms is not None and len(x_squared_norms) != data.n:
        raise ValueError(
            f"The length of x_squared_norms {len(x_squared_norms)} should be equal to the length "
            f"of n_samples {data.n}."
        )
    # `picks` are row numbers, and `take` copies those rows. Under the cosine metric it also scales
    # the copies to length one.
    picks = data.space.seeding(k, trials).pick(random_state)
    return as_dense(data.take(picks)), picks
