"""Choosing the number of clusters.

A row's *silhouette* is (b - a) / max(a, b), for its mean distance a to the rest of its cluster and
the least b to another cluster. `points_of` returns X as numeric rows, with the name of the metric
in which their distances are the model's own.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, overload

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import has_fit_parameter

from fleetmeans._analysis.clustering import points_of
from fleetmeans._analysis.scores import calinski_harabasz_of, davies_bouldin_of
from fleetmeans._analysis.silhouette import rows_of, silhouette_samples, silhouettes_of
from fleetmeans._analysis.sweeps import KSweep, MixtureSweep, Model, ScoreSweep
from fleetmeans._common.inputs import as_matrix, as_weights, read_rows
from fleetmeans._common.options import Criterion, Seed
from fleetmeans._common.parameters import checked
from fleetmeans._common.progress import Bar
from fleetmeans._common.sources import refuse_source
from fleetmeans._common.vectors import unpack_vectors
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine.data.metric import COSINE
from fleetmeans_kernels.runtime.jit import Array

#: A sample has at least this many rows of each cluster, or all rows of a smaller one.
LEAST_SAMPLED = 16
_SCORES = {"calinski_harabasz": calinski_harabasz_of, "davies_bouldin": davies_bouldin_of}
Score = Literal["calinski_harabasz", "davies_bouldin"]


class _Fits(NamedTuple):
    """How to fit a model for each k, and how to score it."""

    fit: Callable[[int], Any]  # takes k
    rows: Array  # the indices of the rows of positive weight
    is_quadratic: bool  # whether silhouettes take time quadratic in the rows
    #: Takes a model, the indices of some rows and their labels. Returns those rows' silhouettes.
    silhouettes: Callable[[Any, Array, Array], Array]


def _weighted_rows(weights: Array | None, n: int) -> Array:
    """Return the indices of those of n rows that have a positive weight."""
    return np.arange(n) if weights is None else np.flatnonzero(weights)


def _kmeans_fits(X: Any, most: int, sample_weight: Any, parameters: dict[str, Any]) -> _Fits:
    """Return how to fit `KMeans` for each k up to `most`. All fits share the checked rows.

    A draft is a copy with checked parameters. `_with` copies it again, and `_fit_rows` fits that
    copy.
    """
    template = KMeans(most, **parameters)._draft()
    data = template._training_data(X, sample_weight)

    def fit(k: int) -> KMeans:
        model = template._with(n_clusters=k)
        model._fit_rows(data, model._settings())
        return model

    def silhouettes(_model: Any, rows: Array, labels: Array) -> Array:
        return silhouettes_of(data.select(rows), labels, data.metric.name)

    return _Fits(
        fit,
        rows=_weighted_rows(data.weights, data.n),
        is_quadratic=data.metric is not COSINE,
        silhouettes=silhouettes,
    )


def _other_fits(estimator: Any, X: Any, sample_weight: Any, parameters: dict[str, Any]) -> _Fits:
    """Return how to fit clones of `estimator`, whose silhouettes are in its own distance.

    Those `parameters` that its `fit` takes go there, and are removed from the dictionary.
    """
    name = type(estimator).__name__
    n = np.shape(X)[0]
    if "n_clusters" not in estimator.get_params():
        raise ValueError(
            f"The estimator must have n_clusters, and {name} has none. Of a Pipeline, pass the "
            "last step and the transformed rows. For mixtures, use criterion='bic'."
        )
    for_fit = {
        key: parameters.pop(key) for key in list(parameters) if has_fit_parameter(estimator, key)
    }
    if sample_weight is not None:
        if not has_fit_parameter(estimator, "sample_weight"):
            raise ValueError(f"{name} takes no sample_weight.")
        for_fit["sample_weight"] = sample_weight
    if "random_state" not in estimator.get_params():
        parameters.pop("random_state", None)
    metric = parameters.get("metric", getattr(estimator, "metric", None))

    def fit(k: int) -> Any:
        return clone(estimator).set_params(n_clusters=k, **parameters).fit(X, **for_fit)

    def silhouettes(model: Any, rows: Array, labels: Array) -> Array:
        points, metric = points_of(model, X)
        # Of precomputed distances, `rows_of` takes the same columns too.
        points = rows_of(as_matrix(points), rows, metric)
        return silhouette_samples(points, labels, metric=metric)

    return _Fits(
        fit,
        rows=_weighted_rows(as_weights(sample_weight, n), n),
        # `KModes` and `KPrototypes` have `_as_points`. Their distances are squared Euclidean ones,
        # whose sums follow from the clusters' means, as those of cosine distances do.
        is_quadratic=metric != "cosine" and not hasattr(estimator, "_as_points"),
        silhouettes=silhouettes,
    )


def _can_be_scored(labels: Array) -> bool:
    """Tell whether there are at least two clusters, and fewer clusters than rows."""
    return 1 < int(np.count_nonzero(np.bincount(labels))) < len(labels)


def _mean_silhouette(fits: _Fits, model: Any, drawn: Array) -> float:
    """Return the mean silhouette of a model's rows, or NaN if it is not defined.

    It is estimated from those of `fits.rows` that `drawn` flags, and from more rows of clusters
    that have too few among them. Each cluster counts by its whole size.
    """
    labels = model.labels_[fits.rows]
    if not _can_be_scored(labels):
        return np.nan
    sizes = np.bincount(labels)
    drawn = drawn.copy()
    counts = np.bincount(labels[drawn], minlength=len(sizes))
    for j in np.flatnonzero(counts < np.minimum(sizes, LEAST_SAMPLED)):
        members = np.flatnonzero(labels == j)
        drawn[members[:: max(len(members) // LEAST_SAMPLED, 1)]] = True
    labels = labels[drawn]
    values = fits.silhouettes(model, fits.rows[drawn], labels)
    return float(np.average(values, weights=sizes[labels] / np.bincount(labels)[labels]))


def _with_bar(ks: list[int], progress: bool) -> Iterator[int]:
    """Yield each k and, with `progress`, count them in a bar."""
    with Bar(progress) as bar:
        bar.stage("Values of k", len(ks))
        for k in ks:
            yield k
            bar.advance()


def _sweep_silhouettes(fits: _Fits, ks: Iterable[int], size: int | None, seed: Any) -> KSweep[Any]:
    """Fit for each k. Silhouettes that take quadratic time are of `size` rows, drawn by `seed`."""
    n = len(fits.rows)
    if fits.is_quadratic and size is not None and n > size:
        drawn = np.zeros(n, bool)
        drawn[check_random_state(seed).choice(n, size, replace=False)] = True
    else:
        drawn = np.ones(n, bool)
        size = None
    models = {}
    scores = []
    for k in ks:
        models[k] = fits.fit(k)
        scores.append(_mean_silhouette(fits, models[k], drawn))
    inertias = np.array([getattr(model, "inertia_", np.nan) for model in models.values()])
    return KSweep(np.array(list(models)), inertias, np.array(scores), models, size)


def _sweep_scores(fits: _Fits, ks: Iterable[int], criterion: str, X: Any) -> ScoreSweep[Any]:
    """Fit for each k, and score by one of `_SCORES`.

    Those are Euclidean whatever the models' metric is. Under the cosine they are of the directions.
    """
    models = {k: fits.fit(k) for k in ks}
    points, metric = points_of(models[min(models)], X)
    if metric == "precomputed":
        raise ValueError(f"criterion={criterion!r} needs rows, and not precomputed distances.")
    if metric == "cosine":
        data = read_rows("choose_k", points, metric="cosine").select(fits.rows).directions()
    else:
        data = read_rows("choose_k", points).select(fits.rows)
    scores = []
    for model in models.values():
        labels = model.labels_[fits.rows]
        scores.append(_SCORES[criterion](data, labels) if _can_be_scored(labels) else np.nan)
    return ScoreSweep(np.array(list(models)), np.array(scores), criterion, models)


def _sweep_mixtures(X: Any, ks: Iterable[int], criterion: str, **parameters: Any) -> MixtureSweep:
    """Fit a Gaussian mixture for each k, and score it by "bic" or "aic"."""
    from fleetmeans._families.mixture import GaussianMixture  # not needed for K-Means

    models = {k: GaussianMixture(k, **parameters).fit(X) for k in ks}
    scores = [getattr(model, criterion)(X) for model in models.values()]
    return MixtureSweep(np.array(list(models)), np.array(scores), criterion, models)


@overload
def choose_k(
    X: Any,
    ks: Iterable[int],
    *,
    criterion: Literal["silhouette"] = ...,
    estimator: None = ...,
    **options: Any,
) -> KSweep[KMeans]: ...
@overload
def choose_k(
    X: Any,
    ks: Iterable[int],
    *,
    criterion: Literal["silhouette"] = ...,
    estimator: Model,
    **options: Any,
) -> KSweep[Model]: ...
@overload
def choose_k(
    X: Any, ks: Iterable[int], *, criterion: Score, estimator: None = ..., **options: Any
) -> ScoreSweep[KMeans]: ...
@overload
def choose_k(
    X: Any, ks: Iterable[int], *, criterion: Score, estimator: Model, **options: Any
) -> ScoreSweep[Model]: ...
@overload
def choose_k(
    X: Any, ks: Iterable[int], *, criterion: Literal["bic", "aic"], **options: Any
) -> MixtureSweep: ...
def choose_k(
    X: Any,
    ks: Iterable[int],
    *,
    criterion: Criterion = "silhouette",
    estimator: Any = None,
    sample_weight: Any = None,
    sample_size: int | None = 10_000,
    random_state: Seed = None,
    progress: bool = False,
    **parameters: Any,
) -> KSweep[Any] | ScoreSweep[Any]:
    """Fit a model for each k, and return their scores.

    Parameters
    ----------
    X : data frame, or dense or sparse matrix
        The rows.
    ks : iterable of int
        The numbers of clusters to try. k=1 may be among them, for the elbow of the inertia.
    criterion : str, default="silhouette"
        "silhouette" gives a `KSweep`, with the inertias too. "calinski_harabasz" and
        "davies_bouldin" take linear time, and give a `ScoreSweep`. "bic" and "aic" fit
        `GaussianMixture` instead, and give a `MixtureSweep`.
    estimator : estimator, optional
        One with `n_clusters` to fit in place of `KMeans`, such as
        `KMedoids(metric="manhattan")` or `KModes()`.
    sample_weight : array-like, optional
        Weighs the fits. The scores are unweighted, and of the rows with positive weight.
    sample_size : int or None, default=10_000
        Euclidean silhouettes take quadratic time, so beyond this many rows they are of one sample,
        the same for every k but for some rows of each cluster that it would miss. Under
        `metric="cosine"`, and for `KModes` and `KPrototypes`, they are always of all rows.
    random_state : int or RandomState, optional
        For the fits and for that sample.
    progress : bool, default=False
        Show a tqdm bar.
    **parameters
        For the estimator, or for its `fit` as `categorical` is.
    """
    check = functools.partial(checked, "choose_k")
    ks = sorted({check("n_clusters", k) for k in ks})
    if not ks:
        raise ValueError("ks is empty.")
    sample_size = check("sample_size", sample_size)
    seed = check("random_state", random_state)
    each_k = _with_bar(ks, check("progress", progress))
    if seed is not None:
        parameters["random_state"] = seed
    refuse_source(X)
    X = unpack_vectors(X)
    if check("criterion", criterion) in ("bic", "aic"):
        if sample_weight is not None or estimator is not None:
            raise ValueError("BIC and AIC fit GaussianMixture, with no sample_weight or estimator.")
        return _sweep_mixtures(X, each_k, criterion, **parameters)
    if estimator is None and parameters.get("max_samples") is not None:
        estimator = KMeans()  # each fit then draws its sample
    if estimator is None:
        fits = _kmeans_fits(X, ks[-1], sample_weight, parameters)
    else:
        fits = _other_fits(estimator, X, sample_weight, parameters)
    if criterion == "silhouette":
        return _sweep_silhouettes(fits, each_k, sample_size, seed)
    return _sweep_scores(fits, each_k, criterion, X)
