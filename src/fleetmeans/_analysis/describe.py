"""Reading clusters as a table.

`found` is a `Clustering`: `k`, the rows' `labels`, their parts in the inertia as `errors`, and
their `weights`, which are zero for noise, or None if all are one. A `Column` is of the `kind`
"number", "flag" (bool), "time" or "category". Its `numbers()` are float64, with times in
microseconds and NaN for a missing value.
"""

import copy
import itertools
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fleetmeans._analysis.clustering import Clustering, read_clustering, split_pipeline
from fleetmeans._analysis.statistics import commonest, means_and_medians
from fleetmeans._common.inputs import read_rows, refuse_dask
from fleetmeans._common.parameters import checked
from fleetmeans._common.sources import is_source
from fleetmeans._common.tables import Column, as_table, columns_of, is_frame, names_of
from fleetmeans._common.vectors import unpack_vectors
from fleetmeans._common.warning import warn
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.kmeans import KMeans
from fleetmeans._sources.keeping import keep_source
from fleetmeans.engine import tuning
from fleetmeans.engine.data.matrices import Matrix, as_dense
from fleetmeans.engine.update.means import PlainMeans
from fleetmeans_kernels.runtime.jit import Array

#: One feature's columns in the result, by the suffix to its name, such as "_median". Each column
#: has a value for each cluster, and then one for all rows together.
Figures = dict[str, Any]


class _Group(NamedTuple):
    """The rows of one cluster, or all rows."""

    rows: Array  # their indices
    weights: Array | None


def _is_reordered(index: Any, other: Any) -> bool:
    """Tell whether the pandas index `other` has the entries of `index` in another order."""
    return not index.equals(other) and index.is_unique and other.isin(index).all()


