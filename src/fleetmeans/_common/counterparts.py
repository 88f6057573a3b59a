"""Copying parameters and fitted state between one of our models and one of scikit-learn's.

Our class's *counterpart* is the class of scikit-learn that it stands for. Both directions follow
from the class's `Fitted` declarations and its `_adapt_...` methods.
"""

import functools
import inspect
from typing import Any

import numpy as np
import sklearn
from scipy import sparse

from fleetmeans._common.estimator import Estimator
from fleetmeans._common.fitted import shared_with_sklearn
from fleetmeans._common.inputs import is_dask

#: The methods for which metadata can be requested.
_ROUTED = "fit", "partial_fit", "predict", "score"


@functools.cache
def private_state(kind: Any) -> dict[str, Any]:
    """Return the private attributes that scikit-learn's K-Means class `kind` has after a tiny fit.

    They differ from release to release. The first call must come while scikit-learn is not patched.
    """
    model = kind(1, n_init=1, random_state=0)
    inspect.unwrap(kind.fit)(model, sparse.csr_array(np.eye(2)))  # without other libraries' patches
    state = {name: value for name, value in vars(model).items() if name.startswith("_")}
    state.pop("_random_state", None)  # which models must not share
    return state


@functools.cache
def _parameter_names(kind: Any) -> list[str]:
    return list(kind().get_params())


def is_fitted(model: Estimator) -> bool:
    """Tell whether one of our models has learned anything, or has centers (`_fitted`)."""
    return any(name.endswith("_") or name == "_fitted" for name in vars(model))


def copy_fitted(ours: Estimator, theirs: Any, kind: Any) -> None:
    """Replace what `theirs`, of scikit-learn's class `kind`, has learned with what `ours` has."""
    # For each declared attribute, whether their class has it too. Lazy Dask results are left out.
    is_shared = shared_with_sklearn(type(ours))
    state = {
        name: value
        for name, value in vars(ours).items()
        if is_shared.get(name, name.endswith("_")) and not is_dask(value)
    }
    # This edits `state` in place, and adds the private attributes that `kind` needs.
    ours._adapt_state_for_sklearn(state, kind)
    declared = [name for name in is_shared if is_shared[name]]
    # `_stale_in_sklearn` names private attributes of an earlier fit by scikit-learn itself.
    for name in *declared, *ours._stale_in_sklearn:
        vars(theirs).pop(name, None)
    vars(theirs).update(state)


def _copy_settings(ours: Estimator, theirs: Any) -> None:
    """Give `theirs` the requests for metadata and the `set_output` of `ours`."""
    if "_metadata_request" in vars(ours):
        with sklearn.config_context(enable_metadata_routing=True):
            our_routing = ours.get_metadata_routing()
            their_routing = theirs.get_metadata_routing()
            for method in _ROUTED:
                asked = getattr(our_routing, method).requests
                known = getattr(their_routing, method).requests
                if requests := {name: asked[name] for name in asked.keys() & known.keys()}:
                    getattr(theirs, f"set_{method}_request")(**requests)
    if output := getattr(ours, "_sklearn_output_config", None):
        theirs.set_output(**output)


def as_theirs(ours: Estimator, kind: Any) -> Any:
    """Return a model of scikit-learn's class `kind` with the parameters and the state of `ours`.

    The two share their arrays.
    """
    names = [name for name in _parameter_names(kind) if name in vars(ours)]
    parameters = {name: getattr(ours, name) for name in names}
    # This replaces, in place, the values that scikit-learn does not know.
    ours._adapt_parameters_for_sklearn(parameters)
    theirs = kind(**parameters)
    if is_fitted(ours):
        copy_fitted(ours, theirs, kind)
    _copy_settings(ours, theirs)
    return theirs


def as_ours(theirs: Any, kind: Any) -> Any:
    """Return a model of our class `kind` with the parameters and the state of `theirs`.

    The two share their arrays.
    """
    ours = kind(**{name: getattr(theirs, name) for name in _parameter_names(kind._counterpart)})
    is_shared = shared_with_sklearn(kind)
    for name, value in vars(theirs).items():
        if name.endswith("_") or is_shared.get(name):
            setattr(ours, name, value)
    # This adds what the two classes keep under different names, or mean differently.
    ours._adapt_from_sklearn(theirs)
    return ours
