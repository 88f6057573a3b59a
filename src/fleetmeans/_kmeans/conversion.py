"""Turning a K-Means model into one of scikit-learn's, which has no K-Means by the cosine."""

import copy
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier

from fleetmeans._common.conversion import convert_model, copy_columns, counterpart_of
from fleetmeans._common.inputs import is_dask
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.rounding import check_directions
from fleetmeans.engine.data.matrices import as_dense, row_squares


def _as_linear(model: BaseKMeans) -> SGDClassifier:
    """Return a classifier with a cosine model's labels: the greatest product with a direction."""
    centers = as_dense(model._centers)
    directions = centers / np.sqrt(row_squares(centers))[:, None]
    if not np.isfinite(directions).all():
        raise ValueError("A center is all zero or not finite, so it has no direction.")
    # For two classes scikit-learn has one row of coefficients: the second's less the first's.
    is_binary = len(centers) <= 2
    # Subtracting one vector from every direction changes no label, and leaves more digits.
    origin = directions[0].copy() if is_binary else np.median(directions, axis=0)
    # Raises if products in this type have too few digits to rank the centers.
    check_directions(directions, origin, centers.dtype)
    directions -= origin
    theirs = SGDClassifier()
    theirs.coef_ = directions[-1:] if is_binary else directions
    theirs.intercept_ = np.zeros(len(theirs.coef_))
    theirs.classes_ = np.arange(max(len(centers), 2), dtype=np.int32)
    theirs.cluster_centers_ = centers
    if hasattr(model, "labels_") and not is_dask(model.labels_):
        theirs.labels_ = model.labels_
    copy_columns(model, theirs, centers.shape[1])
    return theirs


def convert_kmeans(model: BaseKMeans, kind: Any) -> Any:
    """Return an independent copy of a model in scikit-learn that gives the same labels.

    It is of their class `kind`, at the end of a `Pipeline` that centers the rows if it needs that
    to keep enough digits. Under the cosine metric it is a linear classifier.
    """
    counterpart_of(model)  # which refuses what no copy can follow
    if model.metric == "cosine":
        return _as_linear(copy.deepcopy(model))
    return convert_model(model, kind)