def feature_table(
    X: Any, features: Any, names: Sequence[Any] | None, n: int
) -> tuple[Any, list[Any]]:
    """Return the table whose columns describe the n rows, and a name for each column.

    The table is `features`, or else X. A column whose name is None is to be left out.
    """
    source = unpack_vectors(X) if features is None else features
    if (
        features is None
        and len(getattr(source, "shape", ())) < 2
        and isinstance(next(iter(source)), str | bytes | dict | os.PathLike)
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
    names = list(names)
    if len(names) != d:
        raise ValueError(f"There are {d} features, but {len(names)} names.")
    return table, names


def feature_columns(model: Any, table: Any, is_input: bool) -> Iterator[Column]:
    """Yield a dense table's columns, as categories where the model takes them so, but for flags.

    They are known by their names or, if the table `is_input` to the model itself, by their indices.
    """
    steps, model = split_pipeline(model)
    categorical = getattr(model, "categorical_", np.empty(0, int))
    names = set(model.feature_names_in_[categorical]) if hasattr(model, "feature_names_in_") else ()
    for at, column in enumerate(columns_of(table)):
        coded = column.name in names or (is_input and not steps and at in categorical)
        yield column.as_category() if coded and column.kind != "flag" else column


def _sparse_figures(table: Any, named: list[int], found: Clustering) -> Iterator[Figures]:
    """Yield the means of those columns of a sparse table whose indices are `named`."""
    data = read_rows("describe_clusters", table, found.weights, name="features")
    all_means, _ = PlainMeans(data, found.k).of(found.labels)
    means = as_dense(all_means[:, named])
    weights = np.bincount(found.labels, data.weights, found.k)
    overall = weights @ means / weights.sum()
    means[weights == 0] = np.nan
    return ({"": column} for column in np.vstack([means, overall]).T)


def _category_figures(column: Column, groups: list[_Group]) -> Figures:
    """Return a column's commonest value in each group, and that value's share."""
    codes, levels = column.categories()  # each row's index in `levels`, or -1 if it is missing
    modes = []
    shares = []
    for rows, weights in groups:
        code, share = commonest(codes[rows], weights)
        modes.append(levels[code] if code >= 0 else None)
        shares.append(share)
    return {"": modes, "_share": np.array(shares)}


def _number_figures(columns: list[Column], groups: list[_Group]) -> Iterator[Figures]:
    """Yield each column's mean and median in each group. One call sorts all columns of a group."""
    numbers = np.array([column.numbers() for column in columns])
    by_group = [means_and_medians(numbers.take(rows, axis=1), weights) for rows, weights in groups]
    by_column: Array = np.transpose(by_group)  # of shape (columns, 2, groups)
    for column, (means, medians) in zip(columns, by_column, strict=True):
        if column.kind == "time":
            means = means.round().astype(column.values.dtype)
            medians = medians.round().astype(column.values.dtype)
        yield {"": means, "_median": medians}


def _dense_figures(
    columns: Iterator[Column], members: list[Array], found: Clustering
) -> Iterator[Figures]:
    """Yield the figures of each column, reading a few at a time. `members` are clusters' rows."""
    n = len(found.labels)
    weights = found.weights
    everyone = np.arange(n) if weights is None else np.flatnonzero(weights)
    groups = [
        _Group(rows, None if weights is None else weights[rows]) for rows in (*members, everyone)
    ]
    # A slab is as many columns as have about `SLAB_VALUES` values.
    while slab := list(itertools.islice(columns, 1 + tuning.SLAB_VALUES // n)):
        numbers = _number_figures([column for column in slab if column.kind != "category"], groups)
        for column in slab:
            yield _category_figures(column, groups) if column.kind == "category" else next(numbers)


def _add_figures(result: dict[str, Any], names: list[str], figures: Iterator[Figures]) -> None:
    """Add the columns for each named feature to `result`, under keys that it does not have yet."""
    k = len(result["cluster"])
    taken = set(result)

    def claim(key: str, padding: str) -> str:
        """Return `key`, with `padding` appended until it is free, and mark it as taken."""
        while key in taken:  # a feature may be called "size"
            key += padding
        taken.add(key)
        return key

    keys = [claim(name, "_mean") for name in names]
    for key, columns in zip(keys, figures, strict=True):
        for suffix, values in columns.items():
            own_key = claim(key + suffix, "_") if suffix else key
            result[own_key] = values[:k]
            overall = [values[k]] * k if isinstance(values, list) else values[k:].repeat(k)
            result[claim(f"{key}{suffix}_overall", "_")] = overall


def _read_source(model: BaseKMeans, source: Any, reset: bool) -> tuple[Any, Matrix, Any]:
    """Return a copy of a model for the rows of a source, those rows, and their names or None.

    The rows are one matrix without names, so the copy has none either. They must have the model's
    columns, unless it is `reset` to theirs.
    """
    model = copy.copy(model)
    matrix = keep_source(model, source, reset)
    return model, matrix, vars(model).pop("feature_names_in_", None)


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
    With `KPrototypes`, whose rows may have missing numbers, the rows with the fewest missing come
    first, and nearness decides among those. Missing values in `features` do not affect the order.

    A feature "age" of numbers or times then has its mean in "age" and its median in "age_median". A
    feature "city" of text or categories has its commonest value in "city", and the share of the
    rows with that value in "city_share". So do numbers that the model takes for categories. Each of
    these is followed by the same for all rows together, such as "age_overall" and
    "age_median_overall". Missing values are left out, times with a zone are given in its local
    time, and sparse features have no median.

    Parameters
    ----------
    model : a fitted estimator, or a Pipeline that ends in one
        Of one without centers, such as `AgglomerativeClustering`, the clusters' means are taken as
        centers, and X must be the rows of the fit, in their order.
        DBSCAN's noise is left out.
    X : data frame, dense or sparse matrix, or documents
        Rows as the model or the Pipeline takes them. For a K-Means estimator it may be a source,
        which is read once and kept as for a fit.
    features : data frame, matrix or source of numbers, optional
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
    index = next((one.index for one in (X, features) if hasattr(one, "iloc")), None)
    if is_source(X) and isinstance(model, BaseKMeans):
        model, X, names = _read_source(model, X, reset=False)
        if features is None and feature_names is None:
            feature_names = names
    if is_source(features):
        _, features, names = _read_source(KMeans(), features, reset=True)
        if feature_names is None:
            feature_names = names
    found = read_clustering("describe_clusters", model, X, sample_weight)
    k, labels, errors, weights, _ = found
    table, names = feature_table(X, features, feature_names, len(labels))
    groups = found.members()  # each cluster's rows of positive weight
    if index is None:
        index = np.arange(len(labels))
    result: dict[str, Any] = {
        "cluster": np.arange(k),
        "size": np.array(list(map(len, groups))),
        "inertia": np.bincount(labels, errors if weights is None else errors * weights, k),
        "typical_rows": [index[found.typical(rows, n_typical)].tolist() for rows in groups],
    }
    named = [f for f, name in enumerate(names) if name is not None]
    if not named:
        return result
    if sparse.issparse(table):
        figures = _sparse_figures(table, named, found)
    else:
        columns = feature_columns(model, table, is_input=features is None)
        named_columns = itertools.compress(columns, (name is not None for name in names))
        figures = _dense_figures(named_columns, groups, found)
    _add_figures(result, [str(names[f]) for f in named], figures)
    return result
