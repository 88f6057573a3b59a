"""What a fitted model, or a Pipeline that ends in one, makes of some rows."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from fleetmeans._common.inputs import as_weights, read_rows, refuse_dask
from fleetmeans._common.vectors import unpack_vectors
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans.engine.data.matrices import members_of
from fleetmeans.engine.data.metric import COSINE
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array


def split_pipeline(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers that rows go through, and the model that they come to."""
    if not isinstance(model, Pipeline):
        return [], model
    steps = []
    last = None
    for _, step in model.steps:
        # One of imbalanced-learn's samplers acts only in a fit.
        if step is not None and step != "passthrough" and not hasattr(step, "fit_resample"):
            inner, last = split_pipeline(step)
            steps += [*inner, last]
    return steps[:-1], last


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """Return the model at the end of a Pipeline, and the rows as they come to it."""
    steps, model = split_pipeline(model)
    for step in steps:
        X = step.transform(X)
    return model, unpack_vectors(X)


def points_of(model: Any, X: Any) -> tuple[Any, str]:
    """Return rows and a metric whose distances are those that a model sees among the rows of X.

    `KModes` and `KPrototypes` have `_as_points`, which turns their categories into numeric columns.
    """
    if hasattr(model, "_as_points"):
        return model._as_points(X), "sqeuclidean"
    return X, getattr(model, "metric", "euclidean")


def class_name(model: Any) -> str:
    """Return the name of a model's class, with its package unless that is this one."""
    package = type(model).__module__.partition(".")[0]
    name = type(model).__name__
    return name if package == "fleetmeans" else f"{package}'s {name}"


def labels_of(model: Any, X: Any) -> Array:
    """Return the rows' labels. If the model cannot predict, X must be the rows of its fit."""
    if hasattr(model, "predict"):
        labels = model.predict(X)
    elif hasattr(model, "labels_"):
        labels = model.labels_
    else:
        raise TypeError(
            f"{class_name(model)} has no clusters: it is not fitted, or not a clusterer."
        )
    n = np.shape(X)[0]
    if len(labels) != n:
        raise ValueError(f"X has {n} rows, but the model was fitted to {len(labels)}.")
    if labels.max() < 0:
        raise ValueError("The model has found no cluster: every row is noise.")
    return labels


class Clustering(NamedTuple):
    """Some rows in k clusters."""

    k: int
    labels: Array  # noise has the label 0
    errors: Array  # each row's part in the inertia, before its weight
    weights: Array | None  # zero for noise. None if all are one
    missing: Array | int = 0  # how many numbers each row lacks, which have no part in its error

    def typical(self, rows: Array, count: int) -> Array:
        """Return `count` of the `rows`: the most complete, and of those the nearest to a center."""
        missing = np.broadcast_to(self.missing, self.labels.shape)
        return rows[np.lexsort((self.errors[rows], missing[rows]))[:count]]

    def members(self) -> list[Array]:
        """Return each cluster's rows of positive weight, in rising order."""
        groups = members_of(self.labels, self.k)
        weights = self.weights
        return groups if weights is None else [rows[weights[rows] > 0] for rows in groups]


def read_clustering(owner: str, model: Any, X: Any, sample_weight: Any) -> Clustering:
    """Return how a model clusters X. If it has no centers, errors are to the clusters' means.

    `owner` is the function that messages name.
    """
    refuse_dask(owner, X, sample_weight)
    model, X = unwrap(model, X)
    # `KMedoids`, `KModes` and `KPrototypes` have distances of their own. `_n_features_out` is k.
    if hasattr(model, "_assign"):
        labels, errors = model._assign(X)
        weights = as_weights(sample_weight, len(labels))
        missing = model._missing_numbers(X) if hasattr(model, "_missing_numbers") else 0
        return Clustering(model._n_features_out, labels, errors, weights, missing)
    labels = labels_of(model, X)
    weights = as_weights(sample_weight, len(labels))
    if isinstance(model, BaseKMeans):
        data, centers = model._with_centers(X)  # X as a dataset, and the centers laid out for it
    else:
        weights = np.where(labels >= 0, 1.0 if weights is None else weights, 0.0)  # none for noise
        data = read_rows(owner, X, weights)
        labels = np.maximum(labels, 0).astype(np.int32)
        matrix = getattr(model, "cluster_centers_", None)
        if matrix is None:
            matrix, _ = PlainMeans(data, labels.max() + 1).of(labels)
        centers = data.space.place(matrix)
    # Each row's squared distance from its own center, which `reported` halves to a cosine distance
    # under that metric.
    errors = data.metric.reported(data.space.own_distances(centers, labels))
    if data.metric is COSINE:  # a zero row is at distance 1 from every center
        errors[data.idle()] = 1
    return Clustering(centers.k, labels, errors, weights)
