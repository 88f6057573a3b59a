"""Many independent problems of K-Means in one call."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fleetmeans._common.inputs import (
    as_dataset,
    as_init,
    as_matrix,
    as_weights,
    check_clusterable,
    refuse_dask,
)
from fleetmeans._common.monitor import Monitor
from fleetmeans._common.options import Algorithm, GivenInit, InitName, KMeansMetric, Restarts, Seed
from fleetmeans._common.parameters import checked
from fleetmeans._common.tables import as_numbers
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine import tuning
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import as_dense
from fleetmeans.engine.fit.kmeans import Settings, fit_kmeans
from fleetmeans.engine.fit.lloyd import Run
from fleetmeans.engine.observer import Observer
from fleetmeans.engine.runtime.memory import default_budget
from fleetmeans.engine.runtime.tasks import each_on_a_thread
from fleetmeans.engine.runtime.team import Team
from fleetmeans.engine.seed.random import seeded
from fleetmeans_kernels.runtime.jit import Array


def _as_problems(X: Any) -> Array:
    refuse_dask("k_means_batched", X)
    if isinstance(X, list | tuple):
        X = [as_numbers(one, f"problem {at} of X", keeps_sparse=False) for at, one in enumerate(X)]
        if len(shapes := {one.shape for one in X}) > 1:
            raise ValueError(f"The problems in X must all have one shape, not {sorted(shapes)}.")
    problems = np.asarray(as_numbers(X, "X"))
    if problems.ndim != 3 or not problems.size:
        raise ValueError(f"X must have the shape (problems, rows, features), not {problems.shape}.")
    return problems


def _for_each(value: Any, name: str, own: tuple[int, ...], count: int) -> Array:
    """Return an argument for each problem, which may be the same for all."""
    value = as_dense(as_numbers(value, name))
    if np.shape(value) not in ((), own, (count, *own)):
        raise ValueError(
            f"{name} has the shape {np.shape(value)}, expected {own} or {(count, *own)}."
        )
    return np.broadcast_to(value, (count, *own))


def _most_ways(problems: Array, k: int, init: Any) -> int:
    """Return how many problems to fit at once, before memory runs out or they wait for the GIL."""
    count, n, d = problems.shape
    fitting = default_budget(problems.nbytes) // (2 * (problems[0].nbytes + 40 * n))
    work = tuning.FIT_PASSES * (tuning.FLAT_PAIR(n * k, d) + tuning.FLAT_ROW(n, d))
    work += tuning.OPTIMAL_LAYER(n * k) if isinstance(init, str) and init == "optimal" else 0
    return max(min(count, fitting, 1 + int(work / tuning.FIT_PYTHON)), 1)


def fit_problems(
    model: KMeans,
    X: Any,
    sample_weight: Any,
    fit_one: Callable[[Dataset, Settings, Observer], Run],
    title: str,
) -> tuple[Array, ...]:
    """Return the centers, labels, inertias and iterations of fits with a model's parameters.

    An error names its problem by the `title` and a number.
    """
    model, init = model._draft(), model.init
    problems = _as_problems(X)
    k = model.n_clusters
    settings = model._settings(10)
    count, n, d = problems.shape
    weights = (
        None if sample_weight is None else _for_each(sample_weight, "sample_weight", (n,), count)
    )
    starts = (
        None if isinstance(init, str) or callable(init) else _for_each(init, "init", (k, d), count)
    )
    seed = (
        model.random_state
        if type(model.random_state) is int
        else settings.random_state.randint(2**31)
    )
    threads = Team(model.n_threads).size
    ways = 1 if model.verbose else min(threads, _most_ways(problems, k, model.init))
    centers = np.empty(
        (count, min(k, n), d), np.float32 if problems.dtype == np.float32 else np.float64
    )
    labels = np.empty((count, n), np.int32)
    inertias = np.empty(count)
    iterations = np.empty(count, int)
    sizes = []

    copied = 0 if problems[0].flags.c_contiguous else problems[0].nbytes
    budget = min(
        max(default_budget(problems.nbytes) // ways - copied, 0), tuning.LEAST_BUDGET // ways
    )

    def fit(at: int) -> None:
        try:
            own = None if weights is None else as_weights(weights[at], n)
            data = as_dataset(
                as_matrix(problems[at]),
                own,
                threads // ways,
                model.metric,
                budget,
            )
            check_clusterable(data, k)
            start = settings.init if starts is None else as_init(starts[at])
            run = fit_one(
                data, settings._replace(init=start, random_state=seeded(seed)), Monitor(model)
            )
        except ValueError as error:
            raise ValueError(f"{title} {at}: {error}") from None
        centers[at] = run.centers
        labels[at] = run.labels
        iterations[at] = len(run.history)
        inertias[at] = data.metric.reported(float(run.inertias.sum()) + data.idle_inertia)
        sizes.append(run.sizes)

    each_on_a_thread(fit, range(count), ways)
    model._warn_of_missing_clusters(min(sizes, key=np.count_nonzero))
    return centers, labels, inertias, iterations


def k_means_batched(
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
) -> tuple[Array, ...]:
    """Cluster many matrices of one shape, each as `k_means` would. Threads take whole problems.

    Parameters
    ----------
    X : array-like of shape (n_problems, n_samples, n_features)
        Any view will do, such as `rows.reshape(n, parts, -1).swapaxes(0, 1)`. It is never copied
        whole.
    n_clusters : int
        For each problem.
    sample_weight : array-like of shape (n_problems, n_samples) or (n_samples,), optional
        The rows' weights in each problem, or the same in all.
    init : str, callable or array, default="k-means++"
        As in `KMeans`. An array is (n_problems, n_clusters, n_features), or one start for all.
    random_state : int or RandomState, optional
        Every problem starts from the same seed: this, if it is an int.
    return_n_iter : bool, default=False
        Also return the iterations.
    n_init, max_iter, verbose, tol, copy_x, algorithm, metric, n_threads
        As in `KMeans`.

    Returns
    -------
    centers : ndarray of shape (n_problems, n_clusters, n_features)
    labels : ndarray of shape (n_problems, n_samples)
    inertias : ndarray of shape (n_problems,)
    n_iter : ndarray of shape (n_problems,)
        Only with `return_n_iter=True`.

    Examples
    --------
    >>> k_means_batched([[[0], [1], [9]], [[0], [7], [9]]], 2, init="optimal")[0][:, :, 0]
    array([[0.5, 9. ],
           [0. , 8. ]])
    """
    checked("k_means_batched", "return_n_iter", return_n_iter)
    model = KMeans(
        n_clusters,
        init=init,
        n_init=n_init,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
        random_state=random_state,
        copy_x=copy_x,
        algorithm=algorithm,
        metric=metric,
        n_threads=n_threads,
    )
    return fit_problems(model, X, sample_weight, fit_kmeans, "Problem")[: 3 + bool(return_n_iter)]
