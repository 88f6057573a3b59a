"""Turning our models into scikit-learn's."""

import copy
import inspect
from contextvars import copy_context
from typing import Any

import numpy as np
import sklearn
import sklearn.cluster
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from fleetmeans._common.estimator import converter
from fleetmeans._common.inputs import is_dask
from fleetmeans._ecosystem.counterparts import COUNTERPARTS, copy_fitted
from fleetmeans._ecosystem.rounding import check_directions, origin_for_copy
from fleetmeans._families.mixture import GaussianMixture
from fleetmeans._kmeans.base import BaseKMeans
from fleetmeans._kmeans.bisecting import BisectingKMeans
from fleetmeans._kmeans.hierarchical import HierarchicalKMeans
from fleetmeans.engine.data.matrices import as_dense, row_hashes, row_squares
from fleetmeans_kernels.runtime.jit import Array

_CONVERTED = COUNTERPARTS | {HierarchicalKMeans: sklearn.cluster.KMeans}
#: The methods that give a fitted model's results.
_RESULTS = "predict", "predict_proba", "score", "score_samples", "transform"
#: The methods for which metadata can be requested.
_ROUTED = "fit", "partial_fit", "predict", "score"


def _is_fitted(model: Any) -> bool:
    return any(name.endswith("_") or name == "_fitted" for name in vars(model))


def _is_cosine(model: Any) -> bool:
    return isinstance(model, BaseKMeans) and model.metric == "cosine"


def _copy_settings(model: Any, theirs: Any) -> None:
    """Give one of scikit-learn's models the requests for metadata and the output of one of ours."""
    if "_metadata_request" in vars(model):
        with sklearn.config_context(enable_metadata_routing=True):
            own = model.get_metadata_routing()
            known = theirs.get_metadata_routing()
            for method in _ROUTED:
                asked = getattr(own, method).requests
                names = getattr(known, method).requests
                if requests := {name: asked[name] for name in asked.keys() & names.keys()}:
                    getattr(theirs, f"set_{method}_request")(**requests)
    if output := getattr(model, "_sklearn_output_config", None):
        theirs.set_output(**output)


def _as_counterpart(model: Any, kind: Any) -> Any:
    theirs = kind()
    shared = {name: getattr(model, name) for name in theirs.get_params() if name in vars(model)}
    if isinstance(model, BaseKMeans):
        if "algorithm" in shared:
            shared["algorithm"] = "elkan" if model.algorithm == "elkan" else "lloyd"
        is_ours = isinstance(model.init, str) and model.init != "random"
        shared["init"] = "k-means++" if is_ours else as_dense(model.init)
        shared["max_iter"] = max(model.max_iter, 1)
    theirs.set_params(**shared)
    if _is_fitted(model):
        copy_fitted(model, theirs)
    _copy_settings(model, theirs)
    return theirs


def _copy_columns(model: Any, theirs: Any, d: int) -> None:
    theirs.n_features_in_ = d
    if hasattr(model, "feature_names_in_"):
        theirs.feature_names_in_ = model.feature_names_in_


def _as_linear(model: BaseKMeans) -> SGDClassifier:
    """Return a classifier with a cosine model's labels: the greatest product with a direction."""
    centers = as_dense(model._centers)
    directions = centers / np.sqrt(row_squares(centers))[:, None]
    if not np.isfinite(directions).all():
        raise ValueError("A center is all zero or not finite, so it has no direction.")
    # Subtracting one vector from every direction changes no label, and leaves more digits.
    origin = directions[0].copy() if len(centers) <= 2 else np.median(directions, axis=0)
    check_directions(directions, origin, centers.dtype)
    directions -= origin
    theirs = SGDClassifier()
    theirs.coef_ = (
        directions[-1:] if len(centers) <= 2 else directions
    )  # one line parts two classes
    theirs.intercept_ = np.zeros(len(theirs.coef_))
    theirs.classes_ = np.arange(max(len(centers), 2), dtype=np.int32)
    theirs.cluster_centers_ = centers
    if hasattr(model, "labels_") and not is_dask(model.labels_):
        theirs.labels_ = model.labels_
    _copy_columns(model, theirs, centers.shape[1])
    return theirs


def _move_origin(model: Any, origin: Array) -> StandardScaler:
    """Make a model one for rows less an origin, and return the step that subtracts that."""
    own_output = getattr(model, "_sklearn_output_config", {}).get("transform")
    output = own_output or sklearn.get_config()["transform_output"]
    step = StandardScaler(with_std=False).set_output(transform=output)  # a frame keeps its index
    step.mean_ = origin
    step.var_ = step.scale_ = None
    step.n_samples_seen_ = 0
    _copy_columns(model, step, len(origin))
    vars(model).pop("feature_names_in_", None)
    if output != "default":
        model.feature_names_in_ = step.get_feature_names_out()
    start = "init" if isinstance(model, BaseKMeans) else "means_init"
    if np.ndim(given := getattr(model, start)) == 2:
        setattr(model, start, np.asarray(as_dense(given)) - origin)
    if isinstance(model, GaussianMixture):
        model.means_ = model.means_ - origin
        return step
    tree = model._current_tree() if isinstance(model, BisectingKMeans) else None
    model._centers = model._centers - origin
    if tree:
        model._tree = tree._replace(centers=tree.centers - origin)._asdict()
        model._leaf_hashes = row_hashes(model._centers)
    return step


def _base_of(model: Any) -> Any:
    """Return the class of ours that a model's copy follows, or refuse the model."""
    name = type(model).__name__
    if (base := next((one for one in type(model).__mro__ if one in _CONVERTED), None)) is None:
        raise ValueError(f"scikit-learn has no counterpart of {name}.")
    for method in _RESULTS:
        own, inherited = (
            inspect.unwrap(getattr(one, method, object)) for one in (type(model), base)
        )
        if own is not inherited:
            raise ValueError(
                f"{name} has its own {method}, which no copy in scikit-learn can have."
            )
    return base


def convert_model(model: Any, kind: Any) -> Any:
    """Return a copy that gives a model's labels: of one of scikit-learn's classes, if that can."""
    _base_of(model)
    model = copy.deepcopy(model)
    if _is_cosine(model):
        return _as_linear(model)
    has_centers = isinstance(model, BaseKMeans | GaussianMixture) and _is_fitted(model)
    if not has_centers or (origin := origin_for_copy(model)) is None:
        return _as_counterpart(model, kind)
    centering = _move_origin(model, origin)
    return Pipeline([("center", centering), ("cluster", _as_counterpart(model, kind))])


def _counterpart_of(model: Any) -> Any:
    """Return scikit-learn's class for a model."""
    if isinstance(model, BisectingKMeans) and _is_fitted(model) and not model._current_tree():
        return sklearn.cluster.KMeans  # its centers were edited
    return _CONVERTED[_base_of(model)]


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

    def convert(model: Any) -> Any:
        kind = _counterpart_of(model)
        if _is_cosine(model) and (model is not last or not _is_fitted(model)):
            raise ValueError(
                "scikit-learn has no K-Means by the cosine, so a copy can only give labels. "
                "Convert a fitted model with metric='cosine' on its own, or as the last step of a "
                "Pipeline."
            )
        return convert_model(model, kind)

    (context := copy_context()).run(converter.set, convert)
    return context.run(copy.deepcopy, x)
