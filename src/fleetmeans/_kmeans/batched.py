"""Many independent problems of K-Means in one call."""

from collections.abc import Callable
from typing import Any, NamedTuple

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

#: The bytes that a fit takes for each row, besides the row itself.
ROW_BYTES = 40


class Results(NamedTuple):
    """The results of all problems, one after another along the first axis."""

    centers: Array  # (problems, k, d)
    labels: Array  # (problems, n)
    inertias: Array  # (problems,), as `inertia_` would be
    iterations: Array  # (problems,): how many the best run took


def _as_problems(X: Any) -> Array:
    """Return X as an array of shape (problems, rows, features), or refuse it."""
    refuse_dask("k_means_batched", X)
    if isinstance(X, list | tuple):
        X = [as_numbers(one, f"problem {at} of X", keeps_sparse=False) for at, one in enumerate(X)]
        shapes = {problem.shape for problem in X}
        if len(shapes) > 1:
            raise ValueError(f"The problems in X must all have one shape, not {sorted(shapes)}.")
    problems = np.asarray(as_numbers(X, "X"))
    if problems.ndim != 3 or not problems.size:
        raise ValueError(f"X must have the shape (problems, rows, features), not {problems.shape}.")
    return problems


def _for_each(value: Any, name: str, shape: tuple[int, ...], count: int) -> Array:
    """Return the argument `name` as a view with an array of `shape` for each of `count` problems.

    `value` may have one such array for each problem, one for all, or be a single number.
    """
    value = as_dense(as_numbers(value, name))
    if np.shape(value) not in ((), shape, (count, *shape)):
        raise ValueError(
            f"{name} has the shape {np.shape(value)}, expected {shape} or {(count, *shape)}."
        )
    return np.broadcast_to(value, (count, *shape))


def _most_at_once(problems: Array, k: int, init: Any) -> int:
    """Return how many problems to fit at once, before memory runs out or they wait for the GIL."""
    count, n, d = problems.shape
    # A copy of each running problem, with its `ROW_BYTES`, may take half of the budget in all.
    by_memory = default_budget(problems.nbytes) // (2 * (problems[0].nbytes + ROW_BYTES * n))
    # Estimated nanoseconds in kernels: a usual fit's passes, each over all pairs and all rows.
    kernel_time = tuning.FIT_PASSES * (tuning.FLAT_PAIR(n * k, d) + tuning.FLAT_ROW(n, d))
    if isinstance(init, str) and init == "optimal":
        kernel_time += tuning.OPTIMAL_LAYER(n * k)
    # While one fit is in kernels, others can each spend their `FIT_PYTHON` nanoseconds in Python.
    by_gil = 1 + int(kernel_time / tuning.FIT_PYTHON)
    return max(min(count, by_memory, by_gil), 1)


def _budget_of_one(problems: Array, at_once: int) -> int:
    """Return the bytes for one problem's packed rows and bounds, while `at_once` are fitted."""
    copied = 0 if problems[0].flags.c_contiguous else problems[0].nbytes
    share = max(default_budget(problems.nbytes) // at_once - copied, 0)
    # Together they take no more than the default budget of one small fit.
    return min(share, tuning.LEAST_BUDGET // at_once)


def fit_problems(
    model: KMeans,
    X: Any,
    sample_weight: Any,
    fit_one: Callable[[Dataset, Settings, Observer], Run],
    title: str,
) -> Results:
    """Fit each matrix in X by the engine's function `fit_one`, with the parameters of `model`.

    `fit_one` is given a problem's rows, the settings and what prints its progress, and returns its
    best run. An error names its problem by the `title` and a number.
    """
    model = model._draft()
    problems = _as_problems(X)
    count, n, d = problems.shape
    k = model.n_clusters
    settings = model._settings()
    weights = None
    if sample_weight is not None:
        weights = _for_each(sample_weight, "sample_weight", (n,), count)
    starts = None
    if not isinstance(model.init, str) and not callable(model.init):
        starts = _for_each(model.init, "init", (k, d), count)
    seed = model.random_state
    if type(seed) is not int:
        seed = settings.random_state.randint(2**31)
    threads = Team(model.n_threads).size
    at_once = 1 if model.verbose else min(threads, _most_at_once(problems, k, model.init))
    budget = _budget_of_one(problems, at_once)
    dtype = np.float32 if problems.dtype == np.float32 else np.float64
    results = Results(
        centers=np.empty((count, min(k, n), d), dtype),  # a k beyond n is refused in `fit`
        labels=np.empty((count, n), np.int32),
        inertias=np.empty(count),
        iterations=np.empty(count, int),
    )
    sizes = []

    def fit(index: int) -> None:
        """Fit one problem, write its entries of `results`, and append its clusters' `sizes`."""
        try:
            own_weights = None if weights is None else as_weights(weights[index], n)
            matrix = as_matrix(problems[index])
            data = as_dataset(matrix, own_weights, threads // at_once, model.metric, budget)
            check_clusterable(data, k)
            start = settings.init if starts is None else as_init(starts[index])
            own_settings = settings._replace(init=start, random_state=seeded(seed))
            run = fit_one(data, own_settings, Monitor(model))
        except ValueError as error:
            raise ValueError(f"{title} {index}: {error}") from None
        # Zero rows are in no cluster under the cosine metric, for which `reported` halves the sum.
        inertia = float(run.inertias.sum()) + data.idle_inertia
        results.centers[index] = run.centers
        results.labels[index] = run.labels
        results.inertias[index] = data.metric.reported(inertia)
        results.iterations[index] = len(run.history)
        sizes.append(run.sizes)

    each_on_a_thread(fit, range(count), at_once)
    # One warning at most, for the problem with the fewest clusters that have rows.
    model._warn_of_missing_clusters(min(sizes, key=np.count_nonzero))
    return results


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
    model = KMeans._from_arguments(locals())
    centers, labels, inertias, n_iter = fit_problems(model, X, sample_weight, fit_kmeans, "Problem")
    if return_n_iter:
        return centers, labels, inertias, n_iter
    return centers, labels, inertias
