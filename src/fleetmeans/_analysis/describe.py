"""Reading clusters as a table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans._common.inputs import read_rows
from fleetmeans._common.parameters import checked
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans.engine.data.matrices import as_dense
from fleetmeans.engine.data.placing import place
from fleetmeans.engine.distance.distances import own_distances
from fleetmeans.engine.update.means import PlainMeans

COLUMNS = ("cluster", "size", "inertia", "typical_rows")


def describe_clusters(
    model: Any,
    X: Any,
    *,
    features: Any = None,
    feature_names: Sequence[Any] | None = None,
    sample_weight: Any = None,
    n_typical: int = 3,
) -> dict[str, Any]:
    """Return columns with a row for each cluster, ready for a pandas or Polars data frame.

    They are "cluster", "size" (rows), "inertia", "typical_rows" (the positions in X of the rows
    nearest to the center, the nearest first), and the mean of each named feature under its name.

    Parameters
    ----------
    model : a fitted fleetmeans estimator
        Of one without centers, such as `AgglomerativeClustering`, the clusters' means stand in for
        them, and X must be the rows of the fit. DBSCAN's noise is left out.
    X : dense or sparse matrix
        Rows as the model takes them.
    features : data frame or matrix, optional
        The same rows' numbers to average, such as those before scaling. By default X.
    feature_names : sequence, optional
        A name for each of those columns, or None to leave one out. By default a frame's own names,
        "x0", "x1", ... for an array, and none for a sparse matrix.
    sample_weight : array-like, optional
        Weighs the inertias and the means. A row of weight zero is not counted.
    n_typical : int, default=3
    """
    n_typical = checked("describe_clusters", "n_typical", n_typical)
    if isinstance(model, BaseKMeans):
        (data, centers), labels = model._with_centers(X, sample_weight), model.predict(X)
    else:
        labels = model.predict(X) if hasattr(model, "predict") else model.labels_
        data = read_rows("describe_clusters", X, sample_weight)
        if len(labels) != data.n or labels.max() < 0:
            raise ValueError(
                f"X has {data.n} rows, and the model has {np.sum(labels >= 0)} in clusters."
            )
        data = data.reweighted(data.weighted((labels >= 0).astype(np.float64)))
        sample_weight, labels = data.weights, np.maximum(labels, 0).astype(np.int32)
        centers = place(data, PlainMeans(data, labels.max() + 1).of(labels)[0])
    k = centers.k
    source = X if features is None else features
    table = read_rows(
        "describe_clusters",
        source,
        sample_weight if np.ndim(sample_weight) else None,
        data.team.size,
        name="X" if features is None else "features",
    )
    if table.n != data.n:
        raise ValueError(f"X has {data.n} rows, but features has {table.n}.")
    rows = np.arange(data.n) if table.weights is None else np.flatnonzero(table.weights)
    distances = own_distances(data, centers.form, labels)
    order = rows[np.lexsort((distances[rows], labels[rows]))]
    sizes = np.bincount(labels[rows], minlength=k)
    typical = [members[:n_typical].tolist() for members in np.split(order, np.cumsum(sizes)[:-1])]
    inertias = np.bincount(labels, data.weighted(distances), k)
    inertias[0] += data.idle_inertia
    result = dict(
        zip(COLUMNS, (np.arange(k), sizes, data.metric.reported(inertias), typical), strict=True)
    )

    if feature_names is None:
        numbered = [None if sparse.issparse(source) else f"x{f}" for f in range(table.d)]
        feature_names = getattr(source, "columns", numbered)
    if len(names := list(feature_names)) != table.d:
        raise ValueError(f"There are {table.d} features, but {len(names)} names.")
    named = [f for f, name in enumerate(names) if name is not None]
    means = as_dense(PlainMeans(table, k).of(labels)[0][:, named]) if named else np.empty((k, 0))
    means[sizes == 0] = np.nan
    for f, column in zip(named, means.T, strict=True):
        name = str(names[f])
        while name in result:  # a feature may be called "size"
            name += "_mean"
        result[name] = column
    return result
