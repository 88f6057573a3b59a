"""Choosing the number of clusters."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fleetmeans._analysis.silhouette import silhouettes_of
from fleetmeans._analysis.sweeps import KSweep, MixtureSweep
from fleetmeans._common.parameters import checked
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans.engine.data.dataset import Dataset
from fleetmeans_kernels.runtime.jit import Array

#: Rows that a sample has of each cluster at least, or all that it has.
LEAST_SAMPLED = 16


def _mean_silhouette(data: Dataset, rows: Array, labels: Array, drawn: Array) -> float:
    """Return the mean silhouette of some rows, estimated from the `drawn` ones, or NaN."""
    sizes, drawn = np.bincount(labels), drawn.copy()
    if not 1 < np.count_nonzero(sizes) < len(rows):
        return np.nan
    counts = np.bincount(labels[drawn], minlength=len(sizes))
    for j in np.flatnonzero(counts < np.minimum(sizes, LEAST_SAMPLED)):
        members = np.flatnonzero(labels == j)
        drawn[members[:: max(len(members) // LEAST_SAMPLED, 1)]] = True
    labels = labels[drawn]
    values = silhouettes_of(data.select(rows[drawn]), labels, data.metric.name)
    return float(np.average(values, weights=sizes[labels] / np.bincount(labels)[labels]))


def _sweep_mixtures(X: Any, ks: list[int], criterion: str, **parameters: Any) -> MixtureSweep:
    from fleetmeans._families.mixture import GaussianMixture  # not needed for K-Means

    models = {k: GaussianMixture(k, **parameters).fit(X) for k in ks}
    scores = [getattr(model, criterion)(X) for model in models.values()]
    return MixtureSweep(np.array(ks), np.array(scores), criterion, models)


def choose_k(
    X: Any,
    ks: Iterable[int],
    *,
    criterion: str = "silhouette",
    sample_weight: Any = None,
    sample_size: int | None = 10_000,
    random_state: Any = None,
    **parameters: Any,
) -> Any:
    """Fit `KMeans` for each k, and return a `KSweep` of the inertias and the silhouettes.

    Parameters
    ----------
    X : dense or sparse matrix
    ks : iterable of int
        One may be among them, for the elbow.
    criterion : "silhouette", "bic" or "aic"
        The last two fit `GaussianMixture` instead, and return a `MixtureSweep`.
    sample_weight : array-like, optional
        Weighs the fits. The silhouettes are unweighted, and of the rows with positive weight.
    sample_size : int or None, default=10_000
        Euclidean silhouettes take quadratic time, so beyond this many rows they are of one sample,
        the same for every k but for some rows of each cluster that it would miss. Under
        `metric="cosine"` they are always of all rows.
    random_state : int or RandomState, optional
    **parameters
        For the estimator.
    """
    ks = sorted({checked("choose_k", "n_clusters", k) for k in ks})
    if not ks:
        raise ValueError("ks is empty.")
    sample_size = checked("choose_k", "sample_size", sample_size)
    if checked("choose_k", "criterion", criterion) != "silhouette":
        if sample_weight is not None:
            raise ValueError("GaussianMixture takes no sample_weight.")
        return _sweep_mixtures(X, ks, criterion, random_state=random_state, **parameters)
    template = KMeans(ks[-1], random_state=random_state, **parameters)._draft()
    data = template._training_data(X, sample_weight)
    rows = np.arange(data.n) if data.weights is None else np.flatnonzero(data.weights)
    sampled = not data.metric.scales_rows and sample_size is not None and len(rows) > sample_size
    drawn = np.ones(len(rows), bool)
    if sampled:
        drawn[:] = False
        drawn[
            check_random_state(template.random_state).choice(len(rows), sample_size, replace=False)
        ] = True
    models, scores = {}, []
    for k in ks:
        models[k] = model = template._with(n_clusters=k)
        model._warn_of_missing_clusters(model._fit_rows(data, model._settings(10)))
        scores.append(_mean_silhouette(data, rows, model.labels_[rows], drawn))
    inertias = np.array([model.inertia_ for model in models.values()])
    return KSweep(
        np.array(ks), inertias, np.array(scores), models, sample_size if sampled else None
    )
