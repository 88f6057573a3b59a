"""Reading clusters as a table."""

import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from fleetmeans._analysis.clustering import Clustering, read_clustering, split_pipeline
from fleetmeans._analysis.statistics import commonest, means_and_medians
from fleetmeans._common.inputs import read_rows, refuse_dask
from fleetmeans._common.parameters import checked
from fleetmeans._common.tables import Column, as_table, columns_of, is_frame, names_of
from fleetmeans._common.warning import warn
from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import as_dense
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array

#: A feature's columns in the result, by what follows its name. Each ends with all rows together.
Figures = dict[str, Any]


def _is_reordered(index: Any, other: Any) -> bool:
    return not index.equals(other) and index.is_unique and other.isin(index).all()


def feature_table(
    X: Any, features: Any, names: Sequence[Any] | None, n: int
) -> tuple[Any, list[Any]]:
    """Return the table whose columns describe the n rows, and a name or None for each."""
    source = X if features is None else features
    if (
        features is None
        and len(getattr(X, "shape", ())) < 2
        and isinstance(next(iter(X)), str | bytes | dict | os.PathLike)
    ):
        return np.empty((n, 0)), []  # documents have no columns
    refuse_dask("A description", source)
    table = source if sparse.issparse(source) else as_table(source, "features")
    if table.shape[0] != n:
        raise ValueError(f"X has {n} rows, but features has {table.shape[0]}.")
    if hasattr(X, "iloc") and hasattr(table, "iloc") and _is_reordered(X.index, table.index):
        warn("features has the index of X in another order. Their rows are matched by position.")
    d = table.shape[1]
    if names is None:
        numbered = [None if sparse.issparse(table) else f"x{f}" for f in range(d)]
        names = names_of(table) if is_frame(table) else numbered
    if len(names := list(names)) != d:
        raise ValueError(f"There are {d} features, but {len(names)} names.")
    return table, names


def feature_columns(model: Any, table: Any, is_input: bool) -> Iterator[Column]:
    """Yield a dense table's columns. Those that the model takes for categories are categories.

    They are known by their names or, if the table `is_input` to the model itself, by their places.
    """
    steps, model = split_pipeline(model)
    places = getattr(model, "categorical_", np.empty(0, int))
    names = set(model.feature_names_in_[places]) if hasattr(model, "feature_names_in_") else ()
    for at, column in enumerate(columns_of(table)):
        coded = column.name in names or (is_input and not steps and at in places)
        yield column.as_category() if coded and column.kind != "flag" else column


def _sparse_figures(table: Any, named: list[int], found: Clustering) -> Iterator[Figures]:
    data = read_rows("describe_clusters", table, found.weights, name="features")
    means = as_dense(PlainMeans(data, found.k).of(found.labels)[0][:, named])
    weights = np.bincount(found.labels, data.weights, found.k)
    overall = weights @ means / weights.sum()
    means[weights == 0] = np.nan
    return ({"": column} for column in np.vstack([means, overall]).T)


def _figures(
    columns: list[Column], groups: list[Array], weights: Array | None
) -> Iterator[Figures]:
    """Yield the figures of some columns, whose numbers are sorted together."""
    parts = [(rows, None if weights is None else weights[rows]) for rows in groups]
    numbers = np.array(
        [column.numbers() for column in columns if column.kind != "category"], ndmin=2
    )
    both = [
        means_and_medians(numbers.take(rows, axis=1), own) for rows, own in parts if numbers.size
    ]
    each_number: Iterator[Any] = iter(np.transpose(both) if both else ())
    for column in columns:
        if column.kind == "category":
            codes, levels = column.categories()
            modes, shares = zip(*(commonest(codes[rows], own) for rows, own in parts), strict=True)
            yield {
                "": [levels[code] if code >= 0 else None for code in modes],
                "_share": np.array(shares),
            }
        else:
            means, medians = next(each_number)
            if column.kind == "time":
                means, medians = (
                    some.round().astype(column.values.dtype) for some in (means, medians)
                )
            yield {"": means, "_median": medians}


def _dense_figures(
    columns: Iterator[Column], names: list[Any], groups: list[Array], found: Clustering
) -> Iterator[Figures]:
    n = len(found.labels)
    weights = found.weights
    everyone = np.arange(n) if weights is None else np.flatnonzero(weights)
    columns = itertools.compress(columns, (name is not None for name in names))
    while some := list(itertools.islice(columns, 1 + tuning.SLAB_VALUES // n)):
        yield from _figures(some, [*groups, everyone], weights)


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

    The first are "cluster", "size" (rows), "inertia" and "typical_rows". Those are the rows nearest
    to the center, the nearest first: by the index of a pandas frame, and otherwise by position.
    Rows that lack numbers come last.

    A feature "age" of numbers or times then has its mean in "age" and its median in "age_median". A
    feature "city" of text or categories has its commonest value in "city", and the share of the
    rows with that value in "city_share". So do numbers that the model takes for categories. Each of
    these is followed by the same for all rows together, such as "age_overall" and
    "age_median_overall". Missing values are left out, times with a zone are given in its local
    time, and sparse features have no median.

    Parameters
    ----------
    model : a fitted estimator, or a Pipeline that ends in one
        Of one without centers, such as `AgglomerativeClustering`, the clusters' means stand in for
        them, and X must be the rows of the fit, in their order.
        DBSCAN's noise is left out.
    X : data frame, dense or sparse matrix, or documents
        Rows as the model or the Pipeline takes them.
    features : data frame or matrix, optional
        The same rows' columns to describe, which the model need not have seen. By default X.
    feature_names : sequence, optional
        A name for each of those columns, or None to leave one out. By default a frame's own names,
        "x0", "x1", ... for an array, and none for a sparse matrix.
    sample_weight : array-like, optional
        Weighs the inertias and the features' figures. A row of weight zero is not counted.
    n_typical : int, default=3
        How many typical rows to give for each cluster.
    """
    n_typical = checked("describe_clusters", "n_typical", n_typical)
    found = read_clustering("describe_clusters", model, X, sample_weight)
    k, labels, errors, weights, _ = found
    table, names = feature_table(X, features, feature_names, len(labels))
    groups = found.members()
    index = next(
        (one.index for one in (X, features) if hasattr(one, "iloc")), np.arange(len(labels))
    )
    result: dict[str, Any] = {
        "cluster": np.arange(k),
        "size": np.array(list(map(len, groups))),
        "inertia": np.bincount(labels, errors if weights is None else errors * weights, k),
        "typical_rows": [index[found.typical(rows, n_typical)].tolist() for rows in groups],
    }
    named = [f for f, name in enumerate(names) if name is not None]
    taken = set(result)

    def free(key: str, ending: str) -> str:
        while key in taken:  # a feature may be called "size"
            key += ending
        taken.add(key)
        return key

    keys = [free(str(names[f]), "_mean") for f in named]
    if named:
        figures = (
            _sparse_figures(table, named, found)
            if sparse.issparse(table)
            else _dense_figures(
                feature_columns(model, table, features is None), names, groups, found
            )
        )
        for key, some in zip(keys, figures, strict=True):
            for ending, values in some.items():
                result[free(key + ending, "_") if ending else key] = values[:k]
                overall = [values[k]] * k if isinstance(values, list) else values[k:].repeat(k)
                result[free(f"{key}{ending}_overall", "_")] = overall
    return result
