"""Turning one of our models into a copy in scikit-learn that gives the same results."""

import copy
import inspect
from typing import Any

import sklearn
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from fleetmeans._common.counterparts import as_theirs, is_fitted
from fleetmeans._common.estimator import Estimator
from fleetmeans_kernels.runtime.jit import Array

#: The methods that give a fitted model's results.
_RESULTS = "predict", "predict_proba", "score", "score_samples", "transform"


def counterpart_of(model: Estimator) -> Any:
    """Return the class of scikit-learn that a model's class names as its `_counterpart`.

    Refuses a model that has none, and one of a subclass that computes results in its own way.
    """
    kind = type(model)
    if kind._counterpart is None:
        raise ValueError(f"scikit-learn has no counterpart of {kind.__name__}.")
    our_class = next(base for base in kind.__mro__ if "_counterpart" in vars(base))
    for method in _RESULTS:
        own = inspect.unwrap(getattr(kind, method, object))
        inherited = inspect.unwrap(getattr(our_class, method, object))
        if own is not inherited:
            raise ValueError(
                f"{kind.__name__} has its own {method}, which no copy in scikit-learn can have."
            )
    return kind._counterpart


def copy_columns(model: Estimator, theirs: Any, d: int) -> None:
    """Tell scikit-learn's estimator `theirs` that rows have d columns, named as in `model`."""
    theirs.n_features_in_ = d
    if hasattr(model, "feature_names_in_"):
        theirs.feature_names_in_ = model.feature_names_in_


def _centering_step(model: Estimator, origin: Array) -> StandardScaler:
    """Return a fitted step that subtracts `origin`, and make `model` expect that step's output."""
    own_output = getattr(model, "_sklearn_output_config", {}).get("transform")
    output = own_output or sklearn.get_config()["transform_output"]
    step = StandardScaler(with_std=False).set_output(transform=output)  # a frame keeps its index
    step.mean_ = origin
    step.var_ = None
    step.scale_ = None
    step.n_samples_seen_ = 0
    copy_columns(model, step, len(origin))
    vars(model).pop("feature_names_in_", None)
    if output != "default":
        model.feature_names_in_ = step.get_feature_names_out()
    # This moves what the model has learned, such as its centers, by -origin.
    model._subtract_origin(origin)
    return step


def convert_model(model: Estimator, kind: Any) -> Any:
    """Return an independent copy of a model, of scikit-learn's class `kind`.

    If the copy needs centered rows to give the model's labels, it ends a `Pipeline` that centers.
    """
    model = copy.deepcopy(model)
    # None if scikit-learn's arithmetic has enough digits as it is. It raises if no origin helps.
    origin = model._origin_for_copy() if is_fitted(model) else None
    if origin is None:
        return as_theirs(model, kind)
    centering = _centering_step(model, origin)
    return Pipeline([("center", centering), ("cluster", as_theirs(model, kind))])
