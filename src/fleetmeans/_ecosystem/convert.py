"""Turning our models into scikit-learn's, wherever they lie in another object."""

import copy
from contextvars import copy_context
from typing import Any

import sklearn.cluster
from sklearn.pipeline import Pipeline

from fleetmeans._common.conversion import convert_model, counterpart_of
from fleetmeans._common.counterparts import is_fitted
from fleetmeans._common.estimator import Estimator, converter
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.conversion import convert_kmeans


def _convert(model: Estimator, is_last: bool) -> Any:
    """Return one model's copy in scikit-learn, or raise `ValueError` if there can be none.

    It `is_last` if it is the argument of `to_sklearn` or its last step, so that no step takes its
    distances. `convert_kmeans` is `convert_model`, but makes a linear classifier under the cosine.
    """
    kind = counterpart_of(model)  # scikit-learn's class for it
    if not isinstance(model, BaseKMeans):
        return convert_model(model, kind)
    # `_current_tree` is the tree of splits that `predict` descends, or None.
    if isinstance(model, BisectingKMeans) and is_fitted(model) and not model._current_tree():
        kind = sklearn.cluster.KMeans  # its centers were edited, so it takes the nearest
    if model.metric == "cosine" and not (is_last and is_fitted(model)):
        raise ValueError(
            "scikit-learn has no K-Means by the cosine, so a copy can only give labels. "
            "Convert a fitted model with metric='cosine' on its own, or as the last step of a "
            "Pipeline."
        )
    return convert_kmeans(model, kind)


def to_sklearn(x: Any) -> Any:
    """Return a copy in which every fleetmeans estimator is scikit-learn's, and runs without us.

    The copy gives the model's labels, and its distances or none. If no copy can, this raises
    `ValueError` with the reason.

    Parameters
    ----------
    x : estimator
        A drop-in or a `HierarchicalKMeans`, or anything that holds some, such as a `Pipeline` or a
        search. A model whose centers are far from zero becomes a `Pipeline` that centers the rows
        first. One with `metric="cosine"` becomes a linear classifier, which gives no distances, so
        it must be fitted and be `x` itself or its last step.

    Examples
    --------
    >>> from fleetmeans import KMeans
    >>> type(to_sklearn(KMeans(2).fit([[0.0], [1.0], [9.0]])))
    <class 'sklearn.cluster._kmeans.KMeans'>
    """
    last = x
    while isinstance(last, Pipeline):
        last = last[-1]
    # While the context variable `converter` holds a function, the deep copy of each of our
    # estimators is that function's result.
    context = copy_context()
    context.run(converter.set, lambda model: _convert(model, is_last=model is last))
    return context.run(copy.deepcopy, x)
